"""The sample of training instances on which instance scores are fitted and calibrated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from milcore.linalg import FloatArray, Matrix, spread
from milcore.preprocessing.feature_map_cache import FeatureMap
from milcore.tuning.ensemble import EnsembleMember
from milcore.tuning.search_result import PooledSearchResult

MAX_WITNESS_RATE = 0.99  # Keeps the logit of the rate finite.


class InstanceModel(NamedTuple):
    """A weighted sum of the instance scores of `members`.

    Attributes:
        feature_maps: The input of each member.
        weights: Shape (n_members, n_scores).
    """

    feature_maps: list[FeatureMap]
    members: list[EnsembleMember]
    weights: FloatArray


class InstanceSample:
    """A uniform sample of the training instances, plus the marked witnesses.

    Attributes:
        row_indices: Shape (n_instances,). The row of each instance in the result of `get_features`.
        bag_indices: Shape (n_instances,).
        train_mask: Shape (n_instances, n_folds). Whether each fold may train on the instance.
        in_positive_bag: Shape (n_instances, n_scores). Whether the instance's bag has the class.
        in_negative_bag: Shape (n_instances, n_scores). Whether the instance's bag is known not to
            have the class.
        positive_bag_sizes: Shape (n_scores,). The mean size of the bags that have each class.
        marks: Shape (n_instances,). 1, 0, or NaN for an unmarked instance.
    """

    def __init__(self, search: PooledSearchResult) -> None:
        config = search.config
        sample = search.scorer.sample
        folds = search.scorer.folds
        subsample = search.cache.training_bags.uniform_subsample
        residuals = search.scorer.calibrator.residuals
        is_positive = (residuals.values > 0) & (residuals.weights > 0)
        is_negative = (residuals.values < 0) & (residuals.weights > 0)

        available_count = len(subsample.row_indices)
        score_limit = config.max_instance_score_count // is_positive.shape[1]
        count = min(config.max_instance_count, score_limit, available_count)
        # Rows are stored in an order that depends on their values, not on the input order.
        storage_order = np.argsort(subsample.row_indices, kind="stable")
        selected_indices = storage_order[np.arange(count) * available_count // count]
        if sample.marks is None:
            self.marks = np.full(len(selected_indices), np.nan)
        else:
            marks = sample.marks[subsample.instance_indices]
            selected_indices = np.union1d(selected_indices, np.flatnonzero(marks == 1)[:count])
            self.marks = marks[selected_indices]

        self.bag_indices = spread(np.arange(len(sample)), subsample.offsets)[selected_indices]
        self.in_positive_bag = is_positive[self.bag_indices]
        self.in_negative_bag = is_negative[self.bag_indices]
        mean_sizes = sample.sizes @ is_positive / np.maximum(1, is_positive.sum(axis=0))
        self.positive_bag_sizes = np.maximum(mean_sizes, 1)

        subsample_rows = subsample.row_indices[selected_indices]
        if folds.row_folds is None:
            self._test_weights = folds.test_weights[self.bag_indices]
            self.train_mask = folds.train_weights[self.bag_indices] > 0
        else:
            self._test_weights = folds.row_folds[subsample_rows, None] == np.arange(len(folds))
            self.train_mask = ~self._test_weights
        self._distinct_rows, self.row_indices = np.unique(subsample_rows, return_inverse=True)
        self._cache = search.cache
        self._features: dict[FeatureMap, Matrix] = {}

    def get_features(self, feature_map: FeatureMap) -> Matrix:
        """Return the output of `feature_map` for the sample's distinct rows."""
        if feature_map not in self._features:
            subsample = self._cache.training_bags.uniform_subsample
            self._features[feature_map] = self._cache.transform_subsample(
                feature_map, subsample, self._distinct_rows
            )
        return self._features[feature_map]

    def predict_out_of_fold(self, model: InstanceModel) -> FloatArray:
        """Return the out-of-fold scores of `model`; shape (n_instances, n_scores)."""
        terms = []
        for feature_map, member, weights in zip(*model, strict=True):
            fold_scores = member.score_rows(self.get_features(feature_map)).max(axis=0)
            fold_scores = fold_scores[..., self.row_indices]
            terms.append(weights * np.einsum("fkn,nf->nk", fold_scores, self._test_weights))
        return np.asarray(sum(terms))

    def estimate_witness_rates(self, scores: FloatArray, quantiles: Sequence[float]) -> list[float]:
        """Return for each class a lower bound on the fraction of witnesses in its bags.

        If fractions a of the positive bags' instances and b of the negative bags' exceed a
        threshold, the rate is at least (a - b) / (1 - b). The thresholds are the `quantiles` of the
        scores in negative bags.
        """
        return [self._estimate_rate(scores[:, j], j, quantiles) for j in range(scores.shape[1])]

    def _estimate_rate(self, scores: FloatArray, column: int, quantiles: Sequence[float]) -> float:
        positive_scores = scores[self.in_positive_bag[:, column]]
        negative_scores = scores[self.in_negative_bag[:, column]]
        if len(positive_scores) == 0 or len(negative_scores) == 0:
            return 0.5
        thresholds = np.quantile(negative_scores, quantiles)
        a = np.mean(positive_scores[:, None] > thresholds, axis=0)
        b = np.mean(negative_scores[:, None] > thresholds, axis=0)
        variance = a * (1 - a) / len(positive_scores) + b * (1 - b) / len(negative_scores)
        rate = np.max((a - b - np.sqrt(variance)) / (1 - b))
        one_witness_rate = 1 / self.positive_bag_sizes[column]
        return float(min(max(rate, one_witness_rate), MAX_WITNESS_RATE))
