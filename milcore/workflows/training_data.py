"""Read a training file, and select the problem for it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from milcore.core import Reduction
from milcore.estimators.encoding import TASK_EXTRA_NAME
from milcore.io import Dataset, normalize_column_name, read
from milcore.io.options import to_list
from milcore.targets import register_label_kinds
from milcore.utils import InputError, Option
from milcore.workflows.annotation_marks import apply_annotations
from milcore.workflows.dataset_conversion import (
    make_bags,
    make_targets,
    partition_extra_columns,
    resolve_column_names,
)
from milcore.workflows.feature_checks import check_feature_columns
from milcore.workflows.frontend import Frontend
from milcore.workflows.input_schema import InputSchema
from milcore.workflows.labeled_data import LabeledData
from milcore.workflows.options import DataOptions, TrainingOptions
from milcore.workflows.problem_selection import get_problem_class, select_problem


def load_training_data(
    path: Path,
    data_options: DataOptions,
    training_options: TrainingOptions,
    params: Mapping[str, Any],
    frontend: Frontend,
) -> LabeledData:
    """Read `path` for the requested problem, or else for the one that matches its columns."""
    if data_options.time is not None and training_options.order is not None:
        raise InputError(
            Option("order"),
            " selects ordinal classes, and ",
            Option("time"),
            " selects survival; remove one",
        )
    if data_options.extrapolate:
        raise InputError(Option("extrapolate"), " applies only to a saved model; remove it")

    requested_problem = None
    if training_options.problem:
        requested_problem = get_problem_class(training_options.problem)
    read_options = _make_read_options(data_options, training_options, requested_problem)
    extra_columns, instance_columns = partition_extra_columns(data_options.extra, requested_problem)
    with frontend.show_progress(f"reading {path}"):
        dataset, extra_columns = _read_with_extras(
            path, read_options, extra_columns, requested_problem
        )

    extras = {name: dataset.extra[column] for name, column in extra_columns.items()}
    if dataset.tasks is not None:
        extras[TASK_EXTRA_NAME] = dataset.tasks
    if dataset.relation is not None:
        extras["relation"] = dataset.relation
    problem = select_problem(path, dataset, set(extras), data_options, training_options)
    is_linear = params.get("kernel", "linear") == "linear"
    allowed_features = to_list(training_options.allow_feature)
    check_feature_columns(path, dataset, problem.label_kind(), allowed_features, is_linear)
    if dataset.weights is not None:
        extras["sample_weight"] = dataset.weights

    dataset = apply_annotations(dataset, training_options, frontend)
    covariates = pd.DataFrame(dict(dataset.covariates)) if dataset.covariates else None
    implied_columns = {name: name for name in problem.instance_extras if _is_feature(name, dataset)}
    instance_columns = implied_columns | instance_columns
    X = make_bags(dataset, covariates, training_options.edges, instance_columns)
    y = make_targets(dataset, problem)
    assert y is not None  # `select_problem` has checked this.
    return LabeledData(
        dataset=dataset,
        problem=problem,
        X=X,
        y=y,
        extras=extras,
        input_schema=InputSchema.from_dataset(
            dataset, extra_columns | instance_columns, to_list(data_options.keep_together)
        ),
        excluded_ids=dict(dataset.left_out),
        indices=np.arange(len(dataset)),
    )


def _make_read_options(
    data_options: DataOptions, training_options: TrainingOptions, problem: type[Reduction] | None
) -> dict[str, Any]:
    """Return the keywords of `read`, with the label format that the problem or `order` implies."""
    read_options = data_options.get_read_options()
    label_columns = read_options.get("label", ())
    if problem is not None:
        kind = problem.label_kind()
        if kind.is_continuous and not kind.is_multioutput:
            read_options["numeric"] = True
        if kind not in register_label_kinds():
            # A plugin's labels may be any text, and the open end of a range is a valid value.
            read_options["classes"] = {name: ["inf", "-inf"] for name in label_columns}
    if training_options.order is not None:
        classes = list(map(str, training_options.order))
        read_options["classes"] = dict.fromkeys(label_columns, classes)
    return read_options


def _read_with_extras(
    path: Path,
    read_options: dict[str, Any],
    extra_columns: Mapping[str, str],
    problem: type[Reduction] | None,
) -> tuple[Dataset, dict[str, str]]:
    """Return the dataset, and the name in the file of each extra's column.

    A column that has the name of one of the problem's extras is read as that extra, so that it
    does not become a feature.
    """
    extra_columns = dict(extra_columns)
    declared_extras = [] if problem is None else list(map(str, problem.extras))
    if TASK_EXTRA_NAME in (*extra_columns, *declared_extras):
        # Tasks have a dedicated read option, which preserves their text.
        task_column = extra_columns.pop(TASK_EXTRA_NAME, TASK_EXTRA_NAME)
        read_options = {"task": task_column, **read_options}
    assigned_extras = (*extra_columns, TASK_EXTRA_NAME, "relation")
    unassigned_extras = [name for name in declared_extras if name not in assigned_extras]

    try:
        dataset = read(path, **read_options, extra=list(extra_columns.values()))
    except InputError as error:
        # The reader rejects a text column as a feature, and suggests ignoring it by name.
        implied_extras = [
            name for name in unassigned_extras if Option("ignore", name) in error.options
        ]
        if not implied_extras:
            raise
    else:
        implied_extras = [name for name in unassigned_extras if _is_feature(name, dataset)]
    if implied_extras:
        extra_columns |= {name: name for name in implied_extras}
        dataset = read(path, **read_options, extra=list(extra_columns.values()))

    file_columns = resolve_column_names(dataset.extra, list(extra_columns.values()))
    return dataset, {name: file_columns[column] for name, column in extra_columns.items()}


def _is_feature(column: str, dataset: Dataset) -> bool:
    return normalize_column_name(column) in map(normalize_column_name, dataset.feature_names or ())
