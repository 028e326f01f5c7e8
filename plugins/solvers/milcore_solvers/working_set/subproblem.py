"""Selection of the working set: a few instances from each group that is not yet optimal."""

from typing import NamedTuple

import numpy as np

from milcore.core import ConvexForm
from milcore.linalg import ArrayPoints, BoolArray, FloatArray, IntArray, stack_rows
from milcore_solvers._jit import jit_cached
from milcore_solvers._linalg import split_map_by_block
from milcore_solvers.working_set.duality import (
    GroupLayout,
    concatenate_margins,
    make_group_layout,
)
from milcore_solvers.working_set.packed_arrays import ONE, PackedInstances

# In a group with more slots, a duplicate slot costs less than the search that would avoid it.
MAX_SEARCHED_SLOTS = 256


class Subproblem(NamedTuple):
    """The dual problem restricted to a working set, with all other duals fixed."""

    instance_indices: IntArray  # into the instances of the full problem
    row_indices: IntArray  # into `form.points`: the rows that those instances use
    layout: GroupLayout
    instances: PackedInstances  # Its `slot_rows` index into `row_indices`.


class SubproblemBuilder:
    """Builds subproblems of one convex form.

    Attributes:
        max_rows: The target limit on the number of rows in a working set.
        layout: The groups of all families.
        margins: Shape (n_instances,).
        instance_map: The stacked instance maps of all families.
        has_intercept: Shape (n_instances,).
    """

    def __init__(self, form: ConvexForm, max_rows: int) -> None:
        self.form = form
        self.max_rows = max_rows
        self.layout = make_group_layout(form)
        self.margins = concatenate_margins(form)
        maps = [family.instance_map for family in form.families]
        self.instance_map = maps[0] if len(maps) == 1 else stack_rows(maps)
        self.has_intercept = np.repeat(
            [family.intercept for family in form.families],
            [family_map.shape[0] for family_map in maps],
        )
        fits_int32 = max(self.instance_map.nnz, self.instance_map.shape[1]) < 2**31
        index_dtype: type[np.integer] = np.int32 if fits_int32 else np.int64
        self._indptr = np.asarray(self.instance_map.indptr, index_dtype)
        self._source_arrays = (
            self._indptr,
            np.asarray(self.instance_map.indices, index_dtype),
            self.instance_map.data,
            self.has_intercept,
            np.array(form.points.constants, np.float64),
        )

    def build_subproblem(
        self,
        groups: IntArray,
        scores: FloatArray,
        duals: FloatArray,
        thresholds: FloatArray,
        max_candidates: int,
    ) -> Subproblem:
        """Select each group's support, and its top-scoring candidates (instances with a zero dual).

        Args:
            groups: The sorted indices of the groups to include.
            scores: Shape (n_instances,).
            duals: Shape (n_instances,).
            thresholds: The score that a candidate must exceed, with the shape (n_groups,).
            max_candidates: The limit per group.
        """
        points = self.form.points
        instance_indices = np.empty(len(duals) + 1, np.int64)
        offsets = np.zeros(len(groups) + 1, np.int64)
        inputs = (self.layout.offsets, self._indptr, scores, duals, thresholds)
        n_terms = _select_instances(inputs, groups, max_candidates, instance_indices, offsets)
        instance_indices = instance_indices[: offsets[-1]]

        instances = _allocate_instances(offsets, n_terms)
        used_mask = np.zeros(points.shape[0], np.bool_)
        n_blocks = self.form.shape[0]
        _pack_instances(self._source_arrays, n_blocks, instance_indices, instances, used_mask)

        row_indices = used_mask.nonzero()[0]
        n_rows = len(used_mask)
        if isinstance(points, ArrayPoints) and n_rows <= min(2 * len(row_indices), self.max_rows):
            row_indices = np.arange(n_rows)  # Using all rows avoids a copy.
        elif not len(row_indices):  # All instances are zero, but the arrays need a nonempty shape.
            row_indices = np.zeros(1, int)
        elif len(row_indices) < n_rows:
            local_indices = np.empty(n_rows, np.uint32)
            local_indices[row_indices] = np.arange(len(row_indices))
            slot_rows = instances.slot_rows[: instances.slot_offsets[-1]]
            slot_rows[:] = local_indices[slot_rows]
        layout = GroupLayout(offsets, self.layout.costs[groups], self.layout.loss_codes[groups])
        return Subproblem(instance_indices, row_indices, layout, instances)

    def compute_instance_gram(self, subproblem: Subproblem) -> FloatArray:
        """Return the inner products of the subproblem's instances, as a square matrix."""
        points = self.form.points
        n_blocks = self.form.shape[0]
        row_gram = points.compute_gram(subproblem.row_indices)
        block_map = split_map_by_block(self.instance_map[subproblem.instance_indices], n_blocks)
        constants = (block_map @ points.constants).reshape(-1, n_blocks)
        constants *= self.has_intercept[subproblem.instance_indices, None]
        gram = constants @ constants.T
        for block in range(n_blocks):
            weights = block_map[block::n_blocks][:, subproblem.row_indices]
            if np.all(np.diff(weights.indptr) == 1):  # Each instance is a multiple of one row.
                block_gram = row_gram.take(weights.indices, axis=0).take(weights.indices, axis=1)
                block_gram *= weights.data
                block_gram *= weights.data[:, None]
            else:
                block_gram = weights @ (weights @ row_gram).T
            gram += block_gram
        return np.asarray(gram)


