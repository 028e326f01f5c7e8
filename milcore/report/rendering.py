"""Write the sections of a report as one HTML file, or as separate figure files."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from milcore.plots.figures import render_inline_svg, save
from milcore.report.blocks import Table, Text
from milcore.report.charts import Chart
from milcore.report.gallery import Gallery
from milcore.utils import UniqueFileStems, write_atomically, write_table

Block = Text | Table | Chart | Gallery
PathLike = str | os.PathLike[str]

# A cell of at most this many characters never wraps.
_MAX_UNWRAPPED_LENGTH = 18
_NUMBER_PATTERN = r"[-+]?\d[\d.,]*(?:e[-+]?\d+)?%?"
_RANGE_PATTERN = f"{_NUMBER_PATTERN} to {_NUMBER_PATTERN}"
_ESTIMATE_PATTERN = re.compile(
    rf"{_NUMBER_PATTERN} \({_RANGE_PATTERN}\)|{_RANGE_PATTERN}|\bp (=|&lt;) {_NUMBER_PATTERN}"
)


def write_html(path: PathLike, title: str, sections: Mapping[str, Sequence[Block]]) -> None:
    """Write the blocks under their headings, in one file that runs and fetches nothing."""
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(nowrap=_prevent_wrapping, svg=_render_svg, by_type=_group_by_type)
    html = environment.get_template("page.html").render(title=title, sections=sections)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="backslashreplace")


def write_figures(output_directory: PathLike, sections: Mapping[str, Sequence[Block]]) -> None:
    """Write each figure as SVG and PDF, and its data as CSV."""
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    blocks = [block for section in sections.values() for block in section]
    charts = [block for block in blocks if isinstance(block, Chart)]
    for block in blocks:
        if isinstance(block, Gallery):
            charts.extend(block.iter_charts())
    file_stems = UniqueFileStems()
    for chart in charts:
        stem = Path(output_directory, file_stems.allocate_stem(f"figure-{chart.name}"))
        figure = chart.make_figure()
        save(figure, f"{stem}.svg")
        save(figure, f"{stem}.pdf")
        table = pd.DataFrame(chart.data).astype(object)
        write_table(f"{stem}.csv", table.columns, table.where(table.notna(), None).to_numpy())


def _prevent_wrapping(value: object) -> Markup:
    """Escape `value`. Keep a short cell, and each number with its interval, on one line."""
    if 0 < len(str(value)) <= _MAX_UNWRAPPED_LENGTH:
        return Markup('<span class="whole">{}</span>').format(value)
    escaped = str(escape(value))
    return Markup(_ESTIMATE_PATTERN.sub(r'<span class="whole">\g<0></span>', escaped))


def _render_svg(chart: Chart) -> Markup:
    return Markup(render_inline_svg(chart.make_figure(), chart.name))


def _group_by_type(blocks: Iterable[Block]) -> list[tuple[str, list[Block]]]:
    """Group consecutive blocks of one type, which the page lays out side by side."""
    return [(block_type.__name__, list(group)) for block_type, group in groupby(blocks, type)]
