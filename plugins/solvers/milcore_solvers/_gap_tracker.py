"""The stopping criterion of the convex solvers."""

import numpy as np

from milcore.core import Settings, Solution, Status
from milcore.linalg import FloatArray


class GapTracker:
    """Tracks the best iterate and the best lower bound on the minimum.

    Args:
        solver_name: The name for progress reports and for the solution.
        settings: Supplies `tol`, `max_iter` and the progress callback.
        W: The initial weights.
        default_max_iter: The iteration limit if `settings.max_iter` is None.

    Attributes:
        W: The iterate with the lowest objective.
        upper_bound: The objective at `W`.
        history: `upper_bound` after each iteration.
    """

    def __init__(
        self, solver_name: str, settings: Settings, W: FloatArray, default_max_iter: int
    ) -> None:
        self.solver_name = solver_name
        self.settings = settings
        self.max_iter = settings.max_iter or default_max_iter
        self.W = W
        self.upper_bound = np.inf
        self.lower_bound = -np.inf
        self.history: list[float] = []

    @property
    def gap(self) -> float:
        return max(0.0, self.upper_bound - self.lower_bound)

    @property
    def has_converged(self) -> bool:
        return self.gap <= self.settings.tol * max(abs(self.upper_bound), 1e-100) < np.inf

    @property
    def should_stop(self) -> bool:
        return self.has_converged or len(self.history) >= self.max_iter

    def update_bounds(self, W: FloatArray, objective: float, lower_bound: float) -> None:
        """Store the iterate and the lower bound, each only if it is an improvement."""
        if objective <= self.upper_bound:
            self.W = W.copy()
            self.upper_bound = float(objective)
        self.lower_bound = max(self.lower_bound, float(lower_bound))

    def record_iteration(self, W: FloatArray, objective: float, lower_bound: float) -> None:
        """Update the bounds, append to `history`, and report progress."""
        self.update_bounds(W, objective, lower_bound)
        self.history.append(self.upper_bound)
        self.settings.report(self.solver_name, self.upper_bound, self.gap)

    def make_solution(self, duals: FloatArray | None = None) -> Solution:
        """Return the best iterate. The status is "stalled" if no stopping criterion is met."""
        status: Status
        if self.has_converged:
            status = "optimal"
        elif self.should_stop:
            status = "max_iter"
        else:
            status = "stalled"
        return Solution(
            W=self.W,
            objective=self.upper_bound,
            gap=self.gap,
            status=status,
            solver=self.solver_name,
            n_iter=len(self.history),
            history=tuple(self.history),
            duals=duals,
        )
