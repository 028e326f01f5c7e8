"""The outer loop: the active-set method on all instances if it suits the form, else dual ascent."""

from weakref import WeakKeyDictionary

import numpy as np

from milcore.core import HINGE, SQUARED_HINGE, ConvexForm, Settings, Solution
from milcore.core.canonicalization import GroupFamily
from milcore.linalg import FloatArray, Points, to_dense
from milcore_solvers._gap_tracker import GapTracker
from milcore_solvers._linalg import build_instances
from milcore_solvers.working_set.active_set import ActiveSet
from milcore_solvers.working_set.dual_ascent import DualAscent
from milcore_solvers.working_set.duality import concatenate_margins, make_group_layout

SOLVER_NAME = "working_set"
DEFAULT_MAX_ITER = 1000
# With up to this many values (instances times weights), a problem is solved to machine precision.
MAX_TINY_PROBLEM_VALUES = 10_000
EXACT_RELATIVE_GAP = 1e-12  # Rounding error leaves a relative gap of this size.

# Dual ascent.
STALL_WINDOW = 30  # It has stalled if this many iterations reduce the gap by less than 5%.
SLOW_PROGRESS_WINDOW = 10  # It changes its inner method if this many do not halve the gap.
MAX_RELATIVE_GAP_ERROR = 1e-7  # A gap with more rounding error than this is corrected.

# The active-set method needs one pivot per group, so coordinate ascent is faster for many groups.
MAX_ACTIVE_SET_GROUPS = 1000
# With more weights than this, sweeps slow down, and that limit grows up to fourfold.
GROUP_LIMIT_BASE_WEIGHTS = 50
# With several blocks, dual mass moves within a group over many pivots. The active-set method is
# then faster only if the groups are few, and the problem is tiny or has a nearly hard margin.
MULTI_BLOCK_BASE_GROUPS = 200
MULTI_BLOCK_GROUPS_PER_WEIGHT = 5
HARD_MARGIN_THRESHOLD = 10  # For C times the mean squared norm of a row.
MAX_INSTANCE_VALUES = 2**24  # The method materializes the instances as a dense matrix.
MAX_DENSIFIED_WEIGHTS = 300  # Up to this width, it does so even for sparse rows.
GAP_REDUCTION_PER_ITERATION = 20  # Pivots count as one iteration until they divide the gap by this.
MAX_POLISH_ITERATIONS = 30  # These may follow convergence, to reach the exact optimum.

# The family of the negative bags is the same object in every iteration of DCA.
_instance_cache: WeakKeyDictionary[GroupFamily, tuple[Points, FloatArray]] = WeakKeyDictionary()


def minimize_form(form: ConvexForm, settings: Settings, start: Solution | None) -> Solution:
    """Minimize a form in which every group has max pooling or a single instance."""
    if not form.families:
        W = np.zeros(form.shape)
        return Solution(W, 0.0, 0.0, "optimal", SOLVER_NAME, n_iter=1, history=(0.0,))
    n_instances = sum(family.instance_map.shape[0] for family in form.families)
    duals = start.duals if start is not None and start.solver == SOLVER_NAME else None
    if duals is None or len(duals) != n_instances:
        duals = np.zeros(n_instances)
    if _should_use_active_set(form, n_instances):
        solution = _run_active_set(form, settings, duals.copy())
        if solution.status != "stalled":
            return solution
    return _run_dual_ascent(form, settings, duals.copy())


def _should_use_active_set(form: ConvexForm, n_instances: int) -> bool:
    """Return True if the form has only hinge losses, and few enough groups and instances."""
    points = form.points
    has_only_hinges = all(family.loss in (HINGE, SQUARED_HINGE) for family in form.families)
    n_weights = form.shape[0] * form.shape[1]
    n_values = n_weights * n_instances
    if not points.explicit or not has_only_hinges or n_values > MAX_INSTANCE_VALUES:
        return False
    costs = np.concatenate([family.weights for family in form.families])
    n_groups = len(costs)
    if form.shape[0] == 1:
        can_densify = n_weights <= MAX_DENSIFIED_WEIGHTS or 2 * points.values_per_row > n_weights
        limit_factor = np.clip(n_weights / GROUP_LIMIT_BASE_WEIGHTS, 1, 4)
        return can_densify and bool(n_groups <= MAX_ACTIVE_SET_GROUPS * limit_factor)
    max_groups = max(MULTI_BLOCK_BASE_GROUPS, MULTI_BLOCK_GROUPS_PER_WEIGHT * n_weights)
    if n_weights > MAX_DENSIFIED_WEIGHTS or n_groups > min(MAX_ACTIVE_SET_GROUPS, max_groups):
        return False
    if n_values <= MAX_TINY_PROBLEM_VALUES:
        return True
    return bool(costs.mean() * points.compute_squared_row_norms().mean() > HARD_MARGIN_THRESHOLD)


