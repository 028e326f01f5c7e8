"""The test cases of a solver: small random problems that cover the options of `MILProblem`."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import cycle, pairwise, product
from typing import Any

import numpy as np
from scipy.special import entr

from milcore.core import (
    HINGE,
    LINEAR,
    LOGISTIC,
    LOGMEANEXP,
    MEAN,
    SOFTMAX,
    SQUARED_HINGE,
    ConvexSolver,
    Loss,
    MILProblem,
    Pooling,
    Settings,
    Solution,
    Solver,
    get_solver_by_role,
    solve,
)
from milcore.linalg import AnyArray, FloatArray, strip_auxiliary_rows, to_dense
from milcore.testing._generators import (
    GENERAL_FORM_FIELDS,
    LOSS_NAMES,
    POOLING_NAMES,
    STORAGE_FORMATS,
    make_random_problem,
)
from milcore.testing._runner import format_values

# The keyword arguments of `make_random_problem`.
ProblemConfig = dict[str, Any]


def _compute_steep_logistic_tangent(slopes: FloatArray) -> tuple[FloatArray, FloatArray]:
    slopes = np.clip(slopes, 0, 3)
    return slopes, entr(slopes / 3) + entr(1 - slopes / 3)


# No solver has special code for this loss, so each must use its attributes or reject it.
_STEEP_LOGISTIC = Loss(
    "steep_logistic",
    value=lambda margins: LOGISTIC(3 * margins),
    slope=lambda margins: 3 * LOGISTIC.slope(3 * margins),
    curvature=lambda margins: 9 * LOGISTIC.curvature(3 * margins),
    lipschitz=3.0,
    tangent=_compute_steep_logistic_tangent,
    conic=lambda cp, margins: cp.logistic(-3 * margins),
)


def _make_problem_configs() -> list[ProblemConfig]:
    losses = [Loss.named(name) for name in LOSS_NAMES]
    poolings = [Pooling.named(name) for name in POOLING_NAMES]
    basic_poolings = poolings[:4]
    hinge_max: ProblemConfig = {}
    logistic_softmax: ProblemConfig = {"f1": LOGISTIC, "pooling": SOFTMAX}
    base_configs = [hinge_max, logistic_softmax]

    # Losses and poolings.
    configs: list[ProblemConfig] = [
        {"f1": loss, "pooling": pooling} for loss, pooling in product(losses, basic_poolings)
    ]
    for loss, pooling in zip(losses, basic_poolings, strict=False):
        configs.append({"f1": LINEAR, "f2": loss, "pooling": pooling})
    configs.append({"f1": SQUARED_HINGE, "f2": LOGISTIC, "pooling": MEAN})
    configs.append({"f1": LOGISTIC, "f2": HINGE})

    # Links, scales, norm constraints and nonconvex problems.
    configs.append({"pooling": MEAN, "linked": True})
    configs += [{**config, "scale": 0.5, "C": 10.0} for config in base_configs]
    configs += [{**config, "max_norm": 0.2} for config in base_configs]
    for config in (*base_configs, {"linked": True}, {"max_norm": 0.2}):
        configs.append({**config, "convex": False})

    # Less common functions, and the general form.
    configs += [{"f1": LOGISTIC, "pooling": pooling} for pooling in poolings[4:]]
    configs.append({"f1": _STEEP_LOGISTIC, "pooling": MEAN})
    for config in (*base_configs, {"pooling": Pooling.named(3)}):
        configs.append({**config, "general_fields": GENERAL_FORM_FIELDS})
    for config in base_configs:
        configs.append({**config, "general_fields": GENERAL_FORM_FIELDS, "convex": False})

    # Instances that are single rows, which some solvers require.
    single_row_options: list[ProblemConfig] = [
        {},
        {"pooling": LOGMEANEXP, "general_fields": ("segments", "shifts", "extra_terms")},
        {"pooling": MEAN, "f1": SQUARED_HINGE, "C": 10.0},
    ]
    for convex, options in product((True, False), single_row_options):
        configs.append(
            {**logistic_softmax, **options, "single_row_instances": True, "convex": convex}
        )

    # The base configurations use every storage format, and the others one each.
    pairs = [*product(base_configs, STORAGE_FORMATS), *zip(configs, cycle(STORAGE_FORMATS))]
    return [{**config, "storage": storage} for config, storage in pairs]


PROBLEM_CONFIGS = _make_problem_configs()


def make_test_problem(index: int) -> MILProblem:
    """Return a new copy of the problem for `PROBLEM_CONFIGS[index]`."""
    return make_random_problem(np.random.default_rng(index), **PROBLEM_CONFIGS[index])


@cache
def compute_reference_minimum(index: int) -> float:
    """Return the minimum of a convex test problem, according to the reference solver."""
    reference_solver = get_solver_by_role("reference")
    return solve(make_test_problem(index), reference_solver, Settings(tol=1e-6)).objective


def collect_problem_arrays(problem: MILProblem) -> dict[str, AnyArray]:
    """Return the problem's data as dense arrays, by name."""
    points = strip_auxiliary_rows(problem.points)
    arrays: dict[str, AnyArray] = {"X": to_dense(vars(points)["X"]), "offsets": problem.offsets}
    if problem.shifts is not None:
        arrays["shifts"] = problem.shifts
    if problem.outside is not None:
        arrays["outside"] = to_dense(problem.outside)
    if problem.segments is not None:
        arrays["segments"] = problem.segments
    arrays.update(labels=problem.labels, weights=problem.weights)
    if problem.links is not None:
        arrays.update({f"link_{name}": array for name, array in vars(problem.links).items()})
    arrays["instance_map"] = to_dense(problem.instance_map)
    return arrays


