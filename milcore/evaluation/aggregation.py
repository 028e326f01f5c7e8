"""Aggregate the predictions of the folds into an `Evaluation`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from milcore.calibration import fit_platt_scaling
from milcore.core import LabeledPredictions
from milcore.estimators.composition import call_nested_method
from milcore.evaluation.baselines import (
    SITE_BASELINE,
    Baseline,
    BaselineEvaluator,
    select_comparable_baselines,
)
from milcore.evaluation.by_target import compute_target_results
from milcore.evaluation.classification import (
    compute_class_curves,
    compute_decisions,
    get_positive_class,
)
from milcore.evaluation.cohorts import summarize_cohort
from milcore.evaluation.instance_auc import compute_instance_auc
from milcore.evaluation.intervals import (
    PooledMetrics,
    SubsetMetrics,
    compute_pooled_metrics,
    compute_subset_metrics,
)
from milcore.evaluation.out_of_fold import FoldResult, stack_fold_predictions
from milcore.evaluation.results import Evaluation
from milcore.evaluation.split_plan import SplitPlan
from milcore.evaluation.survival import compute_survival_results
from milcore.evaluation.training_record import get_training_record
from milcore.inference import (
    BagModel,
    ExampleSet,
    ModelAdapter,
    get_calibration_scores,
    log_odds_to_probabilities,
    make_labeled_predictions,
    predict_survival_columns,
)
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.metrics import Jackknife
from milcore.model_selection import encode_groups
from milcore.utils import InputError, Option


def build_evaluation(
    dataset: ExampleSet,
    plan: SplitPlan,
    folds: Sequence[FoldResult],
    *,
    pos_label: object,
    label_names: Sequence[str] | None,
    times: Sequence[float],
    seed: int,
    baseline_folds: Mapping[str, Sequence[FoldResult]] | None = None,
) -> Evaluation:
    """Compute all statistics and baselines from the test predictions of `folds`.

    `baseline_folds` has the results of further baselines on the same splits, by name.
    """
    models = [fold.model for fold in folds]
    is_cross_validated = len(folds) > 1
    dataset_indices, model_indices, _ = plan.stack_test_indices()
    test_indices, example_indices = np.unique(dataset_indices, return_inverse=True)
    examples = dataset.select(test_indices)
    groups = encode_groups(plan.groups[test_indices], len(test_indices))

    labeled_predictions = _pool_predictions(dataset, plan, folds, pos_label)
    labeled_predictions = replace(
        labeled_predictions, found=labeled_predictions.found.with_column_names(label_names)
    )
    jackknife = _make_jackknife(labeled_predictions, examples, example_indices, groups, plan)
    pooled = compute_pooled_metrics(labeled_predictions, jackknife, is_cross_validated)
    estimator = pooled.estimator
    baselines, site_alone = _evaluate_baselines(
        dataset, plan, labeled_predictions, pooled, models[0]
    )
    positive = get_positive_class(labeled_predictions)
    for name, results in (baseline_folds or {}).items():
        if pooled.main is None:
            raise InputError(
                Option("baselines"), " needs a metric, which these labels lack; omit it"
            )
        predictions = _pool_predictions(dataset, plan, results, positive)
        predictions = replace(
            predictions,
            kind=labeled_predictions.kind,
            found=predictions.found.with_column_names(label_names),
        )
        evaluator = BaselineEvaluator(dataset, labeled_predictions, pooled.main)
        baselines[name] = evaluator.compare(name, predictions, plan, estimator)

    survival = None
    survival_columns = {}
    if labeled_predictions.kind.is_time_to_event:
        survival_columns = _stack_survival_columns(dataset, plan, folds, times)
        survival = compute_survival_results(
            labeled_predictions,
            examples,
            groups,
            estimator,
            survival_columns=survival_columns,
            times=times,
            cutoff=_get_risk_cutoff(plan, models[0]),
            is_cross_validated=is_cross_validated,
        )

    prediction_groups = groups[example_indices]

    def compute_breakdown(example_values: AnyArray) -> dict[str, SubsetMetrics]:
        values = example_values[example_indices]
        inflation = estimator.variance_inflation
        return compute_subset_metrics(
            labeled_predictions, values, prediction_groups, jackknife, inflation
        )

    return Evaluation(
        main=pooled.main,
        pooled=pooled.metrics
        | compute_instance_auc(models, examples, model_indices, estimator, positive),
        by_fold=_score_folds(dataset, plan, folds),
        # One fold has one model, so its variance is not inflated.
        fold_table=compute_subset_metrics(
            labeled_predictions,
            model_indices + 1,
            prediction_groups,
            jackknife,
            variance_inflation=1.0,
        ),
        by_site={} if examples.site is None else compute_breakdown(examples.site),
        by_subgroup={
            name: compute_breakdown(values) for name, values in examples.subgroups.items()
        },
        baselines=baselines,
        by_target=compute_target_results(
            pooled, select_comparable_baselines(baselines, plan), is_cross_validated
        ),
        site_alone=site_alone,
        positive=positive,
        curves=compute_class_curves(labeled_predictions, estimator, int(groups.max()) + 1),
        decisions=None
        if positive is None
        else compute_decisions(labeled_predictions, estimator, len(examples)),
        survival=survival,
        cohort=summarize_cohort(
            examples, labeled_predictions.kind, labeled_predictions.found.classes
        ),
        dataset=dataset,
        design=plan,
        test_indices=test_indices,
        examples=examples,
        groups=groups,
        row_starts=dataset.offsets[test_indices],
        models=models,
        held_out=labeled_predictions,
        example_indices=example_indices,
        survival_columns=survival_columns,
        seed=seed,
    )


def _pool_predictions(
    dataset: ExampleSet, plan: SplitPlan, folds: Sequence[FoldResult], pos_label: object
) -> LabeledPredictions:
    """Pair the predictions of all folds with their labels."""
    indices, model_indices, _ = plan.stack_test_indices()
    predictions = stack_fold_predictions(folds, plan)
    if predictions.positive_index is not None:
        # Folds that infer the positive class may disagree, so the majority decides.
        counts = Counter(fold.predictions.positive_index for fold in folds)
        predictions = replace(predictions, positive_index=counts.most_common(1)[0][0])
    y_true = dataset.resolve_tied_choices(predictions.labels, indices)
    reduction = ModelAdapter(folds[0].model).reduction
    labeled_predictions = make_labeled_predictions(
        reduction, y_true, predictions.with_pos_label(pos_label)
    )
    relation = None if dataset.relation is None else dataset.relation[indices]
    labeled_predictions = replace(labeled_predictions, fold=model_indices, relation=relation)

    is_single_nominal_target = (
        labeled_predictions.kind.is_nominal and not labeled_predictions.kind.is_multioutput
    )
    # Calibrating a fold needs other folds that share no test example with it.
    has_disjoint_folds = plan.fold_count > 1 and len(indices) <= plan.repeats * len(
        np.unique(indices)
    )
    if is_single_nominal_target and predictions.probabilities is None and has_disjoint_folds:
        repeats = model_indices // plan.fold_count
        probabilities = _cross_calibrate(labeled_predictions, dataset.weights[indices], repeats)
        labeled_predictions = replace(labeled_predictions, probabilities=probabilities)
    return labeled_predictions


def _cross_calibrate(
    labeled_predictions: LabeledPredictions, weights: FloatArray, repeats: IntArray
) -> FloatArray | None:
    """Return each fold's probabilities, by Platt scaling on the other folds of its repeat."""
    scores = get_calibration_scores(labeled_predictions.found)
    y_true = labeled_predictions.indicators[0][:, -scores.shape[1] :]
    log_odds = np.empty_like(scores, dtype=float)
    folds = np.asarray(labeled_predictions.fold)
    for fold in np.unique(folds):
        test_mask = folds == fold
        train_mask = ~test_mask & (repeats == repeats[test_mask][0])
        if not weights[train_mask].any():
            return None
        slopes, intercepts = fit_platt_scaling(
            scores[train_mask], y_true[train_mask], weights[train_mask, None]
        )
        log_odds[test_mask] = slopes * scores[test_mask] + intercepts
    return log_odds_to_probabilities(labeled_predictions.found, log_odds)


