"""SciPy's L-BFGS as a solver for differentiable convex forms."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from milcore.core import ConvexSolver, Solution, hookimpl, outline


class LBFGS(ConvexSolver):
    """L-BFGS for a differentiable loss and pooling, without a kernel."""

    name = "lbfgs"

    def refusal(self, problem):
        loss, pooling, inner = outline(problem)
        if not (loss.smooth and pooling.smooth and inner.smooth) or pooling.p is not None:
            return "it requires a differentiable loss and pooling"
        if problem.links is not None or problem.max_norm is not None:
            return "it supports neither links nor max_norm"
        return None if problem.points.explicit else "it does not support kernels"

    def minimise(self, form, settings, start):
        solution = None

        def compute_objective_and_gradient(w):
            nonlocal solution
            W = w.reshape(form.shape).copy()
            risk, risk_gradient = form.risk(W)
            objective = w @ w / 2 + risk
            gradient = w + risk_gradient.ravel()
            gap = gradient @ gradient / 2  # A valid bound, as the objective is 1-strongly convex.
            status = "optimal" if gap <= settings.tol * objective else "stalled"
            solution = Solution(W, objective, gap, status, self.name, n_iter=0)
            return objective, gradient

        def stop_if_optimal(w):
            if solution.status == "optimal":
                raise StopIteration

        initial_weights = np.zeros(form.shape) if start is None else start.W
        result = minimize(
            compute_objective_and_gradient,
            initial_weights.ravel(),
            jac=True,
            method="L-BFGS-B",
            callback=stop_if_optimal,
            options={"maxiter": settings.max_iter or 1000, "ftol": 0, "gtol": 0},
        )
        status = "max_iter" if result.status == 1 else solution.status
        return replace(solution, status=status, n_iter=result.nit)


@hookimpl
def register_solvers():
    return [LBFGS]
