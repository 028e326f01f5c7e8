"""The positive class is independent of the class with the witnesses, and `classes_` is sorted."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, recall_score, roc_auc_score

import milcore
from milcore import CalibratedClassifier, MILClassifier, MILClassifierCV, MILOrdinalClassifier
from milcore.core import InputError

GRADES = ["low", "medium", "high"]


def make_cohort(bag_count, names, seed=0, witness_rate=1.0):
    """Return bags and labels. Only bags of `names[0]` have a witness, in their first row."""
    rng = np.random.default_rng(seed)
    codes = np.arange(bag_count) % 2
    bags = rng.normal(size=(bag_count, 8, 3))
    bags[(codes == 0) & (rng.random(bag_count) < witness_rate), 0, 0] += 7
    return bags, np.array(names)[codes]


def make_genes(bag_count, seed=0, shift=1.0, names=("wildtype", "mutated")):
    rng = np.random.default_rng(seed)
    is_mutated = (rng.random((bag_count, 2)) < 0.3).astype(int)
    bags = rng.normal(size=(bag_count, 5, 3))
    bags[:, 0, :2] += shift * is_mutated
    return bags, pd.DataFrame(np.array(names)[is_mutated], columns=["TP53", "KRAS"])


@pytest.mark.parametrize("estimator_class", [MILClassifier, MILClassifierCV])
@pytest.mark.parametrize(
    ("names", "pos_label"),
    [((0, 1), None), (("healthy", "cancer"), None), (("a", "b"), None), (("b", "a"), "a")],
)
def test_pos_label_is_independent_of_witness_class(estimator_class, names, pos_label):
    bags, y = make_cohort(60, names)
    model = estimator_class(pos_label=pos_label).fit(bags, y)
    assert (model.witness_label_, model.pos_label_) == names
    assert model.direction_ == "lowest"
    assert model.witnesses(bags)[::2].tolist() == [0] * 30
    assert np.array(model.instance_scores(bags))[::2, 0].max() < 0


def test_coef_refers_to_pos_label():
    bags, y = make_cohort(60, (0, 1))
    model = MILClassifier().fit(bags, y)
    expected = bags[0] @ model.coef_.ravel() + model.intercept_
    np.testing.assert_allclose(model.instance_scores(bags)[0], expected)


def test_explain_ranks_witnesses_of_negative_class_first():
    bags, y = make_cohort(60, (0, 1))
    table = milcore.inspection.explain(MILClassifier().fit(bags, y), bags[::2])
    assert not table["position"].any()
    assert table["instance_score"].max() < 0


def test_sensitivity_refers_to_pos_label_without_witnesses():
    bags, y = make_cohort(160, (0, 1), witness_rate=0.6)
    model = CalibratedClassifier(MILClassifier(), sensitivity=0.95).fit(bags, y)
    bags, y = make_cohort(600, (0, 1), seed=1, witness_rate=0.6)
    assert recall_score(y, model.predict(bags)) > 0.88


def test_sensitivity_requires_pos_label_for_neutral_names():
    bags, y = make_cohort(40, ("ductal", "lobular"))
    with pytest.raises(InputError, match="pos_label"):
        CalibratedClassifier(MILClassifier(), sensitivity=0.9).fit(bags, y)
    model = CalibratedClassifier(MILClassifier(), sensitivity=0.9, pos_label="ductal").fit(bags, y)
    assert model.estimator_.pos_label_ == "ductal"


@pytest.mark.parametrize(
    ("pos_label", "expected"),
    [
        (None, ["mutated", "mutated"]),
        ("wildtype", ["wildtype", "wildtype"]),
        ({"KRAS": "wildtype"}, ["mutated", "wildtype"]),
    ],
)
def test_pos_label_applies_to_each_output(pos_label, expected):
    bags, y = make_genes(80, shift=6)
    model = MILClassifier(pos_label=pos_label, loss="logistic", pooling="softmax").fit(bags, y)
    assert model.pos_labels_ == expected
    assert model.witness_labels_ == ["mutated", "mutated"]
    np.testing.assert_allclose(model.predict_proba(bags), expit(model.decision_function(bags)))


@pytest.mark.parametrize("pos_label", ["amplified", {"BRAF": "mutated"}, ["mutated"]])
def test_pos_label_rejects_mismatch_with_outputs(pos_label):
    with pytest.raises(InputError, match="pos_label"):
        MILClassifier(pos_label=pos_label).fit(*make_genes(20))


@pytest.mark.parametrize("names", [("wildtype", "mutated"), (0, 1)])
def test_sensitivity_applies_to_each_output(names, tmp_path):
    model = CalibratedClassifier(MILClassifier(), sensitivity=0.9, cv=3)
    model.fit(*make_genes(240, shift=2, names=names)).save(tmp_path / "model")
    bags, y = make_genes(1000, seed=1, shift=2, names=names)
    is_detected = milcore.load(tmp_path / "model").predict(bags) == names[1]
    assert recall_score(y == names[1], is_detected, average=None).min() > 0.8
    assert not is_detected.all(axis=0).any()


def test_class_weight_of_outputs_matches_separate_fits():
    bags, y = make_genes(80)
    options = {"class_weight": "balanced", "loss": "logistic", "pooling": "mean", "tol": 1e-9}
    joint_scores = MILClassifier(shared=False, **options).fit(bags, y).decision_function(bags)
    for scores, name in zip(joint_scores.T, y, strict=True):
        expected = MILClassifier(**options).fit(bags, y[name]).decision_function(bags)
        np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_class_weight_of_outputs_shifts_tuned_predictions():
    bags, y = make_genes(80)
    model = MILClassifierCV(class_weight={"mutated": 20}).fit(bags, y)
    assert np.mean(model.predict(bags) == "mutated", axis=0).min() > 0.6


@pytest.mark.parametrize("estimator_class", [MILClassifier, MILClassifierCV])
def test_marks_apply_to_several_outputs(estimator_class):
    bags, y = make_genes(60, shift=3)
    marks = np.zeros(bags.shape[:2])
    marks[:, 0] = (y == "mutated").any(axis=1)
    rows, offsets = bags.reshape(-1, 3), np.arange(0, 301, 5)
    unmarked = estimator_class().fit(bags, y)
    marked = estimator_class().fit(milcore.Bags(rows, offsets, marks=marks.ravel()), y)
    scores = np.concatenate(marked.instance_scores(bags))
    assert roc_auc_score(marks.ravel(), scores.max(axis=1)) > 0.9
    assert not np.allclose(scores, np.concatenate(unmarked.instance_scores(bags)))


@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize("grades", [GRADES, ["low", "high"]])
def test_named_grades_have_sorted_columns(grades, is_calibrated):
    ranks = np.arange(60) % len(grades)
    bags = np.random.default_rng(0).normal(size=(60, 4, 2)) + ranks[:, None, None]
    y = np.array(grades)[ranks]
    named, numbered = MILOrdinalClassifier(classes=grades), MILOrdinalClassifier()
    if is_calibrated:
        named, numbered = CalibratedClassifier(named, cv=2), CalibratedClassifier(numbered, cv=2)
    named.fit(bags, y)
    expected = numbered.fit(bags, ranks).predict_proba(bags)
    assert named.classes_.tolist() == sorted(grades)
    assert log_loss(y, named.predict_proba(bags)) == pytest.approx(log_loss(ranks, expected), 0.2)
    if len(grades) == 2:
        assert roc_auc_score(y, named.decision_function(bags)) > 0.9
