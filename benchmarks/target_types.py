"""Regression, ordinal, survival, proportion, instance and partial labels, against baselines.

    python benchmarks/target_types.py [NAME ...] [--trials N]

Models use their default parameters, except that "tuned" ones select them by cross-validation on
the training set. The Cox model requires lifelines.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import RidgeCV
from sklearn.metrics import cohen_kappa_score, mean_squared_error, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVR

import _target_data as tasks
import milcore
from _common import load_dataset, parse_arguments, print_table
from milcore import Bags, InstanceTransformer, Learner, MILRegressor
from milcore.core import MEAN
from milcore.metrics import compute_concordance

INNER_FOLDS = KFold(3, shuffle=True, random_state=0)
NEWSGROUPS = ("alt_atheism", "comp_graphics", "rec_autos", "sci_med")
REGRESSORS = (MILRegressor, milcore.MILRegressorCV)
CLASSIFIERS = (milcore.MILClassifier, milcore.MILClassifierCV)


def compute_bag_means(bags):
    return MEAN(bags.X, bags.offsets)


def make_bag_mean_pipeline(*steps):
    return make_pipeline(FunctionTransformer(compute_bag_means), *steps)


def make_ridge_baseline():
    return make_bag_mean_pipeline(RidgeCV(np.logspace(-3, 3, 13)))


def make_grid_search(model, grid):
    return GridSearchCV(model, grid, cv=INNER_FOLDS, error_score="raise")


def run_trials(title: str, trial_count: int, make_task, models: dict, score_model) -> None:
    """Print each model's mean and worst score over `trial_count` seeds of the task."""
    trials = [make_task(seed) for seed in range(trial_count)]
    rows = []
    for name, model in models.items():
        scores = [
            score_model(clone(model).fit(train.bags, train.y), test) for train, test in trials
        ]
        rows.append([name, np.mean(scores), min(scores)])
    print_table([title, "mean", "worst"], rows)


def benchmark_max_property(trial_count: int) -> None:
    def score_model(model, test):
        return model.score(test.bags, test.y)

    models = {"MILRegressor": MILRegressor(), "Ridge on bag means, tuned": make_ridge_baseline()}
    title = "Largest property, R²"
    run_trials(title, trial_count, tasks.make_max_property_task, models, score_model)


def benchmark_ordinal(trial_count: int) -> None:
    def score_model(model, test):
        y_pred = np.clip(np.rint(model.predict(test.bags)), 0, 3).astype(int)
        return cohen_kappa_score(test.y, y_pred, weights="quadratic")

    models = {
        "MILOrdinalClassifier": milcore.MILOrdinalClassifier(),
        "MILOrdinalClassifierCV": milcore.MILOrdinalClassifierCV(),
        "Ridge on bag means, tuned and rounded": make_ridge_baseline(),
    }
    title = "Four grades, quadratic kappa"
    run_trials(title, trial_count, tasks.make_ordinal_task, models, score_model)


class PerTargetModel(BaseEstimator):
    """One model for each target column, fitted to the bags for which that target is observed."""

    def __init__(self, model):
        self.model = model

    def fit(self, bags, Y):
        self.models_ = []
        for y in Y.T:
            is_observed = ~np.isnan(y)
            self.models_.append(clone(self.model).fit(bags[is_observed], y[is_observed]))
        return self

    def decision_function(self, bags):
        return np.column_stack([model.decision_function(bags) for model in self.models_])


def benchmark_missing_targets(title, make_task, metric, estimator_classes, trial_count) -> None:
    def score_model(model, test):
        return metric(test.y, model.decision_function(test.bags))

    models = {cls.__name__: cls() for cls in estimator_classes}
    models |= {f"{cls.__name__}, per target": PerTargetModel(cls()) for cls in estimator_classes}
    run_trials(title, trial_count, make_task, models, score_model)


def compute_last_column_r2(y_true, y_pred):
    return r2_score(y_true[:, -1], y_pred[:, -1])


def predict_cox_risk(train, test):
    from lifelines import CoxPHFitter

    train_means = compute_bag_means(train.bags)
    is_varying = train_means.std(axis=0) > 0.01
    table = pd.DataFrame(train_means[:, is_varying]).assign(event=train.y[:, 0], time=train.y[:, 1])
    model = CoxPHFitter(penalizer=0.1).fit(table, "time", "event")
    return compute_bag_means(test.bags)[:, is_varying] @ model.params_.to_numpy()


def predict_model_risk(model, train, test):
    return model.fit(train.bags, train.y).predict(test.bags)


def benchmark_survival(trial_count: int) -> None:
    risk_functions = {
        "The true risk": lambda train, test: test.ground_truth.astype(float),
        "MILSurvival": partial(predict_model_risk, milcore.MILSurvival()),
        "MILSurvivalCV": partial(predict_model_risk, milcore.MILSurvivalCV()),
        "Cox on bag means": predict_cox_risk,
    }
    trials = [tasks.make_survival_task(seed) for seed in range(trial_count)]
    concordances = {
        name: [compute_concordance(*test.y.T, predict_risk(train, test)) for train, test in trials]
        for name, predict_risk in risk_functions.items()
    }
    rows = []
    for name, values in concordances.items():
        differences = np.subtract(values, concordances["The true risk"])
        rows.append([name, np.mean(values), differences.mean(), differences.min()])
    print_table(["One witness, concordance", "mean", "minus the true risk's", "at worst"], rows)


