"""The figures of an evaluation report, each with the data that it shows."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from milcore import plots
from milcore.evaluation.results import Evaluation
from milcore.metrics import Interval, get_chance_level
from milcore.report.breakdowns import Breakdown
from milcore.report.descriptions import describe_risk_cutoff, describe_threshold
from milcore.report.formatting import (
    capitalize_first,
    format_interval,
    format_labeled_p_value,
    format_metric_name,
)
from milcore.utils import ColumnTable

_DEFAULT_SIZE_INCHES = (4.4, 3.7)
# Further classes go into further figures.
_MAX_CURVES_PER_CHART = 7
# `plots` draws confidence bands for at most this many curves.
_MAX_CURVES_WITH_BANDS = 3
# A larger confusion matrix is unreadable.
_MAX_CONFUSION_CLASS_COUNT = 30
_MAX_SCATTER_PLOT_COUNT = 12
# A category without events has an unbounded hazard ratio, which no axis can show.
_MAX_HAZARD_INTERVAL_RATIO = 1e3


class Chart(NamedTuple):
    """A figure that is drawn on demand, and the data that it shows.

    Attributes:
        name: The stem of its file names.
        draw: Draws it on the axes that are passed as `ax`.
        data: A DataFrame or a dict of columns, which is exported as CSV.
        size: The width and height in inches.
    """

    name: str
    title: str
    note: str
    draw: Callable[..., object]
    data: object
    size: tuple[float, float] = _DEFAULT_SIZE_INCHES

    def make_figure(self) -> Figure:
        """Draw the chart on a new figure."""
        figure = Figure(figsize=self.size)
        self.draw(ax=figure.add_subplot())
        # A figure with an attached layout engine would be drawn twice on every save.
        TightLayoutEngine(pad=0.4).execute(figure)
        return figure


def iter_result_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Yield the charts of the "Results" section."""
    main = evaluation.main
    if main is None:
        return
    if evaluation.comparable_baselines:
        values = {"the model": evaluation.pooled[main]}
        values |= {baseline.title: baseline.value for baseline in evaluation.comparable_baselines}
        chance_level = get_chance_level(main)
        note = "" if chance_level is None else "The dashed line is chance."
        title = "The model and the baselines"
        yield _make_forest_chart("baselines", title, note, values, main, chance_level)
    yield from _iter_ranking_charts(evaluation)
    yield from _iter_scatter_charts(evaluation)
    # For two classes, these two belong to the "Decisions" section.
    if evaluation.decisions is None:
        yield from _iter_confusion_charts(evaluation, note="")
        yield from _iter_calibration_charts(evaluation)


