"""The "Evidence" section of an evaluation report: selected bags and the worst errors."""

from collections.abc import Iterable, Iterator

import numpy as np

from milcore.core import LabeledPredictions
from milcore.evaluation.results import Evaluation
from milcore.inference import ModelAdapter, has_instance_scores
from milcore.inspection import Slides, get_highest_scoring_layer, iter_score_layers
from milcore.linalg import FloatArray, IntArray
from milcore.report.blocks import Table
from milcore.report.gallery import Card, Gallery
from milcore.report.labels import format_labeled_prediction
from milcore.report.thumbnails import Thumbnails

_MAX_LISTED_ERROR_COUNT = 10
_BAGS_PER_TAG = 2
_CONFIDENT_ERROR_TAG = "Sure, and wrong"
_LARGE_ERROR_TAG = "Far off"
# An error counts as confident only if its margin is above this quantile of all margins, because
# the worst error of a good model may still be borderline.
_MIN_CONFIDENT_QUANTILE = 0.1


def iter_evidence_blocks(
    evaluation: Evaluation, slides: Slides, thumbnails: Thumbnails
) -> Iterator[Gallery | Table]:
    """Yield maps of confident, incorrect and borderline bags, and a table of the worst errors."""
    labeled_predictions = evaluation.first_repeat
    examples = evaluation.examples
    if examples.has_multiple_instances and has_instance_scores(evaluation.models[0], examples):
        cards = [
            _make_card(evaluation, index, tag)
            for index, tag in _select_bags(labeled_predictions).items()
        ]
        note = _format_gallery_note(evaluation)
        yield Gallery(cards, note, evaluation.models[0], slides, thumbnails)
    worst_indices = _find_worst_errors(
        labeled_predictions.compute_errors(), _MAX_LISTED_ERROR_COUNT
    )
    if len(worst_indices):
        rows = [
            [examples.ids[index], *format_labeled_prediction(labeled_predictions, index).values()]
            for index in worst_indices
        ]
        header = ["", *format_labeled_prediction(labeled_predictions, worst_indices[0])]
        yield Table(rows, "The worst errors", header)


def _format_gallery_note(evaluation: Evaluation) -> str:
    sentences = ["The bags were picked by the rule in their tags, and not by eye."]
    if not evaluation.is_external:
        sentences.append("Each is scored by the model that held it out.")
    if ModelAdapter(evaluation.models[0]).is_tuned:
        sentences.append("A tuned model also judges a bag as a whole, which no one instance shows.")
    if evaluation.examples.bags.covariates is not None:
        sentences.append("The covariates count in a prediction, but not in these scores.")
    return " ".join(sentences)


def _make_card(evaluation: Evaluation, index: int, tag: str) -> Card:
    labeled_predictions = evaluation.first_repeat
    examples = evaluation.examples
    output_names = (
        labeled_predictions.found.get_classes().tolist()
        if labeled_predictions.found.labels.ndim == 2
        else None
    )
    model = evaluation.models[evaluation.model_indices[index]]
    indices = np.array([index])
    (layers,) = iter_score_layers(model, examples, indices, output_names, evaluation.positive)
    return Card(
        name=examples.ids[index],
        row_start=evaluation.row_starts[index],
        layer=get_highest_scoring_layer(layers),
        tag=tag,
        is_alert=tag in (_CONFIDENT_ERROR_TAG, _LARGE_ERROR_TAG),
        details=format_labeled_prediction(labeled_predictions, index),
    )


def _select_bags(labeled_predictions: LabeledPredictions) -> dict[int, str]:
    """Return the indices of the bags to show, each with the first tag that applies to it."""
    if labeled_predictions.kind.is_nominal:
        indices_by_tag = _select_by_confidence(labeled_predictions)
    else:
        indices_by_tag = _select_by_score(labeled_predictions)
    tags: dict[int, str] = {}
    for tag, indices in indices_by_tag.items():
        for index in indices:
            tags.setdefault(int(index), tag)
    return tags


def _select_by_confidence(labeled_predictions: LabeledPredictions) -> dict[str, Iterable[int]]:
    predictions = labeled_predictions.found
    errors = labeled_predictions.compute_errors()
    confidences = np.abs(predictions.margins).min(axis=1)
    order = np.argsort(-confidences, kind="stable")
    correct_indices = order[errors[order] <= 0]
    class_masks = predictions.binarize_labels(predictions.labels).T
    if predictions.positive_index:
        # The positive class is shown first.
        class_masks = class_masks[::-1]
    most_confident_per_class = []
    for class_mask in class_masks:
        class_indices = correct_indices[class_mask[correct_indices]]
        if len(class_indices):
            most_confident_per_class.append(class_indices[0])
    error_indices = _find_worst_errors(errors, _BAGS_PER_TAG)
    is_confident = confidences[error_indices] > np.quantile(confidences, _MIN_CONFIDENT_QUANTILE)
    return {
        "Sure, and right": most_confident_per_class[: 2 * _BAGS_PER_TAG],
        _CONFIDENT_ERROR_TAG: error_indices[is_confident],
        "Among the closest calls": order[::-1][:_BAGS_PER_TAG],
    }


def _select_by_score(labeled_predictions: LabeledPredictions) -> dict[str, Iterable[int]]:
    errors = labeled_predictions.compute_errors()
    first_output_scores = labeled_predictions.found.scores.reshape(len(errors), -1)[:, 0]
    order = np.argsort(first_output_scores, kind="stable")
    return {
        "Among the highest predictions": order[::-1][:_BAGS_PER_TAG],
        "Among the lowest predictions": order[:_BAGS_PER_TAG],
        _LARGE_ERROR_TAG: _find_worst_errors(errors, _BAGS_PER_TAG),
    }


def _find_worst_errors(errors: FloatArray, max_count: int) -> IntArray:
    """Return the indices of the largest positive errors, in descending order."""
    order = np.argsort(-errors, kind="stable")[:max_count]
    return order[errors[order] > 0]
