"""Multi-label, multi-task and top-1 learning, each against a scikit-learn baseline.

    python benchmarks/other_problems.py [NAME ...]

Features are standardized on the training set. Every model, including the baselines, selects C from
the same grid by 3-fold cross-validation on the training set.
"""

import warnings
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, hamming_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from _common import load_dataset, parse_arguments, print_table
from milcore import Bags, MilcoreWarning, MultilabelClassifier, MultitaskClassifier, Top1Ranker
from milcore.linalg import segment_argmax, spread

C_GRID = [0.001, 0.01, 0.1, 1, 10, 100]
INNER_FOLDS = KFold(3, shuffle=True, random_state=0)


def fit_with_best_c(model, X, y, cv=INNER_FOLDS, scoring=None):
    parameter_name = "C" if "C" in model.get_params() else "estimator__C"
    grid = {parameter_name: C_GRID}
    search = GridSearchCV(model, grid, cv=cv, scoring=scoring, error_score="raise")
    return search.fit(X, y).best_estimator_


def standardize(X, train):
    return StandardScaler().fit(X[train]).transform(X)


def benchmark_multilabel(dataset_name: str, data: dict) -> None:
    """Use the published split, and select C by exact match."""
    is_test = data["is_test"]
    X = standardize(data["X"], ~is_test)
    Y = data["Y"]
    models = {
        "MultilabelClassifier": MultilabelClassifier(),
        "MultilabelClassifier, perfectionistic": MultilabelClassifier(perfectionistic=True),
        "LinearSVC for each label": OneVsRestClassifier(LinearSVC(dual=False)),
        "MultilabelClassifier, RBF": MultilabelClassifier(kernel="rbf"),
        "MultilabelClassifier, RBF, perfectionistic": MultilabelClassifier(
            kernel="rbf", perfectionistic=True
        ),
        "SVC (RBF) for each label": OneVsRestClassifier(SVC()),
    }

    def evaluate_model(model):
        Y_pred = fit_with_best_c(model, X[~is_test], Y[~is_test]).predict(X[is_test])
        metrics = (accuracy_score, hamming_loss, partial(f1_score, average="micro"))
        return [metric(Y[is_test], Y_pred) for metric in metrics]

    rows = ([name, *evaluate_model(model)] for name, model in models.items())
    print_table([dataset_name, "exact match", "Hamming loss", "micro F1"], rows)


class PerTaskModel(BaseEstimator):
    """One model for each task in the last column of X; if `pooled`, one model for all tasks."""

    def __init__(self, estimator, pooled=False):
        self.estimator = estimator
        self.pooled = pooled

    def _get_task_masks(self, X):
        tasks = np.zeros(len(X)) if self.pooled else X[:, -1]
        return {task: tasks == task for task in np.unique(tasks)}

    def fit(self, X, y):
        self.models_ = {
            task: clone(self.estimator).fit(X[mask, :-1], y[mask])
            for task, mask in self._get_task_masks(X).items()
        }
        return self

    def decision_function(self, X):
        scores = np.empty(len(X))
        for task, mask in self._get_task_masks(X).items():
            scores[mask] = self.models_[task].decision_function(X[mask, :-1])
        return scores


def compute_mean_task_auc(model, X, y) -> float:
    scores = model.decision_function(X)
    task_masks = [X[:, -1] == task for task in np.unique(X[:, -1])]
    return np.mean([roc_auc_score(y[mask], scores[mask]) for mask in task_masks])


def benchmark_multitask(dataset_name: str, data: dict) -> None:
    """Train on each third of every task in turn. All models use the logistic loss."""
    y = data["y"]
    strata = 2 * data["task"] + y
    splitter = StratifiedKFold(3, shuffle=True, random_state=0)
    make_classifier = partial(MultitaskClassifier, loss="logistic")
    logistic_regression = LogisticRegression(solver="newton-cholesky")
    models = {
        "MultitaskClassifier, separate": make_classifier(task_column=-1),
        "MultitaskClassifier, pooled": PerTaskModel(make_classifier(), pooled=True),
        "MultitaskClassifier, shared": make_classifier(task_column=-1, shared=True),
        "LogisticRegression, separate": PerTaskModel(logistic_regression),
        "LogisticRegression, pooled": PerTaskModel(logistic_regression, pooled=True),
    }

    def evaluate_model(model):
        aucs = []
        for test, train in splitter.split(y, strata):  # The smaller subset is the training set.
            X = np.column_stack([standardize(data["X"], train), data["task"]])
            folds = list(splitter.split(train, strata[train]))
            best_model = fit_with_best_c(model, X[train], y[train], folds, compute_mean_task_auc)
            aucs.append(compute_mean_task_auc(best_model, X[test], y[test]))
        return np.mean(aucs)

    rows = ([name, evaluate_model(model)] for name, model in models.items())
    print_table([dataset_name, "mean AUC over tasks"], rows)


