"""Dual coordinate ascent with shrinking, on one working set.

A sweep visits the groups in random order. In each group it moves dual mass within the maximal
violating pair, as SMO does. Work is counted in multiplications.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from milcore.linalg import FloatArray, IntArray
from milcore_solvers._jit import jit_cached, jit_inline
from milcore_solvers.working_set.duality import (
    HINGE_CODE,
    SQUARED_HINGE_CODE,
    GroupLayout,
    compute_loss_and_conjugate,
    compute_slack_score,
    has_slack,
    solve_logistic_dual_sum,
)
from milcore_solvers.working_set.packed_arrays import (
    ONE,
    PackedInstances,
    PackedRows,
    UnsignedIndex,
    add_row,
    dot_rows,
    score_group,
)
from milcore_solvers.working_set.subproblem import Subproblem

SLACK_INDEX = -1  # In place of an instance index, this denotes the group's slack variable.
REMOVED = -1  # In the list of active groups, this marks a group that shrinking has removed.

MAX_WORK_PER_CALL = 2e8  # The compiled loop then returns to Python, which handles Ctrl-C.
ITERATION_OVERHEAD = 4e5  # The Python code of one outer iteration takes as long as this much work.
ROW_OVERHEAD = 20.0  # The work of accessing a row, regardless of its length.
GROUP_OVERHEAD = 100  # The work of visiting a group, without its rows.

# state, margins, duals, active_groups, scores, slot_differences, changed_slots, chunk_starts
_SweepArrays: TypeAlias = tuple[
    FloatArray,
    FloatArray,
    FloatArray,
    IntArray,
    FloatArray,
    FloatArray,
    NDArray[np.uint32],
    IntArray,
]


def run_coordinate_ascent(
    subproblem: Subproblem,
    rows: PackedRows,
    state: FloatArray,
    margins: FloatArray,
    duals: FloatArray,
    target_gap: float,
    max_work: float,
    seed: int,
) -> float:
    """Sweep until the estimated gap is at most `target_gap`, or `max_work` is exceeded.

    Args:
        subproblem: The working set.
        rows: The rows at `subproblem.row_indices`.
        state: Shape (n_blocks, n_columns + 1). Updated in place.
        margins: The scores at `state = 0`, with the shape (n_instances,).
        duals: Shape (n_instances,). Updated in place.
        target_gap: The absolute duality gap to reach.
        max_work: The limit on the number of multiplications.
        seed: Determines the order of the groups.

    Returns:
        The work done.
    """
    layout = subproblem.layout
    instances = subproblem.instances
    n_active = len(layout.costs)
    n_terms = len(instances.term_slots)
    active_groups = np.arange(n_active)
    scores = np.empty_like(duals)
    slot_differences = np.zeros(n_terms)
    changed_slots = np.empty(n_terms + 1, np.uint32)
    chunk_starts = active_groups.copy()
    buffers = (scores, slot_differences, changed_slots, chunk_starts)
    arrays = (state, margins, duals, active_groups, *buffers)
    total_work = 0.0
    gap = np.inf
    while total_work < max_work and gap > target_gap:
        call_max_work = min(MAX_WORK_PER_CALL, max_work - total_work)
        call_seed = seed + int(total_work)
        work, n_active, gap = _run_sweeps(
            layout, instances, rows, arrays, n_active, target_gap, call_max_work, call_seed
        )
        total_work += work
    return total_work


@jit_cached
def _run_sweeps(
    layout: GroupLayout,
    instances: PackedInstances,
    rows: PackedRows,
    arrays: _SweepArrays,
    n_active: int,
    target_gap: float,
    max_work: float,
    seed: int,
) -> tuple[float, int, float]:
    """Sweep over `active_groups[:n_active]`. Return the work, the new `n_active` and the gap."""
    state, margins, duals, active_groups = arrays[:4]
    scores, slot_differences, changed_slots, chunk_starts = arrays[4:]
    _, costs, loss_codes = layout
    work_per_value = 4 if len(rows.indices) else 1  # Sparse access is slower.
    update_work = ROW_OVERHEAD + len(rows.data) / len(rows.squared_norms) * work_per_value
    score_work = ROW_OVERHEAD if rows.is_gram else update_work
    work = 0.0
    gap = math.inf
    rng_state = np.uint64(seed)
    # Shrinking removes a group whose violation is below `min_violation`, or that is optimal with
    # its two highest scores more than `max_score_margin` apart.
    min_violation = 0.0
    max_score_margin = math.inf
    work_at_last_reset = 0.0
    while work < max_work and gap > target_gap:
        # Shuffle chunks of consecutive groups, because sequential memory access is much faster.
        # This is a Fisher-Yates shuffle with a linear congruential generator.
        chunk_size = 8 if n_active > 2000 else 1
        n_chunks = (n_active + chunk_size - 1) // chunk_size
        for index in range(n_chunks):
            rng_state = rng_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            swap_index = ((rng_state >> np.uint64(32)) * np.uint64(index + 1)) >> np.uint64(32)
            chunk_starts[index] = chunk_starts[swap_index]
            chunk_starts[swap_index] = index * chunk_size

        gap = 0.0
        max_violation = 0.0
        is_full_sweep = n_active == len(costs)
        for start in chunk_starts[:n_chunks]:
            end = start + chunk_size if start + chunk_size < n_active else n_active
            for index in range(start, end):
                group = np.uint64(active_groups[index])
                first_slot = instances.slot_offsets[group]
                end_slot = instances.slot_offsets[group + ONE]
                score_group(instances, rows, state, group, scores)
                work += GROUP_OVERHEAD + (end_slot - first_slot) * score_work
                up, down, up_score, second_score, down_score, dual_sum, group_gap = (
                    _find_violating_pair(layout, group, scores, margins, duals)
                )
                gap += group_gap
                if up == down or not up_score > down_score:
                    should_remove = up_score - second_score > max_score_margin
                    active_groups[index] = REMOVED if should_remove else active_groups[index]
                    continue
                violation = up_score - down_score
                max_violation = violation if violation > max_violation else max_violation
                should_remove = violation < min_violation
                active_groups[index] = REMOVED if should_remove else active_groups[index]

                # Maximize the dual along the direction from `down` to `up`.
                n_changed, curvature = _compute_pair_difference(
                    instances, rows, group, up, down, slot_differences, changed_slots
                )
                step = violation / curvature
                changes_dual_sum = up == SLACK_INDEX or down == SLACK_INDEX
                if changes_dual_sum and loss_codes[group] == SQUARED_HINGE_CODE:
                    step = violation / (curvature + 0.5 / costs[group])
                elif changes_dual_sum and loss_codes[group] != HINGE_CODE:
                    score = up_score if down == SLACK_INDEX else down_score
                    sign = 1 if down == SLACK_INDEX else -1
                    new_sum = solve_logistic_dual_sum(score, curvature, costs[group], dual_sum)
                    step = sign * (new_sum - dual_sum)

                # Clip the step to the feasible set.
                if down != SLACK_INDEX:
                    max_step = duals[down]
                elif loss_codes[group] == HINGE_CODE:
                    max_step = costs[group] - dual_sum
                else:
                    max_step = step
                step = max_step if step > max_step else step
                step = step if step > 0 else 0.0

                if up != SLACK_INDEX:
                    duals[up] += step
                if down != SLACK_INDEX:
                    duals[down] -= step
                for i in range(n_changed):
                    slot = first_slot + changed_slots[i]
                    factor = -step * slot_differences[changed_slots[i]]
                    slot_differences[changed_slots[i]] = 0.0
                    add_row(
                        rows,
                        instances.slot_rows[slot],
                        instances.slot_constants[slot],
                        factor,
                        state[instances.slot_blocks[slot]],
                    )
                work += n_changed * update_work

        n_remaining = 0
        for index in range(n_active):
            active_groups[n_remaining] = active_groups[index]
            n_remaining += active_groups[index] >= 0
        n_active = n_remaining
        min_violation = 0.015 * max_violation
        max_score_margin = 0.05 * max_violation
        gap = gap if max_violation > 0 else 0.0

        # A removed group may no longer be optimal, so reactivate all groups when a full sweep is
        # relatively cheap. Do so at convergence, and periodically under a small `max_work`: Newton
        # steps follow that, and need a starting point that suits all groups.
        work_since_reset = work - work_at_last_reset
        work_since_reset += ITERATION_OVERHEAD if gap <= target_gap else 0.0
        is_reset_due = gap <= target_gap or max_work < MAX_WORK_PER_CALL
        is_reset_cheap = 8 * len(costs) * (GROUP_OVERHEAD + score_work) < work_since_reset
        if is_reset_due and is_reset_cheap and not is_full_sweep:
            for index in range(len(costs)):
                active_groups[index] = index
            n_active = len(costs)
            work_at_last_reset = work
            gap = math.inf
            min_violation = 0.0
            max_score_margin = math.inf
    return work, n_active, gap


@jit_inline
def _find_violating_pair(
    layout: GroupLayout,
    group: UnsignedIndex,
    scores: FloatArray,
    margins: FloatArray,
    duals: FloatArray,
) -> tuple[int, int, float, float, float, float, float]:
    """Find the two variables of `group` between which dual mass should move.

    Returns:
        up: The instance with the highest score, or `SLACK_INDEX`.
        down: The instance with the lowest score on the support, or `SLACK_INDEX`.
        up_score: The highest score.
        second_score: The second-highest score.
        down_score: The score of `down`.
        dual_sum: The sum of the group's duals.
        gap: The group's duality gap.
    """
    cost = layout.costs[group]
    loss_code = layout.loss_codes[group]
    up = SLACK_INDEX
    down = SLACK_INDEX
    up_score = -math.inf
    second_score = -math.inf
    down_score = math.inf
    dual_sum = 0.0
    weighted_score_sum = 0.0
    # Conditional expressions compile to selects, which avoid branch mispredictions in this loop.
    for j in range(np.uint64(layout.offsets[group]), np.uint64(layout.offsets[group + ONE])):
        score = scores[j] + margins[j]
        dual_sum += duals[j]
        weighted_score_sum += duals[j] * score
        lower_score = up_score if score > up_score else score
        second_score = lower_score if lower_score > second_score else second_score
        is_highest = score > up_score
        up, up_score = (int(np.int64(j)), score) if is_highest else (up, up_score)
        is_lowest = (duals[j] > 0) & (score < down_score)
        down, down_score = (int(np.int64(j)), score) if is_lowest else (down, down_score)
    loss, conjugate = compute_loss_and_conjugate(loss_code, up_score, dual_sum / cost)
    slack_score = compute_slack_score(loss_code, dual_sum / cost)
    if has_slack(loss_code, dual_sum / cost) and slack_score < down_score:
        down = SLACK_INDEX
        down_score = slack_score
    if slack_score > up_score:
        up = SLACK_INDEX
        second_score = up_score
        up_score = slack_score
    elif slack_score > second_score:
        second_score = slack_score
    gap = cost * (loss + conjugate) - weighted_score_sum
    return up, down, up_score, second_score, down_score, dual_sum, gap


@jit_inline
def _compute_pair_difference(
    instances: PackedInstances,
    rows: PackedRows,
    group: UnsignedIndex,
    up: int,
    down: int,
    slot_differences: FloatArray,
    changed_slots: NDArray[np.uint32],
) -> tuple[int, float]:
    """Add the slot coefficients of z_up - z_down to `slot_differences`, which must be zero.

    The slots with a nonzero coefficient are written to `changed_slots`. Returns their number, and
    ||z_up - z_down||^2.
    """
    first_slot = instances.slot_offsets[group]
    n_changed = 0
    squared_norm = 0.0
    for j, sign in ((up, 1.0), (down, -1.0)):
        if j != SLACK_INDEX:
            for term in range(instances.term_offsets[j], instances.term_offsets[j + 1]):
                coefficient = sign * instances.term_coefficients[term]
                slot_differences[instances.term_slots[term]] += coefficient
    for slot in range(instances.slot_offsets[group + ONE] - first_slot):
        changed_slots[np.uint64(n_changed)] = slot
        n_changed += slot_differences[slot] != 0
    for i in range(np.uint64(n_changed)):
        for k in range(i + ONE):
            left = first_slot + changed_slots[i]
            right = first_slot + changed_slots[k]
            if instances.slot_blocks[left] == instances.slot_blocks[right]:
                product = dot_rows(rows, instances.slot_rows[left], instances.slot_rows[right])
                product += instances.slot_constants[left] * instances.slot_constants[right]
                multiplicity = 1 + (i != k)  # Off-diagonal pairs occur twice.
                left_coefficient = slot_differences[changed_slots[i]]
                right_coefficient = slot_differences[changed_slots[k]]
                squared_norm += multiplicity * left_coefficient * right_coefficient * product
    return n_changed, squared_norm if squared_norm > 1e-200 else 1e-200
