"""The default solver, which delegates to the best installed solver that supports the problem."""

import warnings
from collections.abc import Sequence

from milcore.core import (
    ConvexSolver,
    MILProblem,
    Settings,
    Solution,
    Solver,
    Variant,
    find_unsupported_reason,
    get_solver_by_role,
    hookimpl,
    make_distinct_problems,
    solvers,
)
from milcore.utils import MilcoreWarning, UnsupportedError
from milcore_solvers._reasons import NO_CONVEX_SOLVER_REASON


def select_convex_solver(problem: MILProblem) -> ConvexSolver | None:
    """Return the highest-priority convex solver that supports `problem`, or None."""
    convex_classes = [cls for cls in solvers().values() if issubclass(cls, ConvexSolver)]
    for solver_class in sorted(convex_classes, key=lambda cls: -cls.priority):
        try:
            solver = solver_class()
            if find_unsupported_reason(solver, problem) is None:
                return solver
        except Exception as error:  # A bug in one plugin must not disable the others.
            message = f"the solver {solver_class.name!r} was skipped because it raised {error!r}"
            warnings.warn(message, MilcoreWarning, stacklevel=2)
    return None


class Auto(Solver):
    """Selects a solver by the problem's properties.

    A convex problem goes to the highest-priority convex solver that supports it. A nonconvex one
    is minimized directly if it is smooth, and otherwise by DCA.
    """

    name = "auto"
    role = "default"
    general = True

    def refusal(self, problem: MILProblem) -> str | None:
        return None if select_convex_solver(problem) else NO_CONVEX_SOLVER_REASON

    def solve(
        self, problem: MILProblem, settings: Settings, start: Solution | None = None
    ) -> Solution:
        if not problem.is_convex:
            direct_solver = get_solver_by_role("direct")
            if find_unsupported_reason(direct_solver, problem) is None:
                return direct_solver.solve(problem, settings, start)
        convex_solver = select_convex_solver(problem)
        if convex_solver is None:
            raise UnsupportedError(NO_CONVEX_SOLVER_REASON)
        if problem.is_convex:
            return convex_solver.solve(problem, settings, start)
        return get_solver_by_role("descent", inner=convex_solver).solve(problem, settings, start)

    def solve_many(
        self, problem: MILProblem, variants: Sequence[Variant], settings: Settings
    ) -> list[Solution]:
        batch_solver = get_solver_by_role("batch")
        for variant_problem in make_distinct_problems(problem, variants):
            if find_unsupported_reason(batch_solver, variant_problem):
                return super().solve_many(problem, variants, settings)
        return batch_solver.solve_many(problem, variants, settings)


@hookimpl
def register_solvers() -> list[type[Solver]]:
    return [Auto]
