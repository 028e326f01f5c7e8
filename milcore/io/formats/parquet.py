"""Parquet tables, read with pyarrow."""

from pathlib import Path
from typing import TYPE_CHECKING

from milcore.io.formats.reader import Reader, Request, Source, import_optional
from milcore.io.limits import check_column_count, check_expansion, check_memory
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.parsing.table import Table
from milcore.io.roles.assignment import assign_roles
from milcore.io.roles.features import build_instance_table
from milcore.io.roles.instance_table import InstanceTable
from milcore.utils import InputError, Option, translate_read_errors

if TYPE_CHECKING:
    import pyarrow

_MIN_BYTES_PER_CELL = 4  # A decoded cell takes at least a dictionary index.


class ParquetReader(Reader):
    name = "parquet"
    signatures = (b"PAR1\x15",)
    suffixes = (".parquet", ".pq")
    in_folders = True

    def read(self, source: Source, request: Request) -> InstanceTable:
        return _convert_to_instances(read_arrow_table(source.path), source, request)

    def read_bag(self, source: Source, request: Request) -> InstanceTable | None:
        arrow_table = read_arrow_table(source.path)
        if not arrow_table.num_rows:
            return None
        return _convert_to_instances(arrow_table, source, request)


def read_arrow_table(path: Path) -> "pyarrow.Table":
    """Read a Parquet file, after checking the decoded size that its metadata declares."""
    parquet = import_optional(path, "pyarrow.parquet", "parquet")
    with translate_read_errors(path, Exception), path.open("rb") as file:
        metadata = parquet.ParquetFile(file).metadata
        column_indices = range(metadata.num_columns)
        check_column_count(path, metadata.num_columns)
        row_groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        cell_count = sum(
            group.column(index).num_values for group in row_groups for index in column_indices
        )
        declared_bytes = sum(group.total_byte_size for group in row_groups)
        decoded_bytes = max(_MIN_BYTES_PER_CELL * cell_count, declared_bytes)
        check_expansion(path, decoded_bytes)
        check_memory(path, decoded_bytes)
        # Text stays dictionary-encoded: a long string repeated in every row would exhaust memory.
        parquet_file = parquet.ParquetFile(file, read_dictionary=column_indices)
        arrow_table = parquet_file.read(use_threads=False)
        arrow_table.validate(full=True)
    return arrow_table


def convert_arrow_table(
    path: Path, arrow_table: "pyarrow.Table", parse_options: ParseOptions, role_options: RoleOptions
) -> Table:
    """Convert to a `Table`. Vector columns are expanded; other nested columns cannot be used."""
    import pyarrow

    names: list[str] = []
    arrays = []
    errors = {}
    with translate_read_errors(path, Exception):
        for field_name, field in zip(arrow_table.column_names, arrow_table.columns, strict=True):
            for name, array in _expand_vectors(path, field_name.strip(), field, role_options):
                if pyarrow.types.is_nested(array.type):
                    errors[len(names)] = InputError(
                        f"{path}: column {name!r} has the type {array.type}; "
                        "convert it to numbers, or exclude it with ",
                        Option("ignore", name),
                    )
                    array = pyarrow.nulls(len(array))
                names.append(name)
                arrays.append(array)
        flat_table = pyarrow.table(arrays, names)
        frame = flat_table.to_pandas(integer_object_nulls=True, split_blocks=True)
        stored_columns = (arrow_table.schema.pandas_metadata or {}).get("columns", ())
        categorical_names = {
            str(column["name"]).strip()
            for column in stored_columns
            if column["pandas_type"] == "categorical"
        }
    table = Table.from_dataframe(path, frame, parse_options.decimal)
    # All text is read dictionary-encoded, so only the metadata shows which columns are categorical.
    is_categorical = {index: name in categorical_names for index, name in enumerate(names)}
    table = table.replace_column_field("is_categorical", is_categorical)
    return table.replace_column_field("deferred_error", errors)


def _convert_to_instances(
    arrow_table: "pyarrow.Table", source: Source, request: Request
) -> InstanceTable:
    table = convert_arrow_table(source.path, arrow_table, request.parse, request.roles)
    with translate_read_errors(source.path, Exception):
        index_names = (arrow_table.schema.pandas_metadata or {}).get("index_columns", ())
    saved_indices = [column.index for column in table.columns if column.name in index_names]
    roles = assign_roles(table.header, request.roles, source.log, {"index": saved_indices})
    return build_instance_table(table, roles, request.roles, source.log)


def _expand_vectors(
    path: Path, name: str, column: "pyarrow.ChunkedArray", role_options: RoleOptions
) -> list[tuple[str, "pyarrow.Array"]]:
    """Expand a column of equal-length float vectors to `name_0`, `name_1`, ...; keep any other."""
    from pyarrow import array, types

    value_type = getattr(column.type, "value_type", None)
    if not types.is_nested(column.type) or value_type is None or not types.is_floating(value_type):
        return [(name, column)]
    column = column.combine_chunks()
    lengths = column.value_lengths().unique().to_pylist()
    if len(lengths) != 1 or not lengths[0] or name in role_options.get_columns("ignore"):
        return [(name, column)]
    check_column_count(path, lengths[0])
    vectors = column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)
    return [(f"{name}_{index}", array(values)) for index, values in enumerate(vectors.T)]
