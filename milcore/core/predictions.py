"""Records of a model's predictions, without and with the true labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray
from milcore.metrics import MetricValue
from milcore.utils import InputError, Option

if TYPE_CHECKING:
    from milcore.core.label_kind import LabelKind


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's outputs for n examples.

    Attributes:
        labels: The output of `predict`, shape (n,) or (n, k).
        scores: The output of `decision_function`. For a choice set it is the score of the chosen
            item, and for a continuous target or a risk it is the prediction itself.
        probabilities: None, or one column per entry of `classes`. For a choice set it is the
            probability of the chosen item, shape (n,).
        classes: The class, label or output of each column; None if columns have no names.
        positive_index: For two classes, the index of the positive one in `classes`.
        binary_outputs: For each of several binary outputs, its two classes and the index of the
            positive one.
        kind: The target type that formats these predictions.
    """

    labels: AnyArray
    scores: FloatArray
    probabilities: FloatArray | None = None
    classes: AnyArray | None = None
    positive_index: int | None = None
    binary_outputs: Sequence[tuple[AnyArray, int]] = ()
    kind: "type[LabelKind]" = field(kw_only=True)

    def __getitem__(self, index: IntArray | BoolArray) -> "Predictions":
        return replace(self, **_index_fields(self, index, "labels", "scores", "probabilities"))

    def get_classes(self) -> AnyArray:
        """Return `classes`, or raise `TypeError` if the target type has none."""
        if self.classes is None:
            raise TypeError(f"predictions of the target type {self.kind.name!r} have no classes")
        return self.classes

    def columns(self) -> dict[str, AnyArray]:
        """Return the columns that `milcore predict` writes after the id."""
        return self.kind.formatter.make_prediction_columns(self)

    def make_class_columns(self, matrices: Mapping[str, AnyArray]) -> dict[str, AnyArray]:
        """Split matrices of shape (n, n_classes) into columns with names like "score:cancer"."""
        return {
            f"{prefix}:{class_name}": column
            for prefix, matrix in matrices.items()
            for class_name, column in zip(self.get_classes(), matrix.T, strict=True)
        }

    def with_column_names(self, names: Sequence[str] | None) -> "Predictions":
        """Return a copy in which `names` replace the column indices of a label matrix."""
        if names is None or self.classes is None:
            return self
        classes = np.array(names)
        labels = self.labels if self.labels.ndim == 2 else classes[self.labels]
        return replace(self, labels=labels, classes=classes)

    def with_pos_label(self, pos_label: object) -> "Predictions":
        """Return a copy whose positive class is `pos_label`. None keeps the current one.

        For several binary outputs, `pos_label` is as in `split_pos_label`.
        """
        if pos_label is None:
            return self
        if self.binary_outputs:
            return self._with_output_pos_labels(pos_label)
        if self.positive_index is None:
            raise InputError(Option("pos_label"), " applies only to a model with two classes")
        classes = self.get_classes().tolist()
        if pos_label not in classes:
            raise InputError(
                Option("pos_label"), f" is {pos_label!r}, but the classes are {classes}"
            )
        return replace(self, positive_index=classes.index(pos_label))

    def _with_output_pos_labels(self, pos_label: object) -> "Predictions":
        names = self.get_classes().tolist()
        binary_outputs = list(self.binary_outputs)
        for column, label in enumerate(split_pos_label(pos_label, names)):
            if label is None:
                continue
            classes = binary_outputs[column][0]
            # The metrics of a multilabel model always refer to the presence of a label.
            candidates = classes.tolist() if self.kind.is_multioutput else classes.tolist()[1:]
            if label not in candidates:
                raise InputError(
                    Option("pos_label"),
                    f" is {label!r}, but for the outcome {names[column]!r} it must be one of "
                    f"{candidates}",
                )
            binary_outputs[column] = (classes, classes.tolist().index(label))
        return replace(self, binary_outputs=binary_outputs)

    def with_classes(self, classes: AnyArray) -> "Predictions":
        """Return a copy with a column for each of `classes`, a superset of the model's classes."""
        if self.classes is None or len(self.classes) == len(classes):
            return self
        column_indices = (self.classes[:, None] == classes).argmax(axis=1)

        def expand_columns(matrix: FloatArray, fill_value: float) -> FloatArray:
            expanded = np.full((len(matrix), len(classes)), fill_value)
            expanded[:, column_indices] = matrix
            return expanded

        scores = self.scores if self.positive_index is None else self.margins
        if scores.ndim == 2:  # Ordinal classes share one score, which needs no expansion.
            # A class that was absent from training ranks last.
            scores = expand_columns(scores, scores.min() - 1)
        probabilities = self.probabilities
        if probabilities is not None:
            probabilities = expand_columns(probabilities, 0.0)
        return Predictions(self.labels, scores, probabilities, classes, kind=self.kind)

    def binarize_labels(self, y: AnyArray) -> BoolArray:
        """Return the indicator matrix of `y`, shape (n, n_classes).

        A binary output's column indicates its second class, to which its score also refers.
        """
        if self.binary_outputs:
            second_classes = [classes[1] for classes, _ in self.binary_outputs]
            indicators = y == np.array(second_classes, dtype=object)
        elif y.ndim == 2:
            indicators = y == 1
        else:
            indicators = y[:, None] == self.classes
        return np.asarray(indicators)

    def decode_binary_outputs(self, is_second_class: BoolArray) -> AnyArray:
        """Convert an indicator matrix, shape (n, k), to the labels of k binary outputs."""
        class_pairs = [classes.tolist() for classes, _ in self.binary_outputs]
        classes = np.array(class_pairs, dtype=self.labels.dtype)
        return np.where(is_second_class, classes[:, 1], classes[:, 0])

    @cached_property
    def margins(self) -> FloatArray:
        """Each class's score minus the highest score of another class, shape (n, n_classes)."""
        if self.scores.ndim == 1:
            return np.column_stack([-self.scores, self.scores])
        if self.labels.ndim == 2:
            return self.scores
        sorted_scores = np.sort(self.scores, axis=1)
        highest = sorted_scores[:, -1:]
        second_highest = sorted_scores[:, -2:-1]
        return np.asarray(self.scores - np.where(self.scores == highest, second_highest, highest))

    @property
    def ranking_scores(self) -> FloatArray:
        """The values that rank the examples for each class, shape (n, n_classes)."""
        is_multiclass = self.scores.ndim > self.labels.ndim
        if is_multiclass and self.probabilities is not None:
            return self.probabilities
        return self.margins


