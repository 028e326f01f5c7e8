"""Test accuracy from 1000 rows with one complementary label each, against the published figures.

    python benchmarks/complementary.py [NAME ...] [--trials N]

All data sets use the same procedure, without any true label. Features are standardized. The model
maximizes the likelihood of the labels (logistic loss, soft-max pooling). Its C and kernel are
selected by 5-fold cross-validation on the complementary labels.
"""

import warnings

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from _common import SOFTMAX_PARAMS, load_dataset, parse_arguments, print_table
from milcore import ComplementaryClassifier, MilcoreWarning
from milcore.datasets import make_artificial, make_complementary_labels

# Table 1 of Suehiro and Takimoto (2022): their MIL reduction, and Ishida et al. (2017).
PUBLISHED_ACCURACIES = {
    "artificial1": ("0.9999", "0.9998"),
    "artificial2": ("0.808", "0.646"),
    "artificial3": ("0.063", "0.065"),
    "satimage": ("0.804", "0.751"),
    "waveform": ("0.833", "0.832"),
    "yeast": ("0.348", "0.407"),
}
TRAIN_SIZE = 1000
# RBF features have unit norm, far less than standardized rows, so they need larger values of C.
PARAMETER_GRID = [{"C": C} for C in (0.003, 0.01, 0.03, 0.1, 0.3, 1)] + [
    {"C": C, "kernel": "rbf", "n_components": 200} for C in (0.3, 1, 3, 10)
]


def cross_validate_model(model, X: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the out-of-fold log-likelihood and estimated accuracy, each summed over the folds."""
    log_likelihood = 0.0
    estimated_accuracy = 0.0
    for train, test in KFold(5).split(X):
        probabilities = model.fit(X[train], labels[train]).predict_proba(X[test])
        # The other classes' probabilities sum to that of the complementary label.
        probabilities[np.arange(len(test)), labels[test]] = 0
        log_likelihood += np.log(probabilities.sum(axis=1)).sum()
        estimated_accuracy += model.score(X[test], labels[test])
    return log_likelihood, estimated_accuracy


def run_trial(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> list[float]:
    """Return the test accuracy for each model selection criterion."""
    train, test = np.split(rng.permutation(len(y)), [TRAIN_SIZE])
    X = StandardScaler().fit(X[train]).transform(X)
    classes = np.unique(y)
    labels, _ = make_complementary_labels(y[train], classes=classes, random_state=rng)
    models = [
        ComplementaryClassifier(classes=classes, **SOFTMAX_PARAMS, **params)
        for params in PARAMETER_GRID
    ]
    scores = [cross_validate_model(model, X[train], labels) for model in models]
    log_likelihoods, estimated_accuracies = np.transpose(scores)
    is_linear = [model.kernel == "linear" for model in models]
    linear_log_likelihoods = np.where(is_linear, log_likelihoods, -np.inf)
    accuracies = []
    for criterion in (log_likelihoods, linear_log_likelihoods, estimated_accuracies):
        model = models[np.argmax(criterion)].fit(X[train], labels)
        accuracies.append(np.mean(model.predict(X[test]) == y[test]))
    return accuracies


def iter_rows(dataset_names: list[str], trial_count: int):
    for name in dataset_names:
        is_artificial = name.startswith("artificial")
        data = None if is_artificial else load_dataset(f"multiclass/{name}")
        if not is_artificial and data is None:
            continue
        results = []
        for seed in range(trial_count):
            rng = np.random.default_rng(seed)
            if is_artificial:
                X, y = make_artificial(int(name[-1]), 2 * TRAIN_SIZE, random_state=rng)
                data = {"X": X, "y": y}
            results.append(run_trial(data["X"], data["y"], rng))
        cells = [
            f"{accuracies.mean():.4f} ± {accuracies.std() / trial_count**0.5:.4f}"
            for accuracies in np.transpose(results)
        ]
        yield [name, *cells, *PUBLISHED_ACCURACIES[name]]


def main() -> None:
    arguments = parse_arguments(__doc__, PUBLISHED_ACCURACIES, trials=10)
    warnings.simplefilter("ignore", MilcoreWarning)  # The smallest C may give a constant model.
    criteria = ["by likelihood", "by likelihood, linear only", "by estimated accuracy"]
    header = ["data set", *criteria, "published: MIL reduction", "published: Ishida et al."]
    print_table(header, iter_rows(arguments.names, arguments.trials))


if __name__ == "__main__":
    main()
