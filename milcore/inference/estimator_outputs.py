"""Convert the outputs of any scikit-learn estimator of bags to `Predictions`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax

from milcore.core import Predictions
from milcore.data import find_default_positive
from milcore.inference.model_adapter import ModelAdapter
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.utils import InputError

# Lower log-probabilities are compressed, so that a probability of 0 cannot dominate calibration.
_MIN_LINEAR_LOG_PROBABILITY = -10.0

# Calls the estimator's method of that name on the bags; returns None if there is no such method.
MethodCaller = Callable[[str], Any]


def make_predictions(
    adapter: ModelAdapter, call_method: MethodCaller, bag_count: int, with_probabilities: bool
) -> Predictions:
    """Return the validated predictions of an estimator that has no reduction."""
    kind = adapter.label_kind
    labels = np.asarray(call_method("predict"))
    if labels.shape == (bag_count, 1):
        labels = labels[:, 0]
    if not kind.discrete:
        values = _validate_output(adapter, "predict", labels, [(bag_count,)])
        return Predictions(values, values, kind=kind)

    classes = adapter.classes
    if classes is None:
        raise InputError(f"{adapter.estimator_name} has no attribute classes_; set it in fit")
    if labels.shape != (bag_count,) or not np.isin(labels, classes).all():
        raise InputError(
            f"{adapter.estimator_name}.predict must return one of {classes.tolist()} for each of "
            f"{bag_count} bags, but it returned {labels[:3].tolist()}, of shape {labels.shape}"
        )
    column_count = len(adapter.column_classes)
    matrix_shape = (bag_count, column_count)
    scores = call_method("decision_function")
    if scores is not None:
        shapes: list[tuple[int, ...]] = [matrix_shape]
        if kind.is_ordinal or column_count == 2:
            shapes += [(bag_count,), (bag_count, 1)]
        scores = _validate_output(adapter, "decision_function", scores, shapes)
        scores = scores.reshape(bag_count, -1)

    has_rank_scores = scores is not None and scores.shape[1] == 1
    needs_probabilities = scores is None or (kind.is_ordinal and not has_rank_scores)
    probabilities = None
    if with_probabilities or needs_probabilities:
        probabilities = call_method("predict_proba")
    if probabilities is not None:
        probabilities = _validate_output(adapter, "predict_proba", probabilities, [matrix_shape])
        if needs_probabilities:
            scores = _compute_log_probabilities(probabilities)
        probabilities = probabilities @ (adapter.column_classes[:, None] == classes)
    if not with_probabilities:
        probabilities = None

    if kind.is_ordinal:
        ranks = _find_ranks(labels, classes) if scores is None else reduce_scores(adapter, scores)
        return Predictions(labels, np.asarray(ranks, float), probabilities, classes, kind=kind)
    if scores is None:
        raise InputError(
            f"{adapter.estimator_name} has neither decision_function nor predict_proba, so classes "
            "cannot be ranked; add one of them, or for a continuous y set target_type='number'"
        )
    positive_index = find_default_positive(classes) if len(classes) == 2 else None
    scores = reduce_scores(adapter, scores)
    return Predictions(labels, scores, probabilities, classes, positive_index, kind=kind)


def reduce_scores(adapter: ModelAdapter, scores: FloatArray) -> FloatArray:
    """Reduce one column per class to the expected rank of grades, or the margin of two classes."""
    if scores.ndim == 1 or scores.shape[1] == 1:
        return scores.reshape(len(scores))
    if adapter.label_kind.is_ordinal:
        ranks = _find_ranks(adapter.column_classes, np.asarray(adapter.classes))
        return np.asarray(softmax(scores, axis=1) @ ranks)
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def _find_ranks(labels: AnyArray, classes: AnyArray) -> IntArray:
    return np.asarray((labels[:, None] == classes).argmax(axis=1))


def _compute_log_probabilities(probabilities: FloatArray) -> FloatArray:
    """Return an increasing function of `probabilities` that is their logarithm above 5e-5."""
    logarithms = np.log(np.maximum(probabilities, np.finfo(float).tiny))
    excess = np.maximum(_MIN_LINEAR_LOG_PROBABILITY - logarithms, 0)
    return np.asarray(logarithms + excess - np.log1p(excess))


def _validate_output(
    adapter: ModelAdapter, method_name: str, output: Any, shapes: list[tuple[int, ...]]
) -> FloatArray:
    description = f"{adapter.estimator_name}.{method_name}"
    values = np.asarray(output)
    if values.shape not in shapes or values.dtype.kind not in "fiub":
        raise InputError(
            f"{description} must return numbers of shape {shapes[0]}, but it returned the shape "
            f"{values.shape} and the dtype {values.dtype}"
        )
    if not np.isfinite(values).all():
        raise InputError(f"{description} returned NaN or infinity; check its inputs and training")
    return values.astype(float)
