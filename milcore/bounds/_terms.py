"""The closed-form terms that all bounds have in common, and validation of their parameters."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray
from milcore.utils import InputError

# The grid of norms has this many points between r and 2 r, so rounding up adds at most 19%.
_GRID_POINTS_PER_DOUBLING = 4
_MIN_NORM = 1e-12  # Keeps the logarithm of a zero norm finite.


def compute_confidence_term(sample_count: FloatArray | float, delta: float) -> FloatArray:
    """Return 3 sqrt(log(2 / delta) / (2 n)) for `n = sample_count`."""
    return np.asarray(3 * np.sqrt(np.log(2 / delta) / (2 * sample_count)))


def compute_published_rate(
    sample_count: FloatArray | float,
    bag_size: FloatArray | float,
    lipschitz_constant: float,
    value_range: FloatArray | float,
) -> FloatArray:
    """Return the rate of Suehiro and Takimoto for the Rademacher complexity.

    Args:
        sample_count: The number of examples.
        bag_size: The mean number of instances per bag.
        lipschitz_constant: That of the outer loss f1.
        value_range: An upper bound on the variation of the inner loss f2.
    """
    scaled_count = lipschitz_constant**2 * sample_count
    log_factors = np.log(scaled_count * sample_count * bag_size) * np.log(scaled_count)
    return np.asarray(log_factors * lipschitz_constant * value_range / np.sqrt(sample_count))


def round_norm_to_grid(norm: float, delta: float) -> tuple[float, float]:
    """Round `norm` up to a geometric grid, for a union bound over the grid.

    Returns:
        The rounded norm and its failure probability. These probabilities sum to `delta`.
    """
    grid_index = int(np.ceil(_GRID_POINTS_PER_DOUBLING * np.log2(max(norm, _MIN_NORM))))
    rounded_norm = 2 ** (grid_index / _GRID_POINTS_PER_DOUBLING)
    # The sum of 1 / ((|j| + 1) (|j| + 2)) over all integers j is 1.5.
    return rounded_norm, delta / (1.5 * (abs(grid_index) + 1) * (abs(grid_index) + 2))


def check_delta(delta: object) -> None:
    """Raise `InputError` unless 0 < delta < 1."""
    if not (isinstance(delta, Real) and 0 < float(delta) < 1):
        raise InputError(f"delta must be a probability between 0 and 1, not {delta!r}")


def validate_numbers(value: ArrayLike, name: str, min_value: int) -> FloatArray:
    """Return the parameter `name` as floats, which must be finite and at least `min_value`."""
    values = np.asarray(value)
    if values.dtype.kind not in "iuf" or not np.all(np.isfinite(values) & (values >= min_value)):
        raise InputError(f"{name} must be finite and at least {min_value}, not {value!r}")
    return values.astype(float)
