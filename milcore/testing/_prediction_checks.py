"""The invariants that relate a reduction's predictions, scores and probabilities to its loss."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from milcore.core import LabelKind, Sample
from milcore.linalg import AnyArray, FloatArray, IntArray, spread
from milcore.testing._generators import make_random_targets
from milcore.testing._reduction_cases import ReductionCase, is_index_array, iter_interpretations
from milcore.testing._runner import (
    CheckSkipped,
    InvariantViolation,
    format_values,
    require,
    require_equal,
)
from milcore.utils import InputError

# A difference of two accuracies is significant beyond this many standard deviations, which are
# estimated from this many permutations of y.
SIGNIFICANCE_Z_SCORE = 4
PERMUTATION_COUNT = 20
SIGNIFICANT_CORRELATION_DIFFERENCE = 0.5  # For a sample of 40 examples.
# Two arrays that should increase together never have a lower correlation.
MIN_CORRELATION = -0.3
LIKELIHOOD_TARGET_COUNT = 12  # The likelihood is compared with the loss for this many random y.
MIN_PROBABILITY = 1e-6  # Closer to 0 or 1, rounding error dominates the logarithm.


def check_predict_ignores_targets(case: ReductionCase) -> None:
    """`predict` returns one prediction per example without using y, and `accuracy` accepts it."""
    reduction = case.reduction
    sample = case.sample
    predictions = reduction.predict(_remove_targets(sample), case.h)
    require(len(predictions) == len(sample), f"the predictions are {predictions}")
    require_equal(without_y=predictions, with_y=reduction.predict(sample, case.h))
    if not case.has_custom_target:
        accuracy = reduction.accuracy(sample, predictions)
        require(np.isfinite(accuracy), f"the accuracy is {accuracy}")


def _remove_targets(sample: Sample) -> Sample:
    return replace(sample, y=np.empty(0, dtype=int))


def check_predictions_are_in_target_range(case: ReductionCase) -> None:
    """A predicted class, label, row index or proportion is a valid value of the target."""
    sample = case.sample
    label_kind = case.label_kind
    if case.has_custom_target:
        raise CheckSkipped("the range of its target type is unknown")
    predictions = np.asarray(case.reduction.predict(sample, case.h))
    if label_kind.is_proportion:
        is_valid = (predictions >= 0) & (predictions <= 1)
    elif label_kind.is_continuous or label_kind.is_time_to_event:
        is_valid = np.isfinite(predictions)
    elif label_kind.is_multilabel and predictions.shape == sample.y.shape:
        is_valid = np.isin(predictions, (0, 1))
    else:
        upper_bounds = sample.sizes if label_kind.is_choice else sample.n_classes
        is_valid = (predictions >= 0) & (predictions < upper_bounds) & (predictions % 1 == 0)
    has_valid_shape = is_valid.shape in ((len(sample),), sample.y.shape)
    require(has_valid_shape and is_valid.all(), format_values(predictions=predictions))


def check_predictions_agree_with_loss(case: ReductionCase) -> None:
    """The accuracy is higher for the permutation of y with the lowest loss than for the highest."""
    sample = case.sample
    predictions = np.asarray(case.reduction.predict(sample, case.h))
    min_loss_order, max_loss_order = _find_extreme_permutations(case, predictions)
    min_loss_y = sample.y[min_loss_order]
    max_loss_y = sample.y[max_loss_order]
    # With censored values, the baseline of R² depends on the order of y, so compare correlations.
    is_regression = case.label_kind.is_continuous and not case.label_kind.is_proportion
    if is_regression and not case.overrides_accuracy:
        _compare_correlations(predictions, min_loss_y, max_loss_y)
        return

    def compute_accuracy(y: AnyArray) -> float:
        return case.compute_accuracy(replace(sample, y=y), predictions)

    try:
        difference = compute_accuracy(min_loss_y) - compute_accuracy(max_loss_y)
    except CheckSkipped:
        _compare_correlations(predictions, min_loss_y, max_loss_y)
        return
    null_accuracies = [
        compute_accuracy(case.rng.permutation(sample.y)) for _ in range(PERMUTATION_COUNT)
    ]
    threshold = SIGNIFICANCE_Z_SCORE * np.std(null_accuracies) + 1e-9
    if difference < -threshold:
        raise InvariantViolation(
            f"the accuracy is {-difference:.3g} higher for the y with the highest loss"
        )
    if not difference > threshold:
        raise CheckSkipped("its predictions did not vary with the loss on any sample")


def _find_extreme_permutations(
    case: ReductionCase, predictions: AnyArray
) -> tuple[IntArray, IntArray]:
    """Return the permutations of y with the lowest and the highest loss, for bags of one size."""
    sample = case.sample
    n_examples = len(sample)

    def compute_losses(order: IntArray) -> FloatArray:
        try:
            return case.reduction.original_loss(replace(sample, y=sample.y[order]), case.h)
        except InputError as error:
            raise CheckSkipped(f"its labels cannot be permuted: {error}") from None

    if case.reduction.independent:
        costs = np.empty((n_examples, n_examples))
        indices = np.arange(n_examples)
        for shift in range(n_examples):
            order = (indices + shift) % n_examples
            costs[indices, order] = compute_losses(order)
        return linear_sum_assignment(costs)[1], linear_sum_assignment(-costs)[1]
    # The loss is not separable, so try y sorted in the order of the predictions and in reverse.
    orders = []
    for prediction_column in _get_columns(predictions):
        ranks = np.argsort(np.argsort(prediction_column, kind="stable"))
        for y_column in _get_columns(sample.y):
            orders += [np.argsort(sign * y_column, kind="stable")[ranks] for sign in (1, -1)]
    total_losses = [compute_losses(order).sum() for order in orders]
    return orders[np.argmin(total_losses)], orders[np.argmax(total_losses)]


def _compare_correlations(
    predictions: AnyArray, min_loss_y: AnyArray, max_loss_y: AnyArray
) -> None:
    """Require the predictions to correlate more with `min_loss_y` than with `max_loss_y`.

    A single column of predictions fails only if the opposite holds for all columns of y.
    """
    prediction_columns = _get_columns(predictions)
    min_loss_columns = _get_columns(min_loss_y)
    max_loss_columns = _get_columns(max_loss_y)
    if len(prediction_columns) not in (1, len(min_loss_columns)):
        raise CheckSkipped("it defines no accuracy, and its predictions differ in shape from y")
    differences = np.empty(len(min_loss_columns))
    for index, column in enumerate(np.broadcast_to(prediction_columns, min_loss_columns.shape)):
        differences[index] = _compute_correlation(column, min_loss_columns[index])
        differences[index] -= _compute_correlation(column, max_loss_columns[index])
    is_reversed = differences < -SIGNIFICANT_CORRELATION_DIFFERENCE
    is_violated = is_reversed.any() if len(prediction_columns) > 1 else is_reversed.all()
    require(not is_violated, "its predictions decrease as y increases")
    if not np.all(differences > SIGNIFICANT_CORRELATION_DIFFERENCE):
        raise CheckSkipped(
            "it defines no accuracy, and not every column of y increases with the predictions"
        )


def _get_columns(values: AnyArray) -> FloatArray:
    """Return `values` as floats of the shape (n_columns, n_examples)."""
    if values.dtype.kind not in "fiub":
        raise CheckSkipped("its labels or predictions are not numeric")
    return np.asarray(values.reshape(len(values), -1).T, dtype=float)


def _compute_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return Pearson's correlation, or 0 if either array is nearly constant."""
    if min(np.std(first), np.std(second)) > 1e-9:
        return float(np.corrcoef(first, second)[0, 1])
    return 0.0


