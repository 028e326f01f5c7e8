"""Read a new file in the form that a saved model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from milcore.core import Reduction
from milcore.data import Bags
from milcore.estimators.base import Estimator
from milcore.estimators.encoding import TASK_EXTRA_NAME, get_nominal_extras
from milcore.estimators.scaled import ScaledModel
from milcore.estimators.wrapper import unwrap_estimator
from milcore.inference import ExampleSet
from milcore.io import Dataset, read
from milcore.linalg import AnyArray, BoolArray, IntArray, Matrix, to_dense
from milcore.persistence import Model
from milcore.utils import InputError, Option, format_list, warn
from milcore.workflows.annotation_marks import apply_annotations
from milcore.workflows.dataset_conversion import (
    make_bags,
    partition_extra_columns,
    requires_bag_column,
    resolve_column_names,
    warn_single_row_bags,
)
from milcore.workflows.frontend import Frontend
from milcore.workflows.label_matching import match_labels
from milcore.workflows.options import DataOptions, TrainingOptions, make_column_option
from milcore.workflows.prediction_options import (
    assign_covariate_columns,
    get_estimator_columns,
    merge_read_options,
)
from milcore.workflows.saved_model import SavedModel


@dataclass(frozen=True, eq=False)
class PredictionData:
    """A saved model, and the examples of a file in the form that it takes.

    Attributes:
        missing_masks: For each reason, a mask of the examples that the model cannot take.
    """

    model: SavedModel
    dataset: Dataset
    examples: ExampleSet
    missing_masks: Mapping[str, BoolArray]

    @property
    def problem(self) -> type[Reduction]:
        """The problem that the model was fitted for."""
        return type(self.model.estimator.reduction())

    def find_complete_examples(
        self, skip_missing: bool, additional_masks: Mapping[str, BoolArray] | None = None
    ) -> tuple[IntArray, dict[str, tuple[str, ...]]]:
        """Return the indices of the examples without missing values, and the other ids by reason.

        Raises:
            InputError: If no example is complete, or if one is not and `skip_missing` is False.
        """
        is_complete = np.ones(len(self.dataset), dtype=bool)
        excluded_ids = {}
        for reason, is_missing in {**self.missing_masks, **(additional_masks or {})}.items():
            ids = self.examples.ids[is_missing & is_complete]
            if len(ids) == 0:
                continue
            is_complete &= ~is_missing
            description = f"examples with {reason} ({len(ids):,}): {format_list(ids)}"
            if not is_complete.any():
                raise InputError(f"no examples remain after excluding the {description}")
            if not skip_missing:
                raise InputError(
                    f"{description}; to exclude them, pass ", Option("skip_missing", True)
                )
            warn(f"excluded {description}")
            excluded_ids[reason] = tuple(map(str, ids))
        return np.flatnonzero(is_complete), excluded_ids


def load_prediction_data(
    model: SavedModel,
    path: Path,
    data_options: DataOptions,
    frontend: Frontend,
    *,
    needs_labels: bool = False,
    annotation_options: TrainingOptions | None = None,
) -> PredictionData:
    """Read `path` with the input schema of `model`, overridden by `data_options`.

    Args:
        needs_labels: Whether to read the labels too, for validation.
        annotation_options: The options that name any QuPath annotations of the instances.
    """
    user_options = data_options.get_read_options()
    extra_columns, instance_columns = partition_extra_columns(
        {**model.input_schema.extra_columns, **data_options.extra},
        type(model.estimator.reduction()),
    )
    covariate_columns = assign_covariate_columns(model, user_options.get("covariate", ()))
    read_options = merge_read_options(
        model, path, user_options, extra_columns, covariate_columns, needs_labels
    )
    group_columns = model.input_schema.group_columns if needs_labels else ()
    if "keep_together" in user_options:
        group_columns = ()
    _add_instance_columns(read_options, model, instance_columns)
    with frontend.show_progress(f"reading {path}"):
        dataset = _read_dataset(model, path, read_options, group_columns)

    covariates = _select_covariates(dataset, covariate_columns)
    covariate_table = _make_covariate_table(model, covariates, data_options.extrapolate)
    missing_masks = {
        f"missing {covariate_columns[name]!r}": pd.isna(values)
        for name, values in covariates.items()
    }
    if annotation_options is not None:
        dataset = apply_annotations(dataset, annotation_options, frontend)

    estimator = model.estimator
    _check_grouping(type(estimator.reduction()), dataset)
    X = _make_features(estimator, dataset, covariate_table, instance_columns)
    extras = _make_extras(estimator, dataset, extra_columns)
    examples = ExampleSet.from_fit_arguments(estimator, X, None, extras, ids=dataset.names)
    return PredictionData(model, dataset, examples, missing_masks)


def _add_instance_columns(
    read_options: dict[str, Any], model: SavedModel, instance_columns: Mapping[str, str]
) -> None:
    """List the columns of the per-instance extras as features, instead of those of training."""
    if not instance_columns:
        return
    columns = list(dict.fromkeys(instance_columns.values()))
    features = get_estimator_columns(model.estimator)["features"]
    read_options["features"] = features + (columns if isinstance(features, list) else len(columns))


def _read_dataset(
    model: SavedModel,
    path: Path,
    read_options: Mapping[str, Any],
    group_columns: Sequence[str | int],
) -> Dataset:
    """Read `path`. `group_columns` are the `keep_together` columns that the model contributes."""
    if group_columns:
        read_options = {**read_options, "keep_together": list(group_columns)}
    try:
        return read(path, **read_options)
    except InputError as error:
        if any(isinstance(part, Option) and part.name == "keep_together" for part in error.args):
            raise InputError(*error.args, *_describe_group_columns(group_columns)) from None
        if model.training_metadata is not None or not path.is_file():
            raise
        raise InputError(
            *error.args,
            " (a model that was fitted on arrays needs ",
            Option("bag"),
            ", ",
            Option("label"),
            " or ",
            Option("ignore"),
            " for the columns that are not features)",
        ) from None


def _describe_group_columns(group_columns: Sequence[str | int]) -> list[object]:
    if not group_columns:
        return []
    return [
        f" (training was grouped by {format_list(group_columns)}, and so are the intervals of a "
        "validation; name the corresponding column with ",
        make_column_option("keep_together"),
        ", or the column of ids if the examples are independent)",
    ]


def _select_covariates(
    dataset: Dataset, covariate_columns: Mapping[Any, str]
) -> dict[Any, AnyArray]:
    """Return the values of each covariate, by its name in the model."""
    file_columns = resolve_column_names(dataset.covariates, list(covariate_columns.values()))
    covariates = {}
    for name, column in covariate_columns.items():
        if column not in file_columns:
            raise InputError(
                f"the model requires the covariate {column!r}; pass a table that has it with ",
                Option("labels", placeholder="FILE"),
                ", or name its column with ",
                Option("covariate"),
            )
        covariates[name] = dataset.covariates[file_columns[column]]
    return covariates


def _make_covariate_table(
    model: SavedModel, covariates: Mapping[Any, AnyArray], extrapolate: bool
) -> pd.DataFrame | None:
    """Return the covariates with the model's category names, or None if there are none."""
    if not covariates:
        return None
    table = pd.DataFrame(covariates)
    for name, levels in model.get_covariate_levels().items():
        if levels:  # The categories that occur in this file may all have been read as numbers.
            table[name] = match_labels(covariates[name], np.array(levels, dtype=object))
    if not extrapolate and isinstance(unwrap_estimator(model.estimator), Estimator):
        encoder = unwrap_estimator(model.estimator).encoding_.covariate_encoder
        shift_description = encoder.describe_distribution_shift(table)
        if shift_description:
            raise InputError(
                f"{shift_description}; convert it to match the training data, or pass ",
                Option("extrapolate", True),
            )
    return table


