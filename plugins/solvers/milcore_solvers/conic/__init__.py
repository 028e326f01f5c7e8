"""The reference solver, which passes the convex form to CVXPY.

The problem is

    minimize_W  1/2 ||W||^2 + sum_i c_i loss(-pooling{inner(-u_j) : j in group i})
    subject to  ||W|| <= max_norm,

where u_j = m_j + <W, z_j>, for instances z_j with margins m_j, and groups with costs c_i.
"""

from milcore.core import (
    LINEAR,
    ConvexForm,
    ConvexSolver,
    MILProblem,
    Settings,
    Solution,
    Solver,
    hookimpl,
    outline,
)
from milcore.utils import InputError


class Cvxpy(ConvexSolver):
    """Supports any convex form. It materializes every instance, so it suits small problems.

    Args:
        backend: "clarabel", "ecos" (the `ecos` extra) or "osqp" (quadratic programs only).
    """

    name = "cvxpy"
    role = "reference"
    priority = 5

    def __init__(self, backend: str = "clarabel") -> None:
        if backend not in ("clarabel", "ecos", "osqp"):
            raise InputError(f"backend must be 'clarabel', 'ecos' or 'osqp', not {backend!r}")
        self.backend = backend

    def refusal(self, problem: MILProblem) -> str | None:
        loss, pooling, inner_loss = outline(problem)
        for function in (loss, pooling, inner_loss):
            if function.conic is None or function.tangent is None:
                return f"{function.name!r} lacks a conic form (conic) or a conjugate (tangent)"
        # The inner loss appears in the constraints, so a quadratic program needs it to be piecewise
        # linear.
        is_quadratic_program = (
            all(function.quadratic for function in (loss, pooling, inner_loss))
            and (inner_loss == LINEAR or not inner_loss.smooth)
            and problem.max_norm is None
        )
        if self.backend == "osqp" and not is_quadratic_program:
            return "OSQP solves only quadratic programs; use backend='clarabel'"
        return None

    def minimise(self, form: ConvexForm, settings: Settings, start: Solution | None) -> Solution:
        from milcore_solvers.conic.model import minimize_form

        return minimize_form(form, settings, self.backend)


@hookimpl
def register_solvers() -> list[type[Solver]]:
    return [Cvxpy]
