"""An augmented Lagrangian method with semismooth Newton steps, on one working set.

It takes over when coordinate ascent is slow. Its cost hardly depends on C or on the scale of the
features, but each step factorizes a matrix of the shape (n_weights, n_weights).

For multipliers b and a penalty sigma, the inner problem is smooth in W:

    minimize_W  1/2 ||W||^2 + sum_i max_{a >= 0} [<a, u> - c_i phi_i*(t_i / c_i)
                                                  - ||a - b||^2 / (2 sigma s_i)],

where a, b and u range over group i, and s_i is c_i divided by the mean cost. The maximizer a is a
proximal step from b along the scores u, and the gradient is W + sum_j a_j z_j. After each inner
solve, a becomes b and sigma increases.
"""

import math
from collections.abc import Callable

import numpy as np

from milcore.linalg import FloatArray, IntArray, spread
from milcore_solvers._jit import jit_cached
from milcore_solvers._threads import limit_blas_to_one_thread
from milcore_solvers.working_set.duality import (
    HINGE_CODE,
    LINEAR_CODE,
    LOGISTIC_CODE,
    SQUARED_HINGE_CODE,
    GroupLayout,
    compute_risk_and_gap,
    solve_logistic_dual_sum,
)
from milcore_solvers.working_set.newton_matrix import NewtonMatrix
from milcore_solvers.working_set.packed_arrays import (
    PackedInstances,
    PackedRows,
    add_instance,
    score_group,
)
from milcore_solvers.working_set.subproblem import Subproblem

# Step limits. An intermediate solve gets fewer steps, because its working set will change.
MAX_INTERMEDIATE_STEPS = 40
MAX_FINAL_STEPS = 200


