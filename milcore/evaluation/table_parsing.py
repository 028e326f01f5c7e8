"""Convert a `PredictionTable` back to the `LabeledPredictions` from which metrics are computed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from milcore.core import LabeledPredictions, LabelKind, Predictions, Target, get_registered
from milcore.evaluation.prediction_table import (
    POSITIVE_COLUMN,
    TARGET_TYPE_COLUMN,
    PredictionTable,
    normalize_labels,
)
from milcore.linalg import AnyArray, FloatArray
from milcore.metrics import MetricValue
from milcore.utils import InputError, Option

_RANKING_METRICS = frozenset({"auc", "average_precision"})
_DECISION_METRICS = frozenset({"accuracy", "balanced_accuracy", "sensitivity", "specificity"})
# A column such as p_1 or prob_tumor names the class of its scores.
_CLASS_SCORE_COLUMN = re.compile(r"(?:y_)?(?:p|prob|proba|probability|score|logit)[_:. ](.+)", re.I)
_MISSING_LABEL = "nan"


class ParsedTable(NamedTuple):
    """The record of a table's predictions.

    Attributes:
        unavailable_metrics: The metrics for which `predictions` has only placeholder values.
        score_class: For one binary target, the class that the table's high scores indicate.
        positive_class: For one binary target, the class that the metrics refer to.
    """

    predictions: LabeledPredictions
    unavailable_metrics: frozenset[str] = frozenset()
    score_class: str | None = None
    positive_class: str | None = None

    def compute_metrics(self, weights: FloatArray) -> dict[str, MetricValue]:
        """Return the metrics of the target type that the table has the columns for."""
        return {
            name: value
            for name, value in self.predictions.compute_metrics(weights).items()
            if name.partition(":")[0] not in self.unavailable_metrics
        }


def parse_tables(
    first: PredictionTable, second: PredictionTable, pos_label: object
) -> list[ParsedTable]:
    """Parse two tables of the same examples, so that their metrics refer to the same class."""
    tables = (first, second)
    parsed_tables = []
    for table, other in (tables, tables[::-1]):
        kind = _resolve_label_kind(table, other)
        if pos_label is not None and not kind.is_nominal:
            raise InputError(
                Option("pos_label"), f" does not apply to the target type '{kind.name}'"
            )
        if kind.is_multioutput or kind.is_multilabel:
            parsed = _parse_outputs(table, kind, tables, pos_label)
        elif kind.is_nominal:
            parsed = _parse_classes(table, kind, tables, pos_label)
        elif kind.is_ordinal:
            parsed = _parse_grades(table, kind)
        else:
            parsed = _parse_values(table, kind)
        folds = pd.factorize(table.frame["fold"])[0] if "fold" in table.frame else None
        parsed_tables.append(parsed._replace(predictions=replace(parsed.predictions, fold=folds)))
    return parsed_tables


def _resolve_label_kind(table: PredictionTable, other: PredictionTable) -> type[LabelKind]:
    """Return the target type that `table` states, or else `other`, or else the columns imply."""
    label_kinds: Mapping[str, type[LabelKind]] = get_registered("label_kinds")
    name = (
        table.get_constant(TARGET_TYPE_COLUMN)
        or other.get_constant(TARGET_TYPE_COLUMN)
        or _infer_target_type(table, other)
    )
    if name not in label_kinds:
        raise InputError(
            f"the {TARGET_TYPE_COLUMN} {name!r} is not installed; install its plugin, or use one "
            f"of {', '.join(label_kinds)}"
        )
    kind = label_kinds[name]
    # Classes that the other table orders are compared as grades.
    if "truth_rank" in table.frame and kind.is_nominal:
        return label_kinds[Target.GRADE]
    return kind


def _infer_target_type(*tables: PredictionTable) -> str:
    """Return the target type of tables that do not state one."""
    table = tables[0]
    if "truth" not in table.frame:
        names = table.list_suffixes("truth")
        is_binary = all(_are_two_classes(table.get_strings(f"truth:{name}")) for name in names)
        return "class_columns" if is_binary else "number_columns"
    markers = {"truth_rank": Target.GRADE, "event": Target.SURVIVAL, "right": Target.POSITION}
    for column, target_type in markers.items():
        if any(column in table.frame for table in tables):
            return target_type
    y_true = table.get_strings("truth")
    has_class_columns = any(
        table.list_suffixes("probability")
        or ("label" in table.frame and np.isin(table.get_strings("label"), y_true).all())
        for table in tables
    )
    has_text = pd.to_numeric(pd.Series(y_true), errors="coerce").isna().any()
    is_nominal = has_class_columns or has_text or _are_two_classes(y_true)
    return Target.CLASS if is_nominal else Target.NUMBER


def _are_two_classes(labels: AnyArray) -> bool:
    values = pd.Series(np.setdiff1d(labels, [_MISSING_LABEL]))
    return len(values) <= 2 and not (pd.to_numeric(values, errors="coerce") % 1 > 0).any()


def _parse_values(table: PredictionTable, kind: type[LabelKind]) -> ParsedTable:
    """Parse continuous targets, survival times, choices, or the labels of a plugin's type."""
    scores = table.get_numbers("score")
    has_labels = "label" in table.frame and (kind.is_choice or TARGET_TYPE_COLUMN in table.frame)
    y_pred = _get_values(table, "label") if has_labels else scores
    y_true: AnyArray
    if kind.is_time_to_event:
        event = table.get_strings("event")
        if not np.isin(event, ("0", "1")).all():
            raise InputError(
                f"{table.name}: an event must be 1 if it was observed, and 0 if censored"
            )
        y_true = np.empty(len(scores), dtype=[("event", bool), ("time", float)])
        y_true["event"] = event == "1"
        y_true["time"] = table.get_numbers("truth")
    elif "truth" not in table.frame:
        names = table.list_suffixes("truth")
        y_true = np.column_stack([_get_values(table, f"truth:{name}") for name in names])
    else:
        y_true = table.get_numbers("truth") if kind.is_continuous else _get_values(table, "truth")
    relation = table.get_strings("relation") if "relation" in table.frame else None
    predictions = Predictions(y_pred, scores, kind=kind)
    return ParsedTable(LabeledPredictions(kind, y_true, predictions, relation=relation))


