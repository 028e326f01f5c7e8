"""List the contents of a directory: which files are bags, and which are clinical tables."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from milcore.io.cohorts.matching import NameIndex, SlideCatalog
from milcore.io.formats.arrays import TorchReader
from milcore.io.formats.csv import CsvReader
from milcore.io.formats.excel import ExcelReader
from milcore.io.formats.reader import Reader
from milcore.io.ids import decode_file_name
from milcore.io.text import format_quoted_list, is_number, quote_value, strip_compression_suffix
from milcore.utils import InputError

ReadersByPath: TypeAlias = dict[Path, Reader]

_TORCHMIL_DIRECTORY_NAMES = ("coords", "labels", "inst_labels", "patch_labels")
_TABLE_PROBE_BYTES = 2**12  # A text file is searched this far for the names of other files.


class DirectoryContents(NamedTuple):
    """The possible bag files, their catalog in the same order, and the top-level tables."""

    bag_files: ReadersByPath
    slides: SlideCatalog
    table_paths: list[Path]


def scan_directory(
    root: Path, readers: Sequence[Reader], excluded_paths: Sequence[Path]
) -> DirectoryContents:
    """Scan `root` recursively, skipping the files and directories `excluded_paths`."""
    reader_by_suffix = {
        suffix: reader
        for reader in readers
        if reader.one_bag or reader.in_folders
        for suffix in reader.suffixes
    }
    excluded = {path.resolve() for path in excluded_paths}
    suffixes = {
        path: _get_suffix(path)
        for path in _walk_files(root, set())
        if excluded.isdisjoint([path.resolve(), path.parent.resolve()])
    }
    files = {
        path: reader_by_suffix[suffix]
        for path, suffix in suffixes.items()
        if suffix in reader_by_suffix
    }
    _check_torchmil_layout(root, files)
    files = _drop_auxiliary_files(root, files)

    has_arrays = any(reader.one_bag for reader in files.values())
    stems = {get_stem(path) for path in files}
    table_paths = [
        path
        for path, suffix in suffixes.items()
        if suffix in CsvReader.suffixes
        and ((has_arrays and path.parent == root) or _refers_to_other_files(path, stems))
    ]
    files = {path: reader for path, reader in files.items() if path not in table_paths}
    if not files:
        raise InputError(f"{root} contains no feature files ({', '.join(reader_by_suffix)})")
    table_paths += [path for path, suffix in suffixes.items() if suffix in ExcelReader.suffixes]
    top_level_tables = [path for path in table_paths if path.parent == root]
    return DirectoryContents(files, _make_catalog(root, files), top_level_tables)


def describe_single_file(path: Path, reader: Reader) -> DirectoryContents:
    """Treat one file as a directory that contains one bag."""
    ids = [get_stem(path)]
    slides = SlideCatalog(
        path, NameIndex(ids, are_files=True), [decode_file_name(path.name)], ids, "file"
    )
    return DirectoryContents({path: reader}, slides, [])


def get_stem(path: Path) -> str:
    """Return the file name without its format and compression suffixes."""
    return decode_file_name(strip_compression_suffix(path).stem)


def _get_suffix(path: Path) -> str:
    """Return the lowercase format suffix. Only text files may be compressed."""
    inner_suffix = strip_compression_suffix(path).suffix.lower()
    return inner_suffix if inner_suffix in CsvReader.suffixes else path.suffix.lower()


def _walk_files(directory: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(directory.resolve())
    # Hidden files include macOS's "._" metadata, and "~$" starts the lock file of a workbook.
    paths = sorted(path for path in directory.iterdir() if not path.name.startswith((".", "~$")))
    yield from (path for path in paths if not path.is_dir())
    for path in paths:
        if path.is_dir() and path.resolve() not in visited and os.access(path, os.R_OK):
            yield from _walk_files(path, visited)


def _make_catalog(root: Path, files: ReadersByPath) -> SlideCatalog:
    names = [
        decode_file_name(
            strip_compression_suffix(path).relative_to(root).with_suffix("").as_posix()
        )
        for path in files
    ]
    most_common_name, count = Counter(names).most_common(1)[0]
    if count > 1:
        paths = [path for path, name in zip(files, names, strict=True) if name == most_common_name]
        raise InputError(f"{paths[0]} and {paths[1]} are both bag {quote_value(most_common_name)}")

    stems = list(map(get_stem, files))
    stem_counts = Counter(stems)
    ids = [name if stem_counts[stem] > 1 else stem for stem, name in zip(stems, names, strict=True)]
    # If all files have the same name, such as features.npy, their directories name the slides.
    aliases = []
    if len(stem_counts) == 1 and len(names) > 1:
        aliases = [name.rpartition("/")[0] for name in names]
        if all(aliases):
            ids = aliases
    display_names = [decode_file_name(path.relative_to(root).as_posix()) for path in files]
    optional_indices = _find_optional_indices(root, files)
    name_index = NameIndex(names, aliases, are_files=True)
    return SlideCatalog(root, name_index, display_names, ids, "file", optional_indices)


def _find_optional_indices(root: Path, files: ReadersByPath) -> frozenset[int]:
    """Return the files that may be checkpoints, results or old copies, next to the real arrays."""
    has_arrays = any(reader.one_bag for reader in files.values())
    top_level_readers = {
        reader
        for path, reader in files.items()
        if reader.one_bag and path.parent == root and not isinstance(reader, TorchReader)
    }
    indices = set()
    for index, (path, reader) in enumerate(files.items()):
        is_top_level_array = path.parent == root and reader in top_level_readers
        if (top_level_readers and not is_top_level_array) or (has_arrays and not reader.one_bag):
            indices.add(index)
    return frozenset(indices)


def _check_torchmil_layout(root: Path, files: ReadersByPath) -> None:
    """Raise `InputError` if the features lie next to directories of other arrays of each bag."""
    directories = {path.parent for path, reader in files.items() if reader.one_bag}
    other_names = [name for name in _TORCHMIL_DIRECTORY_NAMES if root / name in directories]
    if root / "features" in directories and other_names:
        raise InputError(
            f"{root} has arrays that are not features, in {format_quoted_list(other_names)}; pass "
            f"the directory {root / 'features'}, and the labels as a table"
        )


def _drop_auxiliary_files(root: Path, files: ReadersByPath) -> ReadersByPath:
    """Drop the coordinate files and duplicates that tools write next to a slide's features."""
    # slideflow stores coordinates next to each bag; CLAM and TRIDENT store them in "patches".
    files = {path: reader for path, reader in files.items() if not path.name.endswith(".index.npy")}
    if any(reader.one_bag and path.parent.name != "patches" for path, reader in files.items()):
        files = {
            path: reader
            for path, reader in files.items()
            if path.parent.name != "patches" or path.parent == root
        }
    # CLAM writes each slide twice, and only the HDF5 file has the coordinates.
    non_torch_slides = {
        _get_slide_path(path)
        for path, reader in files.items()
        if reader.one_bag and not isinstance(reader, TorchReader)
    }
    return {
        path: reader
        for path, reader in files.items()
        if not (isinstance(reader, TorchReader) and _get_slide_path(path) in non_torch_slides)
    }


def _get_slide_path(path: Path) -> Path:
    """Return a path that is equal for CLAM's two files of one slide."""
    is_in_format_directory = path.parent.name in ("h5_files", "pt_files")
    directory = path.parent.parent if is_in_format_directory else path.parent
    return directory / path.stem


def _refers_to_other_files(path: Path, stems: set[str]) -> bool:
    """Return True if the text file `path` is a table about the files `stems`, and not a bag."""
    if get_stem(path).lower() == "labels":
        return True
    with path.open("rb") as file:
        text = file.read(_TABLE_PROBE_BYTES).replace(b"\0", b"").decode(errors="ignore")
    data_lines = text.splitlines()[1:]
    tokens = {token.strip() for line in data_lines for token in re.split(r"""[,;\t"/\\]""", line)}
    names = {token for token in tokens if not is_number(token)}
    names |= {name.rpartition(".")[0] for name in names}
    return not names.isdisjoint(stems - {get_stem(path)})
