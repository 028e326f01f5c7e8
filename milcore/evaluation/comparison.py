"""The paired difference between two models' predictions for the same examples."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from milcore.evaluation.prediction_table import (
    DEFAULT_COLUMN_NAMES,
    TARGET_TYPE_COLUMN,
    WEIGHT_COLUMN,
    PredictionTable,
)
from milcore.evaluation.results import Evaluation, ModelComparison
from milcore.evaluation.table_parsing import ParsedTable, parse_tables
from milcore.linalg import FloatArray, IntArray
from milcore.metrics import Jackknife, MetricFunction
from milcore.model_selection import merge_groupings
from milcore.utils import InputError, Option, warn

_ColumnNames = Mapping[str, str | Sequence[str] | None]


def compare(
    first: object,
    second: object,
    *,
    columns: _ColumnNames | None = None,
    pos_label: object = None,
    skip_missing: bool = False,
    names: tuple[str, str] = ("A", "B"),
) -> ModelComparison:
    """Compare two evaluations, or two tables of held-out predictions, example by example.

    A table is a DataFrame or a dict of columns, with ids, true labels and scores. The metrics are
    those of `cross_validate`, with each table's target type, folds and weights. The intervals
    resample the groups and held-out sites of both tables.

    Args:
        columns: Nonstandard column names, one or several for each of the roles "id", "truth",
            "score", "event", "fold" and "patient".
        pos_label: The class that sensitivity and average precision refer to, and that high scores
            indicate in a table that does not state it. For several targets, one value for all or
            a mapping from their names.
        skip_missing: Exclude the examples that occur in only one of the tables.
        names: The names of the two models.
    """
    full_first, full_second = _make_tables((first, second), names, columns or {})
    first_table = full_first.intersect(full_second)
    second_table = full_second.intersect(full_first)
    ids = pd.Index(first_table.frame["id"]).unique()
    if not len(ids):
        raise InputError(f"{names[0]} and {names[1]} have no id in common")
    all_ids = pd.Index(pd.concat([full_first.frame["id"], full_second.frame["id"]]))
    unpaired_ids = all_ids.difference(ids).tolist()
    if unpaired_ids and not skip_missing:
        raise InputError(
            f"{len(unpaired_ids):,} examples are in only one of the tables, such as "
            f"{unpaired_ids[0]!r}; to compare on the others, pass ",
            Option("skip_missing", True),
        )
    first_table.check_same_labels(second_table)

    _warn_of_shared_weights(full_first, full_second)
    weights = _get_common_weights(first_table, second_table, ids)

    first_parsed, second_parsed = parse_tables(first_table, second_table, pos_label)
    first_metric, first_groups = _index_by_example(first_table, first_parsed, ids)
    second_metric, second_groups = _index_by_example(second_table, second_parsed, ids)
    groups = merge_groupings(first_groups, second_groups)
    column_count = 1 + len(first_table.frame) // len(ids)
    jackknife = Jackknife(groups, np.arange(len(ids)), weights, column_count)
    is_cross_validated = first_table.is_cross_validated or second_table.is_cross_validated
    difference = jackknife.compute_difference_intervals(
        first_metric, second_metric, is_cross_validated
    )
    if not difference:
        raise InputError(
            f"{names[0]} and {names[1]} have no metric in common; their target types are "
            f"'{first_parsed.predictions.kind.name}' and '{second_parsed.predictions.kind.name}'"
        )
    # The verdict uses the first metric, and a ranking metric is undefined under leave-one-out.
    difference = dict(sorted(difference.items(), key=lambda item: bool(np.isnan(item[1].value))))
    first_values = first_metric(weights)
    second_values = second_metric(weights)
    return ModelComparison(
        names=names,
        examples=len(ids),
        groups=int(groups.max() + 1),
        positive=[
            parsed.score_class
            for parsed in (first_parsed, second_parsed)
            if parsed.score_class is not None
        ],
        first={name: float(first_values[name]) for name in difference},
        second={name: float(second_values[name]) for name in difference},
        difference=difference,
        left_out=unpaired_ids,
        pos_label=first_parsed.positive_class,
    )


def _make_tables(
    sources: Sequence[object], names: Sequence[str], columns: _ColumnNames
) -> list[PredictionTable]:
    """Parse each source. A column in `columns` must exist in at least one of them."""
    frames = []
    for source in sources:
        frame = pd.DataFrame(source.table() if isinstance(source, Evaluation) else source)
        frames.append(frame.rename(columns=str).reset_index(drop=True))
    requested_columns = {
        role: np.atleast_1d(value).tolist() for role, value in columns.items() if value
    }
    for role, column_names in requested_columns.items():
        if role not in DEFAULT_COLUMN_NAMES:
            valid_roles = ", ".join(DEFAULT_COLUMN_NAMES)
            raise InputError(f"columns has the key {role!r}; the valid keys are {valid_roles}")
        for column_name in column_names:
            if not any(column_name in frame for frame in frames):
                raise InputError("neither table has the column of ", Option(role, column_name))
    foreign_columns = {
        column for frame in frames if TARGET_TYPE_COLUMN not in frame for column in frame
    }
    # A name that identifies another tool's column may mean something else in milcore's table.
    milcore_columns = {
        role: [column for column in column_names if column not in foreign_columns]
        for role, column_names in requested_columns.items()
    }
    return [
        PredictionTable.from_frame(
            frame, name, milcore_columns if TARGET_TYPE_COLUMN in frame else requested_columns
        )
        for frame, name in zip(frames, names, strict=True)
    ]


def _warn_of_shared_weights(first: PredictionTable, second: PredictionTable) -> None:
    """Warn if an unweighted evaluation is scored with the weights of the other table."""
    for table, other in ((first, second), (second, first)):
        is_unweighted = TARGET_TYPE_COLUMN in table.frame and WEIGHT_COLUMN not in table.frame
        if is_unweighted and WEIGHT_COLUMN in other.frame:
            warn(f"{table.name} has no {WEIGHT_COLUMN}, so it is scored with that of {other.name}")


def _get_common_weights(
    first: PredictionTable, second: PredictionTable, ids: pd.Index
) -> FloatArray:
    """Return the weight of each of `ids`. A paired difference needs equal weights in both."""
    if WEIGHT_COLUMN not in first.frame:
        return np.ones(len(ids))
    weights, other_weights = (
        pd.Series(table.get_numbers(WEIGHT_COLUMN), table.frame["id"])
        .groupby(level=0)
        .first()[ids]
        .to_numpy()
        for table in (first, second)
    )
    if weights.min() < 0 or not weights.any():
        raise InputError(f"{WEIGHT_COLUMN} must be non-negative, and positive for some example")
    mismatches = np.flatnonzero(~np.isclose(weights, other_weights, rtol=1e-4, atol=0))
    if len(mismatches):
        index = mismatches[0]
        raise InputError(
            f"{ids[index]!r} has the {WEIGHT_COLUMN} {weights[index]:g} in {first.name}, and "
            f"{other_weights[index]:g} in {second.name}; remove that column from one table to "
            "use the other's for both"
        )
    return np.asarray(weights)


def _index_by_example(
    table: PredictionTable, parsed: ParsedTable, ids: pd.Index
) -> tuple[MetricFunction, IntArray]:
    """Return the table's metric and groups with one entry per id. An id may have several rows."""
    example_indices = ids.get_indexer(table.frame["id"])
    _, first_rows = np.unique(example_indices, return_index=True)
    groups = table.compute_groups()[first_rows]
    return lambda weights: parsed.compute_metrics(weights[..., example_indices]), groups
