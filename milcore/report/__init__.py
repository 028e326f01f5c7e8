"""Results as sentences, tables, JSON and HTML reports.

Importing this package does not import matplotlib. The two HTML writers do, on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from milcore.inspection import format_positive_classes
from milcore.report.blocks import Table
from milcore.report.breakdowns import make_breakdowns
from milcore.report.descriptions import (
    describe_colors,
    describe_intervals,
    describe_unfamiliar_bags,
    describe_validation,
    get_example_noun,
)
from milcore.report.formatting import (
    format_cohort_rows,
    format_interval,
    format_number,
    format_params,
)
from milcore.report.methods import make_model_table
from milcore.report.serialization import summarize_comparison, summary
from milcore.report.tables import (
    make_baseline_tables,
    make_cohort_table,
    make_decision_tables,
    make_metrics_table,
    make_survival_tables,
)
from milcore.report.verdict import format_comparison_verdict, format_verdict

if TYPE_CHECKING:
    from milcore.report.evaluation_report import write_report
    from milcore.report.prediction_report import write_prediction_report

__all__ = [
    "Table",
    "describe_colors",
    "describe_intervals",
    "describe_unfamiliar_bags",
    "describe_validation",
    "format_cohort_rows",
    "format_comparison_verdict",
    "format_interval",
    "format_number",
    "format_params",
    "format_positive_classes",
    "format_verdict",
    "get_example_noun",
    "make_baseline_tables",
    "make_breakdowns",
    "make_cohort_table",
    "make_decision_tables",
    "make_metrics_table",
    "make_model_table",
    "make_survival_tables",
    "summarize_comparison",
    "summary",
    "write_prediction_report",
    "write_report",
]

_LAZY_MODULES = {
    "write_prediction_report": "milcore.report.prediction_report",
    "write_report": "milcore.report.evaluation_report",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)
