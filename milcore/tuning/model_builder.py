"""Converts the results of the tuning stages to the model that an estimator stores."""

from dataclasses import replace

import numpy as np

from milcore.core import Settings, Variant, solve
from milcore.estimators.diagnostics import warn_if_unconverged
from milcore.tuning import summary
from milcore.tuning.ensemble import Ensemble, compute_bag_scores, select_transforms
from milcore.tuning.ensemble_calibration import EnsembleCalibration, compute_test_scores
from milcore.tuning.instance_scoring import fit_instance_model
from milcore.tuning.results import CandidateRow, TuningResult
from milcore.tuning.search_result import GeneralSearchResult
from milcore.tuning.selection import EnsembleSelection, compute_score_scales
from milcore.tuning.single_model import SingleModel


def build_ensemble(selection: EnsembleSelection, calibration: EnsembleCalibration) -> TuningResult:
    """Return the calibrated sum of the selected candidates, with a model of instance scores."""
    search = selection.search
    transforms = search.cache.transforms
    members = [
        candidate.member.absorb_affine_transforms(transforms) for candidate in selection.weights
    ]
    member_weights = [
        candidate.params.direction * weight * compute_score_scales(candidate, search.config)
        for candidate, weight in selection.weights.items()
    ]
    # There is an activation only with a single score, so stacking can be applied after it.
    score_matrix = calibration.slopes[:, None] * calibration.stacking_matrix
    h = calibration.h.copy()
    h[:, : len(score_matrix)] = score_matrix

    output_matrix = score_matrix if search.scorer.target.is_multioutput else None
    instance_model = fit_instance_model(search, h[:, -1], output_matrix)
    instance_members = [
        member.absorb_affine_transforms(transforms) for member in instance_model.members
    ]
    model = Ensemble(
        transforms=select_transforms(transforms, members + instance_members),
        members=members,
        member_weights=np.array(member_weights),
        instance_members=instance_members,
        instance_member_weights=instance_model.weights,
        h=h,
        direction=search.direction,
        activation=calibration.activation,
    )
    return _make_result(model, selection, calibration, summary.describe_ensemble(selection))


def build_single_member_model(
    selection: EnsembleSelection, calibration: EnsembleCalibration
) -> TuningResult:
    """Return the best candidate alone, so that a bag's score is its pooled instance scores."""
    search = selection.search
    transforms = search.cache.transforms
    best = selection.top_candidates[0]
    member = best.member.absorb_affine_transforms(transforms).average_folds()
    scores = compute_bag_scores(transforms, [member], search.cache.training_bags.bags)[0]
    mean_scores = np.average(scores, axis=0, weights=search.scorer.sample.weights)
    members = [replace(member, bias=member.bias - mean_scores)]
    scales = compute_score_scales(best, search.config)
    weights = np.array([search.direction * scales * calibration.slopes])
    model = Ensemble(
        transforms=select_transforms(transforms, members),
        members=members,
        member_weights=weights,
        instance_members=members,
        instance_member_weights=weights,
        h=calibration.h,
        direction=search.direction,
    )
    return _make_result(model, selection, calibration, summary.describe_fixed_pooling(best))


def refit_best_candidate(search: GeneralSearchResult, settings: Settings) -> TuningResult:
    """Return the best candidate, refitted to all bags with `settings`."""
    best = search.candidates[0]
    scorer = search.scorer.get_scorer(best.params.direction)
    reduction = scorer.reduction
    feature_map = best.family.feature_map
    sample = scorer.make_sample(search.compute_features(feature_map))
    problem = Variant(best.params.C, sample.weights).apply_to_problem(reduction.alpha(sample))
    solution = solve(problem, scorer.solver, settings)
    warn_if_unconverged(solution, settings.tol)
    model = SingleModel(search.cache.fit_chain(feature_map), reduction.beta(solution.W))
    rows = tuple(
        CandidateRow(candidate, candidate.test_score, float(candidate is best))
        for candidate in search.candidates
    )
    return TuningResult(model, scorer.target, rows, best.test_score, summary.describe_refit(best))


def _make_result(
    model: Ensemble,
    selection: EnsembleSelection,
    calibration: EnsembleCalibration,
    description: str,
) -> TuningResult:
    scorer = selection.search.scorer
    candidates = list(dict.fromkeys([*selection.top_candidates, *selection.search.candidates]))
    test_scores = compute_test_scores(scorer, candidates)
    rows = tuple(
        CandidateRow(candidate, test_score, selection.weights.get(candidate, 0.0))
        for candidate, test_score in zip(candidates, test_scores, strict=True)
    )
    if not calibration.is_significant:
        description = summary.NO_SIGNAL_TEXT
    return TuningResult(model, scorer.target, rows, calibration.test_score, description)
