"""The CVXPY model, with one epigraph variable per group, and its lower bound.

Every loss and pooling is a supremum of affine functions. The backend's multipliers, projected onto
their feasible set, select one such function each, and the resulting quadratic is minimized in
closed form. So the lower bound is valid even if the backend's solution is inaccurate.
"""

import warnings
from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from milcore.core import LINEAR, MAX, ConvexForm, Settings, Solution
from milcore.core.canonicalization import GroupFamily
from milcore.linalg import ArrayPoints, FloatArray, check_gram_size, make_segment_sum_matrix, spread
from milcore.utils import Option, PluginError, SolverError, TooLargeError
from milcore_solvers._gap_tracker import GapTracker
from milcore_solvers._linalg import build_instances, factorize_gram

MAX_MODEL_ENTRIES = 20_000_000
MODEL_ENTRIES_PER_GB = 4e6  # The memory that a solve was measured to need.
MAX_KERNEL_ROWS = 4000  # Factorizing the Gram matrix takes cubic time.
MIN_TOL = 1e-6  # The backends' multipliers cannot certify a smaller relative gap.

_BACKEND_OPTIONS: dict[str, dict[str, float]] = {
    "clarabel": {},
    "ecos": {"max_iters": 500},
    "osqp": {"eps_abs": 1e-8, "eps_rel": 1e-8, "max_iter": 200_000, "adaptive_rho_interval": 25},
}


def minimize_form(form: ConvexForm, settings: Settings, backend: str) -> Solution:
    """Solve `form` with a CVXPY backend, and compute the gap from its multipliers."""
    if backend == "ecos" and "ECOS" not in cp.installed_solvers():
        raise PluginError("backend='ecos' is not installed; install milcore's 'ecos' extra")
    if not form.points.explicit:
        return _minimize_kernel_form(form, settings, backend)
    _check_model_size(form)

    weights = cp.Variable(form.shape[0] * form.shape[1])
    terms = [_FamilyTerm(form, family, weights) for family in form.families]
    constraints = [] if form.max_norm is None else [cp.norm(weights) <= form.max_norm]
    for term in terms:
        constraints.extend(term.constraints.values())
    objective = cp.sum_squares(weights) / 2 + sum(term.risk for term in terms)
    model = cp.Problem(cp.Minimize(objective), constraints)
    _run_backend(model, backend, settings.max_iter)
    status = model.status
    if weights.value is None or status not in ("optimal", "optimal_inaccurate", "user_limit"):
        raise SolverError(f"the {backend} backend ended with the status {status!r}")
    W = weights.value.reshape(form.shape)
    if form.max_norm is not None:
        W = W / max(1.0, np.linalg.norm(W) / form.max_norm)

    # The backend's run counts as one iteration. A limit of 1 turns a remaining gap into the status
    # "max_iter", and a limit of 2 into "stalled".
    max_iter = 1 if status == "user_limit" else 2
    tracker_settings = replace(settings, tol=max(settings.tol, MIN_TOL), max_iter=None)
    tracker = GapTracker("cvxpy", tracker_settings, W, max_iter)
    tracker.record_iteration(W, form.compute_objective(W), _compute_lower_bound(form, terms))
    return replace(tracker.make_solution(), message=f"{backend} ended with the status {status!r}")


def _minimize_kernel_form(form: ConvexForm, settings: Settings, backend: str) -> Solution:
    """Solve on explicit features that reproduce the Gram matrix, and convert the weights back."""
    n_rows = form.points.shape[0]
    check_gram_size(n_rows, MAX_KERNEL_ROWS)
    features, to_coefficients = factorize_gram(form.points.compute_gram(np.arange(n_rows)))
    points = ArrayPoints(features).with_constant(form.points.constant)
    explicit_form = replace(form, points=points, shape=(form.shape[0], features.shape[1] + 1))
    solution = minimize_form(explicit_form, settings, backend)
    W = np.column_stack([solution.W[:, :-1] @ to_coefficients, solution.W[:, -1]])
    return replace(solution, W=W)


def _check_model_size(form: ConvexForm) -> None:
    n_terms = sum(family.instance_map.nnz for family in form.families)
    n_entries = n_terms * form.points.values_per_row
    if n_entries > MAX_MODEL_ENTRIES:
        raise TooLargeError(
            f"the CVXPY model would have {n_entries:,.0f} entries (roughly "
            f"{n_entries / MODEL_ENTRIES_PER_GB:,.0f} GB to solve), and the limit is "
            f"{MAX_MODEL_ENTRIES:,}; use ",
            Option("solver", "auto"),
            " without ",
            Option("max_norm"),
        )


