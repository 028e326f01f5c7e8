"""The ensemble's instance scores. For classes, these are the log-odds of being a witness.

A model of bag labels needs only the most distinct witnesses. If witnesses are frequent, their rate
is estimated from the score distributions of the classes. That fraction of the instances gets
positive pseudo-labels, and a ridge regression on instances detects the remaining witnesses.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

from milcore.linalg import BoolArray, FloatArray, to_dense
from milcore.tuning import families
from milcore.tuning.config import SearchConfig
from milcore.tuning.ensemble import EnsembleMember
from milcore.tuning.instance_sample import InstanceModel, InstanceSample
from milcore.tuning.search_result import PooledSearchResult

REGRESSION_FEATURE_MAPS = (families.HALF_WHITENED, families.NEIGHBORHOODS)
MIN_MEMBER_SLOPE = 1e-3  # A member without signal still ranks the instances.
MIN_SCORE_STD = 1e-9  # Avoids division by zero for constant scores.


def fit_instance_model(
    search: PooledSearchResult, bag_intercepts: FloatArray, output_matrix: FloatArray | None
) -> InstanceModel:
    """Return the model that scores instances.

    Args:
        bag_intercepts: Shape (n_scores,). The intercepts that `Ensemble` adds to the instance
            scores.
        output_matrix: Shape (n_scores, n_scores), or None. With several outputs, the linear map
            that the bag scores go through.
    """
    config = search.config
    model = _average_best_candidates(search, output_matrix)
    if not search.scorer.target.is_nominal or search.direction < 0:
        return model

    sample = InstanceSample(search)
    pooled_model_scores = sample.predict_out_of_fold(model)
    scores = pooled_model_scores
    if not search.cache.is_sparse:
        model, scores = _add_instance_regression(sample, model, pooled_model_scores, config)
    # The regression also responds to other differences between bags, so it would inflate the rate.
    rates = sample.estimate_witness_rates(pooled_model_scores, config.intercept_quantiles)
    calibrations = [
        _fit_witness_log_odds(sample, scores[:, column], column, rate, config)
        for column, rate in enumerate(rates)
    ]
    slopes, intercepts = np.transpose(calibrations)
    weights = model.weights * slopes
    first_member, *other_members = model.members
    bias = first_member.bias + (intercepts - bag_intercepts) / weights[0]
    members = [replace(first_member, bias=bias), *other_members]
    return InstanceModel(model.feature_maps, members, weights)


def _average_best_candidates(
    search: PooledSearchResult, output_matrix: FloatArray | None
) -> InstanceModel:
    """Return the mean of the best instance-level candidates, one per family."""
    config = search.config
    max_count = 1 if search.is_subsampled else config.instance_model_count
    ranked_candidates = search.get_best_per_family()[:max_count]
    max_z_score = config.significance_z_score / 2
    candidates = [
        candidate
        for candidate in ranked_candidates
        if candidate.compute_z_score(ranked_candidates[0]) < max_z_score
    ]
    feature_maps = [candidate.family.feature_map for candidate in candidates]
    members = [candidate.member for candidate in candidates]
    slopes = np.array([candidate.slopes for candidate in candidates])
    weights = search.direction * np.maximum(slopes, MIN_MEMBER_SLOPE) / len(candidates)
    if output_matrix is None:
        return InstanceModel(feature_maps, members, weights)
    members = [
        member.mix_scores(output_matrix * member_weights)
        for member, member_weights in zip(members, weights, strict=True)
    ]
    return InstanceModel(feature_maps, members, np.ones_like(weights))


def _add_instance_regression(
    sample: InstanceSample, model: InstanceModel, scores: FloatArray, config: SearchConfig
) -> tuple[InstanceModel, FloatArray]:
    """Return the mixture of `model` with a regression on pseudo-labels, and its scores.

    Both `scores` and the returned scores are out of fold, of shape (n_instances, n_scores).
    """
    rates = np.array(sample.estimate_witness_rates(scores, config.witness_rate_quantiles))
    witness_counts = rates * sample.positive_bag_sizes
    count_factors = np.interp(witness_counts, config.regression_witness_counts, (0, 1))
    rate_factors = np.minimum(1, rates / config.regression_witness_rate)
    is_marked_witness = sample.in_positive_bag & (sample.marks[:, None] == 1)
    mark_counts = is_marked_witness.sum(axis=0)
    regression_fractions = np.maximum(
        config.max_regression_weight * count_factors * rate_factors,
        mark_counts / (mark_counts + config.sufficient_mark_count),
    )
    if not regression_fractions.any():
        return model, scores

    # Instances are ranked by `model` and by a regression on the labels of their bags.
    ridge = _InstanceRidge(sample, config.instance_ridge_penalty)
    is_labeled = sample.in_positive_bag | sample.in_negative_bag
    bag_label_scores = sample.predict_out_of_fold(ridge.fit(sample.in_positive_bag, is_labeled))
    bag_label_weights = rate_factors * _compute_inverse_stds(bag_label_scores)
    ranking = _compute_inverse_stds(scores) * scores + bag_label_weights * bag_label_scores
    labels = _make_pseudo_labels(sample, ranking, rates, config)

    is_marked = ~np.isnan(sample.marks)
    labels[is_marked] = is_marked_witness[is_marked]
    # With enough marks, pseudo-labels would only add noise.
    needs_pseudo_labels = mark_counts < config.sufficient_mark_count
    is_labeled &= is_marked[:, None] | sample.in_negative_bag | needs_pseudo_labels
    regression = ridge.fit(labels, is_labeled)
    regression_scores = sample.predict_out_of_fold(regression)

    model_factors = (1 - regression_fractions) * _compute_inverse_stds(scores)
    regression_factors = regression_fractions * _compute_inverse_stds(regression_scores)
    mixture = InstanceModel(
        model.feature_maps + regression.feature_maps,
        model.members + regression.members,
        np.vstack([model_factors * model.weights, regression_factors * regression.weights]),
    )
    return mixture, model_factors * scores + regression_factors * regression_scores


def _make_pseudo_labels(
    sample: InstanceSample, ranking: FloatArray, rates: FloatArray, config: SearchConfig
) -> BoolArray:
    """Label the top-ranked instances of positive bags; shape (n_instances, n_scores)."""
    max_fraction = max(config.max_pseudo_label_fraction, rates.max())
    fractions = np.minimum(config.pseudo_label_factor * rates, max_fraction)
    labels: BoolArray = sample.in_positive_bag.copy()
    for column, fraction in enumerate(fractions):
        in_positive_bag = sample.in_positive_bag[:, column]
        if in_positive_bag.any():
            threshold = np.quantile(ranking[in_positive_bag, column], 1 - fraction)
            labels[:, column] &= ranking[:, column] >= threshold
    return labels


class _InstanceRidge:
    """A ridge regression in each fold, on the concatenation of `REGRESSION_FEATURE_MAPS`."""

    def __init__(self, sample: InstanceSample, penalty: float) -> None:
        blocks = [
            to_dense(sample.get_features(feature_map)) for feature_map in REGRESSION_FEATURE_MAPS
        ]
        self._sample = sample
        self._features = np.hstack(blocks)
        self._block_ends = np.cumsum([block.shape[1] for block in blocks])[:-1]
        # Subtracting each fold's test rows from the total is cheaper than summing its train rows.
        row_counts = self._sum_by_row(np.ones(len(sample.row_indices)))
        total_gram = self._compute_gram(row_counts) + penalty * np.eye(self._features.shape[1])
        self._fold_grams = [
            total_gram - self._compute_gram(row_counts - self._sum_by_row(train_mask))
            for train_mask in sample.train_mask.T
        ]

    def fit(self, labels: BoolArray, is_labeled: BoolArray) -> InstanceModel:
        """Fit to (n_instances, n_scores) labels. The features are centered, so the bias is 0."""
        fold_coefs = []
        for train_mask, gram in zip(self._sample.train_mask.T, self._fold_grams, strict=True):
            is_used = is_labeled & train_mask[:, None]
            base_rates = np.sum(labels & is_used, axis=0) / np.maximum(1, is_used.sum(axis=0))
            centered_labels = is_used * (labels - base_rates)
            row_targets = np.array([self._sum_by_row(y) for y in centered_labels.T], np.float32)
            fold_coefs.append(np.linalg.solve(gram, (row_targets @ self._features).T).T)
        blocks = np.split(np.array(fold_coefs)[None], self._block_ends, axis=-1)
        members = [
            EnsembleMember(feature_map.name, None, coefs, np.zeros(coefs.shape[:-1]))
            for feature_map, coefs in zip(REGRESSION_FEATURE_MAPS, blocks, strict=True)
        ]
        weights = np.ones((len(members), labels.shape[1]))
        return InstanceModel(list(REGRESSION_FEATURE_MAPS), members, weights)

    def _sum_by_row(self, instance_values: FloatArray | BoolArray) -> FloatArray:
        row_count = len(self._features)
        return np.asarray(np.bincount(self._sample.row_indices, instance_values, row_count), float)

    def _compute_gram(self, row_counts: FloatArray) -> FloatArray:
        indices = np.flatnonzero(row_counts)
        sqrt_counts = np.sqrt(row_counts[indices, None], dtype=np.float32)
        weighted_features = self._features[indices] * sqrt_counts
        return np.asarray(weighted_features.T @ weighted_features, dtype=float)


def _compute_inverse_stds(scores: FloatArray) -> FloatArray:
    return np.asarray(1 / np.maximum(scores.std(axis=0), MIN_SCORE_STD))


def _fit_witness_log_odds(
    sample: InstanceSample, scores: FloatArray, column: int, rate: float, config: SearchConfig
) -> tuple[float, float]:
    """Return the a and b for which l = a * score + b is the log-odds of being a witness.

    At a witness `rate` p, an instance is (1 - p) (1 + e^l) times as likely to come from a positive
    bag as from a negative one. That likelihood needs no instance labels, and determines a. Then b
    makes the mean probability in positive bags equal to p. Since p is only a lower bound, b is
    increased if most positive bags would otherwise have no witness.
    """
    is_labeled = sample.in_positive_bag[:, column] | sample.in_negative_bag[:, column]
    mean = scores.mean()
    std = max(scores.std(), MIN_SCORE_STD)
    standardized_scores = (scores[is_labeled] - mean) / std
    in_positive_bag = sample.in_positive_bag[is_labeled, column]
    prior_odds = (in_positive_bag.sum() + 1) / (np.sum(~in_positive_bag) + 1)
    offset = np.log(prior_odds * (1 - rate))

    def compute_objective(params: FloatArray) -> tuple[float, FloatArray]:
        slope, intercept = params
        witness_log_odds = slope * standardized_scores + intercept
        bag_log_odds = offset + np.logaddexp(0, witness_log_odds)
        loss = np.sum(np.logaddexp(0, bag_log_odds) - in_positive_bag * bag_log_odds)
        derivatives = (expit(bag_log_odds) - in_positive_bag) * expit(witness_log_odds)
        gradient = np.array([derivatives @ standardized_scores + slope, derivatives.sum()])
        return float(loss + slope**2 / 2), gradient

    slope = minimize(
        compute_objective,
        (1.0, logit(rate)),
        jac=True,
        bounds=((config.min_instance_slope, None), (-40, 40)),
        options={"ftol": 1e-6},
    ).x[0]

    has_positives = in_positive_bag.any()
    scaled_scores = slope * standardized_scores
    if has_positives:
        scaled_scores = scaled_scores[in_positive_bag]
    bracket = 20 + slope * np.abs(standardized_scores).max()
    intercept = brentq(
        lambda b: expit(scaled_scores + b).mean() - rate, -bracket, bracket, xtol=1e-3
    )
    if has_positives:
        bag_indices = sample.bag_indices[is_labeled][in_positive_bag]
        bag_maxima = pd.Series(scaled_scores).groupby(bag_indices).max()
        intercept = max(intercept, -bag_maxima.quantile(1 - config.min_detected_bag_fraction))
    return slope / std, intercept - slope * mean / std
