"""Runs an invariant on a sequence of cases, and reports the first counterexample.

An invariant is a function `check_<name>(case)`. Its docstring states the rule, and is quoted in
the failure message.
"""

import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from milcore.utils import InputError

Case = TypeVar("Case")


class InvariantViolation(AssertionError):
    """An invariant does not hold, as opposed to an exception in the plugin's code."""


class CheckSkipped(Exception):
    """An invariant does not apply to a case. The message gives the reason."""


@dataclass(frozen=True, repr=False)
class Check(Generic[Case]):
    """One invariant of one plugin. Calling it raises `AssertionError` if the plugin violates it.

    If the invariant applies to no case, the call prints the reason to stderr and returns it.
    """

    plugin: str
    _invariant: Callable[[Case], None]
    _make_cases: Callable[[], Iterable[Case]]

    @property
    def name(self) -> str:
        """The name of the invariant."""
        return self._invariant.__name__.removeprefix("check_")

    def __repr__(self) -> str:
        return f"{self.plugin}-{self.name}"

    def __call__(self) -> str | None:
        case = None
        was_tested = False
        skip_reason = "it supports no problem that this check applies to"
        try:
            for case in self._make_cases():
                try:
                    self._invariant(case)
                    was_tested = True
                except CheckSkipped as skip:
                    skip_reason = str(skip)
        except InvariantViolation as error:
            raise AssertionError(self._format_failure(str(error), case)) from None
        except Exception as error:
            details = f"it raised {type(error).__name__}: {error}"
            raise AssertionError(self._format_failure(details, case)) from error
        if was_tested:
            return None
        print(f"{self.plugin!r} skipped {self.name}: {skip_reason}", file=sys.stderr)
        return skip_reason

    def _format_failure(self, details: str, case: Case | None) -> str:
        rule = " ".join((self._invariant.__doc__ or "").split())
        lines = [f"{self.plugin!r} violates {self.name}: {rule}", f"Details: {details}"]
        if case is not None:
            lines += ["Counterexample:", textwrap.indent(str(case), "  ")]
        return "\n".join(lines)


def run_checks(checks: Sequence[Check[Case]]) -> dict[str, str]:
    """Run all `checks`, and return the reason for each skipped one by its name.

    Raises:
        AssertionError: The first failure, followed by the names of the other failed checks.
    """
    failures = {}
    skip_reasons = {}
    for check in checks:
        try:
            skip_reason = check()
        except AssertionError as error:
            failures[check.name] = error
        else:
            if skip_reason is not None:
                skip_reasons[check.name] = skip_reason
    if not failures:
        return skip_reasons
    first_name, *other_names = failures
    message = str(failures[first_name])
    if other_names:
        message += f"\nAlso violated: {', '.join(other_names)}"
    raise AssertionError(message) from failures[first_name].__cause__


def get_plugin_name(plugin: object, base_class: type) -> str:
    """Return the name of `plugin`, which must be a subclass or an instance of `base_class`."""
    plugin_class = plugin if isinstance(plugin, type) else type(plugin)
    if not issubclass(plugin_class, base_class):
        raise InputError(
            f"expected a subclass or an instance of {base_class.__name__}, not {plugin!r}"
        )
    return str(getattr(plugin_class, "name", plugin_class.__name__))


def require(condition: object, message: str) -> None:
    """Raise `InvariantViolation` unless `condition` is true. It also works under `python -O`."""
    if not condition:
        raise InvariantViolation(message)


def require_equal(**named_arrays: object) -> None:
    """Require two arrays to have the same shape and, up to rounding, the same finite values.

    The two keywords label the arrays in the failure message.
    """
    first, second = map(np.asarray, named_arrays.values())
    if first.dtype.kind in "fiub":
        are_equal = (
            first.shape == second.shape
            and np.isfinite(first).all()
            and np.allclose(first, second, rtol=1e-8, atol=1e-8)
        )
    else:
        are_equal = _format_value(first) == _format_value(second)
    if not are_equal:
        listing = textwrap.indent(format_values(**named_arrays), "  ")
        raise InvariantViolation(f"the values differ\n{listing}")


def format_values(**values: object) -> str:
    """Return one line `name = value` per argument, with arrays as Python literals."""
    return "\n".join(f"{name} = {_format_value(value)}" for name, value in values.items())


def _format_value(value: object) -> str:
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = array.round(9) + 0  # Adding 0 converts -0.0 to 0.0.
    return str(array.tolist())
