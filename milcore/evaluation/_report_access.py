"""The only upward dependency of `milcore.evaluation`.

`milcore.report` is a higher layer, but the manual documents some of its functions under this
package, and `verdict` as an attribute of the results. They are resolved here, at call time. Code
inside milcore imports `milcore.report` directly.
"""

from importlib import import_module
from typing import Any

_REPORT_EXPORTS = ("summary", "write_prediction_report", "write_report")


def get_report_export(name: str) -> Any:
    """Serve as the module-level `__getattr__` of `milcore.evaluation`."""
    if name not in _REPORT_EXPORTS:
        raise AttributeError(f"module 'milcore.evaluation' has no attribute {name!r}")
    return getattr(import_module("milcore.report"), name)


def format_verdict(evaluation: object) -> str:
    """Return the verdict on an `Evaluation`."""
    return str(import_module("milcore.report").format_verdict(evaluation))


def format_comparison_verdict(comparison: object) -> str:
    """Return the verdict on a `ModelComparison`."""
    return str(import_module("milcore.report").format_comparison_verdict(comparison))
