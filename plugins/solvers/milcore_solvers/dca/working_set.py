"""DCA on large bags, in a few passes over the data.

With max pooling, only the top instances of a bag affect the objective. So each round runs DCA in
memory on a working set of them. One pass then computes the exact objective, and adds the instances
that the working set missed. All initializations and independent blocks use the same passes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from milcore.core import MAX, MILProblem, Settings, Solution
from milcore.linalg import (
    BoolArray,
    FloatArray,
    IntArray,
    SparseMatrix,
    make_csr,
    make_segment_sum_matrix,
    offsets_of,
    spread,
)
from milcore_solvers._local import has_large_bags, merge_block_solutions
from milcore_solvers.dca.descent import DEFAULT_MAX_ITER, DCALoop
from milcore_solvers.dca.scan import MIN_INSTANCES_PER_BAG, ScanResult, scan_bags

# With more weights than half the number of bags, the first witnesses are overfitted and never
# change. So in the first rounds, the mean of this many top instances replaces each witness.
AVERAGED_INSTANCES_BY_ROUND = (8, 3)
INITIAL_TOL = 0.02  # The tolerance while the working set is still changing.
# The final tolerance applies once the working set misses at most this fraction of the objective.
MAX_MISSED_OBJECTIVE_FRACTION = 0.2
MAX_RELATIVE_EXCESS = 0.5  # A run is abandoned if its objective exceeds the best one by this.
TRIAL_ROUNDS = 2  # After this many rounds, only the best run continues.
# A run is skipped if this fraction of its witnesses is in the working sets of earlier runs.
DUPLICATE_WITNESS_FRACTION = 0.95
PRUNING_ROUNDS = 4  # Later rounds remove nothing from the working set, which prevents cycling.
PRUNING_SCORE_MARGIN = 0.2  # An instance stays if its score is within this of its bag's maximum.


def should_use_working_sets(problem: MILProblem) -> bool:
    """Return True if the bags are large, and all terms have max pooling and the same losses."""
    expected = (problem.f1, problem.f2, problem.scale, MAX)
    has_uniform_terms = all(
        (term.f1, term.f2, term.scale, term.pooling) == expected for term in problem.extra_terms
    )
    return problem.pooling == MAX and has_uniform_terms and has_large_bags(problem)


def minimize_on_working_sets(
    loop: DCALoop, subproblems: Sequence[MILProblem], initial_weights: Sequence[FloatArray]
) -> Solution:
    """Run each distinct initialization for `TRIAL_ROUNDS`, and the best one until it converges.

    `subproblems` are the independent blocks of a problem. Each selects its best initialization
    separately, from its rows of the arrays in `initial_weights`.
    """
    runs_by_block = [
        [_Run(loop, subproblem, np.split(W, len(subproblems))[block]) for W in initial_weights]
        for block, subproblem in enumerate(subproblems)
    ]
    while active_runs := [run for run in chain(*runs_by_block) if not run.is_finished]:
        scans = scan_bags([run.problem for run in active_runs], [run.W for run in active_runs])
        for run, scan in zip(active_runs, scans, strict=True):
            run.update_working_set(scan)
        runs_by_block = [_prune_runs(runs) for runs in runs_by_block]
        for runs in runs_by_block:
            cutoff = np.inf
            for run in runs:
                run.solve_working_set(cutoff if run.n_rounds == 0 else np.inf)
                cutoff = min(cutoff, _compute_cutoff(run.objective))
        runs_by_block = [_prune_runs(runs) for runs in runs_by_block]
        histories = [runs[0].history for runs in runs_by_block]
        if all(histories):
            loop.settings.report(loop.solver_name, sum(history[-1] for history in histories), None)
        else:
            loop.settings.report(f"{loop.solver_name}: extending the working set", None, None)
    return merge_block_solutions([runs[0].make_solution() for runs in runs_by_block])


class _Run:
    """DCA from one initialization.

    Attributes:
        working_set: Instance indices, ordered by segment, with each segment's witness first.
        restricted_problem: The problem on the working set.
        last_solution: The solution of `restricted_problem`, or None before the first round.
        W: The weights of `last_solution`, in the coordinates of the full problem.
        objective: The objective of `last_solution`.
        best_W: The weights with the lowest exact objective, which is `history[-1]`.
        is_negative: Shape (n_segments,). True if a bag with the label -1 pools the segment.
        averaged_indices: The instances whose mean replaces their bag's witness in this round.
    """

    def __init__(self, loop: DCALoop, problem: MILProblem, W: FloatArray) -> None:
        self.loop = loop
        self.problem = problem
        self.restricted_problem = problem
        self.W = W
        self.best_W = W
        self.working_set: IntArray = np.empty(0, int)
        self.witnesses: IntArray = np.empty(0, int)
        self.averaged_indices: IntArray = np.empty(0, int)
        self.last_solution: Solution | None = None
        self.history: list[float] = []
        self.tol = max(loop.settings.tol, INITIAL_TOL)
        self.objective = np.inf
        self.n_rounds = 0
        self.n_recorded_rounds = 0
        self.is_finished = False
        self.has_converged = False
        negative_segments = problem.bag_segments[(problem.labels < 0) & (problem.weights > 0)]
        self.is_negative = np.isin(np.arange(len(problem.offsets) - 1), negative_segments)

    def is_duplicate(self, other_runs: "Sequence[_Run]") -> bool:
        """Return True if the working sets of `other_runs` contain nearly all positive witnesses."""
        witnesses = self.witnesses[self.problem.bag_segments[self.problem.labels > 0]]
        is_covered = np.isin(witnesses, np.concatenate([run.working_set for run in other_runs]))
        return not len(is_covered) or bool(is_covered.mean() >= DUPLICATE_WITNESS_FRACTION)

    def update_working_set(self, scan: ScanResult) -> None:
        """Record the result of a pass at W, and add its top instances to the working set."""
        self.witnesses = scan.top_indices[:, 0]
        candidates = [
            scan.top_indices[self.is_negative].ravel(),
            scan.top_indices[~self.is_negative, :MIN_INSTANCES_PER_BAG].ravel(),
        ]
        restricted_witnesses = self.witnesses
        solution = self.last_solution
        if solution is not None:
            if not self.averaged_indices.size or solution.status != "local_optimum":
                self._record_round(scan, solution)
            scores = self.restricted_problem.compute_instance_values(solution.W)
            offsets = self.restricted_problem.offsets
            deficits = spread(MAX(scores, offsets), offsets) - scores
            prune_mask = (deficits > PRUNING_SCORE_MARGIN) & spread(self.is_negative, offsets)
            prune_mask &= self.n_rounds <= PRUNING_ROUNDS
            candidates.append(self.working_set[~prune_mask])
            restricted_witnesses = self.working_set[deficits == 0]

        n_averaged = 0
        may_overfit = 2 * self.W.size > len(self.is_negative)
        if may_overfit and self.n_rounds < len(AVERAGED_INSTANCES_BY_ROUND):
            n_averaged = AVERAGED_INSTANCES_BY_ROUND[self.n_rounds]
        self.averaged_indices = scan.top_indices[~self.is_negative, :n_averaged]

        # Within a segment, put the exact witness first, and then that of the previous working set.
        indices = _sort_unique(np.concatenate(candidates))
        witnesses = np.intersect1d(indices, self.witnesses, assume_unique=True)
        priorities = np.zeros(len(indices), int)
        priorities[np.searchsorted(indices, restricted_witnesses)] = 1
        priorities[np.searchsorted(indices, witnesses)] = 2
        segments = np.searchsorted(self.problem.offsets, indices, side="right")
        self.working_set = indices[np.lexsort((-priorities, segments))]

    def _record_round(self, scan: ScanResult, solution: Solution) -> None:
        """Record the exact objective, and update the tolerance and the stopping flags."""
        settings = self.loop.settings
        if not self.history or scan.objective <= self.history[-1]:
            self.best_W = self.W
            self.history.append(scan.objective)
        self.n_recorded_rounds += 1

        restricted_losses = self.restricted_problem.compute_bag_losses(solution.W)
        bag_errors = self.problem.C * np.abs(scan.bag_losses - restricted_losses)
        link_error = abs(scan.link_loss - self.restricted_problem.compute_link_loss(solution.W))
        error = bag_errors.sum() + link_error
        has_all_witnesses = np.isin(self.witnesses, self.working_set).all()
        is_complete = bool(error <= self.tol * abs(scan.objective) or has_all_witnesses)
        self.has_converged = is_complete and self.tol == settings.tol
        self.is_finished = (
            self.has_converged
            or solution.status != "local_optimum"
            or self.n_recorded_rounds >= (settings.max_iter or DEFAULT_MAX_ITER)
        )
        if is_complete or error <= MAX_MISSED_OBJECTIVE_FRACTION * abs(scan.objective):
            self.tol = settings.tol

    def solve_working_set(self, cutoff: float) -> None:
        """Run DCA on the working set. `cutoff` is passed to `DCALoop.run`."""
        if self.is_finished:
            return
        problem = _restrict_problem(self.problem, self.working_set)
        loop = replace(self.loop, settings=Settings(tol=self.tol, seed=self.loop.settings.seed))
        # Kernel coordinates change with the working set. At W = 0 all scores tie, so each
        # segment's first instance, its witness, is selected.
        W = self.W if problem.points.explicit else np.zeros(problem.shape)
        averaged_mask = np.isin(self.working_set, self.averaged_indices)
        self.restricted_problem = problem
        self.last_solution = loop.run(_average_instances(problem, averaged_mask), W, cutoff=cutoff)
        self.W = problem.points.lift_weights(self.last_solution.W)
        self.objective = self.last_solution.objective
        self.n_rounds += 1

    def make_solution(self) -> Solution:
        assert self.last_solution is not None
        status = self.last_solution.status
        if status == "local_optimum" and not self.has_converged:
            status = "max_iter"
        return Solution(
            W=self.best_W,
            objective=self.history[-1],
            gap=None,
            status=status,
            solver=self.loop.solver_name,
            n_iter=len(self.history),
            history=tuple(self.history),
            message=self.last_solution.message,
        )


def _prune_runs(runs: list[_Run]) -> list[_Run]:
    """Return the runs of one block that should continue."""
    if runs[0].n_rounds == 0:
        return [run for i, run in enumerate(runs) if i == 0 or not run.is_duplicate(runs[:i])]
    best_run = min(runs, key=lambda run: run.objective)
    if best_run.n_rounds >= TRIAL_ROUNDS:
        return [best_run]
    return [run for run in runs if run.objective <= _compute_cutoff(best_run.objective)]


def _compute_cutoff(best_objective: float) -> float:
    return best_objective + MAX_RELATIVE_EXCESS * abs(best_objective)


def _sort_unique(values: IntArray) -> IntArray:
    """Return `np.unique(values)` for nonnegative integers. NumPy's hashing is much slower."""
    values = np.sort(values)
    return np.asarray(values[np.diff(values, prepend=-1) > 0])


