"""Products of features, through which an attribute of a whole choice set affects the choice."""

from dataclasses import replace

import numpy as np

from milcore.io.column_roles import make_column_option
from milcore.io.limits import check_memory
from milcore.io.options import RoleOptions
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import match_column_names, quote_value
from milcore.utils import InputError, Option


def add_interactions(table: InstanceTable, role_options: RoleOptions) -> InstanceTable:
    """Replace each feature of the option `interact` by its products with the other features."""
    if not role_options.interaction_columns:
        return table
    path = table.rows.path
    names = table.feature_names
    if table.id_role != "group" and not role_options.is_prediction:
        raise InputError(Option("interact"), " requires ", make_column_option("group"))
    if names is None or not isinstance(table.X, np.ndarray):
        raise InputError(
            Option("interact"), f" requires a dense table with a header, which {path} is not"
        )
    levels_by_name = table.prediction_options.get("categorical", {})
    column_names = {
        f"{name}={level}": name for name, levels in levels_by_name.items() for level in levels
    }
    source_names = [column_names.get(name, name) for name in names]
    is_factor = np.zeros(len(names), bool)
    for pattern in role_options.interaction_columns:
        indices = match_column_names(pattern, source_names)
        if not indices:
            raise InputError(
                f"{path} has no feature column {quote_value(pattern)}, for ", Option("interact")
            )
        is_factor[indices] = True
    if is_factor.all():
        raise InputError(
            Option("interact"),
            f" leaves no feature of {path} that describes the alternatives; name their column "
            "with ",
            make_column_option("categorical"),
        )

    factor_indices = np.flatnonzero(is_factor)
    other_indices = np.flatnonzero(~is_factor)
    other_features = table.X[:, other_indices]
    check_memory(path, other_features.nbytes * (1 + len(factor_indices)))
    products = [table.X[:, [index]] * other_features for index in factor_indices]
    other_names = [names[index] for index in other_indices]
    product_names = [f"{names[index]}*{name}" for index in factor_indices for name in other_names]
    X = np.hstack([other_features, *products])
    table = replace(table, X=X, feature_names=(*other_names, *product_names))
    return table.with_prediction_options(interact=list(role_options.interaction_columns))
