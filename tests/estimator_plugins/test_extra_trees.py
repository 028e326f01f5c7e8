import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

import milcore
from milcore import Bags, InputError
from milcore_estimators.extra_trees import QUANTILES, compute_bag_statistics


def summarize_with_numpy(bags):
    summaries = [np.vstack([bag.mean(axis=0), np.quantile(bag, QUANTILES, axis=0)]) for bag in bags]
    return np.array([summary.T.ravel() for summary in summaries])


@pytest.fixture
def bags(rng):
    arrays = [rng.normal(size=(size, 3)) for size in rng.integers(1, 12, 300)]
    return Bags.from_list([array * (array > -0.5) for array in arrays])


@pytest.mark.parametrize("storage", ["dense", "sparse", "disk"])
def test_bag_statistics_match_numpy(bags, storage, tmp_path):
    np.save(tmp_path / "X.npy", bags.X)
    instances = {
        "dense": bags.X,
        "sparse": sparse.csr_array(bags.X),
        "disk": np.load(tmp_path / "X.npy", mmap_mode="r"),
    }
    statistics = sparse.csr_array(compute_bag_statistics(bags.with_instances(instances[storage])))
    np.testing.assert_allclose(statistics.toarray(), summarize_with_numpy(bags), atol=1e-6)


def test_extra_trees_regression_matches_sklearn(bags, rng):
    y = rng.normal(size=40)
    weights = rng.uniform(0.5, 2, 40)
    model = milcore.get_estimator("extra_trees", n_estimators=10).fit(bags[:40], y, weights)
    statistics = summarize_with_numpy(bags)
    reference = ExtraTreesRegressor(10, max_features="sqrt", min_samples_leaf=3, random_state=0)
    reference.fit(statistics[:40], y, weights)
    np.testing.assert_allclose(model.predict(bags), reference.predict(statistics))


def test_extra_trees_probabilities_match_sklearn(bags):
    statistics = summarize_with_numpy(bags)
    y = np.digitize(statistics[:150, 0], [0, 0.4])
    model = milcore.get_estimator("extra_trees", n_estimators=60).fit(bags[:150], y)
    reference = ExtraTreesClassifier(60, random_state=0).fit(statistics[:150], y)
    # Tied splits are resolved by rounding errors, so the trees differ.
    errors = model.predict_proba(bags[150:]) - reference.predict_proba(statistics[150:])
    assert np.abs(errors).mean() < 0.04


def test_extra_trees_fits_wide_sparse_bags(bags):
    y = summarize_with_numpy(bags)[:, 0] > 0.2
    empty_columns = sparse.csr_array((len(bags.X), 10**6))
    wide_bags = bags.with_instances(sparse.hstack([empty_columns, bags.X], format="csr"))
    model = milcore.get_estimator("extra_trees", n_estimators=20).fit(wide_bags[:200], y[:200])
    assert model.score(wide_bags[200:], y[200:]) > 0.85


def test_extra_trees_with_cyclic_nodes_is_rejected(bags, tmp_path):
    model = milcore.get_estimator("extra_trees", n_estimators=2).fit(bags, np.arange(300) % 2)
    model.children_[0] = 0
    with pytest.raises(InputError, match="invalid node index"):
        model.save(tmp_path / "model")
