"""Read the labeled examples of an external cohort, to validate a saved model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from milcore.core import Reduction
from milcore.estimators.wrapper import unwrap_estimator
from milcore.io import Dataset, normalize_column_name
from milcore.io.cohorts.directory import NON_BAG_TABLES_REASON
from milcore.io.joining.missing import check_exclusion_balance
from milcore.io.joining.survival import CENSORED_STATUS, EVENT_STATUS
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.persistence import Model
from milcore.utils import InputError, Option, format_list
from milcore.workflows.dataset_conversion import find_unlabeled_examples, make_targets
from milcore.workflows.label_matching import match_labels
from milcore.workflows.labeled_data import LabeledData
from milcore.workflows.options import DataOptions, make_column_option
from milcore.workflows.prediction_data import PredictionData

# A larger ratio of median event times suggests another unit: a year is 12 months, a month 30 days.
MAX_MEDIAN_TIME_RATIO = 5
MIN_EVENT_COUNT = 3  # With fewer events, their median time says too little about the unit.


def make_external_data(data: PredictionData, path: Path, options: DataOptions) -> LabeledData:
    """Return the complete examples of `data`, with their labels as the model encodes them."""
    dataset = data.dataset
    estimator = data.model.estimator
    is_survival = data.problem.label_kind().is_time_to_event
    all_targets = _get_targets(dataset, data.problem, path, options)
    indices, excluded_ids = _find_labeled_examples(data, all_targets, path, options)
    y = all_targets[indices]
    if is_survival and not options.extrapolate:
        _check_time_unit(y["time"][y["event"]], estimator)

    relation = dataset.relation
    units = dataset.options.get("unit", [])
    column_indices = _match_output_columns(data)
    if column_indices is not None:
        # If one column lists the classes of instances, a class that never occurs is negative.
        fill_value = 0 if len(dataset.options.get("label", ())) == 1 else np.nan
        y = _reorder_columns(y, column_indices, fill_value)
        if units:
            units = [units[index] if index >= 0 else "" for index in column_indices]
        if relation is not None:
            relation = _reorder_columns(relation, column_indices, "")
    _check_label_units(units, data.model.input_schema.read_options.get("unit") or ())
    if not is_survival:
        y = _match_model_classes(y, estimator)

    examples = data.examples.select(indices)
    extras = dict(examples.extras)
    if dataset.weights is not None:
        extras["sample_weight"] = dataset.weights[indices]
    if relation is not None:
        extras["relation"] = relation[indices]
    return LabeledData(
        dataset=dataset,
        problem=data.problem,
        X=examples.X,
        y=y,
        extras=extras,
        input_schema=data.model.input_schema,
        excluded_ids={**dataset.left_out, **excluded_ids},
        indices=indices,
    )


def _get_targets(
    dataset: Dataset, problem: type[Reduction], path: Path, options: DataOptions
) -> AnyArray:
    """Return `y` for all examples, or raise `InputError` if it has the wrong target type."""
    kind = problem.label_kind()
    y = make_targets(dataset, problem)
    if options.time and not kind.is_time_to_event:
        raise InputError(
            f"the problem {problem.name!r} does not support ",
            Option("time"),
            " and ",
            Option("event"),
        )
    if y is not None and (y.dtype.names or not kind.is_time_to_event):
        return y

    fragments: list[object] = [f"{path} has no labels to evaluate the model on; "]
    if path.is_dir() and not options.labels:
        fragments += ["pass their table with ", Option("labels", placeholder="FILE"), ", or "]
    fragments.append("name them with ")
    if kind.is_time_to_event:
        fragments += [make_column_option("time"), " and ", make_column_option("event")]
    else:
        fragments.append(make_column_option("choice" if kind.is_choice else "label"))
    raise InputError(*fragments)


def _find_labeled_examples(
    data: PredictionData, y: AnyArray, path: Path, options: DataOptions
) -> tuple[IntArray, dict[str, tuple[str, ...]]]:
    """Return the indices of the examples that can be evaluated, and the other ids by reason."""
    dataset = data.dataset
    kind = data.problem.label_kind()
    # A choice set without a chosen item is always excluded.
    skip_missing = options.skip_missing or kind.is_choice
    reasons = [reason for reason in dataset.left_out if reason != NON_BAG_TABLES_REASON]
    if reasons and not skip_missing:
        raise InputError(
            f"{path} has {reasons[0]}; to exclude them, pass ", Option("skip_missing", True)
        )

    is_unlabeled = find_unlabeled_examples(dataset, data.problem)
    missing_masks = {"missing labels": is_unlabeled}
    if dataset.weights is not None:
        missing_masks["missing weights"] = np.isnan(dataset.weights)
    if dataset.sites is not None:
        missing_masks["missing sites"] = pd.isna(dataset.sites)
    indices, excluded_ids = data.find_complete_examples(
        skip_missing or options.unlabelled, missing_masks
    )

    if excluded_ids and (kind.is_single_label or kind.is_time_to_event):
        classes = y
        if kind.is_time_to_event:
            classes = np.where(y["event"], EVENT_STATUS, CENSORED_STATUS)
        is_excluded = np.isin(np.arange(len(y)), indices, invert=True)
        check_exclusion_balance(
            classes[~is_unlabeled], is_excluded[~is_unlabeled], format_list(excluded_ids)
        )
    return indices, excluded_ids


def _check_time_unit(event_times: FloatArray, estimator: Model) -> None:
    """Raise `InputError` if `event_times` appear to be in another unit than in training."""
    # Without `times_`, a model predicts only risks, which do not depend on the unit.
    if len(event_times) < MIN_EVENT_COUNT or not hasattr(estimator, "times_"):
        return
    median = np.median(event_times)
    training_median = np.median(unwrap_estimator(estimator).times_)
    min_median = training_median / MAX_MEDIAN_TIME_RATIO
    max_median = training_median * MAX_MEDIAN_TIME_RATIO
    if not min_median <= median <= max_median:
        raise InputError(
            f"the median event time is {median:.3g}, but was about {training_median:.3g} in "
            "training; convert the times to the same unit, or pass ",
            Option("extrapolate", True),
        )


def _check_label_units(units: Sequence[str], training_units: Sequence[str]) -> None:
    for unit, training_unit in zip(units, training_units, strict=False):
        if unit and training_unit and unit != training_unit:
            raise InputError(
                f"the labels are in {unit}, but the model predicts {training_unit}; convert them"
            )


def _match_output_columns(data: PredictionData) -> list[int] | None:
    """Return the index of the label column for each output of the model, or -1 if it has none.

    Return None if the columns cannot be matched.
    """
    encoding = getattr(unwrap_estimator(data.model.estimator), "encoding_", None)
    target_encoding = getattr(encoding, "target", None)
    names = data.model.input_schema.label_names or getattr(target_encoding, "output_names", None)
    output_names = list(map(normalize_column_name, names or ()))
    column_names = list(map(normalize_column_name, data.dataset.label_names or ()))
    if not output_names or not column_names:
        return None
    # Columns are matched by name first, and the remaining ones by their order.
    unmatched = [index for index, name in enumerate(column_names) if name not in output_names]
    if unmatched and len(column_names) != len(output_names):
        return None
    remaining_indices = iter(unmatched)
    return [
        column_names.index(name) if name in column_names else next(remaining_indices, -1)
        for name in output_names
    ]


def _reorder_columns(values: AnyArray, column_indices: list[int], fill_value: object) -> AnyArray:
    """Return the columns of `values` at `column_indices`, with `fill_value` for the index -1."""
    table = pd.DataFrame(values).reindex(columns=column_indices, fill_value=fill_value)
    return np.asarray(table.to_numpy())


def _match_model_classes(y: AnyArray, estimator: Model) -> AnyArray:
    """Return `y` with each class written as the model writes it."""
    classes_by_output = getattr(estimator, "outcome_classes_", ())
    if y.shape[1:] == (len(classes_by_output),):
        columns = [
            _match_column(column, classes).astype(object)
            for column, classes in zip(y.T, classes_by_output, strict=True)
        ]
        return np.column_stack(columns)
    classes = getattr(estimator, "classes_", None)
    if y.ndim == 1 and classes is not None:
        return _match_column(y, classes)
    return np.array(y.tolist()) if y.dtype == object else y


def _match_column(labels: AnyArray, classes: AnyArray) -> AnyArray:
    """Match `labels` to `classes`, and let pandas infer the dtype of the result."""
    return np.asarray(pd.Series(match_labels(labels, classes).tolist()).to_numpy())
