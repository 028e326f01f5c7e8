"""The estimators in scikit-learn's checks, pipelines, searches and calibrators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from milcore import (
    Bags,
    CalibratedClassifier,
    ComplementaryClassifier,
    GraphMILClassifier,
    InstanceTransformer,
    Learner,
    MILClassifier,
    MulticlassClassifier,
    MultilabelClassifier,
    MultitaskClassifier,
    ScaledModel,
    Top1Ranker,
)

parametrize_containers = pytest.mark.parametrize("container", [list, Bags.from_list])


def get_expected_failures(estimator):
    if getattr(estimator, "kernel", "linear") == "linear":
        return {}
    reason = "gamma='scale' ignores sample weights, as in SVC"
    return {
        f"check_sample_weight_equivalence_on_{storage}_data": reason
        for storage in ("dense", "sparse")
    }


@parametrize_with_checks(
    [
        MulticlassClassifier(),
        MulticlassClassifier(kernel="rbf", loss="logistic", pooling="softmax"),
        ComplementaryClassifier(),
        MultilabelClassifier(),
        MultitaskClassifier(),
        Learner("multiclass"),
        ScaledModel(MulticlassClassifier()),
        CalibratedClassifier(MulticlassClassifier(), cv=2),
    ],
    expected_failed_checks=get_expected_failures,
)
@pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")
def test_row_estimator_passes_sklearn_check(estimator, check):
    check(estimator)


@parametrize_containers
@pytest.mark.parametrize(
    "estimator",
    [
        MILClassifier(),
        MILClassifier(kernel="rbf", pooling="mean", normalize_bags=True),
        GraphMILClassifier(),
        Learner("mil", loss="logistic"),
        Top1Ranker(),
        Learner("top1"),
    ],
    ids=repr,
)
class TestPipeline:
    @pytest.fixture
    def pipeline(self, estimator):
        return clone(make_pipeline(InstanceTransformer(StandardScaler()), estimator))

    @pytest.fixture
    def unscaled_data(self, estimator, container, make_bags, make_sets):
        is_ranker = estimator.reduction().label_kind().is_choice
        bags, y = make_sets() if is_ranker else make_bags(120)
        return container([1e-4 * bag + 5 for bag in bags]), y

    def test_pipeline_supports_cross_validation(self, pipeline, unscaled_data):
        assert cross_val_score(pipeline, *unscaled_data, cv=3, error_score="raise").mean() > 0.8

    def test_grid_search_supports_pickling(self, pipeline, unscaled_data):
        bags, y = unscaled_data
        grid = {f"{pipeline.steps[-1][0]}__C": [1, 10]}
        search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(bags, y)
        assert_array_equal(pickle.loads(pickle.dumps(search)).predict(bags), search.predict(bags))


@pytest.mark.parametrize(
    ("estimator", "container"), [(MILClassifier(), list), (Learner("mil"), Bags.from_list)]
)
def test_parallel_search_matches_serial_search(make_bags, estimator, container):
    bags, y = make_bags(shift=2)
    search = GridSearchCV(estimator, {"C": [0.1, 10]}, cv=2, scoring="roc_auc", error_score="raise")
    serial_scores, parallel_scores = (
        search.set_params(n_jobs=n_jobs).fit(container(bags), y).cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    )
    assert_allclose(serial_scores, parallel_scores)


@parametrize_containers
@pytest.mark.parametrize("estimator", [MILClassifier(), Learner("mil")], ids=repr)
@pytest.mark.parametrize("ensemble", [True, False])
def test_sklearn_calibration_returns_probabilities(make_bags, estimator, container, ensemble):
    bags, y = make_bags()
    calibrator = CalibratedClassifierCV(estimator, cv=3, ensemble=ensemble)
    calibrator.fit(container(bags), y, sample_weight=np.ones(40))
    assert calibrator.predict_proba(container(bags))[np.arange(40), y].mean() > 0.8


@parametrize_containers
def test_cross_val_predict_returns_multiclass_scores(make_bags, container):
    bags, y = make_bags(90, 3)
    scores = cross_val_predict(MILClassifier(), container(bags), y, method="decision_function")
    assert np.mean(scores.argmax(axis=1) == y) > 0.85


@pytest.mark.parametrize(
    "estimator", [ComplementaryClassifier(), Learner("complementary")], ids=repr
)
def test_metadata_routing_passes_extras_to_fit_and_score(make_rows, estimator):
    X, y = make_rows()
    is_true = np.ones(len(y), dtype=bool)
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(estimator, X, y, params={"is_true": is_true}, cv=KFold(3))
    assert_allclose(scores, cross_val_score(MulticlassClassifier(), X, y, cv=KFold(3)))
