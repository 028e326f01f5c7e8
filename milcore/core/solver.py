"""`Solver` and `ConvexSolver`: the interfaces that a solver plugin implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from milcore.core.canonicalization import (
    BagTermPooling,
    ConvexForm,
    make_convex_form,
    outline,
    simplify_problem,
)
from milcore.core.poolings import Pooling
from milcore.core.problem import MILProblem
from milcore.linalg import FloatArray, IntArray, offsets_of

Status = Literal["optimal", "local_optimum", "max_iter", "stalled"]
Role = Literal["default", "descent", "direct", "batch", "reference"]


def _ignore_progress(
    solver_name: str, objective: float | None = None, gap: float | None = None
) -> None:
    pass


@dataclass(frozen=True)
class Settings:
    """The parameters that every solver receives.

    Attributes:
        tol: Stop when the gap, or a local solver's progress, is at most `tol * |objective|`.
        max_iter: The maximum number of outer iterations. None selects the solver's default.
        n_init: The number of initial points that a local solver tries.
        seed: The seed of all random draws.
        polish: Whether to refine the solution beyond `tol` if that is cheap.
        report: A callback for each iteration, with the solver's name, the objective and the gap.
    """

    tol: float = 1e-3
    max_iter: int | None = None
    n_init: int = 3
    seed: int = 0
    polish: bool = True
    report: Callable[[str, float | None, float | None], None] = _ignore_progress


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of a solver.

    Attributes:
        W: The weights, of shape `problem.shape`.
        objective: The objective at W.
        gap: An upper bound on `objective` minus the global minimum. None if there is no such
            bound, as at a local optimum.
        status: "optimal" (the gap is within the tolerance), "local_optimum", or the reason for
            stopping early: "max_iter" or "stalled".
        solver: The solver's name, such as "working_set" or "dca(working_set)".
        n_iter: The number of outer iterations.
        history: The objective after each outer iteration.
        message: Details about an early stop.
        duals: Solver-specific state for a warm start. It is not saved in model files.
        allowance: An absolute gap tolerance from the solver's options, which overrides a tighter
            `Settings.tol`.
    """

    W: FloatArray = field(repr=False)
    objective: float
    gap: float | None
    status: Status
    solver: str
    n_iter: int
    history: tuple[float, ...] = field(default=(), repr=False)
    message: str = field(default="", repr=False)
    duals: FloatArray | None = field(default=None, repr=False)
    allowance: float = field(default=0.0, repr=False)


@dataclass(frozen=True, eq=False)
class Variant:
    """A modification of a problem. A tuner solves one per fold and hyperparameter combination.

    Attributes:
        C: Replaces the problem's C.
        weights: A factor on each example's loss, of shape (n_examples,). 0 excludes the example.
        pooling: Replaces the problem's pooling, in each term that uses it.
        mirrored: Whether to pool the lowest scores instead of the highest. The hypothesis is
            then -W.
        start: Initial weights, which a solver may ignore.
        hidden: The indices of rows to exclude, along with every instance that uses them.
    """

    C: float
    weights: FloatArray | None = None
    pooling: Pooling | None = None
    mirrored: bool = False
    start: FloatArray | None = None
    hidden: IntArray | None = None

    def apply_to_problem(self, problem: MILProblem) -> MILProblem:
        """Return `problem` with these modifications."""
        if self.hidden is not None:
            problem = _exclude_rows(problem, self.hidden)
        changes: dict[str, Any] = {"C": self.C}
        if self.weights is not None:
            changes["weights"] = problem.weights * self.weights[problem.owners]
        if self.pooling is not None:
            changes["pooling"] = self.pooling
            changes["extra_terms"] = tuple(
                replace(term, pooling=self.pooling) if term.pooling is problem.pooling else term
                for term in problem.extra_terms
            )
        if self.mirrored:  # y (min(-s) - u + shift) = -y (max(s) + u - shift)
            changes["labels"] = -problem.labels
            changes["shifts"] = None if problem.shifts is None else -problem.shifts
            changes["initializer"] = None
        return replace(problem, **changes)