def _get_values(table: PredictionTable, column: str) -> AnyArray:
    """Return a column as numbers if all of its cells are numbers, and otherwise as strings."""
    strings = table.get_strings(column)
    numbers = pd.to_numeric(pd.Series(strings), errors="coerce")
    return strings if numbers.isna().any() else np.asarray(numbers)


def _parse_grades(table: PredictionTable, kind: type[LabelKind]) -> ParsedTable:
    """Another tool's predicted grades are in its `label` column, or else in `score`."""
    true_ranks = table.get_numbers("truth_rank")
    prediction_column = "label" if "label" in table.frame else "score"
    predicted_classes = pd.Series(table.get_strings(prediction_column))
    if "label_rank" in table.frame:
        predicted_ranks = table.get_numbers("label_rank")
    else:
        class_ranks = dict(zip(table.get_strings("truth"), true_ranks, strict=True))
        predicted_ranks = np.asarray(predicted_classes.map(class_ranks))
    unknown_classes = predicted_classes[np.isnan(predicted_ranks)]
    if len(unknown_classes):
        raise InputError(
            f"{table.name}: the {prediction_column} {unknown_classes.iloc[0]!r} is not a true "
            "grade; specify the column of predicted grades with ",
            Option("score", placeholder="COLUMN"),
        )
    ranks = np.arange(max(true_ranks.max(), predicted_ranks.max()) + 1)
    predictions = Predictions(predicted_ranks, predicted_ranks, classes=ranks, kind=kind)
    return ParsedTable(LabeledPredictions(kind, true_ranks, predictions))


