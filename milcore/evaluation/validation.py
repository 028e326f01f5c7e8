"""Cross-validation, and external validation on another cohort."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral

import pandas as pd
from numpy.typing import ArrayLike

from milcore.core import Predictions
from milcore.data import FeaturesLike
from milcore.evaluation.added_baselines import (
    BaselinesLike,
    fit_and_predict_baselines,
    resolve_baselines,
)
from milcore.evaluation.aggregation import build_evaluation
from milcore.evaluation.out_of_fold import FoldResult, ProgressCallback, fit_and_predict_folds
from milcore.evaluation.results import Evaluation
from milcore.evaluation.split_plan import (
    SplitPlan,
    compute_groups,
    make_predefined_split_plan,
    make_random_split_plan,
)
from milcore.evaluation.survival import validate_times
from milcore.evaluation.training_record import exclude_training_examples, get_model_provenance
from milcore.inference import BagModel, ExampleSet, ModelAdapter, predict_with_unfamiliar_flags
from milcore.linalg import AnyArray
from milcore.model_selection import RowHashes, Split
from milcore.utils import InputError, Option


def cross_validate(
    model: BagModel,
    X: FeaturesLike,
    y: object,
    *,
    patients: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    site: ArrayLike | None = None,
    hold_out_sites: bool = True,
    cv: object = None,
    allow_split_patients: bool = False,
    folds: int | None = None,
    repeats: int = 1,
    baselines: BaselinesLike | None = None,
    subgroups: Mapping[str, ArrayLike] | None = None,
    at: ArrayLike | None = (),
    random_state: int = 0,
    pos_label: object = None,
    grades: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    label_names: Sequence[str] | None = None,
    kept_together: Sequence[str] = (),
    progress: ProgressCallback = nullcontext,
    **extras: object,
) -> Evaluation:
    """Fit a clone of `model` without each fold in turn, and evaluate it on that fold.

    Patients, groups and duplicates of a bag are never split: not by the folds, by the inner folds
    of a model that takes `groups`, or by the intervals. Unlabeled examples are used only for
    training. The baselines are fitted on the same folds.

    Args:
        model: Any scikit-learn estimator of bags, such as a pipeline or a search.
        patients: The patient of each example.
        groups: Any other per-example value that must stay in one fold, such as a batch.
        site: The hospital, scanner or batch of each example. Folds hold out entire sites, and a
            model that takes `site` receives it.
        hold_out_sites: If False, sites are only reported; neither folds nor models use them.
        cv: Predefined splits: a scikit-learn splitter, pairs of train and test indices, or for
            each example its fold or one of "train", "val" and "test".
        allow_split_patients: Use predefined splits even if they split a patient or a group.
        folds: The number of random folds. The default is 5, or the number of sites if smaller.
        repeats: The number of times that random folds are generated.
        baselines: Further baselines: a list of estimators or of their plugin names, or a dict from
            a name to either. They are added to the default ones.
        subgroups: Named columns. Metrics are also computed for each value of each column.
        at: For survival, the times at which to predict and to compute metrics.
        pos_label: The class that sensitivity refers to. The default is the model's.
        grades: For choice sets, the relevance of each item. A predicted item is correct if it is
            as relevant as the true one.
        ids: The names of the examples. The default is the ids of the bags.
        label_names: The names of the columns of a label matrix.
        kept_together: Descriptions of the patients and groups, for the report.
        progress: Called with the description of each step, and returns a context to run it in.
        extras: Arguments of `fit` with one value per example, such as `sample_weight`.
    """
    dataset = ExampleSet.from_fit_arguments(
        model,
        X,
        y,
        extras,
        ids=ids,
        groups=groups,
        grades=grades,
        patients=patients,
        site=site,
        subgroups=subgroups,
    )
    times = validate_times(model, at, dataset.y_true, dataset.target_type)
    _check_split_options(cv, folds, repeats, allow_split_patients)
    if isinstance(cv, Integral):
        folds = int(cv)
        cv = None
    _check_count("folds", folds, min_value=2)
    _check_count("repeats", repeats, min_value=1)
    reduction = ModelAdapter(model, dataset.target_type).reduction
    if cv is None:
        plan = make_random_split_plan(
            reduction, dataset, folds, repeats, random_state, hold_out_sites, kept_together
        )
    else:
        plan = make_predefined_split_plan(
            reduction, dataset, cv, allow_split_patients, kept_together
        )
    training_data = dataset if hold_out_sites else replace(dataset, site=None)
    added_baselines = resolve_baselines(baselines, model, training_data)
    fold_results = fit_and_predict_folds(model, training_data, plan, progress)
    baseline_folds = fit_and_predict_baselines(added_baselines, plan, progress)
    with progress("computing baselines and intervals"):
        return build_evaluation(
            dataset,
            plan,
            fold_results,
            pos_label=pos_label,
            label_names=label_names,
            times=times,
            seed=random_state,
            baseline_folds=baseline_folds,
        )


def validate(
    model: BagModel,
    X: FeaturesLike,
    y: object,
    *,
    patients: ArrayLike | None = None,
    other_patients: bool = False,
    groups: ArrayLike | None = None,
    site: ArrayLike | None = None,
    subgroups: Mapping[str, ArrayLike] | None = None,
    at: ArrayLike | None = (),
    random_state: int = 0,
    pos_label: object = None,
    grades: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    label_names: Sequence[str] | None = None,
    kept_together: Sequence[str] = (),
    model_file: str | os.PathLike[str] | None = None,
    **extras: object,
) -> Evaluation:
    """Evaluate a fitted model on another cohort, without refitting or recalibrating it.

    Bags and patients on which the model was trained are excluded, and listed in `left_out`. The
    arguments that are not listed here are those of `cross_validate`.

    Args:
        other_patients: The ids in `patients` denote other people than the same ids in training.
        model_file: The path of the model file, for its checksum.
    """
    dataset = ExampleSet.from_fit_arguments(
        model,
        X,
        y,
        extras,
        ids=ids,
        groups=groups,
        grades=grades,
        patients=patients,
        site=site,
        subgroups=subgroups,
    )
    if not len(dataset.labeled_indices):
        raise InputError("no example has a label in y, so the model cannot be evaluated")
    model = ModelAdapter(model, dataset.target_type).with_recorded_target(dataset.y)
    times = validate_times(model, at, dataset.y_true)
    hashes = RowHashes.from_bags(dataset.bags)
    test_indices, excluded_ids = exclude_training_examples(model, dataset, hashes, other_patients)
    bag_groups, group_names = compute_groups(dataset, kept_together, hashes)
    plan = SplitPlan(
        kind="external",
        splits=[Split(test_indices[:0], test_indices)],
        groups=bag_groups.codes,
        group_names=group_names,
        site_mode=None if site is None else "external",
    )
    examples = dataset.select(test_indices)
    predictions, unfamiliar = predict_with_unfamiliar_flags(model, examples)
    _check_labels_match_model(examples, predictions)
    evaluation = build_evaluation(
        dataset,
        plan,
        [FoldResult(model, predictions)],
        pos_label=pos_label,
        label_names=label_names,
        times=times,
        seed=random_state,
    )
    provenance = get_model_provenance(model, model_file)
    return replace(evaluation, provenance=provenance, left_out=excluded_ids, unfamiliar=unfamiliar)


def _check_split_options(
    cv: object, folds: int | None, repeats: int, allow_split_patients: bool
) -> None:
    if cv is not None and (folds is not None or repeats != 1):
        conflicting_option = Option("repeats" if folds is None else "folds")
        raise InputError("the splits are predefined, so drop ", conflicting_option)
    if cv is None and allow_split_patients:
        raise InputError(Option("allow_split_patients"), " applies only to predefined splits")


def _check_count(name: str, value: object, min_value: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= min_value):
        raise InputError(
            Option(name), f" must be an integer of at least {min_value}, got {value!r}"
        )


def _check_labels_match_model(examples: ExampleSet, predictions: Predictions) -> None:
    """Raise `InputError` unless the labels have the model's outputs and classes."""
    if predictions.classes is None:
        return
    y_true = examples.y_true
    classes = predictions.classes.tolist()
    if y_true.ndim == 1 and predictions.labels.ndim == 1:
        _check_known_classes(y_true, classes)
        return
    if y_true.shape[1:] != (len(classes),):
        expected_count = len(classes) if predictions.labels.ndim == 2 else 1
        raise InputError(
            f"the model takes labels in {expected_count} columns, but y has {y_true[0:1].size}"
        )
    column_names = list(getattr(examples.y, "columns", ()))
    for index, name in enumerate(column_names):
        if name in classes and classes.index(name) != index:
            raise InputError(
                f"y has the columns {column_names}; put them in the model's order, {classes}"
            )
    for index, (output_classes, _) in enumerate(predictions.binary_outputs):
        _check_known_classes(y_true[:, index], output_classes.tolist())


def _check_known_classes(labels: AnyArray, classes: list[object]) -> None:
    unknown_labels = [label for label in labels[~pd.isna(labels)].tolist() if label not in classes]
    if unknown_labels:
        raise InputError(
            f"{len(unknown_labels)} examples have a class such as {unknown_labels[0]!r}, which "
            f"the model was not trained on; each label must be one of {classes}"
        )
