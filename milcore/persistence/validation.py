"""Consistency checks of a fitted model's state, which run when it is saved or loaded."""

from numbers import Integral, Real
from typing import Protocol

import numpy as np

from milcore.linalg import is_sparse
from milcore.utils import InputError


class SupportsStateCheck(Protocol):
    """An estimator that can validate its own fitted attributes."""

    def _check_state(self) -> None: ...


def check_model_state(model: SupportsStateCheck) -> None:
    """Raise `InputError` for the first fitted attribute that is missing or inconsistent."""
    state = vars(model)
    if not hasattr(model, "_check_state"):  # A plugin's estimator needs no milcore base class.
        if not any(name.endswith("_") for name in state):
            raise InputError(f"the {type(model).__name__} is not fitted")
        return
    if "n_features_in_" not in state:
        raise InputError(f"the {type(model).__name__} is not fitted")
    feature_count = state["n_features_in_"]
    is_positive_integer = isinstance(feature_count, Integral) and int(feature_count) > 0
    check_attribute("n_features_in_", is_positive_integer)
    feature_names = state.get("feature_names_in_")
    if feature_names is not None:
        check_attribute("feature_names_in_", has_shape(feature_names, feature_count))
        check_attribute("feature_names_in_", all(isinstance(name, str) for name in feature_names))
    model._check_state()


def check_attribute(name: str, is_valid: bool) -> None:
    """Raise `InputError` that names the attribute `name`, unless `is_valid`."""
    if not is_valid:
        raise InputError(f"the attribute {name} is missing or inconsistent with the others")


def is_number(value: object) -> bool:
    """Return True if `value` is a real number."""
    return isinstance(value, Real)


def has_shape(array: object, *shape: int | None) -> bool:
    """Return True if `array` is a non-empty dense or sparse array of this shape.

    None in `shape` matches any length.
    """
    if not (isinstance(array, np.ndarray) or is_sparse(array)):
        return False
    if len(array.shape) != len(shape):
        return False
    return all(
        length > 0 and expected_length in (None, length)
        for length, expected_length in zip(array.shape, shape, strict=True)
    )


def is_finite_array(array: object, *shape: int | None) -> bool:
    """Return True if `array` satisfies `has_shape` and contains only finite floats."""
    if not has_shape(array, *shape):
        return False
    values = np.asarray(array.data if is_sparse(array) else array)
    return values.dtype.kind == "f" and bool(np.isfinite(values).all())
