"""Determines the positive class of two from their names alone, never from the features."""

import re

import numpy as np
from numpy.typing import ArrayLike

# These names decide only as a pair: "F" is false beside "T", but not beside "M".
_TRUE_NAMES = frozenset({"yes", "y", "true", "t", "positive", "pos", "+"})
_FALSE_NAMES = frozenset({"no", "n", "false", "f", "negative", "neg", "-"})
# These decide only as a whole name: "triple negative" is not a negative class.
_POSITIVE_NAMES = frozenset({"yes", "true", "positive", "pos", "+", "case", "present", "active"})
_NEGATIVE_NAMES = frozenset({"no", "false", "negative", "neg", "absent", "inactive", "well"})
# These also decide within a longer name, such as "primary tumor" or "solid tissue normal".
_POSITIVE_WORDS = frozenset(
    """abnormal amplified anomalous anomaly cancer cancerous carcinoma defect defective disease
    diseased ill infected lesion malignant metastasis msi mut mutant mutated mutation sick
    tumor tumour unhealthy""".split()  # noqa: SIM905
)
_NEGATIVE_WORDS = frozenset(
    {"benign", "control", "controls", "ctrl", "healthy", "normal", "unmutated", "wildtype", "wt"}
)
_NEGATIONS = frozenset({"no", "non", "not", "without", "free"})


def find_customary_positive(classes: ArrayLike) -> int | None:
    """Return the index of the class that is positive by custom, or None if the names do not decide.

    Positive are 1 against 0 or -1; names such as true, yes, positive and mutated; any name against
    normal, healthy, control, benign or wild type; and X against non-X.

    Args:
        classes: Two labels of any type. For any other number of labels the result is None.
    """
    labels = np.asarray(classes, dtype=object).tolist()
    if len(labels) != 2:
        return None
    numbers = _parse_numbers(labels)
    if numbers is not None:
        return numbers.index(1) if sorted(numbers) in ([0, 1], [-1, 1]) else None
    true_index = _find_true_index(labels)
    if true_index is not None:
        return true_index

    names = [_split_words(label) for label in labels]
    for index, words in enumerate(names):
        if _is_negation(names[1 - index], words):
            return 1 - index if _get_polarity(words) < 0 else index
    # Shared words, as in "benign tumor" and "malignant tumor", do not distinguish the classes.
    shared_words = set(names[0]) & set(names[1]) - _NEGATIONS
    first, second = (
        _get_polarity([word for word in words if word not in shared_words]) for words in names
    )
    return None if first == second else int(second > first)


def find_default_positive(classes: ArrayLike) -> int:
    """Return the index of the customary positive of two classes, or else of the greater one."""
    customary_index = find_customary_positive(classes)
    return find_greater_class(classes) if customary_index is None else customary_index


def find_greater_class(classes: ArrayLike) -> int:
    """Return the index of the true or numerically larger of two sorted classes, or else 1."""
    labels = np.asarray(classes, dtype=object).tolist()
    numbers = _parse_numbers(labels)
    if numbers is not None:
        return int(np.argmax(numbers))
    true_index = _find_true_index(labels)
    return 1 if true_index is None else true_index


def _parse_numbers(labels: list[object]) -> list[float] | None:
    try:
        return [float(str(label)) for label in labels]
    except ValueError:
        return None


def _find_true_index(labels: list[object]) -> int | None:
    names = [str(label).strip().lower() for label in labels]
    for index in (0, 1):
        if names[index] in _TRUE_NAMES and names[1 - index] in _FALSE_NAMES:
            return index
    return None


def _split_words(label: object) -> list[str]:
    """Return the lowercase words, numbers and plus signs of `label`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label)).lower()
    text = re.sub(r"wild[\W_]*type", "wildtype", text)
    return re.findall(r"[^\W\d_]+|\d+|\+", text)


def _is_negation(negated_words: list[str], words: list[str]) -> bool:
    """Return True if `negated_words` spells `words` with a negation, as in "nonmusk"."""
    text = "".join(words)
    negated_text = "".join(negated_words)
    return any(negated_text in (word + text, text + word) for word in _NEGATIONS)


def _get_polarity(words: list[str]) -> int:
    """Return 1 for a positive name, -1 for a negative name, and 0 for any other."""
    name = " ".join(words)
    if name in _POSITIVE_NAMES:
        return 1
    if name in _NEGATIVE_NAMES:
        return -1
    if _NEGATIONS.intersection(words):
        polarity = _get_polarity([word for word in words if word not in _NEGATIONS])
        return -1 if polarity == 0 and words[0] == "no" else -polarity
    if _NEGATIVE_WORDS.intersection(words):
        return -1
    if _POSITIVE_WORDS.intersection(words):
        return -1 if _NEGATIVE_NAMES.intersection(words) else 1
    return 0
