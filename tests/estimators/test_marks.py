"""Training with marks and other per-instance arrays."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

import milcore
from milcore import (
    Bags,
    InputError,
    Learner,
    LearnerCV,
    MILClassifier,
    MILClassifierCV,
    MilcoreWarning,
    MILRegressor,
)
from milcore.core import MAX, Reduction, embed
from milcore.evaluation import cross_validate
from milcore.linalg import segment_argmax


def make_marked_bags(n_bags, seed, n_marked_bags=0):
    """Return bags of 10 instances, their labels, and the true instance labels.

    Feature 0 identifies the witnesses. Feature 1 is a confounder: it is shifted in all instances
    of a positive bag. Only the first `n_marked_bags` bags have marks.
    """
    rng = np.random.default_rng(seed)
    y = np.arange(n_bags) % 2
    is_witness = (rng.random((n_bags, 10)) < 0.2) * y[:, None]
    is_witness[:, 0] = y
    X = rng.normal(size=(n_bags, 10, 4))
    X[:, :, 0] += 3 * is_witness
    X[:, :, 1] += 4 * y[:, None]
    marks = np.where(np.arange(n_bags)[:, None] < n_marked_bags, is_witness, np.nan)
    return Bags.from_list(X, marks=marks), y, is_witness.ravel()


def test_objective_has_hinge_term_per_marked_instance():
    bags, y, _ = make_marked_bags(20, seed=0, n_marked_bags=6)
    model = MILClassifier(C=0.5).fit(bags, y)
    scores = bags.X @ model.coef_[0] + model.intercept_
    bag_margins = (2 * y - 1) * scores.reshape(20, -1).max(axis=1)
    instance_margins = (2 * bags.marks - 1) * scores
    hinge_losses = np.maximum(0, 1 - np.concatenate([bag_margins, instance_margins]))
    expected = model.norm_**2 / 2 + 0.5 * np.nansum(hinge_losses)
    assert model.solution_.objective == pytest.approx(expected)


def test_instance_subsampling_preserves_marks(monkeypatch):
    bags, y, _ = make_marked_bags(30, seed=0, n_marked_bags=10)
    full_solution = MILClassifier().fit(bags, y).solution_
    monkeypatch.setattr("milcore_solvers._local.LARGE_INSTANCE_COUNT", 100)
    monkeypatch.setattr("milcore_solvers._local.LARGE_BAG_SIZE", 10)
    subsampled_solution = MILClassifier().fit(bags, y).solution_
    assert subsampled_solution.history != full_solution.history
    assert subsampled_solution.objective == pytest.approx(full_solution.objective, rel=0.02)


@pytest.mark.parametrize(
    "model", [MILClassifier(), MILClassifierCV(cv=3)], ids=["untuned", "tuned"]
)
def test_marks_separate_witnesses_from_confounder(model, tmp_path):
    test_bags, y_test, is_witness = make_marked_bags(60, seed=1)
    is_in_positive_bag = np.repeat(y_test, 10) == 1

    def compute_instance_auc(fitted_model):
        scores = np.concatenate(fitted_model.instance_scores(test_bags))
        return roc_auc_score(is_witness[is_in_positive_bag], scores[is_in_positive_bag])

    unmarked_bags, y, _ = make_marked_bags(40, seed=0)
    unmarked_auc = compute_instance_auc(model.fit(unmarked_bags, y))
    marked_bags, y, _ = make_marked_bags(40, seed=0, n_marked_bags=16)
    marked_auc = compute_instance_auc(model.fit(marked_bags, y))
    assert marked_auc > max(0.93, unmarked_auc + 0.03)
    model.save(tmp_path / "model")
    assert compute_instance_auc(milcore.load(tmp_path / "model")) == pytest.approx(marked_auc)


def test_marks_determine_pos_label():
    bags, y, _ = make_marked_bags(20, seed=0, n_marked_bags=6)
    model = MILClassifier().fit(bags, np.array(["b", "a"])[y])
    assert model.pos_label_ == "a"
    assert not model.pos_label_inferred_


@pytest.mark.filterwarnings("ignore:the model predicts one class")
def test_fit_warns_if_marks_contradict_background():
    bags, y, _ = make_marked_bags(20, seed=0, n_marked_bags=6)
    with pytest.warns(MilcoreWarning, match="bag 1 .*no witnesses"):
        MILClassifier(background=1, pooling="mean").fit(bags, y)


def test_regressor_rejects_marks():
    bags, y, _ = make_marked_bags(20, seed=0, n_marked_bags=6)
    with pytest.raises(InputError, match="'regression' takes no marks"):
        MILRegressor().fit(bags, y + 0.5)


@pytest.fixture(scope="module")
def holdout_results():
    """An evaluation on one split, a model fitted to its training bags, and its test bags."""
    bags, y, _ = make_marked_bags(24, seed=0, n_marked_bags=20)
    bags.X[:, 0] += np.random.default_rng(1).normal(0, 2, 240)
    train_indices = np.arange(12)
    test_indices = np.arange(12, 24)
    evaluation = cross_validate(MILClassifier(), bags, y, cv=[(train_indices, test_indices)])
    reference = MILClassifier().fit(bags[train_indices], y[train_indices])
    return evaluation, reference, bags[test_indices]


def test_cross_validate_does_not_train_on_test_marks(holdout_results):
    evaluation, reference, _ = holdout_results
    assert_array_equal(evaluation.models[0].coef_, reference.coef_)


def test_cross_validate_computes_instance_auc_from_test_marks(holdout_results):
    evaluation, reference, test_bags = holdout_results
    scores = np.concatenate(reference.instance_scores(test_bags))
    expected = roc_auc_score(test_bags.marks[:80], scores[:80])  # Eight test bags have marks.
    auc, lower, upper = evaluation.pooled["instance_auc"]
    assert auc == pytest.approx(expected)
    assert lower < auc < upper


class BrightestInstance(Reduction):
    """A bag's score is that of its instance with the highest `brightness`."""

    name = "brightest"
    takes_bags = True
    binary = True
    instance_extras = ("brightness",)

    def select_rows(self, sample):
        return segment_argmax(sample.instance_extras["brightness"], sample.offsets)

    def decision(self, sample, h):
        return sample.points.scores(h)[self.select_rows(sample)]

    def original_loss(self, sample, h):
        return self.loss((2 * sample.y - 1) * self.decision(sample, h)[:, 0])

    def alpha(self, sample):
        instances = embed(self.select_rows(sample))
        return self.build(sample, instances, sizes=1, labels=2 * sample.y - 1, pooling=MAX)

    def example(self, sample, rng):
        return replace(sample, instance_extras={"brightness": rng.random(sample.offsets[-1])})


@pytest.fixture
def brightness_data(rng):
    X = rng.normal(size=(60, 8, 2))
    brightness = rng.random((60, 8))
    y = X[np.arange(60), brightness.argmax(axis=1), 0] > 0
    return Bags.from_list(X, instance_extras={"brightness": brightness}), y


@pytest.mark.parametrize(
    "model",
    [Learner(BrightestInstance), LearnerCV(BrightestInstance, cv=3)],
    ids=["untuned", "tuned"],
)
def test_cross_validate_preserves_instance_extras(model, brightness_data):
    assert cross_validate(model, *brightness_data, folds=2).pooled["auc"].value > 0.95


def test_fit_rejects_undeclared_instance_extra(brightness_data):
    with pytest.raises(InputError, match="'mil' takes no brightness"):
        MILClassifier().fit(*brightness_data)


def test_instance_extra_keyword_error_suggests_bags_argument(brightness_data):
    bags, y = brightness_data
    with pytest.raises(InputError, match="instance_extras="):
        Learner(BrightestInstance).fit(list(bags), y, brightness=np.ones(480))
