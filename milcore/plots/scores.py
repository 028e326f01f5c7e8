"""Figures of the instance scores of a bag."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from milcore.inspection import ColorScale, ScoreLayer, Slide
from milcore.inspection.color_scale import BLUE, RED
from milcore.linalg import AnyArray, FloatArray
from milcore.plots.figures import GRAY, format_label, prepare_axes
from milcore.plots.heat_maps import (
    DEFAULT_SCALE,
    colorbar,
    heat_map,
    infer_patch_size,
    validate_coords,
    validate_scores,
)
from milcore.utils import InputError

# Larger bags are drawn as dots.
_MAX_BAR_COUNT = 60
# The resolution of the outline of sorted scores.
_MAX_STEP_COUNT = 400
_DARK_GRAY = "#404040"


def instance_scores(
    scores: ArrayLike,
    coords: ArrayLike | None = None,
    *,
    names: ArrayLike | None = None,
    scale: ColorScale = DEFAULT_SCALE,
    ax: Axes | None = None,
) -> Axes:
    """Plot the instance scores of one bag, and mark the highest as its witness.

    Args:
        scores: Shape (n_instances,), as in `model.instance_scores(bags)[i]`.
        coords: The center of each instance, of shape (n_instances, 2). If passed, the plot is a
            `heat_map` with a color bar.
        names: Without `coords`, the name of each instance. The default is its index.
    """
    values = validate_scores(scores)
    ax = prepare_axes(ax)
    if coords is None:
        instance_names = np.arange(len(values)) if names is None else np.asarray(names)
        _plot_bars(ax, values, instance_names, scale)
        witness = values.argmax()
        ax.plot(witness, values[witness], "*", color="black", markersize=11, label="witness")
    else:
        centers = validate_coords(coords, len(values))
        patch_size = infer_patch_size(centers)
        heat_map(values, centers - patch_size / 2, patch_size=patch_size, scale=scale, ax=ax)
        colorbar(scale, ax.figure, ax=ax, shrink=0.85)
    # Above the axes, the legend hides no instance.
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, frameon=False)
    return ax


def sorted_scores(
    scores: ArrayLike, *, scale: ColorScale = DEFAULT_SCALE, ax: Axes | None = None
) -> Axes:
    """Plot the scores of one bag in descending order, on the nonlinear axis of `scale`."""
    values = np.sort(validate_scores(scores))[::-1]
    ax = prepare_axes(ax)
    edges = np.unique(np.linspace(0, len(values), _MAX_STEP_COUNT + 1).astype(int))
    intensities = scale.to_intensity(values[edges[:-1]])
    ax.stairs(intensities.clip(min=0), edges, fill=True, color=RED, linewidth=0)
    ax.stairs(intensities.clip(max=0), edges, fill=True, color=BLUE, linewidth=0)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set_yticks(scale.to_intensity(list(scale.ticks)), list(scale.ticks.values()))
    ax.set(xlim=(0, len(values)), ylim=(-1.04, 1.04), xticks=[], ylabel="score")
    ax.set_xlabel(f"{len(values):,} instances, sorted" if len(values) > 1 else "1 instance")
    return ax


def slide_scores(
    layer: ScoreLayer,
    slide: Slide,
    *,
    thumbnail: ArrayLike | None = None,
    slide_size: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the `heat_map` of one slide of a bag, or its `sorted_scores` if it has no coordinates.

    `thumbnail` and `slide_size` are passed to `heat_map`.
    """
    scores = layer.scores[slide.indices]
    if slide.coords is None:
        return sorted_scores(scores, scale=layer.scale, ax=ax)
    return heat_map(
        scores,
        slide.coords,
        patch_size=slide.patch_size,
        thumbnail=thumbnail,
        slide_size=slide_size,
        scale=layer.scale,
        lowest=layer.lowest_decides,
        ax=ax,
    )


def image_bags(
    images: Sequence[ArrayLike], scores: Sequence[ArrayLike], titles: Sequence[str] | None = None
) -> Figure:
    """Draw bags of small grayscale images, one bag per row, with each score below its image.

    The witness of a bag is framed: in red if its score is positive, and otherwise in gray.

    Args:
        images: For each bag, an array of shape (n_instances, height, width).
        scores: For each bag, an array of shape (n_instances,).
        titles: The name of each bag.
    """
    bags = [np.asarray(bag) for bag in images]
    bag_scores = [validate_scores(values) for values in scores]
    expected_layout = [(3, len(values)) for values in bag_scores]
    if not bags or [(bag.ndim, len(bag)) for bag in bags] != expected_layout:
        raise InputError("each bag needs a 3-D array in images, and one score per image in scores")
    column_count = max(map(len, bags))
    figure = Figure(figsize=(0.62 * column_count + 1.2, 0.88 * len(bags)))
    figure.set_layout_engine("constrained", h_pad=0.07, w_pad=0.05)
    grid = figure.subplots(len(bags), column_count, squeeze=False)
    for bag_index, (row, bag, values) in enumerate(zip(grid, bags, bag_scores, strict=True)):
        for index, ax in enumerate(row[: len(bag)]):
            ax.imshow(bag[index], cmap="gray_r", vmin=bag.min(), vmax=bag.max())
            _label_image(ax, values[index], is_witness=index == values.argmax())
        for ax in row[len(bag) :]:
            ax.set_axis_off()
        if titles is not None:
            title = format_label(titles[bag_index])
            row[0].set_ylabel(title, rotation=0, ha="right", va="center", labelpad=10)
    return figure


def _label_image(ax: Axes, score: float, is_witness: bool) -> None:
    color = GRAY
    if is_witness:
        color = RED if score > 0 else _DARK_GRAY
    ax.set(xticks=[], yticks=[])
    ax.set_xlabel(f"{score:+.1f}", color=color, size=9, labelpad=3)
    ax.xaxis.label.set_fontweight("bold" if is_witness else "normal")
    ax.spines[:].set(visible=is_witness, color=color, linewidth=2.5)


def _plot_bars(ax: Axes, values: FloatArray, names: AnyArray, scale: ColorScale) -> None:
    if names.shape != values.shape:
        raise InputError(f"there are {names.size} names for {len(values)} instances")
    indices = np.arange(len(values))
    colors = scale.to_rgb(values) / 255
    if len(values) <= _MAX_BAR_COUNT:
        heights = values - scale.middle
        ax.bar(indices, heights, bottom=scale.middle, color=colors, edgecolor=GRAY, linewidth=0.5)
    else:
        ax.scatter(indices, values, s=4, c=colors, linewidths=0, rasterized=True)
    ax.axhline(scale.middle, color="black", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.margins(y=0.1)

    def format_tick(tick: float, _: object) -> str:
        return format_label(names[int(tick)], 10) if 0 <= tick < len(names) else ""

    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.xaxis.set_major_formatter(FuncFormatter(format_tick))
    ax.set(xlabel="instance", ylabel="score")
