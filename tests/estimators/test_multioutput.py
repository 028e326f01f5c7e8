"""Several outputs per bag, each with missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score, roc_auc_score

import milcore
from milcore import (
    Bags,
    CalibratedClassifier,
    InputError,
    MILClassifier,
    MILClassifierCV,
    MILRegressor,
    MILRegressorCV,
)
from milcore.evaluation import cross_validate, explain, predict


def compute_continuous_targets(X):
    """Return three outputs per bag: a maximum, a rescaled minimum, and another maximum."""
    return np.column_stack([X[..., 0].max(1), 50 + 10 * X[..., 1].min(1), X[..., 2].max(1)])


def make_marker_data(seed):
    """Return bags and three binary outputs, whose class names do not imply the positive class."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(90, 5, 4))
    has_witness = rng.random((90, 3)) < [0.6, 0.4, 0.5]
    X[:, range(3), range(3)] += 6 * has_witness
    class_names = {"KRAS": ("mutated", "wild"), "MSI": ("unstable", "stable"), "ER": (1, 2)}
    columns = {
        marker: np.where(is_positive, *class_names[marker])
        for marker, is_positive in zip(class_names, has_witness.T, strict=True)
    }
    return X, pd.DataFrame(columns)


_RNG = np.random.default_rng(0)
X_TRAIN, X_TEST = _RNG.normal(size=(2, 90, 5, 4))
IS_MISSING = _RNG.random((90, 3)) < 0.4
AGE = _RNG.normal(size=90)
Y_TRAIN = np.where(IS_MISSING, np.nan, compute_continuous_targets(X_TRAIN))
Y_TEST = compute_continuous_targets(X_TEST)
MARKER_X_TRAIN, MARKERS_TRAIN = make_marker_data(1)
MARKER_X_TEST, MARKERS_TEST = make_marker_data(2)


@pytest.fixture(scope="module", params=[MILRegressor(), MILRegressorCV(cv=2)], ids=repr)
def regressor(request):
    return clone(request.param).fit(X_TRAIN, Y_TRAIN)


@pytest.fixture(scope="module", params=[MILClassifier(), MILClassifierCV(cv=2)], ids=repr)
def classifier(request):
    return clone(request.param).fit(MARKER_X_TRAIN, MARKERS_TRAIN.mask(IS_MISSING))


def test_unshared_outputs_match_separate_fits():
    params = {"pooling": "mean", "tol": 1e-8, "epsilon": 0.1}
    joint_model = MILRegressor(shared=False, **params).fit(X_TRAIN, Y_TRAIN)
    for output, is_observed in enumerate(~IS_MISSING.T):
        model = MILRegressor(**params).fit(X_TRAIN[is_observed], Y_TRAIN[is_observed, output])
        assert_allclose(joint_model.predict(X_TEST)[:, output], model.predict(X_TEST), atol=0.01)
        assert_allclose(joint_model.coef_[output], model.coef_[0], atol=0.01)


def test_covariate_coef_has_one_weight_per_output():
    bags = Bags.from_list(X_TRAIN, covariates=AGE)
    model = MILRegressor().fit(bags, Y_TRAIN + np.outer(AGE, [2, 2, 0]))
    assert_allclose(model.covariate_coef_["0"][[0, 2]], [2, 0], atol=0.15)


def test_regressor_infers_direction_per_output(regressor):
    assert regressor.directions_ == ["highest", "lowest", "highest"]
    assert np.mean(regressor.witnesses(X_TEST)[:, 1] == X_TEST[..., 1].argmin(1)) > 0.8


def test_saved_regressor_predicts_all_outputs(regressor, tmp_path):
    regressor.save(tmp_path / "model")
    predictions = milcore.load(tmp_path / "model").predict(X_TEST)
    assert r2_score(Y_TEST, predictions, multioutput="raw_values").min() > 0.8
    assert regressor.score(X_TEST, Y_TEST) == pytest.approx(r2_score(Y_TEST, predictions))


def test_classifier_infers_witness_label_per_output(classifier):
    assert classifier.witness_labels_ == ["mutated", "unstable", 1]


