"""Merge the input schema of a saved model with the read options of the user."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from milcore.estimators.encoding import TASK_EXTRA_NAME
from milcore.io import normalize_column_name
from milcore.persistence import Model
from milcore.utils import InputError, Option, format_list
from milcore.workflows.saved_model import SavedModel

# The options that define what one example is. If the user sets one, all stored ones are dropped.
_EXAMPLE_OPTIONS = {"bag", "group", "id"}
_LABEL_OPTIONS = {"label", "time", "event", "censored", "relation", "numeric", "average"}


def merge_read_options(
    model: SavedModel,
    path: Path,
    user_options: Mapping[str, Any],
    extra_columns: Mapping[str, str],
    covariate_columns: Mapping[Any, str],
    needs_labels: bool,
) -> dict[str, Any]:
    """Return the keywords of `milcore.io.read` with which `model` reads `path`.

    A user's option replaces the stored one, except that `ignore` and `censored` are appended.
    """
    stored_options = model.input_schema.get_current_read_options()
    stored_options = stored_options or get_estimator_columns(model.estimator)
    # A column that was an extra in training is never a feature, even if it is not needed now.
    ignored_columns = [*(stored_options.get("ignore") or ()), *stored_options.get("extra", ())]

    obsolete_names = _find_obsolete_options(stored_options, user_options, path)
    if not needs_labels:
        obsolete_names.add("patient_pattern")  # Only a validation groups its examples.
    # Unless features are matched by name, the label column is needed to identify them.
    if not needs_labels and (path.is_dir() or isinstance(stored_options["features"], list)):
        obsolete_names |= _LABEL_OPTIONS
        stored_options["unlabelled"] = True
    stored_options = {
        name: value for name, value in stored_options.items() if name not in obsolete_names
    }

    options = stored_options | dict(user_options)
    if "censored" in user_options:
        options["censored"] = [*(stored_options.get("censored") or ()), *user_options["censored"]]
    options["ignore"] = [*ignored_columns, *user_options.get("ignore", ())]
    options["extra"] = list(extra_columns.values())
    options["covariate"] = list(covariate_columns.values())
    model_classes = _get_model_classes(model, options.get("label") or [], covariate_columns)
    options["classes"] = {**(stored_options.get("classes") or {}), **model_classes}
    return options


def get_estimator_columns(estimator: Model) -> dict[str, Any]:
    """Return the read options `features` and `task` of an estimator that was fitted on arrays."""
    if getattr(estimator, "feature_names_in_", None) is None:
        return {"features": estimator.n_features_in_}
    names = estimator.feature_names_in_.tolist()
    task_column = getattr(estimator, "task_column", None)
    if task_column is None:
        return {"features": names}
    task_name = task_column if isinstance(task_column, str) else names[task_column]
    return {"features": [name for name in names if name != task_name], TASK_EXTRA_NAME: task_name}


def assign_covariate_columns(model: SavedModel, columns: Sequence[str]) -> dict[Any, str]:
    """Return the column of each of the model's covariates, given the user's `covariate` option."""
    names = list(model.get_covariate_levels())
    if set(columns) <= set(names) and all(isinstance(name, str) for name in names):
        return {name: name for name in names}
    if not names:
        raise InputError("the model was fitted without covariates; remove ", Option("covariate"))
    if len(columns) != len(names):
        raise InputError(
            f"the model has the covariates {format_list(names)}; pass ",
            Option("covariate"),
            " for each, in that order",
        )
    # Columns are matched by name first, and the remaining ones by their order.
    unmatched_columns = (column for column in columns if column not in names)
    return {name: name if name in columns else next(unmatched_columns) for name in names}


def _find_obsolete_options(
    stored_options: Mapping[str, Any], user_options: Mapping[str, Any], path: Path
) -> set[str]:
    """Return the names of the stored options that no longer apply after the user's changes."""
    names = set()
    if _EXAMPLE_OPTIONS & user_options.keys():
        names |= {*_EXAMPLE_OPTIONS, "slide"}
    stored_labels = list(map(normalize_column_name, stored_options.get("label") or ()))
    user_labels = list(map(normalize_column_name, user_options.get("label", ())))
    if "label" in user_options and user_labels != stored_labels:
        names |= {"relation", "unit", "numeric"}
        if len(user_labels) > 1:
            names.add("label_separator")
        # Other labels may belong to other slides, as in a table with train and test columns.
        if path.is_dir() and "slide" not in stored_options:
            names.add("bag")
    stored_events = set(stored_options.get("event") or ())
    if "event" in user_options and not stored_events <= set(user_options["event"]):
        names.add("censored")
    return names


def _get_model_classes(
    model: SavedModel, label_columns: Sequence[str], covariate_columns: Mapping[Any, str]
) -> dict[str, list[str]]:
    """Return the categories that the model knows for each categorical column."""
    levels = model.get_covariate_levels()
    classes = {
        column: list(map(str, levels[name]))
        for name, column in covariate_columns.items()
        if levels[name]
    }
    model_classes = getattr(model.estimator, "classes_", ())
    text_classes = [str(label) for label in model_classes if isinstance(label, str)]
    if len(label_columns) == 1 and text_classes:
        classes[label_columns[0]] = text_classes
    return classes
