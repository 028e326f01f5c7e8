"""The output of `milcore evaluate` and `milcore compare`."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from milcore import report
from milcore.cli._output import Row, format_pos_label, print_json, print_rows
from milcore.evaluation import Evaluation, ModelComparison
from milcore.report import format_interval, format_number
from milcore.report.formatting import format_metric_class
from milcore.utils import format_counts

Summary = Mapping[str, Any]

PARAGRAPH_WIDTH = 100  # In characters, like the width of `--help`.


def print_evaluation(evaluation: Evaluation, summary: Summary, as_json: bool) -> None:
    """Print `summary` as JSON, or else the verdict, the design, the metrics and further tables."""
    if as_json:
        print_json(summary)
        return
    print(textwrap.fill(evaluation.verdict, PARAGRAPH_WIDTH))
    design_rows = [
        ("problem", summary["problem"]),
        *_iter_split_rows(evaluation, summary),
        *_iter_grouping_rows(evaluation, summary),
        *_iter_cohort_rows(evaluation, summary),
    ]
    for rows in (design_rows, _iter_metric_rows(evaluation)):
        print()
        print_rows(rows)
    for table in _make_report_tables(evaluation):
        print(f"\n{table.title}".rstrip())
        print_rows([table.header, *table.rows] if table.header else table.rows)
        if table.note:
            print(textwrap.fill(table.note, PARAGRAPH_WIDTH))


def print_comparison(
    comparison: ModelComparison, first_path: Path, second_path: Path, as_json: bool
) -> None:
    """Print the metrics of both files, and their paired differences."""
    if as_json:
        print_json(report.summarize_comparison(comparison))
        return
    rows: list[Row] = [
        ("A", first_path),
        ("B", second_path),
        ("examples", f"{comparison.examples:,}, in {comparison.groups:,} independent groups"),
    ]
    if comparison.positive:
        rows.append(("scores are for", " in A, and ".join(dict.fromkeys(comparison.positive))))
        rows.append(("positive", comparison.pos_label))
    for name, difference in comparison.difference.items():
        first_value = format_number(comparison.first[name])
        second_value = format_number(comparison.second[name])
        text = f"A {first_value}, B {second_value}; A less B {format_interval(difference)}"
        rows.append((name.replace("_", " "), text))
    print(comparison.verdict, end="\n\n")
    print_rows(rows)


def _make_report_tables(evaluation: Evaluation) -> list[report.Table]:
    """Return the tables that the HTML report also shows."""
    tables = [
        *report.make_baseline_tables(evaluation),
        *report.make_decision_tables(evaluation),
        *report.make_survival_tables(evaluation),
        *(breakdown.to_table() for breakdown in report.make_breakdowns(evaluation)),
    ]
    if evaluation.is_external:
        tables += [report.make_model_table(evaluation), report.make_cohort_table(evaluation)]
    return tables


def _get_plural_noun(evaluation: Evaluation) -> str:
    return f"{report.get_example_noun(evaluation.models[0])}s"


def _iter_split_rows(evaluation: Evaluation, summary: Summary) -> Iterator[Row]:
    plan = evaluation.design
    test_size = f"{len(evaluation.examples):,} {_get_plural_noun(evaluation)}"
    is_predefined = plan.kind == "given"
    if evaluation.is_external:
        yield "model", f"{summary['model']}, on {test_size}"
        if summary["unfamiliar"] is not None:
            yield "unfamiliar", f"{summary['unfamiliar']:,} of them"
    elif is_predefined and plan.fold_count == 1:
        training_count = len(plan.splits[0].train)
        yield "split", f"as given: trained on {training_count:,}, tested on {test_size}"
    else:
        origin = " as given" if is_predefined else ""
        repeats = f", repeated {plan.repeats} times" if plan.repeats > 1 else ""
        yield "folds", f"{plan.fold_count}{origin}, of {test_size}{repeats}"
    if plan.site_mode in ("known", "held out"):
        yield "sites", f"{summary['cohort']['sites']:,}, {plan.site_mode}"


def _iter_grouping_rows(evaluation: Evaluation, summary: Summary) -> Iterator[Row]:
    plan = evaluation.design
    group_names = ", ".join(plan.group_names)
    if group_names and summary["groups"] == len(evaluation.examples):
        yield "kept together", f"{group_names}: one of the {_get_plural_noun(evaluation)} each"
    elif group_names:
        yield "kept together", f"{group_names}: {summary['groups']:,} groups"
    elif not plan.remarks:
        yield "kept together", "nothing, as no patients or copies were found"
    for remark in plan.remarks:
        yield "note", remark


def _iter_cohort_rows(evaluation: Evaluation, summary: Summary) -> Iterator[Row]:
    cohort_rows = report.format_cohort_rows(evaluation.cohort)
    for name in ("events", "median follow-up"):
        if name in cohort_rows:
            yield name, cohort_rows[name]
    if evaluation.positive is not None:
        yield "positive", format_pos_label(evaluation.positive, summary["positive_inferred"])
    positive_classes = report.format_positive_classes(evaluation.held_out.found)
    if positive_classes:
        yield "positive", "; ".join(positive_classes)
    if evaluation.left_out:
        yield "left out", format_counts(evaluation.left_out)


def _iter_metric_rows(evaluation: Evaluation) -> Iterator[Row]:
    for name, interval in evaluation.pooled.items():
        class_suffix = format_metric_class(name, evaluation.held_out.found)
        yield f"pooled {name.replace('_', ' ')}", format_interval(interval) + class_suffix
    if evaluation.pooled:
        yield "intervals", report.describe_intervals(evaluation.design)
    for name, fold_values in evaluation.by_fold.items():
        text = f"{np.mean(fold_values):.3f}"
        if len(fold_values) > 1:
            text += f" (mean of the folds; standard deviation {np.std(fold_values, ddof=1):.3f})"
        elif evaluation.pooled:
            continue  # With one fold, the pooled metrics already cover these.
        yield name.replace("_", " "), text
