"""Converts the scores and weights of a reduction to the outputs of an estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from scipy.special import log_expit, softmax

from milcore.core.predictions import Predictions
from milcore.core.reduction_protocol import ReductionProtocol
from milcore.core.sample import Sample
from milcore.linalg import AnyArray, FloatArray, IntArray, segment_argmax

if TYPE_CHECKING:
    from milcore.core.label_kind import LabelKind

EncodingT = TypeVar("EncodingT", bound="LabelKind")


@dataclass(frozen=True, eq=False)
class OutputDecoder(Generic[EncodingT]):
    """Computes each output of an estimator, for one fitted label encoding.

    The two static methods are the defaults of `Reduction.predict` and `Reduction.probabilities`.
    They need no fitted encoding, and their results are still encoded.
    """

    encoding: EncodingT

    @staticmethod
    def predict_from_scores(sample: Sample, scores: FloatArray) -> AnyArray:
        """Return the encoded predictions for the reduction's `decision`, shape (n, k)."""
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @staticmethod
    def compute_probabilities(sample: Sample, scores: FloatArray) -> FloatArray:
        """Return the probabilities for the `decision` of a logistic model, shape (n, k)."""
        return compute_class_probabilities(scores, background=scores.shape[1] == 1)

    def predict_codes(
        self, reduction: ReductionProtocol, sample: Sample, h: FloatArray
    ) -> AnyArray:
        """Return the encoded predictions of the hypothesis `h`."""
        return reduction.predict(sample, h)

    def decode_probabilities(
        self, probabilities: FloatArray, sample: Sample
    ) -> FloatArray | list[FloatArray]:
        """Convert a reduction's probabilities to the output of `predict_proba`."""
        return probabilities

    def decode_decision(self, scores: FloatArray) -> FloatArray:
        """Convert a reduction's scores, shape (n, k), to the output of `decision_function`."""
        return self.encoding.evidence(scores)

    def decode_weights(self, h: FloatArray) -> FloatArray:
        """Convert the hypothesis `h` to the order and units of `coef_` and `intercept_`."""
        return h

    def find_witnesses(
        self, scores: FloatArray, offsets: IntArray, compute_decision: Callable[[], FloatArray]
    ) -> IntArray:
        """Return the index of each bag's top instance, shape (n,), or (n, k) if k > 1.

        Args:
            scores: The instance scores, shape (rows, k).
            offsets: The bag boundaries, shape (n + 1,).
            compute_decision: Returns the reduction's bag scores, shape (n, k).
        """
        top_instances = find_top_instances(scores, offsets)
        return top_instances[:, 0] if top_instances.shape[1] == 1 else top_instances

    def make_predictions(
        self, labels: AnyArray, scores: Any, probabilities: Any, offsets: IntArray
    ) -> Predictions:
        """Combine the outputs of `predict`, `decision_function` and `predict_proba` (or None).

        `scores` and `probabilities` are arrays, or lists of one array per example if the target
        is not `pooled`.
        """
        column_indices = np.arange(labels.shape[1]) if labels.ndim == 2 else None
        return Predictions(labels, scores, None, column_indices, kind=type(self.encoding))


def compute_class_probabilities(
    log_odds: FloatArray, background: bool = False, against_rest: bool = False
) -> FloatArray:
    """Return the probabilities of mutually exclusive classes, shape (n, n_classes).

    Args:
        log_odds: Shape (n, n_classes), or (n, n_classes - 1) with `background`.
        background: Whether the first class has no column, and a log-odds of 0.
        against_rest: Whether each column was fitted one-vs-rest. Without a background, the
            sigmoids are then normalized to sum to 1.
    """
    if background:
        log_odds = np.pad(log_odds, ((0, 0), (1, 0)))
    elif against_rest:
        log_odds = log_expit(log_odds)
    return np.asarray(softmax(log_odds, axis=1))


def find_top_instances(scores: FloatArray, offsets: IntArray) -> IntArray:
    """Return the index within each bag of each column's highest score, shape (n, k)."""
    return np.column_stack([segment_argmax(column, offsets) - offsets[:-1] for column in scores.T])
