"""Format metrics, numbers and cohort summaries for the terminal and the HTML reports."""

from collections.abc import Mapping

import numpy as np

from milcore.core import Predictions
from milcore.data import find_customary_positive
from milcore.evaluation.cohorts import COUNT_KEYS, CohortSummary, Distribution
from milcore.metrics import Interval

# Outside this range, a number gets three significant digits instead of three decimals.
_MIN_FIXED_POINT_VALUE = 0.01
_MAX_FIXED_POINT_VALUE = 1e6
_MIN_P_VALUE = 0.001
_METRIC_DISPLAY_NAMES = {
    "auc": "AUC",
    "brier": "Brier score",
    "instance_auc": "instance AUC",
    "npv": "negative predictive value",
    "ppv": "positive predictive value",
    "r2": "R²",
    "r2_log10": "R² of the logarithms",
    "rmse": "RMSE",
    "rmse_log10": "RMSE of the logarithms",
    "spearman": "Spearman correlation",
}
_CLASS_DEPENDENT_METRICS = frozenset(
    {
        "average_precision",
        "sensitivity",
        "specificity",
        "ppv",
        "npv",
        "calibration_intercept",
    }
)


def format_metric_name(name: str) -> str:
    """Return the display name of a metric key, such as "AUC of TP53" for "auc:TP53"."""
    metric, separator, output_name = name.partition(":")
    display_name = _METRIC_DISPLAY_NAMES.get(metric, metric.replace("_", " "))
    return f"{display_name} of {output_name}" if separator else display_name


def format_metric_class(name: str, predictions: Predictions) -> str:
    """Return a suffix such as " for lobular" if the metric `name` depends on the positive class.

    It is empty if that class is the customary one.
    """
    metric, _, output_name = name.partition(":")
    if metric not in _CLASS_DEPENDENT_METRICS:
        return ""
    outputs = []
    if predictions.positive_index is not None:
        outputs = [(predictions.get_classes(), predictions.positive_index)]
    elif predictions.binary_outputs:
        pairs = zip(predictions.get_classes(), predictions.binary_outputs, strict=True)
        outputs = [output for column, output in pairs if output_name in ("", str(column))]
    if all(find_customary_positive(classes) == index for classes, index in outputs):
        return ""
    return " for " + ", ".join(dict.fromkeys(str(classes[index]) for classes, index in outputs))


def format_number(value: object) -> str:
    """Format a float with three decimals or significant digits, and anything else with `str`."""
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "undefined"
    return format(value, _get_format_spec(abs(value)))


def format_interval(interval: Interval) -> str:
    """Format a value with its interval if it has one, as in "0.812 (0.750 to 0.862)"."""
    value, low, high = interval
    if np.isnan(low):
        return format_number(value)
    format_spec = _get_format_spec(max(abs(low), abs(high)))
    # Within a wide interval, further digits of a small value would be noise.
    is_wide = high - low > _MIN_FIXED_POINT_VALUE and abs(value) < 1
    value_text = f"{value:.3f}" if is_wide else format_number(value)
    return f"{value_text} ({low:{format_spec}} to {high:{format_spec}})"


def format_p_value(p: float) -> str:
    """Format a p-value, as in "0.04" or "< 0.001"."""
    if np.isnan(p):
        return "undefined"
    return f"< {_MIN_P_VALUE}" if p < _MIN_P_VALUE else f"{p:.2g}"


def format_labeled_p_value(p: float) -> str:
    """Format a p-value with its symbol, as in "p = 0.04" or "p < 0.001"."""
    prefix = "p =" if p >= _MIN_P_VALUE else "p"
    return f"{prefix} {format_p_value(p)}"


def format_params(params: Mapping[str, object]) -> str:
    """Format the hyperparameters that are not None, as in "pooling=max, C=0.1"."""
    return ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in params.items()
        if value is not None
    )


def format_cohort_rows(summary: CohortSummary) -> dict[str, str]:
    """Format a cohort summary as the names and values of table rows."""
    rows = {key: f"{summary.get(key):,}" for key in COUNT_KEYS if key in summary}
    if rows.get("instances") == rows.get("examples"):
        # The examples are flat rows.
        rows.pop("instances", None)
    if "median_follow_up" in summary:
        median = summary["median_follow_up"]
        rows["median follow-up"] = "not reached" if np.isnan(median) else f"{median:.4g}"
    if "quartiles" in summary:
        rows["true values"] = _format_distribution(summary["quartiles"])
    if "classes" in summary:
        rows["classes"] = _format_distribution(summary["classes"])
    for name, distribution in summary.get("covariates", {}).items():
        row_name = f"covariate {name}" if name in rows else name
        rows[row_name] = _format_distribution(distribution)
    return rows


def capitalize_first(text: str) -> str:
    """Capitalize the first character, and keep the case of the others."""
    return text[:1].upper() + text[1:]


def _get_format_spec(magnitude: float) -> str:
    is_extreme = 0 < magnitude < _MIN_FIXED_POINT_VALUE or magnitude >= _MAX_FIXED_POINT_VALUE
    return ".3g" if is_extreme else ".3f"


def _format_distribution(distribution: Distribution) -> str:
    if isinstance(distribution, Mapping):
        return ", ".join(f"{level} ({count:,})" for level, count in distribution.items())
    low, median, high = distribution
    return f"median {median:.4g} (quartiles {low:.4g} and {high:.4g})"
