"""The HTML report of a cross-validation or an external validation."""

from collections.abc import Iterable, Iterator, Sequence

from matplotlib import style

from milcore.evaluation.results import Evaluation
from milcore.inspection import Slides
from milcore.report import charts, methods, sections, tables
from milcore.report.blocks import Table, Text
from milcore.report.breakdowns import make_breakdowns
from milcore.report.evidence import iter_evidence_blocks
from milcore.report.rendering import Block, PathLike, write_figures, write_html
from milcore.report.thumbnails import Thumbnails
from milcore.report.verdict import format_verdict


@style.context("default")
def write_report(
    path: PathLike | None,
    evaluation: Evaluation,
    *,
    title: str = "Results",
    outcome: str | None = None,
    time: str = "time",
    cohort: Iterable[tuple[str, object]] = (),
    left_out: methods.Exclusions | None = None,
    warnings: Sequence[str] = (),
    slides: Slides | None = None,
    thumbnails: PathLike | None = None,
    figures: PathLike | None = None,
    inputs: Iterable[PathLike] = (),
    command: str | None = None,
) -> None:
    """Write an evaluation as an HTML report, from the verdict to a methods paragraph.

    The report is self-contained and runs no script. All arguments are escaped as text.

    Args:
        path: The output file. None writes only the `figures`.
        outcome: The name of the target, such as "diagnosis".
        time: The label of the time axis of survival curves, such as "months".
        cohort: Further rows on the cohort, as pairs of a name and a value.
        left_out: The ids of excluded examples, by reason.
        warnings: Caveats to show below the verdict.
        slides: The locations of the instances. Without them, bags are shown as sorted scores.
        thumbnails: A directory of images, named after their slides, to overlay the maps on.
        figures: An output directory for each figure as SVG and PDF, and its data as CSV.
        inputs: The files and directories whose checksums the report lists.
        command: The command line that reproduces the evaluation.
    """
    slides = slides or Slides()
    slide_names = evaluation.examples.ids if slides.index is None else slides.names
    slide_thumbnails = Thumbnails(thumbnails, slide_names)
    exclusions = {**(left_out or {}), **evaluation.left_out}
    content: dict[str, list[Block]] = {
        "": list(_iter_opening_blocks(evaluation, warnings)),
        "Design": [methods.make_design_table(evaluation, outcome, exclusions)],
        "Cohort": list(_iter_cohort_blocks(evaluation, list(cohort), exclusions)),
        "Results": [
            *tables.make_baseline_tables(evaluation),
            tables.make_metrics_table(evaluation),
            *charts.iter_result_charts(evaluation),
        ],
        "Decisions": [
            *tables.make_decision_tables(evaluation),
            *charts.iter_decision_charts(evaluation),
        ],
        "Survival": [
            *charts.iter_survival_charts(evaluation, time),
            *tables.make_survival_tables(evaluation, time),
        ],
        "Where it holds": list(_iter_breakdown_blocks(evaluation)),
        "Evidence": list(iter_evidence_blocks(evaluation, slides, slide_thumbnails)),
        "Methods": [
            Text(methods.format_methods_paragraph(evaluation, outcome, exclusions), "paste"),
            methods.make_model_table(evaluation),
            *sections.iter_reproducibility_blocks(inputs, command, evaluation.seed),
        ],
    }
    if path is not None:
        write_html(path, title, content)
    if figures is not None:
        write_figures(figures, content)


def _iter_opening_blocks(evaluation: Evaluation, warnings: Sequence[str]) -> Iterator[Block]:
    if evaluation.is_external:
        yield from sections.iter_unfamiliar_blocks(evaluation.models[0], evaluation.unfamiliar)
    yield from sections.iter_opening_blocks(format_verdict(evaluation), warnings)


def _iter_cohort_blocks(
    evaluation: Evaluation, extra_rows: Sequence[tuple[str, object]], exclusions: methods.Exclusions
) -> Iterator[Block]:
    if extra_rows:
        yield Table(extra_rows)
    yield tables.make_cohort_table(evaluation)
    yield from sections.iter_exclusion_blocks(exclusions)


def _iter_breakdown_blocks(evaluation: Evaluation) -> Iterator[Block]:
    for breakdown in make_breakdowns(evaluation):
        yield breakdown.to_table()
        yield from charts.iter_breakdown_charts(evaluation, breakdown)
