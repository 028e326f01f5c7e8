"""Selection of the positive class and the background class."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import get_scorer, roc_auc_score

import milcore
from milcore import GraphMILClassifier, InputError, Learner, MILClassifier
from milcore.datasets import make_witness_bags

LOGIT_PARAMS = {"loss": "logistic", "pooling": "softmax"}
BAGS, Y = make_witness_bags(60, 10, 5, 1, 4.0, random_state=0)


@pytest.mark.parametrize(("positive", "negative"), [(1, 2), (2, 1), ("1", "2"), (0, 1), (0, 7)])
def test_fit_infers_witness_label_of_numeric_classes(positive, negative):
    model = MILClassifier().fit(BAGS, np.where(Y == 1, positive, negative))
    assert model.witness_label_ == positive
    assert model.pos_label_ == max(positive, negative)
    sign = 1 if positive > negative else -1
    assert_allclose(sign * model.coef_, MILClassifier(pos_label=1).fit(BAGS, Y).coef_, atol=1e-6)


def test_pos_label_defaults_to_one_without_signal(rng):
    noise_bags = np.random.default_rng(0).normal(size=(80, 6, 3))
    model = MILClassifier().fit(noise_bags, rng.permutation(80) % 2)
    assert model.pos_label_ == 1
    assert not model.pos_label_inferred_


def test_explicit_pos_label_overrides_data():
    assert MILClassifier(pos_label=1).fit(BAGS, 1 - Y).pos_label_ == 1


@pytest.mark.parametrize(
    "estimator", [MILClassifier(), GraphMILClassifier(), Learner("mil")], ids=repr
)
@pytest.mark.parametrize(
    ("negative", "positive", "is_inferred"),
    [
        ("normal", "cancer", False),
        ("MSS", "MSI-H", False),
        ("ductal", "lobular", True),
        ("benign", "malignant", False),
        ("no", "Yes", False),
        ("negative", "POSITIVE", False),
        ("-1", "+1", False),
        (False, True, False),
    ],
)
def test_class_names_do_not_change_model(make_bags, estimator, negative, positive, is_inferred):
    bags, y = make_bags()
    reference = clone(estimator).fit(bags, y)
    model = clone(estimator).fit(bags, np.array([negative, positive])[y])
    assert (model.pos_label_, model.pos_label_inferred_) == (positive, is_inferred)
    assert_allclose(model.coef_, reference.coef_)
    assert_allclose(model.instance_scores(bags)[1], reference.instance_scores(bags)[1])
    assert model.witnesses(bags)[y == 1].tolist() == [len(bag) - 1 for bag in bags[1::2]]
    sign = 1 if model.classes_[1] == positive else -1
    assert_allclose(model.decision_function(bags), sign * reference.decision_function(bags))


def test_scores_follow_classes_if_first_class_is_positive(make_bags, tmp_path):
    bags, y = make_bags()
    labels = np.array(["normal", "cancer"])[y]
    MILClassifier(**LOGIT_PARAMS).fit(bags, labels).save(tmp_path / "model")
    model = milcore.load(tmp_path / "model")
    assert model.classes_.tolist() == ["cancer", "normal"]
    assert model.pos_label_ == "cancer"
    assert get_scorer("roc_auc")(model, bags, labels) == 1
    assert_allclose(model.predict_proba(bags)[:, 1], expit(model.decision_function(bags)))


def test_class_weight_follows_name_if_first_class_is_positive(make_bags):
    bags, y = make_bags(shift=3)
    model = MILClassifier(class_weight={"cancer": 5}, pos_label="cancer")
    model.fit(bags, np.array(["normal", "cancer"])[y])
    assert_allclose(model.coef_, MILClassifier().fit(bags, y, sample_weight=1 + 4 * y).coef_)


@pytest.mark.parametrize(
    ("estimator", "n_classes", "message"),
    [
        (MILClassifier(pos_label="C"), 2, r"pos_label is 'C'.*\['a', 'b'\]"),
        (GraphMILClassifier(pos_label=1), 2, "pos_label is 1"),
        (MILClassifier(background="x"), 3, "background is 'x'"),
        (MILClassifier(pos_label="a"), 3, "two classes.*background"),
        (Learner("ordinal", pos_label="a"), 3, "pos_label does not apply"),
    ],
)
def test_fit_rejects_invalid_pos_label_or_background(make_bags, estimator, n_classes, message):
    bags, y = make_bags(12, n_classes)
    with pytest.raises(InputError, match=message):
        estimator.fit(bags, np.array(list("abc"))[y])


class TestBackgroundClass:
    # `classes_` is ["crack", "healthy", "rust"], so the background class is column 1.
    CLASS_NAMES = np.array(["healthy", "crack", "rust"])

    @pytest.fixture(
        params=[MILClassifier(**LOGIT_PARAMS), MILClassifier(), GraphMILClassifier()], ids=repr
    )
    def model(self, request, make_bags):
        bags, y = make_bags(60, 3)
        return clone(request.param).set_params(background="healthy").fit(bags, self.CLASS_NAMES[y])

    @pytest.fixture
    def test_data(self, model, make_bags):  # It depends on `model`, so that it is drawn second.
        return make_bags(90, 3)

    def test_background_has_no_weights(self, model):
        assert model.background_ == "healthy"
        assert model.pos_label_ is None
        assert model.coef_.argmax(axis=1)[[0, 2]].tolist() == [0, 1]
        assert not model.coef_[1].any()

    def test_background_is_predicted_accurately(self, model, test_data):
        bags, y = test_data
        labels = self.CLASS_NAMES[y]
        assert roc_auc_score(y == 0, model.decision_function(bags)[:, 1]) > 0.98
        assert model.score(bags, labels) == np.mean(model.predict(bags) == labels) > 0.9

    def test_scores_agree_with_predictions(self, model, test_data):
        bags, _ = test_data
        class_indices = model.decision_function(bags).argmax(axis=1)
        assert_array_equal(model.classes_[class_indices], model.predict(bags))
        if hasattr(model, "predict_proba"):
            assert_array_equal(model.predict_proba(bags).argmax(axis=1), class_indices)

    def test_witnesses_are_found_for_other_classes(self, model, test_data):
        bags, y = test_data
        assert model.instance_scores(bags)[0].shape == (len(bags[0]), 3)
        last_indices = np.array([len(bag) - 1 for bag in bags])
        assert np.mean((model.witnesses(bags) == last_indices)[y > 0]) > 0.9
