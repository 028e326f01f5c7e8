"""The tuned classifier on real embeddings, against a model of bag means and `attention`.

full:      five folds, grouped by patient
small:     60 or 150 training slides; all other patients are the test set
sites:     five folds, grouped by hospital
instances: the scores of single nuclei and tiles
organs:    many slides and classes
speed:     one fit on one thread
"""

import argparse
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from _common import load_dataset, print_table
from _metrics import compute_bag_auc
from _reference_models import BagMeanModel, make_attention
from _result_cache import FIRST_SEED, run_jobs
from milcore import Bags, MILClassifierCV

# Each task's data set, and the name of its label array.
TASKS = {
    "breast subtype": ("tcga_brca", "y"),
    "lung subtype": ("tcga_lung", "y"),
    "TP53": ("tcga_brca", "TP53_mut"),
    "CDH1": ("tcga_brca", "CDH1_mut"),
    "colon": ("colon_nuclei", "y"),
    "lymphocytosis": ("lymphocytosis", "y"),
    "reviews": ("reviews", "y"),
    "organs": ("tcga_organs", "y"),
}
SUBTYPE_TASKS = ["breast subtype", "lung subtype"]
SLIDE_TASKS = [*SUBTYPE_TASKS, "TP53", "CDH1"]
METHODS = {"tuned": MILClassifierCV, "means": BagMeanModel, "attention": make_attention}
FOLD_COUNT = 5


class Task(NamedTuple):
    bags: Bags
    y: np.ndarray
    patients: np.ndarray
    sites: np.ndarray


def load_real_dataset(name):
    data = load_dataset(f"real/{name}")
    if data is None:
        raise SystemExit(0)
    return data | {"X": data["X"].astype(np.float32)}


def load_task(task_name):
    dataset_name, label_name = TASKS[task_name]
    data = load_real_dataset(dataset_name)
    labeled_indices = np.flatnonzero(data[label_name] >= 0)
    patients = data.get("patient", np.arange(len(data[label_name])))
    return Task(
        Bags.from_ids(data["X"], data["bag"])[labeled_indices],
        data[label_name][labeled_indices].astype(int),
        patients[labeled_indices],
        data.get("site", patients)[labeled_indices],
    )


def make_split(task, groups, fold, seed=FIRST_SEED):
    splitter = StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=seed)
    return list(splitter.split(task.y, task.y, groups))[fold]


def fit_model(model, task, train, pass_sites=False):
    """Fit `model` in place on one thread, and return the CPU seconds."""
    fit_params = {}
    if isinstance(model, MILClassifierCV):
        fit_params["groups"] = task.patients[train]
        fit_params["site"] = task.sites[train] if pass_sites else None
    bags = task.bags[train]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        model.fit(bags, task.y[train], **fit_params)
        return time.process_time() - start


def compute_task_auc(model, task, indices):
    return compute_bag_auc(task.y[indices], model.predict_proba(task.bags[indices]))


def benchmark_full_cohort(task_name, method, fold):
    task = load_task(task_name)
    train, test = make_split(task, task.patients, fold)
    model = METHODS[method]()
    fit_model(model, task, train)
    return {
        "AUC": compute_task_auc(model, task, test),
        "AUC in training": compute_task_auc(model, task, train),
    }


def benchmark_small_cohort(task_description, method, repeat):
    task_name, cohort_size = task_description.split(", ")
    task = load_task(task_name)
    rng = np.random.default_rng(FIRST_SEED + repeat)
    train = []
    for label in (0, 1):
        class_indices = np.flatnonzero(task.y == label)
        count = max(6, round(int(cohort_size) * len(class_indices) / len(task.y)))
        train += rng.permutation(class_indices)[:count].tolist()
    test = np.flatnonzero(~np.isin(task.patients, task.patients[train]))
    model = METHODS[method]()
    fit_model(model, task, train)
    return {"AUC": compute_task_auc(model, task, test)}


def benchmark_unseen_sites(task_name, method, repeat):
    task = load_task(task_name)
    seed_offset, fold = divmod(repeat, FOLD_COUNT)
    train, test = make_split(task, task.sites, fold, FIRST_SEED + seed_offset)
    model = METHODS[method.removesuffix(", with site")]()
    fit_model(model, task, train, pass_sites=method.endswith("with site"))
    return {"AUC": compute_task_auc(model, task, test)}


