"""Apply a fitted model in batches, so that bags on disk are read once."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from milcore.core import Predictions, compute_class_probabilities
from milcore.data import FeaturesLike
from milcore.inference.examples import ExampleSet
from milcore.inference.model_adapter import BagModel, ModelAdapter
from milcore.inference.model_batch import ModelBatch
from milcore.linalg import BoolArray, FloatArray

BAG_SCORE_COLUMN = "bag_score"


def predict(
    model: BagModel, X: FeaturesLike, probabilities: bool = True, **extras: object
) -> Predictions:
    """Apply a fitted model to `X`. Bags on disk are read once, in batches.

    Args:
        probabilities: Whether to compute probabilities, if the model has `predict_proba`.
        extras: The problem's per-example arrays, such as `task`.
    """
    examples = ExampleSet.from_fit_arguments(model, X, None, extras)
    return predict_examples(model, examples, probabilities)


def iter_model_batches(model: BagModel, examples: ExampleSet) -> Iterator[ModelBatch]:
    """Yield the examples in order, in batches that fit in memory."""
    return (ModelBatch(model, batch) for batch in examples.iter_batches())


def has_instance_scores(model: BagModel, examples: ExampleSet) -> bool:
    """Return True if a fitted model has a score for each instance of `examples`."""
    adapter = ModelAdapter(model)
    if not (adapter.has_instance_scores and adapter.container_names):
        return adapter.has_instance_scores
    largest_bag = examples[np.diff(examples.offsets).argmax(axis=0, keepdims=True)]
    return ModelBatch(model, largest_bag).has_original_instances


def predict_examples(
    model: BagModel, examples: ExampleSet, probabilities: bool = False
) -> Predictions:
    """Return the predictions of a fitted model for `examples`."""
    batches = iter_model_batches(model, examples)
    return concatenate_predictions([batch.predict(probabilities) for batch in batches])


def predict_with_unfamiliar_flags(
    model: BagModel, examples: ExampleSet, probabilities: bool = True
) -> tuple[Predictions, BoolArray | None]:
    """Return the predictions, and whether each bag is out of distribution.

    The flags have shape (n_examples,), and are None if the model has no detector.
    """
    predictions, distances = predict_with_unfamiliar_distances(model, examples, probabilities)
    return predictions, None if distances is None else distances > 1


def predict_with_unfamiliar_distances(
    model: BagModel, examples: ExampleSet, probabilities: bool = True
) -> tuple[Predictions, FloatArray | None]:
    """Return the predictions, and `unfamiliar_distance`; None if the model has no detector."""
    has_detector = ModelAdapter(model).has_ood_detector
    predictions = []
    distances = []
    for batch in iter_model_batches(model, examples):
        predictions.append(batch.predict(probabilities))
        if has_detector:
            distances.append(batch.compute_unfamiliar_distances())
    return concatenate_predictions(predictions), np.concatenate(distances) if distances else None


def concatenate_predictions(batches: Sequence[Predictions]) -> Predictions:
    """Concatenate predictions that have the same classes."""
    probabilities = [batch.probabilities for batch in batches if batch.probabilities is not None]
    return replace(
        batches[0],
        labels=np.concatenate([batch.labels for batch in batches]),
        scores=np.concatenate([batch.scores for batch in batches]),
        probabilities=np.concatenate(probabilities) if probabilities else None,
    )


def get_calibration_scores(predictions: Predictions) -> FloatArray:
    """Return the scores to calibrate: shape (n, 1) for two classes, else (n, n_classes)."""
    if predictions.scores.ndim == 1:
        return predictions.scores[:, None]
    return predictions.margins


def log_odds_to_probabilities(predictions: Predictions, log_odds: FloatArray) -> FloatArray:
    """Convert calibrated `get_calibration_scores` to probabilities of shape (n, n_classes).

    The probabilities of mutually exclusive classes sum to 1.
    """
    if predictions.labels.ndim == 2:
        return np.asarray(expit(log_odds))
    is_binary = log_odds.shape[1] == 1
    return compute_class_probabilities(log_odds, background=is_binary, against_rest=True)


def predict_survival_probabilities(
    model: BagModel, examples: ExampleSet, times: Sequence[float]
) -> dict[float, FloatArray]:
    """Return the probability of no event up to each of `times`, of shape (n_examples,)."""
    if not len(times):
        return {}
    batches = [batch.predict_survival(times) for batch in iter_model_batches(model, examples)]
    return dict(zip(times, np.concatenate(batches).T, strict=True))


def get_survival_column_name(time: float) -> str:
    """Return the name of the column of survival probabilities at `time`."""
    return f"survival_{time:.10g}"


def predict_survival_columns(
    model: BagModel, examples: ExampleSet, times: Sequence[float], offset: float = 0.0
) -> dict[str, FloatArray]:
    """Return a column `survival_TIME` for each time, and `bag_score` if the model has covariates.

    `bag_score` is the risk of the bag with reference covariates, minus `offset`.
    """
    columns = {}
    reference_covariates = ModelAdapter(model).make_reference_covariates(len(examples))
    if reference_covariates is not None:
        bags = copy.copy(examples.bags)
        bags.covariates = reference_covariates
        risks = predict_examples(model, replace(examples, X=bags)).scores
        columns[BAG_SCORE_COLUMN] = risks - offset
    for time, probabilities in predict_survival_probabilities(model, examples, times).items():
        columns[get_survival_column_name(time)] = probabilities
    return columns
