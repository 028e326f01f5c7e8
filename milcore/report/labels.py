"""Format the true and the predicted label of a single example."""

import numpy as np

from milcore.core import LabeledPredictions, Predictions
from milcore.report.formatting import format_number


def format_prediction(predictions: Predictions, index: int) -> dict[str, str]:
    """Return one prediction and its probability or score, as named strings."""
    label_kind = predictions.kind
    if label_kind.is_time_to_event:
        return {"risk": f"{predictions.scores[index]:z.2f}"}
    fields = {"predicted": _format_label(predictions.labels[index], predictions)}
    if predictions.labels.ndim == 2 or not label_kind.is_single_label:
        return fields
    if predictions.positive_index is None:
        column = int(predictions.binarize_labels(predictions.labels[index : index + 1]).argmax())
        probability_name = "probability"
        score_name = "margin"
    else:
        column = predictions.positive_index
        probability_name = f"probability of {predictions.get_classes()[column]}"
        score_name = f"score for {predictions.get_classes()[column]}"
    if predictions.probabilities is not None:
        fields[probability_name] = _format_probability(predictions.probabilities[index, column])
    elif label_kind.is_nominal:
        fields[score_name] = f"{predictions.margins[index, column]:.3g}"
    return fields


def format_labeled_prediction(
    labeled_predictions: LabeledPredictions, index: int
) -> dict[str, str]:
    """Return the true label of one example, followed by the fields of `format_prediction`."""
    label = labeled_predictions.truth[index]
    if labeled_predictions.kind.is_time_to_event:
        text = f"{'event' if label['event'] else 'censored'} at {label['time']:.4g}"
    else:
        text = _format_label(label, labeled_predictions.found)
        if (
            labeled_predictions.relation is not None
            and np.ndim(label) == 0
            and labeled_predictions.relation[index] != "="
        ):
            text = f"{labeled_predictions.relation[index]} {text}"
    return {"true": text} | format_prediction(labeled_predictions.found, index)


def _format_probability(probability: float) -> str:
    """Rounding must not suggest certainty."""
    if probability > 0.99:
        return "over 0.99"
    if probability < 0.01:
        return "under 0.01"
    return f"{probability:.2f}"


def _format_label(label: object, predictions: Predictions) -> str:
    label_kind = predictions.kind
    values = label.tolist() if isinstance(label, np.ndarray | np.generic) else label
    if not isinstance(values, list | tuple):
        is_nan = values != values
        if values is None or is_nan:
            return "missing"
        if label_kind.is_choice and isinstance(values, int | float):
            return f"item {values + 1}"
        return str(values) if label_kind.estimator_type == "classifier" else format_number(values)

    names = label_kind.column_names or predictions.classes
    if names is None or len(names) != len(values):
        return ", ".join(_format_label(value, predictions) for value in values)
    named_values = list(zip(names, values, strict=True))
    is_indicator_vector = (
        label_kind.is_nominal and not label_kind.is_multioutput and set(values) <= {0, 1}
    )
    if is_indicator_vector:
        return ", ".join(str(name) for name, value in named_values if value) or "none"
    return "; ".join(f"{name}: {_format_label(value, predictions)}" for name, value in named_values)
