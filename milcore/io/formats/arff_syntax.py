"""The grammar of ARFF: its header, and its dense, sparse, weighted and relational rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from milcore.io.limits import check_column_count
from milcore.io.text import is_number, quote_value
from milcore.utils import InputError

_QUOTED_PATTERN = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_TOKEN = re.compile(rf"{_QUOTED_PATTERN}|%.*|[{{}}]|[^\s,{{}}%]++")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

NumberedLines: TypeAlias = Iterator[tuple[int, str]]
# A dense row, or the cells of a sparse row by attribute index.
ArffRow: TypeAlias = list[str] | dict[int, str]


@dataclass
class ArffHeader:
    """The declarations of an ARFF file.

    Attributes:
        names: The attribute names, with a relational attribute replaced by its inner attributes.
        declared_values: The values of each nominal attribute, by index.
        inner_indices: The indices of the inner attributes; None without a relational attribute.
    """

    relation: str = ""
    names: list[str] = field(default_factory=list)
    declared_values: dict[int, list[str]] = field(default_factory=dict)
    inner_indices: range | None = None

    @property
    def outer_indices(self) -> list[int]:
        inner_indices = self.inner_indices or ()
        return [index for index in range(len(self.names)) if index not in inner_indices]

    def get_default_value(self, index: int) -> str:
        """Return the value of an attribute that a sparse row omits."""
        return self.declared_values.get(index, ["0"])[0]


class ArffLine(NamedTuple):
    """A data line: its instances (none for an empty bag), its weight, and if theirs differ."""

    instances: list[ArffRow]
    weight: float
    has_instance_weights: bool


def parse_header(path: Path, lines: NumberedLines) -> ArffHeader:
    """Consume `lines` up to and including @data."""
    header = ArffHeader()
    relational_start = None  # The index of the first inner attribute, until @end.
    for line_number, line in lines:
        keyword, *arguments = _tokenize(line) or [""]
        keyword = keyword.lower()
        location = f"{path}, line {line_number}"
        is_attribute = keyword == "@attribute" and len(arguments) > 1
        if keyword == "@data" and header.names and relational_start is None:
            return header
        if keyword == "@relation":
            header.relation = line
        elif (
            keyword == "@end"
            and relational_start is not None
            and relational_start < len(header.names)
        ):
            header.inner_indices = range(relational_start, len(header.names))
            relational_start = None
        elif is_attribute and arguments[1].lower() == "relational":
            if relational_start is not None or header.inner_indices is not None:
                raise InputError(f"{location} has a second relational attribute; the limit is one")
            relational_start = len(header.names)
        elif is_attribute:
            _add_attribute(header, arguments)
            check_column_count(path, len(header.names))
        # Text above the first declaration is a title.
        elif header.relation or header.names or keyword.startswith("@"):
            terminator = "@data" if relational_start is None else "@end"
            raise InputError(
                f"{location} has {quote_value(line)} where @attribute NAME TYPE or {terminator} "
                "was expected"
            )
    raise InputError(f"{path} has no @data line; it is truncated, or not an ARFF file")


def parse_data_line(location: str, line: str, header: ArffHeader) -> ArffLine:
    """Parse one line. The outer cells of a relational line are repeated in each instance."""
    inner_indices = header.inner_indices
    if inner_indices is None:
        row, weight = _parse_row(location, line, len(header.names))
        return ArffLine([row], weight, False)

    outer_row, weight = _parse_row(location, line, len(header.names) - len(inner_indices) + 1)
    if isinstance(outer_row, dict):
        raise InputError(f"{location} is a sparse row; write out each value outside the bag")
    cells_before = outer_row[: inner_indices.start]
    cells_after = outer_row[inner_indices.start + 1 :]
    outer_cells = dict(enumerate(cells_before)) | dict(enumerate(cells_after, inner_indices.stop))
    bag_text = outer_row[inner_indices.start].strip()
    instance_lines = [] if bag_text in ("", "?") else bag_text.split("\n")

    instances: list[ArffRow] = []
    instance_weights = set()
    for number, text in enumerate(instance_lines, 1):
        row, row_weight = _parse_row(f"{location}, instance {number}", text, len(inner_indices))
        instance_weights.add(row_weight)
        if isinstance(row, dict):
            inner_cells = {inner_indices.start + index: cell for index, cell in row.items()}
            instances.append(outer_cells | inner_cells)
        else:
            instances.append(cells_before + row + cells_after)
    return ArffLine(instances, weight, len(instance_weights) > 1)


def _add_attribute(header: ArffHeader, arguments: list[str]) -> None:
    name, attribute_type, *value_tokens = arguments
    values = [_unquote(token).strip() for token in value_tokens if token not in ("}", "?")]
    if attribute_type == "{" and values:
        header.declared_values[len(header.names)] = list(dict.fromkeys(values))
    header.names.append(_unquote(name).strip() or str(len(header.names) + 1))


def _tokenize(line: str) -> list[str]:
    return [token for token in _TOKEN.findall(line) if token[0] != "%"]


def _unquote(token: str) -> str:
    if token[0] in "'\"" and len(token) > 1 and token[-1] == token[0]:
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])
    return token


def _parse_row(location: str, line: str, width: int) -> tuple[ArffRow, float]:
    """Return the cells and the weight of a dense or sparse row with `width` attributes."""
    needs_tokenizer = re.search(r"""[\s'"%{]""", line)
    tokens = _tokenize(line) if needs_tokenizer else line.removesuffix(",").split(",")
    weight = 1.0
    if len(tokens) > 3 and tokens[-3::2] == ["{", "}"]:
        weight_text = tokens[-2]
        if not is_number(weight_text) or not 0 <= float(weight_text) < float("inf"):
            raise InputError(
                f"{location} has the weight {quote_value(weight_text)}; it must be 0 or more"
            )
        weight = float(weight_text)
        del tokens[-3:]
    if tokens[:1] == ["{"]:
        return _parse_sparse_cells(location, tokens, width), weight
    if len(tokens) != width:
        raise InputError(f"{location} has {len(tokens)} values where {width} are declared")
    if needs_tokenizer:
        tokens = [_unquote(token) for token in tokens]
    return tokens, weight


def _parse_sparse_cells(location: str, tokens: list[str], width: int) -> dict[int, str]:
    keys = tokens[1:-1:2]
    cells = tokens[2:-1:2]
    if tokens[-1] == "}" and len(keys) == len(cells):
        indices = [int(key) for key in keys if re.fullmatch("[0-9]{1,9}", key)]
        if len(set(indices)) == len(keys) and max(indices, default=0) < width:
            return dict(zip(indices, map(_unquote, cells), strict=True))
    raise InputError(
        f"{location} is not a sparse row {{INDEX VALUE, ...}} of distinct indices below {width}"
    )
