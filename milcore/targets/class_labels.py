"""Finds and validates the classes in y."""

from typing import Any

import numpy as np

from milcore.core import RawTargets, Target
from milcore.data import as_label_array
from milcore.linalg import AnyArray, IntArray
from milcore.targets.validation import UNKNOWN, UNLABELED, find_label_indices, make_estimator_option
from milcore.utils import InputError, Option, warn

# Up to this many distinct integers are accepted as classes without a warning.
MAX_SILENT_CLASS_COUNT = 10
# More distinct values suggest a continuous target, even if each has many bags.
MAX_PLAUSIBLE_CLASS_COUNT = 20
# With fewer examples per class, many integer labels suggest a continuous target.
_MIN_EXAMPLES_PER_CLASS = 5

# A target is flipped if a bag's lowest instances predict it better by this many standard errors.
FLIP_Z_SCORE_INFERRED_CLASSES = 0.5  # The class names do not identify the positive class.
FLIP_Z_SCORE_CONTINUOUS = 1.0
FLIP_Z_SCORE_CONVENTIONAL_CLASSES = 1.5  # Overriding names such as 0 and 1 takes more evidence.


def find_classes(y: AnyArray) -> AnyArray:
    """Return the sorted distinct labels, without missing values. Numbers get a numeric dtype."""
    import pandas as pd

    labels = y[~pd.isna(y)]
    if labels.dtype == object:
        is_text = [isinstance(label, str) for label in labels]
        if any(is_text) and not all(is_text):
            raise InputError("Unknown label type: y mixes text and numbers")
        if not any(is_text):
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise InputError("y contains infinity, which cannot be a class")
    return np.asarray(np.unique(labels))


def validate_declared_classes(classes: Any) -> AnyArray:
    """Return the `classes` parameter as an array, in the declared order."""
    array: AnyArray = as_label_array(classes if hasattr(classes, "__array__") else list(classes))
    if array.ndim == 1:
        distinct_classes = find_classes(array)
        if len(distinct_classes) == len(array):
            return array.astype(distinct_classes.dtype)
    raise InputError(f"classes must list each class once, not {array.tolist()}")


def check_class_count(classes: AnyArray, source: str) -> None:
    """Raise `InputError` if there are fewer than two classes. `source` names their origin."""
    if len(classes) == 0:
        raise InputError(f"{source} has no class; at least two are needed")
    if len(classes) == 1:
        raise InputError(
            f"{source} has only one class, {classes.tolist()[0]!r}; at least two are needed"
        )


def check_nominal_classes(classes: AnyArray, targets: RawTargets, takes_bags: bool) -> None:
    """Reject continuous labels, and warn if the labels look like counts or ordinal classes."""
    if classes.dtype.kind == "f":
        fractional_values = classes[classes != np.round(classes)]
        if len(fractional_values) > 0:
            raise InputError(
                f"Unknown label type: y has continuous values such as {fractional_values[0]}; "
                "for a continuous target use ",
                make_estimator_option(Target.NUMBER),
                ", and for proportions ",
                make_estimator_option(Target.SHARE),
            )
    class_count = len(classes)
    example_count = len(targets.y)
    has_small_classes = _MIN_EXAMPLES_PER_CLASS * class_count > example_count
    has_many_classes = takes_bags and class_count > MAX_PLAUSIBLE_CLASS_COUNT
    looks_continuous = (
        classes.dtype.kind in "iuf"
        and class_count > MAX_SILENT_CLASS_COUNT
        and (has_small_classes or has_many_classes)
    )
    if looks_continuous:
        warn(
            f"y has {class_count} distinct integers in {example_count} examples, and each "
            "becomes a class; for a continuous target use ",
            make_estimator_option(Target.NUMBER),
            ", and for ordinal classes ",
            make_estimator_option(Target.GRADE),
        )
    elif targets.category_order is not None and class_count > 2:
        warn(
            "y is an ordered Categorical, whose order a classifier ignores; for ordinal classes "
            "use ",
            make_estimator_option(Target.GRADE),
        )


def encode_labels(
    y: AnyArray, classes: AnyArray, targets: RawTargets, allow_unlabeled: bool = False
) -> IntArray:
    """Return each label's index in `classes`, or `UNKNOWN`, or `UNLABELED` if that is allowed."""
    codes = find_label_indices(y, classes)
    unknown_labels = y[codes == UNKNOWN]
    if len(unknown_labels) > 0:
        label = unknown_labels[:1].tolist()[0]
        if isinstance(label, str) != isinstance(classes[0], str):
            raise InputError(
                f"y contains {label!r}, but the classes are {classes.tolist()}; "
                "text and numbers never match"
            )
    unlabeled_indices = np.flatnonzero(codes == UNLABELED)
    if not allow_unlabeled and len(unlabeled_indices) > 0:
        raise InputError(
            f"{targets.name(unlabeled_indices[0])} has no label: y contains NaN or None there"
        )
    return codes


def check_labels_declared(y: AnyArray, codes: IntArray, targets: RawTargets) -> None:
    """Raise `InputError` if a training label is not among the declared classes."""
    unknown_indices = np.flatnonzero(codes == UNKNOWN)
    if len(unknown_indices) > 0:
        index = unknown_indices[0]
        raise InputError(f"{targets.name(index)} has the label {y[index]}, which is not in classes")


def find_class_index(label: object, classes: AnyArray, parameter_name: str) -> int:
    """Return the index in `classes` of `label`, the value of the parameter `parameter_name`."""
    class_list: list[object] = classes.tolist()
    if np.isscalar(label) and label in class_list:
        return class_list.index(label)
    message = f" is {label!r}, but the classes are {class_list}"
    if isinstance(label, str) and classes.dtype.kind in "iu":
        message += "; if scikit-learn has numbered them in sorted order, pass the number"
    raise InputError(Option(parameter_name), message)
