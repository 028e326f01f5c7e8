"""Preconditioned L-BFGS on one smooth objective, in the inner product of its points."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from milcore.linalg import FloatArray, IntArray, Points
from milcore.optimize import BatchLBFGS
from milcore_solvers.smooth.hessian import Preconditioner, pack_weights

HISTORY_SIZE = 20  # The stored corrections cost little compared with a pass.
MAX_LINE_SEARCH_TRIALS = 30
RELATIVE_NOISE = 1e-7  # The relative error of an objective that is computed from float32 scores.
# On a convex problem, a preconditioner that costs more gradient evaluations than this is delayed
# until that many have been made.
MAX_IMMEDIATE_PRECONDITIONER_COST = 10
# On a nonconvex problem the curvature changes quickly, especially at first. These limit the number
# of gradient evaluations between updates of the preconditioner.
INITIAL_UPDATE_INTERVAL = 6
MAX_UPDATE_INTERVAL = 30


class SmoothObjective(Protocol):
    """1/2 ||W||^2 plus a differentiable risk.

    Attributes:
        preconditioner_cost: The cost of `make_preconditioner`, in gradient evaluations.
    """

    points: Points
    preconditioner_cost: int

    def compute_risk(self, W: FloatArray) -> tuple[float, FloatArray]:
        """Return the risk and its gradient, which has the size of W."""

    def make_preconditioner(self, W: FloatArray) -> Preconditioner:
        """Return an approximate inverse of the objective's Hessian at W."""


class Iterate(NamedTuple):
    """A point of the descent. `predicted_decrease` refers to the step that led to it."""

    W: FloatArray
    objective: float
    predicted_decrease: float
    weight_squared_norm: float
    gradient_squared_norm: float
    risk_gradient_squared_norm: float


def iter_lbfgs_steps(
    objective: SmoothObjective, W: FloatArray, is_convex: bool = False
) -> Iterator[Iterate]:
    """Yield the initial point and then the result of each step, until the line search fails."""
    points = objective.points
    cost = objective.preconditioner_cost
    n_weights = W.size
    shape = W.shape

    def compute_dot(left: FloatArray, right: FloatArray) -> FloatArray:
        """Return the inner product of two results of `pack_weights`, with the shape (1, 1)."""
        return np.asarray(left[:, :n_weights] @ right[:, -n_weights:].T)

    def compute_value_and_gradient(x: FloatArray, _: IntArray) -> tuple[FloatArray, FloatArray]:
        # A steep loss may overflow, and the line search then shortens the step.
        with np.errstate(over="ignore", invalid="ignore"):
            risk, risk_gradient = objective.compute_risk(x[0, :n_weights].reshape(shape))
            return compute_dot(x, x)[0] / 2 + risk, x + pack_weights(points, risk_gradient)

    def make_iterate() -> Iterate:
        risk_gradient = lbfgs.gradient - lbfgs.x
        return Iterate(
            W=lbfgs.x[0, :n_weights].reshape(shape),
            objective=lbfgs.values.item(),
            predicted_decrease=lbfgs.predicted_decrease.item(),
            weight_squared_norm=compute_dot(lbfgs.x, lbfgs.x).item(),
            gradient_squared_norm=compute_dot(lbfgs.gradient, lbfgs.gradient).item(),
            risk_gradient_squared_norm=compute_dot(risk_gradient, risk_gradient).item(),
        )

    noise = RELATIVE_NOISE if is_convex else 0.0
    x = pack_weights(points, W)
    lbfgs = BatchLBFGS(compute_value_and_gradient, x, HISTORY_SIZE, compute_dot, noise)
    iterate = make_iterate()
    yield iterate
    n_evaluations = 0
    next_update = cost if is_convex and cost > MAX_IMMEDIATE_PRECONDITIONER_COST else 0
    has_failed = False
    while True:
        if n_evaluations >= next_update or has_failed:
            preconditioner = objective.make_preconditioner(iterate.W)
            lbfgs.set_preconditioner(preconditioner, clear_history=is_convex or has_failed)
            interval = cost
            if not is_convex:
                interval = min(cost, INITIAL_UPDATE_INTERVAL + n_evaluations, MAX_UPDATE_INTERVAL)
            next_update = n_evaluations + interval
        is_restart = not lbfgs.corrections
        previous_x = lbfgs.x
        for _ in range(MAX_LINE_SEARCH_TRIALS):
            n_evaluations += 1
            if lbfgs.step():
                break
        has_failed = np.array_equal(lbfgs.x, previous_x)
        iterate = make_iterate()
        yield iterate
        if has_failed and is_restart and lbfgs.preconditioner:
            return
