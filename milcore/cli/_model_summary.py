"""The output of `milcore inspect` and `milcore fit`."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from milcore.cli._output import Row, format_pos_label, print_json, print_rows
from milcore.estimators.wrapper import unwrap_estimator
from milcore.inference import get_label_kind
from milcore.report import format_params
from milcore.utils import format_list
from milcore.workflows.model_summary import summarize_model
from milcore.workflows.saved_model import SavedModel

Summary = Mapping[str, Any]

MAX_LISTED_FEATURE_COUNT = 6  # More names would wrap the line.
_ALWAYS_LISTED_PARAMETERS = ("C", "loss", "pooling", "kernel")
_PARAMETERS_WITH_SEPARATE_ROWS = ("pos_label", "background", "classes", "target_type")
_STATUS_DESCRIPTIONS = {"max_iter": "stopped at --max-iter", "local_optimum": "local optimum"}


def print_model(model: SavedModel, path: Path, as_json: bool) -> None:
    """Print the training data, the labels, the parameters and the bound of a model."""
    summary = {"model": str(path), **summarize_model(model)}
    if as_json:
        print_json(summary)
        return
    rows = [
        *_iter_training_data_rows(summary, model),
        *_iter_column_rows(summary),
        *_iter_target_rows(summary, model),
        ("settings", _format_parameters(summary, model)),
        *_iter_fit_rows(summary),
        *_iter_calibration_rows(summary["calibration"]),
        *_iter_score_rows(summary["training_accuracy"], model),
        *_iter_bound_rows(summary["bound"]),
    ]
    print_rows(rows)


def _iter_training_data_rows(summary: Summary, model: SavedModel) -> Iterator[Row]:
    yield "model", summary["model"]
    if summary["plugin"] is None:
        yield "problem", f"{summary['problem']} ({summary['estimator']})"
    else:
        yield "estimator", f"{summary['plugin']} ({summary['estimator']})"
    metadata = model.training_metadata
    if metadata is not None and metadata.file_name is not None:
        size = f"{metadata.example_count:,} {metadata.example_type}"
        if metadata.row_count > metadata.example_count:
            size += f", {metadata.row_count:,} rows"
        yield "trained on", f"{metadata.file_name}: {size}"
    if summary["events"] is not None:
        yield "events", f"{summary['events']:,}"
    if summary["kept_together"]:
        yield "kept together", format_list(summary["kept_together"])
    if summary["left_out"]:
        counts = [f"{reason} ({count:,})" for reason, count in summary["left_out"].items()]
        yield "left out", ", ".join(counts)


def _iter_column_rows(summary: Summary) -> Iterator[Row]:
    columns_by_role = {
        role: names for role, names in summary["columns"].items() if isinstance(names, list)
    }
    # File formats 1 and 2 stored the time and the covariates as extras, and the event as the label.
    excluded_columns = [summary["time"], *summary["covariates"]]
    extra_columns = columns_by_role.get("extra", ())
    columns_by_role["extra"] = [name for name in extra_columns if name not in excluded_columns]
    if summary["time"] is not None:
        columns_by_role |= {"label": [], "time": [summary["time"]], "event": [summary["event"]]}
    roles = [
        f"{role}: {format_list(names)}" for role, names in columns_by_role.items() if any(names)
    ]
    if roles:
        yield "columns", "; ".join(roles)

    features = f"{summary['n_features']:,}"
    if summary["features"] is not None:
        features += f": {format_list(summary['features'], MAX_LISTED_FEATURE_COUNT)}"
    yield "features", features
    if summary["covariates"]:
        yield "covariates", format_list(summary["covariates"])
    yield "scaling", summary["scaling"]


def _iter_target_rows(summary: Summary, model: SavedModel) -> Iterator[Row]:
    kind = model.estimator.reduction().label_kind()
    if kind.is_ordinal:
        yield "grades", " < ".join(map(str, summary["classes"]))
    elif kind.is_multioutput:
        yield "outcomes", "; ".join(_describe_outputs(summary, model))
    elif summary["classes"] is not None and not kind.column_names:
        yield "classes", format_list(summary["classes"])
    if summary["positive"] is not None:
        yield "positive", format_pos_label(summary["positive"], summary["positive_inferred"])
    if summary["background"] is not None:
        yield "background", summary["background"]
    if summary["direction"] == "lowest":
        yield "direction", "the lowest instances decide"
    if summary["log_scale"]:
        yield "scale of labels", "learnt as logarithms, and predicted in their own unit"
    if summary["tasks"] is not None:
        yield "tasks", format_list(summary["tasks"])


def _describe_outputs(summary: Summary, model: SavedModel) -> Iterator[str]:
    """Yield the positive class, or the direction and the scale, of each output."""
    label_words = model.input_schema.label_words or {}
    names = summary["classes"]
    if names is None:
        names = range(len(summary["pos_labels"] or summary["directions"]))
    for index, name in enumerate(names):
        if summary["pos_labels"]:
            pos_label = summary["pos_labels"][index]
            if name in label_words:
                pos_label = label_words[name][int(pos_label)]
            yield f"{name} (positive: {pos_label})"
        else:
            scale = ", as logarithms" if summary["log_scales"][index] else ""
            yield f"{name} (the {summary['directions'][index]} instances decide{scale})"


def _format_parameters(summary: Summary, model: SavedModel) -> str:
    """Return the main parameters, and all that differ from the estimator's defaults."""
    estimator_class = type(unwrap_estimator(model.estimator))
    parameters = inspect.signature(estimator_class).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    params = dict(summary["settings"])
    if summary["solver"] is not None:  # In an untuned model, None selects the problem's default.
        reduction = model.estimator.reduction()
        for name, key in {"loss": reduction.loss.key, "pooling": reduction.pooling.key}.items():
            if name in params and params[name] is None:
                params[name] = key
    assignments = []
    for name, value in params.items():
        is_main = name in _ALWAYS_LISTED_PARAMETERS and value is not None
        is_changed = repr(value) != repr(defaults.get(name))
        if (is_main or is_changed) and name not in _PARAMETERS_WITH_SEPARATE_ROWS:
            assignments.append(f"{name}={value}")
    return ", ".join(assignments) or "the defaults"


