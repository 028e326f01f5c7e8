"""Validation of per-instance arrays, such as marks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from milcore.data.ids import ExampleDescriber
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.utils import InputError


def validate_instance_extras(
    instance_extras: Mapping[str, ArrayLike | None],
    offsets: IntArray,
    describe_bag: ExampleDescriber,
) -> dict[str, FloatArray]:
    """Convert each extra to a flat array of length n_instances, and drop those that are None.

    An extra may be one flat array, or a sequence with one array per bag.
    """
    flat_extras = {
        name: _flatten_extra(name, values, offsets, describe_bag)
        for name, values in instance_extras.items()
        if values is not None
    }
    if "marks" in flat_extras:
        flat_extras["marks"] = _validate_marks(flat_extras["marks"], offsets, describe_bag)
    return flat_extras


def _flatten_extra(
    name: str, values: Any, offsets: IntArray, describe_bag: ExampleDescriber
) -> AnyArray:
    sizes = np.diff(offsets)
    n_bags = len(sizes)
    n_instances = offsets[-1]
    if not hasattr(values, "__len__"):
        raise InputError(f"{name} must be an array with one entry per instance, not {values!r}")
    if len(values) == n_bags and any(map(np.ndim, values)):
        if name == "marks":  # None stands for a bag without marks.
            values = [
                np.full(size, np.nan) if bag_marks is None else bag_marks
                for bag_marks, size in zip(values, sizes, strict=False)
            ]
        bag_arrays = [np.atleast_1d(bag_values) for bag_values in values]
        mismatched_bags = np.flatnonzero([len(array) for array in bag_arrays] != sizes)
        if not len(mismatched_bags):
            return np.concatenate(bag_arrays)
        # If every bag has one instance, `values` is a 2-D array with one row per instance.
        if n_bags < n_instances:
            index = int(mismatched_bags[0])
            raise InputError(
                f"{describe_bag(index)} has {sizes[index]} instances, "
                f"but {len(bag_arrays[index])} {name}"
            )
    if len(values) != n_instances:
        raise InputError(
            f"{name} has {len(values)} entries, for {n_instances} instances in {n_bags} bags; "
            "pass one entry per instance, or one array per bag"
        )
    return np.asarray(values)


def _validate_marks(
    values: AnyArray, offsets: IntArray, describe_bag: ExampleDescriber
) -> FloatArray:
    """Return the marks as floats (1, 0 or NaN), shape (n_instances,)."""
    if values.shape[1:] not in ((), (1,)):
        raise InputError(f"marks must be one number per instance, but has the shape {values.shape}")
    import pandas as pd

    values = values.ravel()
    marked_rows = np.flatnonzero(~pd.isna(values))
    marked_values = values[marked_rows]
    invalid_rows = marked_rows[(marked_values != 0) & (marked_values != 1)]
    if len(invalid_rows):
        bag_index = int(np.searchsorted(offsets, invalid_rows[0], side="right")) - 1
        invalid_value = values[invalid_rows[:1]].tolist()[0]
        raise InputError(
            f"{describe_bag(bag_index)} has the mark {invalid_value!r}; a mark must be 1 for a "
            "witness, 0 for any other instance, or NaN if unknown"
        )
    marks = np.full(len(values), np.nan)
    marks[marked_rows] = marked_values
    return marks
