"""The cutting-plane loop and its master problem, which OSQP solves in the dual.

For cuts b_k + <W, g_k> with the Gram matrix G, the dual is

    maximize_x  b^T x - 1/2 x^T G x,

where the entries of x that belong to each slack variable lie in a simplex. Then W = -sum_k x_k g_k.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import osqp
from scipy import sparse

from milcore.core import ConvexForm
from milcore.core.canonicalization import GroupFamily
from milcore.linalg import FloatArray, IntArray
from milcore.utils import SolverError
from milcore_solvers._linalg import apply_metric

# Any feasible x gives a valid lower bound, so an inaccurate solution is usable.
_USABLE_STATUSES = ("OSQP_SOLVED", "OSQP_SOLVED_INACCURATE", "OSQP_MAX_ITER_REACHED")


class Iterate(NamedTuple):
    """The master problem's minimizer and minimum, the true objective there, and the cut count."""

    W: FloatArray
    lower_bound: float
    objective: float
    n_cuts: int


def iter_cutting_plane_steps(
    form: ConvexForm,
    W: FloatArray,
    max_inactive_iterations: int,
    tolerances: tuple[float, float] = (0.0, 0.0),
) -> Iterator[Iterate]:
    """Yield the initial point and the result of each iteration, until no cut is violated.

    A cut is added if the mean loss exceeds its slack variable by more than its tolerance.
    `tolerances` has that of the labels first, and that of the edges second.
    """
    label_families = tuple(family for family in form.families if family.intercept)
    edge_families = tuple(family for family in form.families if not family.intercept)
    slack_forms = []
    max_violations = []
    for families, tolerance in zip((label_families, edge_families), tolerances, strict=True):
        if families:
            slack_forms.append(replace(form, families=families))
            max_violations.append(tolerance * sum(family.weights.sum() for family in families))

    master = MasterProblem(form, len(slack_forms), max_inactive_iterations)
    for slack_index, slack_form in enumerate(slack_forms):
        min_risk = sum(map(_compute_min_risk, slack_form.families))
        if np.isfinite(min_risk):
            master.add_cut(slack_index, np.zeros(form.shape), min_risk, W)

    lower_bound = -np.inf if slack_forms else 0.0
    best_objective = np.inf
    while True:
        tangents = [slack_form.risk(W) for slack_form in slack_forms]
        objective = form.points.compute_squared_norm(W) / 2 + sum(risk for risk, _ in tangents)
        best_objective = min(best_objective, objective)
        yield Iterate(W, lower_bound, objective, master.n_cuts)
        slacks = master.compute_slacks(W)
        n_old_cuts = master.n_cuts
        for slack_index, (risk, gradient) in enumerate(tangents):
            is_violated = risk - slacks[slack_index] > max_violations[slack_index]
            if is_violated or lower_bound == -np.inf:
                master.add_cut(slack_index, gradient, risk, W)
        if master.n_cuts == n_old_cuts:
            return
        W, lower_bound = master.solve(objective_scale=abs(best_objective) or 1.0)


def _compute_min_risk(family: GroupFamily) -> float:
    """Return the family's infimum if its loss declares a horizontal tangent, and else -inf."""
    if family.loss.tangent is None:
        return -np.inf
    slope, intercept = family.loss.tangent(np.zeros(1))
    return float(intercept[0] * family.weights.sum()) if slope[0] == 0 else -np.inf