def _check_grouping(problem: type[Reduction], dataset: Dataset) -> None:
    """Check that the dataset has bags if and only if the problem takes bags."""
    path = dataset.files[0]
    if not problem.takes_bags:
        if len(dataset) < dataset.rows.shape[0]:
            raise InputError(f"the model takes flat rows, but {path} contains bags")
        return
    if dataset.offsets is not None:
        return
    if not requires_bag_column(problem):
        warn_single_row_bags(dataset)
    elif not problem.takes_links or dataset.ids is None:
        raise InputError(
            f"the model takes bags or choice sets; name the column that groups the rows of {path} "
            "with ",
            make_column_option("bag"),
        )


def _make_features(
    estimator: Model,
    dataset: Dataset,
    covariates: pd.DataFrame | None,
    instance_columns: Mapping[str, str],
) -> Bags | Matrix | pd.DataFrame:
    """Return `X`. The reader has matched the columns, so they get the model's feature names."""
    feature_names = getattr(estimator, "feature_names_in_", None)
    bags = make_bags(dataset, covariates, instance_extra_columns=instance_columns)
    if estimator.reduction().takes_bags or isinstance(estimator, ScaledModel):
        bags.feature_names = None if feature_names is None else tuple(feature_names)
        return bags
    if feature_names is None:
        return dataset.rows

    columns = get_estimator_columns(estimator)
    table = pd.DataFrame(to_dense(dataset.X), columns=columns["features"], copy=False)
    if TASK_EXTRA_NAME in columns and dataset.tasks is not None:
        task_column = columns[TASK_EXTRA_NAME]
        tasks = match_labels(dataset.tasks, estimator.tasks_).tolist()
        table.insert(list(feature_names).index(task_column), task_column, tasks)
    return table


def _make_extras(
    estimator: Model, dataset: Dataset, extra_columns: Mapping[str, str]
) -> dict[str, AnyArray]:
    """Return the extras without missing values. The problem raises if it needs another one."""
    file_columns = resolve_column_names(dataset.extra, list(extra_columns.values()))
    extras = {
        name: dataset.extra[file_columns[column]]
        for name, column in extra_columns.items()
        if column in file_columns
    }
    extras = {name: values for name, values in extras.items() if not pd.isna(values).any()}
    if dataset.tasks is not None and getattr(estimator, "task_column", None) is None:
        extras[TASK_EXTRA_NAME] = dataset.tasks
    # `ScaledModel` converts categories to text. Other estimators may know them as numbers.
    if not isinstance(estimator, ScaledModel):
        for name in extras.keys() & get_nominal_extras(estimator.reduction()):
            levels = unwrap_estimator(estimator).encoding_.levels.get(name, np.arange(0))
            extras[name] = np.array(match_labels(extras[name], levels).tolist())
    return extras