def _make_jackknife(
    labeled_predictions: LabeledPredictions,
    examples: ExampleSet,
    example_indices: IntArray,
    groups: IntArray,
    plan: SplitPlan,
) -> Jackknife:
    """Resample groups. If several sites were held out, the claim is about sites: resample those."""
    units = groups
    if plan.site_mode == "held out" and examples.site_codes.max() > 0:
        units = examples.site_codes
    return Jackknife(
        groups=units[example_indices],
        example_indices=example_indices,
        weights=examples.weights[example_indices],
        column_count=labeled_predictions.found.scores[0].size,
        patients=groups[example_indices],
    )


def _evaluate_baselines(
    dataset: ExampleSet,
    plan: SplitPlan,
    labeled_predictions: LabeledPredictions,
    pooled: PooledMetrics,
    model: BagModel,
) -> tuple[dict[str, Baseline], float | None]:
    """Return the fields `baselines` and `site_alone` of `Evaluation`."""
    if (
        pooled.main is None
        or plan.kind == "external"
        or labeled_predictions.kind.baseline_targets is None
    ):
        return {}, None
    evaluator = BaselineEvaluator(dataset, labeled_predictions, pooled.main)
    baselines = evaluator.compute_baselines(plan, pooled.estimator, ModelAdapter(model).takes_bags)
    if SITE_BASELINE not in baselines:
        return baselines, None
    first_metric = next(iter(pooled.metrics))
    if plan.site_mode == "known" and first_metric == pooled.main:
        return baselines, baselines[SITE_BASELINE].value.value
    return baselines, evaluator.score_site_alone(plan.groups, first_metric)


