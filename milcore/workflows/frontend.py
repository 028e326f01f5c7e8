"""The interface through which a workflow reports to its caller while it runs."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from milcore.utils import Message, Option

_logger = logging.getLogger("milcore")


@dataclass(frozen=True)
class Frontend:
    """Callbacks for progress and notes. The defaults suit Python; the CLI passes its own.

    Attributes:
        show_progress: Takes the description of a step, and returns a context manager that is
            active during that step. By default no progress is shown.
        show_note: Takes an informational message. By default it is logged at level INFO.
        format_option: Formats the options that messages refer to.
        command: The command line to record in an HTML report.
    """

    show_progress: Callable[[str], AbstractContextManager[object]] = nullcontext
    show_note: Callable[[str], None] = _logger.info
    format_option: Callable[[Option], str] = str
    command: str | None = None

    def format_message(self, message: object) -> str:
        """Return the text of an error or a warning, with `format_option` applied."""
        if isinstance(message, Warning) and len(message.args) == 1:
            message = message.args[0]  # A third-party warning class may wrap a `Message`.
        if isinstance(message, Message):
            return message.format_text(self.format_option)
        return str(message)

    def send_note(self, *fragments: object) -> None:
        """Show a note that consists of strings and `Option` objects."""
        self.show_note(self.format_message(Message(*fragments)))

    @contextmanager
    def capture_warnings(self, exclude: type[Warning]) -> Iterator[list[str]]:
        """Yield a list that collects the text of each distinct warning, which is still shown.

        Warnings of the class `exclude` are shown but not collected.
        """
        texts: list[str] = []
        show_warning = warnings.showwarning

        def record_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
            text = self.format_message(message)
            if not isinstance(message, exclude) and text not in texts:
                texts.append(text)
            show_warning(message, *args, **kwargs)

        with warnings.catch_warnings():
            warnings.showwarning = record_warning
            yield texts
