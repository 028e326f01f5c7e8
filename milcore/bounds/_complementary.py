"""Bounds on the multiclass error, from labels that are mostly or entirely complementary."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from milcore.bounds._bound import generalization_bound
from milcore.bounds._terms import (
    check_delta,
    compute_confidence_term,
    compute_published_rate,
    validate_numbers,
)
from milcore.core import MAX
from milcore.linalg import FloatArray
from milcore.utils import InputError

if TYPE_CHECKING:
    from milcore.estimators.plain import PlainEstimator


def multiclass_error_bound(
    model: "PlainEstimator",
    X: Any,
    y: ArrayLike,
    delta: float = 0.05,
    *,
    is_true: ArrayLike | None = None,
    theta: float | None = None,
) -> float:
    """Return an upper bound on the multiclass error that holds with probability 1 - delta.

    Suppose that a fraction theta of the labels is true, and that the others are uniform over the
    k - 1 incorrect classes. The error is then (k - 1) / (theta (k - 2) + 1) times the rate at
    which the model contradicts the labels.

    Args:
        model: A classifier of single rows that was fitted with max pooling.
        X: The features, of shape (n_samples, n_features).
        y: A class that each row does not belong to, or its true class where `is_true`.
        delta: The probability that the bound does not hold.
        is_true: Whether each label is true, of shape (n_samples,). By default, none is.
        theta: The probability of a true label, if it is known. Otherwise half of `delta` is used
            for a lower confidence bound on it, from `is_true`.
    """
    check_delta(delta)
    if theta is not None and validate_numbers(theta, "theta", min_value=0) > 1:
        raise InputError(f"theta is a probability, so it must be at most 1, not {theta!r}")
    if is_true is None:
        risk = generalization_bound(model, X, y, delta)
    elif theta is not None:
        risk = generalization_bound(model, X, y, delta, is_true=is_true)
    else:
        risk = generalization_bound(model, X, y, delta / 2, is_true=is_true)
        hoeffding_margin = np.sqrt(np.log(2 / delta) / (2 * risk.n))
        theta = max(0.0, float(np.asarray(is_true).mean() - hoeffding_margin))

    reduction = model.reduction()
    label_kind = reduction.label_kind()
    is_multiclass = label_kind.is_single_label and label_kind.is_nominal
    if not is_multiclass or reduction.takes_bags or reduction.pooling != MAX:
        raise InputError("model must be a multiclass classifier of single rows with max pooling")
    # A contradicted label has a margin of at most 0.
    min_contradiction_loss = min(1.0, float(reduction.loss(np.zeros(1))[0]))
    if min_contradiction_loss <= 0:
        return np.inf
    class_count = len(model.classes_)
    error_factor = (class_count - 1) / ((theta or 0) * (class_count - 2) + 1)
    return error_factor * risk.bound / min_contradiction_loss


@dataclass(frozen=True, eq=False)
class Comparison:
    """The amount that each analysis adds to its empirical risk, to bound the multiclass error.

    All arrays have the same shape.

    Attributes:
        n: The numbers of examples.
        k: The numbers of classes.
        reduction: The bound with explicit constants, through the reduction to MIL.
        published_rate: The same with the published rate as the complexity; not a guarantee.
        ishida: The bound of Ishida et al. (2017), which uses a different empirical risk.
    """

    n: FloatArray
    k: FloatArray
    reduction: FloatArray
    published_rate: FloatArray
    ishida: FloatArray


def compare_with_ishida(
    n: ArrayLike, k: ArrayLike, *, norm: float = 1.0, radius: float = 1.0, delta: float = 0.05
) -> Comparison:
    """Compare the bounds for purely complementary labels, under a 1-Lipschitz loss.

    Args:
        n: The number of examples. It is broadcast against `k`.
        k: The number of classes.
        norm: An upper bound on ||W|| that does not depend on the data.
        radius: An upper bound on the norm of a row.
        delta: The probability that a bound does not hold.
    """
    check_delta(delta)
    sample_counts, class_counts = np.broadcast_arrays(
        validate_numbers(n, "n", min_value=1), validate_numbers(k, "k", min_value=2)
    )
    max_norm = validate_numbers(norm, "norm", min_value=0)
    max_score = max_norm * validate_numbers(radius, "radius", min_value=0)
    # A bag has k - 1 instances of norm sqrt(2) ||x||, and the error is k - 1 times the rate at
    # which the labels are contradicted.
    bag_sizes = class_counts - 1
    confidence = compute_confidence_term(sample_counts, delta)
    rademacher_complexity = 2 * max_score * np.sqrt(bag_sizes / sample_counts)
    published_rate = compute_published_rate(sample_counts, bag_sizes, 1.0, np.sqrt(2) * max_score)
    ishida_numerator = class_counts * max_score + np.sqrt(8 * np.log(2 / delta))
    return Comparison(
        sample_counts,
        class_counts,
        reduction=bag_sizes * (2 * rademacher_complexity + confidence),
        published_rate=bag_sizes * (2 * published_rate + confidence),
        ishida=bag_sizes * ishida_numerator / np.sqrt(sample_counts),
    )
