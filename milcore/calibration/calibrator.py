"""Fits a slope and the auxiliary weights to out-of-fold scores, under a `ScoreLoss`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from milcore.calibration.score_loss import ScoreLoss
from milcore.core import Sample
from milcore.linalg import FloatArray, IntArray
from milcore.model_selection.inner_folds import InnerFolds
from milcore.optimize import minimize_batch

SLOPE_PENALTY = 0.02  # Keeps the slope of standardized scores finite if the classes are separable.
MIN_SCORE_STD = 1e-4  # Scores that vary less are constant up to rounding error.
COVARIATE_PENALTIES = (1.0, 10.0, 100.0)  # One is selected by the out-of-fold loss.
MAX_ITERATIONS = 60
TOLERANCE = 1e-4
NULL_MODEL_TOLERANCE = 1e-7  # Tighter, since the residuals are computed from the null model.


class Calibration(NamedTuple):
    """The calibration of a batch of models.

    Attributes:
        slopes: Shape (n_scores, n_models). Non-negative factors of the scores.
        auxiliary_weights: Shape (n_auxiliary, n_models).
        losses: Shape (n_samples, n_models). Multiplied by the sample weights.
    """

    slopes: FloatArray
    auxiliary_weights: FloatArray
    losses: FloatArray


class Residuals(NamedTuple):
    """The working residuals of the null model: one Newton step of the loss in each score.

    Attributes:
        values: Shape (n_samples, n_scores).
        weights: Shape (n_samples, n_scores). The sample weight, or 0 where the target is
            uninformative.
    """

    values: FloatArray
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class Calibrator:
    """Calibrates scores of shape (n_samples, n_scores, n_models).

    Attributes:
        sample_weights: Shape (n_samples,).
        auxiliary_penalties: Float or array of shape (n_columns,). The L2 penalty on each column of
            auxiliary weights.
    """

    loss: ScoreLoss
    sample_weights: FloatArray
    auxiliary_penalties: FloatArray | float = 1.0

    @property
    def score_count(self) -> int:
        """The number of scores per example."""
        return len(self.loss.auxiliary_scales)

    @property
    def null_scores(self) -> FloatArray:
        """The scores of the null model, which ignores the instances."""
        return np.zeros((len(self.sample_weights), self.score_count, 1))

    @cached_property
    def null_auxiliary_weights(self) -> FloatArray:
        """The auxiliary weights of the null model; shape (n_auxiliary, 1)."""
        initial_params = np.zeros((self.score_count + self.loss.auxiliary_scales.size, 1))
        params = self._minimize_risk(
            self.null_scores, self.sample_weights[:, None], initial_params, NULL_MODEL_TOLERANCE
        )
        return params[self.score_count :]

    @cached_property
    def residuals(self) -> Residuals:
        """The residuals of the null model. A `MulticlassLoss` gives its one-vs-rest residuals."""
        null_model = (self.null_scores, self.null_auxiliary_weights)
        unit_weights = np.ones((len(self.sample_weights), 1))
        risk = ScoreLoss.compute_risk(self.loss, *null_model, unit_weights)
        gradient = risk.score_gradient[:, :, 0]
        curvatures = self.loss.compute_curvatures(*null_model)[:, :, 0]
        # A missing target is uninformative, as is a censoring bound that the null model satisfies.
        is_informative = (curvatures > 0) | (gradient != 0)
        # The mean curvature is used, since one near 0 would make a bag's step arbitrarily large.
        mean_curvature = curvatures.sum(axis=0) / np.maximum(1, is_informative.sum(axis=0))
        steps = -gradient / np.where(mean_curvature > 0, mean_curvature, 1)
        return Residuals(steps, is_informative * self.sample_weights[:, None])

    def fit(
        self, scores: FloatArray, fit_slopes: bool = True, train_weights: FloatArray | None = None
    ) -> Calibration:
        """Calibrate each model's scores.

        Args:
            scores: Shape (n_samples, n_scores, n_models).
            fit_slopes: If False, every slope is 1.
            train_weights: Shape (n_samples, n_models). The multiplicity of each example in each
                model's fit. The default is 1.
        """
        score_count, model_count = scores.shape[1:]
        stds = scores.std(axis=0) if fit_slopes else np.ones((score_count, model_count))
        stds[stds <= MIN_SCORE_STD] = np.inf
        standardized_scores = (scores / stds).astype(np.float32)
        initial_params = np.vstack([np.ones((score_count, 1)), self.null_auxiliary_weights])
        weights = self.sample_weights[:, None]
        multiplicities = np.ones(model_count) if train_weights is None else train_weights
        params = self._minimize_risk(
            standardized_scores,
            weights * multiplicities,
            np.tile(initial_params, model_count),
            TOLERANCE,
            fit_slopes,
        )
        slopes = params[:score_count] ** 2
        auxiliary_weights = params[score_count:]
        losses = self.loss.compute_losses(slopes * standardized_scores, auxiliary_weights) * weights
        return Calibration(slopes / stds, auxiliary_weights, losses)

    def to_weight_columns(self, auxiliary_weights: FloatArray) -> FloatArray:
        """Convert one model's auxiliary weights to the last columns of W."""
        scales = self.loss.auxiliary_scales
        return np.asarray(auxiliary_weights.reshape(scales.shape) * scales)

    def _minimize_risk(
        self,
        scores: FloatArray,
        weights: FloatArray,
        initial_params: FloatArray,
        tol: float,
        fit_slopes: bool = True,
    ) -> FloatArray:
        """Return the optimal parameters; shape (n_scores + n_auxiliary, n_models).

        The first n_scores rows are the square roots of the slopes, which keeps those non-negative.
        """
        score_count = self.score_count
        penalties = (self.auxiliary_penalties * self.loss.auxiliary_scales**2).reshape(-1, 1)

        def compute_objective(
            params: FloatArray, model_indices: IntArray
        ) -> tuple[FloatArray, FloatArray]:
            roots = params.T[:score_count]
            auxiliary_weights = params.T[score_count:]
            model_scores = scores[:, :, model_indices]
            risk = self.loss.compute_risk(
                roots**2 * model_scores, auxiliary_weights, weights[:, model_indices]
            )
            slope_gradient = np.sum(risk.score_gradient * model_scores, axis=0)
            root_gradient = 2 * roots * (slope_gradient + SLOPE_PENALTY * roots**2)
            if not fit_slopes:
                root_gradient = 0 * root_gradient
            auxiliary_gradient = risk.auxiliary_gradient + penalties * auxiliary_weights
            slope_penalty = SLOPE_PENALTY * np.sum(roots**4, axis=0)
            penalty = slope_penalty + np.sum(penalties * auxiliary_weights**2, axis=0)
            return risk.value + penalty / 2, np.vstack([root_gradient, auxiliary_gradient]).T

        return minimize_batch(compute_objective, initial_params.T, tol, MAX_ITERATIONS).x.T


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldCalibrator(Calibrator):
    """A calibrator that cross-validates the covariate weights, on the folds of the scores."""

    folds: InnerFolds
    covariates: FloatArray | None

    @classmethod
    def from_sample(cls, loss: ScoreLoss, sample: Sample, folds: InnerFolds) -> "FoldCalibrator":
        """Return the calibrator whose covariate penalty has the lowest out-of-fold null loss."""
        calibrator = cls(loss, sample.weights, folds=folds, covariates=sample.covariates)
        if sample.covariates is None:
            return calibrator
        is_covariate = np.arange(loss.auxiliary_scales.shape[1]) < sample.n_covariates
        candidates = [
            replace(calibrator, auxiliary_penalties=np.where(is_covariate, penalty, 1))
            for penalty in COVARIATE_PENALTIES
        ]
        return min(
            candidates,
            key=lambda candidate: candidate.fit_out_of_fold(candidate.null_scores).losses.sum(),
        )

    def fit_out_of_fold(self, scores: FloatArray) -> Calibration:
        """Calibrate `scores`, with each bag's loss under covariate weights fitted without it."""
        if self.covariates is None:
            return self.fit(scores)
        slopes, auxiliary_weights, losses = self._fit_each_fold(scores)
        losses = self.folds.select_out_of_fold(losses.swapaxes(1, 2))
        return Calibration(slopes.mean(axis=2), auxiliary_weights.mean(axis=2), losses)

    def compute_covariate_scores(self, scores: FloatArray) -> FloatArray:
        """Return the out-of-fold covariate term of the calibrated `scores`, in their shape."""
        if self.covariates is None:
            return np.zeros_like(scores)
        scales = self.loss.auxiliary_scales
        fold_weights = self._fit_each_fold(scores).auxiliary_weights
        fold_weights = fold_weights.reshape(*scales.shape, *fold_weights.shape[1:])
        coefficients = (fold_weights * scales[:, :, None, None])[:, : self.covariates.shape[1]]
        operands = (self.covariates, coefficients, self.folds.test_weights)
        return np.asarray(np.einsum("nc,kcbf,nf->nkb", *operands, optimize=True))

    def _fit_each_fold(self, scores: FloatArray) -> Calibration:
        """Return a calibration whose arrays have an additional last axis of length n_folds."""
        model_count = scores.shape[2]
        fold_count = len(self.folds)
        calibration = self.fit(
            np.repeat(scores, fold_count, axis=2),
            train_weights=np.tile(self.folds.train_weights, model_count),
        )
        return Calibration(*(array.reshape(-1, model_count, fold_count) for array in calibration))
