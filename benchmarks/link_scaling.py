"""Fit time and iterations on a growing graph of bags, for three solvers.

Bags have 5 instances of 20 features, and a fifth are labeled. There are three edges per bag, 90% of
them within a class. As in the paper, the total weights of the labels and of the edges are constant,
which keeps the difficulty constant. "Rounds" are the cutting-plane iterations per convex step.
"""

from functools import partial

import numpy as np

from _common import print_table
from _timing import format_duration, measure_median_time
from milcore import Bags, GraphMILClassifier
from milcore.datasets import make_witness_bags
from milcore_solvers.cutting_plane import CuttingPlane

TOTAL_WEIGHT = 100.0
BAG_COUNTS = {
    "cutting_plane": (500, 5000, 50_000),
    "working_set": (500, 5000, 50_000),
    "cvxpy": (500,),
}


class RecordingCuttingPlane(CuttingPlane):
    """The cutting-plane solver, which also records the iteration count of each DCA step."""

    def __init__(self):
        super().__init__()
        self.iteration_counts = []

    def minimise(self, form, settings, start):
        solution = super().minimise(form, settings, start)
        self.iteration_counts.append(solution.n_iter)
        return solution


def make_graph(bag_count: int) -> tuple[Bags, np.ndarray]:
    bags, y = make_witness_bags(bag_count, 5, 20, 1, 3.0, random_state=0)
    rng = np.random.default_rng(0)
    pairs = rng.integers(bag_count, size=(20 * bag_count, 2))
    keep_mask = (y[pairs[:, 0]] == y[pairs[:, 1]]) | (rng.random(len(pairs)) < 1 / 9)
    edges = pairs[keep_mask][: 3 * bag_count]
    is_labeled = rng.random(bag_count) < 0.2
    return Bags(bags.X, bags.offsets, edges), np.where(is_labeled, y, np.nan)


def time_solver(solver_name: str, bag_count: int) -> tuple[float, float, str]:
    """Return the seconds, the objective, and the formatted mean number of rounds."""
    bags, y = make_graph(bag_count)
    is_cutting_plane = solver_name == "cutting_plane"
    solver = RecordingCuttingPlane() if is_cutting_plane else solver_name
    model = GraphMILClassifier(
        C=TOTAL_WEIGHT / np.isfinite(y).sum(), mu=TOTAL_WEIGHT / len(bags.edges), solver=solver
    )
    seconds = measure_median_time(partial(model.fit, bags, y))
    rounds = f"{np.mean(solver.iteration_counts):.0f}" if is_cutting_plane else ""
    return seconds, model.solution_.objective, rounds


def iter_rows():
    GraphMILClassifier(C=100).fit(*make_graph(200))  # Compiles the solver.
    for name, bag_counts in BAG_COUNTS.items():
        previous_seconds = None
        for bag_count in bag_counts:
            seconds, objective, rounds = time_solver(name, bag_count)
            growth = f"{seconds / previous_seconds:.1f}x" if previous_seconds else ""
            yield name, f"{bag_count:,}", format_duration(seconds), growth, rounds, objective
            previous_seconds = seconds


if __name__ == "__main__":
    print_table(["solver", "bags", "fit time", "growth", "rounds", "objective"], iter_rows())
