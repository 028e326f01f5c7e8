"""Simple models that are fitted on the same folds, and that a useful model must beat."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax

from milcore.core import LabeledPredictions, get_estimator
from milcore.data import Bags, make_points
from milcore.evaluation.cohorts import make_covariate_table
from milcore.evaluation.intervals import IntervalEstimator, get_trials
from milcore.evaluation.split_plan import SplitPlan
from milcore.inference import ExampleSet
from milcore.linalg import AnyArray, FloatArray, IntArray, Matrix
from milcore.metrics import Interval, MetricFunction, clip_to_censoring_bounds
from milcore.model_selection import DEFAULT_FOLD_COUNT, Split, assign_random_folds
from milcore.preprocessing.subsampling import compute_clipped_bag_means
from milcore.utils import join_words

BAG_MEANS_BASELINE = "bag_means"
SITE_BASELINE = "site"
DEFAULT_BASELINE_NAMES = (BAG_MEANS_BASELINE, "bag_size", "covariates", SITE_BASELINE)
# Rounds in which a censored target is replaced by a prediction that lies beyond its bound.
_IMPUTATION_ROUND_COUNT = 4
_MAX_COVARIATES_IN_TITLE = 3


class Baseline(NamedTuple):
    """The main metric of a baseline, and the paired gain of the evaluated model over it.

    Attributes:
        by_target: With several targets, the value and the gain of each one, by its name.
    """

    title: str
    value: Interval
    gain: Interval
    by_target: dict[str, tuple[Interval, Interval]]


class _FeatureSet(NamedTuple):
    name: str
    title: str
    features: Matrix


@dataclass(frozen=True, eq=False)
class BaselineEvaluator:
    """Fits the plugin `bag_means` to simple features, and evaluates it as the model is evaluated.

    Attributes:
        labeled_predictions: The model's predictions, whose classes and shapes the baselines adopt.
        metric_name: The main metric. If it is on a log scale, the baselines fit logarithms.
    """

    dataset: ExampleSet
    labeled_predictions: LabeledPredictions
    metric_name: str

    def compute_baselines(
        self, plan: SplitPlan, estimator: IntervalEstimator, takes_bags: bool
    ) -> dict[str, Baseline]:
        """Evaluate each applicable baseline on the splits of `plan`."""
        return {
            name: self.compare(title, self._predict_out_of_fold(features, plan), plan, estimator)
            for name, title, features in _iter_feature_sets(self.dataset, takes_bags)
        }

    def compare(
        self,
        title: str,
        baseline_predictions: LabeledPredictions,
        plan: SplitPlan,
        estimator: IntervalEstimator,
    ) -> Baseline:
        """Return the main metric of a baseline's test predictions, and the model's gain over it."""
        model_metric = self._make_main_metric(self.labeled_predictions)
        baseline_metric = self._make_main_metric(baseline_predictions)
        values = estimator.compute_intervals(baseline_metric, get_trials(baseline_predictions))
        is_cross_validated = len(plan.splits) > 1
        gains = estimator.jackknife.compute_difference_intervals(
            model_metric, baseline_metric, is_cross_validated
        )
        target_values = select_target_metrics(values, self.metric_name)
        by_target = {
            target: (target_values[target], gain)
            for target, gain in select_target_metrics(gains, self.metric_name).items()
        }
        return Baseline(title, values[self.metric_name], gains[self.metric_name], by_target)

    def score_site_alone(self, groups: IntArray, metric_name: str) -> float:
        """Return a metric of the site baseline, on random folds that do not hold out sites."""
        indices = self.dataset.labeled_indices
        folds = assign_random_folds(groups[indices], DEFAULT_FOLD_COUNT)
        splits = [
            Split(indices[folds != fold], indices[folds == fold]) for fold in range(folds.max() + 1)
        ]
        plan = SplitPlan("drawn", splits, groups)
        labeled_predictions = self._predict_out_of_fold(_encode_sites(self.dataset), plan)
        metrics = labeled_predictions.compute_metrics(self.dataset.weights[indices])
        return float(metrics.get(metric_name, np.nan))

    @property
    def _fits_logarithms(self) -> bool:
        return self.metric_name.endswith("_log10")

    def _make_main_metric(self, labeled_predictions: LabeledPredictions) -> MetricFunction:
        """Return the main metric, and with several targets also that of each one."""
        return lambda weights: {
            name: value
            for name, value in labeled_predictions.compute_metrics(weights).items()
            if name.partition(":")[0] == self.metric_name
        }

    def _predict_out_of_fold(self, features: Matrix, plan: SplitPlan) -> LabeledPredictions:
        """Predict the test set of each split, in the order of `plan.stack_test_indices`."""
        dataset = self.dataset
        is_usable = np.isin(np.arange(len(dataset)), dataset.labeled_indices)
        is_usable &= dataset.weights > 0
        groups = plan.groups
        if plan.site_mode == "held out":
            groups = dataset.site_codes
        fold_scores = []
        fold_labels = []
        for train, test in plan.splits:
            train = train[is_usable[train]]
            # With a single training site, the inner folds fall back to the patient groups.
            inner_groups = groups[train] if np.ptp(groups[train]) else plan.groups[train]
            scores, labels = self._predict_split(features, train, test, inner_groups)
            fold_scores.append(scores)
            fold_labels.append(labels)

        test_indices, folds, order = plan.stack_test_indices()
        scores = np.concatenate(fold_scores)[order]
        labels = np.concatenate(fold_labels)[order]
        if self._fits_logarithms:
            labels = 10**labels
        # Metrics rank multiclass predictions by `probabilities`, and log-probabilities rank alike.
        probabilities = None
        if self.labeled_predictions.found.scores.ndim == 1:
            scores = scores[:, -1]
        elif scores.shape[1] > 1 and labels.ndim == 1:
            probabilities = scores
        predictions = replace(
            self.labeled_predictions.found,
            labels=labels,
            scores=scores,
            probabilities=probabilities,
        )
        relation = None if dataset.relation is None else dataset.relation[test_indices]
        y_true = dataset.y_true[test_indices]
        return LabeledPredictions(
            self.labeled_predictions.kind, y_true, predictions, None, folds, relation
        )

    def _predict_split(
        self, features: Matrix, train: IntArray, test: IntArray, inner_groups: IntArray
    ) -> tuple[FloatArray, AnyArray]:
        """Return the test scores, of shape (n_test, n_outputs), and the predicted labels."""
        dataset = self.dataset
        template = self.labeled_predictions.found
        target_encoder = self.labeled_predictions.kind.baseline_targets
        assert target_encoder is not None
        targets = target_encoder.encode(dataset.y_true[train], template)
        if self._fits_logarithms:
            targets = np.log10(np.maximum(targets, targets[targets > 0].min()))

        rows = Bags(features, np.arange(len(dataset) + 1))
        is_multiclass = targets.shape[1] > 2 and self.labeled_predictions.truth.ndim == 1

        def fit_and_predict(values: FloatArray) -> FloatArray:
            regressor = get_estimator(BAG_MEANS_BASELINE)
            regressor.fit_outputs(
                rows[train], values, dataset.weights[train], inner_groups, is_multiclass
            )
            outputs = regressor.compute_scores(rows)[np.r_[test, train]]
            if is_multiclass:
                outputs = log_softmax(outputs, axis=1)
            # In float32, rounding errors cannot rank examples that have equal features.
            return np.asarray(outputs, np.float32)

        test_count = len(test)
        scores = fit_and_predict(targets)
        if dataset.relation is not None:
            relation = dataset.relation[train]
            for _ in range(_IMPUTATION_ROUND_COUNT):
                imputed = clip_to_censoring_bounds(targets, scores[test_count:], relation)
                scores = fit_and_predict(imputed)
        test_scores, train_scores = np.split(scores, [test_count])
        return test_scores, target_encoder.decode(test_scores, train_scores, targets, template)


def select_comparable_baselines(
    baselines: Mapping[str, Baseline], plan: SplitPlan
) -> dict[str, Baseline]:
    """Return the baselines to beat. The site baseline is uninformative for held-out sites."""
    holds_out_sites = plan.site_mode == "held out"
    return {
        name: baseline
        for name, baseline in baselines.items()
        if not (holds_out_sites and name == SITE_BASELINE)
    }


def select_target_metrics(metrics: Mapping[str, Interval], main: str) -> dict[str, Interval]:
    """Return the metrics `main:TARGET`, by the name of the target."""
    prefix = f"{main}:"
    return {
        name.removeprefix(prefix): interval
        for name, interval in metrics.items()
        if name.startswith(prefix)
    }


def _iter_feature_sets(dataset: ExampleSet, takes_bags: bool) -> Iterator[_FeatureSet]:
    bags = dataset.bags
    if takes_bags:
        means = compute_clipped_bag_means(make_points(bags.X), bags.offsets)
        yield _FeatureSet(BAG_MEANS_BASELINE, "a linear model of the bag means", means)
    if np.ptp(bags.sizes):
        yield _FeatureSet("bag_size", "bag size alone", np.log(bags.sizes)[:, None])
    covariates = make_covariate_table(dataset)
    if not covariates.empty:
        title = "the covariates alone"
        if covariates.shape[1] <= _MAX_COVARIATES_IN_TITLE:
            title = f"{join_words(list(covariates))} alone"
        yield _FeatureSet("covariates", title, pd.get_dummies(covariates).to_numpy(float))
    if dataset.site is not None and len(pd.unique(dataset.site)) > 1:
        yield _FeatureSet(SITE_BASELINE, "the site alone", _encode_sites(dataset))


def _encode_sites(dataset: ExampleSet) -> Matrix:
    """Return a sparse one-hot matrix of shape (n_examples, n_sites)."""
    codes = dataset.site_codes
    one_hot: Matrix = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    return one_hot
