"""One tuned fit, in four stages. Each returns an immutable result.

1. Generate candidates (`generation`): `CandidateSpec`.
2. Score them out of fold (`scoring`): `Candidate`. The search is adaptive, so `search` alternates
   these two stages, and collects the candidates in a `SearchResult`.
3. Select the ensemble (`selection`): `EnsembleSelection`.
4. Calibrate it (`ensemble_calibration`): `EnsembleCalibration`.

`model_builder` then converts these results to the model that the estimator stores.
"""

from dataclasses import replace

from milcore.targets import SupportsNegativeClass
from milcore.tuning import ensemble_calibration, model_builder, selection
from milcore.tuning.bag_candidates import add_bag_level_candidates
from milcore.tuning.estimator_candidates import add_estimator_candidates
from milcore.tuning.inputs import TuningInputs, make_empty_search
from milcore.tuning.label_orientation import resolve_negative_class, select_direction
from milcore.tuning.results import TuningResult
from milcore.tuning.search import (
    add_random_restarts,
    explore_families,
    explore_families_from_outliers,
    refine_best_families,
)
from milcore.tuning.search_result import GeneralSearchResult, PooledSearchResult
from milcore.tuning.two_witness_model import add_two_witness_candidates
from milcore.utils import InputError, Option


def run_tuning(inputs: TuningInputs) -> TuningResult:
    """Search, select and calibrate a model for `inputs`."""
    search = make_empty_search(inputs)
    # If the pooling is prescribed, a bag's score must be that pooling of its instance scores.
    allows_ensemble = all(map(inputs.allows_pooling, inputs.config.pooling_grid))
    if inputs.estimators and (isinstance(search, GeneralSearchResult) or not allows_ensemble):
        raise InputError(
            Option("candidates"),
            " needs an ensemble, but the pooling or the problem prescribes one model of instances; "
            "omit it, or omit ",
            Option("pooling"),
        )
    if isinstance(search, GeneralSearchResult):
        # Without pooled scores, candidates can be neither summed nor calibrated.
        return model_builder.refit_best_candidate(_run_general_search(search), inputs.settings)

    if allows_ensemble and search.scorer.folds.row_folds is None:
        search = add_bag_level_candidates(search, inputs.distinct_sites)
    search = _run_pooled_search(search, inputs)
    if allows_ensemble:
        # They are added last, so that the search and the label encoding do not depend on them.
        search = add_estimator_candidates(search, inputs)
        ensemble_selection = selection.select_ensemble(search)
        calibration = ensemble_calibration.calibrate_ensemble(ensemble_selection)
        return model_builder.build_ensemble(ensemble_selection, calibration)
    ensemble_selection = selection.select_single_candidate(search)
    calibration = ensemble_calibration.calibrate_single_candidate(ensemble_selection)
    return model_builder.build_single_member_model(ensemble_selection, calibration)


def _run_pooled_search(search: PooledSearchResult, inputs: TuningInputs) -> PooledSearchResult:
    """Add the instance-level candidates, and resolve the direction and the label encoding."""
    scorer = search.scorer
    is_reversible = scorer.calibrator.score_count == 1 and scorer.sample.sizes.max() > 1
    is_binary = is_reversible and isinstance(scorer.target, SupportsNegativeClass)
    if is_reversible and not inputs.training.has_fixed_witness_class:
        search = select_direction(explore_families_from_outliers(search, directions=(1, -1)))
    else:
        search = explore_families_from_outliers(search, directions=(1,))
    search = resolve_negative_class(search, inputs)
    search = refine_best_families(search)
    if is_binary and search.direction > 0:
        search = add_two_witness_candidates(search)
    return add_random_restarts(search)


def _run_general_search(search: GeneralSearchResult) -> GeneralSearchResult:
    directions = (1,) if search.scorer.alternative is None else (1, -1)
    search = explore_families(search, directions)
    search = replace(search, direction=search.candidates[0].params.direction)
    return refine_best_families(search)