def check_decision_agrees_with_predictions(case: ReductionCase) -> None:
    """A class, label or value is predicted where its `decision` score is high."""
    reduction = case.reduction
    sample = case.sample
    label_kind = case.label_kind
    if case.has_custom_target or label_kind.is_time_to_event:
        raise CheckSkipped("its target type does not define the sign of the decision")
    scores = reduction.decision(sample, case.h)
    predictions = reduction.predict(sample, case.h)
    if label_kind.is_choice:
        predictions = np.isin(sample.rows, sample.offsets[:-1] + predictions)
    elif label_kind.is_nominal and predictions.ndim < 2 <= scores.shape[1]:
        predictions = predictions[:, None] == np.arange(sample.n_classes)
        scores = scores - scores.mean(axis=1, keepdims=True)
    _require_not_anticorrelated("predictions", predictions, scores)


def check_instance_scores_agree_with_decision(case: ReductionCase) -> None:
    """`instance_scores` ranks a bag's rows as `decision` would rank them as singleton bags."""
    reduction = case.reduction
    sample = case.sample
    if not reduction.takes_bags:
        raise CheckSkipped("it takes no bags")
    scores = np.asarray(reduction.instance_scores(_remove_targets(sample), case.h))
    has_valid_shape = scores.ndim == 2 and len(scores) == sample.offsets[-1]
    require(has_valid_shape, f"instance_scores returned the shape {scores.shape}")
    require(np.isfinite(scores).all(), format_values(instance_scores=scores))

    singleton_samples = _iter_singleton_samples(case) if reduction.label_kind().pooled else [sample]
    decisions = []
    for singleton_sample in singleton_samples:
        with suppress(IndexError, ValueError), np.errstate(all="ignore"):
            decision = reduction.decision(singleton_sample, case.h)
            if decision.shape == scores.shape and np.isfinite(decision).all():
                decisions.append(decision)
    if not decisions:
        raise CheckSkipped("for singleton bags, it has no decision with the same columns")

    row_bags = spread(np.arange(len(sample)), sample.offsets)
    left, right = np.nonzero(row_bags[:, None] == row_bags)  # All pairs of rows within a bag.
    is_constant_column = np.ptp(scores, axis=0) == 0
    for decision in decisions:
        is_discordant = (scores[left] - scores[right]) * (decision[left] - decision[right]) < -1e-9
        # Constant instance scores do not agree with a decision that varies.
        ignores_variation = np.ptp(decision[:, is_constant_column], axis=0).any()
        if not (is_discordant.any() or ignores_variation):
            return
    raise InvariantViolation(format_values(instance_scores=scores, singleton_decision=decisions[0]))


