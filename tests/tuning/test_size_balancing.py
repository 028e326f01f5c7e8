"""A tuned fit does not learn the bag size, unless it is a covariate."""

import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from milcore import (
    Bags,
    InputError,
    MILClassifierCV,
    MILOrdinalClassifierCV,
    MILRegressorCV,
    MILSurvivalCV,
)
from milcore.tuning.size_balancing import compute_size_weights

LABELS = np.arange(80) % 2


def make_bags(sizes, labels, seed=0, bag_effect=0.0):
    rng = np.random.default_rng(seed)
    bags = [rng.normal(size=(size, 4)) + bag_effect * rng.normal(size=4) for size in sizes]
    for bag, label in zip(bags, labels, strict=True):
        bag[0] += 2.2 * label
    return Bags.from_list(bags)


def make_lognormal_sizes(log_medians):
    noise = np.random.default_rng(0).normal(scale=0.6, size=len(log_medians))
    return np.ceil(np.exp(log_medians + noise)).astype(int)


def test_size_weights_remove_the_association_and_keep_the_class_frequencies():
    y = np.arange(400) % 4 == 0
    sizes = make_lognormal_sizes(3 + 0.8 * y)
    factors = compute_size_weights(sizes, 1.0 * y[:, None], np.ones(400)).factors
    assert roc_auc_score(y, sizes) > 0.8
    assert roc_auc_score(y, sizes, sample_weight=factors) == pytest.approx(0.5, abs=0.02)
    assert np.average(y, weights=factors) == pytest.approx(0.25, abs=0.01)


def test_size_weights_decorrelate_a_continuous_target():
    y = np.random.default_rng(1).normal(size=400)
    sizes = make_lognormal_sizes(3 + 0.5 * y)
    factors = compute_size_weights(sizes, rankdata(y)[:, None], np.ones(400)).factors
    covariance = np.cov(y, np.log(sizes), aweights=factors)
    assert abs(covariance[0, 1]) < 0.1 * np.sqrt(covariance[0, 0] * covariance[1, 1])


@pytest.mark.parametrize(
    "sizes", [make_lognormal_sizes(np.full(80, 3)), 10 + LABELS], ids=["independent", "one_more"]
)
def test_size_weights_skip_negligible_associations(sizes):
    assert compute_size_weights(sizes, 1.0 * LABELS[:, None], np.ones(80)) is None


def test_tuner_generalizes_from_small_negative_bags_to_large_ones():
    model = MILClassifierCV().fit(make_bags(np.where(LABELS, 20, 5), LABELS), LABELS)
    assert model.score(make_bags(np.full(80, 20), LABELS, seed=1), LABELS) > 0.85
    assert "padded" in model.summary_


@pytest.mark.parametrize(
    ("sizes", "bag_effect"),
    [(np.where(LABELS, 20, 5), 1.0), (np.where(LABELS, 5, 20), 0.0)],
    ids=["bag_effects", "small_positives"],
)
def test_tuner_rejects_separated_sizes_that_it_cannot_pad(sizes, bag_effect):
    with pytest.raises(InputError, match="bag size"):
        MILClassifierCV().fit(make_bags(sizes, LABELS, bag_effect=bag_effect), LABELS)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MILRegressorCV(), np.arange(80.0)),
        (MILOrdinalClassifierCV(), np.arange(80) // 20),
        (MILSurvivalCV(), np.column_stack([np.ones(80), np.arange(1, 81)])),
    ],
    ids=["continuous", "ordinal", "survival"],
)
def test_tuner_rejects_sizes_that_determine_the_target(model, y):
    with pytest.raises(InputError, match="bag size"):
        model.fit(make_bags(5 + 5 * (np.arange(80) // 20), LABELS), y)


def test_tuner_learns_the_size_as_a_covariate():
    bags = make_bags(np.where(LABELS, 2, 6), 0 * LABELS)
    bags = Bags(bags.X, bags.offsets, covariates={"log_size": np.log(bags.sizes)})
    assert MILClassifierCV().fit(bags, LABELS).best_score_ == 1


def test_tuner_rejects_positional_weights():
    with pytest.raises(TypeError, match="positional"):
        MILClassifierCV().fit(make_bags(np.full(80, 2), LABELS), LABELS, np.ones(80))