def make_tile_bags(data, patients, bag_count, rng):
    """Return bags of 40 tiles, their labels and the tile labels. Positive bags are 15% tumor."""
    is_selected = np.isin(data["patient"], patients)
    normal_tiles = np.flatnonzero(is_selected & (data["instance_y"] == 0))
    tumor_tiles = np.flatnonzero(is_selected & (data["instance_y"] == 1))
    y = np.arange(bag_count) % 2
    rows = np.array([rng.choice(normal_tiles, 40, replace=False) for _ in y])
    rows[y == 1, :6] = [rng.choice(tumor_tiles, 6, replace=False) for _ in range(y.sum())]
    return Bags.from_list(data["X"][rows]), y, data["instance_y"][rows].ravel()


def benchmark_instance_scores(task_name, method, fold):
    model = METHODS[method]()
    if task_name == "colon nuclei":
        task = load_task("colon")
        train, test = make_split(task, task.patients, fold)
        fit_model(model, task, train)
        test_bags = task.bags[test]
        labels_by_bag = task.bags.split(load_real_dataset("colon_nuclei")["instance_y"])
        y_true = np.concatenate([labels_by_bag[bag_index] for bag_index in test])
    else:
        data = load_real_dataset("idc_tiles")
        rng = np.random.default_rng(FIRST_SEED + fold)
        patients = rng.permutation(np.unique(data["patient"]))
        train_bags, y, _ = make_tile_bags(data, patients[::2], 100, rng)
        test_bags, _, y_true = make_tile_bags(data, patients[1::2], 200, rng)
        model.fit(train_bags, y)
    scores = np.concatenate(model.instance_scores(test_bags))
    return {
        "instance AUC": roc_auc_score(y_true, scores),
        "others above 0": np.mean(scores[y_true == 0] > 0),
        "witnesses above 0": np.mean(scores[y_true == 1] > 0),
    }


def benchmark_organs(task_name, method, fold):
    task = load_task(task_name)
    train, test = make_split(task, task.patients, fold)
    model = MILClassifierCV() if method == "tuned" else BagMeanModel(SVC(C=10))
    seconds = fit_model(model, task, train)
    return {"accuracy": np.mean(model.predict(task.bags[test]) == task.y[test]), "seconds": seconds}


def benchmark_speed(task_name, method, fold):
    task = load_task(task_name)
    train, _ = make_split(task, task.patients, fold)
    make_model = METHODS[method]
    warmup_indices = np.random.default_rng(0).permutation(train)[:40]
    fit_model(make_model(), task, warmup_indices)  # Triggers the lazy imports.
    return {"seconds": fit_model(make_model(), task, train)}


SMALL_TASKS = [f"{name}, {size}" for name in SLIDE_TASKS for size in (60, 150)]
# Each benchmark's function, tasks, methods, and number of folds or repeats.
BENCHMARKS = {
    "full": (benchmark_full_cohort, [name for name in TASKS if name != "organs"], METHODS, 5),
    "small": (benchmark_small_cohort, SMALL_TASKS, ["tuned", "means"], 8),
    "sites": (benchmark_unseen_sites, SUBTYPE_TASKS, ["tuned, with site", "tuned", "means"], 10),
    "instances": (benchmark_instance_scores, ["colon nuclei", "tiles"], ["tuned", "means"], 5),
    "organs": (benchmark_organs, ["organs"], ["tuned", "SVC"], 5),
    "speed": (benchmark_speed, SUBTYPE_TASKS, METHODS, 1),
}


def run_benchmark(name, cache_path):
    function, tasks, methods, repeat_count = BENCHMARKS[name]
    jobs = [
        (
            {"benchmark": name, "task": task, "method": method, "repeat": repeat},
            partial(function, task, method, repeat),
        )
        for task, method, repeat in product(tasks, methods, range(repeat_count))
    ]
    results = run_jobs(jobs, cache_path)
    results = results[results["benchmark"] == name].dropna(axis=1)
    means = results.drop(columns=["benchmark", "repeat"]).groupby(["task", "method"]).mean()
    for metric_name in means:
        table = means[metric_name].unstack().loc[tasks, list(methods)]
        print_table([f"{name}: {metric_name}", *table], table.itertuples())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="*", choices=list(BENCHMARKS), default=list(BENCHMARKS))
    parser.add_argument("--record", type=Path, help="reuse and extend this file of results")
    arguments = parser.parse_args()
    load_real_dataset("tcga_brca")  # Exits before any job starts if the data is missing.
    for name in arguments.parts:
        run_benchmark(name, arguments.record)


if __name__ == "__main__":
    main()
