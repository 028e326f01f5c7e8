"""Match text from options and files to the labels that a dataset or a model uses."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from milcore.core import Reduction
from milcore.data import find_customary_positive
from milcore.linalg import AnyArray
from milcore.utils import InputError, Option, format_list
from milcore.workflows.input_schema import InputSchema


def parse_value(text: str) -> Any:
    """Return the number, boolean or JSON value that `text` denotes, or else `text` itself."""
    literal = text.lower() if text in ("True", "False") else text
    for parse in (json.loads, float):
        try:
            return parse(literal)
        except ValueError:
            continue
    return text


def match_label(label: object, valid_labels: ArrayLike) -> Any:
    """Return the element of `valid_labels` that `label` refers to.

    An exact match of the text comes first, then an equal value or a case-insensitive match.
    Without a unique match, return the stripped text of `label`, or its number if no valid label
    is a string.
    """
    text = str(label).strip()
    candidates = [item for item in pd.unique(np.ravel(valid_labels)).tolist() if not pd.isna(item)]
    value = parse_value(text)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    matches = [item for item in candidates if str(item) == text]
    if not matches:
        matches = [
            item for item in candidates if item == value or str(item).casefold() == text.casefold()
        ]
    if len(matches) == 1:
        return matches[0]
    has_string_labels = any(isinstance(item, str) for item in candidates)
    if not has_string_labels and type(value) in (int, float):
        return value
    return text


def match_labels(labels: AnyArray, valid_labels: ArrayLike) -> AnyArray:
    """Apply `match_label` to a 1-D array. Return an object array with None for missing labels."""
    unique_labels = pd.unique(labels[~pd.isna(labels)])
    matches = {label: match_label(label, valid_labels) for label in unique_labels}
    return np.array([matches.get(label) for label in labels.tolist()], dtype=object)


def resolve_pos_label(
    positive: object, labels: AnyArray, problem: type[Reduction], schema: InputSchema
) -> Any:
    """Return the class among `labels` that the option `positive` refers to; None if it is None.

    For several label columns, return a list with the class of each, or None where none is given.
    """
    if positive is None:
        return None
    option = Option("positive")
    if np.ndim(labels) == 2 and problem.label_kind().is_nominal:
        return _resolve_output_pos_labels(positive, labels, schema)
    if isinstance(positive, list | tuple):
        raise InputError(option, " can be repeated only with several label columns")
    kind = problem.label_kind()
    if not kind.is_nominal or kind.is_multioutput:
        raise InputError(option, f" requires two classes; the problem {problem.name!r} has none")
    classes = sorted(pd.unique(labels[~pd.isna(labels)]).tolist())
    pos_label = match_label(positive, labels)
    if pos_label not in classes:
        raise InputError(
            Option("positive", positive), f" is not a class; the classes are {format_list(classes)}"
        )
    if len(classes) > 2:
        hint = ["; to name the class that is the absence of the others, use ", Option("background")]
        raise InputError(
            option,
            f" requires two classes, but there are {len(classes)}",
            *(hint if problem.takes_bags else []),
        )
    return pos_label


def _resolve_output_pos_labels(
    positive: object, labels: AnyArray, schema: InputSchema
) -> list[object] | None:
    """Resolve VALUE, which applies to every column, and COLUMN=VALUE, which overrides it."""
    names = schema.label_names or [str(index) for index in range(labels.shape[1])]
    texts = _parse_positive_assignments(positive, names)
    pos_labels: list[object] = []
    for name, column in zip(names, labels.T, strict=True):
        text = texts.get(name, texts.get(None))
        if text is None:
            pos_labels.append(None)
            continue
        words = (schema.label_words or {}).get(name)
        classes = words or sorted(pd.unique(column[~pd.isna(column)]).tolist())
        pos_label = match_label(text, np.array(classes, dtype=object))
        if pos_label not in classes:
            example_class = classes[find_customary_positive(np.array(classes, object)) or 0]
            raise InputError(
                Option("positive", text),
                f" is not a class of the column {name!r}, which has {format_list(classes)}; "
                "specify the class of each column, as in ",
                Option("positive", f"{name}={example_class}"),
            )
        pos_labels.append(words.index(pos_label) if words else pos_label)
    is_default = bool(schema.label_words) and set(pos_labels) <= {1, None}
    return None if is_default else pos_labels


def _parse_positive_assignments(positive: object, names: Sequence[str]) -> dict[str | None, str]:
    """Return the value for each column of `names`. The key of a plain VALUE is None."""
    texts: dict[str | None, str] = {}
    for item in map(str, positive if isinstance(positive, list | tuple) else [positive]):
        name = next((name for name in names if item.startswith(f"{name}=")), None)
        if name in texts:
            scope = "all columns" if name is None else f"the column {name!r}"
            raise InputError(
                Option("positive"),
                f" gives two values for {scope}; the label columns are {format_list(names)}",
            )
        texts[name] = item if name is None else item.removeprefix(f"{name}=")
    return texts
