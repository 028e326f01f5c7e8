"""`validate` evaluates a saved model on another cohort."""

import hashlib

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn import metrics

import milcore
from lesion_bags import make_lesion_bags
from milcore import CalibratedClassifier, InputError, MILClassifier, MultilabelClassifier
from milcore.evaluation import remember_training, summary, validate


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    bags, y = make_lesion_bags(60, shift=2.5)
    model = CalibratedClassifier(MILClassifier(pos_label="cancer"), sensitivity=0.8, cv=2)
    remember_training(model.fit(bags, y), bags, y)
    path = tmp_path_factory.mktemp("models") / "model.milcore"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def evaluation(model_path):
    bags, y = make_lesion_bags(200, seed=1, shift=2)
    return validate(milcore.load(model_path), bags, y, model_file=model_path)


@pytest.fixture(scope="module")
def y_true(evaluation):
    return evaluation.examples.y == "cancer"


@pytest.fixture(scope="module")
def y_pred(evaluation):
    return evaluation.models[0].predict(evaluation.examples.X) == "cancer"


@pytest.fixture(scope="module")
def probabilities(evaluation):
    return evaluation.models[0].predict_proba(evaluation.examples.X)[:, 0]


def test_predictive_values_match_sklearn(evaluation, y_true, y_pred):
    values = evaluation.decisions.metrics
    assert values["ppv"].value == pytest.approx(metrics.precision_score(y_true, y_pred))
    assert values["npv"].value == pytest.approx(metrics.precision_score(~y_true, ~y_pred))


def test_calibration_slope_matches_statsmodels(evaluation, y_true, probabilities):
    reference = sm.Logit(y_true, sm.add_constant(logit(probabilities))).fit(disp=0)
    slope = evaluation.decisions.metrics["calibration_slope"]
    assert slope.value == pytest.approx(reference.params[1])
    assert (slope.low, slope.high) == pytest.approx(reference.conf_int()[1], rel=0.15)


def test_calibration_intercept_matches_statsmodels(evaluation, y_true, probabilities):
    reference = sm.Logit(y_true, np.ones(200), offset=logit(probabilities)).fit(disp=0)
    intercept = evaluation.decisions.metrics["calibration_intercept"]
    assert intercept.value == pytest.approx(reference.params[0])


def test_net_benefit_matches_definition(evaluation, y_true, probabilities):
    confusion = metrics.confusion_matrix(y_true, probabilities >= 0.2)
    false_positives, true_positives = confusion[:, 1]
    curve = evaluation.decisions.net_benefit
    row = curve["threshold"].tolist().index(0.2)
    assert curve["model"][row] == pytest.approx((true_positives - false_positives / 4) / 200)
    assert curve["treat_all"][row] == pytest.approx(0.5 - 0.5 / 4)


def test_decision_counts_use_model_threshold(evaluation, y_true, y_pred):
    assert evaluation.decisions.counts["false_negatives"] == np.sum(y_true & ~y_pred)


def test_reported_threshold_separates_predictions(evaluation, y_pred, probabilities):
    sentence = summary(evaluation)["frozen"]["threshold"]
    threshold = float(sentence.split("probability of ")[1].split(",")[0])
    assert probabilities[~y_pred].max() - 1e-3 < threshold < probabilities[y_pred].min() + 1e-3


def test_provenance_has_file_checksum(evaluation, model_path):
    assert evaluation.provenance.checksum == hashlib.sha256(model_path.read_bytes()).hexdigest()


def test_provenance_has_training_cohort(evaluation):
    assert evaluation.provenance.cohort["classes"] == {"cancer": 30, "normal": 30}


@pytest.fixture(scope="module")
def multilabel_evaluation():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 3))
    weights = rng.uniform(0, 2, 60)
    y = (X[:, :2] + rng.standard_normal((120, 2)) > 0).astype(int)
    model = MultilabelClassifier().fit(X[:60], y[:60])
    return validate(model, X[60:], y[60:], sample_weight=weights)


def test_validate_weighted_multilabel_auc_matches_sklearn(multilabel_evaluation):
    examples = multilabel_evaluation.examples
    scores = multilabel_evaluation.models[0].decision_function(examples.X)
    weights = examples.extras["sample_weight"]
    expected = metrics.roc_auc_score(examples.y, scores, sample_weight=weights)
    assert multilabel_evaluation.pooled["auc"].value == pytest.approx(expected)


def test_validate_does_not_calibrate_scores(multilabel_evaluation):
    assert "brier" not in multilabel_evaluation.pooled


def test_validate_rejects_unknown_class():
    bags, y = make_lesion_bags(20)
    new_bags, _ = make_lesion_bags(20, seed=1)
    model = MILClassifier().fit(bags, y)
    with pytest.raises(InputError, match="such as 'benign'"):
        validate(model, new_bags, np.where(y == "normal", "benign", y))


def test_validate_rejects_reordered_outputs():
    bags, y = make_lesion_bags(20)
    new_bags, _ = make_lesion_bags(20, seed=1)
    labels = pd.DataFrame({"a": y, "b": y[::-1]})
    model = MILClassifier(pooling="mean").fit(bags, labels)
    with pytest.raises(InputError, match="the model's order"):
        validate(model, new_bags, labels[["b", "a"]])
