"""`CalibratedClassifier`: probabilities and a decision threshold from out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from milcore.calibration import fit_platt_scaling
from milcore.calibration.thresholds import compute_sensitivity_threshold
from milcore.core import LabelKind, Predictions
from milcore.core.predictions import split_pos_label
from milcore.data import FeaturesLike, find_customary_positive, get_column_names
from milcore.estimators.composition import call_nested_method, get_final_estimator
from milcore.estimators.encoding import Extras
from milcore.estimators.sklearn_guards import check_sklearn_score_columns
from milcore.estimators.wrapper import Wrapper, available_if_wrapped_has
from milcore.evaluation.out_of_fold import fit_and_predict_folds, stack_fold_predictions
from milcore.evaluation.split_plan import SplitPlan, make_random_split_plan
from milcore.inference import (
    ExampleSet,
    ModelAdapter,
    get_calibration_scores,
    get_label_kind,
    log_odds_to_probabilities,
    make_labeled_predictions,
    predict_examples,
)
from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray
from milcore.persistence import stored_as
from milcore.persistence.validation import check_attribute, is_finite_array, is_number
from milcore.utils import InputError, Option

# The parameters that determine the sign of the scores, and that `fit` may infer.
_ORIENTATION_PARAMETERS = ("pos_label", "background", "direction")


@stored_as("CalibratedClassifier")
class CalibratedClassifier(Wrapper, ClassifierMixin, BaseEstimator):
    """A classifier whose probabilities and decision threshold are fitted to out-of-fold scores.

    The estimator is fitted once to all examples, and once more for each fold. Its instance scores
    and fitted attributes are available on this object.

    Args:
        estimator: The unfitted classifier.
        sensitivity: For two classes, or each of several binary outputs, the expected fraction of
            new positives to detect. None predicts the most probable class.
        pos_label: As in `MILClassifier`. A `sensitivity` requires it, here or on the estimator,
            unless the class names have a customary positive.
        cv: The number of folds.
        random_state: The seed of the folds.

    Attributes:
        lines_: The slopes and intercepts that map the estimator's scores to log-odds, shape
            (2, n_columns).
        threshold_: With a `sensitivity`, the estimator's score at the decision boundary; for k
            outputs, of shape (k,).
        held_out_: The metrics of the out-of-fold scores. They are optimistic, because the
            threshold was chosen on the same scores.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        sensitivity: float | None = None,
        pos_label: object = None,
        cv: int = 5,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitivity = sensitivity
        self.pos_label = pos_label
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        site: ArrayLike | None = None,
        store_summary: bool = True,
        **extras: ArrayLike | None,
    ) -> Self:
        """Fit the estimator and its calibration.

        Args:
            groups: One value per example. The examples of a group stay in one fold.
            site: One value per example, which is passed to the estimator if it accepts it.
            store_summary: As in `Estimator.fit`.
        """
        examples = ExampleSet.from_fit_arguments(
            self.estimator, X, y, extras, groups=groups, site=site
        )
        self._check_parameters(examples.target_type)
        estimator = self._make_estimator(examples.target_type)
        if self.sensitivity is not None:
            self._check_positive_classes(examples.y_true, get_column_names(y))
        with self._restore_state_on_failure():
            self.estimator_ = examples.fit(estimator, store_summary=store_summary)
            self.n_features_in_ = examples.feature_count
            adapter = ModelAdapter(self.estimator_)
            if not adapter.has_reduction:
                self.target_classes_ = adapter.classes
                self.classes_ = np.sort(np.asarray(adapter.classes))
            plan = make_random_split_plan(
                self.reduction(), examples, self.cv, 1, self.random_state, hold_out_sites=False
            )
            self._check_predictions(examples)
            predictions = self._predict_out_of_fold(estimator, examples, plan).with_pos_label(
                self.pos_label
            )
            labeled_indices = examples.labeled_indices
            self._fit_calibration(
                predictions, examples.select(labeled_indices), plan.groups[labeled_indices]
            )
        return self

    def _fit_calibration(
        self, predictions: Predictions, examples: ExampleSet, groups: IntArray
    ) -> None:
        """Set the calibration attributes from the out-of-fold `predictions` of labeled examples."""
        positive_index = predictions.positive_index
        if positive_index is not None:
            self.pos_label_ = predictions.get_classes().tolist()[positive_index]
        indicators = predictions.binarize_labels(examples.y_true)
        if self._is_ordinal:
            # Each fold model has different thresholds, so its scores were centered on its median.
            median_score = np.median(predict_examples(self.estimator_, examples).scores)
            predictions = replace(predictions, scores=predictions.scores + median_score)
        scores = get_calibration_scores(predictions)
        if self._is_ordinal:
            binary_targets = indicators.cumsum(axis=1)[:, :-1] == 0  # Column j: y > class j.
        else:
            binary_targets = indicators[:, -scores.shape[1] :]
        weights = examples.weights
        is_observed = ~pd.isna(examples.y_true).reshape(len(indicators), -1)
        self.lines_ = fit_platt_scaling(scores, binary_targets, weights[:, None] * is_observed)

        self.threshold_: float | FloatArray | None = None
        if self.sensitivity is not None:
            self.threshold_ = _compute_thresholds(predictions, examples, groups, self.sensitivity)
        labeled_predictions = make_labeled_predictions(
            self.reduction(), examples.y_true, self._calibrate(predictions)
        )
        metrics = labeled_predictions.compute_metrics(weights)
        self.held_out_ = {name: float(value) for name, value in metrics.items()}

    def predict(self, X: FeaturesLike, **extras: ArrayLike | None) -> AnyArray:
        """Return the classes, shape (n_samples,), or for k labels a matrix (n_samples, k)."""
        return self._predict_calibrated(X, extras).labels

    def decision_function(self, X: FeaturesLike, **extras: ArrayLike | None) -> FloatArray:
        """Return the log-odds; with a `sensitivity`, the estimator's score minus `threshold_`.

        For ordinal classes, the estimator's score is returned unchanged.
        """
        predictions = self._predict_calibrated(X, extras)
        check_sklearn_score_columns(self, predictions.scores)
        if self._is_ordinal and self._find_columns(predictions) == [1, 0]:
            return -predictions.scores  # The score of two classes is that of `classes_[1]`.
        return predictions.scores

    def predict_proba(self, X: FeaturesLike, **extras: ArrayLike | None) -> FloatArray:
        """Return the probability of each class or label, shape (n_samples, k).

        The probabilities do not depend on `threshold_`.
        """
        predictions = self._predict_calibrated(X, extras)
        probabilities = np.asarray(predictions.probabilities)
        if self._is_ordinal:
            return probabilities[:, self._find_columns(predictions)]
        return probabilities

    def score(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **extras: ArrayLike | None,
    ) -> float:
        """Return the accuracy. With several labels, all observed labels must be correct."""
        examples = ExampleSet.from_fit_arguments(
            self, X, y, {**extras, "sample_weight": sample_weight}
        )
        predictions = self._predict_calibrated(examples.X, extras)
        true_indicators = predictions.binarize_labels(examples.y_true)
        is_match = true_indicators == predictions.binarize_labels(predictions.labels)
        is_missing = pd.isna(examples.y_true).reshape(len(is_match), -1)
        is_correct = (is_match | is_missing).all(axis=1)
        indices = examples.labeled_indices
        return float(np.average(is_correct[indices], weights=examples.weights[indices]))

    @available_if_wrapped_has
    def instance_scores(self, bags: FeaturesLike, **extras: ArrayLike | None) -> list[FloatArray]:
        """Return the estimator's uncalibrated instance scores, one array per bag."""
        self._check_fitted()
        return list(call_nested_method(self.estimator_, "instance_scores", bags, **extras))

    @available_if_wrapped_has
    def witnesses(self, bags: FeaturesLike, **extras: ArrayLike | None) -> IntArray:
        """Return the index of each bag's most influential instance under the estimator."""
        self._check_fitted()
        return np.asarray(call_nested_method(self.estimator_, "witnesses", bags, **extras))

    @available_if_wrapped_has
    def unfamiliar(self, bags: FeaturesLike) -> BoolArray:
        """Return the estimator's out-of-distribution flags, shape (n_bags,)."""
        self._check_fitted()
        return np.asarray(call_nested_method(self.estimator_, "unfamiliar", bags))

    @available_if_wrapped_has
    def unfamiliar_distance(self, bags: FeaturesLike) -> FloatArray:
        """Return the estimator's distances from the training bags, shape (n_bags,)."""
        self._check_fitted()
        return np.asarray(call_nested_method(self.estimator_, "unfamiliar_distance", bags))

    @property
    def _is_ordinal(self) -> bool:
        return get_label_kind(self.reduction()).is_ordinal

    def _find_columns(self, predictions: Predictions) -> list[int]:
        """Return the column of `predictions` for each entry of `classes_`."""
        return list(map(predictions.get_classes().tolist().index, self.classes_.tolist()))

    def _make_estimator(self, target_type: str | None) -> BaseEstimator:
        """Return a clone of `estimator`, with this object's `pos_label` if it takes one."""
        estimator = clone(self.estimator)
        final_estimator = get_final_estimator(estimator)
        takes_bags = ModelAdapter(self, target_type).takes_bags
        if self.pos_label is not None and takes_bags and hasattr(final_estimator, "pos_label"):
            final_estimator.set_params(pos_label=self.pos_label)
        return estimator

    def _check_positive_classes(self, y: AnyArray, names: Sequence[str] | None) -> None:
        """Raise `InputError` if nothing determines the class that `sensitivity` refers to."""
        pos_label = self.pos_label
        if pos_label is None:
            pos_label = getattr(get_final_estimator(self.estimator), "pos_label", None)
        columns = y.reshape(len(y), -1).T
        pos_labels = split_pos_label(pos_label, names or range(len(columns)))
        for column, column_pos_label in zip(columns, pos_labels, strict=True):
            classes = pd.unique(column[~pd.isna(column)]).tolist()
            is_undetermined = column_pos_label is None and find_customary_positive(classes) is None
            if len(classes) == 2 and is_undetermined:
                first, second = sorted(map(str, classes))
                raise InputError(
                    Option("sensitivity"),
                    f" needs the class to detect, and the names {first!r} and {second!r} do not "
                    "determine it; specify it with ",
                    Option("pos_label"),
                )

    def _check_parameters(self, target_type: str | None = None) -> None:
        reduction = ModelAdapter(self, target_type).reduction
        if not _has_true_classes(get_label_kind(reduction)):
            raise InputError(
                f"calibration needs examples with known classes, which the problem "
                f"{reduction.name!r} does not have"
            )
        sensitivity = self.sensitivity
        if not (sensitivity is None or (isinstance(sensitivity, Real) and 0 < sensitivity < 1)):
            raise InputError(
                Option("sensitivity"), f" must be a fraction such as 0.95, not {sensitivity!r}"
            )
        if not (isinstance(self.cv, Integral) and self.cv >= 2):
            raise InputError(f"cv must be an integer of at least 2, not {self.cv!r}")

    def _check_predictions(self, examples: ExampleSet) -> None:
        """Check, on one example, that the predictions of `estimator_` can be calibrated."""
        example = examples[examples.labeled_indices[:1]]
        predictions = predict_examples(self.estimator_, example)
        if not _has_true_classes(
            make_labeled_predictions(self.reduction(), example.y_true, predictions).kind
        ):
            raise InputError("calibration needs each example's true class, not candidates for it")
        is_binary = predictions.positive_index is not None or bool(predictions.binary_outputs)
        if self.sensitivity is not None and not is_binary:
            raise InputError(Option("sensitivity"), " needs two classes in each output")

    def _predict_out_of_fold(
        self, estimator: BaseEstimator, examples: ExampleSet, plan: SplitPlan
    ) -> Predictions:
        # The fold models must have the same orientation as the final model.
        fold_estimator = clone(estimator)
        final_estimator = get_final_estimator(fold_estimator)
        orientation = _get_orientation(get_final_estimator(self.estimator_))
        for name in final_estimator.get_params().keys() & orientation.keys():
            if orientation[name] is not None:
                final_estimator.set_params(**{name: orientation[name]})
        folds = fit_and_predict_folds(
            fold_estimator, examples, plan, center_scores=self._is_ordinal
        )
        return stack_fold_predictions(folds, plan, ModelAdapter(self.estimator_).classes)

    def _predict_calibrated(self, X: FeaturesLike, extras: Extras) -> Predictions:
        self._check_fitted()
        examples = ExampleSet.from_fit_arguments(self, X, None, extras)
        return self._calibrate(predict_examples(self.estimator_, examples))

    def _calibrate(self, predictions: Predictions) -> Predictions:
        """Return `predictions` with calibrated labels, scores and probabilities."""
        slopes, intercepts = self.lines_
        log_odds = slopes * get_calibration_scores(predictions) + intercepts
        if self._is_ordinal:
            # P(y > class j) must not increase with j, which unequal slopes could cause.
            exceedance = np.minimum.accumulate(expit(log_odds), axis=1)
            probabilities = -np.diff(exceedance, axis=1, prepend=1, append=0)
            # Predict the median class, as the thresholds of an ordinal logistic model do.
            median_indices = (probabilities.cumsum(axis=1) >= 0.5).argmax(axis=1)
            labels = predictions.get_classes()[median_indices]
            return replace(predictions, labels=labels, probabilities=probabilities)

        if self.threshold_ is None:
            scores = log_odds.reshape(predictions.scores.shape)
        else:
            scores = predictions.scores - self.threshold_
        if predictions.labels.ndim == 2:
            labels = predictions.decode_binary_outputs(scores > 0)
        else:
            class_indices = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
            labels = predictions.get_classes()[class_indices]
        probabilities = log_odds_to_probabilities(predictions, log_odds)
        return replace(predictions, labels=labels, scores=scores, probabilities=probabilities)

    def _check_state(self) -> None:
        super()._check_state()
        self._check_parameters()
        state = vars(self)
        classes = self.classes_.tolist()
        is_binary = (
            not self._is_ordinal and len(classes) == 2 and not getattr(self, "multilabel_", False)
        )
        n_columns = len(classes) - 1 if self._is_ordinal or is_binary else len(classes)
        check_attribute("lines_", is_finite_array(state.get("lines_"), 2, n_columns))
        check_attribute("threshold_", "threshold_" in state)
        threshold = state["threshold_"]
        is_scalar = is_number(threshold) and np.isfinite(threshold)
        check_attribute(
            "threshold_", threshold is None or is_scalar or is_finite_array(threshold, n_columns)
        )
        metrics = state.get("held_out_")
        check_attribute(
            "held_out_", isinstance(metrics, dict) and all(map(is_number, metrics.values()))
        )
        check_attribute("pos_label_", state.get("pos_label_", classes[0]) in classes)


