"""The compiled loops of the active-set method. `ActiveSet` documents the arrays.

The first fit waits for these loops to compile, and array slices make compilation much slower. So
the matrices are passed flattened: a row of `Z` has the length of `row_buffer`, and a row of
`cholesky` has the length of `free_indices`. Casting an index to `uint64` removes Numba's check for
a negative index.
"""

import math

from numpy import uint64

from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore_solvers._jit import jit_cached, jit_inline

NO_INDEX = -1
CAPACITY_EXCEEDED = -1  # In place of `n_free`: the Cholesky factor cannot hold all free variables.
# The relative increase of each diagonal entry, so that dependent instances cause no division by 0.
DIAGONAL_JITTER = 1e-12


@jit_cached
def price_instances(
    offsets: IntArray,
    upper_bounds: FloatArray,
    quadratic_terms: FloatArray,
    basic_indices: IntArray,
    duals: FloatArray,
    gradient: FloatArray,
    entering_indices: IntArray,
    violations: FloatArray,
) -> tuple[float, float]:
    """Convert `gradient` from `linear_terms + scores` to the reduced gradient, in place.

    Also write each group's best pivot. `entering_indices` (n_groups,) receives the instance whose
    dual should become positive, or `NO_INDEX` if the group should leave its upper bound.
    `violations` (n_groups,) receives the rate at which that pivot increases the dual objective.

    Returns:
        The risk and the duality gap.
    """
    risk = 0.0
    gap = 0.0
    for group in range(len(upper_bounds)):
        start = offsets[group]
        end = offsets[group + 1]
        quadratic_term = quadratic_terms[group]
        hinge = 0.0
        entering_score = -math.inf
        dual_sum = 0.0
        entering = start
        for j in range(start, end):
            score = gradient[j]
            dual = duals[j]
            dual_sum += dual
            gap -= dual * score
            hinge = score if score > hinge else hinge
            if dual == 0 and score > entering_score:
                entering_score = score
                entering = j
        if quadratic_term:
            risk += hinge * hinge / (2 * quadratic_term)
        else:
            risk += upper_bounds[group] * hinge
        gap += quadratic_term * dual_sum * dual_sum / 2
        if basic_indices[group] == NO_INDEX:
            reference_score = quadratic_term * dual_sum
        else:
            reference_score = gradient[basic_indices[group]]
        if reference_score < 0 and entering_score < 0:
            entering_score = 0.0
            entering = NO_INDEX
        entering_indices[group] = entering
        violations[group] = entering_score - reference_score
        for j in range(start, end):
            gradient[j] -= reference_score
    return risk, risk + gap


