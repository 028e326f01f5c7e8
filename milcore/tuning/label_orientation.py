"""Infers from the candidates which class has witnesses, and re-encodes the labels to match."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from milcore.calibration.calibrator import FoldCalibrator
from milcore.calibration.score_loss import ScoreLoss
from milcore.core import LabelKind
from milcore.metrics import compute_auc
from milcore.targets import SupportsNegativeClass
from milcore.tuning.candidates import OutOfFoldFit
from milcore.tuning.inputs import TuningInputs
from milcore.tuning.search_result import PooledSearchResult, sort_by_loss


def select_direction(search: PooledSearchResult) -> PooledSearchResult:
    """Return `search` with the direction whose best instance-level candidate is better."""
    # If the label names imply a direction, only significant evidence overrides it.
    is_ambiguous = search.scorer.target.get_alternative_encoding() is not None
    threshold = 0 if is_ambiguous else search.config.significance_z_score
    best_forward = search.get_best_instance_candidate(direction=1)
    best_reversed = search.get_best_instance_candidate(direction=-1)
    direction = -1 if best_forward.compute_z_score(best_reversed) > threshold else 1
    return replace(search, direction=direction)


def resolve_negative_class(search: PooledSearchResult, inputs: TuningInputs) -> PooledSearchResult:
    """Encode the class without witnesses as the negative class, if the target has classes.

    For two classes, this turns direction -1 into 1. For more, it detects a background class.
    """
    scorer = search.scorer
    target = scorer.target
    if not isinstance(target, SupportsNegativeClass):
        return search
    if target.negative_index is not None:
        if search.direction > 0:
            return search
        swapped_target = target.with_negative_class(1 - target.negative_index)
        return replace(_reencode(search, inputs, swapped_target, _swap_classes), direction=1)
    if scorer.calibrator.score_count == 1 or not scorer.reduction.takes_background:
        return search
    background_index = _find_background_class(search)
    if background_index is None:
        return search
    background_target = target.with_negative_class(background_index)
    return _reencode(search, inputs, background_target, partial(_drop_score, background_index))


def _find_background_class(search: PooledSearchResult) -> int | None:
    """Return the class that low scores of the others predict much better than its score does."""
    config = search.config
    sample = search.scorer.sample
    best = search.get_best_instance_candidate(direction=1)
    log_odds = best.slopes * best.scores
    improvements = np.zeros(sample.y.shape[1])
    for index, y_true in enumerate(sample.y.T):
        absence_scores = -np.delete(log_odds, index, axis=1).max(axis=1)
        absence_gain = compute_auc(y_true, absence_scores, sample.weights) - 0.5
        presence_gain = compute_auc(y_true, log_odds[:, index], sample.weights) - 0.5
        standard_error = 1 / np.sqrt(12 * max(1, y_true.sum()))  # Of an AUC near 0.5.
        improvement = absence_gain - presence_gain
        is_significant = improvement > config.significance_z_score * standard_error
        if is_significant and presence_gain < config.background_auc_fraction * absence_gain:
            improvements[index] = improvement
    return int(improvements.argmax()) if improvements.max() > 0 else None


def _reencode(
    search: PooledSearchResult,
    inputs: TuningInputs,
    target: LabelKind,
    convert_fit: Callable[[OutOfFoldFit], OutOfFoldFit],
) -> PooledSearchResult:
    """Return `search` in the encoding `target`, with each candidate converted and recalibrated."""
    sample = inputs.make_sample(target)
    loss = ScoreLoss.from_reduction(search.scorer.reduction, sample)
    assert loss is not None  # The same classes had one in the previous encoding.
    calibrator = FoldCalibrator.from_sample(loss, sample, search.scorer.folds)
    scorer = replace(search.scorer, target=target, sample=sample, calibrator=calibrator)
    converted_candidates = scorer.calibrate_fits(
        [convert_fit(candidate.to_fit()) for candidate in search.candidates]
    )
    search = search.with_replacements(
        dict(zip(search.candidates, converted_candidates, strict=True))
    )
    return replace(search, scorer=scorer, candidates=tuple(sort_by_loss(converted_candidates)))


def _swap_classes(fit: OutOfFoldFit) -> OutOfFoldFit:
    """Return the equivalent fit for the opposite encoding of two classes."""
    if fit.family.is_bag_level:
        return replace(fit, member=fit.member.mix_scores(-np.eye(1)), scores=-fit.scores)
    params = fit.params._replace(direction=-fit.params.direction)
    return replace(fit, params=params, scores=-fit.scores)


def _drop_score(index: int, fit: OutOfFoldFit) -> OutOfFoldFit:
    """Return the fit without the score of the class at `index`."""
    projection = np.delete(np.eye(fit.scores.shape[1]), index, axis=0)
    scores = np.delete(fit.scores, index, axis=1)
    return replace(fit, member=fit.member.mix_scores(projection), scores=scores)
