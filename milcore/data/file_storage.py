"""Instance matrices that stay in their files, in their stored dtype, until rows are accessed."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from milcore.data.matrices import LazyRows
from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.utils import InputError, translate_read_errors

_CAST_CHUNK_VALUES = 2**19  # A chunk of this size stays in the CPU cache while it is converted.


class _FileVersion(NamedTuple):
    """The attributes that reveal whether a file has been modified."""

    size: int
    modification_time_ns: int

    @classmethod
    def from_stat(cls, status: os.stat_result) -> "_FileVersion":
        return cls(status.st_size, status.st_mtime_ns)


@dataclass(eq=False)
class StoredRows:
    """A matrix that is stored uncompressed in a file.

    The file is open only during a read, so any number of these objects can exist.

    Attributes:
        width: The number of columns.
        starts: The byte offset of each row in the file.
    """

    path: Path
    dtype: np.dtype[Any]
    width: int
    starts: range | IntArray
    _version: _FileVersion = field(init=False)

    def __post_init__(self) -> None:
        self.path = self.path.absolute()
        self._version = _FileVersion.from_stat(self.path.stat())
        last_start = self.starts[-1] if isinstance(self.starts, range) else self.starts.max()
        if last_start + self.width * self.dtype.itemsize > self._version.size:
            raise InputError(f"{self.path} is damaged: it ends before its last row")

    @classmethod
    def from_offset(
        cls, path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> "StoredRows":
        """Return the C-contiguous matrix of `shape` that starts at the byte `offset`."""
        row_bytes = shape[1] * dtype.itemsize
        return cls(path, dtype, shape[1], range(offset, offset + shape[0] * row_bytes, row_bytes))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts), self.width

    def __getitem__(self, rows: slice | IntArray) -> FloatArray:
        indices = np.arange(*rows.indices(len(self.starts))) if isinstance(rows, slice) else rows
        out = np.empty((len(indices), self.width), self.dtype)
        self.read_into(out, indices)
        return out

    def read_into(self, out: FloatArray, indices: IntArray) -> None:
        """Read the rows `indices`, with one read call per run of adjacent rows.

        `out` must be C-contiguous, with the stored dtype and the shape (len(indices), width).
        """
        row_bytes = self.width * self.dtype.itemsize
        if isinstance(self.starts, range):
            byte_offsets = self.starts.start + row_bytes * indices
        else:
            byte_offsets = self.starts[indices]
        run_starts = np.flatnonzero(np.diff(byte_offsets, prepend=np.nan) != row_bytes)
        run_bounds = pairwise([*run_starts.tolist(), len(indices)])
        runs = zip(byte_offsets[run_starts].tolist(), run_bounds, strict=True)
        with translate_read_errors(self.path), self.path.open("rb") as file:
            for byte_offset, (start, stop) in runs:
                file.seek(byte_offset)
                file.readinto(out[start:stop].data)
            if _FileVersion.from_stat(os.fstat(file.fileno())) != self._version:
                raise InputError(f"{self.path} has changed since it was read; read it again")


class TemporaryRowStore:
    """A temporary directory for decoded rows, which is removed when this object is collected."""

    def __init__(self) -> None:
        self.directory: Path | None = None

    def write_rows(self, rows: FloatArray) -> StoredRows:
        """Write `rows` to a new file, and return the stored matrix."""
        try:
            if self.directory is None:
                self.directory = Path(tempfile.mkdtemp(prefix="milcore-"))
                weakref.finalize(self, _remove_directory, self.directory, os.getpid())
            with tempfile.NamedTemporaryFile(dir=self.directory, delete=False) as file:
                file.write(np.ascontiguousarray(rows).data)
        except OSError as error:
            raise InputError(
                f"cannot write decoded features to {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a directory with more free space"
            ) from error
        return StoredRows.from_offset(Path(file.name), 0, rows.shape, rows.dtype)


class FileRows(LazyRows):
    """The vertical concatenation of several matrices of finite numbers.

    Args:
        blocks: Stored or in-memory matrices with the same number of columns.
        dtype: The dtype to which rows are converted on access.
        temporary_store: The store of any temporary `blocks`, which this reference keeps alive.
    """

    def __init__(
        self,
        blocks: Sequence[StoredRows | FloatArray],
        dtype: DTypeLike,
        temporary_store: TemporaryRowStore | None = None,
    ) -> None:
        self.blocks = tuple(blocks)
        self.temporary_store = temporary_store
        self.offsets = np.cumsum([0, *(block.shape[0] for block in blocks)])
        self.shape = (int(self.offsets[-1]), blocks[0].shape[1])
        self.dtype = np.dtype(dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice | IntArray | BoolArray) -> FloatArray:
        n_rows = len(self)
        indices = np.arange(*rows.indices(n_rows)) if isinstance(rows, slice) else np.asarray(rows)
        if indices.ndim == 0:
            return np.asarray(self[indices[None]][0])
        if indices.dtype == bool:
            indices = np.flatnonzero(indices)
        out = np.empty((len(indices), self.shape[1]), self.dtype)
        if not len(indices):
            return out
        if not -n_rows <= indices.min() <= indices.max() < n_rows:
            raise IndexError(f"an index is out of bounds for {n_rows} rows")
        indices = indices % n_rows

        # Group the requested rows by block, so that each file is opened once.
        block_indices = np.searchsorted(self.offsets, indices, "right") - 1
        order = np.argsort(block_indices, kind="stable")
        group_starts = np.flatnonzero(np.diff(block_indices[order])) + 1
        for out_rows in np.split(order, group_starts):
            block_index = block_indices[out_rows[0]]
            block = self.blocks[block_index]
            block_rows = indices[out_rows] - self.offsets[block_index]
            if out_rows[-1] - out_rows[0] == len(out_rows) - 1:
                _copy_rows(block, block_rows, out[out_rows[0] : out_rows[-1] + 1])
            else:
                out[out_rows] = block[block_rows]
        return out


def _copy_rows(block: StoredRows | FloatArray, indices: IntArray, out: FloatArray) -> None:
    """Write `block[indices]` to `out`, without a temporary array of the same size."""
    if isinstance(block, StoredRows) and block.dtype == out.dtype:
        block.read_into(out, indices)
        return
    chunk_size = max(1, _CAST_CHUNK_VALUES // out.shape[1])
    for start in range(0, len(out), chunk_size):
        chunk = slice(start, start + chunk_size)
        _cast_into(block[indices[chunk]], out[chunk])


def _cast_into(rows: FloatArray, out: FloatArray) -> None:
    if rows.dtype != np.float16 or out.dtype != np.float32:
        out[:] = rows
        return
    # NumPy converts float16 one value at a time. Shifting the bits and then correcting the
    # exponent bias is exact for finite values, and three times as fast.
    bits = out.view(np.int32)
    bits[:] = rows.view(np.int16)
    bits <<= 13
    bits &= ~0x70000000
    out *= 2.0 ** (127 - 15)


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked worker must not remove its parent's directory.
        shutil.rmtree(directory, ignore_errors=True)
