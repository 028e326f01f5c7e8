"""Helpers of the local (nonconvex) solvers: independent blocks, warm starts and large bags."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from milcore.core import MILProblem, Settings, Solution
from milcore.core.canonicalization import split_blocks

# From this many instances on, a pass costs more than the bookkeeping that avoids it.
LARGE_INSTANCE_COUNT = 20_000
# With a kernel, a pass costs one kernel value per instance and support point.
LARGE_KERNEL_INSTANCE_COUNT = 4000
# From this mean size on, a working set is a small fraction of a bag.
LARGE_BAG_SIZE = 50


def solve_blocks_separately(
    solve_block: Callable[[MILProblem, Settings, Solution | None], Solution],
    problem: MILProblem,
    settings: Settings,
    start: Solution | None,
) -> Solution:
    """Solve the independent blocks one at a time, so that each selects its best initialization."""
    subproblems = split_blocks(problem)
    warm_starts = split_warm_start(subproblems, start)
    solutions = []
    for index, (subproblem, warm_start) in enumerate(zip(subproblems, warm_starts, strict=True)):
        block_settings = settings
        if len(subproblems) > 1:
            label = f"block {index + 1} of {len(subproblems)}"
            block_settings = replace(settings, report=partial(_report_block, settings, label))
        solutions.append(solve_block(subproblem, block_settings, warm_start))
    return merge_block_solutions(solutions)


def _report_block(
    settings: Settings, label: str, solver_name: str, objective: float | None, gap: float | None
) -> None:
    """Report progress without `objective` and `gap`, which describe only one block."""
    settings.report(f"{solver_name}: {label}", None, None)


def split_warm_start(
    subproblems: Sequence[MILProblem], start: Solution | None
) -> list[Solution | None]:
    """Return each subproblem's rows of `start`, or None where their loss is no lower than at W = 0.

    Weights that were fitted to other data can be that bad, and would trap a local solver in a
    poor optimum.
    """
    n_subproblems = len(subproblems)
    n_blocks, n_columns = subproblems[0].shape
    if start is None or start.W.shape != (n_subproblems * n_blocks, n_columns):
        return [None] * n_subproblems
    if n_subproblems > 1:
        start = replace(start, duals=None)
    warm_starts = []
    for subproblem, W in zip(subproblems, np.split(start.W, n_subproblems), strict=True):
        loss_at_zero = subproblem.compute_bag_losses(0 * W).sum()
        loss_at_start = subproblem.compute_bag_losses(W).sum()
        warm_starts.append(replace(start, W=W) if loss_at_start < loss_at_zero else None)
    return warm_starts


def has_large_bags(problem: MILProblem) -> bool:
    """Return True if a pass costs far more than processing a few instances per bag."""
    min_count = LARGE_INSTANCE_COUNT if problem.points.explicit else LARGE_KERNEL_INSTANCE_COUNT
    # Singleton bags, such as marked instances, do not count.
    n_pooled_bags = np.count_nonzero(np.diff(problem.offsets) > 1)
    n_singletons = len(problem.offsets) - 1 - n_pooled_bags
    n_pooled_instances = problem.offsets[-1] - n_singletons
    return bool(n_pooled_instances >= max(min_count, LARGE_BAG_SIZE * n_pooled_bags))


def merge_block_solutions(solutions: Sequence[Solution]) -> Solution:
    """Combine the solutions of a nonconvex problem's independent blocks."""
    if len(solutions) == 1:
        return solutions[0]
    n_iter = max(len(solution.history) for solution in solutions)
    padded_histories = [
        np.pad(solution.history, (0, n_iter - len(solution.history)), "edge")
        for solution in solutions
    ]
    history = tuple(np.sum(padded_histories, axis=0).tolist())
    merged = Solution(
        W=np.vstack([solution.W for solution in solutions]),
        objective=history[-1],
        gap=None,
        status="local_optimum",
        solver=solutions[0].solver,
        n_iter=n_iter,
        history=history,
    )
    for solution in solutions:
        if solution.status not in ("optimal", "local_optimum"):
            return replace(merged, status=solution.status, message=solution.message)
    return merged