def _iter_singleton_samples(case: ReductionCase) -> Iterator[Sample]:
    """Yield the sample with each row as a bag, for each interpretation of its extras."""
    sample = case.sample
    row_bags = spread(np.arange(len(sample)), sample.offsets)
    offsets = np.arange(len(row_bags) + 1)
    singleton_sample = sample.select_examples(row_bags, sample.rows, sample.points, offsets)

    def remap_to_first_row(values: AnyArray) -> AnyArray | None:
        if is_index_array(values, sample.sizes[row_bags]):
            return np.asarray(np.minimum(values, 0))
        is_ragged = values.dtype == object and all(map(np.ndim, values))
        return np.fromiter((entry[:1] for entry in values), object) if is_ragged else None

    return iter_interpretations(case, singleton_sample, remap_to_first_row)


def check_probabilities_agree_with_decision(case: ReductionCase) -> None:
    """If `probabilistic` is True, the probabilities are valid and increase with the decision."""
    reduction = case.reduction
    sample = case.sample
    label_kind = case.label_kind
    probabilities = _compute_probabilities(case)
    is_valid = (probabilities >= 0) & (probabilities <= 1)
    require(is_valid.all(), format_values(probabilities=probabilities))
    if label_kind.is_single_label:
        require_equal(row_sums=probabilities.sum(axis=1), ones=np.ones(len(sample)))
    if label_kind.is_time_to_event:
        is_nonincreasing = np.all(np.diff(probabilities, axis=1) <= 0)
        require(is_nonincreasing, format_values(increasing_survival=probabilities))
        risks = reduction.predict(sample, case.h)
        _require_not_anticorrelated("event probabilities", 1 - probabilities[:, -1], risks)
    elif label_kind.is_ordinal:
        mean_classes = probabilities @ np.arange(probabilities.shape[1])
        predictions = reduction.predict(sample, case.h)
        _require_not_anticorrelated("expected classes", mean_classes, predictions)
    else:
        scores = reduction.decision(sample, case.h)
        values = probabilities.reshape(len(probabilities), -1)
        if values.shape[1] == 2 and scores.shape[1] == 1:
            values = values[:, 1:]
        elif scores.shape[1] > 1 and np.allclose(values.sum(axis=1), 1):
            # A softmax determines the scores only up to a constant per row, so center both.
            scores = scores - scores.mean(axis=1, keepdims=True)
            values = np.log(np.maximum(values, 1e-300))
            values -= values.mean(axis=1, keepdims=True)
        _require_not_anticorrelated("probabilities", values, scores)


