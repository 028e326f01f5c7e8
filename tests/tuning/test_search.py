"""The tuner's stages, called directly."""

from copy import deepcopy

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from milcore import Bags
from milcore.calibration.calibrator import FoldCalibrator
from milcore.calibration.score_loss import ScoreLoss
from milcore.core import Sample, Settings, get_problem, get_solver
from milcore.linalg import ArrayPoints
from milcore.model_selection.inner_folds import make_random_inner_folds
from milcore.preprocessing import subsampling
from milcore.preprocessing.feature_map_cache import FeatureMapCache
from milcore.preprocessing.subsampling import TrainingBags
from milcore.tuning.candidates import CandidateSpec
from milcore.tuning.config import SearchConfig
from milcore.tuning.ensemble import compute_bag_scores
from milcore.tuning.scoring import PooledScorer
from milcore.tuning.search import explore_families_from_outliers, refine_best_families
from milcore.tuning.search_result import PooledSearchResult
from milcore.tuning.selection import select_ensemble
from milcore.tuning.two_witness_model import add_two_witness_candidates

DEFAULT_CONFIG = SearchConfig()
FAST_SETTINGS = Settings(tol=0.01, max_iter=5, n_init=1)


def make_search(bags, y, settings, config=DEFAULT_CONFIG):
    """Return an empty search for binary labels, with three folds."""
    reduction = get_problem("mil", loss="logistic", pooling="logmeanexp")
    training_bags = TrainingBags(bags, ArrayPoints(bags.X), config.subsample_row_budget)
    sample = Sample(training_bags.points, bags.offsets, y, 2, np.ones(len(y)))
    folds = make_random_inner_folds(3, training_bags.canonical_order, y, np.arange(len(y)), seed=0)
    loss = ScoreLoss.from_reduction(reduction, sample)
    scorer = PooledScorer(
        reduction=reduction,
        target=None,
        sample=sample,
        subsample=training_bags.uniform_subsample,
        folds=folds,
        solver=get_solver("auto"),
        settings=settings,
        config=config,
        calibrator=FoldCalibrator.from_sample(loss, sample, folds),
    )
    return PooledSearchResult(
        scorer, FeatureMapCache(training_bags, scorer.folds.groups, seed=0), fixed_pooling=None
    )


def test_solve_folds_matches_logistic_regression_for_singleton_bags(rng):
    X = rng.normal(size=(90, 4))
    y = (X[:, 0] + rng.logistic(size=90) > 0).astype(int)
    scorer = make_search(Bags(X, np.arange(91)), y, Settings(tol=1e-5)).scorer
    spec = CandidateSpec(DEFAULT_CONFIG.sharp_params._replace(C=0.3), np.zeros((3, 1, 4)))

    fold_weights = scorer.solve_folds(scorer.subsample.rows, [spec]).weights[0, :, 0]

    for weights, is_train in zip(fold_weights, scorer.folds.train_weights.T > 0, strict=True):
        reference = LogisticRegression(C=0.3, tol=1e-8).fit(X[is_train], y[is_train])
        np.testing.assert_allclose(weights, reference.coef_[0], atol=5e-3)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_candidate_members_reproduce_out_of_fold_scores(convert, monkeypatch, rng):
    monkeypatch.setattr(subsampling, "MAX_DENSIFIED_COLUMNS", 2)
    X = rng.normal(size=(120, 5)) * (rng.random((120, 5)) < 0.7)
    bags = Bags.from_ids(convert(X), rng.integers(30, size=120))
    search = make_search(bags, np.arange(len(bags)) % 2, FAST_SETTINGS)
    search = explore_families_from_outliers(search, directions=(1, -1))
    search = add_two_witness_candidates(refine_best_families(search))
    transforms = search.cache.transforms
    members = [
        candidate.member.absorb_affine_transforms(transforms) for candidate in search.candidates
    ]

    member_scores = compute_bag_scores(transforms, members, bags)

    assert {member.witness_type_count for member in members} == {1, 2}
    for candidate, fold_scores in zip(search.candidates, member_scores, strict=True):
        scores = np.einsum("nfk,nf->nk", fold_scores, search.scorer.folds.test_weights)
        np.testing.assert_allclose(candidate.params.direction * scores, candidate.scores, atol=2e-3)


def test_refinement_and_selection_do_not_modify_earlier_results(rng):
    bags = Bags(rng.normal(size=(1200, 3)), 100 * np.arange(13))
    config = SearchConfig(subsample_row_budget=600)
    search = make_search(bags, np.arange(12) % 2, FAST_SETTINGS, config)
    search = explore_families_from_outliers(search, directions=(1,))
    assert search.is_subsampled  # Selection then rescores the top candidates.

    def get_state():
        arrays = [
            (candidate.member.bias, candidate.scores, candidate.slopes, candidate.losses)
            for candidate in search.candidates
        ]
        return arrays, search.scorer.subsample.instance_indices

    expected = deepcopy(get_state())
    select_ensemble(refine_best_families(search))
    select_ensemble(search)
    np.testing.assert_equal(get_state(), expected)
