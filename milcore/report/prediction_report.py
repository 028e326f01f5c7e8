"""The HTML report of a model's predictions for unlabeled bags."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import style
from numpy.typing import ArrayLike

from milcore.core import Predictions
from milcore.data import FeaturesLike
from milcore.evaluation.training_record import get_training_record
from milcore.inference import (
    BagModel,
    ExampleSet,
    has_instance_scores,
    predict_survival_probabilities,
    predict_with_unfamiliar_flags,
)
from milcore.inspection import Slides, get_highest_scoring_layer, iter_score_layers
from milcore.linalg import BoolArray
from milcore.report import methods, sections
from milcore.report.blocks import Table
from milcore.report.descriptions import get_example_noun
from milcore.report.formatting import format_cohort_rows, format_number
from milcore.report.gallery import Card, Gallery
from milcore.report.labels import format_prediction
from milcore.report.rendering import Block, PathLike, write_html
from milcore.report.thumbnails import Thumbnails
from milcore.utils import format_count, join_words

# A smaller margin in log-odds is a probability under 0.7 against the next class.
_MIN_CONFIDENT_LOG_ODDS = 0.85
# A phone cannot open a report with more cards.
_MAX_CARD_COUNT = 2000


class _Reliability(NamedTuple):
    """A short label on one prediction, and whether it is a reason to doubt the prediction."""

    tag: str
    is_alert: bool


@style.context("default")
def write_prediction_report(
    path: PathLike,
    model: BagModel,
    X: FeaturesLike,
    *,
    title: str = "Predictions",
    ids: ArrayLike | None = None,
    starts: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    at: Sequence[float] = (),
    left_out: methods.Exclusions | None = None,
    warnings: Sequence[str] = (),
    slides: Slides | None = None,
    thumbnails: PathLike | None = None,
    inputs: Iterable[PathLike] = (),
    command: str | None = None,
    **extras: object,
) -> None:
    """Write an HTML report with each bag's prediction, reliability, map and top patches.

    The arguments that are not listed here are those of `write_report`.

    Args:
        ids: The names of the bags. The default is their ids.
        starts: The index of each bag's first row in `slides`, if that also covers other bags.
        names: The names of the columns of a label matrix.
        at: For survival, the times at which to list the survival probability.
        extras: The problem's per-example arrays, such as `task`.
    """
    examples = ExampleSet.from_fit_arguments(model, X, None, extras, ids=ids)
    slides = slides or Slides()
    slide_thumbnails = Thumbnails(
        thumbnails, examples.ids if slides.index is None else slides.names
    )
    predictions, flags = predict_with_unfamiliar_flags(model, examples)
    predictions = predictions.with_column_names(names)
    example_type = get_example_noun(model)
    details = _format_details(model, examples, predictions, at)
    reliabilities = _assess_reliability(predictions, flags)

    prediction_table = Table(
        rows=[
            (example_id, *fields.values(), reliability.tag)
            for example_id, fields, reliability in zip(
                examples.ids, details, reliabilities, strict=True
            )
        ],
        header=(example_type, *details[0], "trust"),
        note=""
        if flags is None
        else "Being like the training data does not make a prediction right.",
        highlighted_rows={index for index, item in enumerate(reliabilities) if item.is_alert},
    )

    evidence: list[Block] = []
    if examples.has_multiple_instances and has_instance_scores(model, examples):
        row_starts = examples.offsets if starts is None else np.asarray(starts)
        indices = np.arange(len(examples))[:_MAX_CARD_COUNT]
        cards = []
        for index, layers in enumerate(iter_score_layers(model, examples, indices, names)):
            layer = get_highest_scoring_layer(layers)
            tag, is_alert = reliabilities[index]
            cards.append(
                Card(examples.ids[index], row_starts[index], layer, tag, is_alert, details[index])
            )
        note = f"These are the first {len(cards):,}." if len(cards) < len(examples) else ""
        evidence.append(Gallery(cards, note, model, slides, slide_thumbnails))

    overview = _format_overview(predictions, details, example_type)
    content: dict[str, list[Block]] = {
        "": [
            *sections.iter_unfamiliar_blocks(model, flags),
            *sections.iter_opening_blocks(overview, warnings),
        ],
        "Predictions": [prediction_table, *sections.iter_exclusion_blocks(left_out or {})],
        "Evidence": evidence,
        "The model": [
            *_make_model_tables(model),
            *sections.iter_reproducibility_blocks(inputs, command),
        ],
    }
    write_html(path, title, content)


def _make_model_tables(model: BagModel) -> list[Table]:
    tables = [Table(methods.make_model_rows(model))]
    training_cohort = get_training_record(model).cohort
    if training_cohort:
        tables.append(Table(list(format_cohort_rows(training_cohort).items()), "Trained on"))
    return tables


def _format_details(
    model: BagModel, examples: ExampleSet, predictions: Predictions, times: Sequence[float]
) -> list[dict[str, str]]:
    """Return each prediction as named strings, with any risk group and survival probabilities."""
    risk_cutoff = get_training_record(model).risk_cutoff
    survival_probabilities = predict_survival_probabilities(model, examples, times)
    details = []
    for index in range(len(examples)):
        fields = format_prediction(predictions, index)
        if risk_cutoff is not None:
            fields["group"] = "high risk" if predictions.scores[index] > risk_cutoff else "low risk"
        for time, probabilities in survival_probabilities.items():
            fields[f"no event by {time:g}"] = f"{probabilities[index]:.0%}"
        details.append(fields)
    return details


def _format_overview(
    predictions: Predictions, details: Sequence[dict[str, str]], example_type: str
) -> str:
    """Summarize all predictions in one sentence."""
    labels = predictions.labels
    example_count = format_count(len(labels), example_type)
    if "group" in details[0] or (labels.ndim == 1 and predictions.kind.is_single_label):
        counts = Counter(fields.get("group") or fields["predicted"] for fields in details)
        phrases = [f"{count:,} {label}" for label, count in counts.most_common()]
        return f"Of {example_count}, the model calls {join_words(phrases)}."
    if labels.ndim == 1 and labels.dtype.kind == "f" and len(labels) > 1:
        quantity = "risks" if predictions.kind.is_time_to_event else "values"
        low = format_number(float(labels.min()))
        high = format_number(float(labels.max()))
        return f"For {example_count}, the model predicts {quantity} from {low} to {high}."
    return f"These are the model's predictions for {example_count}."


def _assess_reliability(predictions: Predictions, flags: BoolArray | None) -> list[_Reliability]:
    """Tag each prediction. `flags` marks the out-of-distribution bags."""
    reliabilities = []
    for index, is_borderline in enumerate(_find_borderline_predictions(predictions)):
        if flags is not None and flags[index]:
            reliability = _Reliability("Unfamiliar: do not rely on it", is_alert=True)
        elif is_borderline:
            reliability = _Reliability("Uncertain call", is_alert=True)
        elif flags is None:
            reliability = _Reliability("Cannot tell", is_alert=False)
        else:
            reliability = _Reliability("Like training data", is_alert=False)
        reliabilities.append(reliability)
    return reliabilities


def _find_borderline_predictions(predictions: Predictions) -> BoolArray:
    label_kind = predictions.kind
    probabilities = predictions.probabilities
    if probabilities is None or not (label_kind.is_single_label and label_kind.is_nominal):
        return np.zeros(len(predictions.labels), dtype=bool)
    # With a threshold for a target sensitivity, the predicted class need not be the most probable.
    is_predicted = predictions.binarize_labels(predictions.labels)
    best_alternative = (probabilities * ~is_predicted).max(axis=1)
    return np.asarray(
        probabilities[is_predicted] < np.exp(_MIN_CONFIDENT_LOG_ODDS) * best_alternative
    )
