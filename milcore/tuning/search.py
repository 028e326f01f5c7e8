"""The search over instance-level candidates, which alternates stages 1 and 2.

Unless stated otherwise, a z-score here compares the best instance-level candidate with the best
bag-level candidate. A positive value favors the bag-level one.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from milcore.linalg import FloatArray, Matrix
from milcore.preprocessing.feature_transforms import get_transform_chain
from milcore.tuning import families, generation, initialization
from milcore.tuning.candidates import Candidate, CandidateSpec
from milcore.tuning.search_result import PooledSearchResult, SearchResult, sort_by_loss

SearchT = TypeVar("SearchT", bound=SearchResult[Any])
# Maps a family's features to initial weights of shape (n_folds, n_scores, n_features).
Initializer = Callable[[Matrix], FloatArray]


def explore_families(
    search: SearchT, directions: Sequence[int], initializer: Initializer | None = None
) -> SearchT:
    """Score the initial candidates of each instance-level family, until early stopping."""
    config = search.config
    instance_families = families.list_instance_families(search.cache, config)
    for family_count, family in enumerate(instance_families, start=1):
        search.report_progress(
            f"model family {family_count} of {len(instance_families)}: {family.description}"
        )
        features = search.compute_features(family.feature_map)
        sharp_weights = 0.0 if initializer is None else initializer(features)
        specs: list[CandidateSpec] = []
        for direction in directions:
            specs += generation.generate_initial_specs(
                direction, sharp_weights, search.fixed_pooling, bool(search.baselines), config
            )
        search = search.with_candidates(search.scorer.score_candidates(family, features, specs))
        del features  # Released before the next family allocates as much memory.

        best_per_direction = [
            search.get_best_instance_candidate(direction) for direction in directions
        ]
        best = sort_by_loss(best_per_direction)[0]
        if _should_stop_early(search, family_count, search.compute_bag_level_z_score(best)):
            break
        if family_count >= config.initial_family_count:
            directions = [
                candidate.params.direction
                for candidate in best_per_direction
                if candidate.compute_z_score(best) < config.early_stop_z_score
            ]
    return search


def explore_families_from_outliers(
    search: PooledSearchResult, directions: Sequence[int]
) -> PooledSearchResult:
    """Run `explore_families` with the subsample and the starts based on each bag's outliers."""
    outlier_map = families.CENTERED if search.cache.is_sparse else families.WHITENED
    if search.is_subsampled:
        chain = search.cache.fit_chain(outlier_map)
        search = search.with_subsample(partial(initialization.compute_outlier_priority, chain))
    contrasts = initialization.make_outlier_contrasts(
        search.scorer, search.compute_features(outlier_map)
    )
    initializer = partial(initialization.initialize_from_contrasts, search.scorer, contrasts)
    return explore_families(search, directions, initializer)


def refine_best_families(search: SearchT) -> SearchT:
    """Score the grid neighbors of the best candidates of `search.direction`."""
    config = search.config
    best = search.get_best_instance_candidate(search.direction)
    z_score = search.compute_bag_level_z_score(best)
    if z_score > config.refinement_z_score:
        return search
    if search.is_subsampled:
        search = _subsample_top_scoring_instances(search, best)
    search.report_progress("refining the best model families")

    search_pooling = search.fixed_pooling is None
    is_worth_refining = not search.is_large_dataset or z_score < -config.refinement_z_score
    family_count = config.refined_family_count if search_pooling and is_worth_refining else 1
    for parent in search.get_best_per_family()[:family_count]:
        if parent.compute_z_score(best) > config.significance_z_score:
            continue
        # After a new subsample, the parent's hyperparameters are fitted again too.
        specs = generation.generate_neighbor_specs(
            parent, search_pooling, include_parent=search.is_subsampled, config=config
        )
        features = search.compute_features(parent.family.feature_map)
        candidates = search.scorer.score_candidates(parent.family, features, specs)
        search = search.with_candidates(candidates)
        del features  # Released before the next family allocates as much memory.
    return search


def add_random_restarts(search: SearchT) -> SearchT:
    """Score `n_init - 1` random initializations of the best candidate of `search.direction`."""
    settings = search.scorer.settings
    if settings.n_init <= 1:
        return search
    rng = np.random.default_rng(settings.seed)
    best = search.get_best_instance_candidate(search.direction)
    features = search.compute_features(best.family.feature_map)
    for _ in range(settings.n_init - 1):
        spec = generation.generate_restart_spec(best, features, rng, search.config)
        candidates = search.scorer.score_candidates(best.family, features, [spec])
        search = search.with_candidates(candidates)
    return search


def _should_stop_early(search: SearchResult[Any], family_count: int, z_score: float) -> bool:
    """Return True to skip the families after the first `family_count`."""
    config = search.config
    if family_count <= config.initial_family_count:
        threshold = config.early_stop_z_score * config.initial_family_count / family_count
        return search.is_large_dataset and z_score > threshold
    if search.is_subsampled and z_score < -config.early_stop_z_score:
        return True
    return search.is_large_dataset and z_score > -config.refinement_z_score


def _subsample_top_scoring_instances(search: SearchT, candidate: Candidate) -> SearchT:
    member = candidate.member.absorb_affine_transforms(search.cache.transforms)
    chain = get_transform_chain(search.cache.transforms, member.transform_name)
    return search.with_subsample(partial(initialization.compute_score_priority, chain, member))
