"""Operations on the segments of a ragged array.

A ragged array is a flat array with `offsets` of shape (n_segments + 1,). Segment i is
`values[offsets[i]:offsets[i + 1]]`.
"""

from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from milcore.linalg.sparse import make_csr
from milcore.linalg.types import FloatArray, IntArray, SparseMatrix

ScalarT = TypeVar("ScalarT", bound=np.generic)


class SegmentPooling(Protocol):
    """A function that reduces each segment to one value, such as `milcore.core.Pooling`."""

    def __call__(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        """Return one row per segment of `values`."""

    def restricted(self, segments: IntArray) -> "SegmentPooling":
        """Return the pooling for a subset of the segments."""


def offsets_of(sizes: ArrayLike) -> IntArray:
    """Return the offsets, of shape (n_segments + 1,), of consecutive segments of these `sizes`."""
    offsets = np.zeros(np.size(sizes) + 1, np.int64)
    offsets[1:] = sizes
    return np.add.accumulate(offsets, out=offsets)


def spread(values: NDArray[ScalarT], offsets: IntArray) -> NDArray[ScalarT]:
    """Repeat `values[i]` for every element of segment i. The result has `offsets[-1]` rows."""
    sizes = np.subtract(offsets[1:], offsets[:-1])
    return np.asarray(values).repeat(sizes, axis=0)


def gather(offsets: IntArray, segments: IntArray) -> tuple[IntArray, IntArray]:
    """Select `segments`, which may repeat, from a ragged array.

    Returns:
        The indices of the selected elements in the flat array, and the offsets of the selection.
    """
    starts = offsets[segments]
    new_offsets = offsets_of(offsets[segments + 1] - starts)
    indices = np.arange(new_offsets[-1]) + spread(starts - new_offsets[:-1], new_offsets)
    return indices, new_offsets


def sum_segments(values: FloatArray, offsets: IntArray) -> FloatArray:
    """Return the sum of each segment, of shape (n_segments,). No segment may be empty."""
    return np.asarray(np.add.reduceat(values, offsets[:-1]))


def segment_argmax(values: NDArray[np.number[Any]], offsets: IntArray) -> IntArray:
    """Return the index in `values` of each segment's first maximum, of shape (n_segments,)."""
    maxima = np.maximum.reduceat(values, offsets[:-1])
    candidates = np.flatnonzero(values == spread(maxima, offsets))
    return candidates[np.searchsorted(candidates, offsets[:-1])]


def rank_within_segments(values: FloatArray, offsets: IntArray) -> IntArray:
    """Return the descending rank of each value in its segment, from 0. Ties keep their order."""
    order = np.argsort(-values, kind="stable")
    segment_indices = spread(np.arange(len(offsets) - 1), offsets)
    order = order[np.argsort(segment_indices[order], kind="stable")]
    ranks = np.empty(len(values), dtype=np.int64)
    ranks[order] = np.arange(len(values)) - spread(offsets[:-1], offsets)
    return ranks


def make_mean_weights(offsets: IntArray) -> FloatArray:
    """Return 1 / (segment size) for every element, so that weighted segment sums are means."""
    return spread(1 / np.diff(offsets), offsets)


def make_segment_sum_matrix(weights: FloatArray, offsets: IntArray) -> SparseMatrix:
    """Return the CSR matrix of shape (n_segments, n_elements) that computes weighted sums."""
    columns = np.flatnonzero(weights)
    indptr = np.searchsorted(columns, offsets)
    return make_csr(weights[columns], columns, indptr, len(weights))
