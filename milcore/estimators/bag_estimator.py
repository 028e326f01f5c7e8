"""`BagEstimator`: target encoding, output decoding and saving, for estimator plugins."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from milcore.core import Target
from milcore.data import (
    Bags,
    EncodedTargets,
    FeaturesLike,
    align_to_ids,
    as_label_array,
    encode_targets,
)
from milcore.data.targets import BAG_TARGET_TYPES
from milcore.estimators.validation import check_bags, check_finite
from milcore.linalg import AnyArray, FloatArray
from milcore.metrics import compute_concordance
from milcore.persistence import Model
from milcore.persistence.validation import check_attribute, has_shape
from milcore.targets.validation import validate_sample_weight
from milcore.utils import InputError

_DISCRETE_TYPES = (Target.CLASS, Target.GRADE)


def _make_target_check(*target_types: str) -> Callable[["BagEstimator"], bool]:
    def has_target_type(estimator: "BagEstimator") -> bool:
        return estimator._get_target_type() in (None, *target_types)

    return has_target_type


def _has_probabilities(estimator: "BagEstimator") -> bool:
    target_type = estimator._get_target_type()
    if target_type == Target.GRADE:
        return estimator.has_grade_logits
    return target_type in (None, Target.CLASS)


class BagEstimator(Model):
    """A base class for estimators of bags. A subclass implements `fit_scores` and `compute_scores`.

    It validates the inputs, encodes `y`, decodes the scores, and provides `save`. The constructor
    of a subclass must take and store `target_type`.

    Args:
        target_type: "class", "number", "grade" or "survival". None infers it from `y`.

    Attributes:
        target_types: The target types that the class supports.
        has_grade_logits: Whether the scores of grades are one logit per grade, or else one rank.
        has_array_state: Declares that a model file can store the fitted state, which spares
            `milcore fit` a trial fit.
        target_type_: The target type of the last fit.
        classes_: For classes and grades, the sorted labels.
        target_classes_: The labels in the order of their codes: grades from lowest to highest.
    """

    target_types: ClassVar[tuple[str, ...]] = tuple(map(str, BAG_TARGET_TYPES))
    has_grade_logits: ClassVar[bool] = False
    has_array_state: ClassVar[bool] = False

    def __init__(self, target_type: str | None = None) -> None:
        self.target_type = target_type

    def fit_scores(
        self,
        bags: Bags,
        targets: EncodedTargets,
        sample_weight: FloatArray,
        groups: AnyArray | None,
    ) -> None:
        """Fit the model, and store its state in attributes whose names end in an underscore.

        Args:
            bags: The training bags, with finite features. They may be sparse or on disk.
            targets: The encoded `y`.
            sample_weight: Positive weights, of shape (n_bags,). Bags of weight 0 are removed.
            groups: The patient of each bag, for any inner folds, or None.
        """
        raise NotImplementedError

    def compute_scores(self, bags: Bags) -> FloatArray:
        """Return the scores of `bags`, of shape (n_bags, n_outputs).

        For classes, return one logit per class; for two classes, one column with the log-odds of
        the second is also accepted. For grades, return one column on the scale of the ranks
        0, 1, ..., or with `has_grade_logits` one logit per grade, lowest first. For numbers,
        return the value. For survival, return the risk, which is higher for an earlier event.
        """
        raise NotImplementedError

    def fit(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model to the bags `X`. The other arguments have one value per bag."""
        with self._restore_state_on_failure():
            bags = self.validate_bags(X, reset=True)
            targets = self._encode_targets(bags, y)
            sample_weight = align_to_ids(sample_weight, bags.ids, "sample_weight")
            weights = validate_sample_weight(sample_weight, len(bags), "bag", bags.describe_bag)
            group_ids = None
            if groups is not None:
                group_ids = as_label_array(align_to_ids(groups, bags.ids, "groups"))
                _check_length("groups", len(group_ids), bags)
            self.target_type_ = targets.target_type
            if targets.classes is not None:
                self.classes_ = np.sort(targets.classes)
                self.target_classes_ = targets.classes
            if not weights.all():
                indices = np.flatnonzero(weights)
                event = None if targets.event is None else targets.event[indices]
                values = targets.values[indices]
                targets = EncodedTargets(targets.target_type, values, targets.classes, event)
                bags = bags[indices]
                weights = weights[indices]
                group_ids = None if group_ids is None else group_ids[indices]
            self.fit_scores(bags, targets, weights, group_ids)
        return self

    def validate_bags(self, X: FeaturesLike, reset: bool = False) -> Bags:
        """Return `X` as finite `Bags`. Its features must be those of training, unless `reset`."""
        if not reset:
            self._check_fitted()
        bags = check_bags(self, X, reset)
        check_finite(bags)
        return bags

    def predict(self, X: FeaturesLike) -> AnyArray:
        """Return the class, grade, value or risk of each bag, shape (n_bags,)."""
        scores = self._compute_score_matrix(X)
        if self.target_type_ not in _DISCRETE_TYPES:
            return scores[:, 0]
        if self.target_type_ == Target.CLASS:
            return np.asarray(self.target_classes_[scores.argmax(axis=1)])
        if self.has_grade_logits:  # The median grade. The rounded mean would avoid the extremes.
            ranks = (softmax(scores, axis=1).cumsum(axis=1) >= 0.5).argmax(axis=1)
        else:
            ranks = np.rint(scores[:, 0]).clip(0, len(self.classes_) - 1)
        return np.asarray(self.target_classes_[ranks.astype(int)])

    @available_if(_make_target_check(*_DISCRETE_TYPES))  # type: ignore[untyped-decorator]
    def decision_function(self, X: FeaturesLike) -> FloatArray:
        """Return the log-odds of `classes_[1]`, the logits of more classes, or the rank of grades.

        The shape is (n_bags, n_classes) for more than two classes, and otherwise (n_bags,).
        """
        scores = self._compute_score_matrix(X)
        if self.target_type_ == Target.GRADE:
            return self._compute_ranks(scores)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: FeaturesLike) -> FloatArray:
        """Return the probabilities of `classes_`, shape (n_bags, n_classes)."""
        probabilities = softmax(self._compute_score_matrix(X), axis=1)
        return np.asarray(probabilities[:, np.argsort(self.target_classes_)])

    def score(self, X: FeaturesLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of classes or grades, the R2 of numbers, or the concordance."""
        predictions = self.predict(X)
        if self.target_type_ in _DISCRETE_TYPES:
            return float(accuracy_score(y, predictions, sample_weight=sample_weight))
        targets = encode_targets(y, self.target_type_)
        if targets.event is None:
            return float(r2_score(targets.values, predictions, sample_weight=sample_weight))
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        return float(compute_concordance(targets.event, targets.values, predictions, weights))

    def _encode_targets(self, bags: Bags, y: Any) -> EncodedTargets:
        targets = encode_targets(align_to_ids(y, bags.ids, "y"), self.target_type)
        _check_length("y", len(targets.values), bags)
        if targets.target_type not in self.target_types:
            raise InputError(
                f"{type(self).__name__} supports the target types {list(self.target_types)}, but y "
                f"has the type {targets.target_type!r}; use another estimator"
            )
        return targets

    def _compute_score_matrix(self, X: FeaturesLike) -> FloatArray:
        """Return `compute_scores` as a matrix, which for classes has one column per class."""
        bags = self.validate_bags(X)
        scores = np.asarray(self.compute_scores(bags), dtype=float).reshape(len(bags), -1)
        if self.target_type_ == Target.CLASS and scores.shape[1] == 1:
            scores = np.column_stack([np.zeros(len(bags)), scores])
        column_count = len(self.classes_) if _has_probabilities(self) else 1
        if scores.shape[1] != column_count:
            raise InputError(
                f"{type(self).__name__}.compute_scores must return {column_count} column(s) for "
                f"the target type {self.target_type_!r}, but it returned {scores.shape[1]}"
            )
        return scores

    def _compute_ranks(self, scores: FloatArray) -> FloatArray:
        if not self.has_grade_logits:
            return scores[:, 0]
        return np.asarray(softmax(scores, axis=1) @ np.arange(scores.shape[1]))

    def _get_target_type(self) -> str | None:
        target_type: str | None = getattr(self, "target_type_", self.target_type)
        return target_type

    def _check_state(self) -> None:
        state = vars(self)
        check_attribute("target_type_", state.get("target_type_") in self.target_types)
        if self.target_type_ in _DISCRETE_TYPES:
            check_attribute("classes_", has_shape(state.get("classes_"), None))
            class_count = len(self.classes_)
            check_attribute("target_classes_", has_shape(state.get("target_classes_"), class_count))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if self._get_target_type() in _DISCRETE_TYPES:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        elif self._get_target_type() == Target.NUMBER:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        return tags


def _check_length(name: str, length: int, bags: Bags) -> None:
    if length != len(bags):
        raise InputError(f"{name} has {length} values for {len(bags)} bags; pass one per bag")
