import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from milcore import (
    Bags,
    InputError,
    MILClassifier,
    MILOrdinalClassifier,
    MILRegressor,
    get_estimator,
)
from milcore.datasets import make_witness_bags
from milcore.evaluation import baselines, cross_validate, summary


@pytest.fixture(scope="module")
def size_evaluation():
    """The features are noise, and the bag size predicts the label."""
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    sizes = rng.integers(1, 8, 80) + 30 * y * (rng.random(80) < 0.9)
    bags = [rng.normal(size=(size, 2)) for size in sizes]
    subgroups = {"first_half": np.arange(80) < 40}
    return cross_validate(MILClassifier(), bags, y, folds=2, subgroups=subgroups)


def test_baselines_without_covariates_or_sites(size_evaluation):
    assert list(size_evaluation.baselines) == ["bag_means", "bag_size"]


def test_bag_size_baseline_matches_sklearn_auc(size_evaluation):
    table = pd.DataFrame(size_evaluation.table()).assign(size=size_evaluation.examples.bags.sizes)
    expected = np.mean(
        [roc_auc_score(fold["truth"], fold["size"]) for _, fold in table.groupby("fold")]
    )
    assert size_evaluation.baselines["bag_size"].value.value == pytest.approx(expected)


def test_baseline_gain_is_difference_in_main_metric(size_evaluation):
    baseline = size_evaluation.baselines["bag_size"]
    expected = size_evaluation.pooled["auc"].value - baseline.value.value
    assert baseline.gain.value == pytest.approx(expected)


def test_verdict_names_unbeaten_baseline(size_evaluation):
    assert "no better than bag size alone" in size_evaluation.verdict


def test_summary_fits_no_baseline(size_evaluation, monkeypatch):
    monkeypatch.delattr(baselines, "get_estimator")
    assert list(summary(size_evaluation)["baselines"]) == ["bag_means", "bag_size"]


def test_subgroup_metrics_use_subgroup_examples(size_evaluation):
    table = size_evaluation.table()
    is_correct = table["label"] == table["truth"]
    subgroup = size_evaluation.by_subgroup["first_half"]["True"]
    assert subgroup.metrics["accuracy"].value == is_correct[:40].mean()


def test_roc_curve_area_equals_auc(size_evaluation):
    curve = size_evaluation.curves["1"].roc
    area = np.trapezoid(curve["sensitivity"], curve["false_positive_rate"])
    assert area == pytest.approx(size_evaluation.pooled["auc"].value, abs=0.005)


def test_precision_recall_curve_area_equals_average_precision(size_evaluation):
    area = size_evaluation.curves["1"].precision_recall["precision"].mean()
    assert area == pytest.approx(size_evaluation.pooled["average_precision"].value, abs=0.005)


@pytest.fixture(scope="module", params=[MILRegressor, MILOrdinalClassifier, MILClassifier])
def mean_evaluation(request):
    """The bag mean determines the label, and the covariate is noise."""
    estimator_class = request.param
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 2, 2))
    bags = Bags.from_list(X, covariates=pd.DataFrame({"age": rng.normal(size=90)}))
    y = X[:, :, 0].mean(axis=1)
    if estimator_class is not MILRegressor:
        y = np.digitize(y, [-0.3, 0.3])
    return cross_validate(estimator_class(pooling="mean"), bags, y, folds=2)


def test_bag_means_baseline_learns_linear_signal(mean_evaluation):
    assert mean_evaluation.baselines["bag_means"].value.value > 0.8


def test_verdict_names_beaten_baseline(mean_evaluation):
    assert "is better than age alone" in mean_evaluation.verdict


@pytest.fixture(scope="module")
def witness_data():
    return make_witness_bags(60, 8, 3, 1, 4.0, random_state=0)


@pytest.fixture(scope="module")
def added_evaluation(witness_data):
    model = MILClassifier(pooling="mean")
    added = {"witnesses": MILClassifier(), "copy": model, "ridge": "bag_means"}
    return cross_validate(model, *witness_data, folds=2, baselines=added)


def test_added_baseline_equals_its_own_cross_validation(added_evaluation, witness_data):
    expected = cross_validate(MILClassifier(), *witness_data, folds=2).pooled["auc"]
    assert added_evaluation.baselines["witnesses"].value.value == expected.value


def test_added_baseline_gain_is_paired(added_evaluation):
    np.testing.assert_allclose(added_evaluation.baselines["copy"].gain, 0, atol=1e-12)


def test_added_baselines_are_in_summary_and_verdict(added_evaluation):
    assert list(summary(added_evaluation)["baselines"]) == [
        "bag_means",
        "witnesses",
        "copy",
        "ridge",
    ]
    assert "witnesses (" in added_evaluation.verdict


def test_bag_means_estimator_equals_default_baseline(added_evaluation):
    values = added_evaluation.baselines
    assert values["ridge"].value.value == pytest.approx(values["bag_means"].value.value)


def test_added_baseline_gets_declared_grade_order(witness_data):
    bags, _ = witness_data
    grades = ["low", "medium", "high"]
    y = np.asarray(pd.qcut([bag[:, 0].mean() for bag in bags], 3, labels=grades))
    model = MILOrdinalClassifier(classes=grades, pooling="mean")
    evaluation = cross_validate(model, bags, y, folds=2, baselines=[get_estimator("bag_means")])
    assert evaluation.baselines["BagMeans"].value.value > 0.8


@pytest.mark.parametrize("added", [["site"], [MILRegressor()], [3], {"bag_means": MILClassifier()}])
def test_cross_validate_rejects_invalid_baseline(added, witness_data):
    with pytest.raises(InputError, match="baseline"):
        cross_validate(MILClassifier(), *witness_data, baselines=added)
