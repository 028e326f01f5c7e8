"""The collector of the assumptions and exclusions of one call of `read`."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from milcore.io.text import format_quoted_list
from milcore.utils import MilcoreWarning


@dataclass(eq=False)
class ReadLog:
    """Issues warnings and records them for the `Dataset`.

    Attributes:
        path: The file or directory whose name prefixes each warning.
        assumptions: A warning for each ambiguity that was resolved by a default.
        exclusions: Maps each reason for exclusion to the names of the excluded items.
    """

    path: Path
    assumptions: list[MilcoreWarning] = field(default_factory=list)
    exclusions: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def with_path(self, path: Path) -> "ReadLog":
        """Return a log that appends to the same records, and prefixes its warnings with `path`."""
        return ReadLog(path, self.assumptions, self.exclusions)

    def warn_assumption(self, *message: object) -> None:
        """Record and issue a warning, unless any file has already caused the same `message`."""
        if any(warning.args[1:] == message for warning in self.assumptions):
            return
        warning = MilcoreWarning(f"{self.path}: ", *message)
        self.assumptions.append(warning)
        warnings.warn(warning, stacklevel=2)

    def record_exclusion(self, reason: str, names: Iterable[object], message: str = "") -> None:
        """Record `names` as excluded, and warn about those that were not recorded before.

        `reason`, such as "empty files", becomes a key of `Dataset.left_out`. `message` replaces
        the default text of the warning.
        """
        previous_names = self.exclusions.get(reason, ())
        already_recorded = set(previous_names)
        new_names = [name for name in map(str, names) if name not in already_recorded]
        if not new_names:
            return
        self.exclusions[reason] = (*previous_names, *new_names)
        message = message or f"excluded {len(new_names):,} ({reason})"
        text = f"{self.path}: {message}: {format_quoted_list(new_names)}"
        warnings.warn(text, MilcoreWarning, stacklevel=2)
