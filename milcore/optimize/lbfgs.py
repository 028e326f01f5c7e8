"""L-BFGS on a batch of small problems, which then share each product with the data."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from milcore.linalg import BoolArray, FloatArray, IntArray

HISTORY_SIZE = 6  # The number of correction pairs; each costs four vector operations per step.
INITIAL_STEP_NORM = 0.3  # The length of the first step, which has no curvature information.
BACKTRACKING_FACTOR = 0.3  # A rejected step is retried at this fraction of its size.
CONVERGENCE_WINDOW = 4  # Progress is measured over this many accepted steps.
ARMIJO_CONSTANT = 1e-4  # A step must achieve this fraction of the first-order decrease.
MIN_STEP_SIZE = 1e-6  # Below this step size, rounding error prevents further progress.

# Maps iterates (m, p) and their problem indices (m,) to values (m,) and gradients (m, p).
BatchObjective = Callable[[FloatArray, IntArray], tuple[FloatArray, FloatArray]]
Preconditioner = Callable[[FloatArray], FloatArray]


class Correction(NamedTuple):
    """The L-BFGS correction pair of one step, for every active problem.

    Attributes:
        s: The step, of shape (m, p).
        y: The change of the gradient, of shape (m, p).
        rho: 1 / <s, y>, of shape (m, 1); 0 for a rejected step or nonpositive curvature.
    """

    s: FloatArray
    y: FloatArray
    rho: FloatArray


def _dot_rows(a: FloatArray, b: FloatArray) -> FloatArray:
    return np.asarray(np.vecdot(a, b)[:, None])


class BatchLBFGS:
    """L-BFGS iterations from each row of `x`, with an independent step size for each problem.

    A problem whose step is rejected backtracks in the next step, while the others advance.

    Args:
        function: The objective, which is called once per step.
        x: The initial points, of shape (n_problems, p).
        history_size: The number of correction pairs to store.
        dot: The row-wise inner product, as a column. The default is Euclidean.
        noise: The relative rounding error of the objective. If a step changes the objective by
            less, the directional derivative determines whether it is accepted.

    Attributes:
        active_indices: The indices of the m problems that are still being solved.
        step_size: The fraction of the full quasi-Newton step to try next, of shape (m, 1).
        predicted_decrease: The decrease predicted for the last full step, of shape (m, 1).
    """

    def __init__(
        self,
        function: BatchObjective,
        x: FloatArray,
        history_size: int = HISTORY_SIZE,
        dot: Callable[[FloatArray, FloatArray], FloatArray] = _dot_rows,
        noise: float = 0.0,
    ) -> None:
        self.function = function
        self.x = x
        self.dot = dot
        self.noise = noise
        self.active_indices: IntArray = np.arange(len(x))
        self.values, self.gradient = function(x, self.active_indices)
        self.corrections: deque[Correction] = deque(maxlen=history_size)
        self.preconditioner: Preconditioner | None = None
        self._rescale_preconditioner = False
        gradient_norm = np.sqrt(np.abs(dot(self.gradient, self.gradient)))
        # Without a preconditioner, the initial inverse Hessian is this multiple of the identity.
        self._initial_scale: FloatArray = INITIAL_STEP_NORM / np.maximum(gradient_norm, 1e-9)
        self.step_size = np.ones_like(self._initial_scale)
        self.predicted_decrease = np.ones_like(self._initial_scale)

    def set_preconditioner(self, preconditioner: Preconditioner, clear_history: bool) -> None:
        """Use `preconditioner` as the initial inverse Hessian.

        With `clear_history`, the correction pairs are discarded. Otherwise the preconditioner is
        rescaled to match the curvature of the latest pair.
        """
        self.preconditioner = preconditioner
        self._rescale_preconditioner = not clear_history
        self.step_size = np.ones_like(self.step_size)
        if clear_history:
            self.corrections.clear()

    def step(self) -> BoolArray:
        """Try one step for each problem, and return the (m, 1) mask of the accepted steps."""
        dot = self.dot
        s = -self.step_size * self._apply_inverse_hessian()
        slope = dot(s, self.gradient)
        new_values, new_gradient = self.function(self.x + s, self.active_indices)

        old_values = self.values[:, None]
        is_accepted = new_values[:, None] <= old_values + ARMIJO_CONSTANT * slope
        if self.noise:
            within_noise = new_values[:, None] <= old_values + self.noise * np.abs(old_values)
            is_accepted |= within_noise & (dot(s, new_gradient) < -slope / 2)

        self._add_correction(s, np.where(is_accepted, new_gradient - self.gradient, 0), is_accepted)
        self.predicted_decrease = np.abs(slope) / (2 * self.step_size)
        self.step_size = np.where(is_accepted, 1, BACKTRACKING_FACTOR * self.step_size)
        self.x = np.where(is_accepted, self.x + s, self.x)
        self.gradient = np.where(is_accepted, new_gradient, self.gradient)
        self.values = np.where(is_accepted[:, 0], new_values, self.values)
        return np.asarray(is_accepted)

    def select_problems(self, mask: BoolArray) -> None:
        """Continue with only the active problems in `mask`, of shape (m,)."""
        self.active_indices = self.active_indices[mask]
        self.x = self.x[mask]
        self.values = self.values[mask]
        self.gradient = self.gradient[mask]
        self.step_size = self.step_size[mask]
        self._initial_scale = self._initial_scale[mask]
        corrections = (Correction(s[mask], y[mask], rho[mask]) for s, y, rho in self.corrections)
        self.corrections = deque(corrections, self.corrections.maxlen)

    def _add_correction(self, s: FloatArray, y: FloatArray, is_accepted: BoolArray) -> None:
        """Store the pair (`s`, `y`), and update the scale of the initial inverse Hessian."""
        min_curvature = np.finfo(self.x.dtype).eps ** 1.5
        curvature = self.dot(s, y)
        is_positive = curvature > min_curvature
        rho = is_positive / np.maximum(curvature, min_curvature)
        self.corrections.append(Correction(s, y, rho))
        # Negative curvature means that the accepted step was too short.
        scale = np.where(
            is_accepted & (curvature < 0), 2 * self._initial_scale, self._initial_scale
        )
        secant_scale = curvature / np.maximum(self.dot(y, y), min_curvature**2)
        self._initial_scale = np.where(is_positive, secant_scale, scale)

    def _apply_inverse_hessian(self) -> FloatArray:
        """Multiply the gradient by the estimated inverse Hessian, by the two-loop recursion."""
        corrections = [correction for correction in self.corrections if correction.rho.any()]
        q = self.gradient.copy()
        alphas = []
        for s, y, rho in reversed(corrections):
            alphas.append(rho * self.dot(s, q))
            q -= alphas[-1] * y
        if self.preconditioner is None:
            q = self._initial_scale * q
        else:
            q = self.preconditioner(q)
            if self._rescale_preconditioner and corrections:
                _, y, rho = corrections[-1]
                curvature_ratio = rho * self.dot(y, self.preconditioner(y))
                q = q / np.where(curvature_ratio > 0, curvature_ratio, 1)
        for s, y, rho in corrections:
            q += (alphas.pop() - rho * self.dot(y, q)) * s
        return q


class BatchResult(NamedTuple):
    """The final iterate, objective value, step count and convergence flag of each problem."""

    x: FloatArray
    values: FloatArray
    n_iter: IntArray
    converged: BoolArray


def minimize_batch(
    function: BatchObjective, x: FloatArray, tol: float, max_iter: int
) -> BatchResult:
    """Minimize a batch of problems by L-BFGS, starting from the rows of `x`.

    A problem has converged once `CONVERGENCE_WINDOW` accepted steps reduce its objective by at
    most the fraction `tol`, or once its step size falls below `MIN_STEP_SIZE`.
    """
    optimizer = BatchLBFGS(function, x)
    recent_values = np.full((len(x), CONVERGENCE_WINDOW), np.inf)
    result = BatchResult(
        x=x.copy(),
        values=optimizer.values.copy(),
        n_iter=np.zeros(len(x), int),
        converged=np.zeros(len(x), bool),
    )
    for iteration in range(1, max_iter + 1):
        shifted_values = np.column_stack([recent_values[:, 1:], optimizer.values])
        is_accepted = optimizer.step()
        recent_values = np.where(is_accepted, shifted_values, recent_values)
        converged = recent_values[:, 0] - optimizer.values <= tol * np.abs(optimizer.values)
        converged |= optimizer.step_size[:, 0] < MIN_STEP_SIZE
        if converged.any() or iteration == max_iter:
            active_indices = optimizer.active_indices
            result.x[active_indices] = optimizer.x
            result.values[active_indices] = optimizer.values
            result.n_iter[active_indices] = iteration
            result.converged[active_indices] = converged
            if converged.all():
                break
            optimizer.select_problems(~converged)
            recent_values = recent_values[~converged]
    return result