class PointwiseRanker(BaseEstimator):
    """Classifies items as chosen or not, and predicts the highest-scoring item of each set."""

    def __init__(self, estimator):
        self.estimator = estimator

    def fit(self, sets, winners):
        winner_rows = spread(sets.offsets[:-1] + winners, sets.offsets)
        is_chosen = np.arange(len(winner_rows)) == winner_rows
        self.model_ = clone(self.estimator).fit(sets.X, is_chosen)
        return self

    def predict(self, sets):
        scores = self.model_.decision_function(sets.X)
        return segment_argmax(scores, sets.offsets) - sets.offsets[:-1]

    def score(self, sets, winners):
        return np.mean(self.predict(sets) == winners)


def benchmark_top1(dataset_name: str, data: dict) -> None:
    """Use five folds: by respondent on Swissmetro, and the published ones on MQ2008.

    A set with several best items is trained on once for each of them, without the other ones.
    """
    is_chosen = data["chosen"].astype(bool)
    set_indices = data["group"]
    set_groups = data["person"] if "person" in data else data["part"]
    rows_by_set = Bags.from_ids(data["X"], set_indices).split(np.arange(len(set_indices)))
    answered_sets = np.flatnonzero(np.bincount(set_indices, is_chosen))
    models = {
        "Top1Ranker, hinge loss": Top1Ranker(loss="hinge"),
        "Top1Ranker, conditional logit": Top1Ranker(),
        "LogisticRegression on items": PointwiseRanker(
            LogisticRegression(solver="newton-cholesky")
        ),
    }

    def evaluate_split(model, train_sets, test_sets):
        is_train_row = np.isin(set_indices, train_sets)
        X = standardize(data["X"], is_train_row)
        chosen_rows = np.flatnonzero(is_chosen & is_train_row)
        bags = []
        winners = []
        for chosen_row in chosen_rows:
            rows = rows_by_set[set_indices[chosen_row]]
            rows = rows[~is_chosen[rows] | (rows == chosen_row)]
            bags.append(X[rows])
            winners.append(is_chosen[rows].argmax())
        folds = list(GroupKFold(3).split(chosen_rows, groups=set_groups[set_indices[chosen_rows]]))
        best_model = fit_with_best_c(model, Bags.from_list(bags), np.array(winners), folds)
        test_rows = [rows_by_set[set_index] for set_index in test_sets]
        predictions = best_model.predict(Bags.from_list([X[rows] for rows in test_rows]))
        return np.mean(
            [is_chosen[rows[index]] for rows, index in zip(test_rows, predictions, strict=True)]
        )

    splits = [
        (answered_sets[train], answered_sets[test])
        for train, test in GroupKFold(5).split(answered_sets, groups=set_groups[answered_sets])
    ]
    rows = (
        [name, np.mean([evaluate_split(model, *split) for split in splits])]
        for name, model in models.items()
    )
    print_table([dataset_name, "top-1 accuracy"], rows)


# Each data set's directory, and its benchmark.
BENCHMARKS = {
    "emotions": ("multilabel", benchmark_multilabel),
    "scene": ("multilabel", benchmark_multilabel),
    "landmine": ("multitask", benchmark_multitask),
    "swissmetro": ("choice", benchmark_top1),
    "mq2008": ("choice", benchmark_top1),
}


def main() -> None:
    warnings.simplefilter("ignore", MilcoreWarning)  # The smallest C gives a constant model.
    for name in parse_arguments(__doc__, BENCHMARKS).names:
        directory, run_benchmark = BENCHMARKS[name]
        if data := load_dataset(f"{directory}/{name}"):
            run_benchmark(name, data)


if __name__ == "__main__":
    main()