def _exclude_rows(problem: MILProblem, rows: IntArray) -> MILProblem:
    """Remove the instances that use any of `rows`.

    Segments cannot be empty, so one that would lose all instances retains its first, with weight 0.
    """
    is_excluded = np.zeros((problem.points.shape[0], problem.n_blocks))
    is_excluded[rows] = 1
    keep_mask = abs(problem.instance_map) @ is_excluded.ravel() == 0
    segment_starts = problem.offsets[:-1]
    sizes = np.add.reduceat(keep_mask, segment_starts, dtype=int)
    keep_mask[segment_starts[sizes == 0]] = True
    return replace(
        problem,
        instance_map=problem.instance_map[np.flatnonzero(keep_mask)],
        offsets=offsets_of(np.maximum(sizes, 1)),
        weights=problem.weights * problem.expand_to_bags(sizes > 0),
    )


class Solver(ABC):
    """Minimizes a `MILProblem`. Its options are the arguments of its constructor.

    Attributes:
        name: The name under which it is registered.
        general: Whether it supports shifts, bag terms, shared segments and sums. Otherwise it
            receives them only through a convex form.
        role: When the library selects it. "default": if no solver is specified. "descent": to run
            a convex solver, passed as `inner`, on a nonconvex problem. "direct": as the first
            choice for a nonconvex problem. "batch": as the first choice for `solve_many`.
            "reference": to check other solvers against.
    """

    _plugin_category: ClassVar[str] = "solvers"
    name: ClassVar[str]
    general: ClassVar[bool] = False
    role: ClassVar[str | None] = None

    @abstractmethod
    def refusal(self, problem: MILProblem) -> str | None:
        """Return why this solver does not support `problem`, or None if it does."""

    @abstractmethod
    def solve(
        self, problem: MILProblem, settings: Settings, start: Solution | None = None
    ) -> Solution:
        """Minimize `problem`. `start` is the solution of a similar problem, and may be ignored."""

    def solve_many(
        self, problem: MILProblem, variants: Sequence[Variant], settings: Settings
    ) -> list[Solution]:
        """Minimize each of the `variants` of `problem`. Override this to share work among them."""
        solutions = []
        for variant in variants:
            variant_problem = variant.apply_to_problem(problem)
            start = None
            if variant.start is not None:
                objective = variant_problem.compute_objective(variant.start)
                start = Solution(
                    variant.start, objective, gap=None, status="stalled", solver="", n_iter=0
                )
            solutions.append(self.solve(variant_problem, settings, start))
        return solutions


class ConvexSolver(Solver):
    """Minimizes a `ConvexForm`. For a nonconvex problem, it is run as the inner solver of DCA.

    Attributes:
        priority: The solver "auto" selects the compatible solver with the highest priority.
    """

    priority: ClassVar[int] = 0

    @abstractmethod
    def minimise(self, form: ConvexForm, settings: Settings, start: Solution | None) -> Solution:
        """Minimize `form`. If there is a `start`, its W has the shape `form.shape`."""

    def solve(
        self, problem: MILProblem, settings: Settings, start: Solution | None = None
    ) -> Solution:
        simplified_problem, restore_weights = simplify_problem(problem)
        if start is not None and start.W.shape != simplified_problem.shape:
            start = None
        solution = self.minimise(make_convex_form(simplified_problem), settings, start)
        if simplified_problem is problem:
            return solution
        return replace(solution, W=restore_weights(solution.W))


def find_unsupported_reason(solver: Solver, problem: MILProblem) -> str | None:
    """Return why `solver` does not support `problem`, or None if it does.

    Unlike `solver.refusal`, this accounts for `Solver.general`.
    """
    if solver.general or not problem.is_general:
        return solver.refusal(problem)
    if type(solver).solve is not ConvexSolver.solve:
        return "it does not declare that it handles shifts, bag terms, shared segments or sums"
    for term in problem.terms:
        reason = solver.refusal(_with_canonical_pooling(term))
        if reason:
            return reason
    return None


def _with_canonical_pooling(term: MILProblem) -> MILProblem:
    """Return `term` with the pooling of its convex form, as `refusal` may read `term.pooling`."""
    _, pooling, inner = outline(term)
    if not isinstance(pooling, BagTermPooling):
        return term
    return replace(term, pooling=pooling, f2=inner, shifts=None, outside=None)
