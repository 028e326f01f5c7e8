"""Converts the `class_weight` parameter to one weight per example."""

import numpy as np

from milcore.core import LabelKind
from milcore.linalg import AnyArray, FloatArray
from milcore.targets.multioutput import MultioutputTarget
from milcore.utils import InputError, Option


def compute_class_weights(
    class_weight: object, encoding: LabelKind, encoded_y: AnyArray, sample_weight: FloatArray
) -> FloatArray:
    """Return the weight of each example's class, shape (n,); 1 for an unlabeled example.

    Args:
        class_weight: "balanced", or a dict from class to weight.
    """
    codes = encoding.get_class_codes(encoded_y)
    if codes is None:
        raise InputError(Option("class_weight"), " needs one class per example; use sample_weight")
    is_labeled = codes >= 0
    classes = encoding.decode(np.arange(encoding.sample_fields["n_classes"])).tolist()
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes[is_labeled], sample_weight[is_labeled], len(classes))
        mean_total = totals.sum() / np.count_nonzero(totals)
        weights = mean_total / np.where(totals > 0, totals, np.inf)
    elif isinstance(class_weight, dict):
        weights = _validate_weight_dict(class_weight, classes)
    else:
        raise InputError(
            Option("class_weight"), f" must be None, 'balanced' or a dict, not {class_weight!r}"
        )
    return np.where(is_labeled, weights[np.maximum(codes, 0)], 1.0)


def compute_output_class_weights(
    class_weight: object, encoding: LabelKind, encoded_y: FloatArray, sample_weight: FloatArray
) -> FloatArray:
    """Return the weights of the codes 0 and 1 of each binary output, shape (n_outputs, 2)."""
    assert isinstance(encoding, MultioutputTarget)
    outputs = encoding.output_encodings
    if isinstance(class_weight, dict):
        all_classes = [label for output in outputs for label in output.classes.tolist()]
        for label in class_weight:
            if label not in all_classes:
                raise InputError(
                    Option("class_weight"), f" names {label!r}, but y has {all_classes}"
                )
        class_weight = dict.fromkeys(all_classes, 1.0) | class_weight
    class_weights = np.ones((len(outputs), 2))
    for column, output in enumerate(outputs):
        is_labeled = ~np.isnan(encoded_y[:, column])
        codes = encoded_y[is_labeled, column].astype(int)
        class_weights[column, codes] = compute_class_weights(
            class_weight, output, codes, sample_weight[is_labeled]
        )
    return class_weights


def _validate_weight_dict(class_weight: dict[object, float], classes: list[object]) -> FloatArray:
    """Return the weight of each of `classes`; 1 if `class_weight` does not list it."""
    weights = np.array([class_weight.get(label, 1.0) for label in classes], dtype=float)
    unknown_labels = [label for label in class_weight if label not in classes]
    # Extra keys are accepted if every class is listed, because a fold may lack a class.
    if unknown_labels and len(class_weight) - len(unknown_labels) < len(classes):
        raise InputError(
            Option("class_weight"), f" names {unknown_labels[0]!r}, but y has {classes}"
        )
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise InputError(f"class weights must be finite and not negative: {class_weight}")
    if np.count_nonzero(weights) < 2:
        raise InputError(
            Option("class_weight"), f" leaves fewer than two classes with a weight: {class_weight}"
        )
    return weights
