"""Integer codes for groups of examples that must be in the same fold."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from milcore.linalg import IntArray
from milcore.utils import InputError


def encode_groups(groups: ArrayLike, example_count: int) -> IntArray:
    """Return each example's group code, numbered from 0 in order of first appearance."""
    if np.shape(groups) != (example_count,):
        raise InputError(
            f"groups has the shape {np.shape(groups)}, for {example_count} examples; pass one "
            "group per example"
        )
    codes: IntArray = pd.factorize(np.asarray(groups, dtype=object))[0]
    if np.any(codes < 0):
        raise InputError(f"example {codes.argmin()} has no group: groups is NaN or None there")
    return codes


def merge_groupings(*groupings: ArrayLike) -> IntArray:
    """Return the codes of the finest grouping that splits no group of any of `groupings`.

    Each grouping, and the result, has shape (n,).
    """
    example_count = np.shape(groupings[0])[0]
    # Link each example to the first member of its group, in every grouping.
    first_members = []
    for grouping in groupings:
        codes = encode_groups(grouping, example_count)
        first_members.append(np.unique(codes, return_index=True)[1][codes])
    members = np.tile(np.arange(example_count), len(groupings))
    components = find_connected_components(members, np.concatenate(first_members), example_count)
    return encode_groups(components, example_count)


def find_connected_components(sources: IntArray, targets: IntArray, node_count: int) -> IntArray:
    """Return each node's component, for the undirected edges from `sources` to `targets`."""
    edges = (np.ones(len(sources)), (sources, targets))
    adjacency = sparse.coo_array(edges, shape=(node_count, node_count))
    return np.asarray(connected_components(adjacency, directed=False)[1])