@dataclass(frozen=True, eq=False)
class LabeledPredictions:
    """The predictions for n examples, with their true labels.

    Attributes:
        kind: The target type that computes the metrics.
        truth: The true labels, as `LabelKind.checked` returns them.
        found: The predictions.
        probabilities: The probabilities to evaluate: the model's, or ones calibrated from its
            scores.
        fold: The fold of each example, shape (n,), if several models made the predictions. Their
            scores have different scales, so ranking metrics compare only pairs within a fold.
        relation: "<", "=" or ">" for each true value, if some are censored.
    """

    kind: "type[LabelKind]"
    truth: AnyArray
    found: Predictions
    probabilities: FloatArray | None = None
    fold: IntArray | None = None
    relation: AnyArray | None = None

    def __getitem__(self, index: IntArray | BoolArray) -> "LabeledPredictions":
        names = ("truth", "found", "probabilities", "fold", "relation")
        return replace(self, **_index_fields(self, index, *names))

    @property
    def evaluated_columns(self) -> list[int]:
        """The class columns that metrics average over: the positive class, or else all."""
        if self.found.positive_index is not None:
            return [self.found.positive_index]
        return list(range(len(self.found.get_classes())))

    @cached_property
    def indicators(self) -> tuple[BoolArray, BoolArray]:
        """The indicator matrices of the true and the predicted labels, shape (n, n_classes)."""
        return self.found.binarize_labels(self.truth), self.found.binarize_labels(self.found.labels)

    def compute_metrics(self, weights: FloatArray) -> dict[str, MetricValue]:
        """Return the metrics by name, the main one first. `weights` is (n,) or (resamples, n)."""
        return self.kind.measures(self, weights)

    def compute_fold_metrics(self, weights: FloatArray) -> dict[str, float]:
        """Return the metrics to report for each fold, in addition to the estimator's `score`."""
        return self.kind.metrics.compute_fold_metrics(self, weights)

    def compute_errors(self) -> FloatArray:
        """Return each prediction's error, shape (n,); 0 or less if it is correct."""
        return self.kind.errors(self)

    def to_columns(self) -> dict[str, AnyArray]:
        """Return the true labels, any relations, and the predictions as table columns."""
        columns = self.kind.formatter.make_target_columns(self)
        if self.relation is not None:
            relations = self.relation.reshape(len(self.truth), -1)
            for index, name in enumerate(list(columns)):
                # A single column of relations applies to every output.
                relation_column = relations[:, index % relations.shape[1]]
                columns[name.replace("truth", "relation", 1)] = relation_column
        return columns | self.found.columns()


def split_pos_label(pos_label: object, output_names: Sequence[object]) -> list[object]:
    """Return the positive class of each output; None where `pos_label` gives none.

    Args:
        pos_label: One class for all outputs, a mapping from output name to class, or a list with
            one class per output.
    """
    if isinstance(pos_label, Mapping):
        for name in pos_label:
            if name not in output_names:
                raise InputError(
                    Option("pos_label"),
                    f" names the outcome {name!r}, but the outcomes are {list(output_names)}",
                )
        return [pos_label.get(name) for name in output_names]
    if not isinstance(pos_label, list | tuple | np.ndarray):
        return [pos_label] * len(output_names)
    if len(pos_label) != len(output_names):
        raise InputError(
            Option("pos_label"), f" lists {len(pos_label)} classes for {len(output_names)} outcomes"
        )
    return list(pos_label)


def _index_fields(record: object, index: IntArray | BoolArray, *names: str) -> dict[str, Any]:
    """Return `record.<name>[index]` for each of `names` whose value is not None."""
    values = {name: getattr(record, name) for name in names}
    return {name: value[index] for name, value in values.items() if value is not None}
