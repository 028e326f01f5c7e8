"""Figures of a solver's convergence, and of generalization bounds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from milcore.bounds import Comparison, GeneralizationBound, compare_with_ishida
from milcore.core import Solution
from milcore.inspection.color_scale import BLUE, RED
from milcore.linalg import FloatArray
from milcore.plots.figures import GRAY, make_panels, prepare_axes

# A smaller relative gap is rounding error.
_MIN_RELATIVE_GAP = 1e-13


def objective(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """Plot the objective after each iteration, and the lower bound if the solver has one."""
    ax = _plot_iterations(ax, _get_history(solution), "objective")
    if solution.gap is not None:
        ax.axhline(solution.objective - solution.gap, color=RED, ls="--", label="lower bound")
        ax.legend(frameon=False)
    ax.set_title(f"{solution.solver}: {solution.status.replace('_', ' ')}")
    return ax


def gap(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """Plot the objective after each iteration, minus the solver's final lower bound.

    A local method has no lower bound, so its final objective is subtracted instead.
    """
    if solution.gap is None:
        label = "objective less its final value"
        title = "no gap for a local method"
    else:
        label = "objective less the lower bound"
        title = f"final gap {solution.gap:.2g}"
    gaps = _get_history(solution) - (solution.objective - (solution.gap or 0))
    is_visible = gaps > _MIN_RELATIVE_GAP * abs(solution.objective)
    if is_visible.any():
        ax = _plot_iterations(ax, np.where(is_visible, gaps, np.nan), label)
        ax.set_yscale("log")
    else:
        ax = _plot_iterations(ax, 0 * gaps, label)
    ax.set_title(title)
    return ax


def bound(bound: GeneralizationBound, *, ax: Axes | None = None) -> Axes:
    """Plot a model's bound against the number of examples, at its norm and empirical risk."""
    slack = bound.complexity + bound.confidence
    sample_sizes = np.geomspace(max(1, bound.n / 10), bound.n * max(100, (10 * slack) ** 2), 100)
    ax = prepare_axes(ax)
    projected_bounds = bound.projected(sample_sizes)
    ax.loglog(sample_sizes, projected_bounds, color=BLUE, label="at this norm and training loss")
    ax.plot(bound.n, bound.bound, "o", color=RED, label=f"this model: {bound.bound:.3g}")
    return _label_bound_axes(ax, "examples, n", "bound on the clipped loss")


def bound_by_n(
    k: int = 10, n: ArrayLike | None = None, *, ax: Axes | None = None, **limits: float
) -> Axes:
    """Plot the bounds for complementary labels on `k` classes, against the number of examples.

    `limits` are the `norm`, `radius` and `delta` of `bounds.compare_with_ishida`.
    """
    sample_sizes = np.geomspace(1e2, 1e8, 60) if n is None else n
    comparison = compare_with_ishida(sample_sizes, k, **limits)
    title = f"complementary labels, k = {k}"
    return _plot_comparison(ax, comparison, comparison.n, "examples, n", title)


def bound_by_k(
    n: int = 100_000, k: ArrayLike | None = None, *, ax: Axes | None = None, **limits: float
) -> Axes:
    """Plot the bounds of `bound_by_n` for `n` examples, against the number of classes."""
    class_counts = np.arange(2, 201) if k is None else k
    comparison = compare_with_ishida(n, class_counts, **limits)
    title = f"complementary labels, n = {n:,}"
    return _plot_comparison(ax, comparison, comparison.k, "classes, k", title)


def fit_figure(solution: Solution, model_bound: GeneralizationBound | None) -> Figure:
    """Return a figure of the objective, and of the duality gap and the bound if they exist."""
    figure, axes = make_panels(1 + (solution.gap is not None) + (model_bound is not None))
    objective(solution, ax=axes[0])
    if solution.gap is not None:
        gap(solution, ax=axes[1])
    if model_bound is not None:
        ax = bound(model_bound, ax=axes[-1])
        ax.set_title(f"bound at {1 - model_bound.delta:.0%} confidence")
    return figure


def _get_history(solution: Solution) -> FloatArray:
    return np.array(solution.history if len(solution.history) else [solution.objective])


def _plot_iterations(ax: Axes | None, values: FloatArray, label: str) -> Axes:
    ax = prepare_axes(ax)
    ax.plot(np.arange(1, len(values) + 1), values, ".-", color=BLUE)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="step", ylabel=label, xlim=(0.5, len(values) + 0.5))
    return ax


def _plot_comparison(
    ax: Axes | None, comparison: Comparison, x: ArrayLike, x_label: str, title: str
) -> Axes:
    ax = prepare_axes(ax)
    ax.loglog(x, comparison.reduction, color=BLUE, label="by reduction to MIL")
    ax.loglog(x, comparison.ishida, "--", color=RED, label="Ishida et al. (2017)")
    ax.loglog(x, comparison.published_rate, ":", color=BLUE, label="published rate (no guarantee)")
    ax.set_title(title)
    return _label_bound_axes(ax, x_label, "added to the empirical risk")


def _label_bound_axes(ax: Axes, x_label: str, y_label: str) -> Axes:
    """Add the labels and the legend, and shade the region where the bound exceeds 1."""
    low, high = ax.get_ylim()
    if high > 1:
        ax.axhspan(max(low, 1), high, color=GRAY, alpha=0.15, linewidth=0, label="vacuous")
    ax.set(xlabel=x_label, ylabel=y_label, ylim=(low, high))
    ax.legend(fontsize="small", edgecolor="none")
    return ax
