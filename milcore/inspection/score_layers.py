"""The instance scores of each bag, on the color scale of their model."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from milcore.estimators.out_of_distribution import subsample_evenly
from milcore.estimators.training_summary import compute_score_statistics
from milcore.inference import BagModel, ExampleSet, ModelAdapter
from milcore.inspection.color_scale import ColorScale
from milcore.inspection.explanations import iter_explanations
from milcore.linalg import FloatArray, IntArray

# Bags that set the color scale of a model that stores no statistics of its training scores.
_REFERENCE_BAG_COUNT = 12


class ScoreLayer(NamedTuple):
    """The instance scores of one bag for one class or output.

    Attributes:
        scores: One score per instance.
        target_label: The class or output that a high score indicates, or None.
        lowest_decides: Whether the prediction is decided by the lowest scores.
        prediction: The bag's row of the prediction table.
    """

    scores: FloatArray
    scale: ColorScale
    target_label: object
    lowest_decides: bool
    prediction: dict[str, object]

    def get_top_indices(self, count: int) -> IntArray:
        """Return the indices of the `count` most influential instances, in descending order."""
        sort_keys = self.scores if self.lowest_decides else -self.scores
        return np.argsort(sort_keys, kind="stable")[:count]

    def standardize(self) -> "ScoreLayer":
        """Return a layer with the same colors on the default scale."""
        scores = (self.scores - self.scale.middle) / self.scale.unit
        return self._replace(scores=scores, scale=ColorScale())


def iter_score_layers(
    model: BagModel,
    examples: ExampleSet,
    indices: IntArray,
    names: Sequence[str] | None,
    pos_label: object = None,
) -> Iterator[list[ScoreLayer]]:
    """Yield the layers of each bag at `indices`: one, or one per output.

    The color scale depends on the model and on all `examples`, but not on `indices`.
    """
    scales = _make_color_scales(model, examples)
    scale_depends_on_size = has_additive_odds(model)
    for batch in iter_explanations(model, examples.select(indices), names, pos_label):
        layers = []
        for index, scores in enumerate(np.split(batch.scores, batch.offsets[1:-1])):
            if scale_depends_on_size:
                sign = 1 if batch.lowest_decides[index] else -1
                scale = ColorScale(sign * np.log(len(scores)))
            else:
                scale = scales[min(batch.score_columns[index], len(scales) - 1)]
            prediction = {name: column[index] for name, column in batch.prediction_columns.items()}
            lowest_decides = bool(batch.lowest_decides[index])
            target_label = batch.target_labels[index]
            layers.append(ScoreLayer(scores, scale, target_label, lowest_decides, prediction))
        for _, layer_indices in groupby(range(len(layers)), batch.example_indices.item):
            yield [layers[index] for index in layer_indices]


def has_additive_odds(model: BagModel) -> bool:
    """Return True if the neutral score of a bag of n instances is -log(n), as with softmax."""
    return ModelAdapter(model).has_additive_odds


def get_highest_scoring_layer(layers: Sequence[ScoreLayer]) -> ScoreLayer:
    """Return the layer with the highest score, relative to its color scale."""
    return max(layers, key=lambda layer: layer.standardize().scores.max())


def _make_color_scales(model: BagModel, examples: ExampleSet) -> list[ColorScale]:
    """Return a color scale for each column of instance scores, or a single one for all.

    Class scores are white at 0. Continuous, ordinal and risk scores have no meaningful zero, so
    white is the median training score. If the model does not store it, `examples` provide it.
    """
    adapter = ModelAdapter(model)
    if adapter.has_signed_scores:
        return [ColorScale()]
    statistics = adapter.score_statistics
    if statistics is None:
        statistics = _estimate_score_statistics(model, examples)
    return [ColorScale(middle, unit) for middle, unit in statistics.T.tolist()]


def _estimate_score_statistics(model: BagModel, examples: ExampleSet) -> FloatArray:
    """Return the center and scale of the scores of a few bags, of shape (2, n_columns)."""
    indices = subsample_evenly(np.arange(len(examples)), _REFERENCE_BAG_COUNT)
    batches = list(iter_explanations(model, examples[indices]))
    scores = np.concatenate([batch.scores for batch in batches])
    columns = np.concatenate(
        [batch.score_columns.repeat(np.diff(batch.offsets)) for batch in batches]
    )
    return np.hstack(
        [compute_score_statistics(scores[columns == column]) for column in np.unique(columns)]
    )
