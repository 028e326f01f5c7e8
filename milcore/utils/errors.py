"""The exception and warning classes of milcore."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    """A reference to an option in a message, which the Python API and the CLI format differently.

    | Object | Python | CLI |
    | --- | --- | --- |
    | `Option("tol")` | `tol` | `--tol` |
    | `Option("skip_missing", True)` | `skip_missing=True` | `--skip-missing` |
    | `Option("bag", placeholder="COLUMN")` | `bag=COLUMN` | `--bag COLUMN` |
    """

    name: str
    value: object = None
    placeholder: str = ""

    def __str__(self) -> str:
        if self.placeholder:
            return f"{self.name}={self.placeholder}"
        if self.value is None:
            return self.name
        return f"{self.name}={self.value!r}"


class Message(Exception):
    """Base class of errors and warnings. `args` holds the text as strings and `Option` objects."""

    @property
    def options(self) -> list[Option]:
        """The options that the message refers to."""
        return [fragment for fragment in self.args if isinstance(fragment, Option)]

    def format_text(self, format_option: Callable[[Option], str] = str) -> str:
        """Return the message text, with `format_option` applied to each `Option`."""
        return "".join(
            format_option(fragment) if isinstance(fragment, Option) else str(fragment)
            for fragment in self.args
        )

    def __str__(self) -> str:
        return self.format_text()


class MilcoreError(Message):
    """Base class of the exceptions that milcore raises."""


class InputError(MilcoreError, ValueError):
    """The data, a file or a parameter value is invalid."""


class PluginError(MilcoreError, ValueError):
    """A requested problem or solver is not installed, or a plugin is malformed."""


class UnsupportedError(MilcoreError, ValueError):
    """An installed solver does not support the problem."""


class TooLargeError(MilcoreError, MemoryError):
    """An operation would exceed the memory limit. Raised before the allocation where possible."""


class SolverError(MilcoreError, RuntimeError):
    """A solver or its backend failed."""


class MilcoreWarning(Message, UserWarning):
    """The result is valid, but probably not what the caller intended."""
