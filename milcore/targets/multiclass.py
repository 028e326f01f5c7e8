"""Binary and multiclass targets: one class per example."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit

from milcore.core import (
    LabelSettings,
    OutputDecoder,
    Predictions,
    RawTargets,
    ReductionProtocol,
    Sample,
    Target,
    TargetFormatter,
    compute_class_probabilities,
)
from milcore.core.output_decoder import find_top_instances
from milcore.data.class_names import find_customary_positive, find_greater_class
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.targets import class_labels
from milcore.targets.categorical import CategoricalDecoder, CategoricalFormatter
from milcore.targets.nominal import NominalTarget
from milcore.targets.validation import UNLABELED, validate_vector
from milcore.utils import InputError, Option


class ClassDecoder(CategoricalDecoder["ClassTarget"]):
    """Adds the column of the negative class, and restores the order of `classes`."""

    def predict_codes(
        self, reduction: ReductionProtocol, sample: Sample, h: FloatArray
    ) -> AnyArray:
        if not sample.background:
            codes = reduction.predict(sample, h)
            if codes.ndim == 1:
                return codes
        scores = self._add_negative_column(reduction.decision(sample, h))
        return np.asarray(scores.argmax(axis=1))

    def decode_probabilities(self, probabilities: FloatArray, sample: Sample) -> FloatArray:
        if probabilities.shape[1] < len(self.encoding.classes):
            # Each column is a sigmoid of one class against the background.
            log_odds = logit(probabilities.clip(1e-15, 1 - 1e-15))
            probabilities = compute_class_probabilities(log_odds, background=True)
        normalized = probabilities / probabilities.sum(axis=1, keepdims=True)
        return self.encoding.restore_class_order(normalized)

    def decode_decision(self, scores: FloatArray) -> FloatArray:
        """For two classes, return the score of `classes[1]`, whichever class has witnesses."""
        if len(self.encoding.classes) > 2 or scores.shape[1] > 2:
            return self.encoding.evidence(scores)
        class_scores = self.encoding.restore_class_order(self._add_negative_column(scores))
        return class_scores[:, 1] - class_scores[:, 0]

    def decode_weights(self, h: FloatArray) -> FloatArray:
        if len(h) == 1 and self.encoding.is_reversed:
            return -h
        if self.encoding.negative_index is None or len(h) == 1:
            return h
        return self.encoding.restore_class_order(self._add_negative_column(h.T)).T

    def find_witnesses(
        self, scores: FloatArray, offsets: IntArray, compute_decision: Callable[[], FloatArray]
    ) -> IntArray:
        """Return one witness per bag: that of its highest-scoring class except the background."""
        top_instances = find_top_instances(scores, offsets)
        columns = 0 if top_instances.shape[1] == 1 else compute_decision().argmax(axis=1)
        return np.asarray(top_instances[np.arange(len(top_instances)), columns])

    def make_predictions(
        self, labels: AnyArray, scores: Any, probabilities: Any, offsets: IntArray
    ) -> Predictions:
        predictions = super().make_predictions(labels, scores, probabilities, offsets)
        positive_index = self.encoding.positive_index if scores.ndim == 1 else None
        return replace(predictions, positive_index=positive_index)

    def _add_negative_column(self, scores: FloatArray) -> FloatArray:
        """Prepend a column of zeros for the class without weights, unless every class has one."""
        missing_count = int(scores.shape[1] < len(self.encoding.classes))
        return np.pad(scores, ((0, 0), (missing_count, 0)))


@dataclass(frozen=True, eq=False)
class ClassTarget(NominalTarget):
    """Classes, encoded as integers so that a class without witnesses has the code 0.

    Attributes:
        classes: The classes, in the order of the estimator's output columns.
        negative_index: The index of the class without witnesses, if there is one: either of
            two classes, or the background of several. That class has no weights.
        is_inferred: Whether `negative_index` is chosen from the data.
        one_hot: Whether the reduction takes an indicator matrix, and fits each class one-vs-rest.
        interest_index: For two classes, the index of the positive one, which the data never
            chooses. It is None in files of formats 1 to 3, where the witnesses determine it.
        is_interest_arbitrary: Whether neither the settings nor the class names determined it.
    """

    name: ClassVar[str] = Target.CLASS
    is_single_label: ClassVar[bool] = True

    decoder_type: ClassVar[type[OutputDecoder[Any]]] = ClassDecoder
    formatter: ClassVar[TargetFormatter] = CategoricalFormatter("a class")

    classes: AnyArray
    negative_index: int | None = None
    is_inferred: bool = False
    one_hot: bool = False
    interest_index: int | None = None
    is_interest_arbitrary: bool = False

    @classmethod
    def learn(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> "ClassTarget":
        bag_settings = ("pos_label", "background") if reduction.takes_bags else ()
        settings.allow(reduction, "classes", "class_weight", *bag_settings)
        classes, class_totals = _validate_classes(targets, reduction, settings)
        one_hot = reduction.target == Target.LABELS
        is_binary_mil = len(classes) == 2 and reduction.takes_bags and not one_hot

        negative_index = None
        if settings.background is not None:
            negative_index = class_labels.find_class_index(
                settings.background, classes, "background"
            )
            if not (is_binary_mil or reduction.takes_background):
                raise InputError(f"the problem {reduction.name!r} has weights for every class")
        interest_index = _find_interest_index(classes, settings.pos_label, negative_index)
        if len(classes) > 2:
            return cls(classes, negative_index, one_hot=one_hot)

        is_arbitrary = interest_index is None
        if interest_index is None:
            interest_index = find_greater_class(classes)
        has_witness_class = is_binary_mil or (
            settings.pos_label is not None and reduction.takes_background
        )
        is_inferred = False
        if negative_index is None and has_witness_class:
            # This is the initial assignment, which training reverses if the data contradicts it.
            negative_index = 1 - interest_index
            is_inferred = is_arbitrary
            if is_arbitrary and classes.dtype.kind in "OUS":
                negative_index = int(class_totals.argmax())
        return cls(classes, negative_index, is_inferred, one_hot, interest_index, is_arbitrary)

    @cached_property
    def class_indices(self) -> IntArray:
        """The index in `classes` of each code."""
        return np.argsort(np.arange(len(self.classes)) != self.negative_index, kind="stable")

    @property
    def positive_index(self) -> int | None:
        """For two classes, the index of the positive one."""
        if len(self.classes) != 2:
            return None
        if self.interest_index is not None:
            return self.interest_index
        if self.negative_index is not None:
            return 1 - self.negative_index
        return find_greater_class(self.classes)

    @property
    def is_reversed(self) -> bool:
        """Whether the witnesses are in the negative one of two classes."""
        return self.negative_index is not None and self.negative_index == self.positive_index

    @property
    def sample_fields(self) -> dict[str, Any]:
        class_count = len(self.classes)
        has_background = self.negative_index is not None and (self.one_hot or class_count > 2)
        return {"n_classes": class_count, "background": has_background, "exclusive": self.one_hot}

    @property
    def fitted_attributes(self) -> dict[str, Any]:
        labels_by_code = self.classes[self.class_indices].tolist()
        has_negative = self.negative_index is not None
        is_binary = len(self.classes) == 2
        has_witness_class = has_negative and is_binary
        return {
            "classes_": self.classes,
            "multilabel_": False,
            "pos_label_": labels_by_code[not self.is_reversed] if has_witness_class else None,
            "pos_label_inferred_": self.is_interest_arbitrary and has_witness_class,
            "witness_label_": labels_by_code[1] if has_witness_class else None,
            "background_": labels_by_code[0] if has_negative and not is_binary else None,
        }

    def encode(
        self, targets: RawTargets, reduction: ReductionProtocol
    ) -> tuple[AnyArray, FloatArray]:
        y = validate_vector(targets.y)
        labels_by_code = self.classes[self.class_indices]
        codes = class_labels.encode_labels(y, labels_by_code, targets, reduction.takes_links)
        weights = targets.weights * (codes != UNLABELED)
        if not weights.any():
            raise InputError("no example has both a label and a weight above 0")
        if self.one_hot:
            return (codes[:, None] == np.arange(len(self.classes))).astype(np.int64), weights
        return codes, weights

    def decode(self, codes: AnyArray) -> AnyArray:
        return np.asarray(self.classes[self.class_indices[codes]])

    def evidence(self, scores: FloatArray) -> FloatArray:
        """A single column is evidence for the positive class.

        The background's score is the negated highest score of the other classes.
        """
        if self.is_reversed and scores.shape[1] == 1:
            return -scores[:, 0]
        class_count = len(self.classes)
        has_background = self.negative_index is not None and class_count > 2
        if has_background and scores.shape[1] == class_count - 1:
            scores = np.column_stack([-scores.max(axis=1), scores])
        if scores.shape[1] == class_count:
            return self.restore_class_order(scores)
        return super().evidence(scores)

    def restore_class_order(self, columns: FloatArray) -> FloatArray:
        """Reorder a matrix with one column per code to the order of `classes`."""
        return columns[:, np.argsort(self.class_indices)]

    def get_class_codes(self, encoded_y: AnyArray) -> IntArray:
        if self.one_hot:
            return np.where(encoded_y.any(axis=1), encoded_y.argmax(axis=1), UNLABELED)
        return encoded_y

    def with_negative_class(self, negative_index: int | None) -> "ClassTarget":
        """Return the encoding in which that class was inferred to have no witnesses."""
        return replace(self, negative_index=negative_index, is_inferred=True)

    def get_alternative_encoding(self) -> "ClassTarget | None":
        if self.is_inferred and self.negative_index is not None:
            return self.with_negative_class(1 - self.negative_index)
        return None

    def is_valid_state(self, score_count: int | None) -> bool:
        if np.ndim(self.classes) != 1 or len(self.classes) < 2:
            return False
        class_count = len(self.classes)
        if self.negative_index not in (None, *range(class_count)):
            return False
        if self.interest_index not in (None, 0, 1):
            return False
        if class_count == 2:
            return score_count in (None, 1, 2)
        return score_count in (None, class_count - (self.negative_index is not None))


def _validate_classes(
    targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
) -> tuple[AnyArray, FloatArray]:
    """Return the classes, declared or from y, and the total sample weight of each."""
    y = validate_vector(targets.y)
    if settings.classes is None:
        classes = class_labels.find_classes(y)
        class_labels.check_nominal_classes(classes, targets, reduction.takes_bags)
        class_labels.check_class_count(classes, "y")
    else:
        classes = np.sort(class_labels.validate_declared_classes(settings.classes))
        class_labels.check_class_count(classes, "classes")
    if reduction.binary and len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported by the problem {reduction.name!r}, "
            f"but y has {len(classes)} classes"
        )
    codes = class_labels.encode_labels(y, classes, targets, reduction.takes_links)
    is_labeled = codes >= 0
    class_totals = np.bincount(codes[is_labeled], targets.weights[is_labeled], len(classes))
    if settings.classes is None:
        class_labels.check_class_count(
            classes[class_totals > 0], "y, where sample_weight is not 0,"
        )
    else:
        class_labels.check_labels_declared(y, codes, targets)
    return classes, np.asarray(class_totals, dtype=float)


def _find_interest_index(
    classes: AnyArray, pos_label: object, background_index: int | None
) -> int | None:
    """Return the index of the positive class that the settings or the names determine, or None."""
    if pos_label is None:
        customary_index = find_customary_positive(classes)
        if customary_index is None and background_index is not None and len(classes) == 2:
            return 1 - background_index
        return customary_index
    positive_index = class_labels.find_class_index(pos_label, classes, "pos_label")
    if len(classes) > 2:
        raise InputError(
            Option("pos_label"),
            f" applies to two classes, but there are {len(classes)}; specify the class without "
            "witnesses with ",
            Option("background"),
        )
    return positive_index