def test_saved_classifier_predicts_all_outputs(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    is_correct = milcore.load(tmp_path / "model").predict(MARKER_X_TEST) == MARKERS_TEST.to_numpy()
    assert is_correct.mean(axis=0).min() > 0.85
    assert classifier.score(MARKER_X_TEST, MARKERS_TEST) == pytest.approx(is_correct.mean())


def test_score_column_refers_to_positive_class(classifier):
    scores = predict(classifier, MARKER_X_TEST).columns()["score:KRAS"]
    assert roc_auc_score(MARKERS_TEST.KRAS == "mutated", scores) > 0.9


def test_instance_scores_refer_to_positive_class(classifier):
    msi_scores = np.array(classifier.instance_scores(MARKER_X_TEST))[:, :, 1]
    is_unstable = MARKERS_TEST.MSI == "unstable"
    assert np.mean(msi_scores[is_unstable, 1] > 0) > 0.8
    assert np.mean(msi_scores[~is_unstable] > 0) < 0.1


def test_explain_covers_all_outputs(classifier):
    assert set(explain(classifier, MARKER_X_TEST)["name"]) == set(MARKERS_TRAIN)


@pytest.mark.parametrize("estimator", [MILRegressor(), MILRegressorCV(cv=3)], ids=repr)
def test_sharing_improves_rarely_observed_output(estimator, rng):
    X_train, X_test = rng.normal(size=(2, 120, 4, 16))
    true_weights = rng.normal(size=16) / 4
    y_train = (X_train @ true_weights).max(1)[:, None] + 0.1 * rng.normal(size=(120, 2))
    y_train[15:, 1] = np.nan
    y_test = (X_test @ true_weights).max(1)
    joint_r2 = r2_score(y_test, estimator.fit(X_train, y_train).predict(X_test)[:, 1])
    separate_r2 = r2_score(y_test, estimator.fit(X_train[:15], y_train[:15, 1]).predict(X_test))
    assert joint_r2 > max(0.7, separate_r2 + 0.2)


def test_uncorrelated_outputs_have_zero_loadings():
    assert_array_equal(MILRegressor().fit(X_TRAIN, Y_TRAIN).loadings_, 0)


def test_regression_metrics_use_observed_values_only():
    y = pd.DataFrame(Y_TRAIN, columns=list("abc"))
    evaluation = cross_validate(MILRegressor(), X_TRAIN, y, folds=2)
    table = pd.DataFrame(evaluation.table())
    assert len(table) == (~IS_MISSING).any(axis=1).sum()
    observed_rows = table.dropna(subset="truth:b")
    expected = r2_score(observed_rows["truth:b"], observed_rows["label:b"])
    assert evaluation.pooled["r2:b"].value == pytest.approx(expected)


def test_classification_metrics_use_observed_values_only():
    y = MARKERS_TRAIN.mask(IS_MISSING)
    evaluation = cross_validate(MILClassifier(), MARKER_X_TRAIN, y, folds=2)
    observed_rows = pd.DataFrame(evaluation.table()).dropna(subset="truth:KRAS")
    mutated_rows = observed_rows[observed_rows["truth:KRAS"] == "mutated"]
    expected = np.mean(mutated_rows["label:KRAS"] == "mutated")
    assert evaluation.pooled["sensitivity:KRAS"].value == pytest.approx(expected)
    assert evaluation.pooled["auc:KRAS"].value > 0.9
    assert evaluation.baselines["bag_means"].value.value > 0.85


def test_calibration_ignores_missing_values():
    model = CalibratedClassifier(MILClassifier(), cv=2)
    model.fit(MARKER_X_TRAIN, MARKERS_TRAIN.mask(IS_MISSING))
    assert np.mean(model.predict(MARKER_X_TEST) == MARKERS_TEST.to_numpy()) > 0.9
    assert model.predict_proba(MARKER_X_TEST)[MARKERS_TEST.KRAS == "wild", 0].mean() > 0.8


@pytest.mark.parametrize(
    ("column", "message"),
    [({"MSI": None}, "'MSI': no example"), ({"ER": np.arange(90) % 3}, "'ER': .*two classes")],
)
def test_fit_error_names_invalid_output(column, message):
    with pytest.raises(InputError, match=message):
        MILClassifier().fit(MARKER_X_TRAIN, MARKERS_TRAIN.assign(**column))


def test_score_rejects_reordered_outputs(classifier):
    with pytest.raises(InputError, match="the model has"):
        classifier.score(MARKER_X_TRAIN, MARKERS_TRAIN[["MSI", "KRAS", "ER"]])
