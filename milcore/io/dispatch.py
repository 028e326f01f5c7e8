"""`read`: detect the format, call its reader, and run the join stage."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from milcore.core import get_registered
from milcore.io.cohorts.directory import read_directory
from milcore.io.cohorts.instance_join import read_and_join_instances
from milcore.io.cohorts.splits import normalize_subset_names, read_split_files
from milcore.io.dataset import Dataset
from milcore.io.formats import register_readers
from milcore.io.formats.anndata import (
    ZARR_SUFFIX,
    AnnDataReader,
    check_layer_option,
    convert_anndata,
)
from milcore.io.formats.csv import CsvReader
from milcore.io.formats.excel import check_sheet_option
from milcore.io.formats.reader import Reader, Request, Source
from milcore.io.joining.assembly import assemble_dataset
from milcore.io.log import ReadLog
from milcore.io.options import JoinOptions, ParseOptions, RoleOptions, collect_reusable_options
from milcore.io.provenance import merge_provenance
from milcore.io.roles.features import to_instance_table
from milcore.io.roles.instance_table import InstanceTable
from milcore.read_options import File, ReadOptions
from milcore.utils import InputError, Option, translate_read_errors

_DIRECTORY_FORMAT = "folder"
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
FORMATS = (
    *(name for reader in register_readers() for name in (reader.name, *reader.aliases)),
    _DIRECTORY_FORMAT,
)


def read(path: File | Any, **options: Any) -> Dataset:
    """Read a data file, or a directory with one file per slide. `ReadOptions` lists the options.

    `path` may also be an `AnnData` object.

    Raises:
        InputError: If the file cannot be read with these options.
        TooLargeError: If it exceeds a size limit.
    """
    read_options = ReadOptions(**options)
    role_options = RoleOptions.from_read_options(read_options)
    parse_options = ParseOptions.from_read_options(read_options)
    join_options = JoinOptions.from_read_options(read_options)
    request = Request(parse_options, role_options)

    is_anndata = hasattr(path, "obs") and hasattr(path, "obsm")
    input_path = Path("AnnData" if is_anndata else path)
    log = ReadLog(input_path)
    source = Source(input_path, parse_options.encoding, log)
    with translate_read_errors(input_path):
        if is_anndata:
            dataset = _read_anndata_object(path, source, request, join_options)
        else:
            dataset = _read_path(source, request, join_options)

    splits = [normalize_subset_names(split) for split in dataset.splits]
    may_skip_ids = role_options.skip_missing or role_options.is_prediction
    splits += read_split_files(join_options.split_paths, dataset, may_skip_ids, log)
    provenance = dataset.provenance.to_dict()
    return replace(
        dataset,
        splits=splits or (),
        options={**dataset.options, "provenance": provenance} if provenance else dataset.options,
        assumption_warnings=tuple(log.assumptions),
        left_out=log.exclusions,
    )


def _build_dataset(
    table: InstanceTable, request: Request, join_options: JoinOptions, log: ReadLog
) -> Dataset:
    provenance = merge_provenance(
        {table.rows.path: table.provenance}, join_options.provenance, join_options.any_encoder
    )
    dataset = assemble_dataset(table, request.roles, join_options.targets, log)
    reusable_options = collect_reusable_options(request.parse, request.roles, join_options)
    return replace(dataset, options={**dataset.options, **reusable_options}, provenance=provenance)


def _read_anndata_object(
    anndata: object, source: Source, request: Request, join_options: JoinOptions
) -> Dataset:
    def read_instances(role_options: RoleOptions) -> InstanceTable:
        return convert_anndata(anndata, source, Request(request.parse, role_options))

    table = read_and_join_instances(
        source.path, read_instances, request.parse, request.roles, join_options, source.log
    )
    dataset = _build_dataset(table, request, join_options, source.log)
    return replace(dataset, format=AnnDataReader.name)


def _read_path(source: Source, request: Request, join_options: JoinOptions) -> Dataset:
    readers = list(get_registered("readers").values())
    format_name = request.parse.format
    is_directory = _is_bag_directory(source) and format_name in (None, _DIRECTORY_FORMAT)
    reader = None if is_directory else _select_reader(source, format_name, readers)
    if reader is not None and not reader.one_bag and format_name != _DIRECTORY_FORMAT:
        check_layer_option(request.parse, source.path, [reader])
        return _read_instance_file(source, reader, request, join_options)
    dataset = read_directory(
        source.path, readers, reader, request.parse, request.roles, join_options, source.log
    )
    return replace(dataset, format=_DIRECTORY_FORMAT)


def _read_instance_file(
    source: Source, reader: Reader, request: Request, join_options: JoinOptions
) -> Dataset:
    """Read a file that contains the instances of all examples."""
    table_paths = join_options.table_paths
    check_sheet_option(request.parse, [source.path, *table_paths])

    def read_instances(role_options: RoleOptions) -> InstanceTable:
        result = reader.read(source, Request(request.parse, role_options))
        table = to_instance_table(result, source.path, request.parse, role_options, source.log)
        source.release_text()
        return table

    if not any(path.suffix.lower() == ".xml" for path in table_paths):
        table = read_and_join_instances(
            source.path, read_instances, request.parse, request.roles, join_options, source.log
        )
    elif reader.takes_label_list:
        table = read_instances(replace(request.roles, label_list_paths=table_paths))
    else:
        raise InputError(
            f"an XML label list applies only to ARFF files, and {source.path} is {reader.name}"
        )
    dataset = _build_dataset(table, request, join_options, source.log)
    return replace(dataset, format=reader.name)


def _select_reader(source: Source, format_name: str | None, readers: list[Reader]) -> Reader:
    """Select by `format_name`, or else by the file's signature, suffix and content, in order."""
    if format_name is not None and format_name != _DIRECTORY_FORMAT:
        readers_by_name = {
            name: reader for reader in readers for name in (reader.name, *reader.aliases)
        }
        if format_name not in readers_by_name:
            valid_names = ", ".join([*readers_by_name, _DIRECTORY_FORMAT])
            raise InputError(Option("format", format_name), f" is not one of {valid_names}")
        if _is_bag_directory(source):
            raise InputError(f"{source.path} is a directory; omit ", Option("format"))
        return readers_by_name[format_name]
    for reader in readers:
        if source.start.startswith(reader.signatures):
            return reader
    for reader in readers:
        if source.suffix in reader.suffixes:
            return reader
    for reader in readers:
        if reader.recognises(source):
            return reader
    if source.suffix in _JSON_SUFFIXES:
        raise InputError(
            f"{source.path}: JSON is not a supported format. Convert it to Parquet, which also "
            "stores vectors in a column: pandas.read_json(FILE, lines=True, dtype=False)"
            '.to_parquet("data.parquet")'
        )
    return CsvReader()


def _is_bag_directory(source: Source) -> bool:
    """Return True for any directory except a Zarr store, which is one AnnData file."""
    return source.path.is_dir() and source.suffix != ZARR_SUFFIX
