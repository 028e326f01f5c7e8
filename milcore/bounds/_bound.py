"""The bound on a fitted model's risk."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from milcore.bounds._complexity import (
    LazyKernelPoints,
    compute_example_sensitivities,
    compute_max_slopes,
    compute_squared_instance_norms,
    has_dependent_examples,
)
from milcore.bounds._terms import (
    check_delta,
    compute_confidence_term,
    compute_published_rate,
    round_norm_to_grid,
    validate_numbers,
)
from milcore.core import MILProblem, Sample
from milcore.data import align_to_ids
from milcore.linalg import FloatArray, IntArray, Points
from milcore.model_selection import encode_groups
from milcore.utils import InputError

if TYPE_CHECKING:
    from milcore.estimators.plain import PlainEstimator

_NORM_TOLERANCE = 1e-9  # The relative amount by which rounding may push a norm above `max_norm`.


@dataclass(frozen=True)
class GeneralizationBound:
    """With probability 1 - `delta`, the expected loss, clipped to [0, 1], is at most `bound`.

    Attributes:
        empirical_risk: The mean clipped loss on the data.
        complexity: Twice the bound on the Rademacher complexity.
        confidence: The term that depends on `delta`, including the union bound over norms.
        published_rate: The rate of Suehiro and Takimoto for the Rademacher complexity. Its
            constant is unknown, so it shows a trend but is not a guarantee.
        n: The number of examples or groups; with unequal weights, the effective number.
        norm: The radius of the ball of weights that the bound covers.
        norm_fixed: True if `norm` is `max_norm`, False if it is the model's norm rounded up.
        caveats: The assumptions that this model is known to violate.
    """

    empirical_risk: float
    complexity: float
    confidence: float
    published_rate: float
    delta: float
    n: float
    norm: float
    norm_fixed: bool
    caveats: tuple[str, ...] = ()

    @property
    def bound(self) -> float:
        """The sum of `empirical_risk`, `complexity` and `confidence`."""
        return self.empirical_risk + self.complexity + self.confidence

    @property
    def vacuous(self) -> bool:
        """True if `bound` is at least 1, which the clipped loss never exceeds."""
        return self.bound >= 1

    def projected(self, n: ArrayLike) -> FloatArray:
        """Return the bound for `n` similar examples, at the same norm and empirical risk."""
        factor = np.sqrt(self.n / validate_numbers(n, "n", min_value=1))
        return np.asarray(self.empirical_risk + (self.complexity + self.confidence) * factor)

    def __str__(self) -> str:
        validity = "vacuous" if self.vacuous else f"with probability {1 - self.delta:.10g}"
        norm_source = "max_norm" if self.norm_fixed else "from a grid"
        rows = [
            ("bound on the risk", self.bound, validity),
            ("  empirical risk", self.empirical_risk, "the loss, clipped to [0, 1]"),
            ("  complexity", self.complexity, f"||W|| <= {self.norm:.3g}, {norm_source}"),
            ("  confidence", self.confidence, f"n = {self.n:,.0f}"),
            ("published rate", self.published_rate, "a rate, not a guarantee"),
        ]
        lines = [f"{name:<18}{value:>10.4f}  ({note})" for name, value, note in rows]
        lines += [f"caveat: {caveat}" for caveat in self.caveats]
        return "\n".join(lines)


def generalization_bound(
    model: "PlainEstimator",
    X: Any,
    y: ArrayLike,
    delta: float = 0.05,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    **extras: ArrayLike,
) -> GeneralizationBound:
    """Bound a fitted model's expected loss on new examples, from its training data.

    Args:
        model: A fitted, untuned milcore estimator of any reduction, linear or with a kernel.
        X: The examples, as `fit` takes them. Examples in different groups must be independent.
        y: The targets of the examples.
        delta: The probability that the bound does not hold.
        sample_weight: The weights in both the true and the empirical risk, of shape
            (n_examples,). The model's `class_weight` is not applied.
        groups: The group of each example, such as its patient, of shape (n_examples,). The
            sample size is then the number of groups.
        extras: The reduction's extra arrays, such as `is_true`.
    """
    _check_model_type(model)
    check_delta(delta)
    bags, sample = model.encode_examples(X, y, sample_weight, **extras)
    _check_sample(model, sample)
    fitted_reduction, transformed_sample, hypothesis = model.transform_sample(bags, sample)
    losses = fitted_reduction.original_loss(transformed_sample, hypothesis)
    problem = _reduce_sample(model, sample)

    reduction_weights = _get_reduction_weights(problem)
    example_weights = sample.weights * reduction_weights
    if not example_weights.any():
        raise InputError("no example has both a label and a positive weight, so there is no risk")
    example_weights = example_weights / example_weights.sum()
    # `example_weights` now include the reduction's weights, so divide them out elsewhere.
    divisors = np.where(reduction_weights > 0, reduction_weights, 1)
    problem = replace(problem, weights=problem.weights / divisors[problem.owners])
    empirical_risk = example_weights @ np.clip(losses / divisors, 0, 1)

    group_codes: IntArray = np.arange(len(sample))
    if groups is not None:
        group_codes = encode_groups(align_to_ids(groups, bags.ids, "groups"), len(sample))
    effective_count = float(1 / np.sum(np.bincount(group_codes, example_weights) ** 2))

    norm, is_norm_fixed, corrected_delta = _select_norm(model, delta)
    squared_norms = compute_squared_instance_norms(
        problem.points, problem.instance_map, problem.n_blocks
    )
    if model.space_.normalize_bags:  # Each bag then acts as its mean, scaled to unit norm.
        squared_norms[:] = 1 + model.intercept_feature_value**2
    sensitivities = compute_example_sensitivities(problem, squared_norms, norm)
    group_sensitivities = np.bincount(group_codes, example_weights * sensitivities)
    rademacher_complexity = np.sqrt(2) * norm * np.linalg.norm(group_sensitivities)

    return GeneralizationBound(
        empirical_risk=float(empirical_risk),
        complexity=float(2 * rademacher_complexity),
        confidence=float(compute_confidence_term(effective_count, corrected_delta)),
        published_rate=_compute_problem_rate(problem, squared_norms, norm, effective_count),
        delta=delta,
        n=effective_count,
        norm=norm,
        norm_fixed=is_norm_fixed,
        caveats=tuple(_iter_caveats(model, sample)),
    )


def _check_model_type(model: object) -> None:
    from milcore.estimators.plain import PlainEstimator  # Imports scikit-learn, which is slow.

    if not isinstance(model, PlainEstimator):
        raise InputError(
            f"model must be an untuned milcore estimator, not a {type(model).__name__}; the bound "
            "does not cover a scaler or hyperparameters that were fitted to the same data"
        )


def _check_sample(model: "PlainEstimator", sample: Sample) -> None:
    """Raise `InputError` if `sample` has edges, or a class that `model` was not fitted with."""
    if len(sample.edges) > 0:
        raise InputError(
            f"X has {len(sample.edges)} edges; linked bags are not independent, so no bound applies"
        )
    label_kind = model.reduction().label_kind()
    if label_kind.is_single_label and sample.y.ndim == 1:
        has_unknown_class = sample.y < 0
    elif label_kind.is_multilabel and not model.multilabel_:  # One-hot encoded classes.
        has_unknown_class = sample.y.sum(axis=1) == 0
    else:
        return
    invalid_indices = np.flatnonzero(has_unknown_class & (sample.weights > 0))
    if len(invalid_indices) > 0:
        raise InputError(
            f"example {invalid_indices[0]} has a class that the model was not fitted with"
        )


def _reduce_sample(model: "PlainEstimator", sample: Sample) -> MILProblem:
    """Return the MIL problem of `sample`, in the feature space of the model's exact kernel."""
    points: Points = sample.points
    if model.space_.kernel is not None:
        points = LazyKernelPoints(points, model.space_.kernel)
    points = points.with_constant(model.intercept_feature_value)
    reduction = model.reduction()
    problem = reduction.alpha(replace(sample, points=points))
    if not reduction.independent or has_dependent_examples(problem, sample.offsets):
        raise InputError(
            f"the problem {reduction.name!r} couples examples, so their losses are not "
            "independent and no bound applies"
        )
    return problem


