"""An active-set method for the hinge and squared hinge losses.

It suits problems with few groups, and is exact at any C and any scale of the features. It solves

    maximize_a  sum_j a_j b_j - 1/2 ||sum_j a_j z_j||^2 - 1/2 sum_i q_i t_i^2
    subject to  a >= 0,  t_i = sum_{j in group i} a_j <= upper_bound_i,

where b_j = 1 + m_j. For the hinge, q_i = 0 and the upper bound is c_i. For the squared hinge,
q_i = 1 / (2 c_i) and there is no upper bound.

In a saturated group, one basic variable is eliminated through t_i = upper_bound_i. All other
positive duals are free variables. The Cholesky factor of their Hessian is updated as variables
enter and leave.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_solve

from milcore.linalg import FloatArray, IntArray, segment_argmax, spread
from milcore_solvers.working_set.active_set_loops import (
    CAPACITY_EXCEEDED,
    DIAGONAL_JITTER,
    NO_INDEX,
    optimize_free_variables,
    price_instances,
)
from milcore_solvers.working_set.duality import SATURATED_FRACTION, SQUARED_HINGE_CODE, GroupLayout

# An iteration makes BASE_PIVOT_COUNT pivots, plus one per FREE_VARIABLES_PER_PIVOT free variables.
# More pivots need fewer pricing passes, but are undone more often.
BASE_PIVOT_COUNT = 6
FREE_VARIABLES_PER_PIVOT = 6
MIN_RELATIVE_VIOLATION = 0.1  # A pivot needs this fraction of the largest violation.
MAX_FREE_VARIABLES = 3000  # A Cholesky factor of this size takes 72 MB.
MAX_WORK = 2e10  # This many multiplications take a few seconds.
# Beyond either of these limits, rounding error prevents further progress.
MAX_STALLED_ITERATIONS = 5
MAX_ITERATIONS_PER_INSTANCE = 20
# Limits on removing free variables in bulk, which needs a new factorization each time.
MAX_BULK_REMOVALS = 8
MIN_FREE_VARIABLES_FOR_BULK_REMOVAL = 400
MIN_BULK_REMOVAL_SIZE = 40


class ActiveSet:
    """The state of the method.

    Attributes:
        Z: The instances, with the shape (n_instances, n_weights). If `is_gram`, their Gram matrix.
        linear_terms: b, with the shape (n_instances,).
        duals: a, with the shape (n_instances,). The caller's array is updated in place.
        state: `-duals @ Z`. That is the flattened W, or the instances' scores if `is_gram`.
        upper_bounds: Shape (n_groups,).
        quadratic_terms: q, with the shape (n_groups,).
        gradient: The reduced gradient of the dual objective, with the shape (n_instances,). In a
            saturated group, it is relative to the basic variable.
        basic_indices: Each group's basic variable, or `NO_INDEX` if the group is not saturated.
        free_indices: Shape (capacity,). The first `n_free` entries are the free variables.
        cholesky: Their upper triangular factor, with the shape (capacity, capacity).
        is_stale: Shape (n_groups,). True if the group's columns of `cholesky` must be recomputed,
            as after a change of its basic variable.
    """

    def __init__(
        self,
        Z: FloatArray,
        is_gram: bool,
        layout: GroupLayout,
        linear_terms: FloatArray,
        duals: FloatArray,
    ) -> None:
        offsets, costs, loss_codes = layout
        n_groups = len(costs)
        is_squared = loss_codes == SQUARED_HINGE_CODE
        self.Z = np.ascontiguousarray(Z)
        self.is_gram = is_gram
        self.offsets = offsets
        self.linear_terms = linear_terms
        self.upper_bounds = np.where(is_squared, np.inf, costs)
        self.quadratic_terms = is_squared * 0.5 / costs

        fractions = np.add.reduceat(duals, offsets[:-1]) / self.upper_bounds
        duals /= spread(np.maximum(fractions, 1), offsets)
        self.duals = duals
        self.state = -self._combine_instances()
        self.gradient = np.zeros(len(Z))
        dual_sums = np.add.reduceat(duals, offsets[:-1])
        is_saturated = dual_sums >= SATURATED_FRACTION * self.upper_bounds
        self.basic_indices = np.where(is_saturated, segment_argmax(duals, offsets), NO_INDEX)
        self.entering_indices = np.empty(n_groups, np.int64)
        self.violations = np.empty(n_groups)
        self.instance_groups = spread(np.arange(n_groups), offsets)
        self.is_stale = np.zeros(n_groups, bool)
        # The leading arguments of both compiled loops.
        self._dual_arrays = (
            offsets,
            self.upper_bounds,
            self.quadratic_terms,
            self.basic_indices,
            duals,
            self.gradient,
        )

        # The Hessian's rank is at most n_weights, plus one per group with a quadratic term.
        capacity = min(len(Z), MAX_FREE_VARIABLES, 2 * Z.shape[1] + n_groups)
        self.free_indices = np.empty(capacity, np.int64)
        self.cholesky = np.empty((capacity, capacity))
        self.n_free = self._factorize_hessian() if duals.any() else 0

    def _combine_instances(self) -> FloatArray:
        """Return `duals @ Z`, using only the support, which is usually small."""
        support = self.duals.nonzero()[0]
        return np.asarray(self.duals[support] @ self.Z.take(support, axis=0))

    def _factorize_hessian(self) -> int:
        """Factorize the Hessian of all free variables at once with LAPACK, and return `n_free`."""
        support = np.flatnonzero(self.duals)
        free_indices = support[support != self.basic_indices[self.instance_groups[support]]]
        n_free = len(free_indices)
        if n_free > len(self.free_indices):
            return CAPACITY_EXCEEDED
        groups = self.instance_groups[free_indices]
        saturated = np.flatnonzero(self.basic_indices[groups] != NO_INDEX)
        basic_indices = self.basic_indices[groups[saturated]]
        if self.is_gram:
            hessian = self.Z.take(free_indices, axis=0).take(free_indices, axis=1)
            cross_products = self.Z[np.ix_(basic_indices, free_indices)]
            hessian[saturated] -= cross_products
            hessian[:, saturated] -= cross_products.T
            hessian[np.ix_(saturated, saturated)] += self.Z[np.ix_(basic_indices, basic_indices)]
        else:
            directions = self.Z[free_indices]
            directions[saturated] -= self.Z[basic_indices]
            hessian = directions @ directions.T
        if self.quadratic_terms.any():
            hessian += (groups[:, None] == groups) * self.quadratic_terms[groups]
        hessian.flat[:: n_free + 1] *= 1 + DIAGONAL_JITTER
        try:
            self.cholesky[:n_free, :n_free] = np.linalg.cholesky(hessian).T
        except np.linalg.LinAlgError:  # The directions are dependent: add them one at a time.
            self.is_stale[:] = True
            return 0
        self.free_indices[:n_free] = free_indices
        return n_free

    def compute_lower_bound(self) -> float:
        """Return the dual objective. It does not use `state`, which accumulates rounding error."""
        combination = self._combine_instances()
        squared_norm = combination @ (self.duals if self.is_gram else combination)
        dual_sums = np.add.reduceat(self.duals, self.offsets[:-1])
        quadratic_sum = self.quadratic_terms @ dual_sums**2
        return float(self.duals @ self.linear_terms - squared_norm / 2 - quadratic_sum / 2)

    def compute_newton_duals(self) -> FloatArray:
        """Return the duals after a full Newton step, ignoring the bounds."""
        self._price_instances()
        free_indices = self.free_indices[: self.n_free]
        lower_factor = self.cholesky[: self.n_free, : self.n_free].T
        step = cho_solve((lower_factor, True), self.gradient[free_indices], check_finite=False)
        basic_indices = self.basic_indices[self.instance_groups[free_indices]]
        has_basic = basic_indices != NO_INDEX
        duals = self.duals.copy()
        duals[free_indices] += step
        np.subtract.at(duals, basic_indices[has_basic], step[has_basic])
        return duals

    def _price_instances(self) -> tuple[float, float]:
        """Update `gradient`, `entering_indices` and `violations`. Return the risk and the gap."""
        scores = self.state if self.is_gram else self.Z @ self.state
        np.add(scores, self.linear_terms, out=self.gradient)
        return price_instances(*self._dual_arrays, self.entering_indices, self.violations)

    def iterate(self) -> Iterator[tuple[float, float, bool]]:
        """Yield `(objective, gap, is_stalled)` before each iteration. Stop after a stall."""
        duals = self.duals
        state = self.state
        queue = np.empty(len(duals) + 1, np.int64)
        step = np.empty(len(self.free_indices))
        sum_changes = np.zeros(len(self.violations))
        row_buffer = np.empty(len(state))
        previous_duals = duals.copy()
        best_lower_bound = -np.inf
        n_stalled = 0
        total_work = 0.0
        remaining_iterations = MAX_ITERATIONS_PER_INSTANCE * (len(duals) + 1)
        while self.n_free != CAPACITY_EXCEEDED:
            risk, gap = self._price_instances()
            squared_norm = -(state @ duals) if self.is_gram else state @ state
            objective = risk + float(squared_norm) / 2
            if objective - gap > best_lower_bound:
                best_lower_bound = objective - gap
                n_stalled = 0
            else:
                n_stalled += 1
            is_stalled = (
                n_stalled > MAX_STALLED_ITERATIONS
                or remaining_iterations == 0
                or total_work > MAX_WORK
            )
            yield objective, gap, is_stalled
            if is_stalled:
                return

            n_queued = self._select_pivots(queue)
            self.n_free, work = optimize_free_variables(
                *self._dual_arrays,
                self.is_gram,
                self.Z.ravel(),
                self.instance_groups,
                self.free_indices,
                self.n_free,
                self.cholesky.ravel(),
                queue,
                n_queued,
                self.is_stale,
                step,
                sum_changes,
                row_buffer,
                state,
                previous_duals,
            )
            pricing_work = len(duals) * self.n_free if self.is_gram else self.Z.size
            total_work += work + pricing_work
            remaining_iterations -= 1

    def _select_pivots(self, queue: IntArray) -> int:
        """Write the entering variables of the most violated groups to `queue`. Return how many."""
        violations = self.violations
        entering_indices = self.entering_indices
        max_pivots = BASE_PIVOT_COUNT + self.n_free // FREE_VARIABLES_PER_PIVOT
        groups = (-violations).argsort()[:max_pivots].tolist()
        min_violation = max(0, MIN_RELATIVE_VIOLATION * violations[groups[0]])
        n_queued = 0
        for group in groups:
            if violations[group] <= min_violation:
                break
            if entering_indices[group] == NO_INDEX:
                self._release_upper_bound(group)
            else:
                queue[n_queued] = entering_indices[group]
                n_queued += 1
        return n_queued

    def _release_upper_bound(self, group: int) -> None:
        """Let the dual sum of a saturated group decrease, by freeing its basic variable."""
        self.basic_indices[group] = NO_INDEX
        self.is_stale[group] = True
        self.gradient[self.offsets[group] : self.offsets[group + 1]] -= self.violations[group]


def solve_gram_subproblem(
    gram: FloatArray, layout: GroupLayout, scores: FloatArray, duals: FloatArray, target_gap: float
) -> bool:
    """Optimize `duals` in place, and return True if the gap reached `target_gap`.

    Args:
        gram: The instances' inner products, with the shape (n_instances, n_instances).
        layout: The groups.
        scores: The scores at the initial `duals`, with the shape (n_instances,).
        duals: Shape (n_instances,).
        target_gap: The absolute duality gap to reach.
    """
    linear_terms = 1 + scores + duals @ gram
    active_set = ActiveSet(gram, True, layout, linear_terms, duals)
    # Coordinate ascent leaves a large support, and removing one variable costs a pass over the
    # factor. So remove at once all variables that a Newton step would make negative.
    for _ in range(MAX_BULK_REMOVALS):
        if active_set.n_free < MIN_FREE_VARIABLES_FOR_BULK_REMOVAL:
            break
        newton_duals = active_set.compute_newton_duals()
        if np.sum(newton_duals < 0) < MIN_BULK_REMOVAL_SIZE:
            break
        np.maximum(newton_duals, 0, out=duals)
        active_set = ActiveSet(gram, True, layout, linear_terms, duals)
    return any(gap <= target_gap for _, gap, _ in active_set.iterate())
