"""The targets of an estimator of bags: inference of their type, and their numeric encoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from milcore.core import Target
from milcore.data.ids import as_label_array
from milcore.linalg import AnyArray, BoolArray, FloatArray
from milcore.metrics import compute_martingale_residuals
from milcore.utils import InputError

BAG_TARGET_TYPES = (Target.CLASS, Target.NUMBER, Target.GRADE, Target.SURVIVAL)


@dataclass(frozen=True, eq=False)
class EncodedTargets:
    """The targets of n bags, as numbers.

    Attributes:
        target_type: "class", "number", "grade" or "survival".
        values: Shape (n,). Indices into `classes`, continuous values, or survival times.
        classes: The sorted classes, or the grades from lowest to highest; otherwise None.
        event: For survival, whether each time is an observed event; otherwise None.
    """

    target_type: str
    values: AnyArray
    classes: AnyArray | None = None
    event: BoolArray | None = None

    def to_regression_targets(self) -> FloatArray:
        """Return one-hot classes, ranks, values or martingale residuals, of shape (n, k)."""
        if self.event is not None:
            return compute_martingale_residuals(self.event, self.values)[:, None]
        if self.classes is not None and self.target_type == Target.CLASS:
            return np.asarray(np.eye(len(self.classes))[self.values])
        return np.asarray(self.values[:, None], dtype=float)


def get_ordered_categories(y: Any) -> AnyArray | None:
    """Return the categories of an ordered Categorical, lowest first, and None for any other `y`."""
    dtype: Any = getattr(y, "dtype", None)
    return np.asarray(dtype.categories) if getattr(dtype, "ordered", False) else None


def infer_target_type(y: Any, estimator_type: str | None = None) -> str:
    """Return "class", "number", "grade" or "survival".

    Args:
        y: The targets.
        estimator_type: scikit-learn's tag: "classifier", "regressor" or None.
    """
    labels = as_label_array(y)
    if labels.dtype.names:
        return Target.SURVIVAL
    # Of two columns (event, time), exactly one is an indicator.
    if labels.shape[1:] == (2,) and np.isin(labels, (0, 1)).all(axis=0).sum() == 1:
        return Target.SURVIVAL
    if estimator_type == "regressor":
        return Target.NUMBER
    categories = get_ordered_categories(y)
    if categories is not None and len(categories) > 2:
        return Target.GRADE
    if estimator_type == "classifier" or labels.dtype.kind != "f":
        return Target.CLASS
    is_binary = np.isin(labels[~np.isnan(labels)], (0, 1)).all()
    return Target.CLASS if is_binary else Target.NUMBER


def check_target_type(target_type: object) -> None:
    """Raise `InputError` unless `target_type` is one of `BAG_TARGET_TYPES`."""
    if target_type not in BAG_TARGET_TYPES:
        choices = [str(name) for name in BAG_TARGET_TYPES]
        raise InputError(f"target_type must be None or one of {choices}, got {target_type!r}")


def encode_targets(y: Any, target_type: str | None = None) -> EncodedTargets:
    """Validate and encode the `y` of an estimator's `fit`.

    Args:
        y: Class labels, numbers, grades (numbers or an ordered Categorical), or (event, time)
            pairs as a structured array or as two columns.
        target_type: "class", "number", "grade" or "survival". None infers it from `y`.
    """
    if target_type is None:
        target_type = infer_target_type(y)
    check_target_type(target_type)
    target_type = str(target_type)
    labels = as_label_array(y)
    if target_type == Target.SURVIVAL:
        event, time = _split_survival_columns(labels)
        return EncodedTargets(target_type, time, event=event)
    if labels.ndim != 1 or labels.dtype.names:
        raise InputError(
            f"the target type {target_type!r} needs one value per bag, but y has the shape "
            f"{labels.shape} and the dtype {labels.dtype}; pass one column at a time"
        )
    if target_type == Target.NUMBER:
        return EncodedTargets(target_type, _to_finite_floats(labels, "target value"))
    classes = _find_classes(y, labels, target_type)
    codes = np.argmax(labels[:, None] == classes, axis=1)
    return EncodedTargets(target_type, codes, classes)


def _find_classes(y: Any, labels: AnyArray, target_type: str) -> AnyArray:
    import pandas as pd

    missing_indices = np.flatnonzero(pd.isna(labels))
    if len(missing_indices):
        raise InputError(f"bag {missing_indices[0]} has no label in y; remove it, or label it")
    classes: AnyArray = np.unique(labels)
    if len(classes) < 2:
        raise InputError(f"y needs at least two classes, but it has {classes.tolist()}")
    if target_type == Target.CLASS:
        return classes
    categories = get_ordered_categories(y)
    if categories is not None:
        return categories
    if classes.dtype.kind in "OUS":
        raise InputError(
            f"the grades {classes.tolist()} are text, which has no order; pass y as an ordered "
            "Categorical"
        )
    return classes


def _split_survival_columns(labels: AnyArray) -> tuple[BoolArray, FloatArray]:
    columns = [labels[name] for name in labels.dtype.names or ()] or list(np.atleast_2d(labels.T))
    if len(columns) != 2:
        raise InputError(
            f"y needs a pair (event, time) for each bag, but it has the shape {labels.shape}; "
            "pass a structured array as in scikit-survival, or two columns"
        )
    if columns[1].dtype == bool:
        columns.reverse()
    event = _to_finite_floats(columns[0], "event")
    if not np.isin(event, (0, 1)).all() or not event.any():
        raise InputError(
            "the first column of y must be 1 for an observed event and 0 for a censored time, "
            f"with at least one event, but it has the values {np.unique(event)[:5].tolist()}"
        )
    return event == 1, _to_finite_floats(columns[1], "time")


def _to_finite_floats(column: AnyArray, description: str) -> FloatArray:
    import pandas as pd

    values = np.asarray(pd.to_numeric(column, errors="coerce"), dtype=float)
    invalid_indices = np.flatnonzero(~np.isfinite(values))
    if len(invalid_indices):
        index = invalid_indices[0]
        value = column[[index]].tolist()[0]
        raise InputError(f"bag {index} has the {description} {value!r}; y needs a finite number")
    return values
