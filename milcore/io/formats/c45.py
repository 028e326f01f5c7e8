"""C4.5 files, such as Musk in the UCI repository: rows without a header, with the class last."""

import re
from dataclasses import dataclass, field, replace

from milcore.io.column_roles import ColumnRoles
from milcore.io.formats.csv import read_delimited
from milcore.io.formats.libsvm import LibsvmReader
from milcore.io.formats.reader import Reader, Request, Source
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.delimited import parse_delimited
from milcore.io.parsing.dialect import detect_text_layout, read_sample_lines
from milcore.io.parsing.layout import TextRows
from milcore.io.parsing.table import Header
from milcore.io.roles.assignment import assign_roles
from milcore.io.roles.features import build_instance_table
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import (
    is_number,
    load_text,
    normalize_column_name,
    quote_value,
    strip_compression_suffix,
)
from milcore.utils import Option

_COMMENT = re.compile(rb"(?<!\\)\|.*")
# The names given to the leading columns in the two known multiple-instance layouts.
_MUSK_NAMES = ("molecule_name", "conformation_name")
_LABEL_THIRD_NAMES = ("instance_name", "bag_name", "class")


@dataclass
class _Schema:
    """`declared_values` is [] for a discrete attribute whose values are not listed."""

    names: list[str]
    default_roles: ColumnRoles
    declared_values: dict[int, list[str]] = field(default_factory=dict)


class C45Reader(Reader):
    name = "c45"
    aliases = ("musk",)

    def recognises(self, source: Source) -> bool:
        return source.suffix in (".data", ".test") and not LibsvmReader().recognises(source)

    def read(self, source: Source, request: Request) -> InstanceTable:
        log = source.log
        data = _strip_comments(source.text, request.parse.separator)
        layout = detect_text_layout(source.path, data, request.parse, request.roles, log)
        if layout.header.has_names:
            return read_delimited(data, layout, request, log)

        width = len(layout.header.names)
        sample_rows = [row[:width] for row in layout.sample_rows if len(row) >= width]
        schema = _read_names_file(source, sample_rows, width, request.roles)
        if schema is None:
            schema = _infer_schema(sample_rows, width, request.roles, log)
        layout = replace(layout, header=Header(source.path, schema.names))
        roles = assign_roles(layout.header, request.roles, log, schema.default_roles)
        # The placeholder role keeps the discrete attributes as text.
        parse_roles = roles | {"declared": list(schema.declared_values)}
        table = parse_delimited(data, layout, parse_roles, request.parse, request.roles, log)

        last_column = table.columns[width - 1]
        if not last_column.is_numeric:  # Each row may end with a period.
            stripped = last_column.text.map_values(lambda text: text.removesuffix("."))
            table = table.replace_column_field("data", {width - 1: stripped.texts})
        declared_values = {
            index: values or sorted(set(table.columns[index].text.values) - {"", "?"})
            for index, values in schema.declared_values.items()
        }
        table = table.replace_column_field("declared_values", declared_values)
        return build_instance_table(table, roles, request.roles, log)


def _strip_comments(data: bytes, separator: str | None) -> bytes:
    """A vertical bar starts a comment, unless it is the field separator."""
    if b"|" not in data or separator == "|":
        return data
    lines = [line for line in read_sample_lines(data) if line.strip() and line.lstrip()[0] != "|"]
    separated_count = sum(bool(re.search("[,;\t]", line.partition("|")[0])) for line in lines)
    has_other_separator = 2 * separated_count > len(lines)
    return _COMMENT.sub(b"", data) if has_other_separator else data


def _read_names_file(
    source: Source, sample_rows: TextRows, width: int, role_options: RoleOptions
) -> _Schema | None:
    """Return the schema in the .names file next to the data, if it exists and matches `width`."""
    path = strip_compression_suffix(source.path).with_suffix(".names")
    if not path.is_file():
        return None
    text = _COMMENT.sub(b"", load_text(path, source.encoding)).decode()
    # An entry ends at a period before white space, or at a line break not preceded by , or :.
    raw_entries = re.split(r"(?<!\\)\.(?:\s+|$)|\n", re.sub(r"([,:])\s*\n", r"\1", text))
    entries = [entry for entry in raw_entries if entry.strip() and ":=" not in entry]
    declarations = [entry.split(":", 1) for entry in entries if ":" in entry]
    names = [name.strip() for name, _ in declarations]
    types = [attribute_type.strip() for _, attribute_type in declarations]
    if len(names) not in (width - 1, width):
        has_attributes = any(attribute_type.startswith("continuous") for attribute_type in types)
        if has_attributes and not role_options.is_prediction:
            source.log.warn_assumption(
                f"{path.name} is not used: it has {len(names)} of {width} columns"
            )
        return None

    class_entry = "" if ":" in entries[0] else entries[0].strip()
    schema = _make_declared_schema(names, types, class_entry, width)
    is_numeric = [
        attribute_type.lower().startswith("continuous") for attribute_type in types[: width - 1]
    ]
    if len(is_numeric) > 2 and not any(is_numeric[:2]) and all(is_numeric[2:]):
        _assign_musk_roles(schema, sample_rows, role_options, source.log)
    return schema


