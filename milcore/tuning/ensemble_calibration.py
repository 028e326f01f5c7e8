"""Stage 4: calibrate the ensemble's out-of-fold scores, with a correction for selection bias."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from milcore.calibration.calibrator import FoldCalibrator
from milcore.calibration.score_loss import INTERCEPT_SCALING, MulticlassLoss
from milcore.core import LOGISTIC
from milcore.linalg import FloatArray
from milcore.tuning.candidates import PooledCandidate
from milcore.tuning.config import SearchConfig
from milcore.tuning.ensemble import LeakySoftplus, make_score_sample
from milcore.tuning.multioutput_stacking import fit_stacking_matrix
from milcore.tuning.scoring import PooledScorer
from milcore.tuning.selection import EnsembleSelection


@dataclass(frozen=True, eq=False)
class EnsembleCalibration:
    """The result of stage 4.

    The summed scores go through `stacking_matrix`, `activation`, `slopes` and `h`, in that order.

    Attributes:
        stacking_matrix: Shape (n_scores, n_scores). The identity, unless the target has several
            outputs.
        slopes: Shape (n_scores,).
        h: The reduction's hypothesis on one row of calibrated scores, with the auxiliary weights.
        test_score: The reduction's `accuracy` of the out-of-fold predictions.
        is_significant: Whether the scores are significantly better than chance.
    """

    stacking_matrix: FloatArray
    activation: LeakySoftplus | None
    slopes: FloatArray
    h: FloatArray
    test_score: float
    is_significant: bool


def calibrate_ensemble(selection: EnsembleSelection) -> EnsembleCalibration:
    """Stack the outputs, select an activation, and calibrate the result."""
    search = selection.search
    config = search.config
    calibrator = _make_final_calibrator(search.scorer)
    scores = selection.compute_scores()
    stacking_matrix: FloatArray = np.eye(calibrator.score_count)
    if search.scorer.target.is_multioutput:
        stacking_matrix = fit_stacking_matrix(scores, calibrator.residuals, config)
    scores = scores @ stacking_matrix.T
    activation = _select_activation(calibrator, scores, search.direction, config)
    if activation is not None:
        scores = activation(scores)

    # The selection bias grows with the weight of the candidates that the search selected.
    selected_weight = 1 - sum(selection.weights.get(baseline, 0) for baseline in search.baselines)
    selection_bias = config.selection_chi2_threshold - config.baseline_chi2_threshold
    chi2_threshold = config.baseline_chi2_threshold + selected_weight * selection_bias
    calibration = _calibrate_scores(search.scorer, calibrator, scores, chi2_threshold)
    return replace(calibration, stacking_matrix=stacking_matrix, activation=activation)


def calibrate_single_candidate(selection: EnsembleSelection) -> EnsembleCalibration:
    """Calibrate without stacking or activation, so that bag scores stay pooled instance scores."""
    scorer = selection.search.scorer
    calibrator = _make_final_calibrator(scorer)
    chi2_threshold = scorer.config.selection_chi2_threshold
    return _calibrate_scores(scorer, calibrator, selection.compute_scores(), chi2_threshold)


def compute_test_scores(scorer: PooledScorer, candidates: Sequence[PooledCandidate]) -> list[float]:
    """Return the reduction's `accuracy` of each candidate's out-of-fold predictions."""
    raw_scores = np.dstack([candidate.scores for candidate in candidates])
    covariate_scores = scorer.calibrator.compute_covariate_scores(raw_scores)
    test_scores = []
    for index, candidate in enumerate(candidates):
        scores = candidate.slopes * candidate.scores + covariate_scores[:, :, index]
        h = _make_hypothesis(scorer, candidate.auxiliary_weights)
        test_scores.append(_compute_test_score(scorer, scores, h))
    return test_scores


def _make_final_calibrator(scorer: PooledScorer) -> FoldCalibrator:
    """Return the scorer's calibrator, with a joint loss if its classes are exclusive."""
    calibrator = scorer.calibrator
    sample = scorer.sample
    is_multiclass = sample.exclusive and calibrator.score_count > 1
    has_only_covariate_columns = scorer.reduction.n_side(sample) == sample.n_covariates
    if is_multiclass and has_only_covariate_columns and scorer.reduction.loss == LOGISTIC:
        return replace(calibrator, loss=MulticlassLoss.from_one_vs_rest(calibrator.loss, sample))
    return calibrator