def _get_reduction_weights(problem: MILProblem) -> FloatArray:
    """Return the weight that the reduction assigns to each example, of shape (n_examples,).

    If no example has more than one bag, a bag's weight acts as a sample weight. Otherwise it is 1.
    """
    weights = np.ones(problem.n_examples)
    if np.bincount(problem.owners).max(initial=0) <= 1:
        weights[problem.owners] = problem.weights
    return weights


def _select_norm(model: "PlainEstimator", delta: float) -> tuple[float, bool, float]:
    """Return the norm that the bound covers, whether it is `max_norm`, and the corrected delta."""
    if getattr(model.encoding_.target, "is_inferred", False) or model.lowest_:
        delta /= 2  # A union bound, because `fit` selected the better of two models.
    if model.max_norm is not None and model.norm_ <= model.max_norm * (1 + _NORM_TOLERANCE):
        return float(model.max_norm), True, delta
    norm, delta = round_norm_to_grid(model.norm_, delta)
    return norm, False, delta


def _compute_problem_rate(
    problem: MILProblem, squared_norms: FloatArray, norm: float, sample_count: float
) -> float:
    """Return the published rate, with the Lipschitz constants of `problem` at losses up to 1."""
    max_loss = np.ones(1)
    outer_slope = max(compute_max_slopes(term.f1, max_loss)[0] for term in problem.terms)
    inner_slope = max(
        term.scale * compute_max_slopes(term.f2, max_loss)[0] for term in problem.terms
    )
    mean_bag_size = max(1.0, float(problem.sizes.sum()) / max(1, len(problem.labels)))
    value_range = inner_slope * norm * np.sqrt(squared_norms.max(initial=0))
    return float(compute_published_rate(sample_count, mean_bag_size, outer_slope, value_range))


def _iter_caveats(model: "PlainEstimator", sample: Sample) -> Iterator[str]:
    label_kind = model.reduction().label_kind()
    if model.kernel in ("rbf", "poly") and model.gamma in ("scale", None):
        yield "gamma='scale' fits the kernel to the data; give a number for a strict bound"
    if sample.n_covariates:
        yield "the covariates were scaled on the training data"
    if label_kind.is_multioutput:
        yield "the outcomes were coded, and related to each other, on the training data"
    if label_kind.has_fitted_scale:
        yield "the loss is on a scale of y that was fitted to the training data"
