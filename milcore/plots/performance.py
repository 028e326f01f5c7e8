"""Figures of a model's performance. A table is a dict of columns, as in an `Evaluation`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import Locator, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from milcore.linalg import AnyArray
from milcore.plots.figures import (
    GRAY,
    LINE_COLORS,
    Style,
    format_label,
    get_line_style,
    prepare_axes,
)

_Table = Mapping[str, AnyArray]
_NamedTables = Mapping[Any, _Table]
_LegendEntries = dict[str, Artist]

_BAND_STYLE: Style = {"alpha": 0.16, "linewidth": 0}
_REFERENCE_STYLE: Style = {"color": GRAY, "linewidth": 0.9, "linestyle": (0, (3, 3))}
_POINT_STYLE: Style = {"color": "black", "marker": "o", "linestyle": "none", "zorder": 5}
_UNIT_LIMITS = (-0.02, 1.02)
# More confidence bands would hide each other.
_MAX_BAND_COUNT = 3
# More markers are rasterized, which keeps a vector file small.
_MAX_VECTOR_MARKER_COUNT = 2000
# The layout of the table of numbers at risk, in points.
_RISK_TABLE_TOP = -46
_RISK_TABLE_ROW_HEIGHT = 14
_RISK_TABLE_LABEL_SHIFT = -16
# The marker and the legend entry of each censoring sign.
_CENSORING_MARKERS = {"=": ("o", "measured"), ">": (">", "truly higher"), "<": ("<", "truly lower")}
# Positive values that span a larger ratio, as concentrations do, get logarithmic axes.
_LOG_SCALE_RATIO = 1000


def roc(
    curves: _NamedTables, point: Sequence[float] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot named ROC curves, from `false_positive_rate`, `sensitivity`, `low` and `high`.

    `point` is the false positive rate and the sensitivity at the model's threshold.
    """
    ax = prepare_axes(ax)
    ax.plot([0, 1], [0, 1], **_REFERENCE_STYLE)
    entries = _plot_curves(ax, curves, "false_positive_rate", "sensitivity")
    entries |= _plot_operating_point(ax, point)
    ax.set(xlabel="1 - specificity", ylabel="sensitivity", xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS)
    return _add_legend(ax, entries, "lower right")


