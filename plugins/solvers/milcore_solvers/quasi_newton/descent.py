"""Descent to a local optimum, on the objective itself or on a sequence of surrogates."""

from collections.abc import Iterable
from dataclasses import replace

from milcore.core import MILProblem, Settings, Solution, Status
from milcore.core.canonicalization import GroupFamily, make_convex_form
from milcore.linalg import FloatArray
from milcore_solvers.quasi_newton.surrogate import Surrogate, SurrogateBuilder
from milcore_solvers.smooth.descent import SmoothObjective, iter_lbfgs_steps
from milcore_solvers.smooth.hessian import HessianEstimator, Preconditioner

SOLVER_NAME = "quasi_newton"
DEFAULT_MAX_ITER = 2000
CONVERGENCE_WINDOW = 3  # Stop when the total decrease over this many steps is below the tolerance.
CONVEX_FORM_COST_FACTOR = 3  # Building the convex form makes a Hessian estimate this much slower.

DEFAULT_MAX_SURROGATES = 200
MAX_STEPS_PER_SURROGATE = 60  # After this many steps, a surrogate is no longer accurate.
SURROGATE_PROGRESS_TOL = 0.05  # This fraction of a surrogate's decrease may remain for the next.
# As in a trust-region method, the ratio of actual to predicted decrease controls the damping.
POOR_DECREASE_RATIO = 0.3
GOOD_DECREASE_RATIO = 0.7


class ExactObjective:
    """A problem's objective. The preconditioner uses the Hessian of its convex upper bound at W."""

    def __init__(self, problem: MILProblem, seed: int) -> None:
        self.problem = problem
        self.points = problem.points
        self.family_cache: dict[int, GroupFamily] = {}
        n_weights = problem.shape[0] * problem.shape[1]
        self.hessian_estimator = HessianEstimator(
            problem.points, n_weights, len(problem.labels), problem.offsets[-1], seed
        )
        self.preconditioner_cost = CONVEX_FORM_COST_FACTOR * self.hessian_estimator.cost

    def compute_risk(self, W: FloatArray) -> tuple[float, FloatArray]:
        return self.problem.compute_risk(W)

    def make_preconditioner(self, W: FloatArray) -> Preconditioner:
        form = make_convex_form(self.problem, W, self.family_cache)
        return self.hessian_estimator.make_preconditioner(form, W)


def minimize_objective(
    objective: SmoothObjective, W: FloatArray, settings: Settings, progress_tol: float = 0.0
) -> Solution:
    """Run L-BFGS from W.

    It also stops when the recent decrease is at most `progress_tol` times the total decrease.
    """
    iterates = iter_lbfgs_steps(objective, W)
    values = [next(iterates).objective]
    max_iter = settings.max_iter or DEFAULT_MAX_ITER
    status: Status = "stalled"
    for iterate in iterates:
        value = iterate.objective
        values.append(value)
        settings.report(SOLVER_NAME, value, None)
        total_decrease = min(values[0] - value, abs(value))
        threshold = max(settings.tol * abs(value), progress_tol * total_decrease)
        status = "local_optimum" if iterate.predicted_decrease <= threshold else "stalled"
        recent_decrease = values[max(0, len(values) - 1 - CONVERGENCE_WINDOW)] - value
        if max(iterate.predicted_decrease, recent_decrease) <= threshold:
            break
        if len(values) > max_iter:
            status = "max_iter"
            break
    history = tuple(values[1:])
    return Solution(iterate.W, iterate.objective, None, status, SOLVER_NAME, len(history), history)


def minimize_with_surrogates(
    builder: SurrogateBuilder, initial_weights: Iterable[FloatArray], settings: Settings
) -> Solution:
    """Minimize one surrogate per initialization, and continue the best one until it converges."""
    inner_settings = Settings(tol=settings.tol / 3, max_iter=MAX_STEPS_PER_SURROGATE)

    def minimize_surrogate(model: Surrogate) -> Solution:
        return minimize_objective(model, model.center, inner_settings, SURROGATE_PROGRESS_TOL)

    surrogates = map(builder.build_surrogate, initial_weights)
    attempts = ((model, minimize_surrogate(model)) for model in surrogates)
    surrogate, proposal = min(attempts, key=lambda attempt: attempt[1].objective)
    history: list[float] = []
    status: Status = "max_iter"
    max_iter = settings.max_iter or DEFAULT_MAX_SURROGATES
    for iteration in range(1, max_iter + 1):
        predicted_objective = replace(surrogate, damping=0.0).compute_objective(proposal.W)
        predicted_decrease = surrogate.center_objective - predicted_objective
        if predicted_decrease <= settings.tol * abs(surrogate.center_objective):
            status = "stalled" if proposal.status == "stalled" else "local_optimum"
            break
        next_surrogate = builder.build_surrogate(proposal.W)
        decrease = surrogate.center_objective - next_surrogate.center_objective
        damping = surrogate.damping
        if decrease < POOR_DECREASE_RATIO * predicted_decrease:
            error = min(predicted_decrease - decrease, 2 * predicted_decrease)
            step_variance = builder.compute_score_variance(proposal.W - surrogate.center)
            damping = max(2 * damping, error / (step_variance or 1))
        elif decrease > GOOD_DECREASE_RATIO * predicted_decrease:
            damping /= 4
        history.append(min(surrogate.center_objective, next_surrogate.center_objective))
        settings.report(SOLVER_NAME, history[-1], None)
        surrogate = replace(next_surrogate if decrease > 0 else surrogate, damping=damping)
        if iteration < max_iter:
            proposal = minimize_surrogate(surrogate)
    history = history or [surrogate.center_objective]
    return Solution(
        surrogate.center, history[-1], None, status, SOLVER_NAME, len(history), tuple(history)
    )
