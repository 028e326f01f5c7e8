"""File utilities: read error translation, atomic writes, checksums and safe file names."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from milcore.utils.errors import InputError, MilcoreError, TooLargeError

_MAX_SYMLINK_DEPTH = 40  # The limit of the Linux kernel.
_MAX_STEM_BYTES = 200  # Leaves room for suffixes within the usual limit of 255 bytes.


@contextmanager
def translate_read_errors(
    path: Path, parse_error_type: type[Exception] = OSError
) -> Iterator[None]:
    """Convert `parse_error_type` to `InputError`, and `MemoryError` to `TooLargeError`.

    Args:
        path: The file that is being read, for the error message.
        parse_error_type: The exception class to convert. Pass `Exception` around a third-party
            parser, which may raise any exception type on a corrupt file.
    """
    try:
        yield
    except MilcoreError:
        raise
    except MemoryError as error:
        raise TooLargeError(
            f"{path} needs more memory than is allowed; it is damaged or too large"
        ) from error
    except parse_error_type as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error
        raise InputError(f"{path} is damaged or in another format: {error}") from error


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path whose file replaces `path` if the `with` block succeeds.

    A device, a pipe or an open file descriptor cannot be replaced, so the content is appended.
    """
    destination = Path(path)
    descriptor = _find_file_descriptor(destination)
    if descriptor is not None or _is_special_file(destination):
        with tempfile.TemporaryDirectory() as directory:
            temporary_path = Path(directory, destination.name)
            yield temporary_path
            sys.stdout.flush()
            device = destination if descriptor is None else os.dup(descriptor)
            with temporary_path.open("rb") as source, open(device, "ab") as sink:
                shutil.copyfileobj(source, sink)
        return
    destination = destination.resolve()
    temporary_path = destination.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if destination.is_file():
            shutil.copymode(destination, temporary_path)
        temporary_path.replace(destination)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def compute_file_checksum(path: str | os.PathLike[str]) -> str:
    """Return the SHA-256 digest of the file at `path`, in hexadecimal."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class UniqueFileStems(set[str]):
    """The lowercase file stems that are already allocated in one directory."""

    def allocate_stem(self, name: str) -> str:
        """Return a sanitized stem for `name` that is unique on a case-insensitive file system."""
        sanitized_name = re.sub(r"[^\w.+-]", "_", name)
        base_stem = sanitized_name.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
        stem = base_stem
        suffix_number = 1
        while stem.lower() in self:
            suffix_number += 1
            stem = f"{base_stem}.{suffix_number}"
        self.add(stem.lower())
        return stem


def _is_special_file(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def _find_file_descriptor(path: Path) -> int | None:
    """Return the descriptor that a path such as /dev/stdout links to, or None.

    The descriptor may refer to a regular file, as when standard output is redirected.
    """
    for _ in range(_MAX_SYMLINK_DEPTH):
        if path.name.isdigit() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