@dataclass
class SolverCase:
    """A solver, with a separate copy of the problem for `PROBLEM_CONFIGS[index]`.

    Attributes:
        tol: The required relative accuracy. The solver is called with `tol / 10`.
    """

    solver: Solver
    index: int
    tol: float

    @cached_property
    def problem(self) -> MILProblem:
        return make_test_problem(self.index)

    @cached_property
    def solution(self) -> Solution:
        return self.run_solver(self.settings)

    @property
    def settings(self) -> Settings:
        return Settings(tol=self.tol / 10, n_init=1)

    def run_solver(self, settings: Settings, start: Solution | None = None) -> Solution:
        """Call the solver directly, because `milcore.core.solve` would correct its result."""
        solver = self.solver
        if isinstance(solver, ConvexSolver) and not self.problem.is_convex:
            solver = get_solver_by_role("descent", inner=solver)
        return solver.solve(self.problem, settings, start)

    def __str__(self) -> str:
        problem = make_test_problem(self.index)  # The solver may have modified `self.problem`.
        arrays = collect_problem_arrays(problem)
        del arrays["instance_map"]  # `_format_instances` is easier to read.
        return (
            f"{PROBLEM_CONFIGS[self.index]['storage']} points, f1 = {problem.f1.name}, "
            f"f2 = {problem.f2.name}, pooling = {problem.pooling.key}, C = {problem.C}, "
            f"scale = {problem.scale}, max_norm = {problem.max_norm}, "
            f"extra_terms = {problem.extra_terms}\n"
            f"{format_values(**arrays, constant=problem.points.constant)}\n"
            f"instances = {_format_instances(problem)}"
        )


def _format_instances(problem: MILProblem) -> str:
    """Return the instances as sums of terms, where "+1 e0(x3)" is row 3 in block 0."""
    instance_map = problem.instance_map
    rows, blocks = np.divmod(instance_map.indices, problem.n_blocks)
    terms = [
        f"{coefficient:+g} e{block}(x{row})"
        for coefficient, block, row in zip(instance_map.data, blocks, rows, strict=True)
    ]
    return ", ".join(" ".join(terms[start:end]) for start, end in pairwise(instance_map.indptr))
