"""The common base of multioutput targets: one column per output, with NaN or None if missing.

Each column is encoded and evaluated by the target type that it would have as a single output.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from milcore.core import (
    LabeledPredictions,
    LabelKind,
    LabelSettings,
    OutputDecoder,
    Predictions,
    RawTargets,
    ReductionProtocol,
    TargetMetrics,
)
from milcore.core.output_decoder import find_top_instances
from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray
from milcore.metrics import MetricValue, average_defined_values
from milcore.targets.validation import encode_missing_patterns
from milcore.utils import InputError

OutputT = TypeVar("OutputT", bound=LabelKind)


class MultioutputDecoder(OutputDecoder["MultioutputTarget[OutputT]"], Generic[OutputT]):
    """Decodes each column with the decoder of its output."""

    def decode_decision(self, scores: FloatArray) -> FloatArray:
        outputs = zip(self.encoding.output_encodings, scores.T, strict=True)
        return _stack_columns(
            [output.decoder.decode_decision(column[:, None]) for output, column in outputs]
        )

    def decode_weights(self, h: FloatArray) -> FloatArray:
        outputs = zip(self.encoding.output_encodings, h, strict=True)
        return np.vstack([output.decoder.decode_weights(row[None]) for output, row in outputs])

    def find_witnesses(
        self, scores: FloatArray, offsets: IntArray, compute_decision: Callable[[], FloatArray]
    ) -> IntArray:
        return find_top_instances(scores, offsets)

    def make_predictions(
        self, labels: AnyArray, scores: Any, probabilities: Any, offsets: IntArray
    ) -> Predictions:
        names = np.array(self.encoding.output_names or range(self.encoding.output_count))
        return Predictions(labels, scores, probabilities, names, kind=type(self.encoding))


class MultioutputMetrics(TargetMetrics):
    """Means over the outputs, followed by metrics of each output.

    Attributes:
        output_kind: The target type of a single output.
        averaged_metrics: The metrics to report as a mean over the outputs.
        per_output_metrics: The metrics to report for each output.
    """

    output_kind: ClassVar[type[LabelKind]]
    averaged_metrics: ClassVar[tuple[str, ...]]
    per_output_metrics: ClassVar[tuple[str, ...]]

    def compute_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, MetricValue]:
        metrics_by_output = {
            output_name: output.compute_metrics(weights[..., is_labeled])
            for output_name, is_labeled, output in self.split_outputs(labeled_predictions)
        }
        metrics = {}
        for name in self.averaged_metrics:
            if all(name in values for values in metrics_by_output.values()):
                output_values = [values[name] for values in metrics_by_output.values()]
                metrics[name] = average_defined_values(output_values)
        for output_name, values in metrics_by_output.items():
            for name in self.per_output_metrics:
                if name in values:
                    metrics[f"{name}:{output_name}"] = values[name]
        return metrics

    def compute_errors(self, labeled_predictions: LabeledPredictions) -> FloatArray:
        total_errors = np.zeros(len(labeled_predictions.truth))
        for _, is_labeled, output in self.split_outputs(labeled_predictions):
            errors = output.compute_errors()
            # Outputs have different units, so each is normalized by its mean error.
            total_errors[is_labeled] += errors / (errors.mean() or 1)
        return total_errors

    def split_outputs(
        self, labeled_predictions: LabeledPredictions
    ) -> Iterator[tuple[str | int, BoolArray, LabeledPredictions]]:
        import pandas as pd

        calibrated = replace(
            labeled_predictions.found, probabilities=labeled_predictions.probabilities
        )
        for column, output_name in enumerate(labeled_predictions.found.get_classes()):
            is_labeled = ~pd.isna(labeled_predictions.truth[:, column])
            if not is_labeled.any():
                continue
            relation = _select_relation(labeled_predictions.relation, column)
            output = LabeledPredictions(
                self.output_kind,
                pd.Series(labeled_predictions.truth[is_labeled, column]).infer_objects().to_numpy(),
                self.select_output(labeled_predictions.found, is_labeled, column),
                self.select_output(calibrated, is_labeled, column).probabilities,
                fold=None
                if labeled_predictions.fold is None
                else labeled_predictions.fold[is_labeled],
                relation=None if relation is None else relation[is_labeled],
            )
            yield output_name, is_labeled, output

    def select_output(self, predictions: Predictions, rows: BoolArray, column: int) -> Predictions:
        """Return some rows of one output, as a single-output model would predict them."""
        labels = predictions.labels[rows, column]
        return Predictions(labels, predictions.scores[rows, column], kind=self.output_kind)


@dataclass(frozen=True, eq=False)
class MultioutputTarget(LabelKind, Generic[OutputT]):
    """A matrix of outputs, encoded as floats with NaN for missing values.

    Attributes:
        output_kind: The target type of a single output.
        output_encodings: The encoding of each column.
        output_names: The column names, if y was a DataFrame.
    """

    is_multioutput: ClassVar[bool] = True
    output_kind: ClassVar[type[LabelKind]]

    output_encodings: list[OutputT]
    output_names: list[str] | None = None

    @classmethod
    def strata(cls, y: AnyArray) -> IntArray:
        return encode_missing_patterns(y)

    @classmethod
    def learn(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> Self:
        outputs = [output for _, output in _split_targets(targets)]
        names = [*(targets.output_names or range(len(outputs)))]
        output_settings = cls.split_settings(reduction, settings, names)
        encodings = []
        for column, output in enumerate(outputs):
            try:
                if not output.weights.any():
                    raise InputError("no example has both a value and a weight above 0")
                encodings.append(cls.learn_output(output, reduction, output_settings[column]))
            except InputError as error:
                raise InputError(f"in the outcome {names[column]!r}: ", *error.args) from None
        return cls(encodings, targets.output_names)

    @classmethod
    def split_settings(
        cls, reduction: ReductionProtocol, settings: LabelSettings, names: Sequence[object]
    ) -> list[LabelSettings]:
        """Validate `settings`, and return those of each of the outputs `names`."""
        settings.allow(reduction)
        return [settings] * len(names)

    @classmethod
    def learn_output(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> OutputT:
        """Return the encoding of one output, from the examples that have a value for it."""
        raise NotImplementedError

    def flip_outputs(self, z_scores: FloatArray) -> Self:
        """See `SupportsOutputFlipping`."""
        raise NotImplementedError

    @property
    def output_count(self) -> int:
        """The number of outputs."""
        return len(self.output_encodings)

    @property
    def sample_fields(self) -> dict[str, Any]:
        return {"n_classes": self.output_count}

    def encode(
        self, targets: RawTargets, reduction: ReductionProtocol
    ) -> tuple[AnyArray, FloatArray]:
        if targets.y.shape[1:] != (self.output_count,):
            raise InputError(
                f"y has the shape {targets.y.shape}; the model has {self.output_count} outcomes"
            )
        if self.output_names and targets.output_names and targets.output_names != self.output_names:
            raise InputError(
                f"y has the outcomes {targets.output_names}; the model has {self.output_names}"
            )
        encoded_y = np.full(targets.y.shape, np.nan)
        for column, (rows, output) in enumerate(_split_targets(targets)):
            if output.weights.any():
                encoded_y[rows, column] = self.output_encodings[column].encode(output, reduction)[0]
        return encoded_y, targets.weights

    def decode(self, codes: AnyArray) -> AnyArray:
        outputs = zip(self.output_encodings, codes.T, strict=True)
        return _stack_columns([output.decode(column) for output, column in outputs])

    def evidence(self, scores: FloatArray) -> FloatArray:
        outputs = zip(self.output_encodings, scores.T, strict=True)
        return _stack_columns([output.evidence(column[:, None]) for output, column in outputs])

    def is_valid_state(self, score_count: int | None) -> bool:
        has_valid_outputs = all(
            isinstance(output, self.output_kind) and output.is_valid_state(1)
            for output in self.output_encodings
        )
        return has_valid_outputs and score_count in (None, self.output_count)


def _stack_columns(columns: Sequence[AnyArray]) -> AnyArray:
    """Stack columns. Mixed dtypes become objects, so that numbers are not converted to text."""
    if len({column.dtype.kind for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    return np.column_stack(columns)


def _select_relation(relation: AnyArray | None, column: int) -> AnyArray | None:
    """Return one output's relations, shape (n,). A single column applies to every output."""
    if relation is None:
        return None
    relations = relation.reshape(len(relation), -1)
    return relations[:, column % relations.shape[1]]


def _split_targets(targets: RawTargets) -> Iterator[tuple[IntArray, RawTargets]]:
    """Yield, for each column of y, the indices of the rows with a value, and their targets."""
    if targets.y.ndim != 2:
        raise InputError(
            f"y needs one column for each outcome, but it has the shape {targets.y.shape}"
        )
    for column in range(targets.y.shape[1]):
        yield _select_labeled_rows(targets, column)


def _select_labeled_rows(targets: RawTargets, column: int) -> tuple[IntArray, RawTargets]:
    import pandas as pd

    rows = np.flatnonzero(~pd.isna(targets.y[:, column]))
    relation = _select_relation(targets.relation, column)
    output = RawTargets(
        targets.y[rows, column],
        targets.weights[rows],
        targets.bag_sizes[rows],
        name=lambda index: targets.name(rows[index]),
        relation=None if relation is None else relation[rows],
    )
    return rows, output
