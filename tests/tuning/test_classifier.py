import pickle

import numpy as np
import pytest
from scipy.stats import ortho_group
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import RepeatedKFold

import milcore
from milcore import InputError, MILClassifierCV
from milcore.datasets import make_witness_bags

CLASS_NAMES = np.array(["no", "yes"])
BAG_LEVEL_SUMMARY = "The share decides"


def make_dataset(bag_count, seed, bag_size=8):
    return make_witness_bags(bag_count, bag_size, 6, bag_size // 8, 3.5, random_state=seed)


TRAIN_BAGS, Y_TRAIN = make_dataset(100, seed=0)
TEST_BAGS, Y_TEST = make_dataset(1000, seed=1)


@pytest.fixture(scope="module")
def classifier():
    return MILClassifierCV().fit(TRAIN_BAGS, CLASS_NAMES[Y_TRAIN])


@pytest.fixture(scope="module")
def accuracy(classifier):
    """The accuracy of `classifier` on the test bags."""
    return np.mean(classifier.predict(TEST_BAGS) == CLASS_NAMES[Y_TEST])


def test_predict_is_accurate(accuracy):
    assert accuracy > 0.85


def test_predict_returns_most_probable_class(classifier):
    expected = classifier.classes_[classifier.predict_proba(TEST_BAGS).argmax(axis=1)]
    np.testing.assert_array_equal(classifier.predict(TEST_BAGS), expected)


def test_predict_is_accurate_on_larger_bags(classifier):
    bags, y = make_dataset(400, seed=1, bag_size=32)
    assert np.mean(classifier.predict(bags) == CLASS_NAMES[y]) > 0.85


def test_predict_proba_is_calibrated(classifier, accuracy):
    probabilities = classifier.predict_proba(TEST_BAGS)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)
    assert log_loss(Y_TEST, probabilities) < 0.35


def test_witnesses_and_instance_scores_match_true_witnesses(classifier):
    bags, y, is_witness = make_witness_bags(60, 8, 6, 1, 3.5, return_witnesses=True, random_state=2)
    assert is_witness[bags.offsets[:-1] + classifier.witnesses(bags)][y == 1].mean() > 0.8
    assert roc_auc_score(is_witness, np.concatenate(classifier.instance_scores(bags))) > 0.97


def test_summary_reports_instance_level_signal(classifier):
    assert classifier.summary_.startswith("A few instances decide")


def test_best_score_estimates_test_score(classifier):
    expected = classifier.score(TEST_BAGS, CLASS_NAMES[Y_TEST])
    assert classifier.best_score_ == pytest.approx(expected, abs=0.08)


def test_best_params_have_lowest_loss(classifier):
    results = classifier.cv_results_
    assert classifier.best_params_ == results["params"][results["log_loss"].argmin()]


def test_cv_results_reject_reversed_direction(classifier, accuracy):
    results = classifier.cv_results_
    is_reversed = np.array([params["direction"] < 0 for params in results["params"]])
    assert results["mean_test_score"][is_reversed].max() < accuracy - 0.1
    assert results["weight"][~is_reversed].sum() == pytest.approx(1)


def assert_same_probabilities(model, reference):
    expected = reference.predict_proba(TRAIN_BAGS)
    np.testing.assert_array_equal(model.predict_proba(TRAIN_BAGS), expected)


