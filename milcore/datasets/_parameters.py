"""Validation and conversion of the parameters that the generators have in common."""

from numbers import Integral, Real
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray
from milcore.utils import InputError

RandomStateLike: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def make_rng(random_state: RandomStateLike, stream_name: str) -> np.random.Generator:
    """Return a generator that depends on both `random_state` and `stream_name`.

    Separate streams keep generators that receive the same seed independent. Otherwise the
    complementary labels would be correlated with the true classes.
    """
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    try:
        seed = np.random.default_rng(random_state).integers(2**63)
    except (TypeError, ValueError):
        raise InputError(
            "random_state must be a non-negative integer, a generator or None, "
            f"not {random_state!r}"
        ) from None
    return np.random.default_rng([int(seed), *stream_name.encode()])


def check_counts(**counts: object) -> None:
    """Raise `InputError` unless each keyword argument is a positive integer."""
    for name, count in counts.items():
        if not (isinstance(count, Integral) and int(count) >= 1):
            raise InputError(f"{name} must be a positive integer, not {count!r}")


def check_fractions(**fractions: object) -> None:
    """Raise `InputError` unless each keyword argument is a number in [0, 1]."""
    for name, fraction in fractions.items():
        if not (isinstance(fraction, Real) and 0 <= float(fraction) <= 1):
            raise InputError(f"{name} must be between 0 and 1, not {fraction!r}")


def resolve_vector(value: ArrayLike, n_features: int, name: str) -> FloatArray:
    """Return the parameter `name` as a vector of shape (n_features,).

    A scalar is the norm of a vector whose direction depends only on `n_features`.
    """
    array = np.asarray(value)
    is_finite = array.dtype.kind in "iuf" and np.isfinite(array).all()
    if not is_finite or array.shape not in ((), (n_features,)):
        raise InputError(f"{name} must be a norm or {n_features} finite numbers, not {value!r}")
    if array.ndim == 1:
        return array.astype(float)
    direction = make_rng(0, "direction").standard_normal(n_features)
    return np.asarray(array * direction / np.linalg.norm(direction))
