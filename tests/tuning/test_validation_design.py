"""Groups, sites, weights and splitters in the tuner's inner cross-validation."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score
from sklearn.svm import SVC

from milcore import InputError, MILClassifierCV
from milcore.datasets import make_witness_bags

GROUPS = np.repeat(np.arange(40), 3)


def make_replicated_bags(noise):
    """Return three copies of each of 40 bags without signal, each perturbed by `noise`."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(40, 3, 10))[GROUPS] + noise * rng.normal(size=(120, 3, 10))


replicate_cases = pytest.mark.parametrize(
    ("noise", "groups"), [(0, None), (0.01, GROUPS)], ids=["duplicates", "groups"]
)


@replicate_cases
def test_random_folds_keep_replicates_together(noise, groups):
    model = MILClassifierCV(cv=3).fit(make_replicated_bags(noise), GROUPS % 2, groups=groups)
    assert model.summary_.startswith("Nothing")


@replicate_cases
def test_ungrouped_splitter_does_not_leak_replicates(noise, groups):
    model = MILClassifierCV(cv=KFold(6, shuffle=True, random_state=0))
    assert model.fit(make_replicated_bags(noise), GROUPS % 2, groups=groups).best_score_ < 0.7


def test_noisy_replicates_do_not_leak_without_groups():
    bags, y = make_replicated_bags(0.01), GROUPS % 2
    ungrouped_folds = KFold(6, shuffle=True, random_state=0)
    assert cross_val_score(SVC(C=10), bags.mean(axis=1), y, cv=ungrouped_folds).mean() > 0.9
    assert MILClassifierCV(cv=3).fit(bags, y).best_score_ < 0.7


def test_recurring_rows_do_not_inflate_best_score(rng):
    y = np.arange(120) % 2
    row_indices = rng.integers(10, 100, size=(120, 8))
    row_indices[y == 1, 0] = rng.integers(10, size=60)  # Ten witnesses with no common pattern.
    bags = rng.normal(size=(100, 30))[row_indices]
    assert MILClassifierCV().fit(bags, y).best_score_ < 0.8


@pytest.fixture(scope="module")
def site_study():
    """Models fitted with and without `site` to confounded sites, and bags from unseen sites."""
    rng = np.random.default_rng(0)
    stain_directions = rng.normal(size=(4, 24))

    def make_cohort(site_count):
        sites = np.repeat(np.arange(site_count), 12)
        y = sites % 2
        bags = rng.normal(size=(len(sites), 3, 24))
        bags[:, :, 0] += 2 * y[:, None]
        bags += (rng.normal(size=(site_count, 1, 4)) @ stain_directions)[sites]
        return bags, y, sites

    bags, y, sites = make_cohort(14)
    test_bags, y_test, _ = make_cohort(60)
    return SimpleNamespace(
        default_model=MILClassifierCV().fit(bags, y),
        site_model=MILClassifierCV().fit(bags, y, site=sites),
        test_bags=test_bags,
        y_test=y_test,
    )


def test_site_argument_improves_auc_on_unseen_sites(site_study):
    def compute_test_auc(model):
        return roc_auc_score(site_study.y_test, model.decision_function(site_study.test_bags))

    default_auc = compute_test_auc(site_study.default_model)
    assert compute_test_auc(site_study.site_model) > max(0.8, default_auc + 0.05)


def test_site_argument_reduces_optimism_of_best_score(site_study):
    assert site_study.site_model.best_score_ < site_study.default_model.best_score_


def test_zero_weight_equals_removing_bags(rng):
    bags = rng.normal(size=(50, 4, 3))
    y = np.arange(50) % 2
    bags[y == 1, 0] += 2
    bags[40:] *= 1000
    model = MILClassifierCV(cv=3).fit(bags, y, sample_weight=np.arange(50) < 40)
    reference = MILClassifierCV(cv=3).fit(bags[:40], y[:40])
    np.testing.assert_allclose(model.predict_proba(bags), reference.predict_proba(bags))


def test_zero_weight_ignores_incorrect_labels():
    bags, y = make_witness_bags(150, 8, 6, 1, 3.5, random_state=0)
    is_correct = np.arange(150) < 70
    labels = np.where(is_correct, y, 1 - y)
    model = MILClassifierCV(cv=3).fit(bags, labels, sample_weight=is_correct)
    assert model.score(*make_witness_bags(500, 8, 6, 1, 3.5, random_state=1)) > 0.8


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        (1, None, "at least 2 folds"),
        (5, np.zeros(20), "in 1 groups"),
        (5, np.zeros(3), "groups has 3 entries"),
        (ShuffleSplit(2, random_state=0), None, "hold out every bag"),
    ],
)
def test_fit_rejects_unusable_folds(cv, groups, message):
    bags, y = make_witness_bags(20, 8, 6, 1, 3.5, random_state=0)
    with pytest.raises(InputError, match=message):
        MILClassifierCV(cv=cv).fit(bags, y, groups=groups)