@jit_cached
def optimize_free_variables(
    offsets: IntArray,
    upper_bounds: FloatArray,
    quadratic_terms: FloatArray,
    basic_indices: IntArray,
    duals: FloatArray,
    gradient: FloatArray,
    is_gram: bool,
    Z: FloatArray,
    instance_groups: IntArray,
    free_indices: IntArray,
    n_free: int,
    cholesky: FloatArray,
    queue: IntArray,
    n_queued: int,
    is_stale: BoolArray,
    step: FloatArray,
    sum_changes: FloatArray,
    row_buffer: FloatArray,
    state: FloatArray,
    previous_duals: FloatArray,
) -> tuple[int, float]:
    """Free the variables `queue[:n_queued]`, and take Newton steps until one hits no bound.

    `step` (capacity,), `sum_changes` (n_groups,) and `row_buffer` are scratch space. `state`
    corresponds to `previous_duals`, and both are updated to the new duals.

    Returns:
        The new `n_free` or `CAPACITY_EXCEEDED`, and the number of multiplications.
    """
    work = 0.0
    step_size = 0.0
    capacity = len(free_indices)
    while step_size < 1:
        n_free = _remove_free_variables(instance_groups, is_stale, free_indices, n_free, cholesky)
        for group in range(len(upper_bounds)):
            if is_stale[group]:  # Queue its support again, relative to the new basic variable.
                is_stale[group] = False
                basic = basic_indices[group]
                reference_score = 0.0 if basic == NO_INDEX else gradient[basic]
                for j in range(offsets[group], offsets[group + 1]):
                    gradient[j] -= reference_score
                    queue[n_queued] = j
                    n_queued += (duals[j] > 0) & (j != basic_indices[group])
        if n_free + n_queued > capacity:
            return CAPACITY_EXCEEDED, work
        work += n_free * (n_free + n_queued * (n_free + len(row_buffer))) + len(upper_bounds)
        for i in range(n_queued):
            free_indices[n_free] = queue[i]
            _append_cholesky_column(
                is_gram,
                Z,
                quadratic_terms,
                basic_indices,
                instance_groups,
                free_indices,
                n_free,
                cholesky,
                step,
                row_buffer,
            )
            n_free += 1
        n_queued = 0

        # Solve R^T R step = gradient, by forward and back substitution.
        for i in range(n_free):
            step[i] = gradient[free_indices[i]]
        _substitute_forward(cholesky, capacity, n_free, step)
        for i in range(n_free - 1, -1, -1):
            diagonal = i * capacity + i
            product = _dot_slices(cholesky, diagonal + 1, step, i + 1, n_free - i - 1)
            step[i] = (step[i] - product) / cholesky[diagonal]
        step_size = _take_feasible_step(
            offsets,
            upper_bounds,
            basic_indices,
            duals,
            gradient,
            instance_groups,
            free_indices,
            n_free,
            is_stale,
            step,
            sum_changes,
        )

    for j in range(len(duals)):
        duals[j] *= duals[j] > 0
        decrease = previous_duals[j] - duals[j]
        previous_duals[j] = duals[j]
        for column in range(len(state) * (decrease != 0)):
            state[column] += decrease * Z[uint64(j * len(state) + column)]
    return n_free, work