def _run_backend(model: cp.Problem, backend: str, max_iter: int | None) -> None:
    options = dict(_BACKEND_OPTIONS[backend])
    if max_iter is not None:
        options["max_iters" if backend == "ecos" else "max_iter"] = max_iter
    try:
        with warnings.catch_warnings():  # The gap reports the accuracy.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            warnings.filterwarnings("ignore", ".*(approximated|too many subexpressions)")
            model.solve(solver=backend.upper(), **options)
    except cp.SolverError as error:
        raise SolverError(f"the {backend} backend failed: {error}") from error


class _FamilyTerm:
    """The risk of one family, in epigraph form.

    Attributes:
        risk: The CVXPY expression.
        constraints: Upper bounds on the "scores" (only with an inner loss), on the "values" that
            are pooled, and on the "pooled" values (not for max pooling).
    """

    def __init__(self, form: ConvexForm, family: GroupFamily, weights: cp.Variable) -> None:
        # `Cvxpy.refusal` has checked that these exist.
        assert family.loss.conic is not None
        assert family.inner.conic is not None
        assert family.pooling.conic is not None
        self.family = family
        self.constraints: dict[str, cp.Constraint] = {}
        Z = build_instances(form.points, family.instance_map, form.shape[0], family.intercept)
        n_instances = Z.shape[0]
        values = sparse.csc_matrix(Z) @ weights + family.margins
        pooled = cp.Variable(len(family.weights))
        if family.inner != LINEAR:
            scores = cp.Variable(n_instances)
            self.constraints["scores"] = values <= scores
            values = family.inner.conic(cp, -scores)
        if family.pooling == MAX:
            sum_matrix = make_segment_sum_matrix(np.ones(n_instances), family.offsets)
            value_bounds = sparse.csc_matrix(sum_matrix).T @ pooled
        else:
            value_bounds = cp.Variable(n_instances)
            pooled_bounds = family.pooling.conic(cp, value_bounds, family.offsets)
            self.constraints["pooled"] = pooled_bounds <= pooled
        self.constraints["values"] = values <= value_bounds
        self.risk = family.weights @ family.loss.conic(cp, -pooled)

    def compute_minorant(self) -> tuple[float, FloatArray]:
        """Return b and a (n_instances,) such that risk(W) >= b + sum_j a_j <W, z_j> for all W."""
        family = self.family
        offsets = family.offsets
        assert family.loss.tangent is not None
        assert family.inner.tangent is not None
        assert family.pooling.tangent is not None
        duals = {
            name: np.ravel(constraint.dual_value) for name, constraint in self.constraints.items()
        }
        value_duals = np.maximum(duals["values"], 1e-300)
        group_duals = duals.get("pooled", np.add.reduceat(value_duals, offsets[:-1]))
        group_duals = np.maximum(group_duals, 1e-100)

        # Compose the affine minorants of the pooling, the inner loss and the loss.
        normalized_duals = value_duals / spread(group_duals, offsets)
        slopes, intercepts = family.pooling.tangent(normalized_duals, offsets)
        if "scores" in duals:
            inner_slopes, inner_intercepts = family.inner.tangent(duals["scores"] / value_duals)
            intercepts = intercepts + np.add.reduceat(slopes * inner_intercepts, offsets[:-1])
            slopes = slopes * inner_slopes
        loss_slopes, loss_intercepts = family.loss.tangent(group_duals / family.weights)
        coefficients = spread(family.weights * loss_slopes, offsets) * slopes
        constant = family.weights @ (loss_intercepts + loss_slopes * intercepts)
        return constant + np.sum(coefficients * family.margins), coefficients


def _compute_lower_bound(form: ConvexForm, terms: list[_FamilyTerm]) -> float:
    """Return the minimum of 1/2 ||W||^2 plus the terms' minorants, subject to `max_norm`."""
    minorants = [term.compute_minorant() for term in terms]
    gradient = form.combine_instances([coefficients for _, coefficients in minorants])
    gradient_norm = float(np.linalg.norm(gradient))
    weight_norm = gradient_norm if form.max_norm is None else min(gradient_norm, form.max_norm)
    intercept = sum(constant for constant, _ in minorants)
    return intercept + weight_norm**2 / 2 - weight_norm * gradient_norm
