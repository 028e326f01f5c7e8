"""Conversion of edges between bags to a canonical edge list."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from milcore.data.ids import as_label_array
from milcore.linalg import AnyArray, FloatArray, IntArray, SparseMatrix, is_sparse
from milcore.utils import InputError

# Pairs of bag indices or bag ids, or a sparse adjacency matrix.
EdgesLike: TypeAlias = ArrayLike | SparseMatrix | Iterable[tuple[object, object]]


def parse_edges(
    edges: EdgesLike | None,
    edge_weights: ArrayLike | None,
    n_bags: int,
    ids: AnyArray | None,
    edges_by: str | None,
) -> tuple[IntArray, FloatArray]:
    """Validate the edge arguments of `Bags`, and convert them to an undirected edge list.

    Self-loops and edges of weight 0 are dropped. Duplicate edges keep their largest weight.

    Returns:
        The distinct, sorted index pairs (p, q) with p < q, shape (n_edges, 2), and their positive
        weights, shape (n_edges,).
    """
    if edges_by not in (None, "position", "id"):
        raise InputError(f"edges_by must be 'position' or 'id', not {edges_by!r}")
    if edges is None:
        if edge_weights is not None:
            raise InputError("edge_weights was passed without edges")
        return np.empty((0, 2), dtype=np.int64), np.empty(0)
    pairs: IntArray
    if is_sparse(edges):
        if edges.shape != (n_bags, n_bags):
            raise InputError(f"the adjacency matrix has the shape {edges.shape}, for {n_bags} bags")
        if edge_weights is not None:
            raise InputError("edge_weights must be None if edges is an adjacency matrix")
        entries = sparse.coo_array(edges)
        pairs = np.column_stack(entries.coords).astype(np.int64)
        edge_weights = entries.data
    else:
        pairs = _resolve_endpoints(edges, n_bags, ids, edges_by)
    weights = _validate_edge_weights(edge_weights, pairs)

    keep_mask = (pairs[:, 0] != pairs[:, 1]) & (weights > 0)
    edge_keys = np.sort(pairs[keep_mask], axis=1) @ [n_bags, 1]  # p * n_bags + q
    unique_keys, unique_indices = np.unique(edge_keys, return_inverse=True)
    max_weights = np.zeros(len(unique_keys))
    np.maximum.at(max_weights, unique_indices, weights[keep_mask])
    return np.column_stack(np.divmod(unique_keys, max(n_bags, 1))), max_weights


def select_induced_edges(
    edges: IntArray, weights: FloatArray, bag_indices: IntArray, n_bags: int
) -> tuple[IntArray, FloatArray]:
    """Return the edges and weights of the subgraph induced by `bag_indices`.

    Endpoints are renumbered as indices into `bag_indices`. A repeated bag repeats its edges.
    """
    if not len(edges):
        return edges, weights
    adjacency = sparse.csr_array((weights, tuple(edges.T)), shape=(n_bags, n_bags))
    entries = adjacency[bag_indices][:, bag_indices].tocoo()
    return np.column_stack(entries.coords), entries.data


def _validate_edge_weights(edge_weights: ArrayLike | None, pairs: IntArray) -> FloatArray:
    if edge_weights is None:
        return np.ones(len(pairs))
    try:
        weights = np.asarray(edge_weights, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"edge_weights must be numbers: {error}") from None
    if weights.shape != (len(pairs),):
        raise InputError(f"there are {weights.size} edge weights for {len(pairs)} edges")
    invalid_edges = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(invalid_edges):
        index = invalid_edges[0]
        raise InputError(
            f"edge {index}, {tuple(pairs[index].tolist())}, has the weight {weights[index]}; "
            "edge_weights must be finite and non-negative"
        )
    return weights


def _resolve_endpoints(
    edges: Any, n_bags: int, ids: AnyArray | None, edges_by: str | None
) -> IntArray:
    """Convert pairs of bag ids or bag indices to indices, shape (n_edges, 2)."""
    try:
        pairs = as_label_array(edges if hasattr(edges, "shape") else list(edges))
    except (TypeError, ValueError) as error:
        raise InputError(f"edges must be pairs of bags: {error}") from None
    if pairs.size == 0:
        return np.empty((0, 2), dtype=np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise InputError(
            f"edges must be pairs of bags or a sparse adjacency matrix, not of shape {pairs.shape}"
        )

    candidates = _list_interpretations(pairs, n_bags, ids, edges_by)
    if not candidates:
        raise InputError(
            f"edge 0, {tuple(pairs[0].tolist())}, refers to bags by id, which requires unique ids"
        )
    valid_candidates = [indices for indices in candidates if indices.min() >= 0]
    if len(valid_candidates) == 2 and not np.array_equal(valid_candidates[0], valid_candidates[1]):
        raise InputError(
            "edges could contain either bag ids or bag positions; "
            "pass edges_by='id' or edges_by='position'"
        )
    if valid_candidates:
        return valid_candidates[0]
    best_candidate = min(candidates, key=lambda indices: np.count_nonzero(indices < 0))
    edge_index, endpoint_index = np.argwhere(best_candidate < 0)[0]
    endpoints = tuple(pairs[edge_index].tolist())
    raise InputError(
        f"edge {edge_index}, {endpoints}, names the bag {endpoints[endpoint_index]!r}, "
        "which does not exist"
    )


def _list_interpretations(
    pairs: AnyArray, n_bags: int, ids: AnyArray | None, edges_by: str | None
) -> list[IntArray]:
    """Return the bag indices that result from reading `pairs` as ids, and as indices.

    An interpretation that cannot apply is omitted. An endpoint that matches no bag is -1.
    """
    interpretations: list[IntArray] = []
    if edges_by != "position" and ids is not None:
        index_by_id = {bag_id: index for index, bag_id in enumerate(ids.tolist())}
        if len(index_by_id) == n_bags:
            indices = [index_by_id.get(endpoint, -1) for endpoint in pairs.ravel().tolist()]
            interpretations.append(np.reshape(indices, (-1, 2)))
    if edges_by != "id" and pairs.dtype.kind in "iuf":
        is_valid = (pairs >= 0) & (pairs < n_bags) & (pairs == np.round(pairs))
        interpretations.append(np.where(is_valid, pairs, -1.0).astype(np.int64))
    return interpretations
