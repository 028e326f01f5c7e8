"""Checks against silent misinterpretation by scikit-learn's scorers and meta-estimators.

Some of these tools need one score per ordinal class, and some label-encode `y` without notifying
the estimator. They are therefore detected on the call stack. The call stack only ever causes an
error; it never changes a result.
"""

import sys
from collections.abc import Iterator
from types import FrameType

import numpy as np
from sklearn.preprocessing import LabelEncoder

from milcore.linalg import FloatArray
from milcore.utils import InputError

# These modules assume one column of scores per class.
_COLUMN_CONSUMER_MODULES = ("sklearn.utils._response", "sklearn.ensemble", "sklearn.multiclass")
_CROSS_VAL_PREDICT_FUNCTION = "_fit_and_predict"
# These modules only forward a call, so the consumer is further up the stack.
_FORWARDING_MODULES = (
    "milcore.estimators",
    "milcore.tuning",
    "milcore.evaluation.calibrated",
    "sklearn.pipeline",
    "sklearn.model_selection._search",
)


def check_sklearn_score_columns(model: object, scores: FloatArray) -> None:
    """Raise `InputError` if the caller would take a single ordinal score for that of one class."""
    classes = getattr(model, "classes_", ())
    if not (np.ndim(scores) == 1 and len(classes) > 2 and _is_called_by_column_consumer()):
        return
    raise InputError(
        f"scikit-learn needs one score for each of the {len(classes)} ordinal classes, but the "
        "model has a single score; use predict_proba, or milcore.CalibratedClassifier"
    )


def check_sklearn_label_encoding() -> None:
    """Raise `InputError` if a scikit-learn caller has encoded string classes alphabetically."""
    for module_name, frame in _iter_call_stack():
        if not module_name.startswith("sklearn."):
            continue
        caller_attributes = getattr(frame.f_locals.get("self"), "__dict__", {})
        for value in [*frame.f_locals.values(), *caller_attributes.values()]:
            if not isinstance(value, LabelEncoder):
                continue
            classes = getattr(value, "classes_", np.empty(0))
            if classes.dtype.kind in "OUS":
                raise InputError(
                    f"scikit-learn has encoded the ordinal classes {classes.tolist()} in "
                    "alphabetical order; pass y as integers, from the lowest class to the highest"
                )


def _is_called_by_column_consumer() -> bool:
    for module_name, frame in _iter_call_stack():
        if not module_name.startswith(_FORWARDING_MODULES):
            is_cross_val_predict = frame.f_code.co_name == _CROSS_VAL_PREDICT_FUNCTION
            return is_cross_val_predict or module_name.startswith(_COLUMN_CONSUMER_MODULES)
    return False


def _iter_call_stack() -> Iterator[tuple[str, FrameType]]:
    """Yield the module name and frame of each caller, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame.f_globals.get("__name__", ""), frame
        frame = frame.f_back
