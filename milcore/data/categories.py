"""Matching of category names that differ only in case, whitespace or Unicode form."""

import unicodedata
from collections.abc import Hashable

# Shorter strings may be genotypes, in which case is significant ("Aa" and "AA").
_MIN_CASE_INSENSITIVE_LENGTH = 3
_CASE_INSENSITIVE_ABBREVIATIONS = ("no", "y", "n", "m", "f")


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFKC, case-folded, with runs of whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_case_sensitive(text: str) -> bool:
    """Return True if `text` may be a genotype such as "Aa", and is not a yes/no or sex code."""
    is_short = len(text) < _MIN_CASE_INSENSITIVE_LENGTH
    return is_short and normalize_text(text) not in _CASE_INSENSITIVE_ABBREVIATIONS


def get_category_key(category: Hashable) -> Hashable:
    """Return a key that is equal for all spellings of a category, such as "Lyon" and "lyon"."""
    if isinstance(category, str) and not is_case_sensitive(category):
        return normalize_text(category)
    return category
