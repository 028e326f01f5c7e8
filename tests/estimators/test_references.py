"""Agreement with other libraries and with published results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

from milcore import Bags, MILClassifier, MulticlassClassifier, MultilabelClassifier, Top1Ranker
from milcore.datasets import make_witness_bags

# milcore regularizes the intercept and `LogisticRegression` does not, so both omit it.
EXACT_PARAMS = {"fit_intercept": False, "tol": 1e-10}


def compute_crammer_singer_objective(model, X, y):
    scores = X @ model.coef_.T + model.intercept_
    rows = np.arange(len(y))
    violations = 1 + scores - scores[rows, y][:, None]
    violations[rows, y] = 0
    squared_norm = np.sum(model.coef_**2) + np.sum(model.intercept_**2)
    return squared_norm / 2 + model.C * violations.max(axis=1).sum()


def fit_conditional_logit(data, feature_scales, set_mask=slice(None)):
    """Return the weights and the log-likelihood on the features in `feature_scales`."""
    columns = [data["feature_names"].tolist().index(name) for name in feature_scales]
    all_sets = Bags.from_ids(data["X"][:, columns] / list(feature_scales.values()), data["group"])
    winner = np.array([chosen.argmax() for chosen in all_sets.split(data["chosen"])])[set_mask]
    sets = all_sets[set_mask]
    model = Top1Ranker(C=1e6, loss="logistic", pooling="softmax").fit(sets, winner)
    likelihoods = [
        probabilities[index]
        for probabilities, index in zip(model.predict_proba(sets), winner, strict=True)
    ]
    return model.coef_[0], np.log(likelihoods).sum()


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@pytest.mark.parametrize("name", ["satimage", "letter", "reuters_r8"])
def test_multiclass_objective_matches_liblinear(load_public_dataset, name):
    data = load_public_dataset(f"multiclass/{name}")
    X = data["X"][~data["is_test"]]
    y = data["y"][~data["is_test"]]
    X = TfidfTransformer().fit_transform(X) if name == "reuters_r8" else scale(X)
    model = MulticlassClassifier(C=0.1).fit(X, y)
    reference = LinearSVC(C=0.1, multi_class="crammer_singer", tol=0.01, random_state=0).fit(X, y)
    objective = model.solution_.objective
    assert compute_crammer_singer_objective(model, X, y) == pytest.approx(objective)
    assert objective == pytest.approx(compute_crammer_singer_objective(reference, X, y), rel=1e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_weighted_singleton_bags_match_liblinear(make_rows, rng, loss):
    X, y = make_rows(n_classes=2, shift=1)
    params = {"loss": loss, "intercept_scaling": 3, "class_weight": {0: 2}, "tol": 1e-9}
    sample_weight = rng.uniform(0.5, 2, len(y))
    model = MILClassifier(**params).fit(X[:, None], y, sample_weight)
    reference = LinearSVC(max_iter=10**6, **params).fit(X, y, sample_weight)
    assert_allclose(model.coef_, reference.coef_, atol=1e-3)
    assert_allclose(model.intercept_, reference.intercept_, atol=1e-3)


def test_multiclass_softmax_matches_logistic_regression(make_rows):
    X, y = make_rows(n_classes=4, shift=1.5)
    model = MulticlassClassifier(loss="logistic", pooling="softmax", **EXACT_PARAMS).fit(X, y)
    reference = LogisticRegression(**EXACT_PARAMS).fit(X, y)
    assert_allclose(model.coef_, reference.coef_, atol=1e-4)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-4)


def test_multilabel_matches_logistic_regression_per_label(make_rows):
    X, _ = make_rows()
    Y = X[:, :3] + X[:, 1:4] > 1
    # Each of the three labels has the weight C / 3 = 1.
    model = MultilabelClassifier(C=3, loss="logistic", **EXACT_PARAMS).fit(X, Y)
    expected = [LogisticRegression(**EXACT_PARAMS).fit(X, y).predict_proba(X)[:, 1] for y in Y.T]
    assert_allclose(model.predict_proba(X), np.transpose(expected), atol=1e-4)


def test_multilabel_on_two_classes_matches_logistic_regression(make_rows):
    X, y = make_rows(n_classes=2, shift=1)
    model = MultilabelClassifier(C=2, loss="logistic", **EXACT_PARAMS).fit(X, y)
    reference = LogisticRegression(**EXACT_PARAMS).fit(X, y)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-4)
    assert_allclose(X @ model.coef_[0], model.decision_function(X))


def test_ranker_matches_published_swissmetro_fit(load_public_dataset):
    data = load_public_dataset("choice/swissmetro")
    purpose = data["Z"][:, data["Z_names"].tolist().index("PURPOSE")]
    feature_scales = {"asc_train": 1, "asc_car": 1, "time": 100, "cost": 100}
    weights, log_likelihood = fit_conditional_logit(data, feature_scales, np.isin(purpose, (1, 3)))
    assert log_likelihood == pytest.approx(-5331.252, abs=0.01)
    assert_allclose(weights, [-0.701, -0.155, -1.278, -1.084], atol=0.002)


def test_ranker_matches_published_travel_mode_fit(load_public_dataset):
    names = ["asc_air", "asc_train", "asc_bus", "ttme", "gc", "hinc_air"]
    _, log_likelihood = fit_conditional_logit(
        load_public_dataset("choice/travel_mode"), dict.fromkeys(names, 1)
    )
    assert log_likelihood == pytest.approx(-199.128, abs=0.01)


def test_classifier_detects_one_percent_witness_rate():
    train_data = make_witness_bags(400, 500, 128, 5, 6.0, random_state=0)
    test_data = make_witness_bags(400, 500, 128, 5, 6.0, random_state=1)
    assert MILClassifier().fit(*train_data).score(*test_data) >= 0.97
