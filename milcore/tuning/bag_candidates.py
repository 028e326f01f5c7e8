"""Bag-level candidates. They are fitted and cross-validated in closed form, without a solver."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from milcore.linalg import FloatArray, IntArray, to_dense
from milcore.model_selection.inner_folds import InnerFolds
from milcore.preprocessing.bag_regression import RegressionTask
from milcore.tuning import families
from milcore.tuning.candidates import Hyperparameters, OutOfFoldFit
from milcore.tuning.config import SearchConfig
from milcore.tuning.ensemble import EnsembleMember, make_identity_member
from milcore.tuning.families import BagRegressionFamily
from milcore.tuning.search_result import PooledSearchResult


def add_bag_level_candidates(
    search: PooledSearchResult, sites: IntArray | None
) -> PooledSearchResult:
    """Return `search` with the bag-level candidates, of which those on bag means are baselines.

    If `sites` is given, the baselines are the site-robust models instead.
    """
    search.report_progress("fitting bag-level models")
    scorer = search.scorer
    task = RegressionTask(
        targets=scorer.calibrator.residuals.values,
        weights=scorer.calibrator.residuals.weights,
        groups=scorer.folds.groups,
        holdout_sets=scorer.folds.make_holdout_sets(),
        canonical_order=search.cache.training_bags.canonical_order,
    )
    other_families = families.list_bag_families(search.cache.is_sparse, search.is_large_dataset)
    baseline_fits = _fit_families(search, families.BASELINE_FAMILIES, task, max_screened_count=1)
    other_fits = _fit_families(search, other_families, task, max_screened_count=2)
    if sites is not None:
        other_fits += baseline_fits
        baseline_fits = _fit_site_robust_models(search, sites)
    candidates = scorer.calibrate_fits(baseline_fits + other_fits)
    baselines = tuple(candidates[: len(baseline_fits)])
    return replace(search, baselines=baselines).with_candidates(candidates)


def _fit_families(
    search: PooledSearchResult,
    bag_families: Sequence[BagRegressionFamily],
    task: RegressionTask,
    max_screened_count: int,
) -> list[OutOfFoldFit]:
    """Fit each family; with many bags, only the `max_screened_count` most likely ones."""
    cache = search.cache
    bag_count, score_count = task.targets.shape
    if bag_count > search.config.screening_bag_count:
        bag_families = _screen_families(search, bag_families, task)[:max_screened_count]
    fits = []
    for family in bag_families:
        input_name = family.feature_map.name
        features = cache.get_features(family.feature_map)
        regression = family.make_regressor().fit_features(features, task)
        name = f"{input_name}, {family.kernel_name} regression"
        cache.defer_transform(name, partial(regression.make_transform, input_name))
        member = make_identity_member(name, score_count)
        params = Hyperparameters(C=float(f"{1 / regression.penalty:.3g}"))
        fits.append(OutOfFoldFit(family, params, member, regression.predict_out_of_fold()))
    return fits


def _screen_families(
    search: PooledSearchResult, bag_families: Sequence[BagRegressionFamily], task: RegressionTask
) -> list[BagRegressionFamily]:
    """Return the families whose likelihood is close to the highest, most likely first."""
    negative_log_likelihoods = []
    for family in bag_families:
        features = search.cache.get_features(family.feature_map)
        negative_log_likelihoods.append(
            family.make_regressor().estimate_negative_log_likelihood(features, task)
        )
    threshold = min(negative_log_likelihoods) + search.config.screening_log_likelihood_margin
    return [
        bag_families[i]
        for i in np.argsort(negative_log_likelihoods)
        if negative_log_likelihoods[i] <= threshold
    ]


def _fit_site_robust_models(search: PooledSearchResult, sites: IntArray) -> list[OutOfFoldFit]:
    """Fit linear models of the bag means that are meant to generalize to a new site."""
    config = search.config
    folds = search.scorer.folds
    residuals = search.scorer.calibrator.residuals
    sample_weights = residuals.weights.mean(axis=1)
    site_sizes = np.bincount(sites)[sites]
    family_weights = {
        families.SITE_ROBUST_FAMILY: sample_weights,
        families.SITE_BALANCED_FAMILY: (
            sample_weights / (1 + site_sizes / config.site_saturation_bag_count)
        ),
    }
    fits = []
    for family, weights in family_weights.items():
        features = to_dense(search.cache.get_features(family.feature_map)).astype(float)
        for penalty in config.site_ridge_penalties:
            coefs = fit_site_robust_ridge(
                features, residuals.values, weights, sites, folds, penalty, config
            )
            fold_scores = np.einsum("nd,fkd->nfk", features, coefs)
            mean_scores = np.average(fold_scores, axis=0, weights=sample_weights)
            member = EnsembleMember(family.feature_map.name, None, coefs[None], -mean_scores[None])
            scores = folds.select_out_of_fold(fold_scores - mean_scores)
            params = Hyperparameters(C=round(1 / penalty, 1))
            fits.append(OutOfFoldFit(family, params, member, scores))
    return fits


def fit_site_robust_ridge(
    features: FloatArray,
    targets: FloatArray,
    sample_weights: FloatArray,
    sites: IntArray,
    folds: InnerFolds,
    penalty: float,
    config: SearchConfig,
) -> FloatArray:
    """Fit in each fold a ridge regression that penalizes the directions in which sites differ.

    Sites of one class differ in some directions, for example through stains and scanners. With S
    the covariance of those differences, the penalty is w^T (I + site_direction_penalty * S) w.
    S depends on the labels, so it is estimated in each fold.

    Args:
        features: Shape (n_bags, n_features).
        targets: Shape (n_bags, n_scores).
        sample_weights: Shape (n_bags,).
        sites: Shape (n_bags,).
        penalty: Relative to the total variance of `features`.

    Returns:
        Array of shape (n_folds, n_scores, n_features).
    """
    fold_coefs = []
    for train_weights in folds.train_weights.T:
        weights = train_weights * sample_weights / max(train_weights @ sample_weights, 1e-300)
        X = features - weights @ features
        y = targets - weights @ targets
        sqrt_weights = np.sqrt(weights)[:, None]
        feature_residuals = X - y @ np.linalg.lstsq(sqrt_weights * y, sqrt_weights * X)[0]

        train_sites = np.unique(sites[train_weights > 0])
        membership = (sites[:, None] == train_sites) * train_weights[:, None]
        site_sizes = membership.sum(axis=0)
        site_means = membership.T @ feature_residuals / site_sizes[:, None]
        reliability = site_sizes / (site_sizes + config.site_shrinkage_bag_count)
        S = (site_means.T * reliability) @ site_means / reliability.sum()

        covariance = (X.T * weights) @ X
        penalty_matrix = np.eye(len(S)) + config.site_direction_penalty * S
        ridge = penalty * (np.trace(covariance) or 1) * penalty_matrix
        fold_coefs.append(np.linalg.solve(covariance + ridge, (X.T * weights) @ y).T)
    return np.array(fold_coefs)