def _score_folds(
    dataset: ExampleSet, plan: SplitPlan, folds: Sequence[FoldResult]
) -> dict[str, list[float]]:
    """Return the model's `score` and the target type's fold metrics, with one value per fold."""
    rows = []
    for (model, predictions, _), split in zip(folds, plan.splits, strict=True):
        examples = dataset.select(split.test)
        y_true = examples.resolve_tied_choices(predictions.labels)
        labeled_predictions = make_labeled_predictions(
            ModelAdapter(model).reduction, y_true, predictions
        )
        y = examples.y if examples.grades is None else y_true
        if ModelAdapter(model).has_reduction:
            extras = {name: values for name, values in examples.extras.items() if "__" not in name}
            score = call_nested_method(model, "score", examples.X, y, **extras)
        else:
            metrics = labeled_predictions.compute_metrics(examples.weights)
            score = metrics[labeled_predictions.kind.score_name]
        rows.append(
            {
                labeled_predictions.kind.score_name: score,
                **labeled_predictions.compute_fold_metrics(examples.weights),
            }
        )
    return dict(pd.DataFrame(rows).astype(float).to_dict("list"))


def _stack_survival_columns(
    dataset: ExampleSet, plan: SplitPlan, folds: Sequence[FoldResult], times: Sequence[float]
) -> dict[str, FloatArray]:
    tables = [
        predict_survival_columns(fold.model, dataset.select(split.test), times, fold.score_offset)
        for fold, split in zip(folds, plan.splits, strict=True)
    ]
    _, _, order = plan.stack_test_indices()
    return {name: np.concatenate([table[name] for table in tables])[order] for name in tables[0]}


def _get_risk_cutoff(plan: SplitPlan, model: BagModel) -> float:
    """Return the median training risk, or NaN if an external model does not store it."""
    if plan.kind != "external":
        # The scores of each fold are already centered on its median training risk.
        return 0.0
    cutoff = get_training_record(model).risk_cutoff
    return np.nan if cutoff is None else cutoff
