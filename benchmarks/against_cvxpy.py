"""A complete `MILClassifier` fit on standardized features, with and without solver="cvxpy"."""

from functools import partial
from statistics import geometric_mean

import numpy as np

from _common import load_dataset, parse_arguments, print_table, scale_features
from _timing import format_duration, measure_median_time, time_call
from milcore import Bags, MILClassifier


def iter_rows(dataset_names: list[str]):
    speedups = []
    objective_excesses = []
    for name in dataset_names:
        data = load_dataset(f"mil/{name}")
        if data is None:
            continue
        bags = Bags.from_ids(scale_features(data["X"]), data["bag"])
        model = MILClassifier().fit(bags, data["y"])
        reference = MILClassifier(solver="cvxpy")
        seconds = measure_median_time(partial(model.fit, bags, data["y"]))
        reference_seconds = measure_median_time(partial(reference.fit, bags, data["y"]))
        speedups.append(reference_seconds / seconds)
        objective_excesses.append(model.solution_.objective / reference.solution_.objective - 1)
        yield (
            name,
            format_duration(seconds),
            format_duration(reference_seconds),
            f"{speedups[-1]:.0f}x",
            f"{objective_excesses[-1]:+.2%}",
        )
    if speedups:
        mean_speedup = f"{geometric_mean(speedups):.0f}x"
        yield "mean", "", "", mean_speedup, f"{np.mean(objective_excesses):+.2%}"


def main() -> None:
    arguments = parse_arguments(__doc__, ["musk2", "elephant", "fox"])
    warmup_bags = np.random.default_rng(0).normal(size=(40, 3, 4))
    warmup_labels = np.arange(40) % 2
    seconds = time_call(partial(MILClassifier().fit, warmup_bags, warmup_labels))
    print(f"The first call took {format_duration(seconds)}, to compile or load the solver.\n")
    MILClassifier(solver="cvxpy").fit(warmup_bags, warmup_labels)
    print_table(["data set", "default", "cvxpy", "ratio", "objective"], iter_rows(arguments.names))


if __name__ == "__main__":
    main()