class SemismoothNewton:
    """The state of the method. The constructor copies its array arguments.

    Attributes:
        duals: The proximal step a, with the shape (n_instances,).
        multipliers: The center b of the proximal term, with the shape (n_instances,).
        scores: Shape (n_instances,).
        weight_change: The total change of W so far.
        gradient: W + sum_j a_j z_j. Half its squared norm is a term of the duality gap.
        penalty: sigma, for a group of the mean cost.
    """

    def __init__(
        self,
        subproblem: Subproblem,
        rows: PackedRows,
        gradient: FloatArray,
        scores: FloatArray,
        duals: FloatArray,
        penalty: float,
    ) -> None:
        self.layout = subproblem.layout
        self.instances = subproblem.instances
        self.rows = rows
        self.penalty = penalty
        self.scores = scores.copy()
        self.duals = duals.copy()
        self.multipliers = duals.copy()
        self.gradient = gradient.copy()
        self.weight_change = np.zeros_like(gradient)
        self.score_direction = np.zeros_like(duals)
        self.trial_duals = np.empty_like(duals)
        self.relative_costs = self.layout.costs / self.layout.costs.mean()
        self.all_groups = np.arange(len(self.relative_costs))
        self.rho = np.zeros(len(self.relative_costs))
        self.instance_groups = spread(self.all_groups, self.layout.offsets)
        self.matrix = NewtonMatrix(subproblem, rows, gradient.shape, self.relative_costs)

    def run(self, intermediate_gap: float, final_gap: float) -> None:
        """Iterate until the duality gap is at most `final_gap`.

        If `intermediate_gap` is larger, also stop once the gap without its gradient term is at most
        `intermediate_gap`.
        """
        # The factorizations are too small for threads, and SciPy's would compete with NumPy's.
        with limit_blas_to_one_thread():
            self._run_steps(intermediate_gap, final_gap)

    def _run_steps(self, intermediate_gap: float, final_gap: float) -> None:
        is_intermediate = final_gap < intermediate_gap
        group_stats = np.empty((3, len(self.all_groups)))
        instance_costs = self.relative_costs[self.instance_groups]
        damping = 0.0
        n_inner_steps = 0
        self._update_multipliers(penalty_factor=1.0)
        for _ in range(MAX_INTERMEDIATE_STEPS if is_intermediate else MAX_FINAL_STEPS):
            self.matrix.update(self.duals, self.rho)
            direction = self.matrix.solve(1 / self.penalty + damping, -self.gradient / self.penalty)
            decrement = -float(np.vdot(self.gradient, direction))
            step_size = self._run_line_search(direction, decrement)
            n_inner_steps += 1

            # Steps overshoot in directions where few instances contribute curvature: damp them.
            if step_size < 0.3:
                mean_curvature = np.trace(self.matrix.lower_triangle) / self.gradient.size
                damping = max(4 * damping, 0.01 * mean_curvature, 1 / self.penalty)
            elif step_size > 0.9:
                damping /= 4

            _, gap = compute_risk_and_gap(self.layout, self.scores, self.duals, group_stats)
            residual = np.sum(self.gradient**2) / 2
            # Rockafellar's criterion: the inner accuracy is relative to the multipliers' change.
            dual_change = np.sum((self.duals - self.multipliers) ** 2 / instance_costs)
            dual_change /= self.penalty
            has_small_residual = residual <= 0.01 * min(gap, dual_change)
            has_small_decrement = decrement <= 0.4 * dual_change and step_size > 0.5
            is_inner_solved = has_small_residual or has_small_decrement
            if gap + residual <= final_gap:
                return
            if is_inner_solved and is_intermediate and gap <= intermediate_gap:
                return
            if is_inner_solved and (gap > final_gap / 2 or residual <= gap):
                self._update_multipliers(penalty_factor=3.0 if n_inner_steps <= 4 else 1.5)
                n_inner_steps = 0
            elif decrement <= 1e-16 * final_gap:
                return

    def _update_multipliers(self, penalty_factor: float) -> None:
        self.multipliers[:] = self.duals
        self.penalty = min(penalty_factor * self.penalty, 1e6 * self.layout.costs.mean())
        self._compute_trial_duals(0.0, self.all_groups)
        self._accept_trial_duals()

    def _run_line_search(self, direction: FloatArray, decrement: float) -> float:
        """Move to the approximate minimum along `direction`, and return the step size in (0, 1].

        The directional derivative at step size 0 is `-decrement`.
        """
        duals = self.duals
        trial_duals = self.trial_duals
        score_direction = self.score_direction
        _score_instances(self.instances, self.rows, direction, score_direction)
        end_product = self._compute_trial_duals(1.0, self.all_groups)
        end_slope = float(np.sum(direction**2) - decrement + end_product - duals @ score_direction)
        step_size = 1.0
        if end_slope > 0.2 * decrement > 0:
            # A group with the same support and rho at both ends has duals that are linear in the
            # step size, so only the other groups are recomputed during the search.
            is_nonlinear = self.rho != self.matrix.rho
            support_changed = (trial_duals > 0) != self.matrix.support_mask
            is_nonlinear[self.instance_groups[support_changed]] = True
            groups = np.flatnonzero(is_nonlinear)
            indices = np.flatnonzero(is_nonlinear[self.instance_groups])
            nonlinear_start = duals[indices] @ score_direction[indices]
            nonlinear_end = trial_duals[indices] @ score_direction[indices]
            linear_rate = end_slope + decrement - (nonlinear_end - nonlinear_start)

            def compute_slope(size: float) -> float:
                nonlinear_term = self._compute_trial_duals(size, groups)
                return float(size * linear_rate - decrement + nonlinear_term - nonlinear_start)

            step_size = _find_slope_root(compute_slope, -decrement, end_slope)
            nonlinear_duals = trial_duals[indices]
            trial_duals[:] = duals + step_size * (trial_duals - duals)
            trial_duals[indices] = nonlinear_duals
        self.scores += step_size * score_direction
        self.weight_change += step_size * direction
        self.gradient += step_size * direction
        self._accept_trial_duals()
        return step_size

    def _compute_trial_duals(self, step_size: float, groups: IntArray) -> float:
        """Set `trial_duals` and `rho` of `groups`. Return <trial_duals, score_direction> there."""
        arrays = (
            self.multipliers,
            self.scores,
            self.score_direction,
            self.relative_costs,
            self.trial_duals,
            self.rho,
        )
        return _compute_proximal_step(self.layout, groups, arrays, self.penalty, step_size)

    def _accept_trial_duals(self) -> None:
        _add_dual_changes(self.instances, self.rows, self.trial_duals, self.duals, self.gradient)
        self.duals, self.trial_duals = self.trial_duals, self.duals


