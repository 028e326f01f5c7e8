"""`CalibratedClassifier`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_blobs

import milcore
from lesion_bags import make_lesion_bags
from milcore import (
    CalibratedClassifier,
    InputError,
    Learner,
    MILClassifier,
    MILOrdinalClassifier,
    MILRegressor,
    MulticlassClassifier,
)
from milcore.datasets import make_witness_bags


def make_binary_data(n_bags, seed, positive_class):
    bags, y = make_lesion_bags(n_bags, seed, shift=2.5)
    return bags, np.where(y == "cancer", positive_class, y)


def make_graded_bags(n_bags, seed):
    bags, _ = make_lesion_bags(n_bags, seed)
    noise = np.random.default_rng(seed + 5).normal(0, 0.7, n_bags)
    return bags, np.digitize(bags.X[:, 0].reshape(n_bags, 5).max(axis=1) + noise, [1.5, 3])


def compute_calibration_error(is_positive, probabilities):
    frequencies, mean_probabilities = calibration_curve(
        is_positive, probabilities, strategy="quantile"
    )
    return np.abs(frequencies - mean_probabilities).mean()


# "cancer" sorts before "normal", and "tumor" after it.
@pytest.fixture(scope="module", params=["cancer", "tumor"])
def positive_class(request):
    return request.param


@pytest.fixture(scope="module")
def binary_model(positive_class, tmp_path_factory):
    """A model with a target sensitivity of 0.95, after saving and loading."""
    path = tmp_path_factory.mktemp("calibrated") / "model"
    bags, y = make_binary_data(400, seed=0, positive_class=positive_class)
    CalibratedClassifier(MILClassifier(), sensitivity=0.95, cv=3).fit(bags, y).save(path)
    return milcore.load(path)


@pytest.fixture(scope="module")
def binary_test_data(positive_class):
    return make_binary_data(4000, seed=1, positive_class=positive_class)


@pytest.fixture(scope="module")
def blobs():
    return make_blobs(1300, centers=[[0, 0], [2, 0], [0, 2]], random_state=0)


def test_threshold_reaches_sensitivity_on_new_bags(binary_model, binary_test_data, positive_class):
    bags, y = binary_test_data
    is_positive = y == positive_class
    assert binary_model.pos_label_ == positive_class
    assert 0.92 < np.mean(binary_model.predict(bags)[is_positive] == positive_class) < 0.98
    assert np.mean(binary_model.estimator_.predict(bags)[is_positive] == positive_class) < 0.88


def test_predict_matches_sign_of_decision_function(binary_model, binary_test_data):
    bags, _ = binary_test_data
    class_indices = (binary_model.decision_function(bags) > 0).astype(int)
    assert_array_equal(binary_model.predict(bags), binary_model.classes_[class_indices])


def test_binary_probabilities_are_calibrated(binary_model, binary_test_data):
    bags, y = binary_test_data
    probabilities = binary_model.predict_proba(bags)[:, 1]
    assert compute_calibration_error(y == binary_model.classes_[1], probabilities) < 0.05


def test_probabilities_equal_base_rate_without_signal():
    bags, _ = make_lesion_bags(120, shift=0)
    y = np.arange(120) % 4 == 0
    model = CalibratedClassifier(MILClassifier(kernel="rbf", C=100), cv=3).fit(bags, y)
    assert model.predict_proba(bags)[:, 1] == pytest.approx(0.25, abs=0.1)


def test_multiclass_probabilities_are_calibrated(blobs):
    X, y = blobs
    model = CalibratedClassifier(MulticlassClassifier(), cv=3).fit(X[:300], y[:300])
    probabilities = model.predict_proba(X[300:])
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(X[300:]))
    accuracy = model.score(X[300:], y[300:])
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_ordinal_hinge_probabilities_are_calibrated(tmp_path):
    model = CalibratedClassifier(MILOrdinalClassifier(loss="hinge"), cv=3)
    model.fit(*make_graded_bags(200, seed=0)).save(tmp_path / "model")
    bags, y = make_graded_bags(2000, seed=1)
    probabilities = milcore.load(tmp_path / "model").predict_proba(bags)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert model.score(bags, y) > 0.65
    for grade in range(3):
        assert compute_calibration_error(y == grade, probabilities[:, grade]) < 0.07


def test_fit_accepts_learner_with_direction_parameter():
    bags, y = make_witness_bags(60, 10, 5, 1, 4.0, random_state=0)
    assert CalibratedClassifier(Learner(), cv=2).fit(bags, y).score(bags, y) > 0.8


def test_sensitivity_requires_two_classes(blobs):
    with pytest.raises(InputError, match="two classes"):
        CalibratedClassifier(MulticlassClassifier(), sensitivity=0.9, cv=3).fit(*blobs)


def test_threshold_detects_all_positives_in_small_cohort():
    model = CalibratedClassifier(MILClassifier(), sensitivity=0.95, cv=2)
    assert model.fit(*make_lesion_bags(40)).held_out_["sensitivity"] == 1


def test_sensitivity_requires_enough_positive_patients():
    model = CalibratedClassifier(MILClassifier(), sensitivity=0.95, cv=2)
    with pytest.raises(InputError, match=r"19 positive patients.* 10.* 0.90"):
        model.fit(*make_lesion_bags(40), groups=np.arange(40) // 4)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (CalibratedClassifier(MILClassifier(), sensitivity=95), "sensitivity must be"),
        (CalibratedClassifier(MILClassifier(), cv=1), "cv must be"),
        (CalibratedClassifier(MILRegressor()), "known classes"),
    ],
)
def test_fit_rejects_invalid_parameters(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*make_lesion_bags(10))
