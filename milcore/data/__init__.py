"""`Bags`, and the storage of their instances: in memory, sparse, on disk or on Dask."""

from milcore.data.bags import Bags, FeaturesLike, as_bags
from milcore.data.class_names import find_customary_positive, find_default_positive
from milcore.data.ids import ExampleDescriber, align_to_ids, as_label_array
from milcore.data.matrices import (
    LazyRows,
    as_matrix,
    get_column_names,
    is_dask,
    is_in_memory,
    make_points,
    select_rows,
)
from milcore.data.targets import EncodedTargets, encode_targets, infer_target_type

__all__ = [
    "Bags",
    "EncodedTargets",
    "ExampleDescriber",
    "FeaturesLike",
    "LazyRows",
    "align_to_ids",
    "as_bags",
    "as_label_array",
    "as_matrix",
    "encode_targets",
    "find_customary_positive",
    "find_default_positive",
    "get_column_names",
    "infer_target_type",
    "is_dask",
    "is_in_memory",
    "make_points",
    "select_rows",
]
