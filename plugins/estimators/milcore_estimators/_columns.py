"""Column selection for dense and sparse matrices."""

from typing import Any

import numpy as np
from scipy import sparse

from milcore.linalg import IntArray, is_sparse


def select_columns(matrix: Any, columns: IntArray) -> Any:
    """Return the sorted, distinct `columns` of `matrix`.

    SciPy's indexing would allocate one integer per column of `matrix`.
    A sparse result has int32 indices, which scikit-learn's trees require.
    """
    if not is_sparse(matrix):
        array = np.asarray(matrix)
        return array if len(columns) == array.shape[1] else array[:, columns]
    entries = sparse.coo_array(matrix)
    is_selected = np.isin(entries.col, columns)
    rows = entries.row[is_selected].astype(np.int32)
    positions = np.searchsorted(columns, entries.col[is_selected]).astype(np.int32)
    shape = (matrix.shape[0], len(columns))
    return sparse.csr_array((entries.data[is_selected], (rows, positions)), shape)
