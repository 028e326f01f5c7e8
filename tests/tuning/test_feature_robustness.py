"""Tuned fits on features of unusual scale, sparsity, dimension or bag size."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score

from milcore import Bags, MILClassifierCV, MILRegressorCV
from milcore.datasets import make_slides, make_witness_bags


def test_classifier_tolerates_mixed_feature_units():
    def make_rescaled_bags(bag_count, seed):
        bags, y = make_witness_bags(bag_count, 8, 6, 1, 3.5, random_state=seed)
        rescaled = bags.X * [1e4, 1, 1e-4, 7, 1, 1] + 1e6
        constant_column = np.full(len(rescaled), 0.1)
        return bags.with_instances(np.c_[rescaled, constant_column]), y

    model = MILClassifierCV(cv=3).fit(*make_rescaled_bags(100, seed=0))
    assert model.score(*make_rescaled_bags(500, seed=1)) > 0.85


@pytest.mark.parametrize(("artifact_factor", "scale"), [(1e5, 1), (1, 1e20), (1, 1e-20)])
def test_classifier_tolerates_artifacts_and_extreme_scales(artifact_factor, scale):
    bags, y = make_witness_bags(60, 6, 4, 1, 4, random_state=60)
    test_bags, y_test = make_witness_bags(200, 6, 4, 1, 4, random_state=200)
    X_train = (scale * bags.X).astype(np.float32)
    X_train[7] *= artifact_factor
    X_test = (scale * test_bags.X).astype(np.float32)
    model = MILClassifierCV(cv=3).fit(bags.with_instances(X_train), y)
    assert model.score(test_bags.with_instances(X_test), y_test) > 0.85


@pytest.fixture(scope="module")
def sparse_fit():
    """Sparse bags in which one column indicates the class, and a model of the first 80."""
    y = np.arange(160) % 2
    X = 1.0 * (np.random.default_rng(0).random((800, 600)) < 0.01)
    X[::5, 7] = y
    bags = Bags(sparse.csr_array(X), np.arange(161) * 5)
    return MILClassifierCV(cv=3).fit(bags[:80], y[:80]), bags, y


def test_classifier_learns_sparse_indicator_column(sparse_fit):
    model, bags, y = sparse_fit
    assert model.score(bags[80:], y[80:]) > 0.9


def test_sparse_model_accepts_dense_rows(sparse_fit):
    model, bags, _ = sparse_fit
    dense_bags = bags.with_instances(bags.X.toarray())
    np.testing.assert_allclose(model.decision_function(dense_bags), model.decision_function(bags))


def test_regressor_generalizes_from_few_high_dimensional_bags(rng):
    loadings = 0.3 * rng.normal(size=(3, 300))

    def make_cohort(bag_count):
        factors = rng.normal(size=(bag_count, 3))
        return (factors @ loadings)[:, None] + rng.normal(size=(bag_count, 4, 300)), factors[:, 0]

    model = MILRegressorCV(cv=3).fit(*make_cohort(20))
    assert model.score(*make_cohort(200)) > 0.6


def test_subsampled_fit_detects_rare_lesions(set_search_config):
    set_search_config(subsample_row_budget=4000)
    options = {"strength": 7, "missed": 0, "return_patch_labels": True}
    bags, y, _ = make_slides(80, 400, 96, random_state=0, **options)
    test_bags, y_test, patch_labels = make_slides(80, 400, 96, random_state=1, **options)
    model = MILClassifierCV(cv=3).fit(bags, y)
    assert model.score(test_bags, y_test) > 0.9
    patch_scores = np.concatenate(model.instance_scores(test_bags))
    assert average_precision_score(patch_labels, patch_scores) > 0.9


def test_subsampled_fit_detects_witnesses_between_clusters(set_search_config, rng):
    set_search_config(subsample_row_budget=4000)
    y = np.arange(160) % 2
    bags = rng.normal(size=(160, 101, 6))
    bags[:, :, 0] += rng.choice([-6, 6], (160, 101))
    bags[y == 1, :4, 0] = rng.normal(size=(80, 4))
    model = MILClassifierCV(cv=3).fit(bags[:60], y[:60])
    assert roc_auc_score(y[60:], model.decision_function(bags[60:])) > 0.95
