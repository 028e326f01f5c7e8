"""The inputs of one tuned fit, and the construction of its folds and its empty search."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np
from sklearn.base import BaseEstimator

from milcore.calibration.calibrator import FoldCalibrator
from milcore.calibration.score_loss import ScoreLoss
from milcore.core import (
    MAX,
    MEAN,
    SOFTMAX,
    LabelKind,
    Pooling,
    Sample,
    Settings,
    Solver,
    Variant,
    find_unsupported_reason,
)
from milcore.data import Bags, make_points
from milcore.estimators.training_data import TrainingData
from milcore.linalg import IntArray, gather
from milcore.model_selection import group_duplicate_bags, group_near_duplicate_bags, merge_groupings
from milcore.model_selection.inner_folds import (
    InnerFolds,
    Splitter,
    make_random_inner_folds,
    make_splitter_inner_folds,
)
from milcore.preprocessing.feature_map_cache import FeatureMapCache
from milcore.preprocessing.subsampling import TrainingBags
from milcore.tuning.config import SearchConfig
from milcore.tuning.scoring import GeneralScorer, PooledScorer
from milcore.tuning.search_result import GeneralSearchResult, PooledSearchResult


@dataclass(frozen=True, eq=False, kw_only=True)
class TuningInputs:
    """The validated arguments of a tuned fit. Bags of weight 0 are excluded from tuning.

    Attributes:
        groups: Shape (n_all_bags,), or None. Integer codes.
        sites: Shape (n_all_bags,), or None. Integer codes.
        allows_pooling: Returns True if the user and the reduction let the search use the given
            pooling.
        estimators: The unfitted estimators of `candidates=`, by name.
    """

    training: TrainingData
    cv: int | Splitter
    groups: IntArray | None
    sites: IntArray | None
    solver: Solver
    settings: Settings
    allows_pooling: Callable[[Pooling], bool]
    config: SearchConfig
    estimators: Mapping[str, BaseEstimator]

    @cached_property
    def bag_indices(self) -> IntArray:
        """The indices of the bags of nonzero weight."""
        return np.flatnonzero(self.training.encoded_sample.weights)

    @cached_property
    def bags(self) -> Bags:
        """The bags of nonzero weight."""
        all_bags = self.training.bags
        return all_bags if len(self.bag_indices) == len(all_bags) else all_bags[self.bag_indices]

    @property
    def distinct_sites(self) -> IntArray | None:
        """The site code of each of `bags`; None unless there are at least two sites."""
        sites = self.select_bag_values(self.sites)
        return sites if sites is not None and np.ptp(sites) > 0 else None

    def select_bag_values(self, values: IntArray | None) -> IntArray | None:
        """Restrict one value per training bag to `bags`."""
        return None if values is None else values[self.bag_indices]

    def make_sample(self, target: LabelKind) -> Sample:
        """Return `bags` with labels in the encoding `target`, and weights of mean 1."""
        sample = self.training.get_sample(target)
        if len(self.bag_indices) < len(sample):
            row_indices = gather(sample.offsets, self.bag_indices)[0]
            points = make_points(self.bags.X)
            sample = sample.select_examples(
                self.bag_indices, row_indices, points, self.bags.offsets
            )
        return replace(sample, weights=sample.weights / sample.weights.mean())


def make_empty_search(inputs: TuningInputs) -> PooledSearchResult | GeneralSearchResult:
    """Return a search without candidates, whose type depends on the reduction's loss."""
    training = inputs.training
    config = inputs.config
    sample = inputs.make_sample(training.target)
    loss = ScoreLoss.from_reduction(training.reduction, sample)
    finite_points = training.points  # Raises InputError for a non-finite value in any bag.
    points = finite_points if inputs.bags is training.bags else sample.points
    is_pooled = loss is not None
    bags = TrainingBags(
        inputs.bags, points, config.subsample_row_budget, allow_subsampling=is_pooled
    )
    # An estimator of bags cannot hold out single rows.
    folds = _make_folds(inputs, bags, allow_row_folds=is_pooled and not inputs.estimators)
    cache = FeatureMapCache(bags, folds.groups, inputs.settings.seed)
    max_iter = inputs.settings.max_iter or config.max_iter
    settings = replace(inputs.settings, max_iter=max_iter, polish=False)
    scorer_fields = (
        training.reduction,
        training.target,
        sample,
        bags.uniform_subsample,
        folds,
        inputs.solver,
        settings,
        config,
    )
    if loss is not None:
        calibrator = FoldCalibrator.from_sample(loss, sample, folds)
        pooled_scorer = PooledScorer(*scorer_fields, calibrator=calibrator)
        return PooledSearchResult(pooled_scorer, cache, _select_pooling(inputs, pooled_scorer))
    scorer = GeneralScorer(*scorer_fields)
    other_target = training.target.get_alternative_encoding()
    if other_target is not None:
        alternative = replace(scorer, target=other_target, sample=inputs.make_sample(other_target))
        scorer = replace(scorer, alternative=alternative)
    return GeneralSearchResult(scorer, cache, training.reduction.pooling)


