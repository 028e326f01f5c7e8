"""Print results to stdout, and diagnostics to stderr."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

from milcore.cli._flags import format_option
from milcore.utils import to_json_compatible
from milcore.workflows.frontend import Frontend

# A row of a two-column table: a name and a value.
Row = tuple[str, object]


def make_frontend(argv: Sequence[str] = ()) -> Frontend:
    """Return the callbacks through which a workflow prints to the terminal."""
    return Frontend(
        show_progress=_show_spinner,
        show_note=lambda text: print_diagnostic(f"note: {text}"),
        format_option=format_option,
        command=shlex.join(["milcore", *argv]),
    )


def format_message(message: object) -> str:
    """Return the text of an error or a warning, with options written as flags."""
    return make_frontend().format_message(message)


def print_diagnostic(text: str) -> None:
    """Print `text` to stderr on one line."""
    print("milcore:", " ".join(text.splitlines()), file=sys.stderr)


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    print(json.dumps(to_json_compatible(value), indent=2, ensure_ascii=False))


def print_rows(rows: Iterable[Sequence[object]]) -> None:
    """Print a table with left-aligned columns."""
    text_rows = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    for row in text_rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def format_pos_label(pos_label: object, is_inferred: bool) -> str:
    """Return the positive class, with a hint if nothing determined it."""
    return f"{pos_label} (by default; --positive overrides it)" if is_inferred else str(pos_label)


def _show_spinner(description: str) -> AbstractContextManager[object]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.text import Text

    return Console(stderr=True).status(Text(description))
