"""One-vs-rest AUC on the unlabeled bags of a graph, with and without its edges.

    python benchmarks/links.py [NAME ...] [--trials N]

Instances are tf-idf vectors, and 20% of the bags are labeled. Nothing is tuned: the labels have a
total weight of 1000, and so do the edges.
"""

import warnings

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.svm import LinearSVC

from _common import load_dataset, parse_arguments, print_table
from milcore import Bags, GraphMILClassifier, MilcoreWarning
from milcore.linalg import make_segment_sum_matrix, spread

DATASETS = ("cora_passages", "webkb_passages")
LABELED_FRACTION = 0.2
TOTAL_WEIGHT = 1000


def sample_labeled_mask(data: dict, seed: int) -> np.ndarray:
    """Return a mask of the labeled bags. Pages with identical text are in the same subset."""
    y = data["y"]
    text_groups = data.get("text_group", np.arange(len(y)))
    _, first_indices, group_codes = np.unique(text_groups, return_index=True, return_inverse=True)
    splitter = StratifiedShuffleSplit(1, train_size=LABELED_FRACTION, random_state=seed)
    labeled_groups, _ = next(splitter.split(first_indices, y[first_indices]))
    return np.isin(group_codes, labeled_groups)


def compute_aucs(bags: Bags, bag_means, y: np.ndarray, is_labeled: np.ndarray) -> list[float]:
    """Return the AUC of each model for one binary target."""
    C = TOTAL_WEIGHT / is_labeled.sum()
    partial_labels = np.where(is_labeled, y, np.nan)
    models = [
        GraphMILClassifier(C=C, mu=mu, pooling=pooling)
        for pooling in ("max", "mean")
        for mu in (0, TOTAL_WEIGHT / len(bags.edges))
    ]
    model_scores = [model.fit(bags, partial_labels).decision_function(bags) for model in models]
    baseline = LinearSVC().fit(bag_means[is_labeled], y[is_labeled])
    model_scores.append(baseline.decision_function(bag_means))
    return [roc_auc_score(y[~is_labeled], scores[~is_labeled]) for scores in model_scores]


def make_row(name: str, data: dict, trial_count: int) -> list:
    X = TfidfTransformer().fit_transform(data["X"])
    y = data["y"]
    bags = Bags.from_ids(X, data["bag"], data["edges"])
    bag_means = make_segment_sum_matrix(spread(1 / bags.sizes, bags.offsets), bags.offsets) @ X
    # LIBLINEAR requires 32-bit indices.
    bag_means.indices = bag_means.indices.astype(np.int32)
    bag_means.indptr = bag_means.indptr.astype(np.int32)
    aucs = [
        compute_aucs(bags, bag_means, y == label, sample_labeled_mask(data, seed))
        for seed in range(trial_count)
        for label in np.unique(y)
    ]
    same_class_fraction = np.mean(y[bags.edges[:, 0]] == y[bags.edges[:, 1]])
    return [name, f"{same_class_fraction:.0%}", *np.mean(aucs, axis=0)]


def main() -> None:
    arguments = parse_arguments(__doc__, DATASETS, trials=5)
    # The warnings concern the threshold, which AUC ignores, and edges between different classes.
    warnings.simplefilter("ignore", MilcoreWarning)
    datasets = {name: load_dataset(f"graph/{name}") for name in arguments.names}
    rows = (make_row(name, data, arguments.trials) for name, data in datasets.items() if data)
    model_names = ["max", "max, links", "mean", "mean, links", "LinearSVC on bag means"]
    print_table(["data set", "same-class edges", *model_names], rows)


if __name__ == "__main__":
    main()
