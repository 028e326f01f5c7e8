"""The tuned classifier against gated attention, on bags of digits and on generated slides.

Extra trees on bag statistics and the untuned classifier are also compared. Each method is trained
on one cohort and tested on another. Repeats differ in the witness digits or the slide distribution.
"""

import time
import warnings
from functools import partial
from itertools import product

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from _common import print_table
from _metrics import (
    compute_accuracy,
    compute_bag_auc,
    compute_calibration_error,
    predict_class_scores,
)
from _reference_models import BagStatisticsForest, make_attention
from _result_cache import parse_task_arguments, run_jobs
from _witness_data import DIGIT_TASKS, SLIDE_TASKS, Cohort, make_digit_cohorts, make_slide_cohorts
from milcore import MILClassifier, MILClassifierCV

# Smaller than real slides, so that there are enough test slides to estimate the calibration error.
SLIDE_OPTIONS = {"test_bag_count": 600, "median_size": 500, "n_features": 256}
TASKS = {
    f"{representation}-{name}": partial(make_digit_cohorts, representation, name)
    for representation, name in product(("dinov2", "pixels"), DIGIT_TASKS)
} | {f"slides-{name}": partial(make_slide_cohorts, name, **SLIDE_OPTIONS) for name in SLIDE_TASKS}
METHODS = {
    "tuned": MILClassifierCV,
    "attention": make_attention,
    "trees": BagStatisticsForest,
    "untuned": MILClassifier,
    "untuned-rbf": partial(MILClassifier, kernel="rbf", n_components=256),
}
LARGER_BAG_FACTOR = 2.0  # The tuned model is also tested on bags that are this much larger.


def compute_instance_metrics(model, test: Cohort) -> dict:
    """Precision is the fraction of bags with witnesses whose top-scoring instance is one."""
    scores = np.concatenate(model.instance_scores(test.bags))
    if scores.ndim == 2:  # Class 0 is the background.
        scores = scores[:, 1:].max(axis=1)
    bags = zip(test.bags.split(scores), test.bags.split(test.is_witness), test.y, strict=True)
    is_top_witness = [
        is_witness[bag_scores.argmax()]
        for bag_scores, is_witness, label in bags
        if label and is_witness.any()
    ]
    return {
        "precision": np.mean(is_top_witness),
        "instance AUC": roc_auc_score(test.is_witness, scores),
        "instance AP": average_precision_score(test.is_witness, scores),
    }


def evaluate_method(method: str, make_cohorts) -> dict:
    train, test = make_cohorts()
    with warnings.catch_warnings(action="ignore"):  # An untuned fit warns about unscaled features.
        start = time.perf_counter()
        model = METHODS[method]().fit(train.bags, train.y)
        metrics = {"seconds": time.perf_counter() - start}
    scores = predict_class_scores(model, test.bags)
    metrics["AUC"] = compute_bag_auc(test.y, scores)
    metrics["accuracy"] = compute_accuracy(test.y, scores)
    if hasattr(model, "predict_proba"):
        metrics["ECE"] = compute_calibration_error(test.y, scores)
    if scores.shape[1] > 2:
        metrics["background AUC"] = roc_auc_score(test.y == 0, scores[:, 0])
    if hasattr(model, "instance_scores"):
        metrics |= compute_instance_metrics(model, test)
    if isinstance(model, MILClassifierCV):
        _, larger_test = make_cohorts(test_size_factor=LARGER_BAG_FACTOR)
        probabilities = model.predict_proba(larger_test.bags)
        metrics["accuracy, larger bags"] = compute_accuracy(larger_test.y, probabilities)
        metrics["ECE, larger bags"] = compute_calibration_error(larger_test.y, probabilities)
    return metrics


def main() -> None:
    arguments = parse_task_arguments(__doc__, TASKS, METHODS, repeats=3)
    jobs = [
        (
            {"task": task, "method": method, "repeat": seed},
            partial(evaluate_method, method, partial(TASKS[task], seed)),
        )
        for seed, task, method in product(arguments.seeds, arguments.tasks, arguments.methods)
    ]
    results = run_jobs(jobs, arguments.record)
    means = results.groupby(["task", "method"]).mean().drop(columns="repeat")
    for metric_name in means:
        table = means[metric_name].dropna().unstack()
        print_table([metric_name, *table], table.itertuples())


if __name__ == "__main__":
    main()