def _make_folds(inputs: TuningInputs, bags: TrainingBags, allow_row_folds: bool) -> InnerFolds:
    """Return folds that keep groups and duplicate bags together."""
    training = inputs.training
    subsample = bags.uniform_subsample
    loaded_bags = bags.bags
    if bags.is_subsampled:
        loaded_bags = Bags(subsample.rows[subsample.row_indices], subsample.offsets)
    strata = training.strata

    if not isinstance(inputs.cv, int | Integral):
        y = training.raw_targets.y if strata is None else strata
        splitter_groups = inputs.sites if inputs.groups is None else inputs.groups
        groups = group_duplicate_bags(loaded_bags, inputs.select_bag_values(splitter_groups))
        return make_splitter_inner_folds(
            inputs.cv, y, splitter_groups, inputs.bag_indices, groups.codes
        )

    fold_count = int(inputs.cv)
    seed = inputs.settings.seed
    strata = inputs.select_bag_values(strata)
    user_groups = inputs.select_bag_values(inputs.groups)
    groups = group_duplicate_bags(loaded_bags, user_groups)
    classes = strata if training.target.estimator_type == "classifier" else None
    groups = group_near_duplicate_bags(loaded_bags, groups, classes)
    if inputs.sites is not None:
        sites = merge_groupings(groups.codes, inputs.sites[inputs.bag_indices])
        if sites.max() + 1 >= inputs.config.min_site_count:
            folds = make_random_inner_folds(fold_count, bags.canonical_order, strata, sites, seed)
            return replace(folds, groups=groups.codes, is_random=False, sites=sites)
    folds = make_random_inner_folds(fold_count, bags.canonical_order, strata, groups.codes, seed)

    # For other targets, a held-out row may be the one that determines the bag's value.
    has_classes = training.target.is_nominal and not training.target.is_multioutput
    is_ungrouped = user_groups is None or len(np.unique(user_groups)) == len(user_groups)
    min_instance_count = inputs.config.min_row_recurrence * subsample.row_count
    has_recurring_rows = groups.has_shared_rows and len(subsample.row_indices) >= min_instance_count
    if allow_row_folds and has_classes and is_ungrouped and has_recurring_rows:
        return folds.to_row_folds(subsample.row_count, seed)
    return folds


def _select_pooling(inputs: TuningInputs, scorer: PooledScorer) -> Pooling | None:
    """Return None if the entire pooling grid is usable, and otherwise the one pooling to use."""
    reduction = scorer.reduction
    problem = reduction.alpha(scorer.make_sample(np.zeros((scorer.subsample.row_count, 1))))

    def is_usable(pooling: Pooling) -> bool:
        variant = Variant(1.0, pooling=pooling).apply_to_problem(problem)
        return (
            inputs.allows_pooling(pooling)
            and find_unsupported_reason(inputs.solver, variant) is None
        )

    if reduction.loss.smooth and all(map(is_usable, inputs.config.pooling_grid)):
        return None
    fallbacks = (reduction.pooling, SOFTMAX, MEAN, MAX)
    return next(filter(is_usable, fallbacks), reduction.pooling)
