"""Behavior that the continuous, ordinal, survival and proportion estimators have in common."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import milcore
from milcore import (
    InputError,
    InstanceTransformer,
    Learner,
    MILOrdinalClassifier,
    MILRegressor,
    MILSurvival,
    ProportionClassifier,
)

ESTIMATORS = [MILRegressor(), MILOrdinalClassifier(), MILSurvival(), ProportionClassifier()]
KERNEL_PARAMS = [{}, {"kernel": "rbf"}, {"kernel": "rbf", "n_components": 40}]


@pytest.fixture(scope="module", params=ESTIMATORS, ids=repr)
def estimator(request):
    return request.param


@pytest.fixture(scope="module")
def make_data(estimator, make_molecules, make_targets):
    """Return a function that generates bags and targets for `estimator`."""

    def make_bags_and_targets(n_bags=90, seed=0):
        bags, potency = make_molecules(n_bags, seed)
        return bags, make_targets(estimator.reduction().name, bags, potency)

    return make_bags_and_targets


@pytest.fixture(scope="module", params=KERNEL_PARAMS, ids=["linear", "rbf", "nystroem"])
def model(request, estimator, make_data):
    return clone(estimator).set_params(**request.param).fit(*make_data())


def test_default_parameters_generalize(model, make_data):
    assert model.score(*make_data(seed=1)) > 0.55


def test_witnesses_find_most_potent_instance(model, make_data):
    bags, _ = make_data(seed=1)
    expected = [np.argmax(bag[:, 0] - bag[:, 1]) for bag in bags]
    assert np.mean(model.witnesses(bags) == expected) > 0.65


def test_save_preserves_predictions(model, make_data, tmp_path):
    bags, _ = make_data(seed=1)
    model.save(tmp_path / "model")
    assert_array_equal(milcore.load(tmp_path / "model").predict(bags), model.predict(bags))


def test_sparse_and_memory_mapped_input_match_dense(estimator, make_data, tmp_path):
    bags, y = make_data(40)
    np.save(tmp_path / "X.npy", bags.X)
    expected = clone(estimator).fit(bags, y).solution_.objective
    for X in (sparse.csr_array(bags.X), np.load(tmp_path / "X.npy", mmap_mode="r")):
        objective = clone(estimator).fit(bags.with_instances(X), y).solution_.objective
        assert objective == pytest.approx(expected, rel=0.01)


def test_zero_weight_equals_dropping_bag(estimator, make_molecules, make_targets):
    bags, potency = make_molecules(60)
    keep_mask = np.arange(60) < 45
    y = make_targets(estimator.reduction().name, bags, np.where(keep_mask, potency, -potency))
    expected = clone(estimator).fit(bags[keep_mask], y[keep_mask]).solution_.objective
    objective = clone(estimator).fit(bags, y, sample_weight=keep_mask).solution_.objective
    assert objective == pytest.approx(expected, rel=0.02)


def test_pipeline_supports_grid_search(estimator, make_data):
    bags, y = make_data()
    pipeline = make_pipeline(InstanceTransformer(StandardScaler()), estimator)
    grid = {f"{pipeline.steps[1][0]}__C": [1, 3]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
    search.fit(bags.with_instances(1e-3 * bags.X + 7), y)
    assert search.best_score_ > 0.6


@pytest.mark.parametrize(
    ("unfitted_model", "y", "message"),
    [
        (MILRegressor(), [1.0, np.nan, 2, 3], "bag 1 has nan"),
        (MILRegressor(), [1.0, 2, ">10", 3], "bag 2 has '>10'"),
        (MILRegressor(), [5.0] * 4, "constant 5"),
        (MILOrdinalClassifier(), [2, 2, 2, 2], "only one class"),
        (ProportionClassifier(), [0, 25, 50, 100], "bag 1 has the proportion 25.*percentage"),
        (ProportionClassifier(), [0] * 4, "every proportion is 0"),
        (MILSurvival(), [(0, 1), (0, 2), (0, 3), (0, 4)], "no event"),
        (MILSurvival(), [(5, 1), (6, 0), (7, 1), (8, 1)], "event comes before the time"),
        (MILSurvival(), [(1, 1), (0, -2), (1, 3), (1, 4)], "bag 1 has the negative time"),
        (MILSurvival(), [1.0, 2, 3, 4], r"pair \(event, time\)"),
        (MILSurvival(n_intervals=0), [(1, 1), (0, 2), (1, 3), (1, 4)], "n_intervals"),
        (Learner("regression", class_weight="balanced"), [1, 2, 3, 4], "class_weight does not"),
    ],
)
def test_fit_rejects_invalid_targets(make_molecules, unfitted_model, y, message):
    bags, _ = make_molecules(4)
    with pytest.raises(InputError, match=message):
        unfitted_model.fit(bags, y)