class MasterProblem:
    """The current cuts, and the last solution for a warm start.

    Attributes:
        gradients: g, with the shape (n_cuts, n_weights).
        intercepts: b, with the shape (n_cuts,), like the following arrays.
        cut_weights: x.
        bound_duals: The multipliers of x >= 0.
        slack_indices: The slack variable that each cut bounds.
        inactive_counts: The number of consecutive iterations in which x was 0.
    """

    def __init__(self, form: ConvexForm, n_slacks: int, max_inactive_iterations: int) -> None:
        self.form = form
        self.n_slacks = n_slacks
        self.max_inactive_iterations = max_inactive_iterations
        self.gradients: FloatArray = np.empty((0, form.shape[0] * form.shape[1]))
        self.gram: FloatArray = np.empty((0, 0))
        self.intercepts: FloatArray = np.empty(0)
        self.cut_weights: FloatArray = np.empty(0)
        self.bound_duals: FloatArray = np.empty(0)
        self.slack_indices: IntArray = np.empty(0, int)
        self.inactive_counts: IntArray = np.empty(0, int)
        self.simplex_duals: FloatArray = np.zeros(n_slacks)

    @property
    def n_cuts(self) -> int:
        return len(self.intercepts)

    def add_cut(self, slack_index: int, gradient: FloatArray, value: float, W: FloatArray) -> None:
        """Add the cut that has `value` and `gradient` at W."""
        metric_gradient = apply_metric(self.form.points, gradient).ravel()
        self.gradients = np.vstack([self.gradients, gradient.ravel()])
        products = self.gradients @ metric_gradient
        self.gram = np.pad(self.gram, (0, 1))
        self.gram[-1] = products
        self.gram[:, -1] = products
        self.intercepts = np.append(self.intercepts, value - W.ravel() @ metric_gradient)
        self.cut_weights = np.append(self.cut_weights, 0.0)
        self.bound_duals = np.append(self.bound_duals, 0.0)
        self.slack_indices = np.append(self.slack_indices, slack_index)
        self.inactive_counts = np.append(self.inactive_counts, 0)

    def compute_slacks(self, W: FloatArray) -> FloatArray:
        """Return the maximum of each slack variable's cuts at W, with the shape (n_slacks,)."""
        cut_values = self.intercepts + self.gradients @ apply_metric(self.form.points, W).ravel()
        slacks = np.full(self.n_slacks, -np.inf)
        np.maximum.at(slacks, self.slack_indices, cut_values)
        return slacks

    def solve(self, objective_scale: float) -> tuple[FloatArray, float]:
        """Return the minimizer W and the minimum, which is of the order of `objective_scale`."""
        # The cuts' norms differ by orders of magnitude, so scale the diagonal to about 1.
        scales = np.sqrt(objective_scale / np.maximum(self.gram.diagonal(), objective_scale))
        P = self.gram * np.outer(scales, scales) / objective_scale
        q = -self.intercepts * scales / objective_scale
        A = (self.slack_indices == np.arange(self.n_slacks)[:, None]) * scales
        previous_x = self.cut_weights / scales
        previous_y = np.r_[self.simplex_duals, self.bound_duals * scales] / objective_scale
        osqp_x, osqp_y, status = _solve_with_osqp(P, q, A, previous_x, previous_y)
        self.simplex_duals = osqp_y[: self.n_slacks] * objective_scale
        self.bound_duals = osqp_y[self.n_slacks :] * objective_scale / scales

        candidates = [np.where(osqp_x > 1e-7, osqp_x, 0), previous_x]
        feasible = [x / (A @ x)[self.slack_indices] for x in candidates if np.all(A @ x > 0)]
        if not feasible:
            raise SolverError(f"OSQP's solution of the master problem is infeasible: {status}")
        best_x = min(feasible, key=lambda x: x @ P @ x / 2 + q @ x)
        best_x = _refine_with_active_set(P, q, A, best_x)
        self.cut_weights = scales * best_x / (A @ best_x)[self.slack_indices]
        W = -(self.cut_weights @ self.gradients).reshape(self.form.shape)
        minimum = self.intercepts @ self.cut_weights - self.form.points.compute_squared_norm(W) / 2
        self._remove_inactive_cuts()
        return W, float(minimum)

    def _remove_inactive_cuts(self) -> None:
        is_constant = self.gram.diagonal() == 0  # These cuts are never removed.
        is_active = (self.cut_weights > 0) | is_constant
        self.inactive_counts = np.where(is_active, 0, self.inactive_counts + 1)
        keep_mask = self.inactive_counts < self.max_inactive_iterations
        if keep_mask.all():
            return
        self.gram = self.gram[keep_mask][:, keep_mask]
        self.gradients = self.gradients[keep_mask]
        self.intercepts = self.intercepts[keep_mask]
        self.cut_weights = self.cut_weights[keep_mask]
        self.bound_duals = self.bound_duals[keep_mask]
        self.slack_indices = self.slack_indices[keep_mask]
        self.inactive_counts = self.inactive_counts[keep_mask]


