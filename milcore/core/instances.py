"""Lazy instances: sparse linear combinations of rows, whose feature vectors are never built."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray, IntArray, SparseMatrix, make_csr
from milcore.utils import InputError


@dataclass(frozen=True, eq=False)
class Instances:
    """An array of lazy feature vectors, each a short sum of terms c * e_j(x_r).

    Create them with `embed`. They support `+`, `-` and `*`, and broadcast like NumPy arrays.

    Attributes:
        terms: The (rows r, blocks j, coefficients c) of each term, as broadcastable arrays.
    """

    terms: tuple[tuple[IntArray, IntArray, FloatArray], ...]
    __array_ufunc__ = None  # Makes NumPy defer `array * instances` to __rmul__.

    def __add__(self, other: "Instances") -> "Instances":
        return Instances(self.terms + other.terms)

    def __sub__(self, other: "Instances") -> "Instances":
        return self + other * -1

    def __mul__(self, factor: ArrayLike) -> "Instances":
        factors = np.asarray(factor)
        return Instances(
            tuple(
                (rows, blocks, coefficients * factors) for rows, blocks, coefficients in self.terms
            )
        )

    __rmul__ = __mul__

    @property
    def shape(self) -> tuple[int, ...]:
        """The broadcast shape of the terms."""
        return np.broadcast_shapes(*(array.shape for term in self.terms for array in term))

    def to_instance_map(self, n_rows: int, n_blocks: int) -> SparseMatrix:
        """Return the sparse map from the flattened (n_rows, n_blocks) scores to instance scores.

        It has shape (n_instances, n_rows * n_blocks), with the instances in row-major order.
        """
        shape = self.shape
        term_count = len(self.terms)
        entry_count = math.prod(shape) * term_count
        fits_int32 = max(entry_count, n_rows * n_blocks) < 2**31
        index_dtype: type[np.int32 | np.int64] = np.int32 if fits_int32 else np.int64
        columns = np.empty((*shape, term_count), index_dtype)
        data = np.empty((*shape, term_count))
        for term_index, (rows, blocks, coefficients) in enumerate(self.terms):
            _check_index_range("row", rows, n_rows)
            _check_index_range("block", blocks, n_blocks)
            columns[..., term_index] = rows * np.int64(n_blocks) + blocks
            data[..., term_index] = coefficients
        indptr: IntArray = np.arange(0, entry_count + 1, term_count, dtype=index_dtype)
        return make_csr(data.ravel(), columns.ravel(), indptr, n_rows * n_blocks)


def embed(rows: ArrayLike, blocks: ArrayLike = 0) -> Instances:
    """Return the lazy feature vectors e_j(x_r), whose scores are `W[j] @ X[r]`.

    The index arrays `rows` (r) and `blocks` (j) broadcast against each other.
    """
    return Instances(((np.asarray(rows), np.asarray(blocks), np.ones(())),))


def _check_index_range(axis_name: str, indices: IntArray, length: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < length:
        raise InputError(
            f"{axis_name} indices of instances must be between 0 and {length - 1}, but range from "
            f"{indices.min()} to {indices.max()}"
        )
