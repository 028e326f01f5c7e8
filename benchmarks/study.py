"""The verdict of a tuned cross-validation on real cohorts, and the cost of its baselines.

    python benchmarks/study.py [NAME ...]

The last column is scikit-learn's cross-validated logistic regression on standardized bag means,
on the same folds. Times are CPU seconds.
"""

import time
import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import milcore
from _common import load_dataset, parse_arguments, print_table
from _timing import CallTimer
from milcore.evaluation import aggregation, cross_validate
from milcore.metrics import compute_auc

# The array in a data set for each grouping parameter of `cross_validate`.
GROUP_ARRAY_NAMES = {"patients": "patient", "site": "site"}
# Each study's data set and covariate.
STUDIES = {
    "breast": ("tcga_brca", None),
    "lung_by_hospital": ("tcga_lung", None),
    "breast_survival": ("tcga_brca", "age"),
    "lymphocytosis": ("lymphocytosis", "lymph_count"),
}


def compute_reference_auc(evaluation):
    bag_means = np.array([bag.mean(axis=0) for bag in evaluation.dataset.X])
    y = evaluation.dataset.y_true
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    grid = {"logisticregression__C": np.logspace(-4, 0, 5)}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3)
    scores = np.empty(len(y))
    for train, test in evaluation.design.splits:
        scores[test] = search.fit(bag_means[train], y[train]).decision_function(bag_means[test])
    return float(compute_auc(y == 1, scores, fold=evaluation.model_indices))


def run_study(name, data, covariate):
    covariates = None if covariate is None else pd.DataFrame({covariate: data[covariate]})
    bags = milcore.Bags.from_ids(data["X"], data["bag"], covariates=covariates)
    is_survival = name.endswith("survival")
    if is_survival:
        model = milcore.MILSurvivalCV()
        y = np.column_stack([1 - data["censorship"], data["survival_months"]])
        is_complete = np.isfinite(y).all(axis=1) & (y[:, 1] >= 0) & np.isfinite(data[covariate])
    else:
        model = milcore.MILClassifierCV()
        y = data["y"]
        is_complete = np.ones(len(y), dtype=bool)
    groupings = {
        parameter: data[array_name][is_complete]
        for parameter, array_name in GROUP_ARRAY_NAMES.items()
        if array_name in data
    }
    hold_out_sites = name.endswith("hospital")
    baseline_timer = CallTimer(aggregation._evaluate_baselines)
    start = time.process_time()
    with patch.object(aggregation, "_evaluate_baselines", baseline_timer):
        evaluation = cross_validate(
            model, bags[is_complete], y[is_complete], **groupings, hold_out_sites=hold_out_sites
        )
    model_seconds = time.process_time() - start - baseline_timer.cpu_seconds
    print(f"{name}: {evaluation.verdict}\n", flush=True)
    return (
        name,
        evaluation.pooled[evaluation.main].value,
        model_seconds,
        f"{baseline_timer.cpu_seconds / model_seconds:.0%}",
        evaluation.baselines["bag_means"].value.value,
        "" if is_survival else compute_reference_auc(evaluation),
    )


def main():
    arguments = parse_arguments(__doc__, STUDIES)
    warnings.simplefilter("ignore")
    rows = []
    for name in arguments.names:
        dataset_name, covariate = STUDIES[name]
        data = load_dataset(f"real/{dataset_name}")
        if data is not None:
            rows.append(run_study(name, data, covariate))
    print_table(["Study", "Model", "Seconds", "Baselines add", "Bag means", "Logistic"], rows)


if __name__ == "__main__":
    main()
