"""Candidates from `candidates=`: any estimators of bags, scored on the inner folds."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator, clone

from milcore.core import LabelKind, Target, get_estimator
from milcore.data import Bags, as_label_array, encode_targets
from milcore.estimators.composition import check_estimator_interface, get_final_estimator
from milcore.estimators.fitting import fit_estimator
from milcore.linalg import AnyArray, FloatArray, IntArray, Matrix, SparseMatrix
from milcore.persistence import stored_as
from milcore.preprocessing.feature_maps import INPUT_MAP
from milcore.preprocessing.feature_transforms import RAW_INPUT, FeatureTransform
from milcore.tuning.candidates import BagStatistic, Hyperparameters, ModelFamily, OutOfFoldFit
from milcore.tuning.ensemble import make_identity_member
from milcore.tuning.inputs import TuningInputs
from milcore.tuning.search_result import PooledSearchResult
from milcore.utils import InputError, Option

MIN_PROBABILITY = 1e-3  # Bounds the log-odds of an estimator that predicts 0 or 1.


@stored_as("EstimatorScores")
@dataclass(frozen=True, eq=False)
class EstimatorScores(FeatureTransform):
    """Aggregates each bag to `compute_outputs(bag) @ matrix + offset`.

    Attributes:
        classes: Shape (n_outputs,). None if the target has no classes, which gives one output.
        matrix: Shape (n_outputs, n_scores).
        offset: Shape (n_scores,).
        is_ordinal: If True, the outputs are probabilities and not log-odds.
    """

    estimator: BaseEstimator
    classes: AnyArray | None
    matrix: FloatArray
    offset: FloatArray
    is_ordinal: bool

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> FloatArray:
        assert averaging is not None
        return self.score_bags(Bags(rows, averaging.indptr))

    def score_bags(self, bags: Bags) -> FloatArray:
        """Return the scores of `bags`; shape (n_bags, n_scores)."""
        return np.asarray(self.compute_outputs(bags) @ self.matrix + self.offset)

    def compute_outputs(self, bags: Bags) -> FloatArray:
        """Return the prediction, or one value per class; shape (n_bags, n_outputs)."""
        estimator = self.estimator
        if self.classes is None:
            return np.asarray(estimator.predict(bags), float).reshape(len(bags), 1)
        if hasattr(estimator, "predict_proba"):
            values = estimator.predict_proba(bags) @ self._match_classes(estimator.classes_)
        elif hasattr(estimator, "decision_function") and not self.is_ordinal:
            margins = np.reshape(estimator.decision_function(bags), (len(bags), -1))
            if margins.shape[1] == 1:
                margins = margins * [-1, 1]
            return np.asarray(margins @ self._match_classes(estimator.classes_))
        else:
            values = self._match_classes(estimator.predict(bags))
        if self.is_ordinal:
            return np.asarray(values)
        return np.asarray(logit(values.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)))

    def _match_classes(self, labels: AnyArray) -> FloatArray:
        """Return the one-hot encoding of `labels`. A fold's estimator may lack a class."""
        return np.asarray(np.asarray(labels)[:, None] == self.classes, float)


def resolve_candidates(candidates: object, target: LabelKind) -> dict[str, BaseEstimator]:
    """Return an unfitted estimator for each entry of `candidates`, under a unique name."""
    if candidates is None:
        return {}
    if not isinstance(candidates, list | tuple):
        raise InputError(
            Option("candidates"),
            f" must be a list of names or estimators, such as ['extra_trees'], got {candidates!r}",
        )
    estimators: dict[str, BaseEstimator] = {}
    for index, candidate in enumerate(candidates):
        is_name = isinstance(candidate, str)
        estimator = get_estimator(candidate) if is_name else candidate
        check_estimator_interface(estimator, f"candidates[{index}]")
        estimator = clone(estimator)
        final_estimator = get_final_estimator(estimator)
        target_type = _get_target_type(target)
        if "target_type" in final_estimator.get_params(deep=False):
            final_estimator.set_params(target_type=target_type)
        name = candidate if is_name else type(final_estimator).__name__
        estimators[f"{name} ({index + 1})" if name in estimators else name] = estimator
    return estimators


def add_estimator_candidates(
    search: PooledSearchResult, inputs: TuningInputs
) -> PooledSearchResult:
    """Return `search` with a candidate for each of `inputs.estimators`.

    An estimator is refitted to all bags only if it enters the ensemble.
    """
    if not inputs.estimators:
        return search
    trainer = _CandidateTrainer(search, inputs)
    fits = []
    for name, estimator in inputs.estimators.items():
        search.report_progress(f"fitting {name}")
        scores = trainer.predict_out_of_fold(estimator)
        if not np.isfinite(scores).all():
            raise InputError(f"the candidate {name} predicted NaN or infinity; check its training")
        mean_scores = np.average(scores, axis=0, weights=search.scorer.sample.weights)
        transform_name = f"estimator {name}"
        search.cache.defer_transform(
            transform_name, partial(trainer.fit_all_bags, estimator, -mean_scores)
        )
        family = ModelFamily(INPUT_MAP, name, name, bag_statistic=BagStatistic.INSTANCES)
        member = make_identity_member(transform_name, scores.shape[1])
        fits.append(OutOfFoldFit(family, Hyperparameters(C=1.0), member, scores - mean_scores))
    return search.with_candidates(search.scorer.calibrate_fits(fits))


