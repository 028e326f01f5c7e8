"""Detection of survival columns in which 1 may mean either an event or censoring."""

import re
from typing import Any

import numpy as np

from milcore.utils import InputError

_CENSORING_PATTERN = re.compile(r"censor|(?<![a-z])cens?(?![a-z])|cnsr|alive|living|surviv(ed|or)")


def is_censoring_column_name(name: object) -> bool:
    """Return True for a column name such as "censorship" or "alive"."""
    return bool(_CENSORING_PATTERN.search(str(name).lower()))


def check_event_column(y: Any) -> None:
    """Raise `InputError` if the 0/1 column of a survival target has an ambiguous name.

    Only a DataFrame or a structured array with two columns is checked.
    """
    names = getattr(y, "columns", None)
    if names is None:
        names = getattr(getattr(y, "dtype", None), "names", None) or ()
        if names and y.dtype[0].kind == "b":  # In scikit-survival's arrays, True is the event.
            return
    if len(names) != 2:
        return
    binary_columns = [name for name in names if set(np.ravel(y[name])) <= {0, 1}]
    if len(binary_columns) == 1 and is_censoring_column_name(binary_columns[0]):
        name = binary_columns[0]
        raise InputError(
            f"y has the column {name!r}, in which 1 may mean either an event or censoring; "
            f"replace it with an event indicator, such as event = table[{name!r}] == 0"
        )