def _parse_classes(
    table: PredictionTable,
    kind: type[LabelKind],
    tables: Sequence[PredictionTable],
    pos_label: object,
) -> ParsedTable:
    """Parse one nominal target. `tables` are both compared tables, in their order."""
    y_true = table.get_strings("truth")
    classes = _list_classes(tables)
    y_pred = _find_predicted_classes(table, classes)
    probabilities = _get_class_matrix(table, "probability", classes)
    class_scores = _get_class_matrix(table, "score", classes)
    unavailable_metrics = _DECISION_METRICS if y_pred is None else frozenset()

    score_class = None
    positive_class = None
    is_binary = len(classes) == 2 and (
        POSITIVE_COLUMN in table.frame or TARGET_TYPE_COLUMN not in table.frame
    )
    if is_binary:
        score_class = _find_score_class(table, classes, pos_label)
        positive_class = _select_positive_class(tables, classes, pos_label)
    elif pos_label is not None:
        raise InputError(Option("pos_label"), f" needs two classes, but there are {classes}")

    if class_scores is not None:
        scores = class_scores
    elif is_binary and "score" in table.frame:
        scores = table.get_numbers("score") * (1 if score_class == classes[1] else -1)
    elif probabilities is not None:
        scores = probabilities
    else:
        scores = np.zeros((len(y_true), len(classes)))
        unavailable_metrics |= _RANKING_METRICS
    predictions = Predictions(
        y_true if y_pred is None else y_pred,
        scores,
        probabilities,
        np.array(classes),
        None if positive_class is None else classes.index(positive_class),
        kind=kind,
    )
    if probabilities is None:
        probabilities = _get_class_matrix(table, "calibrated", classes)
    labeled_predictions = LabeledPredictions(kind, y_true, predictions, probabilities)
    return ParsedTable(labeled_predictions, unavailable_metrics, score_class, positive_class)


def _list_classes(tables: Sequence[PredictionTable]) -> list[str]:
    """Return the true classes, and those that only a model knows."""
    classes = set()
    for table in tables:
        classes.update(table.get_strings("truth").tolist())
        if TARGET_TYPE_COLUMN in table.frame:
            for column in {"label", POSITIVE_COLUMN}.intersection(table.frame):
                classes.update(table.get_strings(column).tolist())
        suffixes = table.list_suffixes("score") + table.list_suffixes("probability")
        classes.update(normalize_labels(suffixes).tolist())
    # If only one class occurs, the empty string stands for the other.
    return sorted(classes) if len(classes) > 1 else ["", *classes]


def _find_predicted_classes(table: PredictionTable, classes: list[str]) -> AnyArray | None:
    """Return the column `label`, or a multiclass `score` column that holds classes."""
    column = "label" if "label" in table.frame or len(classes) == 2 else "score"
    if column not in table.frame:
        return None
    labels = table.get_strings(column)
    is_class = np.isin(labels, classes)
    return labels if is_class.all() or (column == "label" and is_class.any()) else None


def _get_class_matrix(table: PredictionTable, prefix: str, classes: list[str]) -> FloatArray | None:
    """Return the columns `prefix:CLASS` as a matrix, or None unless every class has one."""
    suffixes = table.list_suffixes(prefix)
    suffix_by_class = dict(zip(normalize_labels(suffixes).tolist(), suffixes, strict=True))
    if not set(classes) <= suffix_by_class.keys():
        return None
    columns = [table.get_numbers(f"{prefix}:{suffix_by_class[name]}") for name in classes]
    return np.column_stack(columns)


def _select_positive_class(
    tables: Sequence[PredictionTable], classes: list[str], pos_label: object
) -> str:
    """Return the class to which the metrics of both tables refer."""
    if pos_label is not None:
        return _validate_class(pos_label, classes)
    stating_tables = [table for table in tables if POSITIVE_COLUMN in table.frame]
    return _find_score_class((stating_tables or tables)[0], classes, None)


def _find_score_class(table: PredictionTable, classes: list[str], pos_label: object) -> str:
    """Return the class that high scores indicate. The true labels never decide it."""
    name_match = _CLASS_SCORE_COLUMN.fullmatch(table.score_column)
    if name_match and (named_class := normalize_labels([name_match[1]])[0]) in classes:
        return str(named_class)
    stated_class = table.get_constant(POSITIVE_COLUMN)
    if stated_class is not None:
        if stated_class not in classes:
            raise InputError(
                f"{table.name}: the {POSITIVE_COLUMN} {stated_class!r} is not one of {classes}"
            )
        return stated_class
    y_pred = _find_predicted_classes(table, classes)
    if y_pred is not None and "score" in table.frame:
        scores = table.get_numbers("score")
        for name in classes:
            high_scores = scores[y_pred == name]
            low_scores = scores[y_pred != name]
            if len(high_scores) and len(low_scores) and high_scores.min() > low_scores.max():
                return name
    if pos_label is not None:
        return _validate_class(pos_label, classes)
    if classes in (["0", "1"], ["-1", "1"], ["", "1"]):
        return "1"
    raise InputError(
        f"{table.name} does not state which of {classes} a high score indicates; specify it with ",
        Option("pos_label", placeholder="LABEL"),
        f", or in a column {POSITIVE_COLUMN!r}",
    )


