"""The estimator `attention`."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import milcore
from milcore import Bags, InputError
from milcore.datasets import make_witness_bags

SMALL_NETWORK = {"n_networks": 2, "hidden_size": 16, "gate_size": 8, "learning_rate": 0.02}


def make_attention(**params):
    pytest.importorskip("torch")
    return milcore.get_estimator("attention", device="cpu", **(SMALL_NETWORK | params))


def make_targets(bags):
    """Return targets of each type, which depend on the maximum of the first feature."""
    maxima = np.array([bag[:, 0].max() for bag in bags])
    ranks = np.digitize(maxima, [0.8, 1.5])
    times = np.exp(-maxima)
    return {
        "class": np.where(maxima > 1.1, "a", "b"),
        "number": 1000 + 50 * maxima,
        "grade": pd.Categorical.from_codes(ranks, ["low", "medium", "high"], ordered=True),
        "survival": np.column_stack([times < 0.5, times.clip(max=0.5)]),
    }


@pytest.fixture(scope="module")
def witness_data():
    return make_witness_bags(60, 6, 4, 1, return_witnesses=True, random_state=0)


@pytest.fixture(scope="module")
def classifier(witness_data):
    bags, y, _ = witness_data
    return make_attention().fit(bags, y)


@pytest.mark.parametrize("target_type", ["class", "number", "grade", "survival"])
def test_attention_learns_each_target_type(target_type, rng):
    train_bags, test_bags = rng.normal(size=(2, 200, 5, 2))
    model = make_attention(dropout=0.1).fit(train_bags, make_targets(train_bags)[target_type])
    assert model.target_type_ == target_type
    assert model.score(test_bags, make_targets(test_bags)[target_type]) > 0.75


def test_attention_learns_several_classes(make_bags):
    bags, y = make_bags(60, n_classes=3)
    model = make_attention().fit(bags, y)
    assert model.score(*make_bags(60, n_classes=3)) > 0.9
    assert model.instance_scores(bags[:1])[0].shape == (len(bags[0]), 3)


def test_attention_scores_match_formula(classifier, witness_data):
    bag = witness_data[0][0]
    arrays = classifier.parameters_
    rows = (bag - classifier.feature_mean_) / classifier.feature_scale_
    hidden = np.maximum(rows @ arrays["embedding_weight"] + arrays["embedding_bias"], 0)
    values, gates = np.split(hidden @ arrays["gate_weight"] + arrays["gate_bias"], 2, axis=-1)
    attention = softmax((np.tanh(values) * expit(gates)) @ arrays["attention_weight"], axis=1)
    pooled = (attention * hidden).sum(axis=1, keepdims=True)
    expected = np.mean(pooled @ arrays["output_weight"] + arrays["output_bias"])
    assert classifier.decision_function([bag])[0] == pytest.approx(expected, rel=1e-4)


def test_attention_instance_scores_rank_witnesses(classifier, witness_data):
    bags, _, is_witness = witness_data
    assert roc_auc_score(is_witness, np.concatenate(classifier.instance_scores(bags))) > 0.98


def test_attention_keeps_rare_witnesses_of_large_bags():
    """A uniform sample of 16 instances would miss the witness of most positive bags."""
    train_data = make_witness_bags(100, 100, 4, 1, random_state=0)
    test_data = make_witness_bags(100, 100, 4, 1, random_state=1)
    assert make_attention(max_instances=16).fit(*train_data).score(*test_data) > 0.9


def test_attention_uses_covariates(rng):
    ages = rng.uniform(30, 80, 120)
    bags = Bags.from_list(rng.normal(size=(120, 3, 2)), covariates=pd.DataFrame({"age": ages}))
    model = make_attention(learning_rate=5e-3).fit(bags[:80], ages[:80] / 10)
    assert model.score(bags[80:], ages[80:] / 10) > 0.9


def test_attention_follows_sample_weight(rng):
    bags = np.tile(rng.normal(size=(20, 3, 2)), (2, 1, 1))
    y = np.repeat([0, 1], 20)
    model = make_attention().fit(bags, y, sample_weight=np.where(y, 9, 1))
    assert model.predict_proba(bags)[:, 1].mean() == pytest.approx(0.9, abs=0.06)


def test_attention_on_memmap_matches_in_memory(classifier, witness_data, tmp_path):
    bags, y, _ = witness_data
    np.save(tmp_path / "X.npy", bags.X)
    on_disk = bags.with_instances(np.load(tmp_path / "X.npy", mmap_mode="r"))
    scores = make_attention().fit(on_disk, y).decision_function(on_disk)
    np.testing.assert_allclose(scores, classifier.decision_function(bags), atol=1e-3)


def test_attention_accepts_sparse_bags(witness_data):
    bags, y, _ = witness_data
    sparse_bags = bags.with_instances(sparse.csr_array(bags.X * (np.abs(bags.X) > 1)))
    assert make_attention().fit(sparse_bags, y).score(sparse_bags, y) > 0.9


def test_attention_is_restored_from_model_file(classifier, witness_data, tmp_path):
    bags = witness_data[0]
    classifier.save(tmp_path / "model")
    loaded = milcore.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(bags), classifier.predict_proba(bags))


@pytest.mark.parametrize(
    "params", [{"n_epochs": 0}, {"dropout": 1}, {"learning_rate": -1}, {"device": "abacus"}]
)
def test_attention_rejects_invalid_parameter(params, witness_data):
    bags, y, _ = witness_data
    with pytest.raises(InputError, match=next(iter(params))):
        make_attention().set_params(**params).fit(bags, y)


def test_attention_without_torch_names_extra(witness_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    bags, y, _ = witness_data
    with pytest.raises(InputError, match=r"milcore\[torch\]"):
        milcore.get_estimator("attention").fit(bags, y)
