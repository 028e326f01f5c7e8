"""Warnings that are attributed to the caller's source line."""

import sys
import warnings

from milcore.utils.errors import Message, MilcoreWarning


def warn(*fragments: object, category: type[Warning] = MilcoreWarning) -> None:
    """Issue a warning at the innermost stack frame outside the `milcore` package.

    Args:
        fragments: The message, as strings and `Option` objects.
        category: The warning class.
    """
    frame = sys._getframe()
    stack_level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("milcore."):
        frame = frame.f_back
        stack_level += 1
    # A third-party category gets a `Message` as its argument, which preserves the options.
    arguments = fragments if issubclass(category, Message) else (Message(*fragments),)
    warnings.warn(category(*arguments), stacklevel=stack_level)