def _solve_with_osqp(
    P: FloatArray, q: FloatArray, A: FloatArray, initial_x: FloatArray, initial_y: FloatArray
) -> tuple[FloatArray, FloatArray, str]:
    """Minimize 1/2 x^T P x + q^T x subject to A x = 1 and x >= 0.

    Returns:
        x, the multipliers y (those of the equalities first), and OSQP's status.
    """
    n_cuts = len(q)
    ones = np.ones(len(A))
    solver = osqp.OSQP(algebra="builtin")
    solver.setup(
        P=sparse.csc_matrix(np.triu(P)),
        q=q,
        A=sparse.csc_matrix(np.vstack([A, np.eye(n_cuts)])),
        l=np.r_[ones, np.zeros(n_cuts)],
        u=np.r_[ones, np.full(n_cuts, np.inf)],
        eps_abs=1e-6,
        eps_rel=1e-6,
        eps_prim_inf=1e-14,
        eps_dual_inf=1e-14,
        max_iter=300,
        adaptive_rho_interval=25,  # The default depends on the clock, and is not reproducible.
        verbose=False,
    )
    solver.warm_start(x=initial_x, y=initial_y)
    result = solver.solve(raise_error=False)
    status_name = osqp.SolverStatus(result.info.status_val).name
    if status_name == "OSQP_SIGINT":
        raise KeyboardInterrupt
    if status_name not in _USABLE_STATUSES or not np.isfinite(result.x).all():
        raise SolverError(f"OSQP failed on the master problem: {result.info.status}")
    return result.x, result.y, result.info.status


def _refine_with_active_set(
    P: FloatArray, q: FloatArray, A: FloatArray, x: FloatArray
) -> FloatArray:
    """Return the exact solution of the problem of `_solve_with_osqp`, from a feasible x.

    With more cuts than weights, P is singular and OSQP converges slowly. But the guaranteed
    progress of each cutting-plane iteration needs the exact optimum.
    """
    n_equalities = len(A)
    is_free = x > 0
    for _ in range(4 * len(x) + 10):
        n_free = int(np.count_nonzero(is_free))
        gradient = P @ x + q
        kkt_matrix = np.zeros((n_free + n_equalities, n_free + n_equalities))
        kkt_matrix[:n_free, :n_free] = P[is_free][:, is_free] + 1e-13 * np.eye(n_free)
        kkt_matrix[n_free:, :n_free] = A[:, is_free]
        kkt_matrix[:n_free, n_free:] = A[:, is_free].T
        right_side = np.r_[-gradient[is_free], np.zeros(n_equalities)]
        kkt_solution = np.linalg.solve(kkt_matrix, right_side)
        step = np.zeros(len(x))
        step[is_free] = kkt_solution[:n_free]
        violated = np.flatnonzero(x + step < 0)
        if len(violated):
            blocking = violated[np.argmin(x[violated] / -step[violated])]
            x = np.maximum(x + x[blocking] / -step[blocking] * step, 0)
            x[blocking] = 0
            is_free[blocking] = False
            continue
        x = x + step
        reduced_costs = np.where(is_free, 0, P @ x + q + kkt_solution[n_free:] @ A)
        if reduced_costs.min() > -1e-13:
            break
        is_free[np.argmin(reduced_costs)] = True
    return x