def _run_active_set(form: ConvexForm, settings: Settings, duals: FloatArray) -> Solution:
    """Pivot on all instances. Rounding error or the work limit gives the status "stalled"."""
    Z = np.concatenate([_get_dense_instances(form, family) for family in form.families])
    linear_terms = 1 + concatenate_margins(form)
    active_set = ActiveSet(Z, False, make_group_layout(form), linear_terms, duals)
    tracker = GapTracker(SOLVER_NAME, settings, np.zeros(form.shape), DEFAULT_MAX_ITER)
    target_gap = None
    n_polish_iterations = MAX_POLISH_ITERATIONS if settings.polish else 0
    for objective, gap, is_stalled in active_set.iterate():
        if target_gap is None:
            target_gap = gap / GAP_REDUCTION_PER_ITERATION
        has_converged = gap <= settings.tol * abs(objective)
        is_inexact = gap > EXACT_RELATIVE_GAP * abs(objective)
        if has_converged and is_inexact and n_polish_iterations and not is_stalled:
            n_polish_iterations -= 1
        elif has_converged or is_stalled or gap <= target_gap:
            W = active_set.state.reshape(form.shape)
            tracker.record_iteration(W, objective, active_set.compute_lower_bound())
            target_gap = gap / GAP_REDUCTION_PER_ITERATION
            if tracker.should_stop:
                break
    return tracker.make_solution(duals)


def _get_dense_instances(form: ConvexForm, family: GroupFamily) -> FloatArray:
    """Return the family's instances, with the shape (n_instances, n_weights), from the cache."""
    if family not in _instance_cache or _instance_cache[family][0] is not form.points:
        Z = build_instances(form.points, family.instance_map, form.shape[0], family.intercept)
        _instance_cache[family] = (form.points, to_dense(Z))
    return _instance_cache[family][1]


def _run_dual_ascent(form: ConvexForm, settings: Settings, duals: FloatArray) -> Solution:
    """Alternate between solving on a working set and a pass that computes the gap."""
    ascent = DualAscent(form, settings.seed, duals)
    tracker = GapTracker(SOLVER_NAME, settings, ascent.W, DEFAULT_MAX_ITER)
    objective, gap = ascent.compute_objective_and_gap()
    tracker.update_bounds(ascent.W, objective, objective - gap)
    gaps = [gap]
    certificate = ascent.copy_point()  # The point that gave the best lower bound.
    while True:
        if not tracker.has_converged:
            ascent.run_iteration(min(gap, tracker.gap), settings.tol * abs(tracker.upper_bound))
            objective, gap = ascent.compute_objective_and_gap()
        lower_bound = objective - gap
        factor = 1.0
        decrease = 0.0
        is_nearly_separable = lower_bound < 1.5 * ascent.squared_norm
        if gap > settings.tol * abs(objective) and is_nearly_separable:
            factor, decrease = _find_best_scale(ascent)
        if lower_bound > tracker.lower_bound:
            certificate = ascent.copy_point()
        tracker.record_iteration(factor * ascent.W, objective - decrease, lower_bound)
        gaps.append(tracker.gap)
        is_gap_stalled = len(gaps) > STALL_WINDOW and gaps[-1] > 0.95 * gaps[-STALL_WINDOW]
        if tracker.should_stop or ascent.is_stalled or is_gap_stalled:
            break
        ascent.is_progress_slow = (
            len(gaps) > SLOW_PROGRESS_WINDOW and gaps[-1] > gaps[-SLOW_PROGRESS_WINDOW] / 2
        )

    # The exact solution of a tiny problem is cheap. It makes the model independent of the order of
    # the rows, and of whether a row is repeated or weighted.
    is_tiny = len(duals) * ascent.W.size <= MAX_TINY_PROBLEM_VALUES
    if settings.polish and tracker.has_converged and is_tiny:
        ascent.polish_solution(abs(tracker.upper_bound))
        objective, gap = ascent.compute_objective_and_gap()
        if gap <= tracker.gap + EXACT_RELATIVE_GAP * abs(objective):
            tracker.W = ascent.W
            tracker.upper_bound = objective
            tracker.lower_bound = objective - gap
            tracker.history[-1] = min(objective, tracker.history[-1])
            certificate = ascent.copy_point()
    gap_error = ascent.compute_gap_error(certificate)
    if gap_error > MAX_RELATIVE_GAP_ERROR * abs(tracker.upper_bound):
        tracker.lower_bound -= gap_error
    return tracker.make_solution(ascent.duals)


def _find_best_scale(ascent: DualAscent) -> tuple[float, float]:
    """Return the best factor s >= 1 for W under the hinge loss, and the decrease of the objective.

    At a large C, the gap is mostly C times many tiny margin violations. Scaling W up slightly
    removes them all, long before the duals converge.
    """
    families = ascent.form.families
    costs = ascent.layout.costs
    if any(family.loss != HINGE or np.ndim(family.margins) for family in families):
        return 1.0, 0.0
    # The loss of each group is max(0, intercept + s * slope).
    intercepts = np.concatenate(
        [np.full(len(family.weights), 1.0 + family.margins) for family in families]
    )
    slopes = ascent.group_max_scores + 1 - intercepts
    has_loss = ascent.group_max_scores > -1
    groups = np.flatnonzero(has_loss & (intercepts + 1.2 * slopes < 0))  # Breakpoints below 1.2.
    if not len(groups):
        return 1.0, 0.0
    groups = groups[np.argsort(intercepts[groups] / -slopes[groups])]
    breakpoints = intercepts[groups] / -slopes[groups]
    derivatives = (
        breakpoints * ascent.squared_norm
        + costs[has_loss] @ slopes[has_loss]
        - np.cumsum(costs[groups] * slopes[groups])
    )
    best_index = min(int(np.searchsorted(derivatives, 0)), len(groups) - 1)
    factor = float(breakpoints[best_index])
    old_losses = np.maximum(intercepts + slopes, 0)
    new_losses = np.maximum(intercepts + factor * slopes, 0)
    decrease = float(costs @ (old_losses - new_losses))
    decrease += (1 - factor * factor) * ascent.squared_norm / 2
    return (factor, decrease) if decrease > 0 else (1.0, 0.0)
