"""Everything that evaluation, inspection and reports need from a model.

Outside this module and `model_batch`, they call only the scikit-learn methods of a model. A model
is any scikit-learn estimator of bags, also inside pipelines, searches and milcore's wrappers.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, clone

from milcore.core import SOFTMAX, LabeledPredictions, LabelKind, Predictions, Reduction
from milcore.data import FeaturesLike
from milcore.estimators.composition import (
    check_estimator_interface,
    get_final_estimator,
    get_nested_attribute,
    get_reduction,
    iter_nested_estimators,
    resolve_target_type,
)
from milcore.estimators.encoding import get_nominal_extras
from milcore.estimators.fitting import fit_estimator, record_target
from milcore.estimators.plain import PlainEstimator
from milcore.estimators.scaled import ScaledModel
from milcore.estimators.training_summary import get_ood_detector, has_signed_instance_scores
from milcore.estimators.wrapper import Wrapper, unwrap_estimator
from milcore.linalg import AnyArray, BoolArray, FloatArray
from milcore.preprocessing.covariates import CovariateEncoder

BagModel: TypeAlias = BaseEstimator


class DecisionThreshold(NamedTuple):
    """Where a binary classifier starts to predict the positive class.

    Attributes:
        probability: The threshold as a probability. None if the model has only scores, whose
            threshold is 0.
        sensitivity: The target sensitivity for which the threshold was fitted, or None.
    """

    probability: float | None
    sensitivity: float | None = None


class EnsembleMember(NamedTuple):
    """The hyperparameters of one member of a tuned model, and its weight in the ensemble."""

    params: Mapping[str, object]
    weight: float


class FixedParameters(NamedTuple):
    """The hyperparameters of an untuned model. `pooling` is None for a model of flat rows."""

    kernel: str
    loss: str
    pooling: str | None
    C: float


@dataclass(frozen=True)
class ModelAdapter:
    """A uniform view of a model, through any wrappers, pipelines and searches.

    Attributes:
        target_type: For an unfitted estimator without a reduction, the type that `y` has.
    """

    model: BagModel
    target_type: str | None = None

    def __post_init__(self) -> None:
        check_estimator_interface(self.model)

    # The learning problem. These are available before `fit`.

    @property
    def reduction(self) -> Reduction:
        """The learning problem that the model solves, or else that of its target type."""
        return get_reduction(self.model, self.target_type)

    @property
    def has_reduction(self) -> bool:
        """Whether the final estimator is one of milcore's, whose reduction describes the model."""
        return self.target_type is None and resolve_target_type(self.model) is None

    @property
    def takes_bags(self) -> bool:
        """Whether an example is a bag or a choice set, as opposed to one row."""
        return self.reduction.takes_bags

    @property
    def declared_label_kind(self) -> type[LabelKind]:
        """The target type that validates `y`."""
        return self.reduction.label_kind()

    @property
    def label_kind(self) -> type[LabelKind]:
        """The target type whose metrics apply; see `get_label_kind`."""
        return get_label_kind(self.reduction)

    @property
    def is_probabilistic(self) -> bool:
        """Whether a survival model yields probabilities, and therefore survival curves."""
        if not self.has_reduction:
            return hasattr(type(self._estimator), "predict_survival_function")
        return self.reduction.probabilistic

    @property
    def has_signed_scores(self) -> bool:
        """Whether an instance score of 0 separates evidence for a class from evidence against."""
        return has_signed_instance_scores(self.reduction)

    def fit_clone(
        self,
        X: FeaturesLike,
        y: Any,
        fit_params: dict[str, Any],
        *,
        overwrite: bool,
        store_summary: bool,
    ) -> BagModel:
        """Return a fitted clone. With `overwrite`, `X` may be scaled in place."""
        model: BagModel = clone(self.model)
        if overwrite and isinstance(model, ScaledModel):
            model.fit_and_scale(X, y, fit_params, overwrite=True, store_summary=store_summary)
            return model
        options = {} if store_summary else {"store_summary": False}
        return fit_estimator(model, X, y, fit_params | options)

    def with_recorded_target(self, y: Any) -> BagModel:
        """Return the fitted model, or a shallow copy if only `y` tells its target type."""
        if self.target_type is None:
            return self.model
        model = copy.copy(self.model)
        record_target(model, self.target_type, y)
        return self.model if vars(model).keys() == vars(self.model).keys() else model

    # Classes

    @property
    def classes(self) -> AnyArray | None:
        """The fitted classes or output names, if there are any. Grades are in ascending order."""
        classes = self._get_attribute("target_classes_", self._get_attribute("classes_"))
        return None if classes is None else np.asarray(classes)

    @property
    def column_classes(self) -> AnyArray:
        """The class of each column of the model's scores and probabilities."""
        return np.asarray(self._get_attribute("classes_", self.classes))

    @property
    def pos_label(self) -> object:
        """The class that a high instance score indicates, or None unless there are two."""
        return getattr(self._estimator, "pos_label_", None)

    @property
    def background(self) -> object:
        """The class whose bags have no witness, or None."""
        return self._get_attribute("background_")

    @property
    def is_binary_classifier(self) -> bool:
        """Whether the model predicts one of two classes."""
        if self.classes is None or len(self.classes) != 2:
            return False
        return not self._get_attribute("multilabel_", False)

    def get_decision_threshold(self) -> DecisionThreshold:
        """Return the decision threshold of a binary classifier."""
        model = self._get_calibrated_model()
        if model is None:
            return DecisionThreshold(0.5 if hasattr(self.model, "predict_proba") else None)
        score_threshold = model.threshold_
        if score_threshold is None:
            return DecisionThreshold(0.5)
        slope, intercept = model.lines_[:, 0]
        probability = float(expit(slope * score_threshold + intercept))
        if model.pos_label_ != model.classes_[1]:
            probability = 1 - probability
        return DecisionThreshold(probability, model.sensitivity)

    # Instance scores

    @property
    def has_instance_scores(self) -> bool:
        """Whether the final estimator scores the instances of a bag."""
        return hasattr(self._estimator, "instance_scores")

    @property
    def has_additive_odds(self) -> bool:
        """Whether a bag's odds are the sum of its instances' odds, as with softmax pooling.

        A bag of n instances then has even odds when every instance scores -log(n), and can be
        positive although no instance scores above 0.
        """
        pooling = getattr(self._estimator, "instance_pooling", None)
        return self.has_signed_scores and bool(pooling == SOFTMAX)

    @property
    def lowest_decides(self) -> BoolArray:
        """Whether the lowest instance scores decide, for each output or once for all outputs."""
        witness_labels = self._get_attribute("witness_labels_")
        if witness_labels:
            pairs = zip(witness_labels, self._get_attribute("pos_labels_"), strict=True)
            return np.array([witness_label != pos_label for witness_label, pos_label in pairs])
        directions = self._get_attribute("directions_")
        if not directions:
            directions = [self._get_attribute("direction_", "highest")]
        return np.array([direction == "lowest" for direction in directions])

    @property
    def score_statistics(self) -> FloatArray | None:
        """The center and scale of the training instance scores, of shape (2, n_outputs)."""
        return getattr(self._get_attribute("training_summary_"), "score_statistics", None)

    def to_witness_scores(self, instance_scores: FloatArray, positive: object) -> FloatArray:
        """Reduce instance scores to shape (n_instances,), where high means a likely witness.

        With several classes, the result is the maximum over all but the background class.
        `positive` is the class that has witnesses, if there are two and the model names none.
        """
        columns = instance_scores.reshape(len(instance_scores), -1)
        if self.has_reduction:
            columns = np.where(self.lowest_decides, -columns, columns)
        elif positive is not None and self.pos_label is None:
            columns = columns if positive == self.column_classes[1] else -columns
        if self.background is not None:
            columns = columns[:, self.classes != self.background]
        return np.asarray(columns.max(axis=1))

    # Covariates and survival

    @property
    def covariate_names(self) -> list[object] | None:
        """The names or indices of the covariates, or None if the model uses none."""
        encoder = self._covariate_encoder
        return None if encoder is None else list(encoder.columns)

    def make_reference_covariates(self, bag_count: int) -> pd.DataFrame | None:
        """Return one row per bag with each covariate's training mean or most frequent level."""
        encoder = self._covariate_encoder
        if encoder is None:
            return None
        widths = [len(levels or [0]) for levels in encoder.levels]
        means = np.split(encoder.mean, np.cumsum(widths)[:-1])
        reference_values = {
            name: mean[0] if levels is None else levels[mean.argmax()]
            for name, levels, mean in zip(encoder.columns, encoder.levels, means, strict=True)
        }
        return pd.DataFrame(reference_values, index=range(bag_count))

    @property
    def last_survival_time(self) -> float | None:
        """The last time of the fitted survival curves, or None before `fit`."""
        times = self._get_attribute("times_")
        return None if times is None else float(times[-1])

    # How the model was trained

    @property
    def has_ood_detector(self) -> bool:
        """Whether the model can flag out-of-distribution bags."""
        return get_ood_detector(self._estimator) is not None

    @property
    def is_tuned(self) -> bool:
        """Whether the model selected its hyperparameters by cross-validation."""
        return self.has_reduction and hasattr(self._estimator, "cv_results_")

    @property
    def is_calibrated(self) -> bool:
        """Whether a `CalibratedClassifier` maps the scores to probabilities."""
        return self._get_calibrated_model() is not None

    @property
    def estimator_repr(self) -> str:
        """The `repr` of the estimator inside milcore's wrappers, or of a search's best one."""
        estimator = unwrap_estimator(self.model)
        return " ".join(repr(getattr(estimator, "best_estimator_", estimator)).split())

    @property
    def estimator_name(self) -> str:
        """The class name of the final estimator."""
        return type(self._estimator).__name__

    @property
    def container_names(self) -> list[str]:
        """The class names of the pipelines and searches around the estimator, innermost first."""
        *containers, _ = iter_nested_estimators(self.model)
        return [type(item).__name__ for item in containers[::-1] if not isinstance(item, Wrapper)]

    def get_ensemble_members(self) -> list[EnsembleMember] | None:
        """Return the members by descending weight, or None if the model is not an ensemble."""
        results = self._estimator.cv_results_ if self.is_tuned else None
        if results is None or "weight" not in results:
            return None
        members = [
            EnsembleMember(params, weight)
            for params, weight in zip(results["params"], results["weight"], strict=True)
            if weight > 0
        ]
        return sorted(members, key=lambda member: -member.weight)

    def get_fixed_parameters(self) -> FixedParameters | None:
        """Return the hyperparameters of an untuned model, or None for a tuned one."""
        estimator = self._estimator
        if not isinstance(estimator, PlainEstimator):
            return None
        reduction = self.reduction
        return FixedParameters(
            kernel=str(getattr(estimator.kernel, "__name__", estimator.kernel)),
            loss=reduction.loss.name,
            pooling=str(reduction.pooling.key) if reduction.takes_bags else None,
            C=estimator.C,
        )

    @property
    def _estimator(self) -> Any:
        return get_final_estimator(self.model)

    @property
    def _covariate_encoder(self) -> CovariateEncoder | None:
        return self._estimator.encoding_.covariate_encoder if self.has_reduction else None

    def _get_attribute(self, name: str, default: object = None) -> Any:
        return get_nested_attribute(self.model, name, default)

    def _get_calibrated_model(self) -> Any:
        """Return the outermost fitted `CalibratedClassifier`, or None."""
        wrappers = (
            item for item in iter_nested_estimators(self.model) if isinstance(item, Wrapper)
        )
        return next((wrapper for wrapper in wrappers if "lines_" in vars(wrapper)), None)


def get_label_kind(reduction: Reduction) -> type[LabelKind]:
    """Return the target type whose metrics are valid for `reduction`.

    A non-nominal extra, such as "this label is true", can change what a label means. The labels
    are then weak, and metrics that take them as ground truth do not apply.
    """
    label_kind = reduction.label_kind()
    has_weak_labels = len(reduction.extras) > len(get_nominal_extras(reduction))
    weak_kind = label_kind.metrics.weak_label_kind
    return weak_kind if has_weak_labels and weak_kind is not None else label_kind


def make_labeled_predictions(
    reduction: Reduction, y_true: AnyArray, predictions: Predictions
) -> LabeledPredictions:
    """Pair `predictions` with `y_true`, under the target type that evaluates them."""
    label_kind = get_label_kind(reduction)
    label_kind = label_kind.metrics.select_kind(label_kind, y_true, predictions)
    return LabeledPredictions(label_kind, y_true, predictions, predictions.probabilities)