def _select_activation(
    calibrator: FoldCalibrator, scores: FloatArray, direction: int, config: SearchConfig
) -> LeakySoftplus | None:
    """Return the activation that significantly improves a single score, if there is one."""
    std = float(scores.std())
    if calibrator.score_count > 1 or std == 0:
        return None
    width = direction * config.activation_width * std
    knees = direction * np.quantile(direction * scores, config.activation_knee_quantiles)
    activations = [LeakySoftplus(knee, width, config.activation_leak) for knee in knees.tolist()]
    activated_scores = [activation(scores) for activation in activations]
    losses = calibrator.fit(np.dstack([*activated_scores, scores])).losses
    chi2_gains = 2 * (losses[:, -1].sum() - losses[:, :-1].sum(axis=0))
    if chi2_gains.max() > config.activation_chi2_threshold:
        return activations[int(chi2_gains.argmax())]
    return None


def _calibrate_scores(
    scorer: PooledScorer, calibrator: FoldCalibrator, scores: FloatArray, chi2_threshold: float
) -> EnsembleCalibration:
    """Calibrate `scores`, and shrink the slopes by the gain expected from selection bias."""
    config = scorer.config
    calibration = calibrator.fit(np.dstack([scores, 0 * scores]))
    gains = calibration.losses[:, 1] - calibration.losses[:, 0]
    # The smaller of two chi-square statistics: the likelihood ratio's, and one that is valid for a
    # loss of any scale. In both, a group counts as one observation.
    group_gains = np.bincount(scorer.folds.groups, gains)
    likelihood_ratio_chi2 = 2 * gains.sum() * np.count_nonzero(group_gains) / len(gains)
    scale_free_chi2 = 4 * gains.sum() ** 2 / (group_gains @ group_gains + 1e-30)
    chi2 = min(likelihood_ratio_chi2, scale_free_chi2)
    null_chi2 = chi2_threshold + calibrator.score_count
    shrinkage = max(config.min_slope_fraction, 1 - (null_chi2 / max(chi2, null_chi2)) ** 2)
    slopes = calibration.slopes[:, 0] * shrinkage

    scaled_scores = (slopes * scores)[:, :, None]
    auxiliary_weights = calibrator.fit(scaled_scores, fit_slopes=False).auxiliary_weights[:, 0]
    h = _make_hypothesis(scorer, auxiliary_weights)
    total_scores = scaled_scores + calibrator.compute_covariate_scores(scaled_scores)
    return EnsembleCalibration(
        stacking_matrix=np.eye(calibrator.score_count),
        activation=None,
        slopes=slopes,
        h=h,
        test_score=_compute_test_score(scorer, total_scores[:, :, 0], h),
        is_significant=bool(chi2 > config.significance_chi2_factor * null_chi2),
    )


def _make_hypothesis(scorer: PooledScorer, auxiliary_weights: FloatArray) -> FloatArray:
    """Return the hypothesis that adds the auxiliary terms to one row of scores per bag."""
    calibrator = scorer.calibrator
    auxiliary_columns = calibrator.to_weight_columns(auxiliary_weights)
    h = scorer.reduction.beta(np.column_stack([np.eye(calibrator.score_count), auxiliary_columns]))
    return np.column_stack([h[:, :-1], INTERCEPT_SCALING * h[:, -1]])


def _compute_test_score(scorer: PooledScorer, scores: FloatArray, h: FloatArray) -> float:
    """Return the reduction's `accuracy` for calibrated `scores` that include the covariate term."""
    sample = make_score_sample(scorer.sample, scores)
    if sample.covariates is not None:
        sample = replace(sample, covariates=0 * sample.covariates)
    predictions = scorer.target.decoder.predict_codes(scorer.reduction, sample, h)
    return scorer.reduction.accuracy(sample, predictions)
