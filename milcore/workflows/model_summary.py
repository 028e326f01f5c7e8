"""Summarize a saved model, and plot its convergence."""

from typing import Any

from milcore.core import find_estimator_name
from milcore.estimators.scaled import ScaledModel
from milcore.estimators.wrapper import unwrap_estimator
from milcore.evaluation import CalibratedClassifier, get_training_record
from milcore.inference import ModelAdapter
from milcore.persistence import Model
from milcore.utils import InputError
from milcore.workflows.options import FilePath
from milcore.workflows.saved_model import SavedModel

# Each of these keys holds the fitted attribute of the same name with a trailing underscore.
_TARGET_KEYS = ("direction", "directions", "pos_labels", "log_scales", "background", "tasks")
_SOLUTION_KEYS = ("solver", "status", "objective", "gap", "n_iter", "history")
_NO_TRAINING_DATA_REASON = "it needs the training data; see milcore.bounds.generalization_bound"


def summarize_model(model: SavedModel) -> dict[str, Any]:
    """Return the keys and values that `milcore inspect --json` prints, except the file's path."""
    estimator = model.estimator
    inner_estimator = unwrap_estimator(estimator)
    schema = model.input_schema
    metadata = {} if model.training_metadata is None else model.training_metadata.to_dict()
    solution = getattr(inner_estimator, "solution_", None)
    pos_label = getattr(estimator, "pos_label_", None)
    training_cohort = get_training_record(estimator).cohort or {}
    return {
        "estimator": type(inner_estimator).__name__,
        "plugin": find_estimator_name(type(inner_estimator)),
        "problem": estimator.reduction().name,
        **{key: metadata.get(key) for key in ("file", "examples", "rows", "training_accuracy")},
        "left_out": metadata.get("left_out", {}),
        "columns": {key: value for key, value in schema.read_options.items() if key != "features"},
        "time": schema.time_column,
        "event": schema.event_column,
        "events": training_cohort.get("events"),
        "kept_together": metadata.get("kept_together", []),
        "log_scale": getattr(estimator, "log_scale_", False),
        "n_features": estimator.n_features_in_,
        "features": getattr(estimator, "feature_names_in_", None),
        "covariates": list(model.get_covariate_levels()),
        "classes": schema.label_names or ModelAdapter(estimator).classes,
        "positive": model.pos_label if pos_label is None else pos_label,
        "positive_inferred": getattr(estimator, "pos_label_inferred_", False),
        **{key: getattr(estimator, f"{key}_", None) for key in _TARGET_KEYS},
        "scaling": _describe_scaling(estimator),
        "settings": inner_estimator.get_params(deep=False),
        "summary": getattr(inner_estimator, "summary_", None),
        "chosen": getattr(inner_estimator, "best_params_", None),
        "cv_score": getattr(inner_estimator, "best_score_", None),
        "calibration": _summarize_calibration(estimator),
        **{key: getattr(solution, key, None) for key in _SOLUTION_KEYS},
        "bound": _summarize_bound(model),
    }


def write_convergence_plot(model: SavedModel, path: FilePath) -> None:
    """Plot the objective, the duality gap and the generalization bound of an untuned model."""
    from milcore import plots  # matplotlib is slow to import.

    solution = getattr(unwrap_estimator(model.estimator), "solution_", None)
    if solution is None:
        raise InputError("only an untuned model of a reduction stores a solver history to plot")
    bound = None if model.training_metadata is None else model.training_metadata.bound
    plots.save(plots.fit_figure(solution, bound), path)


def _describe_scaling(estimator: Model) -> str:
    if isinstance(estimator, ScaledModel) and estimator.scale:
        return "by the largest magnitude" if estimator.mean_ is None else "standardised"
    return "its own" if hasattr(unwrap_estimator(estimator), "best_params_") else "none"


def _summarize_calibration(estimator: Model) -> dict[str, object] | None:
    classifier = estimator.estimator_ if isinstance(estimator, ScaledModel) else estimator
    if not isinstance(classifier, CalibratedClassifier):
        return None
    return {
        "folds": classifier.cv,
        "sensitivity": classifier.sensitivity,
        "threshold": classifier.threshold_,
        "held_out": classifier.held_out_,
    }


def _summarize_bound(model: SavedModel) -> dict[str, object]:
    metadata = model.training_metadata
    if metadata is None:
        return {"reason": _NO_TRAINING_DATA_REASON}
    summary = dict(metadata.to_dict()["bound"])
    if metadata.bound is not None:
        summary |= {"bound": metadata.bound.bound, "vacuous": metadata.bound.vacuous}
    return summary
