"""The metrics of `cross_validate` agree with scikit-learn's on its out-of-fold predictions."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.datasets import load_iris
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from lesion_bags import make_lesion_bags, make_softmax_classifier
from milcore import (
    Bags,
    MILClassifier,
    MILSurvival,
    MulticlassClassifier,
    MultilabelClassifier,
    Top1Ranker,
)
from milcore.evaluation import cross_validate

BINARY_SPLITTER = StratifiedKFold(3, shuffle=True, random_state=4)


def get_pooled_values(evaluation):
    return {name: interval.value for name, interval in evaluation.pooled.items()}


@pytest.fixture(scope="module")
def binary_evaluation():
    bags, y = make_lesion_bags(80)
    return cross_validate(make_softmax_classifier(), bags, y, folds=3, random_state=4)


@pytest.fixture(scope="module")
def cancer_probabilities():
    """scikit-learn's out-of-fold probabilities, on the folds of `binary_evaluation`."""
    bags, y = make_lesion_bags(80)
    model = make_softmax_classifier()
    y_true = y == "cancer"
    return cross_val_predict(model, bags, y_true, cv=BINARY_SPLITTER, method="predict_proba")[:, 1]


def test_binary_metrics_match_sklearn(binary_evaluation, cancer_probabilities):
    y_true = binary_evaluation.examples.y == "cancer"
    y_pred = cancer_probabilities > 0.5
    test_sets = [test for _, test in BINARY_SPLITTER.split(y_true, y_true)]
    positive_counts = np.array([y_true[test].sum() for test in test_sets])
    negative_counts = np.array([(~y_true[test]).sum() for test in test_sets])

    def average_over_folds(metric, weights):
        values = [metric(y_true[test], cancer_probabilities[test]) for test in test_sets]
        return np.average(values, weights=weights)

    expected = {
        "auc": average_over_folds(metrics.roc_auc_score, positive_counts * negative_counts),
        "average_precision": average_over_folds(metrics.average_precision_score, positive_counts),
        "accuracy": metrics.accuracy_score(y_true, y_pred),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred),
        "sensitivity": metrics.recall_score(y_true, y_pred),
        "specificity": metrics.recall_score(~y_true, ~y_pred),
        "brier": metrics.brier_score_loss(y_true, cancer_probabilities),
    }
    assert get_pooled_values(binary_evaluation) == pytest.approx(expected)


def test_pooled_intervals_contain_values(binary_evaluation):
    assert all(low < value < high for value, low, high in binary_evaluation.pooled.values())


def test_table_has_out_of_fold_probabilities(binary_evaluation, cancer_probabilities):
    np.testing.assert_allclose(
        binary_evaluation.table()["probability:cancer"], cancer_probabilities
    )


def test_table_scores_refer_to_positive_class(binary_evaluation, cancer_probabilities):
    # "cancer" sorts first, so `decision_function` has the opposite sign.
    assert binary_evaluation.positive == "cancer"
    np.testing.assert_allclose(expit(binary_evaluation.table()["score"]), cancer_probabilities)


def test_evaluation_repr_omits_arrays(binary_evaluation):
    assert len(repr(binary_evaluation)) < 200


def test_multiclass_metrics_match_sklearn():
    X, y = load_iris(return_X_y=True)
    X = X[30:, :2]
    y = y[30:]
    model = MulticlassClassifier(loss="logistic", pooling="softmax")
    splitter = StratifiedKFold(3, shuffle=True, random_state=0)
    probabilities = cross_val_predict(model, X, y, cv=splitter, method="predict_proba")
    fold_aucs = [
        metrics.roc_auc_score(y[test], probabilities[test], multi_class="ovr")
        for _, test in splitter.split(X, y)
    ]

    values = get_pooled_values(cross_validate(model, X, y, folds=3))

    assert values["auc"] == pytest.approx(np.mean(fold_aucs), abs=0.002)
    assert values["brier"] == pytest.approx(metrics.brier_score_loss(y, probabilities))
    expected = metrics.balanced_accuracy_score(y, probabilities.argmax(axis=1))
    assert values["balanced_accuracy"] == pytest.approx(expected)


def test_label_names_name_output_columns(rng):
    X = rng.standard_normal((40, 3))
    y = (X[:, :2] > 0).astype(int)
    evaluation = cross_validate(MultilabelClassifier(), X, y, folds=2, label_names=["TP53", "CDH1"])
    assert list(evaluation.curves) == ["TP53", "CDH1"]
    assert "truth:CDH1" in evaluation.table()


@pytest.fixture(scope="module")
def repeated_evaluation():
    """Two repeats of two folds, on 10 groups of 4 bags."""
    bags, y = make_lesion_bags(40)
    return cross_validate(MILClassifier(), bags, y, groups=np.arange(40) // 4, folds=2, repeats=2)


def test_repeats_keep_groups_in_one_fold(repeated_evaluation):
    folds = repeated_evaluation.table()["fold"].reshape(2, 10, 4)
    assert not np.ptp(folds, axis=2).any()


def test_repeats_generate_new_folds(repeated_evaluation):
    first_folds, second_folds = repeated_evaluation.table()["fold"].reshape(2, 40)
    assert set(first_folds) == {1, 2}
    assert set(second_folds) == {3, 4}
    assert len(np.unique(second_folds - first_folds)) > 1


def test_repeats_are_pooled(repeated_evaluation):
    _, y = make_lesion_bags(40)
    expected = np.mean(repeated_evaluation.table()["label"] == np.tile(y, 2))
    assert repeated_evaluation.positive == "cancer"
    assert repeated_evaluation.pooled["accuracy"].value == pytest.approx(expected)


def test_class_missing_from_training_fold_has_zero_probability():
    bags, y = make_lesion_bags(30)
    y[3] = "rare"
    evaluation = cross_validate(make_softmax_classifier(), bags, y, folds=2)
    assert evaluation.table()["probability:rare"][3] == 0
    assert np.isfinite(list(get_pooled_values(evaluation).values())).all()


def test_choice_with_equal_grade_is_correct(rng):
    grades = np.tile([0, 1, 1], 30)
    sets = Bags(np.c_[4 * grades + rng.random(90), rng.random(90)], np.arange(0, 91, 3))
    choices = np.ones(30, int)
    model = Top1Ranker(loss="logistic", pooling="softmax")

    with_grades = cross_validate(model, sets, choices, grades=grades, folds=2)
    without_grades = cross_validate(model, sets, choices, folds=2)

    assert with_grades.by_fold["accuracy"] == [1, 1]
    assert with_grades.pooled["accuracy"].value == 1
    assert without_grades.pooled["accuracy"].value < 0.8


def test_pooled_concordance_matches_fold_mean(rng):
    bags, y = make_lesion_bags(120, shift=5)
    times = rng.exponential(np.where(y == "cancer", 1, 10))
    evaluation = cross_validate(MILSurvival(), bags, np.c_[times < 8, times.clip(max=8)], folds=3)
    concordance = evaluation.pooled["concordance"].value
    assert concordance > 0.7
    assert concordance == pytest.approx(np.mean(evaluation.by_fold["concordance"]), abs=0.02)