def _find_slope_root(
    compute_slope: Callable[[float], float], start_slope: float, end_slope: float
) -> float:
    """Return an approximate root in (0, 1) of an increasing function, by modified regula falsi.

    The function is `start_slope` < 0 at 0, and `end_slope` > 0 at 1.
    """
    low = 0.0
    high = 1.0
    low_slope = start_slope
    high_slope = end_slope
    for _ in range(30):
        step_size = low + (high - low) * low_slope / (low_slope - high_slope)
        slope = compute_slope(step_size)
        if abs(slope) <= -0.1 * start_slope:
            break
        if slope > 0:
            high = step_size
            high_slope = slope
            low_slope /= 2
        else:
            low = step_size
            low_slope = slope
            high_slope /= 2
    return step_size


@jit_cached
def _score_instances(
    instances: PackedInstances, rows: PackedRows, W: FloatArray, out: FloatArray
) -> None:
    """Set `out[j]` to <W, z_j> for every instance."""
    for group in range(len(instances.group_offsets) - 1):
        score_group(instances, rows, W, np.uint64(group), out)


@jit_cached
def _add_dual_changes(
    instances: PackedInstances,
    rows: PackedRows,
    new_duals: FloatArray,
    old_duals: FloatArray,
    out: FloatArray,
) -> None:
    """Add sum_j (new_duals[j] - old_duals[j]) z_j to `out`, which has the shape of W."""
    for group in range(len(instances.group_offsets) - 1):
        for j in range(instances.group_offsets[group], instances.group_offsets[group + 1]):
            if new_duals[j] != old_duals[j]:
                add_instance(instances, rows, group, j, new_duals[j] - old_duals[j], out)


@jit_cached
def _compute_proximal_step(
    layout: GroupLayout,
    groups: IntArray,
    arrays: tuple[FloatArray, FloatArray, FloatArray, FloatArray, FloatArray, FloatArray],
    penalty: float,
    step_size: float,
) -> float:
    """Write the proximal step a at `scores + step_size * score_direction` to `out`.

    In each group a = max(v - threshold, 0), with v = multipliers + penalty * scores. Its Jacobian
    on the support is penalty * (I - rho 1 1^T), and `rho` is written too. `relative_costs` and
    `rho` have the shape (n_groups,), and the other arrays (n_instances,).

    Returns:
        <a, score_direction> over `groups`.
    """
    offsets, costs, loss_codes = layout
    multipliers, scores, score_direction, relative_costs, out, rho = arrays
    product = 0.0
    for group in groups:
        start = np.uint64(offsets[group])
        end = np.uint64(offsets[group + 1])
        cost = costs[group]
        loss_code = loss_codes[group]
        group_penalty = penalty * relative_costs[group]
        score_shift = 0.0 if loss_code == LOGISTIC_CODE else 1.0
        min_threshold = 0.0 if loss_code in (HINGE_CODE, SQUARED_HINGE_CODE) else -math.inf
        count = 0
        total = 0.0
        for j in range(start, end):
            score = scores[j] + step_size * score_direction[j] + score_shift
            out[j] = multipliers[j] + group_penalty * score
            count += out[j] > min_threshold
            total += out[j] if out[j] > min_threshold else 0.0
        rho[group] = 0.0
        # Michelot's algorithm: solve for the threshold on the current support, and then remove the
        # entries below it, until the support stops changing.
        while count > 0 and not (loss_code == HINGE_CODE and total <= cost):
            if loss_code in (HINGE_CODE, LINEAR_CODE):
                dual_sum = cost
                rho[group] = 1 / count
            elif loss_code == SQUARED_HINGE_CODE:
                rho[group] = 1 / (count + 2 * cost / group_penalty)
                dual_sum = total * (1 - count * rho[group])
            else:
                scale = count * group_penalty
                dual_sum = solve_logistic_dual_sum(total / scale, 1 / scale, cost, 0.0)
                rho[group] = 1 / (count + dual_sum * (1 - dual_sum / cost) / group_penalty)
            # The threshold is mean - dual_sum / count. Subtracting these terms separately is exact
            # for a support of one instance.
            mean = total / count
            previous_count = count
            count = 0
            total = 0.0
            for j in range(start, end):
                is_in_support = (out[j] - mean) + dual_sum / previous_count > 0
                count += is_in_support
                total += out[j] if is_in_support else 0.0
            if count >= previous_count or count == 0:
                for j in range(start, end):
                    out[j] = (out[j] - mean) + dual_sum / previous_count
                break
        for j in range(start, end):
            out[j] = out[j] if out[j] > 0 else 0.0
            product += out[j] * score_direction[j]
    return product
