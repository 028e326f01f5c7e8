"""Warnings about degenerate, unconverged and confounded fits."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from milcore import (
    Bags,
    MILClassifier,
    MilcoreWarning,
    MulticlassClassifier,
    ProportionClassifier,
    Top1Ranker,
)
from milcore.datasets import make_witness_bags


@pytest.mark.parametrize("params", [{}, {"kernel": "rbf"}, {"kernel": "poly", "n_components": 5}])
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_fit_warns_on_all_zero_features(params, to_matrix):
    bags = [to_matrix(np.zeros((2, 3)))] * 6
    with pytest.warns(MilcoreWarning):
        model = MILClassifier(**params).fit(bags, [0, 1] * 3)
    assert np.isfinite(model.decision_function(bags)).all()


@pytest.mark.parametrize(
    ("scale", "C", "cause"), [(1, 1e-7, "C=1e-07 may be too small"), (1e-5, 1, "unscaled")]
)
def test_degenerate_fit_warns_at_caller(make_bags, scale, C, cause):
    bags, y = make_bags()
    with pytest.warns(MilcoreWarning, match=cause) as records:
        MILClassifier(C=C).fit([bag * scale for bag in bags], y)
    assert records[0].filename == __file__


def test_proportion_fit_warns_on_tiny_features():
    bags, _ = make_witness_bags(60, 6, 4, 1, 5.0, random_state=0)
    proportions = np.add.reduceat(bags.X[:, 1] > 0.3, bags.offsets[:-1], dtype=float) / bags.sizes
    with pytest.warns(MilcoreWarning, match="near 0.*standardize"):
        ProportionClassifier().fit(bags.with_instances(bags.X * 1e-3), proportions)


def test_fit_warns_if_bag_size_predicts_label():
    bags, y = make_witness_bags(60, 6, 4, 1, 5.0, random_state=0)
    truncated_bags = [bag[: 2 + 4 * label] for bag, label in zip(bags, y, strict=True)]
    with pytest.warns(MilcoreWarning, match="number of instances"):
        MILClassifier().fit(truncated_bags, y)


def test_multiclass_fit_does_not_warn_on_all_negative_scores(make_rows):
    X, y = make_rows(200, 5)
    bags = X[:, None]
    with warnings.catch_warnings(action="error"):
        model = MILClassifier(C=0.001, intercept_scaling=10).fit(bags, y)
    assert model.decision_function(bags).max() < 0
    assert model.score(bags, y) > 0.8


def test_ranker_warning_names_small_c(make_sets):
    with pytest.warns(MilcoreWarning, match="C=1e-07 may be too small"):
        Top1Ranker(C=1e-7, loss="hinge").fit(*make_sets(300))


def test_ranker_warning_recommends_logit_for_noisy_choices(rng):
    sets = rng.normal(size=(300, 4, 3))
    winner = np.argmax(0.5 * sets[..., 0] + rng.gumbel(size=(300, 4)), axis=1)
    with pytest.warns(MilcoreWarning, match="loss='logistic' with pooling='softmax'") as records:
        Top1Ranker(C=100, loss="hinge").fit(sets, winner)
    assert "too small" not in str(records[0].message)


@pytest.mark.parametrize("C", [1e-6, 1, 1e6])
def test_unscaled_musk_fit_warns_only_if_unconverged(load_public_dataset, C):
    data = load_public_dataset("mil/musk1")
    with warnings.catch_warnings(record=True, action="always") as records:
        model = MILClassifier(C=C).fit(Bags.from_ids(data["X"], data["bag"]), data["y"])
    has_convergence_warning = any(
        record.category is ConvergenceWarning and "tol" in str(record.message) for record in records
    )
    assert has_convergence_warning == (model.solution_.status != "local_optimum")
    assert model.solution_.objective < C * 92  # The objective of the 92 bags at W = 0.


def test_convergence_warning_reports_gap_and_parameter(make_rows):
    with pytest.warns(ConvergenceWarning, match="'max_iter'.*gap.*Raise max_iter"):
        MulticlassClassifier(solver="cutting_plane", max_iter=2).fit(*make_rows())
