"""Candidates for which a positive bag needs a witness of each of two types.

The bag score is the soft minimum of two pooled scores. Fitting one type is an ordinary problem
once each bag is weighted by that type's influence on the minimum, so the fit alternates between
updating those weights and solving.
"""

from dataclasses import replace

import numpy as np
from scipy.special import log_expit

from milcore.linalg import FloatArray, Matrix
from milcore.preprocessing.feature_maps import INPUT_MAP
from milcore.preprocessing.scaling import compute_total_variance
from milcore.tuning.candidates import Candidate, CandidateSpec, OutOfFoldFit
from milcore.tuning.ensemble import EnsembleMember
from milcore.tuning.initialization import initialize_two_witness_types
from milcore.tuning.scoring import PooledScorer
from milcore.tuning.search_result import PooledSearchResult


def add_two_witness_candidates(search: PooledSearchResult) -> PooledSearchResult:
    """Score a two-witness model in the best families, unless the bag means already suffice."""
    if search.fixed_pooling is not None:
        return search
    config = search.config
    if search.baselines and not _has_distinct_bag_means(search):
        # The means are mostly sampling noise, so a baseline can match the best only by chance.
        family_count = config.two_witness_max_family_count
    elif _has_competitive_baseline(search):
        return search
    else:
        family_count = config.two_witness_family_count
    if search.is_subsampled:
        family_count = 1

    parents = {
        candidate.family: candidate
        for candidate in search.get_instance_candidates(direction=1)
        if candidate.params == config.broad_params
    }
    fits = []
    for best in search.get_best_per_family()[:family_count]:
        features = search.compute_features(best.family.feature_map)
        fits.append(_fit_two_witness_model(search.scorer, features, parents[best.family]))
        del features  # Released before the next family allocates as much memory.
    return search.with_candidates(search.scorer.calibrate_fits([fit])[0] for fit in fits)


def _has_distinct_bag_means(search: PooledSearchResult) -> bool:
    """Return True if the bag means vary more than those of random samples of the rows would."""
    training_bags = search.cache.training_bags
    row_variance = compute_total_variance(search.cache.get_features(INPUT_MAP))
    variance_ratio = compute_total_variance(training_bags.means) / row_variance
    null_ratio = float(np.mean(1 / training_bags.bags.sizes))
    threshold = null_ratio + search.config.min_intraclass_correlation * (1 - null_ratio)
    return bool(variance_ratio > threshold)


def _has_competitive_baseline(search: PooledSearchResult) -> bool:
    """Return True if a baseline is not significantly worse than the best candidate."""
    config = search.config
    threshold = config.early_stop_z_score if search.is_large_dataset else config.refinement_z_score
    best = search.candidates[0]
    return any(baseline.compute_z_score(best) < threshold for baseline in search.baselines)


def _fit_two_witness_model(
    scorer: PooledScorer, features: Matrix, parent: Candidate
) -> OutOfFoldFit:
    """Split the witnesses of `parent` into two types, and fit both by alternating minimization."""
    config = scorer.config
    params = parent.params._replace(C=config.two_witness_c)
    is_positive = scorer.calibrator.residuals.values > 0
    round_settings = replace(scorer.settings, max_iter=config.two_witness_max_iter)
    round_scorer = replace(scorer, settings=round_settings)

    def compute_type_scores(member: EnsembleMember) -> FloatArray:
        """Return the pooled score of each type; shape (2, n_bags, n_folds)."""
        row_scores = member.score_rows(features)
        return np.array(
            [
                scorer.pool_row_scores(member, type_scores[None])[:, :, 0]
                for type_scores in row_scores
            ]
        )

    weights = initialize_two_witness_types(scorer, features, parent.member)
    member = replace(parent.member, weights=weights, bias=np.zeros(weights.shape[:-1]))
    member = replace(member, bias=-compute_type_scores(member).mean(axis=1)[:, :, None])
    for _ in range(config.two_witness_round_count):
        type_scores = compute_type_scores(member)
        soft_minimum = -np.logaddexp(-type_scores[0], -type_scores[1])
        # With these factors, each type's logistic loss has the gradient of the soft minimum's.
        factors = np.exp(log_expit(soft_minimum) - log_expit(type_scores))
        factors *= np.where(is_positive, 1, np.exp(soft_minimum - type_scores))
        specs = [
            CandidateSpec(params, type_weights, type_factors)
            for type_weights, type_factors in zip(member.weights, factors, strict=True)
        ]
        solutions = round_scorer.solve_folds(features, specs)
        member = replace(member, weights=solutions.weights, bias=solutions.bias)
    return scorer.make_fit(parent.family, params, member, member.score_rows(features))
