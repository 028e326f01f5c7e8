"""Run a parser in a subprocess, because a damaged MATLAB file can crash SciPy."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from milcore.io.limits import compute_max_expanded_bytes
from milcore.utils import InputError, MilcoreError, translate_read_errors

BASE_TIMEOUT_SECONDS = 60.0  # Each megabyte of the file adds one second.
_WORKING_MEMORY_BYTES = 2**29  # Allowed in addition to the expanded file.
_BOOTSTRAP_CODE = (
    "import sys; sys.path[:] = sys.argv[1:]; from milcore.io.isolation import main; main()"
)

T = TypeVar("T")


def parse_in_subprocess(parse: Callable[[Path], T], path: Path) -> T:
    """Return `parse(path)`, with a timeout and a memory limit that grow with the file size."""
    timeout_seconds = BASE_TIMEOUT_SECONDS + path.stat().st_size / 1e6
    command = [sys.executable, "-c", _BOOTSTRAP_CODE, *map(str, sys.path)]
    pickled_call = pickle.dumps((parse, path))
    try:
        process = subprocess.run(
            command, input=pickled_call, capture_output=True, timeout=timeout_seconds, check=True
        )
    except subprocess.SubprocessError:
        raise InputError(
            f"{path} is damaged: its parser crashed, or timed out after {timeout_seconds:.0f} s"
        ) from None
    result: T | MilcoreError = pickle.loads(process.stdout)
    if isinstance(result, MilcoreError):
        raise result
    return result


def main() -> None:
    """Entry point of the subprocess: read the call from stdin, and write the result to stdout."""
    parse, path = pickle.load(sys.stdin.buffer)
    _limit_memory(path)
    try:
        with translate_read_errors(path, Exception):
            result = parse(path)
    except MilcoreError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)


def _limit_memory(path: Path) -> None:
    if sys.platform == "linux":
        import resource

        import scipy.io  # noqa: F401  (its BLAS buffers must not count toward the limit)

        data_page_count = int(Path("/proc/self/statm").read_text().split()[5])
        limit_bytes = data_page_count * resource.getpagesize()
        limit_bytes += _WORKING_MEMORY_BYTES + compute_max_expanded_bytes(path.stat().st_size)
        with suppress(ValueError):  # A lower limit is already in force.
            resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, limit_bytes))