def _get_orientation(estimator: BaseEstimator) -> dict[str, object]:
    """Return the parameters that fix the orientation of a fitted estimator; None if unknown."""
    orientation = {name: getattr(estimator, f"{name}_", None) for name in _ORIENTATION_PARAMETERS}
    witness_label = getattr(estimator, "witness_label_", None)
    if witness_label is None:
        return orientation
    (background,) = set(estimator.classes_.tolist()) - {witness_label}
    return orientation | {"background": background, "direction": None}


def _compute_thresholds(
    predictions: Predictions, examples: ExampleSet, groups: IntArray, sensitivity: float
) -> float | FloatArray:
    """Return the score at which the positive class is detected, or one for each binary output."""
    y = examples.y_true.reshape(len(examples), -1)
    scores = predictions.scores.reshape(y.shape)
    outputs = predictions.binary_outputs
    if not outputs:
        assert predictions.positive_index is not None  # A sensitivity requires two classes.
        outputs = [(predictions.get_classes(), predictions.positive_index)]
    thresholds = np.empty(len(outputs))
    for column, (classes, positive_index) in enumerate(outputs):
        rows = ~pd.isna(y[:, column])
        sign = 1 if positive_index else -1  # The scores are those of `classes[1]`.
        thresholds[column] = sign * compute_sensitivity_threshold(
            sign * scores[rows, column],
            y[rows, column] == classes[positive_index],
            examples.weights[rows],
            groups[rows],
            sensitivity,
        )
    return thresholds if predictions.binary_outputs else float(thresholds[0])


def _has_true_classes(label_kind: type[LabelKind]) -> bool:
    return label_kind.is_nominal or label_kind.is_ordinal
