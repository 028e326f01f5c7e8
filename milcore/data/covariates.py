"""Validation of covariates: bag-level variables, such as a patient's age."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from milcore.data.ids import align_to_ids, as_label_array
from milcore.linalg import AnyArray, IntArray
from milcore.utils import InputError

if TYPE_CHECKING:
    import pandas as pd

# An array, a DataFrame, or a mapping from name to column.
CovariatesLike: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
# One row per bag and one column per covariate.
CovariateTable: TypeAlias = "pd.DataFrame"


def as_covariates(
    covariates: CovariatesLike | None, n_bags: int, ids: AnyArray | None
) -> "CovariateTable | None":
    """Return a DataFrame or array of shape (n_bags, n_covariates), or None if it has no column."""
    if covariates is None:
        return None
    table = _as_table(align_to_ids(covariates, ids, "covariates"))
    if table.ndim != 2 or len(table) != n_bags:
        raise InputError(
            f"covariates must have a row for each of {n_bags} bags, but has the shape {table.shape}"
        )
    return table if table.shape[1] else None


def collapse_to_bag_rows(
    covariates: CovariatesLike, bag_indices: IntArray, ids: AnyArray
) -> CovariateTable:
    """Reduce a table with one row per instance to one row per bag.

    Args:
        covariates: Shape (n_instances, n_covariates). Each column must be constant within a bag.
        bag_indices: The bag of each row, shape (n_instances,).
        ids: The bag ids, shape (n_bags,).
    """
    import pandas as pd

    table = pd.DataFrame(_as_table(covariates)).reset_index(drop=True)
    distinct_counts = table.groupby(bag_indices).nunique(dropna=False).to_numpy()
    varying_cells = np.argwhere(distinct_counts > 1)
    if len(varying_cells):
        bag_index, column_index = varying_cells[0]
        raise InputError(
            f"the covariate {table.columns[column_index]!r} differs between the rows of the bag "
            f"{ids.tolist()[bag_index]!r}; pass a column that varies within a bag as a feature"
        )
    first_rows = np.unique(bag_indices, return_index=True)[1]
    return table.iloc[first_rows].reset_index(drop=True)


def _as_table(covariates: CovariatesLike) -> CovariateTable:
    import pandas as pd

    if isinstance(covariates, pd.DataFrame):
        return covariates
    try:
        if isinstance(covariates, (Mapping, pd.Series, pd.Categorical)):
            return pd.DataFrame(covariates)
        array = as_label_array(covariates)
    except ValueError as error:
        raise InputError(f"covariates must be a table with one row per bag: {error}") from None
    if array.dtype.names:
        return pd.DataFrame(array)
    return array[:, None] if array.ndim == 1 else array
