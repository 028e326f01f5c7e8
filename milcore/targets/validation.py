"""Validation of labels, weights and other arrays that have one entry per example."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from milcore.core import Target, problems
from milcore.data import as_label_array
from milcore.data.censoring import check_event_column
from milcore.linalg import AnyArray, FloatArray, IntArray, to_dense
from milcore.utils import InputError, Option

UNLABELED = -1  # The code of a missing label: NaN or None.
UNKNOWN = -2  # The code of a label that is not among the classes.

_EVENT_CODES = (0, 1, 2)  # R's survival package also codes censoring and events as 1 and 2.
_MIN_COMPLETE_PAIR_FRACTION = 0.9  # An event and its time are nearly always recorded together.

_ESTIMATOR_NAMES = {
    Target.NUMBER: "MILRegressor",
    Target.SHARE: "ProportionClassifier",
    Target.GRADE: "MILOrdinalClassifier",
}


@dataclass(frozen=True)
class _EstimatorOption(Option):
    """An option that is printed as an estimator's name in Python, and as `--problem` in the CLI."""

    estimator_name: str = ""

    def __str__(self) -> str:
        return self.estimator_name


def make_estimator_option(target: Target) -> Option:
    """Return the message argument that names the estimator or problem for `target`."""
    problem_name = next(name for name, problem in problems().items() if problem.target == target)
    return _EstimatorOption("problem", problem_name, estimator_name=_ESTIMATOR_NAMES[target])


def validate_targets(y: Any, example_count: int, example_type: str, name: str = "y") -> AnyArray:
    """Return `y` as a dense array with `example_count` rows. A pandas index is ignored.

    Args:
        example_type: "bag", "row" or "set", for error messages.
        name: The parameter name, for error messages.
    """
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    if isinstance(y, Iterator | Set | Mapping) and not sparse.issparse(y):
        raise InputError(
            f"{name} is a {type(y).__name__}; pass a list or an array, in the order of the "
            f"{example_type}s"
        )
    check_event_column(y)
    try:
        array = to_dense(y) if sparse.issparse(y) else as_label_array(y)
    except ValueError:
        raise InputError(f"the entries of {name} differ in length") from None
    if array.ndim == 0 or len(array) != example_count:
        entry_count = len(array) if array.ndim else 1
        raise InputError(f"{name} has {entry_count} entries, for {example_count} {example_type}s")
    return array


def validate_vector(y: AnyArray) -> AnyArray:
    """Return `y` with shape (n,). A single column is flattened with scikit-learn's warning."""
    if has_event_time_pairs(y):
        raise InputError(
            "y contains pairs, but one value per example is expected; for (event, time) pairs, "
            "use MILSurvival"
        )
    if y.shape[1:] == (1,):
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected; use y.ravel()"
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        return y[:, 0]
    if y.ndim != 1:
        raise InputError(
            f"y should be a 1d array with one label per example, but it has the shape {y.shape}"
        )
    return y


def validate_numbers(
    values: AnyArray, describe_example: Callable[[int], str], value_name: str
) -> FloatArray:
    """Return 1-D `values` as finite floats, or raise `InputError` for the first invalid one."""
    import pandas as pd

    numbers = np.asarray(pd.to_numeric(values, errors="coerce"), dtype=float)
    if values.dtype.kind in "mM":
        raise InputError(
            f"each {value_name} must be a number, not a {values.dtype}; convert it to a number "
            "of days, for example"
        )
    invalid_indices = np.flatnonzero(~np.isfinite(numbers))
    if len(invalid_indices) > 0:
        invalid_value = values[invalid_indices[:1]].tolist()[0]
        raise InputError(
            f"{describe_example(invalid_indices[0])} has {invalid_value!r} as its {value_name}, "
            "which must be a number"
        )
    return numbers


def validate_sample_weight(
    sample_weight: Any,
    example_count: int,
    example_type: str,
    describe_example: Callable[[int], str],
) -> FloatArray:
    """Return finite, non-negative weights of shape (example_count,). None gives ones."""
    if sample_weight is None:
        return np.ones(example_count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(example_count, sample_weight)
    weights = validate_targets(sample_weight, example_count, example_type, "sample_weight")
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise InputError(
            f"sample_weight must be a 1-D array of numbers, one per {example_type}, but it has "
            f"the shape {weights.shape} and the dtype {weights.dtype}"
        )
    invalid_indices = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(invalid_indices) > 0:
        index = invalid_indices[0]
        raise InputError(
            f"{describe_example(index)} has the weight {weights[index]}; sample_weight must be "
            "finite and not negative"
        )
    if not weights.any():
        raise InputError("every sample weight is zero")
    return weights.astype(np.float64)


def has_event_time_pairs(y: AnyArray) -> bool:
    """Return True if `y` has records, tuples, or event indicators beside a continuous column.

    Two outcomes of which one is often missing are not pairs, whatever their values.
    """
    import pandas as pd

    if y.dtype.names or (y.ndim == 1 and y.dtype == object and isinstance(y[0], tuple | list)):
        return True
    if y.shape[1:] != (2,):
        return False
    is_observed = ~pd.isna(y)
    if is_observed.all(axis=1).sum() < _MIN_COMPLETE_PAIR_FRACTION * is_observed.any(axis=1).sum():
        return False
    value_sets = [set(column[~pd.isna(column)].tolist()) for column in y.T]
    events, times = sorted(value_sets, key=len)
    has_event_codes = all(isinstance(event, str) or event in _EVENT_CODES for event in events)
    return has_event_codes and len(events) <= 2 and len(times) > 3


def has_multiple_outputs(y: object) -> bool:
    """Return True if `y` is a matrix with several columns that are not (event, time) pairs."""
    try:
        array = np.asarray(y)
    except ValueError:  # The entries differ in length, which `fit` reports.
        return False
    return array.ndim == 2 and array.shape[1] > 1 and not has_event_time_pairs(array)


def encode_missing_patterns(y: AnyArray) -> IntArray:
    """Return a code for each row's set of missing columns, so that folds can be stratified."""
    import pandas as pd

    return np.asarray(np.unique(pd.isna(y), axis=0, return_inverse=True)[1].ravel())


def find_label_indices(values: AnyArray, classes: AnyArray) -> IntArray:
    """Return each value's index in `classes`, or else `UNKNOWN`, or `UNLABELED` if missing."""
    if values.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
        order = np.argsort(classes)
        insertion_points = np.searchsorted(classes[order], values)
        candidates = order[np.minimum(insertion_points, len(classes) - 1)]
        fallback_codes = np.where(np.isnan(values), UNLABELED, UNKNOWN)
        return np.where(classes[candidates] == values, candidates, fallback_codes)
    import pandas as pd

    index_by_label = {label: index for index, label in enumerate(classes.tolist())}
    value_codes, distinct_values = pd.factorize(values)
    indices = [index_by_label.get(label, UNKNOWN) for label in distinct_values.tolist()]
    # `factorize` gives a missing value the code -1, which selects the last entry.
    return np.asarray(np.array([*indices, UNLABELED])[value_codes])