def _make_declared_schema(
    names: list[str], types: list[str], class_entry: str, width: int
) -> _Schema:
    """`class_entry` lists the classes or, in C5.0, names the attribute that contains them."""
    schema = _Schema(list(names), {"ignore": []})
    for index, attribute_type in enumerate(types):
        if attribute_type.lower() in ("ignore", "label"):
            schema.default_roles["ignore"].append(index)
        elif "," in attribute_type:
            schema.declared_values[index] = _split_values(attribute_type)
        elif attribute_type.lower().startswith("discrete"):
            schema.declared_values[index] = []

    if len(names) < width:
        schema.names.append("class")
        schema.default_roles["label"] = [width - 1]
        if "," in class_entry:
            schema.declared_values[width - 1] = _split_values(class_entry)
        return schema
    class_names = (normalize_column_name(class_entry), "class")
    for index, name in enumerate(names):
        if normalize_column_name(name) in class_names:
            schema.default_roles["label"] = [index]
            break
    return schema


def _assign_musk_roles(
    schema: _Schema, sample_rows: TextRows, role_options: RoleOptions, log: ReadLog
) -> None:
    """Use the first two columns as the bag and instance ids, if a name or the data indicates it."""
    if not re.search("molecule|bag", schema.names[0], re.IGNORECASE):
        has_unique_instances = len({row[1] for row in sample_rows}) == len(sample_rows) > 2
        if not (has_unique_instances and _forms_bags(sample_rows, 0, -1)):
            return
        message = f"{quote_value(schema.names[0])} is read as the bag, as in Musk"
        _warn_inferred_layout(message, role_options, log)
    schema.default_roles["bag"] = [0]
    schema.default_roles["ignore"] = sorted({*schema.default_roles["ignore"], 1} - {0})


def _infer_schema(
    sample_rows: TextRows, width: int, role_options: RoleOptions, log: ReadLog
) -> _Schema:
    """Without a .names file, infer the layout from the first rows or from the model's options."""
    first_cells = [row[0] for row in sample_rows] if width > 3 else []
    second_cells = [row[1] for row in sample_rows] if width > 3 else []
    is_first_text = bool(first_cells) and not is_number(first_cells[0])
    are_both_text = is_first_text and not is_number(second_cells[0])
    bag_names = tuple(role_options.get_columns("bag"))

    if bag_names == _LABEL_THIRD_NAMES[1:2] or (are_both_text and _has_label_third(sample_rows)):
        message = "its columns are read as instance, bag, label and features"
        _warn_inferred_layout(message, role_options, log)
        has_label = role_options.feature_count != width - 2
        names = list(_LABEL_THIRD_NAMES if has_label else _LABEL_THIRD_NAMES[:2])
        names += _make_feature_names(width - len(names))
        return _Schema(names, {"ignore": [0], "bag": [1], "label": [2] if has_label else []})

    has_musk_rows = (
        bool(first_cells)
        and _forms_bags(sample_rows, 0, -1)
        and len(set(zip(first_cells, second_cells, strict=True))) == len(sample_rows)
    )
    has_instance_numbers = all(cell.isdigit() for cell in second_cells)
    if (
        are_both_text
        or bag_names == _MUSK_NAMES[:1]
        or (is_first_text and has_musk_rows and has_instance_numbers)
    ):
        schema = _Schema(list(_MUSK_NAMES), {"bag": [0], "ignore": [1]})
        if not (has_musk_rows and are_both_text):
            message = "its columns are read as in Musk: bag, instance, features and label"
            _warn_inferred_layout(message, role_options, log)
    else:
        schema = _Schema([], {})
        _warn_inferred_layout("it is read as flat rows, with the label last", role_options, log)

    remaining_count = width - len(schema.names)
    has_label = role_options.feature_count != remaining_count
    schema.names += _make_feature_names(remaining_count - 1 if has_label else remaining_count)
    if len(schema.names) < width:
        schema.names.append("class")
        schema.default_roles["label"] = [width - 1]
    return schema


def _has_label_third(sample_rows: TextRows) -> bool:
    """Return True if the columns look like a unique instance id, a bag id and a bag label."""
    return (
        len({row[0] for row in sample_rows}) == len(sample_rows)
        and _forms_bags(sample_rows, 1, 2)
        and len({row[2] for row in sample_rows}) > 1
        and not _forms_bags(sample_rows, 1, -1)
    )


def _forms_bags(sample_rows: TextRows, bag_index: int, label_index: int) -> bool:
    """Return True if some rows have the same id, and all rows with one id have the same label."""
    ids = {row[bag_index] for row in sample_rows}
    id_label_pairs = {(row[bag_index], row[label_index]) for row in sample_rows}
    return len(id_label_pairs) == len(ids) < len(sample_rows)


def _make_feature_names(count: int) -> list[str]:
    return [f"f{number}" for number in range(1, count + 1)]


def _split_values(text: str) -> list[str]:
    values = re.split(r"(?<!\\),", text.removeprefix("[ordered]"))
    return list(dict.fromkeys(value.replace("\\", "").strip() for value in values if value.strip()))


def _warn_inferred_layout(message: str, role_options: RoleOptions, log: ReadLog) -> None:
    if role_options.is_prediction or "label" in role_options.columns:
        return
    log.warn_assumption(
        f"{message}; if that is wrong, pass ",
        Option("bag"),
        ", ",
        Option("label"),
        " and ",
        Option("ignore"),
        " by number",
    )
