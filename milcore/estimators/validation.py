"""Validation of the feature matrix, in `fit` and in prediction."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from milcore.data import Bags, FeaturesLike, as_bags, as_matrix, is_in_memory, make_points
from milcore.data.matrices import find_non_finite
from milcore.linalg import FloatArray, Points, is_sparse, to_dense
from milcore.utils import InputError

# From this mean bag size on, the bag means take little memory compared with the instances.
LARGE_BAG_SIZE = 50


def check_bags(estimator: BaseEstimator, X: FeaturesLike, reset: bool) -> Bags:
    """Convert `X` to `Bags`, and apply `check_columns` to its features."""
    bags = as_bags(X)
    if len(bags) == 0:
        raise InputError("there are no bags")
    # scikit-learn reads only the shape and the column names, so a placeholder is sufficient.
    if bags.feature_names is None:
        placeholder = SimpleNamespace(shape=bags.X.shape, ndim=2)
    else:
        import pandas as pd

        placeholder = pd.DataFrame(np.empty((1, bags.n_features)), columns=bags.feature_names)
    check_columns(estimator, placeholder, reset)
    return bags


def check_rows(estimator: BaseEstimator, X: Any, reset: bool) -> Bags:
    """Convert a 2-D array to bags of one instance each, and apply `check_columns` to it."""
    if isinstance(X, Bags):
        raise InputError(f"{type(estimator).__name__} takes a 2-D array of rows here, not bags")
    if _is_float_matrix(X) or not is_in_memory(X):
        X = as_matrix(X, "X")
        check_columns(estimator, X, reset)
    else:
        X = _validate_data(
            estimator,
            X,
            reset,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
        )
    feature_names = getattr(estimator, "feature_names_in_", None)
    return Bags(X, np.arange(X.shape[0] + 1), feature_names=feature_names)


def check_columns(estimator: BaseEstimator, X: Any, reset: bool) -> None:
    """Set `n_features_in_` and `feature_names_in_` if `reset`, or else check `X` against them."""
    if reset and not hasattr(X, "columns"):  # `validate_data` would take 5% of a small fit.
        estimator.n_features_in_ = X.shape[1]
        vars(estimator).pop("feature_names_in_", None)
    else:
        _validate_data(estimator, X, reset, skip_check_array=True)


def make_finite_points(bags: Bags, flat: bool = False) -> Points:
    """Apply `check_finite` to `bags`, and return their instances as `Points`."""
    points = make_points(bags.X)
    bag_means = None
    if bags.X.shape[0] >= LARGE_BAG_SIZE * len(bags) and not is_sparse(bags.X):
        with np.errstate(all="ignore"):  # `points` caches the means, from which solvers start.
            bag_means = to_dense(points.compute_bag_means(bags.offsets))
    check_finite(bags, flat, bag_means)
    return points


def check_finite(bags: Bags, flat: bool = False, sums: FloatArray | None = None) -> None:
    """Raise `InputError` with the location of the first NaN or infinity, if there is one.

    Args:
        flat: Whether the user passed rows, so that the location should name no bag.
        sums: Any sums or products that involve every entry. They propagate non-finite values, so
            if they are finite, no pass over the instances is needed.
    """
    if sums is not None and np.isfinite(np.vdot(sums, sums)):
        return
    entry = find_non_finite(bags.X)
    if entry is None:
        return
    if flat:
        location = f"row {entry.row}"
    else:
        bag_index = int(np.searchsorted(bags.offsets, entry.row, side="right")) - 1
        location = f"{bags.describe_bag(bag_index)}, row {entry.row - bags.offsets[bag_index]}"
    column_name = (bags.feature_names or range(bags.n_features))[entry.column]
    value = "NaN" if np.isnan(entry.value) else f"{entry.value:g}"
    raise InputError(f"{location}, column {column_name!r} is {value}; impute or remove that value")


def _is_float_matrix(X: object) -> bool:
    """Return True for a non-empty 2-D float array, which needs no conversion by scikit-learn."""
    if not (type(X) is np.ndarray or is_sparse(X)):
        return False
    return X.ndim == 2 and min(X.shape) > 0 and X.dtype.kind == "f"


def _validate_data(estimator: BaseEstimator, X: object, reset: bool, **options: object) -> Any:
    """Call scikit-learn's `validate_data`, and convert its `ValueError` to `InputError`."""
    expected_names = list(getattr(estimator, "feature_names_in_", ()))
    actual_names = getattr(X, "columns", ())
    try:
        return validate_data(estimator, X, reset=reset, **options)
    except ValueError as error:
        message = str(error)
        if list(actual_names) != expected_names and set(actual_names) == set(expected_names):
            name_pairs = zip(actual_names, expected_names, strict=False)
            actual, expected = next(pair for pair in name_pairs if pair[0] != pair[1])
            message += f"Found {actual!r} where fit had {expected!r}."
        raise InputError(message) from None
