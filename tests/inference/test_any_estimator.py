"""Evaluation, reports and wrappers take estimators of bags that have no reduction."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import cohen_kappa_score, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from milcore import (
    Bags,
    CalibratedClassifier,
    InputError,
    InstanceTransformer,
    MILClassifier,
    MilcoreWarning,
    MulticlassClassifier,
    ScaledModel,
)
from milcore.evaluation import cross_validate, explain, validate, write_report
from milcore.report import write_prediction_report

BAG_COUNT = 60
GRADES = ["low", "medium", "high"]


def compute_means(bags):
    return np.array([bag.mean(axis=0) for bag in bags])


class MeanClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, C=1.0):
        self.C = C

    def fit(self, X, y):
        self.model_ = LogisticRegression(C=self.C).fit(compute_means(X), y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        return self.model_.predict(compute_means(X))

    def predict_proba(self, X):
        return self.model_.predict_proba(compute_means(X))


class ScoringClassifier(MeanClassifier):
    def instance_scores(self, X):
        return [self.model_.decision_function(bag) for bag in X]


class RecordingClassifier(MeanClassifier):
    def fit(self, X, y, sample_weight=None, groups=None, site=None):
        self.arguments_ = {"sample_weight": sample_weight, "groups": groups, "site": site}
        self.ids_ = X.ids
        return super().fit(X, y)


class MeanRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.model_ = Ridge().fit(compute_means(X), y)
        return self

    def predict(self, X):
        return self.model_.predict(compute_means(X))


class MeanRisk(BaseEstimator):
    def fit(self, X, y):
        self.model_ = Ridge().fit(compute_means(X), -np.log(y["time"]))
        return self

    def predict(self, X):
        return self.model_.predict(compute_means(X))


class MeanSurvival(MeanRisk):
    def predict_survival_function(self, X, times):
        return np.exp(-np.outer(np.exp(self.predict(X)), times))


@pytest.fixture(scope="module")
def bags():
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(4, 3)) + rng.normal(size=3) for _ in range(BAG_COUNT)]
    return Bags.from_list(arrays, ids=np.arange(BAG_COUNT))


@pytest.fixture(scope="module")
def targets(bags):
    signal = compute_means(bags)[:, 0] + np.random.default_rng(1).normal(0, 0.4, BAG_COUNT)
    grades = pd.qcut(signal, 3, labels=GRADES)
    return {
        "binary": np.where(signal > 0, "yes", "no"),
        "multiclass": np.asarray(grades),
        "grade": grades,
        "number": signal,
        "survival": np.column_stack([np.arange(BAG_COUNT) % 4 > 0, np.exp(-signal)]),
    }


def make_logistic_classifier():
    return MILClassifier(loss="logistic", pooling="mean")


def test_cross_validate_auc_matches_sklearn(bags, targets):
    y = targets["binary"]
    evaluation = cross_validate(MeanClassifier(), bags, y, folds=2)
    splits = evaluation.design.splits
    probabilities = cross_val_predict(MeanClassifier(), bags, y, cv=splits, method="predict_proba")
    expected = [roc_auc_score(y[test], probabilities[test, 1]) for _, test in splits]
    assert evaluation.by_fold["auc"] == pytest.approx(expected)


def test_cross_validate_r2_matches_sklearn(bags, targets):
    y = targets["number"]
    evaluation = cross_validate(MeanRegressor(), bags, y, folds=2)
    predictions = cross_val_predict(MeanRegressor(), bags, y, cv=evaluation.design.splits)
    assert evaluation.pooled["r2"].value == pytest.approx(r2_score(y, predictions))


def test_cross_validate_orders_text_grades(bags, targets):
    evaluation = cross_validate(MeanClassifier(), bags, targets["grade"], folds=2)
    table = evaluation.table()
    expected = cohen_kappa_score(table["truth"], table["label"], labels=GRADES, weights="quadratic")
    assert evaluation.pooled["quadratic_kappa"].value == pytest.approx(expected)
    probabilities = np.column_stack([table[f"probability:{grade}"] for grade in GRADES])
    np.testing.assert_array_equal(probabilities.argmax(axis=1), table["label_rank"])


def test_cross_validate_predicts_survival_curves(bags, targets):
    evaluation = cross_validate(MeanSurvival(), bags, targets["survival"], folds=2, at=[1.0])
    table = evaluation.table()
    assert evaluation.pooled["concordance"].value > 0.75
    assert np.corrcoef(table["score"], table["survival_1"])[0, 1] < -0.8


@pytest.mark.parametrize(
    ("model", "target_name", "has_maps"),
    [
        (MeanClassifier(), "binary", False),
        (ScoringClassifier(), "multiclass", True),
        (ScoringClassifier(), "grade", True),
        (ScaledModel(MeanRegressor()), "number", False),
        (MeanRisk(), "survival", False),
        (GridSearchCV(make_logistic_classifier(), {"C": [1]}, cv=2), "binary", True),
    ],
)
def test_report_has_maps_only_with_instance_scores(
    model, target_name, has_maps, bags, targets, tmp_path
):
    write_report(tmp_path / "r.html", cross_validate(model, bags, targets[target_name], folds=2))
    assert ("Instance scores" in (tmp_path / "r.html").read_text()) == has_maps


def test_prediction_report_takes_estimator_without_instance_scores(bags, targets, tmp_path):
    write_prediction_report(
        tmp_path / "r.html", MeanClassifier().fit(bags, targets["binary"]), bags
    )
    assert "MeanClassifier" in (tmp_path / "r.html").read_text()


def test_cross_validate_fits_pipeline_steps_inside_folds(bags, targets):
    pipeline = make_pipeline(InstanceTransformer(PCA(2)), make_logistic_classifier())
    evaluation = cross_validate(pipeline, bags, targets["binary"], folds=2)
    for model, (train, _) in zip(evaluation.models, evaluation.design.splits, strict=True):
        np.testing.assert_allclose(model[0].transformer_.mean_, bags[train].X.mean(axis=0))


@pytest.mark.parametrize("classifier", [LogisticRegression(), MulticlassClassifier()])
def test_cross_validate_takes_pipeline_from_bags_to_rows(classifier, bags, targets):
    pipeline = make_pipeline(FunctionTransformer(compute_means), classifier)
    evaluation = cross_validate(pipeline, bags, targets["binary"], folds=2)
    assert evaluation.pooled["auc"].value > 0.8
    assert "bag_means" in evaluation.baselines


def make_recording_pipeline():
    return make_pipeline(InstanceTransformer(PCA(2)), RecordingClassifier())


@pytest.mark.parametrize(
    ("model", "get_estimator"),
    [
        (RecordingClassifier(), lambda model: model),
        (ScaledModel(make_recording_pipeline()), lambda model: model.estimator_[-1]),
        (CalibratedClassifier(RecordingClassifier(), cv=2), lambda model: model.estimator_),
        (GridSearchCV(RecordingClassifier(), {"C": [1]}), lambda model: model.best_estimator_),
        (
            GridSearchCV(make_recording_pipeline(), {"recordingclassifier__C": [1]}, cv=2),
            lambda model: model.best_estimator_[-1],
        ),
    ],
)
def test_cross_validate_passes_fit_arguments(model, get_estimator, bags, targets):
    indices = np.arange(BAG_COUNT)
    arguments = {"sample_weight": 1.0 + indices, "groups": indices // 2, "site": indices // 30}
    evaluation = cross_validate(model, bags, targets["binary"], **arguments)
    estimator = get_estimator(evaluation.models[0])
    for name, values in arguments.items():
        np.testing.assert_array_equal(estimator.arguments_[name], values[estimator.ids_])


def test_search_keeps_patients_in_one_inner_fold(bags, targets):
    inner_test_ids = []

    def record_test_ids(estimator, X, y):
        inner_test_ids.append(X.ids)
        return 0.0

    search = GridSearchCV(MeanClassifier(), {"C": [1]}, cv=3, scoring=record_test_ids)
    cross_validate(search, bags, targets["binary"], patients=bags.ids % 20, folds=2)
    assert len(inner_test_ids) == 6
    for ids in inner_test_ids:
        assert set(pd.Series(ids % 20).value_counts()) == {3}


def test_cross_validate_omits_unlabeled_bags_from_fit(bags, targets):
    y = np.where(bags.ids < 5, np.nan, targets["binary"] == "yes")
    evaluation = cross_validate(RecordingClassifier(), bags, y, folds=2)
    assert min(model.ids_.min() for model in evaluation.models) == 5


def test_validate_does_not_modify_model(bags, targets):
    y = targets["grade"]
    model = MeanClassifier().fit(bags[:30], y[:30])
    attribute_names = set(vars(model))
    evaluation = validate(model, bags[30:], y[30:])
    assert evaluation.held_out.found.classes.tolist() == GRADES
    assert set(vars(model)) == attribute_names


def test_explain_applies_pipeline_steps(bags, targets):
    pipeline = make_pipeline(InstanceTransformer(PCA(2)), ScoringClassifier())
    pipeline.fit(bags, targets["binary"])
    expected = [scores.max() for scores in pipeline[1].instance_scores(pipeline[0].transform(bags))]
    np.testing.assert_allclose(explain(pipeline, bags)["instance_score"], expected)


def test_explain_rejects_estimator_without_instance_scores(bags, targets):
    with pytest.raises(InputError, match="instance_scores"):
        explain(MeanClassifier().fit(bags, targets["binary"]), bags)


@pytest.mark.parametrize("target_name", ["binary", "multiclass", "grade"])
def test_calibrated_classifier_columns_follow_classes(target_name, bags, targets):
    y = targets[target_name]
    model = CalibratedClassifier(MeanClassifier(), cv=3).fit(bags, y)
    most_probable = model.classes_[model.predict_proba(bags).argmax(axis=1)]
    assert np.mean(most_probable == np.asarray(y)) > 0.65


def test_pipeline_set_output_names_transformed_features(bags):
    pipeline = make_pipeline(InstanceTransformer(PCA(2))).set_output(transform="pandas")
    assert pipeline.fit_transform(bags).feature_names == ("pca0", "pca1")


@pytest.mark.parametrize(
    ("model", "target_name", "arguments", "expected_text"),
    [
        (MeanClassifier, "binary", {}, "instance"),
        (PCA(), "binary", {}, "predict"),
        (MeanClassifier(), "binary", {"sample_weight": np.ones(BAG_COUNT)}, "sample_weight"),
        (MeanRisk(), "survival", {"at": [1.0]}, "predict_survival_function"),
        (MeanRegressor(), "binary", {}, "number"),
        (GridSearchCV(MeanClassifier(), {"C": [1]}, refit=False), "binary", {}, "refit"),
    ],
)
def test_cross_validate_rejects_unsupported_model(
    model, target_name, arguments, expected_text, bags, targets
):
    with pytest.raises(InputError, match=expected_text):
        cross_validate(model, bags, targets[target_name], **arguments)


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(MILClassifier(), {"C": [1]}, cv=2),
        make_pipeline(InstanceTransformer(PCA(2)), MILClassifier()),
    ],
)
def test_validate_excludes_training_bags_of_nested_estimator(model, bags, targets):
    y = targets["binary"]
    model.fit(bags[:30], y[:30])
    with pytest.warns(MilcoreWarning, match="excluded 30"):
        evaluation = validate(model, bags, y)
    np.testing.assert_array_equal(evaluation.test_indices, np.arange(30, BAG_COUNT))
