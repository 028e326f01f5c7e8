"""Decompress and decode text files, and normalize and quote the names in them."""

import codecs
import fnmatch
import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from milcore.io.limits import check_expansion
from milcore.utils import InputError, Option, format_list, translate_read_errors

# The quantifiers are possessive, so that a long run of digits cannot cause backtracking.
NUMBER_PATTERN = r"[+-]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?+[0-9]++)?+"
is_number = re.compile(NUMBER_PATTERN).fullmatch

_CANDIDATE_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_DECOMPRESSION_CHUNK_BYTES = 2**22  # The expansion limit is checked after each chunk.
_MAX_QUOTED_LENGTH = 80  # Characters; a cell may be arbitrarily long.

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # .xls workbooks
_HDF5_SIGNATURE = b"\x89HDF"
_ZIP_SIGNATURE = b"PK\x03\x04"
_DOS_END_OF_FILE = b"\x1a"


def load_text(path: Path, encoding: str | None = None) -> bytes:
    """Return the decompressed contents of a file as UTF-8, with Unix line endings.

    The result always ends in a line feed, and may be blank.
    """
    data = _decompress_file(path)
    is_tar_archive = data[257:262] == b"ustar"
    if data.startswith(_OLE_SIGNATURE) or is_tar_archive:
        raise InputError(f"{path} is an archive or an old workbook; unpack it, or save it as .xlsx")
    if data.startswith(_HDF5_SIGNATURE):
        raise InputError(f"{path} is an HDF5 file; name it .h5 for one bag, or .h5ad for AnnData")
    data = _convert_to_utf8(path, data, encoding)
    data = data.removeprefix(codecs.BOM_UTF8).removesuffix(_DOS_END_OF_FILE)
    if b"\0" in data:
        raise InputError(
            f"{path} contains null bytes, so it is damaged or not text; "
            "for UTF-16 without a byte order mark, pass ",
            Option("encoding", "utf-16-le"),
        )
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a suffix such as .gz."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSION_SUFFIXES else path


def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, without white space and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


def match_column_names(pattern: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that equal `pattern`, or else match it as a glob pattern.

    A pattern ignores letter case only, so that `f_*` does not match `flow`.
    """
    normalized_pattern = normalize_column_name(pattern)
    indices = [
        index
        for index, name in enumerate(names)
        if normalize_column_name(name) == normalized_pattern
    ]
    return indices or [
        index
        for index, name in enumerate(names)
        if fnmatch.fnmatchcase(name.casefold(), pattern.casefold())
    ]


def quote_value(value: object) -> str:
    """Return a cell or a name, quoted and truncated for a message."""
    text = str(value)
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[: _MAX_QUOTED_LENGTH - 3] + "..."
    return repr(text)


def format_quoted_list(values: Iterable[object], max_count: int = 12) -> str:
    """Return the first `max_count` values, quoted, followed by a count of the others."""
    return format_list([quote_value(value) for value in values], max_count)


def _decompress_file(path: Path) -> bytes:
    from xopen import xopen

    stored_data = path.read_bytes()
    if stored_data.startswith(_ZIP_SIGNATURE):
        return _read_single_zip_member(path, stored_data)
    # Without a file name, xopen detects the format from the content. That is more reliable,
    # because browsers decompress downloads and keep the .gz suffix.
    file = io.BytesIO(stored_data)
    chunks = []
    expanded_bytes = 0
    with translate_read_errors(path, Exception), xopen(file, "rb", threads=0) as stream:
        while chunk := stream.read(max(_DECOMPRESSION_CHUNK_BYTES, len(stored_data))):
            chunks.append(chunk)
            expanded_bytes += len(chunk)
            check_expansion(path, expanded_bytes, file.tell())
    return b"".join(chunks)


def _read_single_zip_member(path: Path, zip_data: bytes) -> bytes:
    with translate_read_errors(path, Exception), zipfile.ZipFile(io.BytesIO(zip_data)) as archive:
        # macOS adds a hidden metadata file for each file that it archives.
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not Path(member.filename).name.startswith(".")
        ]
        if len(members) != 1:
            member_names = format_quoted_list(member.filename for member in members)
            raise InputError(
                f"{path} is an archive of {member_names}; unpack it and pass the table, or if it "
                "is a workbook, name it .xlsx"
            )
        check_expansion(path, members[0].file_size, len(zip_data))
        return archive.read(members[0])


def _convert_to_utf8(path: Path, data: bytes, encoding: str | None) -> bytes:
    from charset_normalizer import from_bytes

    option = Option("encoding", placeholder="NAME")
    if encoding is not None:
        try:
            return data.decode(encoding).encode()
        except (LookupError, UnicodeError) as error:
            raise InputError(f"{path} is not {encoding} text ({error}); pass ", option) from None
    if data.isascii():
        return data
    # The library's heuristics assume prose, so they get an empty sample. It then uses the byte
    # order mark, or else the first encoding in which all bytes are valid.
    best_match = from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_CANDIDATE_ENCODINGS, preemptive_behaviour=False
    ).best()
    if best_match is None:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; pass ", option)
    return str(best_match).encode()