def check_loss_is_negative_log_likelihood(case: ReductionCase) -> None:
    """If `probabilistic` is True, an example's loss is a fixed multiple of -log P(target).

    With extras or a custom `accuracy`, as for complementary labels, it may be a multiple of
    -log(1 - P(target)) instead.
    """
    reduction = case.reduction
    probabilities = _compute_probabilities(case)
    if not (case.label_kind.is_nominal or case.label_kind.is_choice):
        raise CheckSkipped("the likelihood is defined only for classes, labels and positions")
    samples = [_resample_targets(case) for _ in range(LIKELIHOOD_TARGET_COUNT)]
    # Both arrays have the shape (LIKELIHOOD_TARGET_COUNT, n_examples).
    all_losses = np.array([reduction.original_loss(sample, case.h) for sample in samples])
    all_likelihoods = np.array(
        [_compute_likelihoods(sample, case.label_kind, probabilities) for sample in samples]
    )
    is_accurate = (all_likelihoods > MIN_PROBABILITY) & (all_likelihoods < 1 - MIN_PROBABILITY)
    may_be_complementary = reduction.extras or case.overrides_accuracy
    for example in range(len(case.sample)):
        losses = all_losses[is_accurate[:, example], example]
        likelihoods = all_likelihoods[is_accurate[:, example], example]
        candidates = (likelihoods, 1 - likelihoods) if may_be_complementary else (likelihoods,)
        listing = format_values(losses=losses, likelihoods=likelihoods)
        require(
            any(_are_proportional(losses, -np.log(candidate)) for candidate in candidates),
            f"for random targets, example {example} has\n{listing}",
        )


def _compute_probabilities(case: ReductionCase) -> FloatArray:
    if not case.reduction.probabilistic:
        raise CheckSkipped("it is not probabilistic")
    return np.asarray(case.reduction.probabilities(case.sample, case.h))


def _require_not_anticorrelated(description: str, values: AnyArray, scores: AnyArray) -> None:
    """Require that no column of `values` decreases as the same column of `scores` increases."""
    value_columns = np.reshape(values, (len(values), -1)).astype(float).T
    score_columns = np.reshape(scores, (len(scores), -1)).astype(float).T
    if value_columns.shape != score_columns.shape:
        raise CheckSkipped(f"its {description} differ in shape from its decision")
    for index, columns in enumerate(zip(value_columns, score_columns, strict=True)):
        correlation = _compute_correlation(*columns)
        require(
            correlation > MIN_CORRELATION,
            f"in column {index}, its {description} have a correlation of {correlation:.2f}",
        )


def _resample_targets(case: ReductionCase) -> Sample:
    """Return the sample with new random targets, and without marks, which add a separate loss."""
    sample = case.sample
    raw_y, _ = make_random_targets(
        case.reduction, case.rng, sample.sizes, case.raw_sample.n_classes
    )
    y = case.reduction.example(replace(case.raw_sample, y=np.maximum(raw_y, 0)), case.rng).y
    instance_extras = dict(sample.instance_extras)
    instance_extras.pop("marks", None)
    return replace(sample, y=y, instance_extras=instance_extras)


def _compute_likelihoods(
    sample: Sample, label_kind: type[LabelKind], probabilities: FloatArray
) -> FloatArray:
    """Return the probability of each example's target, with the shape (n_examples,)."""
    if label_kind.is_multilabel:
        return np.asarray(np.where(sample.y == 1, probabilities, 1 - probabilities).prod(axis=1))
    if probabilities.ndim == 1:  # There is one probability per row.
        return np.asarray(probabilities[sample.offsets[:-1] + sample.y])
    return np.asarray(probabilities[np.arange(len(probabilities)), sample.y])


def _are_proportional(first: FloatArray, second: FloatArray) -> bool:
    return bool(np.allclose(first * second.sum(), second * first.sum(), rtol=1e-6, atol=1e-9))
