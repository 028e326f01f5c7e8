"""The text blocks of a report. The CLI also prints them, so they need no matplotlib."""

from collections.abc import Container, Sequence
from typing import Literal, NamedTuple

# Characters that fit across a phone screen.
_NARROW_SCREEN_WIDTH = 42


class Text(NamedTuple):
    """A paragraph. `role` selects its CSS class."""

    text: str
    role: Literal["plain", "note", "verdict", "warning", "paste", "command"] = "plain"


class Table(NamedTuple):
    """Rows whose first cell is the row's name. Without a header, they are key-value pairs.

    Attributes:
        highlighted_rows: The indices of the rows that need attention.
    """

    rows: Sequence[Sequence[object]]
    title: str = ""
    header: Sequence[str] = ()
    note: str = ""
    highlighted_rows: Container[int] = ()

    @property
    def is_wide(self) -> bool:
        """Whether the columns do not fit side by side on a phone."""
        columns = zip(*self.rows, strict=True)
        widths = (max(len(str(cell)) for cell in column) for column in columns)
        return sum(width + 2 for width in widths) > _NARROW_SCREEN_WIDTH
