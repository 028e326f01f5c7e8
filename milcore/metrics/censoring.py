"""Censored continuous targets, for which y is only an upper or a lower bound."""

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray, IntArray
from milcore.utils import InputError, Option

_CENSORING_SIGNS = {
    **dict.fromkeys(("<", "<=", "≤"), -1),
    **dict.fromkeys(("=", "==", "~"), 0),
    **dict.fromkeys((">", ">=", "≥"), 1),
    **dict.fromkeys(("", "None", "nan", "<NA>"), 0),  # A missing relation means an exact value.
}


def parse_censoring_signs(
    relation: ArrayLike | None, y: FloatArray, unit: FloatArray | float = 1.0
) -> IntArray:
    """Return -1, 0 or +1 where the true value is below, equal to or above `y`.

    Args:
        relation: "<", "=" or ">", with the shape of `y` or one per row. None means no censoring.
        y: The recorded values, shape (n,) or (n, k).
        unit: The scale by which `y` was divided. A negative one reverses the signs.

    Returns:
        An array with the shape of `y`.
    """
    if relation is None:
        return np.zeros(y.shape, dtype=int)
    symbols, symbol_indices = np.unique(np.asarray(relation).astype(str), return_inverse=True)
    if symbol_indices.shape not in (y.shape, y.shape[:1], (len(y), 1)):
        raise InputError(
            Option("relation"),
            f" has the shape {symbol_indices.shape}, but y has the shape {y.shape}; pass one "
            "relation per value or per row",
        )
    symbol_signs = [_CENSORING_SIGNS.get(symbol.strip(" '\"")) for symbol in symbols.tolist()]
    if None in symbol_signs:
        invalid_index = symbol_signs.index(None)
        row = np.argwhere(symbol_indices == invalid_index)[0, 0]
        raise InputError(
            Option("relation"),
            f" must be '<', '=' or '>'; entry {row} is {str(symbols[invalid_index])!r}",
        )
    shape = (len(y),) if y.ndim == 1 else (len(y), -1)
    signs = np.array(symbol_signs)[symbol_indices].reshape(shape)
    return np.broadcast_to(signs * np.sign(unit).astype(int), y.shape)


def clip_to_censoring_bounds(
    y: FloatArray, y_pred: FloatArray, relation: ArrayLike | None, unit: FloatArray | float = 1.0
) -> FloatArray:
    """Return the value nearest to each prediction that `y` and `relation` allow.

    That is `y_pred` where it satisfies a censoring bound, and `y` everywhere else.
    """
    satisfies_bound = parse_censoring_signs(relation, y, unit) * (y_pred - y) > 0
    return np.where(satisfies_bound, y_pred, y)
