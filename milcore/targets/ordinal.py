"""Ordinal targets: one of several ordered classes per example, such as a tumor grade."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from milcore.core import (
    BaselineTargets,
    LabeledPredictions,
    LabelSettings,
    OutputDecoder,
    Predictions,
    RawTargets,
    ReductionProtocol,
    Sample,
    Target,
    TargetFormatter,
    TargetMetrics,
)
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.metrics import MetricValue, compute_quadratic_kappa, compute_weighted_mean
from milcore.targets import class_labels
from milcore.targets.categorical import (
    CategoricalDecoder,
    CategoricalFormatter,
    CategoricalMetrics,
    CategoricalTarget,
)
from milcore.targets.validation import make_estimator_option, validate_vector
from milcore.utils import InputError, warn


class OrdinalMetrics(CategoricalMetrics):
    """Metrics of the distance between the true and the predicted rank."""

    def compute_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, MetricValue]:
        true_ranks, predicted_ranks = np.argmax(labeled_predictions.indicators, axis=2)
        return {
            "quadratic_kappa": compute_quadratic_kappa(true_ranks, predicted_ranks, weights),
            "accuracy": compute_weighted_mean(true_ranks == predicted_ranks, weights),
        }

    def compute_errors(self, labeled_predictions: LabeledPredictions) -> FloatArray:
        true_ranks, predicted_ranks = np.argmax(labeled_predictions.indicators, axis=2)
        return np.asarray(np.abs(true_ranks - predicted_ranks), dtype=float)


class RankBaselineTargets(BaselineTargets):
    """Regresses on the rank, and sets thresholds that reproduce the training class frequencies."""

    def encode(self, y_true: AnyArray, template: Predictions) -> FloatArray:
        ranks = template.binarize_labels(y_true).argmax(axis=1)
        return np.asarray(ranks[:, None], dtype=float)

    def decode(
        self,
        scores: FloatArray,
        train_scores: FloatArray,
        train_targets: FloatArray,
        template: Predictions,
    ) -> AnyArray:
        classes = template.get_classes()
        cumulative_fractions = [np.mean(train_targets <= rank) for rank in range(len(classes) - 1)]
        thresholds = np.quantile(train_scores, cumulative_fractions)
        return classes[np.searchsorted(thresholds, scores[:, 0])]


class OrdinalDecoder(CategoricalDecoder["OrdinalTarget"]):
    """An estimator's outputs follow `classes_`, and `Predictions` follow the ranks."""

    def decode_probabilities(self, probabilities: FloatArray, sample: Sample) -> FloatArray:
        return probabilities[:, self.encoding.column_ranks]

    def decode_decision(self, scores: FloatArray) -> FloatArray:
        return self._orient_scores(super().decode_decision(scores))

    def make_predictions(
        self, labels: AnyArray, scores: Any, probabilities: Any, offsets: IntArray
    ) -> Predictions:
        if probabilities is not None:
            probabilities = probabilities[:, np.argsort(self.encoding.column_ranks)]
        scores = self._orient_scores(scores)
        predictions = super().make_predictions(labels, scores, probabilities, offsets)
        return replace(predictions, classes=self.encoding.classes)

    def _orient_scores(self, scores: FloatArray) -> FloatArray:
        """For two classes, convert between the scores of the higher one and of `classes_[1]`."""
        return -scores if self.encoding.column_ranks.tolist() == [1, 0] else scores


@dataclass(frozen=True, eq=False)
class OrdinalTarget(CategoricalTarget):
    """Ordered classes, encoded by their rank.

    Attributes:
        classes: The classes, lowest first.
        has_sorted_columns: Whether `classes_` is sorted. In files of formats 1 to 3 it is not.
    """

    name: ClassVar[str] = Target.GRADE
    reversible: ClassVar[bool] = True
    is_ordinal: ClassVar[bool] = True
    is_single_label: ClassVar[bool] = True

    decoder_type: ClassVar[type[OutputDecoder[Any]]] = OrdinalDecoder
    metrics: ClassVar[TargetMetrics] = OrdinalMetrics()
    baseline_targets: ClassVar[BaselineTargets | None] = RankBaselineTargets()
    formatter: ClassVar[TargetFormatter] = CategoricalFormatter("a grade", "grade")

    classes: AnyArray
    has_sorted_columns: bool = False

    @classmethod
    def learn(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> "OrdinalTarget":
        settings.allow(reduction, "classes", "class_weight")
        y = validate_vector(targets.y)
        declared_order = targets.category_order if settings.classes is None else settings.classes
        if declared_order is None:
            classes = _infer_class_order(y)
        else:
            classes = class_labels.validate_declared_classes(declared_order)
        codes = class_labels.encode_labels(y, classes, targets)
        class_labels.check_labels_declared(y, codes, targets)
        class_labels.check_class_count(classes[np.unique(codes[targets.weights > 0])], "y")
        return cls(classes, has_sorted_columns=True)

    @property
    def column_ranks(self) -> IntArray:
        """The rank of each entry of `classes_`."""
        return np.argsort(self.classes) if self.has_sorted_columns else np.arange(len(self.classes))

    @property
    def sample_fields(self) -> dict[str, Any]:
        return {"n_classes": len(self.classes)}

    @property
    def fitted_attributes(self) -> dict[str, Any]:
        return {
            "classes_": self.classes[self.column_ranks],
            "target_classes_": self.classes,
            "multilabel_": False,
        }

    def encode(
        self, targets: RawTargets, reduction: ReductionProtocol
    ) -> tuple[AnyArray, FloatArray]:
        codes = class_labels.encode_labels(validate_vector(targets.y), self.classes, targets)
        return codes, targets.weights

    def decode(self, codes: AnyArray) -> AnyArray:
        return np.asarray(self.classes[codes])

    def get_class_codes(self, encoded_y: AnyArray) -> IntArray:
        return encoded_y

    def is_valid_state(self, score_count: int | None) -> bool:
        classes = self.classes
        return isinstance(classes, np.ndarray) and classes.ndim == 1 and len(classes) > 1


def _infer_class_order(y: AnyArray) -> AnyArray:
    """Return the sorted classes of a numeric `y`."""
    classes = class_labels.find_classes(y)
    if classes.dtype.kind in "OUS":
        raise InputError(
            f"the ordinal classes {classes.tolist()} are text, which has no order; list them from "
            "lowest to highest in classes, or pass an ordered Categorical"
        )
    if len(classes) > class_labels.MAX_PLAUSIBLE_CLASS_COUNT:
        warn(
            f"y has {len(classes)} distinct values, and each becomes an ordinal class; for a "
            "continuous target use ",
            make_estimator_option(Target.NUMBER),
        )
    return classes
