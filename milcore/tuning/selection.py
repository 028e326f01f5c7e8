"""Stage 3: select and weight the candidates of the ensemble.

The weights are shrunk toward the baselines, unless other candidates are significantly better.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from milcore.linalg import FloatArray
from milcore.tuning.candidates import PooledCandidate
from milcore.tuning.config import SearchConfig
from milcore.tuning.ensemble import compute_bag_scores
from milcore.tuning.search_result import PooledSearchResult, sort_by_loss

CandidateWeights = Mapping[PooledCandidate, float]


@dataclass(frozen=True, eq=False)
class EnsembleSelection:
    """The result of stage 3.

    Attributes:
        search: The search, in which the top candidates have their scores on complete bags.
        top_candidates: The candidates that entered the greedy selection, best first.
        weights: The weight of each selected candidate. The weights sum to 1.
        outperforms_bag_means: Whether the top candidates are significantly better than a model of
            the bag means.
    """

    search: PooledSearchResult
    top_candidates: tuple[PooledCandidate, ...]
    weights: CandidateWeights
    outperforms_bag_means: bool = False

    def compute_scores(self) -> FloatArray:
        """Return the ensemble's out-of-fold scores; shape (n_bags, n_scores)."""
        return _sum_scores(self.weights, self.search.config)


def select_ensemble(search: PooledSearchResult) -> EnsembleSelection:
    """Weight the top candidates by greedy selection, and shrink the result toward the baselines."""
    search, top_candidates = _select_top_candidates(search)
    config = search.config
    weights = _select_greedily(search, top_candidates)
    if search.baselines:
        weights, z_score = _shrink_toward_baselines(search, weights)
    else:
        best = top_candidates[0]
        z_score = _find_near_mean_candidate(search, default=best).compute_z_score(best)
    weights = {
        candidate: weight
        for candidate, weight in weights.items()
        if weight >= config.min_member_weight
    }
    total_weight = sum(weights.values())
    weights = {candidate: weight / total_weight for candidate, weight in weights.items()}
    return EnsembleSelection(
        search, tuple(top_candidates), weights, z_score > config.summary_z_score
    )


def select_single_candidate(search: PooledSearchResult) -> EnsembleSelection:
    """Give the best candidate all the weight."""
    search, top_candidates = _select_top_candidates(search)
    return EnsembleSelection(search, tuple(top_candidates), {top_candidates[0]: 1.0})


def compute_score_scales(candidate: PooledCandidate, config: SearchConfig) -> FloatArray:
    """Return the (n_scores,) factors that make a candidate's scores comparable with the others.

    These are its calibration slopes, with a lower bound so that a baseline without signal counts.
    """
    min_scales = config.min_member_score_std / (candidate.scores.std(axis=0) + 1e-4)
    return np.asarray(np.maximum(candidate.slopes, min_scales))


