"""Convert parsed arguments to the options of the workflows."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from milcore.cli._arguments import DataArguments, EstimatorArguments, TrainingArguments
from milcore.cli._flags import PARAMETERS_WITH_FLAGS
from milcore.utils import InputError, Option
from milcore.workflows.label_matching import parse_value
from milcore.workflows.options import DataOptions, TrainingOptions


def make_data_options(
    data_arguments: DataArguments, training_arguments: TrainingArguments | None = None
) -> DataOptions:
    """Collect the read options from both groups of arguments."""
    values = vars(data_arguments) | vars(training_arguments or TrainingArguments())
    values["extra"] = _parse_extra_columns(data_arguments.extra or ())
    if len(values["positive"] or ()) == 1:
        (values["positive"],) = values["positive"]
    return DataOptions(**{field.name: values[field.name] for field in fields(DataOptions)})


def make_training_options(arguments: TrainingArguments) -> TrainingOptions:
    """Return the arguments that are not read options."""
    values = {field.name: getattr(arguments, field.name) for field in fields(TrainingOptions)}
    if arguments.order is not None:
        values["order"] = arguments.order.split(",")
    return TrainingOptions(**values)


def make_estimator_params(
    arguments: EstimatorArguments, estimator_name: str | None = None
) -> dict[str, Any]:
    """Return the estimator parameters that were set, with their text parsed.

    Args:
        estimator_name: The value of `--estimator`, whose parameters `--set` takes by any name.
    """
    params = {name: value for name, value in vars(arguments).items() if value is not None}
    for name in params.keys() & {"pooling", "gamma"}:
        params[name] = parse_value(params[name])
    if "solver_options" in params:
        params["solver_options"] = _parse_assignments("--solver-option", params["solver_options"])
    if "classes" in params:
        params["classes"] = params["classes"].split(",")
    if params.get("class_weight", "balanced") != "balanced":
        weights = params["class_weight"].split(",")
        params["class_weight"] = _parse_assignments("--class-weight", weights)

    other_params = _parse_assignments("--set", params.pop("assignments", ()))
    names_with_flags = other_params.keys() & PARAMETERS_WITH_FLAGS
    if estimator_name is not None:
        names_with_flags &= {*params, "pos_label"}
    if names_with_flags:
        name = min(names_with_flags)
        raise InputError(f"--set {name} has the dedicated option ", Option(name))
    return params | other_params


def _parse_extra_columns(texts: Iterable[str]) -> dict[str, str]:
    """Parse NAME=COLUMN items. NAME alone refers to the column of the same name."""
    columns = {}
    for text in texts:
        name, _, column = text.partition("=")
        if name in columns:
            raise InputError(f"--extra sets {name!r} more than once")
        columns[name] = (column or name).strip()
    return columns


def _parse_assignments(flag: str, texts: Iterable[str]) -> dict[str, Any]:
    """Parse the NAME=VALUE items of the option `flag`."""
    values = {}
    for text in texts:
        name, separator, value = text.partition("=")
        if not (name and separator):
            raise InputError(f"{flag} requires NAME=VALUE, not {text!r}")
        name = name.strip()
        if name in values:
            raise InputError(f"{flag} sets {name!r} more than once")
        values[name] = parse_value(value.strip())
    return values
