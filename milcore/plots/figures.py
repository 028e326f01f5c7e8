"""What all figures share: line styles, axes, label escaping, and output formats."""

import io
import math
import os
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from milcore.utils import InputError, write_atomically

# Keyword arguments of a matplotlib function.
Style = dict[str, Any]

GRAY = "#6b6b6b"
# Okabe and Ito's palette suits color-blind readers, and the dash patterns suit grayscale print.
LINE_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00", "#56b4e9")
_DASH_PATTERNS = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.5, 1.2, 1.5)))
# The resolution of a PNG file, and of raster images inside an SVG or PDF file.
_DPI = 200


def get_line_style(index: int) -> Style:
    """Return the color and the dash pattern of the curve at `index`."""
    return {
        "color": LINE_COLORS[index % len(LINE_COLORS)],
        "linestyle": _DASH_PATTERNS[index % len(_DASH_PATTERNS)],
    }


def format_label(text: object, width: int = 40, max_lines: int = 2) -> str:
    """Wrap and truncate user text, and escape it so that matplotlib does not parse it as math."""
    printable = "".join(character if character.isprintable() else " " for character in str(text))
    lines = textwrap.wrap(printable, width)
    if len(lines) > max_lines:
        last_line = " ".join(lines[max_lines - 1 :])[: width - 1] + "…"
        lines = [*lines[: max_lines - 1], last_line]
    return "\n".join(lines).replace("$", r"\$")


def prepare_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or new pyplot axes if it is None, without the top and right spines."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(5, 4), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def make_panels(count: int, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes, up to three per row. It needs no display."""
    column_count = 2 if count == 4 else min(count, 3)
    row_count = math.ceil(count / column_count)
    figure = Figure(figsize=(4.4 * column_count, height * row_count), layout="constrained")
    axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    return figure, axes


def get_image_format(path: Path) -> str:
    """Return "png", "svg" or "pdf", according to the suffix of `path`."""
    suffix = path.suffix.lower()
    if suffix not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot draw {path}: the name must end in .png, .svg or .pdf")
    return suffix[1:]


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write `figure` as PNG, or as SVG or PDF with editable text."""
    image_format = get_image_format(Path(path))
    with _keep_text_editable(image_format), write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=image_format, dpi=_DPI)


def render_inline_svg(figure: Figure, name: str) -> str:
    """Return `figure` as an `<svg>` element. `name` makes its ids unique within an HTML page."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with _keep_text_editable("svg"), rc_context({"svg.hashsalt": name}):
        figure.savefig(buffer, format="svg", dpi=_DPI, metadata=no_metadata)
    attributes, _, body = buffer.getvalue().partition("<svg")[2].partition(">")
    # matplotlib gives the groups of every figure the same ids.
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    view_box = re.findall("viewBox=.[^a-z]*", attributes)[0].strip()
    return f"<svg {view_box}>{body}"


@contextmanager
def _keep_text_editable(image_format: str) -> Iterator[None]:
    with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
        if image_format == "svg":
            # The viewer supplies the fonts for other scripts.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        yield
