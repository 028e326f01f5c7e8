"""Tables of the metrics by site, by subgroup and by fold."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from milcore.evaluation.intervals import SubsetMetrics
from milcore.evaluation.results import Evaluation
from milcore.report.blocks import Table
from milcore.report.formatting import format_interval, format_metric_name

_MAX_SUBSET_COUNT = 20
_MAX_METRIC_COUNT = 3
# The metrics that follow the main one, by descending priority.
_SECONDARY_METRICS = ("sensitivity", "specificity", "accuracy", "rmse")
_UNDEFINED_CELL = "-"


class Breakdown(NamedTuple):
    """The metrics of each value of one column: the site, the fold or a subgroup.

    Attributes:
        main: The name of the evaluation's main metric.
    """

    column: str
    subsets: Mapping[str, SubsetMetrics]
    main: str

    @property
    def is_by_fold(self) -> bool:
        """Whether the subsets are folds."""
        return self.column == "fold"

    @property
    def displayed_subsets(self) -> dict[str, SubsetMetrics]:
        """All folds, or the largest subsets of another column, in their original order."""
        if self.is_by_fold:
            return dict(self.subsets)
        names = sorted(self.subsets, key=lambda name: -self.subsets[name].example_count)
        largest_names = names[:_MAX_SUBSET_COUNT]
        return {name: subset for name, subset in self.subsets.items() if name in largest_names}

    @property
    def first_metric(self) -> str:
        """The main metric, or accuracy if most subsets lack it, as single-class sites lack AUC."""
        defined_count = len(self.select_subsets_with(self.main))
        return self.main if 2 * defined_count >= len(self.displayed_subsets) else "accuracy"

    def select_subsets_with(self, metric_name: str) -> dict[str, SubsetMetrics]:
        """Return the displayed subsets for which the metric is defined."""
        return {
            name: subset
            for name, subset in self.displayed_subsets.items()
            if _has_metric(subset, metric_name)
        }

    def to_table(self) -> Table:
        """Return a row for each displayed subset, with up to three metrics."""
        candidates = dict.fromkeys([self.first_metric, self.main, *_SECONDARY_METRICS])
        metric_names = [name for name in candidates if self.select_subsets_with(name)]
        metric_names = metric_names[:_MAX_METRIC_COUNT]
        rows = []
        for value, subset in self.displayed_subsets.items():
            row_name = f"fold {value}" if self.is_by_fold else value
            cells = [_format_cell(subset, name) for name in metric_names]
            rows.append((row_name, f"{subset.example_count:,}", *cells))
        sentences = []
        if len(rows) < len(self.subsets):
            sentences.append(
                f"These are the {len(rows)} largest of {len(self.subsets)}; JSON has all."
            )
        if any(_UNDEFINED_CELL in row[2:] for row in rows):
            sentences.append("A dash marks a measure that these examples leave undefined.")
        header = ("", "examples", *map(format_metric_name, metric_names))
        return Table(rows, f"By {self.column}", header, " ".join(sentences))


def make_breakdowns(evaluation: Evaluation) -> list[Breakdown]:
    """Return the breakdowns by site, subgroup and fold that have more than one subset."""
    if evaluation.main is None:
        return []
    columns = [
        ("site", evaluation.by_site),
        *evaluation.by_subgroup.items(),
        ("fold", evaluation.fold_table),
    ]
    return [
        Breakdown(column, subsets, evaluation.main)
        for column, subsets in columns
        if len(subsets) > 1
    ]


def _has_metric(subset: SubsetMetrics, metric_name: str) -> bool:
    return metric_name in subset.metrics and not np.isnan(subset.metrics[metric_name].value)


def _format_cell(subset: SubsetMetrics, metric_name: str) -> str:
    if not _has_metric(subset, metric_name):
        return _UNDEFINED_CELL
    return format_interval(subset.metrics[metric_name])
