"""How well held-out instance scores rank the instances that are marked as witnesses."""

from collections.abc import Sequence

import numpy as np

from milcore.evaluation.intervals import IntervalEstimator
from milcore.inference import (
    BagModel,
    ExampleSet,
    ModelAdapter,
    has_instance_scores,
    iter_model_batches,
)
from milcore.linalg import FloatArray, IntArray, spread
from milcore.metrics import Interval, compute_auc

# Instance weights that are in memory at a time, over several resamples.
_MAX_BATCH_WEIGHT_COUNT = 2**22


def compute_instance_auc(
    models: Sequence[BagModel],
    examples: ExampleSet,
    model_indices: IntArray,
    estimator: IntervalEstimator,
    positive: object,
) -> dict[str, Interval]:
    """Return `instance_auc`, or nothing unless both positive and negative marks exist.

    Only instances of the same fold are compared.

    Args:
        model_indices: For each prediction, the index in `models` of the model that made it.
        positive: For two classes, the class that the marks refer to.
    """
    bags = examples.bags
    if bags.marks is None or not np.isin([0, 1], bags.marks).all():
        return {}
    if not has_instance_scores(models[0], examples):
        return {}
    example_indices = estimator.jackknife.example_indices
    bag_has_marks = np.logical_or.reduceat(~np.isnan(bags.marks), bags.offsets[:-1])
    has_marks = bag_has_marks[example_indices]
    fold_columns = []
    for model_index in np.unique(model_indices[has_marks]):
        indices = np.flatnonzero(has_marks & (model_indices == model_index))
        fold_examples = examples.select(example_indices[indices])
        fold_scores = _compute_witness_scores(models[model_index], fold_examples, positive)
        fold_columns.append(
            (spread(indices, fold_examples.offsets), fold_examples.bags.marks, fold_scores)
        )
    prediction_indices, marks, scores = map(np.concatenate, zip(*fold_columns, strict=True))
    is_marked = ~np.isnan(marks)
    prediction_indices = prediction_indices[is_marked]
    marks = marks[is_marked]
    scores = scores[is_marked]
    folds = model_indices[prediction_indices]
    batch_size = max(1, _MAX_BATCH_WEIGHT_COUNT // len(marks))

    def compute_metric(weights: FloatArray) -> dict[str, FloatArray]:
        resamples = np.atleast_2d(weights)
        values = [
            compute_auc(
                marks, scores, resamples[start : start + batch_size, prediction_indices], folds
            )
            for start in range(0, len(resamples), batch_size)
        ]
        return {"instance_auc": np.concatenate(values).reshape(weights.shape[:-1])}

    return estimator.compute_intervals(compute_metric)


def _compute_witness_scores(model: BagModel, examples: ExampleSet, positive: object) -> FloatArray:
    adapter = ModelAdapter(model)
    batches = iter_model_batches(model, examples)
    return np.concatenate(
        [adapter.to_witness_scores(batch.compute_instance_scores(), positive) for batch in batches]
    )
