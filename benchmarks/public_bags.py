"""The tuned classifier on every public data set of bags, under nested cross-validation.

Extra trees on bag statistics and `MILClassifier()` use the same outer folds. A data set's metric
is the mean over its folds, and a family's is the mean over its data sets.
"""

import time
import warnings
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

from _common import load_dataset, print_table
from _metrics import compute_accuracy, compute_bag_auc, predict_class_scores
from _reference_models import BagStatisticsForest
from _result_cache import parse_task_arguments, run_jobs
from milcore import Bags, MILClassifier, MILClassifierCV

NEWSGROUPS = ("alt_atheism", "comp_graphics", "rec_autos", "sci_med")
BIRDS = ("winter_wren", "pacific_slope_flycatcher", "varied_thrush")
# Each family's number of outer folds, which is lower for large data sets, and its data sets.
FAMILIES = {
    "musk": (10, ["mil/musk1", "mil/musk2"]),
    "animals": (10, ["mil/elephant", "mil/fox"]),
    "newsgroups": (10, [f"mil/newsgroups_{name}" for name in NEWSGROUPS]),
    "trec": (5, ["mil/trec9_1", "mil/trec9_2"]),
    "web": (10, ["mil/web2", "mil/web3"]),
    "mutagenesis": (10, ["mil/mutagenesis1", "mil/mutagenesis_atoms"]),
    "eastwest": (5, ["mil/eastwest"]),
    "birds": (3, [f"mil/birds_{name}" for name in BIRDS]),
    "corel": (3, ["mil/corel_african"]),
    "biocreative": (3, ["mil/biocreative_component"]),
    "retinopathy": (5, ["mil/retinopathy"]),
    "miml": (3, ["miml/scene", "miml/birds_hja"]),
}
METHODS = {"tuned": MILClassifierCV, "trees": BagStatisticsForest, "untuned": MILClassifier}


def evaluate_method(make_model, data: dict, fold_count: int, seed: int) -> dict:
    bags = Bags.from_ids(data["X"], data["bag"])
    y = data["y"] if "y" in data else data["Y"]
    splitter_class = StratifiedKFold if y.ndim == 1 else KFold
    fold_metrics = []
    instance_scores = []
    instance_labels = []
    for train, test in splitter_class(fold_count, shuffle=True, random_state=seed).split(y, y):
        with warnings.catch_warnings(action="ignore"):  # Untuned fits warn about unscaled features.
            start = time.process_time()
            model = make_model().fit(bags[train], y[train])
            seconds = time.process_time() - start
        scores = predict_class_scores(model, bags[test])
        auc = compute_bag_auc(y[test], scores)
        fold_metrics.append([auc, compute_accuracy(y[test], scores), seconds])
        if "instance_y" in data and hasattr(model, "instance_scores"):
            labels_by_bag = bags.split(data["instance_y"])
            instance_labels += [labels_by_bag[bag_index] for bag_index in test]
            instance_scores += model.instance_scores(bags[test])

    metrics = dict(zip(("AUC", "accuracy", "seconds"), np.mean(fold_metrics, axis=0), strict=True))
    if instance_scores:
        labels = np.concatenate(instance_labels)
        is_labeled = labels >= 0
        y_true = labels[is_labeled] if y.ndim == 1 else np.eye(y.shape[1])[labels[is_labeled]]
        metrics["instance AUC"] = roc_auc_score(y_true, np.concatenate(instance_scores)[is_labeled])
    return metrics


def print_results(results) -> None:
    by_dataset = results.groupby(["family", "task", "method"]).mean().drop(columns="repeat")
    by_family = by_dataset.groupby(["family", "method"]).mean()
    for means in (by_dataset.droplevel("family"), by_family):
        table = means.unstack().dropna(axis=1, how="all")
        print_table(["", *(" ".join(column) for column in table)], table.itertuples())


def iter_jobs(arguments):
    for family in arguments.tasks:
        fold_count, dataset_names = FAMILIES[family]
        for dataset_name in dataset_names:
            data = load_dataset(dataset_name)
            if data is None:
                continue
            for method in arguments.methods:
                for seed in arguments.seeds:
                    task = dataset_name.split("/")[1]
                    key = {"family": family, "task": task, "method": method, "repeat": seed}
                    yield key, partial(evaluate_method, METHODS[method], data, fold_count, seed)


def main() -> None:
    arguments = parse_task_arguments(__doc__, FAMILIES, METHODS, repeats=3)
    jobs = list(iter_jobs(arguments))
    if jobs:
        print_results(run_jobs(jobs, arguments.record))


if __name__ == "__main__":
    main()
