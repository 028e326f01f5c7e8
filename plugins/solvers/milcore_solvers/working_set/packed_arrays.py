"""The rows and instances of a working set as flat arrays, and compiled operations on them.

A `state` has the shape (n_blocks, n_columns + 1), with the intercept weight last. It stores
weights, except with a Gram matrix, where it stores the scores of the rows.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from milcore.linalg import FloatArray, IntArray, Matrix, is_sparse
from milcore_solvers._jit import jit_inline

# Unsigned indices let Numba omit its check for a negative index.
UnsignedIndex: TypeAlias = np.uint64
ONE = np.uint64(1)  # Adding the signed literal 1 to an unsigned index would change its type.


class PackedRows(NamedTuple):
    """Dense rows, CSR rows or the rows of a Gram matrix, as one type for one compiled loop."""

    is_gram: bool
    data: FloatArray  # (n_values,)
    indices: NDArray[np.uint32]  # (n_values,) column indices; empty for dense rows
    indptr: NDArray[np.uint64]  # (n_rows + 1,)
    squared_norms: FloatArray  # (n_rows,) a cache; -1 until computed


class PackedInstances(NamedTuple):
    """Instances as sums of terms, each a coefficient times a slot.

    A slot is a (row, block) pair. Each group lists its distinct slots once, so that instances
    with a common slot need only one dot product.
    """

    group_offsets: IntArray  # (n_groups + 1,) into the instances
    term_offsets: NDArray[np.uint64]  # (n_instances + 1,) into the terms
    term_slots: NDArray[np.uint32]  # (n_terms,) relative to the group's first slot
    term_coefficients: FloatArray  # (n_terms,)
    slot_offsets: NDArray[np.uint64]  # (n_groups + 1,) into the slots
    # These are allocated for n_terms slots, which is an upper bound.
    slot_rows: NDArray[np.uint32]
    slot_blocks: NDArray[np.uint32]
    slot_constants: FloatArray  # the intercept feature
    slot_buffer: FloatArray  # scratch space for the slots of one group


def pack_rows(matrix: Matrix, is_gram: bool = False) -> PackedRows:
    """Wrap `matrix`. It is copied only if it is not contiguous float32 or float64."""
    dtype: type[np.floating] = (
        np.float32 if matrix.dtype in (np.float32, np.float16) else np.float64
    )
    if is_sparse(matrix):
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        data = matrix.data
        indices = matrix.indices
        indptr = matrix.indptr
    else:
        data = matrix
        indices = np.empty(0, np.int32)
        indptr = np.arange(len(matrix) + 1) * matrix.shape[1]
    data = np.ascontiguousarray(data, dtype).reshape(-1)
    column_indices = np.ascontiguousarray(indices, np.int32).view(np.uint32)
    # Numba would otherwise compile separately for read-only and for writable input.
    data.flags.writeable = False
    column_indices.flags.writeable = False
    squared_norms = np.full(matrix.shape[0], -1.0)
    return PackedRows(is_gram, data, column_indices, indptr.astype(np.uint64), squared_norms)


@jit_inline
def score_row(
    rows: PackedRows, row: UnsignedIndex, constant: float, block_state: FloatArray
) -> float:
    """Return the score of a row with the intercept feature `constant`, in one block."""
    total: float = constant * block_state[len(block_state) - 1]
    start = rows.indptr[row]
    end = rows.indptr[row + ONE]
    if rows.is_gram:
        total += block_state[row]
    elif len(rows.indices):
        for i in range(start, end):
            total += rows.data[i] * block_state[rows.indices[i]]
    else:
        for i in range(end - start):
            total += rows.data[start + i] * block_state[i]
    return total


@jit_inline
def add_row(
    rows: PackedRows, row: UnsignedIndex, constant: float, factor: float, block_state: FloatArray
) -> None:
    """Add `factor` times a row with the intercept feature `constant` to `block_state`."""
    block_state[len(block_state) - 1] += factor * constant
    start = rows.indptr[row]
    end = rows.indptr[row + ONE]
    if len(rows.indices):
        for i in range(start, end):
            block_state[rows.indices[i]] += factor * rows.data[i]
    else:
        for i in range(end - start):
            block_state[i] += factor * rows.data[start + i]


@jit_inline
def dot_rows(rows: PackedRows, left_row: UnsignedIndex, right_row: UnsignedIndex) -> float:
    """Return the inner product of two rows, without the intercept feature."""
    if left_row == right_row and rows.squared_norms[left_row] >= 0:
        cached_norm: float = rows.squared_norms[left_row]
        return cached_norm
    left = rows.indptr[left_row]
    right = rows.indptr[right_row]
    total = 0.0
    if rows.is_gram:
        total += rows.data[left + right_row]
    elif left_row == right_row or not len(rows.indices):
        for i in range(rows.indptr[left_row + ONE] - left):
            total += np.float64(rows.data[left + i]) * rows.data[right + i]
    else:  # Merge the two sorted lists of column indices.
        while left < rows.indptr[left_row + ONE] and right < rows.indptr[right_row + ONE]:
            left_column = rows.indices[left]
            right_column = rows.indices[right]
            if left_column == right_column:
                total += np.float64(rows.data[left]) * rows.data[right]
            left += np.uint64(left_column <= right_column)
            right += np.uint64(right_column <= left_column)
    if left_row == right_row:
        rows.squared_norms[left_row] = total
    return total


@jit_inline
def score_group(
    instances: PackedInstances,
    rows: PackedRows,
    state: FloatArray,
    group: UnsignedIndex,
    out: FloatArray,
) -> None:
    """Set `out[j]` to <state, z_j> for each instance j of `group`."""
    first_slot = instances.slot_offsets[group]
    slot_scores = instances.slot_buffer
    for slot in range(first_slot, instances.slot_offsets[group + ONE]):
        slot_scores[slot - first_slot] = score_row(
            rows,
            instances.slot_rows[slot],
            instances.slot_constants[slot],
            state[instances.slot_blocks[slot]],
        )
    start = np.uint64(instances.group_offsets[group])
    end = np.uint64(instances.group_offsets[group + ONE])
    for j in range(start, end):
        total = 0.0
        term = instances.term_offsets[j]
        while term < instances.term_offsets[j + ONE]:
            total += instances.term_coefficients[term] * slot_scores[instances.term_slots[term]]
            term += ONE
        out[j] = total


@jit_inline
def add_instance(
    instances: PackedInstances,
    rows: PackedRows,
    group: int,
    instance: int,
    factor: float,
    state: FloatArray,
) -> None:
    """Add `factor` times an instance of `group` to `state`."""
    for term in range(instances.term_offsets[instance], instances.term_offsets[instance + 1]):
        slot = instances.slot_offsets[group] + instances.term_slots[term]
        add_row(
            rows,
            instances.slot_rows[slot],
            instances.slot_constants[slot],
            factor * instances.term_coefficients[term],
            state[instances.slot_blocks[slot]],
        )
