"""Saving and loading of valid models, and the errors of `save`."""

import dataclasses
import enum
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import milcore
from milcore import Bags, InputError
from milcore.core import get_solver
from milcore.persistence import save

FORMAT_1_DIRECTORY = Path(__file__).parent / "models"
FORMAT_1_OUTPUTS = json.loads((FORMAT_1_DIRECTORY / "expected.json").read_text())

# The format 1 files were fitted to exactly these values.
X = np.sin(np.arange(120.0) ** 2).reshape(40, 3)
BAGS = Bags(X, np.arange(0, 41, 2))
LINKED_BAGS = Bags(X, BAGS.offsets, edges=[(0, 1), (1, 3)], edges_by="position")
SPARSE_BAGS = Bags(sparse.csr_array(X * (X > 0)), BAGS.offsets)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(site=["north", "south"] * 20)
BINARY_LABELS = (X[:, 0] > 0).astype(int)
CLASS_LABELS = X.argmax(axis=1)
BAG_LABELS = BINARY_LABELS.reshape(20, 2).max(axis=1)
WINNERS = X[:, 0].reshape(20, 2).argmax(axis=1)


class Case(NamedTuple):
    estimator: Any
    X: Any
    y: Any
    extras: dict = {}  # noqa: RUF012

    def fit(self):
        return clone(self.estimator).fit(self.X, self.y, **self.extras)


