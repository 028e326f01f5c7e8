import numpy as np
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier

from milcore import Bags, MILClassifier
from milcore.evaluation import cross_validate


def test_verdict_leave_one_out_requires_more_than_majority_accuracy(rng):
    X = rng.normal(size=(20, 2, 2))
    y = np.arange(20) % 2
    constant_model = DummyClassifier(strategy="constant", constant=1)
    evaluation = cross_validate(constant_model, X, y, cv=np.arange(20))
    assert (evaluation.main, evaluation.chance_level) == ("accuracy", 0.5)
    assert "no better than chance" in evaluation.verdict
    assert "model is better" not in evaluation.verdict


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_bag_means_baseline_is_robust_to_artifacts(convert, rng):
    y = np.arange(80) % 2
    rows = rng.normal(size=(800, 8)) + 0.3 * y.repeat(10)[:, None]

    def score_baseline():
        bags = Bags(convert(rows), np.arange(0, 801, 10))
        evaluation = cross_validate(MILClassifier(pooling="mean"), bags, y, folds=2)
        return evaluation.baselines["bag_means"].value.value

    expected = score_baseline()
    rows[[0, 10, 20]] = 1e4 * rng.normal(size=(3, 8))
    assert score_baseline() == pytest.approx(expected, abs=0.03)