def _allocate_instances(group_offsets: IntArray, n_terms: int) -> PackedInstances:
    term_slots, slot_rows, slot_blocks = np.zeros((3, n_terms), np.uint32)
    term_coefficients, slot_constants, slot_buffer = np.empty((3, n_terms))
    return PackedInstances(
        group_offsets=group_offsets,
        term_offsets=np.zeros(group_offsets[-1] + 1, np.uint64),
        term_slots=term_slots,
        term_coefficients=term_coefficients,
        slot_offsets=np.zeros(len(group_offsets), np.uint64),
        slot_rows=slot_rows,
        slot_blocks=slot_blocks,
        slot_constants=slot_constants,
        slot_buffer=slot_buffer,
    )


@jit_cached
def _select_instances(
    inputs: tuple[IntArray, IntArray, FloatArray, FloatArray, FloatArray],
    groups: IntArray,
    max_candidates: int,
    selected: IntArray,
    selected_offsets: IntArray,
) -> int:
    """Write the selected instances of `groups`, and return their total number of terms.

    The outputs are `selected`, of the shape (n_instances + 1,), and `selected_offsets`, of the
    shape (len(groups) + 1,).
    """
    offsets, indptr, scores, duals, thresholds = inputs
    n_selected = 0
    n_terms = 0
    for group_index in range(len(groups)):
        group = groups[group_index]
        start = np.uint64(offsets[group])
        end = np.uint64(offsets[group + 1])
        threshold = thresholds[group]
        for j in range(start, end):  # Append the support, without branching.
            selected[np.uint64(n_selected)] = j
            n_selected += duals[j] > 0
        first_candidate = n_selected
        for j in range(start, end):
            if scores[j] > threshold and duals[j] == 0:
                # Insertion sort keeps the candidates in the order of decreasing score.
                n_selected += n_selected - first_candidate < max_candidates
                index = n_selected - 1
                while index > first_candidate and scores[selected[index - 1]] < scores[j]:
                    selected[index] = selected[index - 1]
                    index -= 1
                selected[index] = j
                if n_selected - first_candidate == max_candidates:
                    threshold = scores[selected[n_selected - 1]]
        for index in range(selected_offsets[group_index], n_selected):
            n_terms += indptr[selected[index] + 1] - indptr[selected[index]]
        selected_offsets[group_index + 1] = n_selected
    return n_terms


@jit_cached
def _pack_instances(
    source_arrays: tuple[IntArray, IntArray, FloatArray, BoolArray, FloatArray],
    n_blocks: int,
    instance_indices: IntArray,
    out: PackedInstances,
    used_mask: BoolArray,
) -> None:
    """Fill `out` from the CSR instance map, and set `used_mask` (n_rows,) for each row it uses."""
    indptr, columns, coefficients, has_intercept, constants = source_arrays
    n_terms = np.uint64(0)
    n_slots = np.uint64(0)
    row = np.uint64(0)
    row_stride = np.uint64(n_blocks)
    for group in range(len(out.group_offsets) - 1):
        first_slot = n_slots
        for j in range(out.group_offsets[group], out.group_offsets[group + 1]):
            for entry in range(indptr[instance_indices[j]], indptr[instance_indices[j] + 1]):
                column = np.uint64(columns[entry])
                if column - row * row_stride >= row_stride:  # Division is slow: avoid repeating it.
                    row = column // row_stride
                block = column - row * row_stride
                slot = first_slot if n_slots - first_slot < MAX_SEARCHED_SLOTS else n_slots
                while slot < n_slots and (
                    out.slot_blocks[slot] != block or out.slot_rows[slot] != row
                ):
                    slot += ONE
                if slot == n_slots:
                    n_slots += ONE
                    out.slot_rows[slot] = row
                    out.slot_blocks[slot] = block
                    used_mask[row] = True
                    out.slot_constants[slot] = constants[row] * has_intercept[instance_indices[j]]
                out.term_slots[n_terms] = slot - first_slot
                out.term_coefficients[n_terms] = coefficients[entry]
                n_terms += ONE
            out.term_offsets[j + 1] = n_terms
        out.slot_offsets[group + 1] = n_slots
