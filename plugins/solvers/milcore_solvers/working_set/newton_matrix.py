"""The Newton matrix sum_i s_i Z_i^T (I - rho_i 1 1^T) Z_i, updated incrementally.

Z_i has the instances in the support of group i as its rows, and s_i is the group's relative cost.
I - rho 1 1^T is diagonal in the basis of the Helmert contrasts and the sum. So a support of p
instances costs at most p outer products, and a saturated group with p = 1 costs none.
"""

import numpy as np
from scipy.linalg.lapack import dposv

from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore_solvers._jit import jit_cached, jit_inline
from milcore_solvers.working_set.packed_arrays import PackedInstances, PackedRows, add_instance
from milcore_solvers.working_set.subproblem import Subproblem

# Outer products are queued per pair of blocks and added this many at a time, which saves memory
# traffic. `_flush_queue` is unrolled for this value.
QUEUE_SIZE = 4


class NewtonMatrix:
    """The Newton matrix at the duals of the last `update`.

    Attributes:
        lower_triangle: Shape (n_weights, n_weights).
        support_mask: Shape (n_instances,).
        rho: Shape (n_groups,).
    """

    def __init__(
        self,
        subproblem: Subproblem,
        rows: PackedRows,
        weight_shape: tuple[int, ...],
        relative_costs: FloatArray,
    ) -> None:
        n_blocks, width = weight_shape
        self.instances = subproblem.instances
        self.rows = rows
        self.lower_triangle = np.zeros((n_blocks * width, n_blocks * width))
        self.support_mask = np.zeros(len(subproblem.instance_indices), np.bool_)
        self.rho = np.zeros(len(relative_costs))
        self._stored = (self.support_mask, self.rho, relative_costs)
        queues = np.zeros((n_blocks, n_blocks, 2 * QUEUE_SIZE, width))
        queue_lengths = np.zeros((n_blocks, n_blocks), np.int64)
        self._outputs = (self.lower_triangle, queues, queue_lengths)
        instance_sum, contrast = np.zeros((2, n_blocks, width))
        group_blocks, nonzero_blocks = np.zeros((2, n_blocks + 1), np.int64)
        self._buffers = (instance_sum, contrast, group_blocks, nonzero_blocks)

    def update(self, duals: FloatArray, rho: FloatArray) -> None:
        """Recompute the terms of the groups whose support or rho has changed."""
        _update_matrix(
            self.instances, self.rows, duals, rho, self._stored, self._outputs, self._buffers
        )

    def solve(self, ridge: float, right_side: FloatArray) -> FloatArray:
        """Solve (matrix + ridge * I) x = right_side, where x and `right_side` have W's shape."""
        while True:
            system = self.lower_triangle.copy()
            system.flat[:: len(system) + 1] += ridge
            _, solution, error_code = dposv(system.T, right_side.ravel(), overwrite_a=True)
            if not error_code:
                return np.reshape(solution, right_side.shape)
            # Accumulated rounding error has made the matrix indefinite.
            ridge = max(100 * ridge, 1e-14 * self.lower_triangle.diagonal().max())


@jit_inline
def _flush_queue(
    queues: FloatArray, queue_lengths: IntArray, row_block: int, column_block: int, out: FloatArray
) -> None:
    """Add the queued outer products to one block of `out`.

    A queue has the left vectors in rows 0 to 3, and the right vectors in rows 4 to 7.
    """
    queue = queues[row_block, column_block]
    width = queues.shape[3]
    for i in range(width):
        out_row = out[row_block * width + i, column_block * width :]
        left0 = queue[0, i]
        left1 = queue[1, i]
        left2 = queue[2, i]
        left3 = queue[3, i]
        queue[0, i] = queue[1, i] = queue[2, i] = queue[3, i] = 0.0
        for j in range(i + 1 if row_block == column_block else width):
            out_row[j] += (
                left0 * queue[4, j]
                + left1 * queue[5, j]
                + left2 * queue[6, j]
                + left3 * queue[7, j]
            )
    queue_lengths[row_block, column_block] = 0