def test_saving_preserves_probabilities(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    assert_same_probabilities(milcore.load(tmp_path / "model"), classifier)


def test_pickling_preserves_probabilities(classifier):
    assert_same_probabilities(pickle.loads(pickle.dumps(classifier)), classifier)


def test_refitting_clone_reproduces_probabilities(classifier):
    assert_same_probabilities(clone(classifier).fit(TRAIN_BAGS, Y_TRAIN), classifier)


@pytest.mark.parametrize("names", [("normal", "cancer"), ("MSI", "MSS"), (1, 0), (True, False)])
def test_fit_is_invariant_to_class_names_and_input_order(classifier, names, rng):
    order = rng.permutation(100)
    shuffled_bags = [rng.permutation(TRAIN_BAGS[i]) for i in order]
    model = MILClassifierCV().fit(shuffled_bags, np.array(names)[Y_TRAIN[order]])

    assert model.witness_label_ == names[1]
    probabilities = model.predict_proba(TRAIN_BAGS)[:, model.classes_.tolist().index(names[1])]
    expected = classifier.predict_proba(TRAIN_BAGS)[:, 1]
    np.testing.assert_allclose(probabilities, expected, atol=2 * model.tol)
    is_positive = Y_TRAIN == 1
    np.testing.assert_array_equal(
        model.witnesses(TRAIN_BAGS)[is_positive], classifier.witnesses(TRAIN_BAGS)[is_positive]
    )


def test_explicit_pos_label_overrides_data():
    model = MILClassifierCV(cv=3, pos_label=0).fit(*make_dataset(60, seed=0))
    assert model.pos_label_ == 0
    assert not model.pos_label_inferred_


def test_fit_rejects_unknown_pos_label():
    with pytest.raises(InputError, match=r"pos_label.*'sick'"):
        MILClassifierCV(pos_label="sick").fit(*make_dataset(60, seed=0))


@pytest.fixture(scope="module")
def shifted_bag_classifier():
    """A classifier for data in which the class shifts every instance of a bag."""
    y = np.arange(100) % 2
    bags = np.random.default_rng(0).normal(size=(100, 20, 4)) + 0.25 * y[:, None, None]
    return MILClassifierCV(cv=3).fit(bags, y)


def test_summary_reports_bag_level_signal(shifted_bag_classifier):
    assert shifted_bag_classifier.summary_.startswith(BAG_LEVEL_SUMMARY)


def test_bag_level_signal_keeps_conventional_pos_label(shifted_bag_classifier):
    assert shifted_bag_classifier.pos_label_ == 1
    assert not shifted_bag_classifier.pos_label_inferred_


def test_summary_reports_bag_level_signal_despite_label_noise(rng):
    y = np.arange(60) % 2
    is_shifted = np.where(rng.random(60) < 0.85, y, 1 - y)
    bags = rng.normal(size=(60, 30, 8)) + 0.5 * is_shifted[:, None, None]
    assert MILClassifierCV(cv=3).fit(bags, y).summary_.startswith(BAG_LEVEL_SUMMARY)


def test_fit_learns_two_witness_types(rng):
    indices = np.arange(400)
    y = indices % 2
    bags = rng.normal(size=(400, 8, 6))
    for row in (0, 1):  # A positive bag has both types, and a negative bag has two of one type.
        bags[indices, row, np.where(y, row, indices // 2 % 2)] += 5
    # After a rotation, the extremes of single features do not reveal the types.
    bags = bags @ ortho_group.rvs(6, random_state=0)
    model = MILClassifierCV(cv=3, pos_label=1).fit(bags[:150], y[:150])
    assert model.score(bags[150:], y[150:]) > 0.9
    assert model.summary_.startswith("Two kinds")


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_fit_learns_one_witness_type_per_class(is_multilabel, rng):
    indices = np.arange(120)
    classes = indices % 3
    witness_row = 2
    bags = rng.normal(size=(120, 4, 5))
    bags[indices, witness_row, classes] += 6
    y = np.eye(3, dtype=int)[classes] if is_multilabel else classes

    model = MILClassifierCV(cv=3).fit(bags[:60], y[:60])

    assert model.score(bags[60:], y[60:]) > 0.9
    witnesses = model.witnesses(bags)
    if is_multilabel:
        witnesses = witnesses[indices, classes]
    assert np.mean(witnesses == witness_row) > 0.9
    assert model.predict_proba(bags).shape == (120, 3)
    assert model.background_ is None


@pytest.mark.parametrize("background", [None, "healthy"], ids=["inferred", "explicit"])
def test_fit_learns_background_class(background, rng):
    codes = np.arange(300) % 3
    y = np.array(["cyst", "healthy", "tumor"])[codes]
    bags = rng.normal(size=(300, 12, 5))
    bags[np.arange(300), 2, codes] += 5 * (y != "healthy")
    model = MILClassifierCV(cv=3, background=background).fit(bags[:120], y[:120])
    assert model.background_ == "healthy"
    assert roc_auc_score(y[120:] == "healthy", model.predict_proba(bags[120:])[:, 1]) > 0.95


@pytest.mark.parametrize("witness_class", [1, 0])
def test_predict_proba_without_witness_equals_miss_rate(witness_class):
    bags, has_witness = make_witness_bags(1200, 8, 6, 1, 6, random_state=0)
    test_bags, test_has_witness = make_witness_bags(1200, 8, 6, 1, 6, random_state=1)
    is_positive = has_witness | (np.arange(1200) % 4 == 0)
    y = np.where(is_positive, witness_class, 1 - witness_class)

    probabilities = MILClassifierCV(cv=3).fit(bags, y).predict_proba(test_bags)[:, witness_class]

    quantiles = np.quantile(probabilities[test_has_witness == 0], [0.1, 0.9])
    np.testing.assert_allclose(quantiles, 0.25, atol=0.07)
    assert probabilities[test_has_witness == 1].mean() > 0.97


def test_predict_proba_equals_base_rate_without_signal(rng):
    y = (np.arange(480) % 4 == 0).astype(int)
    bags = 1.0 * (rng.random((480, 20, 3)) < 0.5)
    model = MILClassifierCV().fit(bags[:80], y[:80])
    assert np.abs(model.predict_proba(bags[80:])[:, 1] - 0.25).mean() < 0.08
    assert model.summary_.startswith("Nothing")


@pytest.mark.parametrize("y", [[0, 0, 1, 1], [0, 0, 0, 0, 0, 1]])
def test_predict_proba_equals_base_rate_for_few_constant_bags(y):
    bags = np.full((len(y), 2, 3), 0.1)
    model = MILClassifierCV().fit(bags, y)
    np.testing.assert_allclose(model.predict_proba(bags + 1)[:, 1], np.mean(y), atol=0.02)


def test_fit_warns_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        MILClassifierCV(cv=2, max_iter=1).fit(*make_dataset(40, seed=0))


def test_tol_n_init_and_cv_each_change_losses():
    bags, y = make_dataset(40, seed=0)
    overrides = [{}, {"tol": 0.5}, {"n_init": 2}, {"cv": RepeatedKFold(n_splits=2, n_repeats=2)}]
    models = [MILClassifierCV(cv=2).set_params(**params).fit(bags, y) for params in overrides]
    assert len({model.cv_results_["loss"].sum() for model in models}) == len(overrides)


@pytest.mark.parametrize("method_name", ["predict", "instance_scores", "fit"])
def test_non_finite_value_is_reported_with_location(classifier, method_name):
    bags, y = make_dataset(20, seed=0)
    bags.X[9, 2] = np.inf
    model = MILClassifierCV() if method_name == "fit" else classifier
    arguments = (bags, y) if method_name == "fit" else (bags,)
    with pytest.raises(InputError, match=r"bag 1, row 1, column 2 .*inf"):
        getattr(model, method_name)(*arguments)
