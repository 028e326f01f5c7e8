"""An anonymous summary of a cohort, as counts and quartiles."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TypedDict, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from milcore.core import LabelKind
from milcore.data.categories import get_category_key
from milcore.inference import ExampleSet
from milcore.linalg import AnyArray
from milcore.metrics.survival_curves import compute_median_follow_up

# The three quartiles of a numeric column, or the count of each level of a categorical one.
Distribution = list[float] | dict[str, int]

COUNT_KEYS = ("examples", "patients", "sites", "instances", "events")
# Rarer levels of a covariate are counted together.
_MAX_LEVEL_COUNT = 12


class CohortSummary(TypedDict, total=False):
    """Built-in types only, because model files and JSON output store it."""

    examples: int
    instances: int
    patients: int
    sites: int
    events: int
    median_follow_up: float
    longest_follow_up: float
    quartiles: list[float]
    classes: dict[str, int]
    covariates: dict[str, Distribution]


def summarize_cohort(
    examples: ExampleSet, label_kind: type[LabelKind], classes: AnyArray | Sequence[str] | None
) -> CohortSummary:
    """Count the examples, and describe their labels and covariates."""
    summary: CohortSummary = {"examples": len(examples), "instances": int(examples.offsets[-1])}
    if examples.patients is not None:
        summary["patients"] = int(examples.patient_codes.max() + 1)
    if examples.site is not None:
        summary["sites"] = len(pd.unique(examples.site))
    summary.update(_summarize_labels(examples, label_kind, classes))
    covariates = make_covariate_table(examples)
    if not covariates.empty:
        summary["covariates"] = {name: _summarize_column(covariates[name]) for name in covariates}
    return summary


def is_valid_cohort_summary(summary: object) -> TypeGuard[CohortSummary]:
    """Return True if `summary`, read from a model file, has the types of `CohortSummary`."""
    if not isinstance(summary, Mapping):
        return False
    covariates = summary.get("covariates", {})
    if not isinstance(covariates, Mapping):
        return False
    numbers = [summary[key] for key in (*COUNT_KEYS, "median_follow_up") if key in summary]
    distributions = [summary[key] for key in ("quartiles", "classes") if key in summary]
    return (
        all(isinstance(number, Real) for number in numbers)
        and isinstance(summary.get("longest_follow_up", 0.0), float)
        and all(map(_is_distribution, [*distributions, *covariates.values()]))
    )


def make_covariate_table(examples: ExampleSet) -> pd.DataFrame:
    """Return the covariates as float or categorical columns, with one spelling per level."""
    table = pd.DataFrame(examples.bags.covariates).reset_index(drop=True)
    table = table.reindex(range(len(examples))).infer_objects()
    table.columns = [name if isinstance(name, str) else f"covariate {name}" for name in table]
    for name in table:
        if pd.api.types.is_numeric_dtype(table[name]):
            table[name] = table[name].astype(float)
        else:
            levels = table[name].astype(str).str.strip()
            first_spellings = levels.groupby(levels.map(get_category_key)).transform("first")
            table[name] = first_spellings.astype("category")
    return table


def _summarize_labels(
    examples: ExampleSet, label_kind: type[LabelKind], classes: AnyArray | Sequence[str] | None
) -> CohortSummary:
    y_true = examples.y_true[examples.labeled_indices]
    if label_kind.is_time_to_event:
        return {
            "events": int(y_true["event"].sum()),
            "median_follow_up": compute_median_follow_up(y_true["event"], y_true["time"]),
            "longest_follow_up": float(y_true["time"].max()),
        }
    if label_kind.is_continuous and not label_kind.is_multioutput and y_true.ndim == 1:
        return {"quartiles": _compute_quartiles(y_true)}
    if classes is None:
        return {}
    if label_kind.is_nominal and label_kind.is_multioutput:
        output_names = getattr(examples.y, "columns", classes)
        class_counts = {
            f"{name} = {value}": int(count)
            for name, column in zip(output_names, y_true.T, strict=True)
            for value, count in pd.Series(column).value_counts().items()
        }
        return {"classes": class_counts}
    if label_kind.estimator_type == "classifier":
        indicators = y_true == 1 if y_true.ndim == 2 else y_true[:, None] == classes
        counts = indicators.sum(axis=0).tolist()
        return {"classes": dict(zip(map(str, classes), counts, strict=False))}
    return {}


def _summarize_column(column: pd.Series) -> Distribution:
    if column.dtype != "category":
        return _compute_quartiles(column)
    counts = column.value_counts()
    frequent_counts = counts.iloc[:_MAX_LEVEL_COUNT]
    level_counts = {str(level): int(count) for level, count in frequent_counts.items()}
    if len(counts) > _MAX_LEVEL_COUNT:
        level_counts["(others)"] = int(counts.iloc[_MAX_LEVEL_COUNT:].sum())
    return level_counts


def _compute_quartiles(values: ArrayLike) -> list[float]:
    return list(map(float, np.nanpercentile(np.asarray(values, dtype=float), [25, 50, 75])))


def _is_distribution(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(count, Real) for count in value.values())
    if not isinstance(value, list | tuple) or len(value) != 3:
        return False
    return all(isinstance(quartile, Real) for quartile in value)
