"""CSV, TSV and other delimited text."""

from milcore.io.formats.reader import Reader, Request, Source
from milcore.io.formats.sidecars import apply_sidecar_files
from milcore.io.log import ReadLog
from milcore.io.parsing.delimited import parse_delimited
from milcore.io.parsing.dialect import detect_text_layout
from milcore.io.parsing.layout import Layout, TextRows, is_range_index
from milcore.io.parsing.table import is_saved_index
from milcore.io.parsing.values import is_decimal
from milcore.io.roles.assignment import assign_roles
from milcore.io.roles.features import build_instance_table
from milcore.io.roles.instance_table import InstanceTable


class CsvReader(Reader):
    name = "csv"
    aliases = ("tsv",)
    suffixes = (".csv", ".tsv")
    in_folders = True

    def read(self, source: Source, request: Request) -> InstanceTable:
        layout = detect_text_layout(
            source.path, source.text, request.parse, request.roles, source.log
        )
        table = read_delimited(source.text, layout, request, source.log)
        return apply_sidecar_files(table, request.roles, source.log)

    def read_bag(self, source: Source, request: Request) -> InstanceTable | None:
        if not source.text.strip(b' \t\n",;'):
            return None
        layout = detect_text_layout(
            source.path, source.text, request.parse, request.roles, source.log, _is_bag_header
        )
        if not layout.sample_rows:
            return None
        return read_delimited(source.text, layout, request, source.log)


def read_delimited(data: bytes, layout: Layout, request: Request, log: ReadLog) -> InstanceTable:
    """Assign roles to the columns of `layout`, and parse the text `data` accordingly."""
    roles = assign_roles(layout.header, request.roles, log)
    table = parse_delimited(data, layout, roles, request.parse, request.roles, log)
    return build_instance_table(table, roles, request.roles, log)


def _is_bag_header(row: list[str], rows_below: TextRows) -> bool:
    """Return True for names, or for the 0, 1, 2, ... that pandas writes for unnamed columns."""
    numbers = [cell for cell in row if is_decimal(cell)]
    if is_range_index(numbers) and (len(numbers) > 2 or not numbers):
        return True
    for index, cell in enumerate(row):
        is_name = not is_decimal(cell) and not is_saved_index(cell)
        if is_name and all(index < len(other) and is_decimal(other[index]) for other in rows_below):
            return True
    # "0" or "0,1" could be data, unless the rows below have fractional values.
    has_fractions = not rows_below or any("." in cell for other in rows_below for cell in other)
    return numbers in (["0"], ["0", "1"]) and has_fractions