@jit_inline
def _enqueue_outer_product(
    vector: FloatArray,
    blocks: IntArray,
    weight: float,
    queues: FloatArray,
    queue_lengths: IntArray,
    out: FloatArray,
) -> None:
    """Queue weight * v v^T, for a `vector` v (n_blocks, width) that is zero outside `blocks`."""
    for row_block in blocks:
        for column_block in blocks:
            if column_block <= row_block:
                index = queue_lengths[row_block, column_block]
                for i in range(vector.shape[1]):
                    queues[row_block, column_block, index, i] = weight * vector[row_block, i]
                    queues[row_block, column_block, index + QUEUE_SIZE, i] = vector[column_block, i]
                queue_lengths[row_block, column_block] += 1
                if index == QUEUE_SIZE - 1:
                    _flush_queue(queues, queue_lengths, row_block, column_block, out)


@jit_cached
def _update_matrix(
    instances: PackedInstances,
    rows: PackedRows,
    duals: FloatArray,
    rho: FloatArray,
    stored: tuple[BoolArray, FloatArray, FloatArray],
    outputs: tuple[FloatArray, FloatArray, IntArray],
    buffers: tuple[FloatArray, FloatArray, IntArray, IntArray],
) -> None:
    """Implement `NewtonMatrix.update`. Its constructor defines the three tuples."""
    support_mask, stored_rho, relative_costs = stored
    out, queues, queue_lengths = outputs
    instance_sum, contrast, group_blocks, nonzero_blocks = buffers
    offsets = instances.group_offsets
    for group in range(len(rho)):
        has_changed = rho[group] != stored_rho[group]
        for j in range(offsets[group], offsets[group + 1]):
            has_changed |= support_mask[j] != (duals[j] > 0)
        if not has_changed:
            continue

        # List the distinct blocks that the group uses.
        n_group_blocks = 0
        for slot in range(instances.slot_offsets[group], instances.slot_offsets[group + 1]):
            index = 0
            while index < n_group_blocks and group_blocks[index] != instances.slot_blocks[slot]:
                index += 1
            group_blocks[index] = instances.slot_blocks[slot]
            n_group_blocks += index == n_group_blocks

        for sign in (-1.0, 1.0):  # Subtract the old term, and then add the new one.
            count = 0
            # Each instance of the support gives the contrast `instance_sum - count * z_j`. One
            # extra iteration gives the term of `instance_sum` itself.
            for j in range(offsets[group], offsets[group + 1] + 1):
                is_sum_term = j == offsets[group + 1]
                if not is_sum_term and sign > 0:
                    support_mask[j] = duals[j] > 0
                if not (is_sum_term or support_mask[j]):
                    continue
                weight = 1 / count - stored_rho[group] if is_sum_term else 1 / (count * (count + 1))
                if count > 0 and weight > 0:
                    for index in range(n_group_blocks):
                        for i in range(instance_sum.shape[1]):
                            contrast[group_blocks[index], i] = instance_sum[group_blocks[index], i]
                    if not is_sum_term:
                        add_instance(instances, rows, group, j, -float(count), contrast)
                    n_nonzero = 0
                    for index in range(n_group_blocks):
                        l1_norm = 0.0
                        for i in range(instance_sum.shape[1]):
                            l1_norm += abs(contrast[group_blocks[index], i])
                        nonzero_blocks[n_nonzero] = group_blocks[index]
                        n_nonzero += l1_norm > 0
                    factor = sign * relative_costs[group] * weight
                    _enqueue_outer_product(
                        contrast, nonzero_blocks[:n_nonzero], factor, queues, queue_lengths, out
                    )
                if not is_sum_term:
                    add_instance(instances, rows, group, j, 1.0, instance_sum)
                    count += 1
            for index in range(n_group_blocks):
                for i in range(instance_sum.shape[1]):
                    instance_sum[group_blocks[index], i] = 0.0
            stored_rho[group] = rho[group]

    for row_block in range(len(queue_lengths)):
        for column_block in range(row_block + 1):
            if queue_lengths[row_block, column_block]:
                _flush_queue(queues, queue_lengths, row_block, column_block, out)