@jit_inline
def _dot_slices(x: FloatArray, x_start: int, y: FloatArray, y_start: int, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += x[uint64(x_start + i)] * y[uint64(y_start + i)]
    return total


@jit_inline
def _substitute_forward(cholesky: FloatArray, capacity: int, n_free: int, x: FloatArray) -> None:
    """Overwrite `x[:n_free]` with R^-T x, for the upper triangular factor R."""
    for row in range(n_free):
        value = x[row] / cholesky[row * capacity + row]
        x[row] = value
        for column in range(row + 1, n_free):
            x[uint64(column)] -= value * cholesky[uint64(row * capacity + column)]


@jit_inline
def _remove_free_variables(
    instance_groups: IntArray,
    is_stale: BoolArray,
    free_indices: IntArray,
    n_free: int,
    cholesky: FloatArray,
) -> int:
    """Remove the entries that are `NO_INDEX` or in a stale group, and return the new `n_free`."""
    capacity = len(free_indices)
    for column in range(n_free - 1, -1, -1):
        if free_indices[column] == NO_INDEX or is_stale[instance_groups[free_indices[column]]]:
            n_free -= 1
            for row in range(n_free + 1):  # Shift the later columns to the left.
                first_column = column if column >= row else row - 1
                for i in range(row * capacity + first_column, row * capacity + n_free):
                    cholesky[uint64(i)] = cholesky[uint64(i + 1)]
            for row in range(column, n_free):  # Givens rotations restore the triangular form.
                free_indices[row] = free_indices[row + 1]
                upper = cholesky[row * capacity + row]
                lower = cholesky[row * capacity + capacity + row]
                radius = math.sqrt(upper * upper + lower * lower)
                cosine = upper / radius
                sine = lower / radius
                for i in range(row * capacity + row, row * capacity + n_free):
                    upper = cholesky[uint64(i)]
                    lower = cholesky[uint64(i + capacity)]
                    cholesky[uint64(i)] = cosine * upper + sine * lower
                    cholesky[uint64(i + capacity)] = cosine * lower - sine * upper
    return n_free


@jit_inline
def _append_cholesky_column(
    is_gram: bool,
    Z: FloatArray,
    quadratic_terms: FloatArray,
    basic_indices: IntArray,
    instance_groups: IntArray,
    free_indices: IntArray,
    n_free: int,
    cholesky: FloatArray,
    column: FloatArray,
    direction: FloatArray,
) -> None:
    """Extend the factor by the variable `free_indices[n_free]`.

    A variable's direction is its instance minus the basic instance of its group, if there is one.
    `column` and `direction` are scratch space.
    """
    group = instance_groups[free_indices[n_free]]
    width = len(direction)
    capacity = len(free_indices)
    row_start = free_indices[n_free] * width
    has_basic = basic_indices[group] != NO_INDEX
    basic_start = basic_indices[group] * width * has_basic
    for i in range(width):
        direction[i] = Z[uint64(row_start + i)] - has_basic * Z[uint64(basic_start + i)]

    for i in range(n_free + 1):
        j = free_indices[i]
        other_group = instance_groups[free_indices[i]]
        entry = quadratic_terms[group] * (other_group == group)
        sign = 1.0
        # Add the product with instance j, and then subtract that with its basic instance. The loop
        # and the nonliteral zero `0 * j` make Numba compile `_dot_slices` only once.
        while j != NO_INDEX:
            product = (
                direction[j] if is_gram else _dot_slices(Z, j * width, direction, 0 * j, width)
            )
            entry += sign * product
            j = basic_indices[other_group] if sign > 0 else NO_INDEX
            sign = -1.0
        column[i] = entry

    _substitute_forward(cholesky, capacity, n_free, column)
    pivot = column[n_free]
    for i in range(n_free):
        cholesky[i * capacity + n_free] = column[i]
        pivot -= column[i] * column[i]
    cholesky[n_free * capacity + n_free] = math.sqrt(
        pivot * (pivot > 0) + DIAGONAL_JITTER * abs(column[n_free]) + 1e-100
    )


@jit_inline
def _take_feasible_step(
    offsets: IntArray,
    upper_bounds: FloatArray,
    basic_indices: IntArray,
    duals: FloatArray,
    gradient: FloatArray,
    instance_groups: IntArray,
    free_indices: IntArray,
    n_free: int,
    is_stale: BoolArray,
    step: FloatArray,
    sum_changes: FloatArray,
) -> float:
    """Move along `step` until a dual is 0 or a group saturates. Return the step size in [0, 1]."""
    # The ratio test finds the first blocking constraint.
    step_size = 1.0
    blocking_variable = NO_INDEX
    blocking_group = NO_INDEX
    for i in range(n_free):
        j = free_indices[i]
        change = step[i]
        sum_changes[instance_groups[j]] += change
        if duals[j] + step_size * change < 0:
            step_size = duals[j] / -change
            blocking_variable = i
    for group in range(len(upper_bounds)):
        if sum_changes[group] > 0:
            slack = upper_bounds[group]
            for j in range(offsets[group], offsets[group + 1]):
                slack -= duals[j] * (j != basic_indices[group])
            if step_size * sum_changes[group] > slack:
                step_size = slack * (slack > 0) / sum_changes[group]
                blocking_variable = NO_INDEX
                blocking_group = group

    for i in range(n_free):
        j = free_indices[i]
        change = step_size * step[i]
        group = instance_groups[j]
        new_dual = duals[j] + change
        gradient[j] *= 1 - step_size
        duals[j] = new_dual
        sum_changes[group] = 0.0
        if basic_indices[group] != NO_INDEX:
            duals[basic_indices[group]] -= change
        if i == blocking_variable or (new_dual <= 0 and step[i] <= 0):
            duals[j] = 0.0
            free_indices[i] = NO_INDEX

    if blocking_group != NO_INDEX:  # Its largest dual becomes the basic variable.
        largest = offsets[blocking_group]
        if basic_indices[blocking_group] != NO_INDEX:
            duals[basic_indices[blocking_group]] = 0.0
        for j in range(largest, offsets[blocking_group + 1]):
            largest = j if duals[j] > duals[largest] else largest
        basic_indices[blocking_group] = largest
        is_stale[blocking_group] = True
    return step_size
