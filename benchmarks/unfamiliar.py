"""The fraction of real slides that `unfamiliar` flags as out-of-distribution, and its cost.

Rates are means over five folds, grouped by patient or by hospital. The detector depends neither on
the labels nor on the estimator, so a fast untuned one is fitted.
"""

import time
from unittest.mock import patch

import numpy as np
from scipy import sparse
from sklearn.model_selection import GroupKFold

from _common import load_dataset, parse_arguments, print_table
from _timing import CallTimer
from milcore import Bags, MILClassifier
from milcore.estimators.training_summary import summarize_training_data


def load_slides(name):
    data = load_dataset(f"real/{name}")
    if data is None:
        raise SystemExit
    return Bags.from_ids(data["X"].astype(np.float32), data["bag"]), data


def compute_flag_rates(bags, groups, *other_cohorts):
    """Return the flagged fraction of the test folds, and of each of `other_cohorts`."""
    rates = []
    for train, test in GroupKFold(5, shuffle=True, random_state=20).split(groups, groups=groups):
        model = MILClassifier(pooling="mean", loss="logistic", C=0.01)
        model.fit(bags[train], np.arange(len(train)) % 2)
        rates.append([model.unfamiliar(cohort).mean() for cohort in (bags[test], *other_cohorts)])
    return np.mean(rates, axis=0).tolist()


def time_fit_and_summary(bags, y):
    """Return the CPU seconds of an untuned fit, and those of the training summary within it."""
    MILClassifier().fit(bags, y)  # Loads the solver.
    summary_timer = CallTimer(summarize_training_data)
    start = time.process_time()
    with patch("milcore.estimators.base.summarize_training_data", summary_timer):
        MILClassifier().fit(bags, y)
    return time.process_time() - start, summary_timer.cpu_seconds


def benchmark_cost():
    rng = np.random.default_rng(0)
    sparse_rows = sparse.random_array((2000, 10**5), density=5e-4, format="csr", rng=rng)
    matrices = {
        "200 bags of 100 x 1,024": rng.standard_normal((20_000, 1024), dtype=np.float32),
        "200 bags of 5 x 166": rng.standard_normal((1000, 166)),
        "sparse, 100,000 features": sparse_rows,
    }
    rows = []
    for name, X in matrices.items():
        bags = Bags(X, np.linspace(0, X.shape[0], 201).astype(int))
        if not sparse.issparse(X):
            X[bags.offsets[1:-1:2], :20] += 3  # One witness in each positive bag.
        rows.append([name, *time_fit_and_summary(bags, np.arange(200) % 2)])
    print_table(["bags", "seconds to fit", "of which the summary"], rows)


def benchmark_rates():
    lung_bags, lung_data = load_slides("tcga_lung")
    breast_bags, breast_data = load_slides("tcga_brca")
    organ_bags, organ_data = load_slides("tcga_organs")

    rows = []
    for name, bags, data, other_bags in (
        ("lung", lung_bags, lung_data, breast_bags),
        ("breast", breast_bags, breast_data, lung_bags),
    ):
        patient_rate, *other_rates = compute_flag_rates(
            bags, data["patient"], other_bags, organ_bags
        )
        (hospital_rate,) = compute_flag_rates(bags, data["site"])
        rows.append([name, patient_rate, hospital_rate, *other_rates])
    header = ["trained on", "new patients", "new hospitals", "lung or breast", "12 other organs"]
    print_table(header, rows)

    rows = []
    for class_index, name in enumerate(organ_data["class_names"]):
        mask = organ_data["y"] == class_index
        other_bags = organ_bags[~mask][::5]
        rates = compute_flag_rates(organ_bags[mask], organ_data["patient"][mask], other_bags)
        rows.append([name, int(mask.sum()), *rates])
    print_table(["trained on", "slides", "new patients", "11 other organs"], rows)


BENCHMARKS = {"cost": benchmark_cost, "rates": benchmark_rates}

if __name__ == "__main__":
    for benchmark_name in parse_arguments(__doc__, BENCHMARKS).names:
        BENCHMARKS[benchmark_name]()
