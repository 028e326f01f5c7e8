"""One iteration of dual ascent: select a working set, and run the cheapest inner method on it.

Work is counted in multiplications.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from milcore.core import ConvexForm
from milcore.linalg import FloatArray, spread
from milcore_solvers._linalg import factorize_gram
from milcore_solvers.working_set.active_set import solve_gram_subproblem
from milcore_solvers.working_set.coordinate import (
    ITERATION_OVERHEAD,
    ROW_OVERHEAD,
    run_coordinate_ascent,
)
from milcore_solvers.working_set.duality import (
    HINGE_CODE,
    LINEAR_CODE,
    SQUARED_HINGE_CODE,
    compute_risk_and_gap,
)
from milcore_solvers.working_set.packed_arrays import pack_rows
from milcore_solvers.working_set.subproblem import Subproblem, SubproblemBuilder

# The size of a working set.
INITIAL_GRAM_ROWS = 2000  # With a kernel, the row limit of the first working set.
GRAM_GROWTH_FACTOR = 1.25  # That limit grows by this factor per iteration, until it has doubled.
MAX_ROW_VALUES = 2**25  # Without a kernel, the limit on the number of values in its rows.
ROW_LIMIT_FRACTION = 0.95  # A working set that is too large is reduced to this fraction of a limit.
MIN_CANDIDATES_PER_GROUP = 3  # A candidate is an instance with a zero dual.
MAX_CANDIDATES_PER_GROUP = 16

# Breaking the ties at W = 0 on a sample is cheaper than a full iteration only for many groups.
TIE_BREAK_MIN_GROUPS = 500
TIE_BREAK_MIN_GROUP_SIZE = 3  # The mean size.
TIE_BREAK_CANDIDATES_PER_GROUP = 32

# The screening margin is a factor times the mean absolute change of a sample of the scores.
SCREENING_SAMPLE_SIZE = 2000
WIDE_SCREENING_MAX_GROUPS = 300  # With few groups, a larger working set is cheap.
WIDE_SCREENING_FACTOR = 2.0
NARROW_SCREENING_FACTOR = 0.7

# Coordinate ascent.
COORDINATE_GAP_FRACTION = 0.05  # An iteration aims to reduce the gap to this fraction.
MAX_ITERATION_WORK = 2e9  # About one second, after which a pass renews the working set.
MAX_TOTAL_WORK = 2e10  # It stops after this much work plus MAX_SWEEPS sweeps.
MAX_SWEEPS = 1e4

# The Newton method. The costs were measured.
NEWTON_GAP_FRACTION = 0.03  # An iteration aims to reduce the gap to this fraction.
MAX_NEWTON_WEIGHTS = 1600  # A larger Newton matrix takes too long to factorize.
MAX_WEIGHTS_WITHOUT_PROJECTION = 400  # Up to this size, projecting onto the rows saves no time.
NEWTON_STEP_OVERHEAD = 3e5
NEWTON_INSTANCE_OVERHEAD = 60
CHOLESKY_SPEEDUP = 15  # Factorizing an n x n matrix takes as long as n^3 / 15 multiplications.
TYPICAL_NEWTON_STEPS = 15
# The penalty starts at this multiple of the mean dual, and is divided by it between iterations.
PENALTY_FACTOR = 3

# The active-set method.
MAX_ACTIVE_SET_INSTANCES = 5000  # Their Gram matrix takes 200 MB.
ACTIVE_SET_WORK_FACTOR = 0.3  # Its work is this factor times the cubed number of free variables.
TYPICAL_MAX_FREE_VARIABLES = 1200

GAP_ROUNDING_ERROR = 1e-14  # Cancellation can reduce the computed gap by this fraction of the risk.


class PrimalDualPoint(NamedTuple):
    """A snapshot of the attributes of `DualAscent` that certify a lower bound."""

    duals: FloatArray
    dual_W: FloatArray
    W: FloatArray


class DualAscent:
    """The state of dual ascent on a convex form.

    Attributes:
        duals: a, with the shape (n_instances,).
        dual_W: -sum_j a_j z_j.
        W: The primal iterate. It is the same object as `dual_W`, except after Newton steps.
        scores: The scores at W, with the shape (n_instances,).
        squared_norm: ||W||^2.
        group_max_scores: Shape (n_groups,).
        screening_margin: The expected change of a score in the next iteration. An instance that is
            farther than this from entering the support is excluded from the working set.
        newton_penalty: The penalty of the Newton method, or None before it takes over.
        is_progress_slow: Set by the caller, to switch from coordinate ascent to another method.
        can_use_active_set: True if the active-set method applies and has not failed.
        is_stalled: True if further iterations would be useless.
        may_have_cancellation: True if `dual_W` may be a small sum of large terms. That needs a
            warm start or a Newton step, because a coordinate step is bounded by its gain.
    """

    def __init__(self, form: ConvexForm, seed: int, duals: FloatArray) -> None:
        self.form = form
        self.points = form.points
        self.seed = seed
        is_explicit = self.points.explicit
        max_rows = int(MAX_ROW_VALUES / self.points.values_per_row) if is_explicit else 0
        self.builder = SubproblemBuilder(form, max(INITIAL_GRAM_ROWS, max_rows))
        self.layout = self.builder.layout
        self.n_groups = len(self.layout.costs)
        self.group_stats = np.empty((3, self.n_groups))
        self.group_max_scores, self.support_min_scores, self.violations = self.group_stats
        self.scores: FloatArray = np.empty(0)
        self.screening_margin = np.inf
        self.group_gap_sum = np.inf
        self.newton_penalty: float | None = None
        self.squared_norm = 0.0
        self.coordinate_work = 0.0
        self.is_progress_slow = False
        self.is_stalled = False
        hinge_codes = {HINGE_CODE, SQUARED_HINGE_CODE}
        self.can_use_active_set = not is_explicit and set(self.layout.loss_codes) <= hinge_codes
        self.duals, self.dual_W = self._make_feasible(duals)
        self.W = self.dual_W
        self.may_have_cancellation = bool(self.duals.any())
        self._break_ties()

    @cached_property
    def rng(self) -> np.random.Generator:
        """The generator that samples groups. It is lazy, because a small problem never needs it."""
        return np.random.default_rng(self.seed)

    @cached_property
    def is_small(self) -> bool:
        """True if sweeping all instances to convergence costs less than one more iteration."""
        sweep_work = len(self.duals) * (ROW_OVERHEAD + self.points.values_per_row)
        if sweep_work > ITERATION_OVERHEAD or not self.points.explicit:
            return False
        # The number of sweeps grows with C times the squared norm of a row.
        n_sweeps = 1 + self.layout.costs.mean() * self.points.compute_squared_row_norms().mean()
        return bool(sweep_work * n_sweeps <= ITERATION_OVERHEAD)

    def _make_feasible(self, duals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Rescale warm-start `duals` to this problem's bounds. Return them and their `dual_W`."""
        offsets, costs, loss_codes = self.layout
        if not (duals.any() or LINEAR_CODE in loss_codes):
            return duals, np.zeros(self.form.shape)
        fractions = np.add.reduceat(duals, offsets[:-1]) / costs
        divisors = np.where(loss_codes == SQUARED_HINGE_CODE, 1, np.maximum(fractions, 1))
        duals /= spread(divisors, offsets)
        is_linear = loss_codes == LINEAR_CODE  # The duals of these groups must sum to the cost.
        duals[offsets[:-1][is_linear]] += (costs * np.maximum(1 - fractions, 0))[is_linear]
        dual_W = self._compute_dual_weights(duals)
        if not np.all(loss_codes == HINGE_CODE):
            return duals, dual_W
        squared_norm = self.points.compute_squared_norm(dual_W)
        if squared_norm > 0:
            # The dual objective is a parabola along the ray through `duals`. Moving to its maximum
            # adapts the warm start to a change of C.
            best_factor = duals @ (1 + self.builder.margins) / squared_norm
            factor = np.clip(best_factor, 0, 1 / min(1, fractions.max()))
            return factor * duals, factor * dual_W
        return duals, dual_W

    def _compute_dual_weights(self, duals: FloatArray) -> FloatArray:
        """Return -sum_j a_j z_j."""
        family_ends = np.cumsum([family.instance_map.shape[0] for family in self.form.families])
        return -self.form.combine_instances(np.split(duals, family_ends[:-1]))

    def _set_weights(self, W: FloatArray) -> None:
        """Set both the primal iterate and the weights of the duals."""
        self.W = W
        self.dual_W = W

    def _break_ties(self) -> None:
        """Sweep once over a sample of the groups, because all instances tie at W = 0."""
        n_groups = self.n_groups
        n_instances = len(self.duals)
        if n_groups < TIE_BREAK_MIN_GROUPS or n_instances < TIE_BREAK_MIN_GROUP_SIZE * n_groups:
            return
        if not self.points.explicit or self.duals.any() or self.is_small:
            return
        n_sampled_instances = min(TIE_BREAK_MIN_GROUP_SIZE * n_groups, self.builder.max_rows)
        n_sampled_groups = max(1, n_sampled_instances * n_groups // n_instances)
        groups = np.sort(self.rng.permutation(n_groups)[:n_sampled_groups])
        scores = self.builder.margins
        thresholds = np.full(n_groups, -np.inf)
        subproblem = self.builder.build_subproblem(
            groups, scores, self.duals, thresholds, TIE_BREAK_CANDIDATES_PER_GROUP
        )
        self._run_coordinate_ascent(subproblem, scores, target_gap=0.0, max_work=1.0)

    def compute_objective_and_gap(self) -> tuple[float, float]:
        """Make one pass at W, which also updates the scores and the statistics of the groups."""
        previous_scores = self.scores
        if self.W.any():
            scores = [family.compute_scores(self.points, self.W) for family in self.form.families]
            self.scores = scores[0] if len(scores) == 1 else np.concatenate(scores)
        else:
            self.scores = self.builder.margins
        if len(previous_scores):
            stride = 1 + len(previous_scores) // SCREENING_SAMPLE_SIZE
            mean_change = np.abs(self.scores[::stride] - previous_scores[::stride]).mean()
            has_few_groups = self.n_groups <= WIDE_SCREENING_MAX_GROUPS
            factor = WIDE_SCREENING_FACTOR if has_few_groups else NARROW_SCREENING_FACTOR
            self.screening_margin = factor * float(mean_change)
        risk, self.group_gap_sum = compute_risk_and_gap(
            self.layout, self.scores, self.duals, self.group_stats
        )
        gap = self.group_gap_sum
        if self.W is not self.dual_W:
            gap += self.points.compute_squared_norm(self.W - self.dual_W) / 2
        self.squared_norm = self.points.compute_squared_norm(self.W)
        # Far from the optimum, objective - gap is a small difference of large numbers.
        return self.squared_norm / 2 + risk, max(gap, 0.0) + GAP_ROUNDING_ERROR * abs(risk)

    def copy_point(self) -> PrimalDualPoint:
        """Return the current point. The weights are never modified in place, so need no copy."""
        return PrimalDualPoint(self.duals.copy(), self.dual_W, self.W)

    def compute_gap_error(self, point: PrimalDualPoint) -> float:
        """Return how much the rounding error in `point.dual_W` has reduced the gap at `point`."""
        # With a kernel, `dual_W` is recomputed from the duals, and accumulates no error.
        if not (self.may_have_cancellation and self.points.explicit):
            return 0.0
        exact_dual_W = self._compute_dual_weights(point.duals)
        exact_term = self.points.compute_squared_norm(point.W - exact_dual_W)
        computed_term = self.points.compute_squared_norm(point.W - point.dual_W)
        return (exact_term - computed_term) / 2

    def run_iteration(self, gap: float, final_gap: float) -> None:
        """Reduce the current `gap` by a constant factor, but not far below `final_gap`."""
        use_all_instances = not self.duals.any() and self.is_small
        subproblem = self._select_working_set(use_all_instances)
        if subproblem is None:
            self.is_stalled = True
            return
        target_gap = final_gap / 2
        if not use_all_instances:
            target_gap = max(COORDINATE_GAP_FRACTION * gap, target_gap)
        if not self.points.explicit:
            grown_limit = int(GRAM_GROWTH_FACTOR * self.builder.max_rows)
            self.builder.max_rows = min(2 * INITIAL_GRAM_ROWS, grown_limit)
        n_instances = len(subproblem.instance_indices)
        uses_newton = self.newton_penalty is not None
        if self.can_use_active_set and not uses_newton and n_instances <= MAX_ACTIVE_SET_INSTANCES:
            self._run_kernel_iteration(subproblem, target_gap)
            return

        # Use coordinate ascent until it has cost about as much as the Newton method would.
        width = 1 + min(self.points.shape[1], len(subproblem.row_indices))
        n_weights = self.form.shape[0] * width
        is_newton_too_large = n_weights > MAX_NEWTON_WEIGHTS
        remaining_work = np.inf
        if not is_newton_too_large:
            newton_work = _estimate_newton_work(n_weights, width, n_instances)
            remaining_work = newton_work - self.coordinate_work
        prefers_coordinate = remaining_work > 0 and not uses_newton and not self.is_progress_slow
        if is_newton_too_large and self.W is not self.dual_W:
            self.newton_penalty = None
            self.W = self.dual_W
        elif is_newton_too_large or prefers_coordinate:
            max_work = min(remaining_work, MAX_ITERATION_WORK)
            self._run_coordinate_ascent(subproblem, self.scores, target_gap, max_work)
            sweep_work = len(self.duals) * min(width, self.points.values_per_row)
            self.is_stalled = self.coordinate_work > MAX_TOTAL_WORK + MAX_SWEEPS * sweep_work
        else:
            target_gap = NEWTON_GAP_FRACTION * min(gap, self.group_gap_sum)
            intermediate_gap = target_gap if target_gap > 2 * final_gap else 0.0
            self._run_newton(subproblem, intermediate_gap, final_gap / 2)

    def _run_kernel_iteration(self, subproblem: Subproblem, target_gap: float) -> None:
        """Use coordinate ascent until it has cost about as much as the active-set method would."""
        n_free = min(self.n_groups, TYPICAL_MAX_FREE_VARIABLES)
        remaining_work = ACTIVE_SET_WORK_FACTOR * n_free**3 - self.coordinate_work
        if remaining_work > 0 and not self.is_progress_slow:
            self._run_coordinate_ascent(subproblem, self.scores, target_gap, remaining_work)
            return
        indices = subproblem.instance_indices
        duals = self.duals[indices]
        gram = self.builder.compute_instance_gram(subproblem)
        self.can_use_active_set = solve_gram_subproblem(
            gram, subproblem.layout, self.scores[indices], duals, target_gap
        )
        self.duals[indices] = duals
        self._set_weights(self._compute_dual_weights(self.duals))

    def polish_solution(self, objective: float) -> None:
        """Solve over all instances, to machine precision."""
        self.screening_margin = np.inf
        subproblem = self._select_working_set(use_all_instances=True)
        if subproblem is not None:
            self._run_newton(subproblem, 0.0, 1e-15 * objective)

    def _select_working_set(self, use_all_instances: bool) -> Subproblem | None:
        """Return the next subproblem, or None if screening excludes every group."""
        margin = self.screening_margin
        groups = np.flatnonzero(self.violations > -margin)
        if not len(groups):
            return None
        n_rows = self.points.shape[0]
        max_rows = self.builder.max_rows
        if use_all_instances:
            n_candidates = len(self.duals)
        else:  # At the optimum, up to n_weights instances lie on the margin.
            n_candidates = MIN_CANDIDATES_PER_GROUP * min(self.W.size, n_rows) // self.n_groups
            n_candidates = max(MIN_CANDIDATES_PER_GROUP, n_candidates)
            n_candidates = min(MAX_CANDIDATES_PER_GROUP, n_candidates)
        thresholds = np.maximum(self.support_min_scores, self.group_max_scores - margin) - margin
        max_groups = len(groups)
        if n_rows > max_rows:
            max_groups = max_rows
            n_candidates = max(2, min(n_candidates, max_rows // len(groups)))
        while True:
            if max_groups < len(groups):
                # Break ties at random, or the first working sets could contain only one class.
                groups = self.rng.permutation(groups)
                most_violated = np.argpartition(-self.violations[groups], max_groups)[:max_groups]
                groups = np.sort(groups[most_violated])
            subproblem = self.builder.build_subproblem(
                groups, self.scores, self.duals, thresholds, n_candidates
            )
            n_used_rows = len(subproblem.row_indices)
            if n_used_rows <= max_rows or len(groups) == 1:
                return subproblem
            max_groups = max(1, int(ROW_LIMIT_FRACTION * len(groups) * max_rows / n_used_rows))

    def _run_coordinate_ascent(
        self, subproblem: Subproblem, scores: FloatArray, target_gap: float, max_work: float
    ) -> None:
        indices = subproblem.instance_indices
        duals = self.duals[indices]
        if self.points.explicit:
            matrix = self.points.get_rows(subproblem.row_indices)
        else:
            matrix = self.points.compute_gram(subproblem.row_indices)
        rows = pack_rows(matrix, is_gram=not self.points.explicit)
        # The state stores only the change of W, so the current scores serve as the margins.
        state = np.zeros((self.form.shape[0], matrix.shape[1] + 1))
        seed = self.seed + int(self.coordinate_work)
        self.coordinate_work += run_coordinate_ascent(
            subproblem, rows, state, scores[indices], duals, target_gap, max_work, seed
        )
        self.duals[indices] = duals
        if self.points.explicit:
            self._set_weights(self.dual_W + state)
        else:
            self._set_weights(self._compute_dual_weights(self.duals))

    def _run_newton(
        self, subproblem: Subproblem, intermediate_gap: float, final_gap: float
    ) -> None:
        from milcore_solvers.working_set.newton import SemismoothNewton

        uses_features = self.points.explicit and (
            self.points.shape[1] <= len(subproblem.row_indices)
            or self.W.size <= MAX_WEIGHTS_WITHOUT_PROJECTION
        )
        if uses_features:
            matrix = self.points.get_rows(subproblem.row_indices)
            gradient = self.W - self.dual_W
        else:  # There are fewer rows than features, so work in the span of the rows.
            if self.W is not self.dual_W:
                self.W = self.dual_W
                self.compute_objective_and_gap()
            matrix, _ = factorize_gram(self.points.compute_gram(subproblem.row_indices))
            gradient = np.zeros((self.form.shape[0], matrix.shape[1] + 1))
        typical_duals = self.duals[self.duals > 0] if self.duals.any() else self.layout.costs
        penalty = self.newton_penalty or PENALTY_FACTOR * float(typical_duals.mean())
        indices = subproblem.instance_indices
        rows = pack_rows(matrix)
        newton = SemismoothNewton(
            subproblem, rows, gradient, self.scores[indices], self.duals[indices], penalty
        )
        newton.run(intermediate_gap, final_gap)
        self.duals[indices] = newton.duals
        self.may_have_cancellation = True
        if uses_features:
            self.W = self.W + newton.weight_change
            self.dual_W = self.W - newton.gradient
        else:
            self._set_weights(self._compute_dual_weights(self.duals))
        # Reduce the penalty, because the next working set will differ.
        self.newton_penalty = max(newton.penalty / PENALTY_FACTOR**2, penalty / PENALTY_FACTOR)


def _estimate_newton_work(n_weights: int, width: int, n_instances: int) -> float:
    """Return the expected work of a Newton solve, for a W with `width` columns."""
    step_work = NEWTON_STEP_OVERHEAD + n_weights**3 / CHOLESKY_SPEEDUP + n_weights * width**2 / 2
    step_work += n_instances * (NEWTON_INSTANCE_OVERHEAD + 2 * width)
    return TYPICAL_NEWTON_STEPS * step_work
