"""The `milcore` command: argument parsing and printing around `milcore.workflows`.

No numerical library is imported until a subcommand runs, so that `--help` is fast.
"""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

__all__ = ["main"]

EXIT_FAILURE = 1
EXIT_UNEXPECTED_ERROR = 3  # Typer uses 2 for a usage error.
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as in a shell.

# Allocations between two garbage collections. Python's default is far lower.
_GC_THRESHOLD = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run the CLI with `argv`, by default `sys.argv[1:]`, and return the exit code."""
    if argv is None:
        # Scanning the libraries' objects for cycles, during import and again at exit, would take
        # a large fraction of a short run. Change this only if the CLI owns the process.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        exit_code = _run_app(argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        _discard_stdout()
        return EXIT_FAILURE
    except Exception as error:
        if os.environ.get("MILCORE_TRACEBACK"):
            raise
        return _report_error(error)
    return exit_code


def _run_app(argv: Sequence[str] | None) -> int:
    from milcore.cli._commands import app

    printed_warnings: set[str] = set()

    def print_warning(message: object, *args: object, **kwargs: object) -> None:
        from milcore.cli._output import format_message, print_diagnostic

        # Each fold of a cross-validation may issue the same warning.
        if str(message) not in printed_warnings:
            printed_warnings.add(str(message))
            print_diagnostic(f"warning: {format_message(message)}")

    with warnings.catch_warnings():
        warnings.showwarning = print_warning
        try:
            app(argv, prog_name="milcore", obj=sys.argv[1:] if argv is None else argv)
        except SystemExit as system_exit:
            return int(system_exit.code or 0)
    return 0


def _report_error(error: Exception) -> int:
    """Print `error` on one line, and return the exit code."""
    from milcore.cli._output import format_message, print_diagnostic
    from milcore.utils import MilcoreError

    if isinstance(error, MilcoreError):
        print_diagnostic(f"error: {format_message(error)}")
    elif isinstance(error, MemoryError):
        print_diagnostic("error: out of memory; use fewer rows, or --components with a kernel")
    elif isinstance(error, OSError):
        print_diagnostic(f"error: {error.filename or 'the output'}: {error.strerror or error}")
        if error.filename is None:
            _discard_stdout()
    else:
        print_diagnostic(
            f"unexpected error: {type(error).__name__}: {error} "
            "(set MILCORE_TRACEBACK=1 for a traceback)"
        )
        return EXIT_UNEXPECTED_ERROR
    return EXIT_FAILURE


def _discard_stdout() -> None:
    """Redirect stdout to the null device, so that flushing it at exit does not fail again."""
    with suppress(io.UnsupportedOperation):  # An in-memory stream has no file descriptor.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
