"""Survival targets, from the event and time columns of registries."""

import re
from collections.abc import Sequence

import numpy as np

from milcore.data.categories import normalize_text
from milcore.data.censoring import is_censoring_column_name
from milcore.io.column_roles import make_column_option
from milcore.io.joining.missing import compute_retained_fractions
from milcore.io.options import TargetOptions
from milcore.io.parsing.text_column import TextColumn
from milcore.io.parsing.values import CellValue, format_cell, matches_any_value, parse_value
from milcore.io.roles.grouping import RowGrouping
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import format_quoted_list
from milcore.linalg import AnyArray, FloatArray
from milcore.utils import InputError, Option

# The normalized values of an event column. They also appear in messages.
EVENT_STATUS = "the event"
CENSORED_STATUS = "censoring"

_DEAD_SYNONYMS = ("dead", "deceased", "died", "death", "expired")
_ALIVE_SYNONYMS = ("alive", "living")
_ALIVE_OR_LOST = re.compile(r"(0: ?)?(alive|living|censored|lost|ltfu)\b.*")
_BOOLEAN_LETTERS = {"y": 1, "t": 1, "n": 0, "f": 0}
_PREFIXED_STATUS = re.compile(r"([01]):\s*(\D.*)")  # As in cBioPortal's 1:DECEASED.
# A column of event times is filled for at most this fraction of the censored examples.
_MAX_CENSORED_FILL_FRACTION = 0.1
# If one status has times this many times less often than the other, a time column is missing.
_MAX_TIME_COVERAGE_RATIO = 5


def normalize_survival_columns(
    table: InstanceTable, target_options: TargetOptions
) -> InstanceTable:
    """Map the event column to `EVENT_STATUS` and `CENSORED_STATUS`, and merge the time columns."""
    column = table.get_column("event")
    if column is None or "time" not in table.columns:
        return table
    if target_options.event_values:
        event_texts, prediction_options = _match_event_values(column, target_options)
    else:
        event_texts = _infer_event_texts(column)
        prediction_options = {"event": [column.name]}
    table = table.with_prediction_options(**prediction_options)
    events = column.map_values(
        lambda text: text and (EVENT_STATUS if text in event_texts else CENSORED_STATUS)
    )
    times = _merge_time_columns(table.columns["time"], events, table.grouping)
    _check_time_coverage(events, times, table.grouping)
    return table.with_columns(event=[events], time=[times])


def make_survival_labels(events: TextColumn, times: TextColumn, grouping: RowGrouping) -> AnyArray:
    """Return (event, time) records as in scikit-survival. The time is NaN if either is missing."""
    texts = events.texts
    row_codes = np.select([texts == EVENT_STATUS, texts == CENSORED_STATUS], [1, 0], -1)
    codes = grouping.reduce_consistent(events, row_codes, "it must have one outcome")
    y = np.empty(grouping.example_count, [("event", bool), ("time", float)])
    y["event"] = codes == 1
    y["time"] = np.where(codes < 0, np.nan, _reduce_times(times, grouping))
    return y


def _describe_values(column: TextColumn) -> str:
    texts = sorted(filter(None, column.values))
    return f"{column.description} contains {format_quoted_list(texts)}"


def _infer_event_texts(column: TextColumn) -> list[str]:
    """Return the true values of a boolean event column. Raise `InputError` for any other."""
    texts = [text for text in column.values if text]
    is_ambiguous_name = is_censoring_column_name(column.name)
    if is_ambiguous_name or not set(map(_parse_event_flag, texts)) <= {0, 1}:
        message = _describe_values(column)
        if is_ambiguous_name:
            message += ", and a column of this name may flag either events or censoring"
        raise InputError(
            message,
            "; specify the value that means the event, as in ",
            Option("event", f"{column.name}=VALUE"),
            ", and the others count as censored",
        )
    return list(filter(_parse_event_flag, texts))


