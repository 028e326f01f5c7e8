"""Validate output paths before any long computation, and write result tables."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from milcore.linalg import AnyArray
from milcore.utils import InputError, Option, to_json_compatible, write_atomically, write_table
from milcore.workflows.options import FilePath

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".txt")
_REPORT_SUFFIXES = (".html", ".htm")

# The other inputs and outputs of a workflow. None stands for an option that is not set.
ReservedPaths = Iterable[FilePath | None]


def check_output_path(
    path: FilePath | None, reserved_paths: ReservedPaths, suffixes: Sequence[str] = ()
) -> None:
    """Raise `InputError` if `path` cannot be written, or is one of `reserved_paths`.

    Args:
        suffixes: The accepted suffixes, if they are restricted. A path without a suffix, such as a
            device, is always accepted.
    """
    if path is None:
        return
    path = Path(path)
    if suffixes and path.suffix.lower() not in ("", *suffixes):
        raise InputError(f"cannot write {path}: the name must end in {' or '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a directory")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the directory {path.parent} does not exist")
    if _is_reserved(path, reserved_paths):
        raise InputError(f"{path} is already in use, and would be overwritten; choose another name")


def check_plot_path(path: FilePath | None, reserved_paths: ReservedPaths) -> None:
    """Apply `check_output_path` to a figure, whose suffix must name an image format."""
    if path is None:
        return
    from milcore.plots.figures import get_image_format  # matplotlib is slow to import.

    get_image_format(Path(path))
    check_output_path(path, reserved_paths)


def check_report_paths(
    report: FilePath | None,
    figures: FilePath | None,
    thumbnails: FilePath | None,
    reserved_paths: Sequence[FilePath | None],
) -> None:
    """Check the HTML report and the figure directory, and that `thumbnails` would be used."""
    check_output_path(report, [figures, *reserved_paths], _REPORT_SUFFIXES)
    if thumbnails and not (report or figures):
        raise InputError(
            Option("thumbnails"),
            " applies only to the heat maps of a report; also pass ",
            Option("report", placeholder="FILE.html"),
        )
    if figures is None:
        return
    directory = Path(figures)
    existing_ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not existing_ancestor.is_dir():
        raise InputError(
            Option("figures"), f" must be a directory, but {existing_ancestor} is a file"
        )
    if _is_reserved(directory, reserved_paths):
        raise InputError(
            f"{directory} is already in use; pass a new directory to ", Option("figures")
        )


def _is_reserved(path: Path, reserved_paths: ReservedPaths) -> bool:
    return path.resolve() in [Path(other).resolve() for other in reserved_paths if other]


def write_result_table(
    batches: Iterable[Mapping[str, AnyArray]], destination: Path | TextIO, as_json: bool = False
) -> None:
    """Write one table as CSV, as TSV, or as a JSON list of records.

    Args:
        batches: Consecutive rows of the table, each batch with the same columns.
        destination: An open text stream, or a path whose suffix selects the format.
        as_json: Write JSON regardless of the suffix.
    """
    batches = iter(batches)
    first_batch = next(batches)  # If this raises, nothing has been written yet.
    header = list(first_batch)
    rows = itertools.chain.from_iterable(
        zip(*(column.tolist() for column in batch.values()), strict=True)
        for batch in itertools.chain([first_batch], batches)
    )
    suffix = destination.suffix.lower() if isinstance(destination, Path) else ""
    if not as_json and suffix != ".json":
        write_table(destination, header, rows, delimiter="\t" if suffix == ".tsv" else ",")
    elif isinstance(destination, Path):
        with (
            write_atomically(destination) as temporary_path,
            temporary_path.open("w", encoding="utf-8", errors="backslashreplace") as stream,
        ):
            _write_json_records(stream, header, rows)
    else:
        _write_json_records(destination, header, rows)


def _write_json_records(
    stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    separator = "[\n"
    for row in rows:
        record = dict(zip(header, map(to_json_compatible, row), strict=True))
        stream.write(separator + json.dumps(record, ensure_ascii=False))
        separator = ",\n"
    stream.write("\n]\n")
