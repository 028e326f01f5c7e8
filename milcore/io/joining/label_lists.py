"""Label cells that list several labels, such as "Dog,Speech"."""

from collections import Counter

from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.text_column import TextColumn
from milcore.io.parsing.values import parse_measurement
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import format_quoted_list
from milcore.utils import InputError, Option

_COMMON_SEPARATORS = ",;|"


def expand_label_lists(
    table: InstanceTable, role_options: RoleOptions, log: ReadLog
) -> InstanceTable:
    """With `label_separator`, replace the label column by one 0/1 column for each listed label.

    Raises:
        InputError: In training, if cells list labels and `label_separator` is not set.
    """
    columns = table.columns.get("label", [])
    separator = role_options.label_separator
    if not separator:
        for column in columns:
            _reject_label_lists(column, role_options)
        return table
    if not columns and role_options.is_prediction:
        return table
    if len(columns) != 1:
        raise InputError(Option("label_separator"), f" takes one label column, not {len(columns)}")

    (column,) = columns
    labels_by_cell = {text: _split_cell(text, separator) for text in column.values}
    listed_names = {name for labels in labels_by_cell.values() for name in labels}
    names = role_options.get_classes(column.name) or sorted(listed_names)
    unknown_names = sorted(listed_names.difference(names))
    if unknown_names:
        log.warn_assumption(
            f"the labels {format_quoted_list(unknown_names)} did not occur in training, and are "
            "ignored"
        )

    def make_indicator(name: str) -> TextColumn:
        indicator = TextColumn(name, column.rows, column.codes, column.values)
        return indicator.map_values(lambda text: text and str(int(name in labels_by_cell[text])))

    table = table.with_columns(label=list(map(make_indicator, names)))
    classes = {**table.prediction_options.get("classes", {}), column.name: names}
    return table.with_prediction_options(label_separator=separator, classes=classes)


def _split_cell(text: str, separator: str) -> list[str]:
    return [name.strip() for name in text.split(separator) if name.strip()]


def _reject_label_lists(column: TextColumn, role_options: RoleOptions) -> None:
    """Raise `InputError` if the same names occur in several combinations.

    A qualifier such as that of "Carcinoma, NOS" follows a space and never begins a cell.
    """
    has_classes = column.declared_values or role_options.get_classes(column.name) is not None
    if has_classes or role_options.is_prediction:
        return
    all_characters = "".join(column.values)
    for separator in filter(all_characters.__contains__, _COMMON_SEPARATORS):
        cells = {text: _split_cell(text, separator) for text in column.values}
        first_names = {names[0] for names in cells.values() if names}
        cell_counts = Counter(name for names in cells.values() for name in set(names))
        for text, names in cells.items():
            if len(names) < 2 or parse_measurement(text):
                continue
            has_shared_name = max(cell_counts[name] for name in names) > 1
            is_unspaced = f"{separator} " not in text
            if not first_names.isdisjoint(names[1:]) or (has_shared_name and is_unspaced):
                column.reject_values(
                    [text],
                    ", which lists several labels. If each combination is one class, pass ",
                    Option("categorical", column.name),
                    "; to predict each label separately, pass ",
                    Option("label_separator", separator),
                )