def iter_decision_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Yield the confusion matrix, calibration curve and decision curve of a binary classifier."""
    if evaluation.decisions is None:
        return
    threshold = describe_threshold(evaluation.models[0], evaluation.is_cross_validated)
    yield from _iter_confusion_charts(evaluation, note=threshold)
    yield from _iter_calibration_charts(evaluation)
    net_benefit = evaluation.decisions.net_benefit
    if net_benefit is not None:
        note = "The model helps at the risks where its curve is above both others."
        draw = partial(plots.decision_curve, net_benefit)
        yield Chart("decision-curve", "Decision curve", note, draw, net_benefit)


def iter_survival_charts(evaluation: Evaluation, time_label: str) -> Iterator[Chart]:
    """Yield the Kaplan-Meier curves, the hazard ratios, and the calibration at requested times."""
    survival = evaluation.survival
    if survival is None:
        return
    note = describe_risk_cutoff(survival, evaluation.is_external)
    if survival.log_rank is not None:
        note += f" Log-rank test: {format_labeled_p_value(survival.log_rank.p)}."
    yield Chart(
        name="kaplan-meier",
        title="Kaplan-Meier curves",
        note=f"{note} Bands are 95% intervals, and ticks mark censored patients.",
        draw=partial(plots.kaplan_meier, survival.curves, time_label),
        data=_concatenate_tables(survival.curves, "group"),
        size=(5.05, 4.4),
    )
    terms = {} if survival.cox is None else survival.cox.terms
    hazard_ratios = {
        name: term.hazard_ratio
        for name, term in terms.items()
        if term.hazard_ratio.high < _MAX_HAZARD_INTERVAL_RATIO * term.hazard_ratio.low
    }
    if hazard_ratios:
        yield _make_forest_chart(
            "hazard-ratios", "Hazard ratios", "", hazard_ratios, "hazard ratio", 1.0, log=True
        )
    for horizon, metrics in survival.at.items():
        yield Chart(
            name=f"calibration-{horizon:g}",
            title=f"Calibration at {horizon:g}",
            note="The chance of no event, against its Kaplan-Meier estimate.",
            draw=partial(plots.calibration, {f"at {horizon:g}": metrics.calibration}),
            data=metrics.calibration,
        )


def iter_breakdown_charts(evaluation: Evaluation, breakdown: Breakdown) -> Iterator[Chart]:
    """Yield a forest plot of the first metric by site or by subgroup."""
    metric_name = breakdown.first_metric
    values = {
        f"{name} (n = {subset.example_count:,})": subset.metrics[metric_name]
        for name, subset in breakdown.select_subsets_with(metric_name).items()
    }
    if breakdown.is_by_fold or len(values) < 2:
        return
    title = capitalize_first(f"{format_metric_name(metric_name)} by {breakdown.column}")
    note = "The dashed line is the whole cohort."
    reference = evaluation.pooled[metric_name].value
    yield _make_forest_chart(f"by-{breakdown.column}", title, note, values, metric_name, reference)


def _make_forest_chart(
    name: str,
    title: str,
    note: str,
    values: Mapping[str, Interval],
    metric_name: str,
    reference: float | None,
    log: bool = False,
) -> Chart:
    table = pd.DataFrame({"name": key, **interval._asdict()} for key, interval in values.items())
    row_height = 0.5 if len(values) <= 6 else 0.27
    draw = partial(plots.estimates, table, format_metric_name(metric_name), reference, log)
    return Chart(name, title, note, draw, table, size=(4.4, 0.9 + len(values) * row_height))


def _concatenate_tables(tables: Mapping[str, ColumnTable], key_column: str) -> pd.DataFrame:
    return pd.concat(pd.DataFrame({key_column: name, **table}) for name, table in tables.items())


def _iter_class_charts(
    name: str,
    title: str,
    note: str,
    tables: Mapping[str, ColumnTable],
    plot: Callable[..., object],
) -> Iterator[Chart]:
    """Yield one curve per class, evenly divided among as many charts as they need."""
    if not tables:
        return
    class_names = list(tables)
    has_bands = "low" in tables[class_names[0]]
    chart_count = math.ceil(len(tables) / _MAX_CURVES_PER_CHART)
    for indices in np.array_split(range(len(tables)), chart_count):
        chart_tables = {class_names[index]: tables[class_names[index]] for index in indices}
        chart_note = note.strip()
        if has_bands and len(chart_tables) <= _MAX_CURVES_WITH_BANDS:
            chart_note = f"{chart_note} The band is a 95% interval.".strip()
        data = _concatenate_tables(chart_tables, "class")
        yield Chart(name, title, chart_note, partial(plot, chart_tables), data)


def _iter_ranking_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Yield the ROC and precision-recall curves, with the operating point for two classes."""
    note = "Curves are means over the folds." if evaluation.is_cross_validated else ""
    roc_note = note
    plot_roc: Callable[..., object] = plots.roc
    plot_precision_recall: Callable[..., object] = plots.precision_recall
    decisions = evaluation.decisions
    if decisions is not None:
        pooled = evaluation.pooled
        sensitivity = pooled["sensitivity"].value
        roc_note = f"AUC {format_interval(pooled['auc'])}. {note}"
        plot_roc = partial(plots.roc, point=(1 - pooled["specificity"].value, sensitivity))
        plot_precision_recall = partial(
            plots.precision_recall,
            point=(sensitivity, decisions.metrics["ppv"].value),
            prevalence=decisions.prevalence,
        )
    tables = {name: curves.roc for name, curves in evaluation.curves.items()}
    yield from _iter_class_charts("roc", "ROC curve", roc_note, tables, plot_roc)
    tables = {name: curves.precision_recall for name, curves in evaluation.curves.items()}
    yield from _iter_class_charts(
        "precision-recall", "Precision and recall", note, tables, plot_precision_recall
    )


def _iter_confusion_charts(evaluation: Evaluation, note: str) -> Iterator[Chart]:
    labeled_predictions = evaluation.first_repeat
    if not labeled_predictions.kind.is_single_label or labeled_predictions.truth.ndim != 1:
        return
    classes = list(map(str, labeled_predictions.found.get_classes()))
    if len(classes) > _MAX_CONFUSION_CLASS_COUNT:
        return
    true_indicators, predicted_indicators = labeled_predictions.indicators
    counts = true_indicators.T.astype(int) @ predicted_indicators
    yield Chart(
        name="confusion",
        title="Confusion matrix",
        note=note,
        draw=partial(plots.confusion, counts, classes),
        data={
            "true": classes,
            **labeled_predictions.found.make_class_columns({"predicted": counts}),
        },
        size=_DEFAULT_SIZE_INCHES if len(classes) <= 8 else (6.0, 5.4),
    )


def _iter_calibration_charts(evaluation: Evaluation) -> Iterator[Chart]:
    note = "Each point is a group of examples with similar probabilities."
    if evaluation.held_out.found.probabilities is None:
        note += " The model gives only scores, which were calibrated on the other folds."
    tables = {
        name: curves.calibration
        for name, curves in evaluation.curves.items()
        if curves.calibration is not None
    }
    yield from _iter_class_charts("calibration", "Calibration", note, tables, plots.calibration)


def _iter_scatter_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Yield predicted against true values, for each continuous output."""
    labeled_predictions = evaluation.first_repeat
    ids = evaluation.examples.ids
    if not labeled_predictions.kind.is_continuous:
        return
    outputs = []
    if labeled_predictions.kind.is_multioutput:
        for name, mask, output in labeled_predictions.kind.metrics.split_outputs(
            labeled_predictions
        ):
            title = f"Predicted against true: {name}"
            outputs.append((f"predicted-{name}", title, ids[mask], output))
    elif labeled_predictions.truth.shape == labeled_predictions.found.labels.shape:
        outputs.append(("predicted", "Predicted against true", ids, labeled_predictions))
    for chart_name, title, output_ids, output in outputs[:_MAX_SCATTER_PLOT_COUNT]:
        y_pred = output.found.labels
        data = {
            "id": output_ids,
            "true": output.truth,
            "predicted": y_pred,
            "relation": "=" if output.relation is None else output.relation,
        }
        draw = partial(plots.predicted_against_true, output.truth, y_pred, output.relation)
        yield Chart(chart_name, title, "", draw, data)