def _iter_fit_rows(summary: Summary) -> Iterator[Row]:
    if summary["summary"] is not None:
        yield "summary", summary["summary"]
    if summary["chosen"] is not None:
        best_params = format_params(summary["chosen"])
        yield "chosen", f"{best_params} (cross-validated score {summary['cv_score']:.3f})"
    if summary["solver"] is not None:
        unit = "step" if summary["n_iter"] == 1 else "steps"
        yield "solver", f"{summary['solver']}, {summary['n_iter']} {unit}"
        yield "objective", f"{summary['objective']:.6g}"
        gap = "none" if summary["gap"] is None else f"{summary['gap']:.3g}"
        yield "gap", f"{gap} ({_STATUS_DESCRIPTIONS.get(summary['status'], summary['status'])})"


def _iter_calibration_rows(calibration: Summary | None) -> Iterator[Row]:
    if calibration is None:
        return
    yield "calibrated", f"on the held-out scores of {calibration['folds']} folds"
    if calibration["threshold"] is not None:
        sensitivity = calibration["held_out"].get("sensitivity", 0)
        specificity = calibration["held_out"].get("specificity", 0)
        achieved = f"there it has {sensitivity:.3f}, at a specificity of {specificity:.3f}"
        yield "threshold", f"for a sensitivity of {calibration['sensitivity']}; {achieved}"


def _iter_score_rows(training_score: float | None, model: SavedModel) -> Iterator[Row]:
    if training_score is None:
        return
    metric_name = get_label_kind(model.estimator.reduction()).score_name
    number_format = ".1%" if metric_name == "accuracy" else ".3f"
    yield metric_name, f"{training_score:{number_format}} on the training data"


def _iter_bound_rows(bound: Summary) -> Iterator[Row]:
    if "reason" in bound:
        yield "bound", f"none: {bound['reason']}"
        return
    validity = "vacuous, as it is 1 or more" if bound["vacuous"] else f"at {1 - bound['delta']:.0%}"
    yield "bound", f"{bound['bound']:.3g} on the expected loss, clipped to [0, 1] ({validity})"
    terms = f"{bound['complexity']:.3g} complexity + {bound['confidence']:.3g} confidence"
    yield "", f"= {bound['empirical_risk']:.3g} training loss + {terms}"
    for caveat in bound["caveats"]:
        yield "", caveat
