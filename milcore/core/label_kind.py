"""The plugin interface for a target type."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from milcore.core.output_decoder import OutputDecoder
from milcore.core.predictions import LabeledPredictions
from milcore.core.reduction_protocol import ReductionProtocol
from milcore.core.sample import Sample
from milcore.core.target_evaluation import BaselineTargets, TargetFormatter, TargetMetrics
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.metrics import MetricValue
from milcore.utils import InputError, Option


@dataclass(frozen=True)
class LabelSettings:
    """The estimator parameters that affect how labels are encoded. None means not set.

    Attributes:
        allow_log_transform: Whether a continuous target may be fitted on a log scale. Only
            estimators that choose their hyperparameters set it.
    """

    classes: ArrayLike | None = None
    pos_label: object = None
    background: object = None
    class_weight: object = None
    n_intervals: int | None = None
    allow_log_transform: bool = False

    def allow(self, reduction: ReductionProtocol, *names: str) -> None:
        """Raise `InputError` if a setting other than those in `names` is set."""
        for field in fields(self):
            is_set = field.default is None and getattr(self, field.name) is not None
            if is_set and field.name not in names:
                raise InputError(
                    Option(field.name), f" does not apply to the problem {reduction.name!r}"
                )


@dataclass(frozen=True, eq=False)
class RawTargets:
    """The labels of n examples, before encoding.

    Attributes:
        y: Shape (n,) or (n, k), of any dtype.
        weights: The sample weights, shape (n,).
        bag_sizes: The number of rows in each example, shape (n,).
        name: Maps an index to "bag 3", "row 3" or "set 3", for error messages.
        category_order: The categories, if y was an ordered Categorical.
        output_names: The column names, if y was a DataFrame.
        relation: "<", "=" or ">" for each training value, if some are censored.
    """

    y: AnyArray
    weights: FloatArray
    bag_sizes: IntArray
    name: Callable[[int], str]
    category_order: AnyArray | None = None
    output_names: list[str] | None = None
    relation: AnyArray | None = None


@dataclass(frozen=True, eq=False)
class LabelKind:
    """A target type. This base class passes labels to the reduction unchanged.

    The class validates labels and describes the target type. An instance is an encoding that
    `learn` fitted to the training labels, and model files store its fields. Code outside
    `milcore.targets` reads the attributes below, and never tests for a particular subclass.

    Attributes:
        name: What a reduction declares as its `target`.
        column_names: The meaning of each column, if one label has several.
        score_name: The metric that `accuracy` computes.
        estimator_type: scikit-learn's type for an estimator of this target.
        discrete: Whether a prediction can have a probability.
        pooled: False if each row of an example has a separate score, as in a choice set.
        reversible: Whether a bag's lowest instances may determine its label, not its highest.
        is_nominal: Whether labels are true classes without an order, one or several per example.
        is_ordinal: Whether labels are ordered classes.
        is_single_label: Whether each example has exactly one true class, nominal or ordinal.
        is_multilabel: Whether y is an indicator matrix with one column per label.
        is_multioutput: Whether each column of y is a separate target, with missing values.
        is_continuous: Whether labels are real numbers.
        is_proportion: Whether a label is the fraction of positive instances in a bag.
        is_time_to_event: Whether labels are (event, time) pairs.
        is_choice: Whether a label is the index of one of the example's rows.
        has_signed_scores: Whether a score above 0 is evidence for a class, and below 0 against.
        has_relative_scores: Whether each model's scores have an arbitrary offset.
        has_fitted_scale: Whether the loss is on a scale of y that was fitted to the training data.
        decoder_type: Converts a reduction's outputs to those of an estimator.
        metrics: Computes metrics. `accuracy`, `measures` and `errors` delegate to it.
        baseline_targets: Converts labels for baseline models; None if there are no baselines.
        formatter: Provides table columns and descriptions.
    """

    _plugin_category: ClassVar[str] = "label_kinds"
    name: ClassVar[str] = "any"
    column_names: ClassVar[tuple[str, ...]] = ()
    score_name: ClassVar[str] = "accuracy"
    estimator_type: ClassVar[str | None] = None
    discrete: ClassVar[bool] = True
    pooled: ClassVar[bool] = True
    reversible: ClassVar[bool] = False

    is_nominal: ClassVar[bool] = False
    is_ordinal: ClassVar[bool] = False
    is_single_label: ClassVar[bool] = False
    is_multilabel: ClassVar[bool] = False
    is_multioutput: ClassVar[bool] = False
    is_continuous: ClassVar[bool] = False
    is_proportion: ClassVar[bool] = False
    is_time_to_event: ClassVar[bool] = False
    is_choice: ClassVar[bool] = False
    has_signed_scores: ClassVar[bool] = False
    has_relative_scores: ClassVar[bool] = False
    has_fitted_scale: ClassVar[bool] = False

    decoder_type: ClassVar[type[OutputDecoder[Any]]] = OutputDecoder
    metrics: ClassVar[TargetMetrics] = TargetMetrics()
    baseline_targets: ClassVar[BaselineTargets | None] = None
    formatter: ClassVar[TargetFormatter] = TargetFormatter()

    # Reading and fitting

    @classmethod
    def from_columns(cls, columns: Mapping[str, AnyArray]) -> AnyArray:
        """Return y from a table's label columns, in the order in which the user listed them."""
        arrays = list(columns.values())
        return arrays[0] if len(arrays) == 1 else np.column_stack(arrays)

    @classmethod
    def checked(cls, targets: RawTargets) -> AnyArray:
        """Validate the labels, and return them in the form that `strata` and `measures` take."""
        if cls.column_names and targets.y.shape[1:] != (len(cls.column_names),):
            raise InputError(
                f"y needs the columns {cls.column_names}, but it has the shape {targets.y.shape}"
            )
        return targets.y

    @classmethod
    def strata(cls, y: AnyArray) -> AnyArray | None:
        """Return the values to stratify folds by, shape (n,), or None for no stratification."""
        return None

    @classmethod
    def learn(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> "LabelKind":
        """Validate the training labels, and return an encoding fitted to them."""
        settings.allow(reduction)
        return cls()

    # Encoding and decoding

    def encode(
        self, targets: RawTargets, reduction: ReductionProtocol
    ) -> tuple[AnyArray, FloatArray]:
        """Return `sample.y` and `sample.weights`."""
        return self.checked(targets), targets.weights

    def decode(self, codes: AnyArray) -> AnyArray:
        """Convert encoded predictions to the output of `predict`."""
        return codes

    def evidence(self, scores: FloatArray) -> FloatArray:
        """Convert a reduction's instance scores, shape (rows, k), to `instance_scores` output."""
        return scores[:, 0].copy() if scores.shape[1] == 1 else scores.copy()

    def get_class_codes(self, encoded_y: AnyArray) -> IntArray | None:
        """Return each example's class code, or None unless each example has one class."""
        return None

    def get_alternative_encoding(self) -> "LabelKind | None":
        """Return the encoding with the classes swapped, if the labels do not determine one."""
        return None

    def is_valid_state(self, score_count: int | None) -> bool:
        """Return True if the fields from a model file are valid for `score_count` score columns."""
        return True

    @property
    def decoder(self) -> OutputDecoder[Any]:
        """The decoder for this encoding."""
        return self.decoder_type(self)

    @property
    def sample_fields(self) -> dict[str, Any]:
        """The keyword arguments of `Sample` that this encoding determines."""
        return {"n_classes": 0}

    @property
    def fitted_attributes(self) -> dict[str, Any]:
        """The attributes to set on a fitted estimator, such as `classes_`."""
        return {}

    # Metrics. A plugin can override these methods instead of setting `metrics`.

    @classmethod
    def accuracy(cls, sample: Sample, encoded_predictions: AnyArray) -> float:
        """Return the estimator's `score`. Higher is better."""
        return cls.metrics.compute_score(sample, encoded_predictions)

    @classmethod
    def measures(cls, outcome: LabeledPredictions, weights: FloatArray) -> dict[str, MetricValue]:
        """Return the metrics by name, the main one first.

        `weights` has shape (n,), or (resamples, n) to request one value per resample.
        """
        return cls.metrics.compute_metrics(outcome, weights)

    @classmethod
    def errors(cls, outcome: LabeledPredictions) -> FloatArray:
        """Return each prediction's error, shape (n,); 0 or less if it is correct."""
        return cls.metrics.compute_errors(outcome)
