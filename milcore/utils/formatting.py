"""Formatting of lists and counts for messages and reports."""

import re
from collections.abc import Collection, Mapping, Sequence, Sized
from itertools import islice


def format_list(values: Collection[object], max_count: int = 8) -> str:
    """Join the first `max_count` values with commas, as in "a, b and 3 more"."""
    text = ", ".join(map(str, islice(values, max_count)))
    if len(values) > max_count:
        text += f" and {len(values) - max_count:,} more"
    return text


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Join `words` with commas and a final `conjunction`, as in "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, as in "1 bag" or "1,200 bags"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_counts(groups: Mapping[str, Sized]) -> str:
    """Return each key of `groups` with the size of its value, as in "missing labels (2)"."""
    return ", ".join(f"{key} ({len(members):,})" for key, members in groups.items())


def natural_sort_key(name: object) -> list[str | int]:
    """Return a sort key that compares runs of digits as numbers: "fold 2" before "fold 10"."""
    tokens = re.split(r"(\d{1,18})", str(name))
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]
