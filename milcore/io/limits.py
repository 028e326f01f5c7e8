"""Size limits that protect the readers from damaged files and decompression bombs."""

import os
from pathlib import Path

from milcore.utils import TooLargeError

MAX_COLUMNS = 100_000  # Wider data is nearly always sparse, or a file without line breaks.
MAX_SPARSE_INDEX = 100_000_000  # A model allocates one dense weight per index.
BASE_EXPANSION_BYTES = 128 * 2**20  # Any file may expand to this size, however small it is.
MAX_EXPANSION_RATIO = 250  # Well below the ratio of about 1,000 of a gzip bomb.


def compute_max_expanded_bytes(stored_bytes: int) -> int:
    """Return the largest size to which `stored_bytes` of a file may expand in memory."""
    return BASE_EXPANSION_BYTES + MAX_EXPANSION_RATIO * stored_bytes


def check_expansion(path: Path, expanded_bytes: int, stored_bytes: int | None = None) -> None:
    """Raise `TooLargeError` if a file expands past the limit.

    `stored_bytes` is the number of bytes decompressed so far; by default, the size of the file.
    """
    if stored_bytes is None:
        stored_bytes = path.stat().st_size
    if expanded_bytes > compute_max_expanded_bytes(stored_bytes):
        raise TooLargeError(
            f"{path}: {stored_bytes:,} bytes would unpack to {expanded_bytes:,}, past the limit of "
            f"{BASE_EXPANSION_BYTES >> 20} MiB plus {MAX_EXPANSION_RATIO} times the stored size; "
            "if the file is valid, save it without compression"
        )


def check_cell_count(path: Path, cell_count: int, text: bytes) -> None:
    """Raise `TooLargeError` if nearly all cells of a table are implied, and not in its `text`."""
    if 8 * cell_count > compute_max_expanded_bytes(len(text)):
        raise TooLargeError(
            f"{path}: {len(text):,} bytes of text would fill {cell_count:,} cells, past the limit; "
            "check for rows that are too short"
        )


def check_memory(path: Path, required_bytes: int) -> None:
    """Raise `TooLargeError` if an array exceeds the physical memory, which Linux overcommits."""
    if not hasattr(os, "sysconf"):
        return
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if required_bytes > physical_bytes:
        raise TooLargeError(
            f"{path} needs {required_bytes / 2**30:,.1f} GiB and this machine has "
            f"{physical_bytes / 2**30:,.1f} GiB; read a subset of the data"
        )


def check_column_count(path: Path, column_count: int) -> None:
    """Raise `TooLargeError` if a table has more than `MAX_COLUMNS` columns."""
    if column_count > MAX_COLUMNS:
        raise TooLargeError(
            f"{path} has more than {MAX_COLUMNS:,} columns; use the LIBSVM format for wide data"
        )