def _restrict_problem(problem: MILProblem, instance_indices: IntArray) -> MILProblem:
    """Return the problem on only these instances, with their rows in memory."""
    n_blocks = problem.n_blocks
    instance_map = problem.instance_map[instance_indices]
    bag_term_map = problem.outside
    used_columns = instance_map.indices
    if bag_term_map is not None:
        used_columns = np.concatenate([used_columns, bag_term_map.indices])
    row_indices = _sort_unique(used_columns // n_blocks)

    def reindex_columns(matrix: SparseMatrix) -> SparseMatrix:
        local_rows = np.searchsorted(row_indices, matrix.indices // n_blocks)
        columns = local_rows * n_blocks + matrix.indices % n_blocks
        return make_csr(matrix.data, columns, matrix.indptr, len(row_indices) * n_blocks)

    return replace(
        problem,
        points=problem.points.take(row_indices),
        instance_map=reindex_columns(instance_map),
        offsets=np.searchsorted(np.sort(instance_indices), problem.offsets),
        outside=None if bag_term_map is None else reindex_columns(bag_term_map),
    )


def _average_instances(problem: MILProblem, mask: BoolArray) -> MILProblem:
    """Replace each segment that has instances in `mask` (n_instances,) by the mean of those."""
    if not mask.any():
        return problem
    segment_counts = np.add.reduceat(mask, problem.offsets[:-1], dtype=int)
    offsets = offsets_of(np.where(segment_counts > 0, 1, np.diff(problem.offsets)))
    counts = spread(segment_counts, problem.offsets)
    weights = np.where(counts > 0, mask / np.maximum(counts, 1), 1)
    starts_new_instance = (counts == 0) | np.isin(np.arange(len(counts)), problem.offsets)
    merge_offsets = np.append(np.flatnonzero(starts_new_instance), len(counts))
    instance_map = make_segment_sum_matrix(weights, merge_offsets) @ problem.instance_map
    return replace(problem, instance_map=instance_map, offsets=offsets)