def precision_recall(
    curves: _NamedTables,
    point: Sequence[float] | None = None,
    prevalence: float | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot named curves, from `recall` and `precision`. `point` is (recall, precision)."""
    ax = prepare_axes(ax)
    entries = _plot_curves(ax, curves, "recall", "precision")
    entries |= _plot_operating_point(ax, point)
    if prevalence is not None:
        entries["chance"] = ax.axhline(prevalence, **_REFERENCE_STYLE)
    ax.set(xlabel="recall (sensitivity)", ylabel="precision (PPV)")
    ax.set(xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS)
    return _add_legend(ax, entries, "lower left")


def calibration(curves: _NamedTables, *, ax: Axes | None = None) -> Axes:
    """Plot named calibration curves, from `predicted`, `observed`, `low`, `high` and `examples`."""
    ax = prepare_axes(ax)
    (diagonal,) = ax.plot([0, 1], [0, 1], **_REFERENCE_STYLE)
    entries = _plot_curves(ax, curves, "predicted", "observed", marker="o", markersize=4)
    if len(curves) == 1:
        (table,) = curves.values()
        bin_sizes = np.asarray(table["examples"])
        size_range = f"{bin_sizes.min():,.0f}"
        if np.ptp(bin_sizes):
            size_range += f" to {bin_sizes.max():,.0f}"
        entries = {f"{name} ({size_range} a point)": line for name, line in entries.items()}
    entries["perfect"] = diagonal
    ax.set(xlabel="predicted probability", ylabel="observed share")
    ax.set(xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS)
    return _add_legend(ax, entries, "upper left")


def decision_curve(table: _Table, *, ax: Axes | None = None) -> Axes:
    """Plot the net benefit, from `threshold`, `model` and `treat_all`."""
    ax = prepare_axes(ax)
    entries: _LegendEntries = {
        "the model": ax.plot(table["threshold"], table["model"], **get_line_style(0))[0],
        "treat all": ax.plot(table["threshold"], table["treat_all"], **get_line_style(1))[0],
        "treat none": ax.axhline(0, color="black", linewidth=0.9),
    }
    max_benefit = max(np.nanmax(table["model"]), np.nanmax(table["treat_all"]), 0.01)
    ax.set(xlabel="risk at which one would treat", ylabel="net benefit")
    ax.set(xlim=(0, 1), ylim=(-0.15 * max_benefit, 1.3 * max_benefit))
    return _add_legend(ax, entries, "upper right")


def kaplan_meier(curves: _NamedTables, time: str = "time", *, ax: Axes | None = None) -> Axes:
    """Plot named survival curves, with bands, censoring marks and the numbers at risk.

    Args:
        curves: Tables of `time`, `survival`, `low`, `high`, `at_risk` and `censored`, with a row
            for each time of an event or of censoring.
        time: The label of the time axis.
    """
    ax = prepare_axes(ax)
    max_time = max(float(np.max(table["time"])) for table in curves.values()) or 1.0
    ticks = np.array(MaxNLocator(6, steps=[1, 2, 3, 5, 6, 10]).tick_values(0, max_time))
    ticks = ticks[ticks <= max_time]
    _write_risk_cell(ax, "at risk", 0, 0, _RISK_TABLE_LABEL_SHIFT, ha="right", weight="bold")
    entries = {}
    for index, (name, table) in enumerate(curves.items()):
        style = get_line_style(index)
        entries[str(name)] = _plot_survival_curve(ax, table, style)
        row = index + 1
        label = format_label(name, 12, 1)
        _write_risk_cell(
            ax, label, 0, row, _RISK_TABLE_LABEL_SHIFT, ha="right", color=style["color"]
        )
        at_risk_counts = np.r_[table["at_risk"], 0][np.searchsorted(table["time"], ticks)]
        for tick, count in zip(ticks, at_risk_counts, strict=True):
            _write_risk_cell(ax, f"{count:,.0f}", tick, row, ha="center")
    ax.set(xticks=ticks, xlim=(0, 1.02 * max_time), ylim=(0, 1.02))
    ax.set(xlabel=format_label(time), ylabel="share without the event")
    return _add_legend(ax, entries, "best")


def predicted_against_true(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    relation: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot a dot per example, or an arrowhead where `relation` is "<" or ">" (a censored value)."""
    ax = prepare_axes(ax)
    x = np.asarray(y_true, dtype=float)
    y = np.asarray(y_pred, dtype=float)
    signs = np.full(len(x), "=") if relation is None else np.asarray(relation)
    style: Style = {"markersize": 4, "alpha": 0.6, "rasterized": len(x) > _MAX_VECTOR_MARKER_COUNT}
    entries: _LegendEntries = {}
    for color, (sign, (marker, name)) in zip(LINE_COLORS, _CENSORING_MARKERS.items(), strict=False):
        mask = signs == sign
        if mask.any():
            entries[name] = ax.plot(x[mask], y[mask], marker, color=color, mew=0, **style)[0]
    values = np.r_[x, y]
    values = values[np.isfinite(values)]
    if values.min() > 0 and values.max() > _LOG_SCALE_RATIO * values.min():
        ax.set(xscale="log", yscale="log")
    value_range = [values.min(), values.max()]
    ax.plot(value_range, value_range, **_REFERENCE_STYLE)
    ax.set(xlabel="true", ylabel="predicted")
    if set(entries) == {"measured"}:
        return ax
    return _add_legend(ax, entries, "upper left")


def confusion(counts: ArrayLike, classes: Sequence[object], *, ax: Axes | None = None) -> Axes:
    """Plot a confusion matrix, with true classes in rows and predicted classes in columns."""
    ax = prepare_axes(ax)
    matrix = np.asarray(counts)
    class_count = len(classes)
    is_small = class_count <= 5
    row_fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    ax.pcolormesh(row_fractions, cmap="Blues", vmin=0, vmax=1.15, edgecolors="white", linewidth=0.5)
    font_size = float(np.clip(80 / class_count, 5, 13))
    cell_style: Style = {"ha": "center", "va": "center", "size": font_size}
    for (row, column), count in np.ndenumerate(matrix):
        if count or is_small:
            color = "white" if row_fractions[row, column] > 0.65 else "black"
            ax.text(column + 0.5, row + 0.5, f"{count:,}", color=color, **cell_style)
    labels = [format_label(name, 14, 2 if is_small else 1) for name in classes]
    label_width = max(len(str(name)[:14]) for name in classes)
    rotation = 90 if class_count * label_width > 36 else 0
    ticks = np.arange(class_count) + 0.5
    label_size = min(10, font_size + 1)
    ax.set_xticks(ticks, labels, rotation=rotation, size=label_size)
    ax.set_yticks(ticks, labels, size=label_size)
    ax.set(xlabel="predicted", ylabel="true", ylim=(class_count, 0))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def estimates(
    table: _Table,
    label: str,
    reference: float | None = None,
    log: bool = False,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw a forest plot from `name`, `value`, `low` and `high`, with a line at `reference`."""
    ax = prepare_axes(ax)
    rows = np.arange(len(table["name"]))
    if reference is not None and np.isfinite(reference):
        ax.axvline(reference, **_REFERENCE_STYLE)
    ax.hlines(rows, table["low"], table["high"], color=LINE_COLORS[0], linewidth=1.8)
    ax.plot(table["value"], rows, "s", color=LINE_COLORS[0], markersize=6)
    ax.set_yticks(rows, [format_label(name, 22) for name in table["name"]])
    ax.set(xlabel=format_label(label, 30), ylim=(len(rows) - 0.4, -0.6))
    locator: Locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    if log:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:.3g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
        left, right = ax.get_xlim()
        if left / right <= 1 / 5:
            locator = LogLocator(2, numticks=6)
    ax.xaxis.set_major_locator(locator)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color="#e6e9ed")
    ax.set_axisbelow(True)
    return ax


def _plot_curves(
    ax: Axes, curves: _NamedTables, x_column: str, y_column: str, **style: Any
) -> _LegendEntries:
    """Plot the curve and any confidence band of each table."""
    entries: _LegendEntries = {}
    for index, (name, table) in enumerate(curves.items()):
        x = table[x_column]
        (line,) = ax.plot(x, table[y_column], **get_line_style(index), **style)
        entries[str(name)] = line
        if "low" in table and len(curves) <= _MAX_BAND_COUNT:
            ax.fill_between(x, table["low"], table["high"], color=line.get_color(), **_BAND_STYLE)
    return entries


def _plot_operating_point(ax: Axes, point: Sequence[float] | None) -> _LegendEntries:
    if point is None or not np.isfinite(point).all():
        return {}
    return {"at the threshold": ax.plot(*point, **_POINT_STYLE)[0]}


def _plot_survival_curve(ax: Axes, table: _Table, style: Style) -> Artist:
    times = np.r_[0, table["time"]]
    survival, low, high = (np.r_[1, table[column]] for column in ("survival", "low", "high"))
    is_censored = np.r_[False, np.asarray(table["censored"]) > 0]
    rasterized = len(table["time"]) > _MAX_VECTOR_MARKER_COUNT
    shared_style: Style = {"color": style["color"], "rasterized": rasterized}
    (line,) = ax.step(times, survival, where="post", **style)
    ax.fill_between(times, low, high, step="post", **shared_style, **_BAND_STYLE)
    ax.plot(times[is_censored], survival[is_censored], "|", mew=0.7, **shared_style)
    return line


def _write_risk_cell(
    ax: Axes, text: str, time: float, row: int, shift: int = 0, **style: Any
) -> None:
    """Write one cell of the numbers at risk, below the axes at `time`."""
    ax.annotate(
        text,
        xy=(time, 0),
        xytext=(shift, _RISK_TABLE_TOP - _RISK_TABLE_ROW_HEIGHT * row),
        xycoords=("data", "axes fraction"),
        textcoords="offset points",
        annotation_clip=False,
        **style,
    )


def _add_legend(ax: Axes, entries: Mapping[str, Artist], location: str) -> Axes:
    labels = [format_label(name, 32) for name in entries]
    style: Style = {"loc": location, "fontsize": "small", "edgecolor": "none", "framealpha": 0.75}
    ax.legend(list(entries.values()), labels, ncols=2 if len(entries) > 7 else 1, **style)
    return ax