def benchmark_proportions(trial_count: int) -> None:
    def score_model(model, test):
        singleton_bags = Bags(test.bags.X, np.arange(len(test.ground_truth) + 1))
        return roc_auc_score(test.ground_truth, model.predict(singleton_bags))

    models = {
        "ProportionClassifier": milcore.ProportionClassifier(),
        "Ridge on bag means, tuned": make_ridge_baseline(),
    }
    title = "Proportion of a digit, instance AUC"
    run_trials(title, trial_count, tasks.make_proportion_task, models, score_model)
    data = load_dataset("embeddings/digits_dinov2")
    if data is not None:
        make_task = partial(tasks.make_proportion_task, images=data["X"], digits=data["y"])
        run_trials("The same on DINOv2 embeddings", trial_count, make_task, models, score_model)


def shuffle_bags(data: dict):
    """Return shuffled bags and targets, since the order of rows and bags leaks y in some sets."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(data["y"]))
    bags = [rng.permutation(data["X"][data["bag"] == bag_index]) for bag_index in order]
    return Bags.from_list(bags), data["y"][order]


def benchmark_public_regression(dataset_name: str, fold_count: int) -> None:
    data = load_dataset(f"regression/{dataset_name}")
    if data is None:
        return
    bags, y = shuffle_bags(data)
    scaler = InstanceTransformer(StandardScaler())
    models = {
        "MILRegressor": make_pipeline(scaler, MILRegressor()),
        "MILRegressor, RBF": make_pipeline(scaler, MILRegressor(kernel="rbf")),
        "MILRegressorCV": milcore.MILRegressorCV(),
        "RBF SVR on bag means, C = 3": make_bag_mean_pipeline(StandardScaler(), SVR(C=3)),
    }
    folds = KFold(fold_count, shuffle=True, random_state=0)
    rows = []
    for name, model in models.items():
        y_pred = cross_val_predict(model, bags, y, cv=folds)
        rows.append([name, f"{mean_squared_error(y, y_pred):.4f}", r2_score(y, y_pred)])
    print_table([dataset_name, "squared error", "R²"], rows)


def cross_validate_newsgroup(model, data):
    """Return the mean instance AUC and bag accuracy over five folds."""
    bags = Bags(data["X"], np.r_[0, np.cumsum(np.bincount(data["bag"]))])
    y = data["y"]
    labels_by_bag = bags.split(data["instance_y"])
    fold_metrics = []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(y, y):
        model.fit(bags[train], y[train])
        estimator = getattr(model, "best_estimator_", model)
        instance_labels = np.concatenate([labels_by_bag[bag_index] for bag_index in test])
        auc = roc_auc_score(instance_labels, np.concatenate(estimator.instance_scores(bags[test])))
        fold_metrics.append([auc, model.score(bags[test], y[test])])
    return np.mean(fold_metrics, axis=0)


def benchmark_newsgroups() -> None:
    datasets = [load_dataset(f"mil/newsgroups_{name}") for name in NEWSGROUPS]
    if None in datasets:
        return
    grid = {"C": [1, 10, 100]}
    models = {
        "`mil`": Learner("mil"),
        "`instance_mil`": Learner("instance_mil"),
        "`mil`, C tuned": make_grid_search(Learner("mil"), grid),
        "`instance_mil`, C tuned": make_grid_search(Learner("instance_mil"), grid),
    }
    rows = (
        [name, *np.mean([cross_validate_newsgroup(model, data) for data in datasets], axis=0)]
        for name, model in models.items()
    )
    print_table(["Newsgroups", "instance AUC", "bag accuracy"], rows)


def benchmark_partial_labels(dataset_name: str) -> None:
    """Parameters are selected by how often the prediction is a candidate, without true labels."""
    sys.path.append(str(Path(__file__).parents[1] / "examples" / "partial_labels"))
    from milcore_partial_labels import PartialLabels

    data = load_dataset(f"partial/{dataset_name}")
    if data is None:
        return
    grid = [
        {"C": [0.01, 0.03]},
        {"C": [0.1, 0.3], "loss": ["logistic"], "pooling": ["softmax"]},
        {"C": [1, 3], "kernel": ["rbf"]},
    ]
    search = make_grid_search(Learner(PartialLabels, n_init=1), grid)
    model = make_pipeline(StandardScaler(), search)
    folds = KFold(10, shuffle=True, random_state=0)
    y_pred = cross_val_predict(model, data["X"], data["candidates"].astype(int), cv=folds)
    accuracy = np.mean(y_pred == data["y"])
    print_table([dataset_name, "accuracy"], [["The example plugin, tuned", accuracy]])


# Each function takes the number of trials.
BENCHMARKS = {
    "largest": benchmark_max_property,
    "grades": benchmark_ordinal,
    "assays": partial(
        benchmark_missing_targets, "Three assays, R²", tasks.make_assay_task, r2_score, REGRESSORS
    ),
    "rare": partial(
        benchmark_missing_targets,
        "A rare assay, R²",
        tasks.make_rare_assay_task,
        compute_last_column_r2,
        REGRESSORS,
    ),
    "biomarkers": partial(
        benchmark_missing_targets,
        "Three biomarkers, AUC",
        tasks.make_biomarker_task,
        roc_auc_score,
        CLASSIFIERS,
    ),
    "hazard": benchmark_survival,
    "proportions": benchmark_proportions,
    "lj": lambda _: benchmark_public_regression("lj_160_166_1", fold_count=10),
    "qsar": lambda _: benchmark_public_regression("qsar_chembl1844", fold_count=5),
    "newsgroups": lambda _: benchmark_newsgroups(),
    "lost": lambda _: benchmark_partial_labels("lost"),
    "msrcv2": lambda _: benchmark_partial_labels("msrcv2"),
}


def main() -> None:
    arguments = parse_arguments(__doc__, BENCHMARKS, trials=10)
    warnings.simplefilter("ignore", milcore.MilcoreWarning)
    for name in arguments.names:
        BENCHMARKS[name](arguments.trials)


if __name__ == "__main__":
    main()
