"""The gain from instance labels (marks) and from censored values (limits).

marks: 60 bags of 40 tiles of invasive ductal carcinoma. A positive bag is 5% tumor. The instance
AUC is computed on the tiles of other patients, for several numbers of marked bags.

limits: generated bags, half of whose targets are right-censored. R² is computed on the true
targets of new bags.
"""

import numpy as np
from sklearn.metrics import roc_auc_score

from _common import load_dataset, parse_arguments, print_table
from milcore import Bags, MILClassifier, MILClassifierCV, MILRegressor, MILRegressorCV, ScaledModel

BAG_COUNT = 60
BAG_SIZE = 40
TUMOR_TILE_COUNT = 2
MARKED_BAG_COUNTS = (0, 4, 10, 30, 60)


def compute_tile_aucs(data, seed):
    """Return the instance AUC of an untuned and a tuned model, for each number of marked bags."""
    rng = np.random.default_rng(seed)
    tile_labels = data["instance_y"]
    patients = np.unique(data["patient"])
    is_train = np.isin(data["patient"], rng.permutation(patients)[: len(patients) // 2])
    normal_tiles = rng.permutation(np.flatnonzero(is_train & (tile_labels == 0)))
    tumor_tiles = rng.permutation(np.flatnonzero(is_train & (tile_labels == 1)))
    y = np.arange(BAG_COUNT) % 2
    rows = normal_tiles[: BAG_COUNT * BAG_SIZE].reshape(BAG_COUNT, BAG_SIZE)
    witnesses = tumor_tiles[: y.sum() * TUMOR_TILE_COUNT]
    rows[y == 1, :TUMOR_TILE_COUNT] = witnesses.reshape(-1, TUMOR_TILE_COUNT)
    rows = rng.permuted(rows, axis=1)
    X = data["X"].astype(np.float32)
    test_bag = Bags.from_list([X[~is_train]])

    def compute_auc(model, marked_bag_count):
        is_marked = np.arange(BAG_COUNT)[:, None] < marked_bag_count
        marks = np.where(is_marked, tile_labels[rows], np.nan)
        model.fit(Bags.from_list(X[rows], marks=marks), y)
        return roc_auc_score(tile_labels[~is_train], model.instance_scores(test_bag)[0])

    models = (ScaledModel(MILClassifier()), MILClassifierCV())
    return [[compute_auc(model, count) for model in models] for count in MARKED_BAG_COUNTS]


def benchmark_marks(trial_count):
    data = load_dataset("real/idc_tiles")
    if data is not None:
        mean_aucs = np.mean([compute_tile_aucs(data, seed) for seed in range(trial_count)], axis=0)
        rows = ((count, *aucs) for count, aucs in zip(MARKED_BAG_COUNTS, mean_aucs, strict=True))
        print_table(["marked bags", "untuned", "tuned"], rows)


def compute_censored_r2(seed):
    """Return R² without and with `relation`, for an untuned and a tuned model."""
    rng = np.random.default_rng(seed)
    bags = rng.normal(size=(800, 8, 10))
    y_true = (bags @ rng.normal(size=10)).max(axis=1)
    noisy_targets = y_true[:300] + 0.1 * y_true.std() * rng.normal(size=300)
    censoring_bound = np.median(noisy_targets)
    y = np.minimum(noisy_targets, censoring_bound)
    relations = np.where(noisy_targets > censoring_bound, ">", "=")

    def compute_r2(model, relation):
        return model.fit(bags[:300], y, relation=relation).score(bags[300:], y_true[300:])

    models = (MILRegressor(), MILRegressorCV())
    return [[compute_r2(model, relation) for model in models] for relation in (None, relations)]


def benchmark_limits(trial_count):
    scores = [compute_censored_r2(seed) for seed in range(trial_count)]
    as_exact, as_censored = np.mean(scores, axis=0)
    rows = [("treated as exact", *as_exact), ("treated as censored", *as_censored)]
    print_table(["limits", "untuned", "tuned"], rows)


BENCHMARKS = {"marks": benchmark_marks, "limits": benchmark_limits}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, BENCHMARKS, trials=5)
    for benchmark_name in arguments.names:
        BENCHMARKS[benchmark_name](arguments.trials)
