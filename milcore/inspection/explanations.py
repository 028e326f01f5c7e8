"""The instance scores behind each prediction."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from milcore.core import Predictions
from milcore.data import FeaturesLike
from milcore.inference import BagModel, ExampleSet, ModelAdapter, iter_model_batches
from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray, gather, spread
from milcore.utils import ColumnTable, InputError, Option


class ExplanationBatch(NamedTuple):
    """The instance scores of some predictions. A multi-output bag has a prediction per output.

    Attributes:
        example_indices: The bag of each prediction, of shape (n_predictions,).
        score_columns: The column of the model's instance scores that explains each prediction.
        target_labels: The class or output that a high score indicates. An entry is None if the
            model has a single unnamed score.
        lowest_decides: Whether each prediction is decided by its lowest instance scores.
        prediction_columns: The predictions as a table.
        scores: The instance scores of all predictions, concatenated.
        offsets: Where each prediction starts in `scores`, of shape (n_predictions + 1,).
    """

    example_indices: IntArray
    score_columns: IntArray
    target_labels: AnyArray
    lowest_decides: BoolArray
    prediction_columns: ColumnTable
    scores: FloatArray
    offsets: IntArray

    def to_table(self, top: int) -> ColumnTable:
        """Return the table of `explain`, with `top` instances per prediction, or all if 0."""
        prediction_indices = spread(np.arange(len(self.example_indices)), self.offsets)
        sort_keys = np.where(self.lowest_decides[prediction_indices], self.scores, -self.scores)
        # The primary key keeps the rows of each prediction within its segment.
        order = np.lexsort((sort_keys, prediction_indices))
        ranks = np.arange(len(order)) - self.offsets[prediction_indices] + 1
        keep_mask = ranks <= (top or len(order))
        rows = order[keep_mask]
        prediction_indices = prediction_indices[keep_mask]
        table = {
            name: column[prediction_indices] for name, column in self.prediction_columns.items()
        }
        return table | {
            "example": self.example_indices[prediction_indices],
            "rank": ranks[keep_mask],
            "position": rows - self.offsets[prediction_indices],
            "instance_score": self.scores[rows],
        }


class _Selection(NamedTuple):
    """The predictions to explain; see `ExplanationBatch` for the fields."""

    example_indices: IntArray
    score_columns: IntArray
    target_labels: AnyArray
    prediction_columns: ColumnTable


def explain(
    model: BagModel, X: FeaturesLike, top: int = 1, pos_label: object = None, **extras: object
) -> ColumnTable:
    """Return the most influential instances of each bag, as a dict of columns.

    The columns are the bag's index `example`, its `label` and `score`, and the instance's `rank`,
    `position` within the bag and `instance_score`. A multi-output model has rows for each output,
    and the additional column `name`.

    Args:
        top: The number of instances per bag; 0 returns all.
        pos_label: The class or output that a positive score indicates. The default is the
            positive class of a binary model, and the predicted class of a multiclass model.
        extras: The problem's per-example arrays, such as `task`.
    """
    examples = ExampleSet.from_fit_arguments(model, X, None, extras)
    batches = iter_explanations(model, examples, None, pos_label)
    tables = [batch.to_table(top) for batch in batches]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def iter_explanations(
    model: BagModel,
    examples: ExampleSet,
    names: Sequence[str] | None = None,
    pos_label: object = None,
) -> Iterator[ExplanationBatch]:
    """Yield the explanations of `examples` in batches. `names` label the columns of `y`."""
    adapter = ModelAdapter(model)
    batch_start = 0
    for batch in iter_model_batches(model, examples):
        predictions = batch.predict(with_probabilities=False).with_column_names(names)
        scores = batch.compute_instance_scores() if adapter.takes_bags else predictions.scores
        scores = scores.reshape(len(scores), -1)
        selection = _select_predictions(predictions, pos_label, adapter.background)
        scores = _orient_scores(scores, adapter, predictions, selection.target_labels[0], pos_label)
        lowest_decides = adapter.lowest_decides.take(selection.score_columns, mode="clip")
        if adapter.pos_label not in (None, selection.target_labels[0]):
            lowest_decides[:] = False  # The other class is explained, by its highest scores.
        rows, offsets = gather(batch.offsets, selection.example_indices)
        columns = np.minimum(spread(selection.score_columns, offsets), scores.shape[1] - 1)
        yield ExplanationBatch(
            example_indices=batch_start + selection.example_indices,
            score_columns=selection.score_columns,
            target_labels=selection.target_labels,
            lowest_decides=lowest_decides,
            prediction_columns=selection.prediction_columns,
            scores=scores[rows, columns],
            offsets=offsets,
        )
        batch_start += len(predictions.labels)


def _orient_scores(
    scores: FloatArray,
    adapter: ModelAdapter,
    predictions: Predictions,
    target_label: object,
    pos_label: object,
) -> FloatArray:
    """Return scores of shape (n_rows, n_columns) in which high values indicate `target_label`."""
    if target_label is not None and predictions.labels.ndim == 1 and scores.shape[1] == 1:
        # One column serves two classes: evidence for one class is evidence against the other.
        scored_class = adapter.pos_label if adapter.takes_bags else None
        if scored_class is None:
            scored_class = predictions.get_classes()[1]
        return scores if target_label == scored_class else -scores
    if pos_label is not None and pos_label == adapter.background:
        foreground_scores = scores[:, predictions.get_classes() != adapter.background]
        return np.asarray(-foreground_scores.max(axis=1, keepdims=True))
    return scores


def _select_predictions(
    predictions: Predictions, pos_label: object, background: object
) -> _Selection:
    """Choose the class or outputs to explain for each example."""
    example_count = len(predictions.labels)
    example_indices = np.arange(example_count)
    if not _has_class_scores(predictions):
        if pos_label is not None:
            raise InputError(
                Option("pos_label"), " selects a class, but this model does not predict classes"
            )
        columns = np.zeros(example_count, dtype=int)
        no_labels = np.full(example_count, None)
        return _Selection(example_indices, columns, no_labels, predictions.columns())

    classes = predictions.get_classes()
    requested_columns = np.arange(len(classes))
    if pos_label is not None:
        if pos_label not in classes.tolist():
            raise InputError(
                Option("pos_label", pos_label),
                f" is not one of the model's classes: {', '.join(map(str, classes))}",
            )
        requested_columns = np.flatnonzero(classes == pos_label)
    if predictions.labels.ndim == 2:
        return _select_outputs(predictions, requested_columns)

    if predictions.scores.ndim == 1:
        predictions = predictions.with_pos_label(pos_label)
        columns = np.full(example_count, predictions.positive_index)
    elif pos_label is not None:
        columns = np.tile(requested_columns, example_count)
    else:
        # The background class has no witnesses, so the best other class is explained instead.
        columns = np.where(classes == background, -np.inf, predictions.scores).argmax(axis=1)
    return _Selection(example_indices, columns, classes[columns], predictions.columns())


def _has_class_scores(predictions: Predictions) -> bool:
    """Return True if each score refers to a named class or output."""
    if predictions.classes is None:
        return False
    if predictions.labels.ndim == 2 or predictions.scores.ndim == 2:
        return True
    return predictions.kind.is_single_label and predictions.kind.is_nominal


def _select_outputs(predictions: Predictions, output_indices: IntArray) -> _Selection:
    """Select one prediction for each example and each of `output_indices`."""
    example_count = len(predictions.labels)
    example_indices = np.repeat(np.arange(example_count), len(output_indices))
    columns = np.tile(output_indices, example_count)
    scores = predictions.scores.reshape(example_count, -1)
    scores = np.broadcast_to(scores, predictions.labels.shape)
    if predictions.binary_outputs:
        # A score refers to the output's second class, which need not be the positive one.
        scores = scores * [1 if index else -1 for _, index in predictions.binary_outputs]
    target_labels = np.array(format_positive_classes(predictions) or predictions.get_classes())
    table = {
        "name": predictions.get_classes()[columns],
        "label": predictions.labels[example_indices, columns],
        "score": scores[example_indices, columns],
    }
    return _Selection(example_indices, columns, target_labels[columns], table)


def format_positive_classes(predictions: Predictions) -> list[str]:
    """Return a name such as "HER2 = amplified" for each binary output with its own classes."""
    if not (predictions.kind.is_multioutput and predictions.kind.is_nominal):
        return []
    outputs = zip(predictions.get_classes(), predictions.binary_outputs, strict=True)
    return [f"{name} = {classes[positive_index]}" for name, (classes, positive_index) in outputs]
