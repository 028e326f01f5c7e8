"""`Points` backed by a Dask array: each pass over the rows runs on the workers.

A fit on large bags transfers only weights, selected rows and per-bag results. The logger
"milcore.dask" records every operation at the DEBUG level. The arguments of a record are the
operation's name, the bytes sent and the bytes received.
"""

import logging
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle
import dask
import numpy as np
from scipy import sparse

from milcore.linalg import (
    ArrayPoints,
    FloatArray,
    IntArray,
    Matrix,
    Points,
    is_sparse,
    iter_bag_chunks,
    offsets_of,
    stack_rows,
    to_dense,
)

if TYPE_CHECKING:
    import dask.array
    from dask.delayed import Delayed

T = TypeVar("T")
_logger = logging.getLogger("milcore.dask")


class DaskPoints(Points):
    """The rows of a Dask array.

    Tasks are pure functions of a chunk, so the scheduler can rerun those of a lost worker.
    """

    def __init__(self, X: "dask.array.Array") -> None:
        X = X.rechunk({1: -1})
        self.shape = X.shape
        self._chunks = X.to_delayed().ravel()
        chunk_bounds = pairwise(offsets_of(X.chunks[0]).tolist())
        # The rows of each non-empty chunk, by chunk index.
        self._row_ranges = {
            chunk_index: slice(start, stop)
            for chunk_index, (start, stop) in enumerate(chunk_bounds)
            if stop > start
        }

    def _map_chunks(
        self, name: str, task: Callable[..., T], arguments: Mapping[int, object]
    ) -> list[T]:
        """Return `task(chunk, argument)` for each chunk index and argument in `arguments`."""
        tasks = [
            dask.delayed(task)(self._chunks[chunk_index], argument)
            for chunk_index, argument in arguments.items()
        ]
        return _run_tasks(name, tasks, list(arguments.values()))

    def map_bag_chunks(self, task: Callable[..., T], offsets: IntArray, *arrays: Any) -> list[T]:
        # A bag that spans several Dask chunks gets a separate task, so no other bag is copied.
        row_ranges = list(self._row_ranges.items())
        chunk_starts = np.array([rows.start for _, rows in row_ranges])
        bag_starts = offsets[np.searchsorted(offsets, chunk_starts, side="right") - 1]
        boundaries = np.r_[chunk_starts, bag_starts]
        tasks = []
        payloads = []
        for start, stop, arguments in iter_bag_chunks(offsets, boundaries, arrays):
            first, last = np.searchsorted(chunk_starts, [start + 1, stop])
            overlapping_ranges = row_ranges[first - 1 : last]
            row_slices = [
                slice(max(0, start - rows.start), stop - rows.start)
                for _, rows in overlapping_ranges
            ]
            payload = partial(_apply_to_bags, task, arguments, row_slices)
            delayed_task = dask.delayed(payload, name=f"per_bag-{uuid.uuid4().hex}")
            tasks.append(delayed_task(*(self._chunks[index] for index, _ in overlapping_ranges)))
            payloads.append(payload)
        return [result for results in _run_tasks("per_bag", tasks, payloads) for result in results]

    def map_score_chunks(
        self, W: FloatArray, task: Callable[..., T], offsets: IntArray, *arrays: Any
    ) -> list[T]:
        if np.ndim(self.constant):
            return super().map_score_chunks(W, task, offsets, *arrays)
        score_task = partial(_apply_to_scores, task, W, float(self.constant))
        return self.map_bag_chunks(score_task, offsets, *arrays)

    def compute_inner_products(self, V: FloatArray) -> FloatArray:
        arguments = dict.fromkeys(self._row_ranges, V)
        return np.concatenate(self._map_chunks("scores", _compute_inner_products, arguments))

    def compute_weighted_sums(self, A: Matrix) -> Matrix:
        A = sparse.csc_array(A) if is_sparse(A) else A
        # Each chunk receives only the rows of A that have a nonzero weight in that chunk.
        nonzero_rows = []
        weights = {}
        for chunk_index, row_range in self._row_ranges.items():
            chunk_weights = A[:, row_range].tocsr() if is_sparse(A) else A[:, row_range]
            rows = np.flatnonzero(abs(chunk_weights).sum(axis=1))
            if len(rows):
                nonzero_rows.append(rows)
                weights[chunk_index] = chunk_weights[rows]
        chunk_sums = self._map_chunks("sums", _compute_weighted_sums, weights)
        total = np.zeros((A.shape[0], self.shape[1]))
        for rows, sums in zip(nonzero_rows, chunk_sums, strict=True):
            total[rows] += sums
        return total

    def get_rows(self, indices: IntArray) -> Matrix:
        local_indices = {}
        for chunk_index, row_range in self._row_ranges.items():
            first, last = np.searchsorted(indices, (row_range.start, row_range.stop))
            if last > first:
                local_indices[chunk_index] = indices[first:last] - row_range.start
        blocks = self._map_chunks("rows", _get_rows, local_indices)
        return np.concatenate(blocks) if blocks else np.empty((0, self.shape[1]))

    def compute_squared_row_norms(self) -> FloatArray:
        arguments = dict.fromkeys(self._row_ranges)
        return np.concatenate(self._map_chunks("norms", _compute_squared_row_norms, arguments))


def _compute_inner_products(chunk: Matrix, V: FloatArray) -> FloatArray:
    return ArrayPoints(chunk).compute_inner_products(V)


def _compute_weighted_sums(chunk: Matrix, A: Matrix) -> FloatArray:
    return to_dense(ArrayPoints(chunk).compute_weighted_sums(A))


def _get_rows(chunk: Matrix, indices: IntArray) -> FloatArray:
    return to_dense(chunk[indices])


def _compute_squared_row_norms(chunk: Matrix, _: None) -> FloatArray:
    return ArrayPoints(chunk).compute_squared_row_norms()


def _apply_to_bags(
    task: Callable[..., T], arguments: list[Any], row_slices: list[slice], *chunks: Matrix
) -> list[T]:
    blocks = [chunk[rows] for chunk, rows in zip(chunks, row_slices, strict=True)]
    rows = blocks[0] if len(blocks) == 1 else stack_rows(blocks)
    return _make_chunk_points(rows).map_bag_chunks(task, *arguments)


def _apply_to_scores(
    task: Callable[..., T], W: FloatArray, constant: float, rows: Matrix, *arguments: object
) -> T:
    return task(_make_chunk_points(rows).with_constant(constant).scores(W), *arguments)


def _make_chunk_points(rows: Matrix) -> Points:
    """Wrap rows without upcasting float32: even a small chunk belongs to a large array."""
    return ArrayPoints(rows, max_upcast_values=0)


def _run_tasks(name: str, tasks: list["Delayed"], payloads: Sequence[object]) -> list[Any]:
    """Compute `tasks`, and log the pickled sizes of `payloads` and of the results."""
    with warnings.catch_warnings():  # One weight per row is large, but has to be sent.
        warnings.filterwarnings("ignore", "Sending large graph")
        results = list(dask.compute(*tasks))
    if _logger.isEnabledFor(logging.DEBUG):
        bytes_sent = sum(len(cloudpickle.dumps(payload)) for payload in payloads)
        bytes_received = sum(len(cloudpickle.dumps(result)) for result in results)
        _logger.debug("%s: %d bytes sent, %d received", name, bytes_sent, bytes_received)
    return results
