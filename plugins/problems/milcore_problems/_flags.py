"""Converts a boolean extra array to the sign g of a margin."""

import numpy as np

from milcore.core import Sample
from milcore.linalg import FloatArray
from milcore.utils import InputError


def read_flag_signs(sample: Sample, name: str, default: bool) -> FloatArray:
    """Return +1 where `sample.extras[name]` is true and -1 elsewhere, of shape (n_examples,)."""
    flags = sample.extras.get(name, np.full(len(sample), default))
    if flags.ndim != 1:
        raise InputError(f"{name} must have one value per example, not the shape {flags.shape}")
    invalid_indices = np.flatnonzero((flags != 0) & (flags != 1))
    if len(invalid_indices):
        index = invalid_indices[0]
        raise InputError(f"{name} must be true or false; entry {index} is {flags[index]}")
    return np.where(flags == 1, 1.0, -1.0)