def _validate_class(pos_label: object, classes: list[str]) -> str:
    name = str(normalize_labels(np.array([pos_label], dtype=object))[0])
    if name not in classes:
        raise InputError(Option("pos_label", pos_label), f" is not one of {classes}")
    return name


def _parse_outputs(
    table: PredictionTable,
    kind: type[LabelKind],
    tables: Sequence[PredictionTable],
    pos_label: object,
) -> ParsedTable:
    """Parse several targets. A binary one is encoded as 1 for its positive class, else 0."""
    names = table.list_suffixes("truth")
    pos_labels = pos_label if isinstance(pos_label, Mapping) else dict.fromkeys(names, pos_label)
    for name in pos_labels.keys() - set(names):
        raise InputError(Option("pos_label"), f" names {name!r}, but the targets are {names}")
    shape = (len(table.frame), len(names))
    y_true = np.full(shape, np.nan)
    y_pred = np.zeros(shape)
    scores = np.zeros(shape)
    probabilities = np.full(shape, np.nan)
    relation = np.full(shape, "=", dtype=object)
    unavailable_metrics: frozenset[str] = frozenset()
    for index, name in enumerate(names):
        is_labeled = table.get_strings(f"truth:{name}") != _MISSING_LABEL
        if not is_labeled.any():
            continue
        cells = (is_labeled, index)
        output_table = _select_output(table, name)
        if kind.is_continuous:
            y_true[cells] = output_table.get_numbers("truth")
            y_pred[cells] = scores[cells] = output_table.get_numbers("score")
            if "relation" in output_table.frame:
                relation[cells] = output_table.get_strings("relation")
            continue
        output_tables = [_select_output(source, name) for source in tables]
        classes = _list_classes(output_tables)
        if len(classes) > 2:
            raise InputError(f"{output_table.name} needs two classes, but has {classes}")
        positive_class = _select_positive_class(output_tables, classes, pos_labels.get(name))
        score_class = _find_score_class(output_table, classes, pos_labels.get(name))
        is_flipped = score_class != positive_class
        y_true[cells] = output_table.get_strings("truth") == positive_class
        scores[cells] = output_table.get_numbers("score") * (-1 if is_flipped else 1)
        for column in {"probability", "calibrated"}.intersection(output_table.frame):
            values = output_table.get_numbers(column)
            probabilities[cells] = 1 - values if is_flipped else values
        labels = _find_predicted_classes(output_table, classes)
        if labels is None:
            unavailable_metrics = _DECISION_METRICS
        else:
            y_pred[cells] = labels == positive_class

    has_probabilities = not np.isnan(probabilities[~np.isnan(y_true)]).any()
    is_binary = kind.is_multioutput and kind.is_nominal
    predictions = Predictions(
        y_pred,
        scores,
        probabilities if has_probabilities else None,
        np.array(names),
        binary_outputs=[(np.arange(2), 1)] * len(names) if is_binary else (),
        kind=kind,
    )
    labeled_predictions = LabeledPredictions(
        kind, y_true, predictions, predictions.probabilities, relation=relation
    )
    return ParsedTable(labeled_predictions, unavailable_metrics)


def _select_output(table: PredictionTable, name: str) -> PredictionTable:
    """Return a single-target table of the rows that have a label for the output `name`."""
    roles = ("truth", "label", "score", "probability", "calibrated", "relation", POSITIVE_COLUMN)
    role_by_column = {f"{role}:{name}": role for role in roles}
    frame = table.frame.filter([*role_by_column, TARGET_TYPE_COLUMN]).rename(columns=role_by_column)
    score_columns = [role for role in ("score", "probability", "label") if role in frame]
    if not score_columns:
        raise InputError(f"{table.name} has the column 'truth:{name}' but no 'score:{name}'")
    frame["score"] = frame[score_columns[0]]
    is_labeled = table.get_strings(f"truth:{name}") != _MISSING_LABEL
    return PredictionTable(frame[is_labeled], f"{table.name}, target {name}")