def _match_event_values(
    column: TextColumn, target_options: TargetOptions
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the cells that match the user's event values, and the options for new data.

    Raises:
        InputError: If another cell is not known to mean censoring. It could be a misspelled event,
            or a code such as 9 for an unknown status.
    """
    event_values = target_options.event_values
    texts = [text for text in column.values if text]
    event_texts = [text for text in texts if _matches_status(text, event_values)]
    if texts and not event_texts:
        raise InputError(
            f"{_describe_values(column)}, and no {format_quoted_list(event_values)} for ",
            Option("event"),
        )

    other_texts = [text for text in texts if text not in event_texts]
    censored_values = target_options.censored_values or _infer_censored_values(column, other_texts)
    censored_texts = [text for text in other_texts if _matches_status(text, censored_values)]
    event_options = [f"{column.name}={value}" for value in event_values]
    for text in other_texts:
        if text not in censored_texts:
            column.reject_values(
                [text],
                ", which is known neither as the event nor as censored; pass ",
                Option("event", [*event_options, f"{column.name}={text}"]),
                ", or ",
                Option("censored", [*censored_texts, text]),
                ", or ",
                Option("missing", text),
            )
    all_censored = list(dict.fromkeys([*target_options.censored_values, *other_texts]))
    return event_texts, {"event": event_options, "censored": all_censored}


def _infer_censored_values(column: TextColumn, texts: list[str]) -> list[str]:
    """Return those `texts` that are known words, small codes, or else the most frequent."""
    censored = [text for text in texts if _ALIVE_OR_LOST.fullmatch(normalize_text(text))]
    if not any(_matches_status(text, _ALIVE_SYNONYMS) for text in censored):
        counts = column.value_counts
        most_frequent = max(
            texts, key=lambda text: (text not in censored, counts[text]), default=""
        )
        censored.append(most_frequent)
    # The code 9 and above conventionally mean an unknown status.
    return censored + [text for text in texts if parse_value(text) in range(9)]


def _merge_time_columns(
    columns: list[TextColumn], events: TextColumn, grouping: RowGrouping
) -> TextColumn:
    """Return each example's time, from whichever of `columns` is filled.

    If several are filled, an example with the event uses the column that censored examples leave
    empty, and a censored example uses the latest time.
    """
    if len(columns) == 1:
        return columns[0]
    name = " or ".join(column.name for column in columns)
    times = np.column_stack([_reduce_times(column, grouping) for column in columns])
    has_event = grouping.reduce_any(events.texts == EVENT_STATUS)
    is_censored = grouping.reduce_any(events.texts == CENSORED_STATUS)
    censored_fill_counts = np.isfinite(times[is_censored]).sum(axis=0)
    is_event_column = censored_fill_counts <= _MAX_CENSORED_FILL_FRACTION * is_censored.sum()

    merged_times = np.fmax.reduce(times, axis=1)
    if is_event_column.sum() == 1:
        event_times = times[:, np.argmax(is_event_column)]
        merged_times = np.where(has_event & ~np.isnan(event_times), event_times, merged_times)
    else:
        is_ambiguous = has_event & (merged_times > np.fmin.reduce(times, axis=1))
        if is_ambiguous.any():
            row = int(np.argmax(is_ambiguous[grouping.example_indices]))
            raise InputError(
                f"{events.rows.format_location(row)}: {grouping.format_example(row)} has the event "
                f"and several times, in {name}; keep only the event time, or pass one column as ",
                Option("time"),
            )
    texts = ["" if np.isnan(time) else format_cell(time) for time in merged_times.tolist()]
    row_texts = np.array(texts, object)[grouping.example_indices]
    return TextColumn.from_cells(name, columns[0].rows, row_texts)


def _check_time_coverage(events: TextColumn, times: TextColumn, grouping: RowGrouping) -> None:
    """Raise `InputError` if times are missing mostly for one status, which would bias the fit."""
    has_time = grouping.reduce_any(times.nonempty_codes >= 0)
    coverage = compute_retained_fractions(events.texts, ~has_time[grouping.example_indices])
    if coverage and min(coverage.values()) < max(coverage.values()) / _MAX_TIME_COVERAGE_RATIO:
        status = min(coverage, key=coverage.__getitem__)
        raise InputError(
            f"column {times.name!r} has no time for {1 - coverage[status]:.0%} of the examples "
            f"whose follow-up ends in {status}. Registries store event times and censoring times "
            "in two columns, such as days_to_death and days_to_last_follow_up; pass both as ",
            make_column_option("time"),
        )


def _reduce_times(column: TextColumn, grouping: RowGrouping) -> FloatArray:
    """Return each example's time, or NaN."""
    numbers = column.numbers
    distinct_times, row_codes = np.unique(numbers, return_inverse=True)
    row_codes = np.where(np.isnan(numbers), -1, row_codes)
    codes = grouping.reduce_consistent(column, row_codes, "it must have one time")
    return np.asarray(np.append(distinct_times, np.nan)[codes])


def _parse_event_flag(text: str) -> CellValue:
    """Return 1 or 0 for a cell that is a boolean, and another value otherwise."""
    if text.lower() in _BOOLEAN_LETTERS:
        return _BOOLEAN_LETTERS[text.lower()]
    prefixed = _PREFIXED_STATUS.fullmatch(text)
    return parse_value(prefixed[1] if prefixed else text, booleans=True)


def _matches_status(text: str, values: Sequence[str]) -> bool:
    """Return True if `text` is one of `values`, or another registry's synonym for one."""
    accepted = [synonym for value in values for synonym in _list_synonyms(value)]
    return any(matches_any_value(synonym, accepted) for synonym in _list_synonyms(text))


def _list_synonyms(status: str) -> list[str]:
    """Expand "1:DECEASED" to ["1:DECEASED", "1", "DECEASED", "dead"]."""
    prefixed = _PREFIXED_STATUS.fullmatch(status)
    synonyms = [status, *(prefixed.groups() if prefixed else ())]
    word = synonyms[-1].lower()
    return synonyms + [group[0] for group in (_DEAD_SYNONYMS, _ALIVE_SYNONYMS) if word in group]