CASES = {
    "mil": Case(milcore.MILClassifier(), BAGS, np.array(["no", "yes"])[BAG_LABELS]),
    "miml": Case(milcore.MILClassifier(), BAGS, CLASS_LABELS[::2]),
    "rbf": Case(milcore.MILClassifier(kernel="rbf", C=10), BAGS, BAG_LABELS == 1),
    "sparse_poly": Case(milcore.MILClassifier(kernel="poly"), SPARSE_BAGS, BAG_LABELS),
    "nystroem": Case(milcore.MulticlassClassifier(kernel="rbf", n_components=9), X, CLASS_LABELS),
    "set_kernel": Case(
        milcore.MILClassifier(kernel="rbf", pooling="mean", normalize_bags=True, C=10),
        BAGS,
        BAG_LABELS,
    ),
    "graph": Case(milcore.GraphMILClassifier(), LINKED_BAGS, [None, *BAG_LABELS[1:]]),
    "multiclass": Case(
        milcore.MulticlassClassifier(loss="logistic", pooling="softmax"),
        X.astype(np.float32),
        pd.Series(np.array(["é", "b", "c"], object)[CLASS_LABELS]),
    ),
    "complementary": Case(
        milcore.ComplementaryClassifier(classes=np.arange(3), class_weight={0: 2.0}),
        X,
        X.argmin(axis=1),
    ),
    "multilabel": Case(milcore.MultilabelClassifier(), X, X > 0),
    "multitask": Case(
        milcore.MultitaskClassifier(task_column="site", shared=True), FRAME, BINARY_LABELS
    ),
    "ranker": Case(milcore.Top1Ranker(), BAGS, WINNERS),
    "learner": Case(milcore.Learner("multitask"), X, BINARY_LABELS, {"task": np.arange(40) % 2}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.milcore"


@pytest.fixture
def classifier():
    return CASES["mil"].fit()


@pytest.fixture(scope="module")
def tuned_classifier():
    return milcore.MILClassifierCV(cv=2).fit(BAGS, BAG_LABELS)


def save_and_load(model, path):
    model.save(path)
    return milcore.load(path)


@pytest.mark.filterwarnings("ignore:.*no better than chance")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_load_reproduces_state_and_predictions(case, path):
    model = case.fit()
    loaded = save_and_load(model, path)
    assert type(loaded) is type(model)
    np.testing.assert_equal(loaded.get_params(), model.get_params())
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.solution_.history == model.solution_.history

    expected_labels = model.predict(case.X, **case.extras)
    assert len(np.unique(expected_labels)) > 1
    np.testing.assert_array_equal(
        loaded.predict(case.X, **case.extras), expected_labels, strict=True
    )
    for method in ("decision_function", "predict_proba", "instance_scores"):
        if hasattr(model, method):
            expected = getattr(model, method)(case.X, **case.extras)
            np.testing.assert_equal(getattr(loaded, method)(case.X, **case.extras), expected)


@pytest.mark.parametrize("name", sorted(FORMAT_1_OUTPUTS))
def test_load_reproduces_format_1_predictions(name):
    model = milcore.load(FORMAT_1_DIRECTORY / f"{name}.milcore")
    case = CASES.get(name, CASES["mil"])
    expected = FORMAT_1_OUTPUTS[name]
    assert model.predict(case.X, **case.extras).tolist() == expected["labels"]
    scores = model.decision_function(case.X, **case.extras)
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-6)


@pytest.mark.parametrize(
    "value",
    [
        {1: 2.0, "1": 3, (1, "a"): None, False: 0.5},
        {"$": "array"},
        [np.inf, -np.inf, 0.1 + 0.2, 10**30, (1, [2])],
        [np.float32(0.1), np.float64("inf"), np.uint64(2**63 + 1), np.bool_(True), np.str_("é")],
    ],
)
def test_load_preserves_parameter_values_and_types(value, classifier, path):
    classifier.set_params(solver_options=value)
    assert repr(save_and_load(classifier, path).solver_options) == repr(value)


def test_load_reproduces_tuned_model(tuned_classifier, path):
    loaded = save_and_load(tuned_classifier, path)
    np.testing.assert_array_equal(loaded.predict_proba(BAGS), tuned_classifier.predict_proba(BAGS))
    np.testing.assert_equal(loaded.cv_results_, tuned_classifier.cv_results_)


def test_load_restores_random_state(path):
    model = milcore.MILClassifier(random_state=np.random.RandomState(3)).fit(BAGS, BAG_LABELS)
    assert save_and_load(model, path).random_state.rand() == model.random_state.rand()


def test_loaded_warm_start_model_refits_without_duals(path):
    model = milcore.MulticlassClassifier(warm_start=True).fit(X, CLASS_LABELS)
    loaded = save_and_load(model, path)
    assert loaded.solution_.duals is None
    expected = milcore.MulticlassClassifier(C=3).fit(X, CLASS_LABELS).solution_.objective
    loaded.set_params(C=3).fit(X, CLASS_LABELS)
    assert loaded.solution_.objective == pytest.approx(expected, 2e-3)


def test_saved_weights_are_readable_with_numpy(classifier, path):
    classifier.save(path)
    with np.load(path) as archive:
        member_name = json.loads(archive["model.json"])["model"]["state"]["weights_"]["file"]
        np.testing.assert_array_equal(archive[member_name][:, :-1], classifier.coef_)


def test_save_rejects_inconsistent_tuned_model(tuned_classifier, path):
    model = save_and_load(tuned_classifier, path)
    model.model_ = dataclasses.replace(model.model_, member_weights=np.ones((9, 7)))
    with pytest.raises(InputError, match="cannot predict"):
        model.save(path)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"kernel": lambda A, B: A @ B.T}, "kernel contains a function"),
        ({"solver": get_solver("cvxpy")}, "solver='cvxpy'"),
        ({"n_init": enum.IntEnum("Starts", "ONE").ONE}, "n_init .* Starts"),
    ],
)
def test_save_rejects_unsupported_parameter_before_writing(params, message, classifier, path):
    with pytest.raises(InputError, match=message):
        classifier.set_params(**params).save(path)
    assert not list(path.parent.iterdir())


def test_save_rejects_subclass(path):
    subclass = type("MILClassifier", (milcore.MILClassifier,), {})
    with pytest.raises(InputError, match="not one of milcore's own"):
        subclass().fit(BAGS, BAG_LABELS).save(path)


def test_save_rejects_unfitted_model(path):
    with pytest.raises(InputError, match="not fitted"):
        save(milcore.MILClassifier(), path)


def test_save_failure_preserves_existing_file(classifier, path, monkeypatch):
    def raise_disk_full(file, *args, **kwargs):
        file.write(b"partial")
        raise OSError(28, "No space left on device")

    path.write_bytes(b"existing")
    monkeypatch.setattr(np.lib.format, "write_array", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        classifier.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"existing"]
