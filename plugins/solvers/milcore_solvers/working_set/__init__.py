"""Dual ascent on a working set, with the duality gap as the stopping criterion.

The primal problem is

    minimize_W  1/2 ||W||^2 + sum_i c_i phi_i(max_{j in group i} u_j),    u_j = m_j + <W, z_j>,

for instances z_j with margins m_j, and groups with costs c_i. phi_i(u) = loss_i(-u) is a mirrored
loss. With one dual a_j per instance and the group sums t_i = sum_{j in group i} a_j, the dual is

    maximize_{a >= 0}  sum_j a_j m_j - 1/2 ||sum_j a_j z_j||^2 - sum_i c_i phi_i*(t_i / c_i),

where phi* is the convex conjugate. At W = -sum_j a_j z_j, the duality gap is

    sum_i [c_i phi_i(max_j u_j) + c_i phi_i*(t_i / c_i) - sum_j a_j u_j].

The support of a group is its instances with a_j > 0. `driver` runs the outer loop, and
`dual_ascent` chooses among three inner methods: `coordinate`, `newton` and `active_set`.
"""

from milcore.core import (
    HINGE,
    LINEAR,
    LOGISTIC,
    MAX,
    MEAN,
    SQUARED_HINGE,
    ConvexForm,
    ConvexSolver,
    MILProblem,
    Settings,
    Solution,
    Solver,
    hookimpl,
    outline,
)
from milcore_solvers._reasons import MAX_NORM_REASON

# The compiled loops identify a loss by its index in this tuple.
SUPPORTED_LOSSES = (HINGE, SQUARED_HINGE, LOGISTIC, LINEAR)


class WorkingSet(ConvexSolver):
    """Supports the built-in losses with max or mean pooling, for explicit features or a kernel."""

    name = "working_set"
    priority = 30

    def refusal(self, problem: MILProblem) -> str | None:
        loss, pooling, inner_loss = outline(problem)
        if loss not in SUPPORTED_LOSSES:
            return f"it has no compiled loops for the loss {loss.name!r}"
        if pooling not in (MAX, MEAN):
            return f"it needs max or mean pooling, not {pooling.name}"
        if inner_loss != LINEAR:
            return "it needs f1 or f2 to be linear"
        return None if problem.max_norm is None else MAX_NORM_REASON

    def minimise(self, form: ConvexForm, settings: Settings, start: Solution | None) -> Solution:
        from milcore_solvers.working_set.driver import minimize_form

        return minimize_form(form, settings, start)


@hookimpl
def register_solvers() -> list[type[Solver]]:
    return [WorkingSet]
