"""Warnings about unconverged fits, degenerate models and confounded data."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from milcore.core import LabelKind, Reduction, Sample, Solution
from milcore.estimators.training_data import TrainingData
from milcore.linalg import FloatArray
from milcore.utils import Option, warn

_MessageFragments: TypeAlias = list[str | Option]

_NEAR_ZERO_SCORE = 0.01  # Scores below this are negligible compared with a margin of 1.
_MAX_RANKER_LOSS_RATIO = 0.97  # A ranker that keeps this fraction of the loss at W = 0 has failed.
_MAX_EXPLAINED_SIZE_VARIANCE = 0.7  # The tolerated R² of the labels for the log bag size.
_MIN_BAGS_PER_STRATUM = 10  # With fewer, bag sizes may correlate with the labels by chance.
_MIN_FEATURE_RMS = 0.02  # Features outside this range of root mean squares count as unscaled.
_MAX_FEATURE_RMS = 20
_MAX_CLASS_WEIGHT_RATIO = 2  # Beyond this ratio of total weights, classes count as imbalanced.


def warn_if_unconverged(solution: Solution, tol: float) -> None:
    """Warn with the solver's status and duality gap, and the parameters to change."""
    if solution.status in ("optimal", "local_optimum"):
        return
    message: _MessageFragments = [f"{solution.solver} stopped with the status {solution.status!r}"]
    if solution.gap is not None:
        relative_gap = solution.gap / (abs(solution.objective) or 1.0)
        message += [
            f"; the gap is {solution.gap:.3g}, or {relative_gap:.2g} of the objective, for ",
            Option("tol", tol),
        ]
    if solution.message:
        message.append(f"; {solution.message}")
    message.append(". Raise ")
    if solution.status == "max_iter":
        message += [Option("max_iter"), " or "]
    message += [Option("tol"), ", lower C, or standardize the features."]
    warn(*message, category=ConvergenceWarning)


def warn_if_bag_size_predicts_label(training: TrainingData) -> None:
    """Warn if the labels explain most of the variance of the log bag size."""
    if not (training.reduction.takes_bags and training.target.pooled):
        return
    if np.ptp(training.bags.sizes) == 0:
        return
    strata = training.strata
    if strata is None:
        return
    stratum_codes = pd.factorize(strata)[0]
    labeled_mask = (stratum_codes >= 0) & (training.raw_targets.weights > 0)
    stratum_codes = np.unique(stratum_codes[labeled_mask], return_inverse=True)[1]
    log_sizes = np.log(training.bags.sizes)[labeled_mask]
    counts = np.bincount(stratum_codes)
    stratum_means = np.bincount(stratum_codes, log_sizes) / counts
    residual_variance = np.var(log_sizes - stratum_means[stratum_codes])
    min_residual_variance = (1 - _MAX_EXPLAINED_SIZE_VARIANCE) * np.var(log_sizes)
    if counts.mean() >= _MIN_BAGS_PER_STRATUM and residual_variance < min_residual_variance:
        warn(
            "the number of instances in a bag nearly determines its label, so the model may learn "
            "the bag size and fail on bags of other sizes; sample the same number of instances "
            "from every bag, or use a tuned estimator"
        )


def warn_if_degenerate(
    reduction: Reduction, target: LabelKind, sample: Sample, h: FloatArray, C: float
) -> None:
    """Warn if the hypothesis `h` is uninformative on its training data, with likely causes."""
    has_noisy_choices = not target.pooled and _are_choices_too_noisy(reduction, sample, h)
    scores = reduction.decision(sample, h)
    is_regressor = target.estimator_type == "regressor"
    is_constant = is_regressor and np.ptp(scores) < _NEAR_ZERO_SCORE * np.ptp(sample.y)
    if is_constant or np.abs(scores).max() < _NEAR_ZERO_SCORE:
        symptom = "the weights are near 0"
    elif has_noisy_choices:
        symptom = "the training loss is barely lower than with weights of 0"
    elif target.estimator_type is not None and _has_constant_predictions(
        reduction, target, sample, h
    ):
        prediction_type = "class" if target.discrete else "value"
        symptom = f"the model predicts one {prediction_type} for all training data"
    else:
        return

    cause: _MessageFragments = [f"C={C:g} may be too small"]
    if has_noisy_choices:
        cause = [
            "this loss compares each chosen item only with its best alternative, so on noisy "
            "choices its minimum is near 0 for any C; use the logit model, ",
            Option("loss", "logistic"),
            " with ",
            Option("pooling", "softmax"),
        ]
    warn(f"{symptom}: ", *cause, *_list_data_causes(target, sample))


def _are_choices_too_noisy(reduction: Reduction, sample: Sample, h: FloatArray) -> bool:
    """Return True if neither `h` nor a rescaling of it lowers the loss much below that at 0."""
    if reduction.probabilistic:
        return False
    # If C is too small, `h` has the right direction, and rescaling it lowers the loss.
    rescaled_h = h / (np.abs(reduction.decision(sample, h)).max() or 1.0)
    zero_loss, fitted_loss, rescaled_loss = (
        sample.weights @ reduction.original_loss(sample, weights)
        for weights in (0 * h, h, rescaled_h)
    )
    return bool(min(fitted_loss, rescaled_loss) >= _MAX_RANKER_LOSS_RATIO * zero_loss)


def _has_constant_predictions(
    reduction: Reduction, target: LabelKind, sample: Sample, h: FloatArray
) -> bool:
    """Return True if all predictions are equal although the targets are not."""
    predictions = target.decoder.predict_codes(reduction, sample, h)
    return bool(np.all(predictions == predictions[0]) and np.any(sample.y != sample.y[0]))


def _list_data_causes(target: LabelKind, sample: Sample) -> _MessageFragments:
    """Return message fragments on the feature scale, the witness class and class imbalance."""
    causes: _MessageFragments = []
    points = sample.points
    if points.explicit:
        rms = np.sqrt(points.compute_squared_row_norms().mean() / points.values_per_row)
        if not _MIN_FEATURE_RMS < rms < _MAX_FEATURE_RMS:
            causes.append(f"; the features are unscaled (RMS {rms:.2g}): standardize them")
    else:
        causes.append("; the features may be unscaled, or gamma may not match their scale")

    witness_label = target.fitted_attributes.get("witness_label_")
    if witness_label is not None and not getattr(target, "is_inferred", False):
        causes += [
            f"; the witness class is {witness_label!r}: if it has no witnesses, pass it as ",
            Option("background"),
        ]

    class_codes = target.get_class_codes(sample.y)
    if class_codes is not None:
        # Unlabeled examples have negative codes, and the weight 0.
        class_totals = np.bincount(np.maximum(class_codes, 0), sample.weights)
        max_total = class_totals.max()
        min_total = class_totals[class_totals > 0].min()
        if max_total > _MAX_CLASS_WEIGHT_RATIO * min_total:
            causes += [
                f"; the classes are imbalanced ({max_total:g} to {min_total:g}): try ",
                Option("class_weight", "balanced"),
            ]
    return causes