def _select_top_candidates(
    search: PooledSearchResult,
) -> tuple[PooledSearchResult, list[PooledCandidate]]:
    """Return the updated search and the top candidates, best first, with scores on complete bags.

    There is at most one for each family, pooling and number of witness types.
    """
    config = search.config
    # In reverse order, so that a better candidate overwrites a worse one.
    best_by_structure = {
        (candidate.family, candidate.member.witness_type_count, candidate.params.pooling): candidate
        for candidate in reversed(search.candidates)
        if candidate.family.is_bag_level or candidate.params.direction == search.direction
    }
    top_candidates = sort_by_loss(best_by_structure.values())[: config.top_candidate_count]
    if not search.is_subsampled:
        return search, top_candidates

    # On large bags, an instance kernel costs as much as several linear models in every prediction.
    inexpensive_candidates = [
        candidate for candidate in top_candidates if not candidate.family.has_instance_kernel
    ]
    significance = config.significance_z_score
    if (
        inexpensive_candidates
        and inexpensive_candidates[0].compute_z_score(top_candidates[0]) < significance / 2
    ):
        top_candidates = inexpensive_candidates
    top_candidates = [
        candidate
        for candidate in top_candidates
        if candidate.compute_z_score(top_candidates[0]) < 2 * significance
    ]

    max_count = max(2, config.max_rescored_score_count // search.scorer.calibrator.score_count)
    instance_level_candidates = [
        candidate for candidate in top_candidates if not candidate.family.is_bag_level
    ][:max_count]
    rescored_candidates = _rescore_on_complete_bags(search, instance_level_candidates)
    top_candidates = [
        rescored_candidates.get(candidate, candidate)
        for candidate in top_candidates
        if candidate.family.is_bag_level or candidate in rescored_candidates
    ]
    return search.with_replacements(rescored_candidates), sort_by_loss(top_candidates)


def _rescore_on_complete_bags(
    search: PooledSearchResult, candidates: Sequence[PooledCandidate]
) -> dict[PooledCandidate, PooledCandidate]:
    """Map each candidate to its version with scores on all instances, in one pass over the data."""
    if not candidates:
        return {}
    search.report_progress("scoring complete bags")
    scorer = search.scorer
    transforms = search.cache.transforms
    members = [candidate.member.absorb_affine_transforms(transforms) for candidate in candidates]
    member_scores = compute_bag_scores(transforms, members, search.cache.training_bags.bags)
    fits = []
    for candidate, fold_scores in zip(candidates, member_scores, strict=True):
        mean_scores = np.average(fold_scores, axis=0, weights=scorer.sample.weights)
        member = replace(candidate.member, bias=candidate.member.bias - mean_scores)
        scores = search.direction * scorer.folds.select_out_of_fold(fold_scores - mean_scores)
        fits.append(replace(candidate.to_fit(), member=member, scores=scores))
    return dict(zip(candidates, scorer.calibrate_fits(fits), strict=True))


def _select_greedily(
    search: PooledSearchResult, top_candidates: Sequence[PooledCandidate]
) -> CandidateWeights:
    """Return weights from the ensemble selection of Caruana et al. (2004).

    The initial weight is distributed over the candidates that may be the best. Each further unit
    goes to the candidate that reduces the loss most.
    """
    config = search.config
    scores = np.dstack(
        [compute_score_scales(candidate, config) * candidate.scores for candidate in top_candidates]
    )
    counts = config.prior_selection_weight * _weight_by_z_score(top_candidates)
    for _ in range(config.greedy_selection_count):
        extended_scores = (scores @ counts)[:, :, None] + scores
        losses = search.scorer.calibrator.fit_out_of_fold(extended_scores).losses
        counts[losses.sum(axis=0).argmin()] += 1
    return dict(zip(top_candidates, counts / counts.sum(), strict=True))


def _shrink_toward_baselines(
    search: PooledSearchResult, weights: CandidateWeights
) -> tuple[CandidateWeights, float]:
    """Return a mixture of `weights` and the baselines, and the z-score in favor of `weights`."""
    config = search.config
    calibrator = search.scorer.calibrator
    baselines = sort_by_loss(search.baselines)
    baseline_weights = dict(zip(baselines, _weight_by_z_score(baselines), strict=True))
    scores = np.dstack([_sum_scores(weights, config), _sum_scores(baseline_weights, config)])
    losses = calibrator.fit_out_of_fold(scores).losses
    z_score = calibrator.folds.compute_z_score(losses[:, 1] - losses[:, 0])

    if search.cache.is_sparse:
        fraction = 1.0  # The mean of sparse rows, such as word counts, is a poor baseline.
    else:
        group_count = calibrator.folds.groups.max() + 1
        required_z_score = config.full_weight_z_score + config.small_sample_z_score / group_count
        fraction = float(np.clip(z_score / required_z_score, 0, 1))
    mixture = {candidate: fraction * weight for candidate, weight in weights.items()}
    for baseline, weight in baseline_weights.items():
        mixture[baseline] = mixture.get(baseline, 0) + (1 - fraction) * weight
    return mixture, z_score


def _find_near_mean_candidate(
    search: PooledSearchResult, default: PooledCandidate
) -> PooledCandidate:
    """Return the best candidate with the hyperparameters that substitute for the bag means."""
    near_mean = search.config.near_mean_params
    for candidate in search.candidates:
        if candidate.params._replace(direction=near_mean.direction) == near_mean:
            return candidate
    return default


def _weight_by_z_score(ranked_candidates: Sequence[PooledCandidate]) -> FloatArray:
    """Return weights proportional to exp(-z^2 / 2), with z the z-score against the first."""
    z_scores = [candidate.compute_z_score(ranked_candidates[0]) for candidate in ranked_candidates]
    densities = np.exp(-np.square(z_scores) / 2)
    return np.asarray(densities / densities.sum())


def _sum_scores(weights: CandidateWeights, config: SearchConfig) -> FloatArray:
    terms = (
        weight * compute_score_scales(candidate, config) * candidate.scores
        for candidate, weight in weights.items()
    )
    return np.asarray(sum(terms))