def _get_target_type(target: LabelKind) -> str:
    if target.is_time_to_event:
        return str(Target.SURVIVAL)
    if target.is_ordinal:
        return str(Target.GRADE)
    if target.is_single_label:
        return str(Target.CLASS)
    if target.is_continuous and not target.is_multioutput:
        return str(Target.NUMBER)
    raise InputError(
        Option("candidates"),
        " needs one class, number, grade or survival time per bag, but y has the target type "
        f"{str(target.name)!r}; omit it, or fit each target separately",
    )


class _CandidateTrainer:
    """Fits estimators to subsets of the bags, and maps their outputs to the search's scores."""

    def __init__(self, search: PooledSearchResult, inputs: TuningInputs) -> None:
        target = search.scorer.target
        raw_targets = inputs.training.raw_targets
        residuals = search.scorer.calibrator.residuals.values
        bags = inputs.bags
        # The ensemble adds the covariates, and passes only the features at prediction time.
        self._bags = Bags(bags.X, bags.offsets, marks=bags.marks)
        self._folds = search.scorer.folds
        self._sites = inputs.distinct_sites
        self._weights = raw_targets.weights[inputs.bag_indices]
        self._is_ordinal = target.is_ordinal
        self._classes: AnyArray | None = None

        labels = raw_targets.y[inputs.bag_indices]
        self._y: AnyArray | pd.Categorical = labels
        if target.is_time_to_event:
            risks = encode_targets(labels, Target.SURVIVAL).to_regression_targets()
            self._matrix = np.sign(risks.T @ residuals)
        elif target.is_continuous:
            # The residuals reflect a log transform, censoring bounds and the covariates.
            self._y = residuals[:, 0]
            self._matrix = np.eye(1)
        else:
            self._set_class_labels(search, as_label_array(labels.tolist()))

    def predict_out_of_fold(self, estimator: BaseEstimator) -> FloatArray:
        """Return the (n_bags, n_scores) scores of clones that are fitted in the inner folds."""
        scores = np.zeros((len(self._bags), self._matrix.shape[1]))
        folds = self._folds
        for train_counts, test_weights in zip(
            folds.train_weights.T, folds.test_weights.T, strict=True
        ):
            train_indices = np.repeat(np.arange(len(scores)), train_counts.astype(int))
            test_indices = np.flatnonzero(test_weights)
            model = self._fit(estimator, self._bags[train_indices], train_indices)
            fold_scores = model.score_bags(self._bags[test_indices])
            scores[test_indices] += test_weights[test_indices, None] * fold_scores
        return scores

    def fit_all_bags(self, estimator: BaseEstimator, offset: FloatArray) -> EstimatorScores:
        """Return the model of all bags, with the (n_scores,) `offset` added to its scores."""
        model = self._fit(estimator, self._bags, np.arange(len(self._bags)))
        return replace(model, offset=offset)

    def _set_class_labels(self, search: PooledSearchResult, labels: AnyArray) -> None:
        scorer = search.scorer
        codes = scorer.target.get_class_codes(scorer.sample.y)
        assert codes is not None
        first_indices = np.unique(codes, return_index=True)[1]
        self._classes = labels[first_indices]
        class_residuals = pd.DataFrame(scorer.calibrator.residuals.values).groupby(codes).mean()
        if self._is_ordinal:
            self._y = pd.Categorical(labels, self._classes, ordered=True)
            self._matrix = class_residuals.to_numpy()
        else:
            # A class's own score is the one whose residual is highest for that class.
            self._y = labels
            self._matrix = np.asarray(class_residuals == class_residuals.max(), float)

    def _fit(self, estimator: BaseEstimator, bags: Bags, indices: IntArray) -> EstimatorScores:
        fit_params: dict[str, object] = {"groups": self._folds.groups[indices]}
        fit_params["store_summary"] = False
        if self._sites is not None:
            fit_params["site"] = self._sites[indices]
        if np.ptp(self._weights) > 0:
            fit_params["sample_weight"] = self._weights[indices]
        fitted_estimator = fit_estimator(clone(estimator), bags, self._y[indices], fit_params)
        offset = np.zeros(self._matrix.shape[1])
        return EstimatorScores(
            RAW_INPUT, fitted_estimator, self._classes, self._matrix, offset, self._is_ordinal
        )
