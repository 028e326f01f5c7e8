"""Detects near-duplicate bags, such as the crops of one video, from their mean features.

A bag's near-duplicates are its j nearest neighbors, if the next neighbor is much farther away.
For independent points of intrinsic dimension m, the ratio r of the distances to the neighbors j
and j + 1 has the distribution function r**(m * j), which gives each gap a p-value.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from milcore.data.bags import Bags
from milcore.data.matrices import make_points
from milcore.linalg import FloatArray, IntArray, Matrix, is_sparse, make_csr, make_mean_weights
from milcore.model_selection.duplicates import BagGroups
from milcore.model_selection.groups import find_connected_components, merge_groupings

# A larger cluster, in bags or as a fraction of all bags, is a subpopulation such as a hospital.
_MAX_NEIGHBOR_COUNT = 32
_MAX_NEIGHBOR_FRACTION = 1 / 6
# A cluster with a larger fraction of one class is the signal, and no fold could learn without it.
_MAX_CLASS_FRACTION = 1 / 3
# The maximum distance to a near-duplicate, relative to the distance to an unrelated bag.
_MAX_DISTANCE_RATIO = 0.7
# The probability that independent bags have any significant gap.
_SIGNIFICANCE_LEVEL = 0.01
# Below this squared distance, relative to the total variance, means differ by rounding error.
_ZERO_SQUARED_DISTANCE = 1e-13
# A random projection to this dimension changes distances by about 6%.
_PROJECTION_DIMENSION = 128
# Distances are computed within blocks of at most this many bags, so the cost is O(n log n).
_BLOCK_BAG_COUNT = 512
# Each partition into blocks separates some near-duplicates, which another one keeps together.
_PARTITION_COUNT = 4


def group_near_duplicate_bags(
    bags: Bags, groups: BagGroups, classes: ArrayLike | None = None
) -> BagGroups:
    """Merge the `groups` that contain near-duplicate bags.

    Args:
        classes: Each bag's class, shape (n_bags,), if the target has classes.
    """
    bag_count = len(bags)
    neighbor_count = min(_MAX_NEIGHBOR_COUNT, int(_MAX_NEIGHBOR_FRACTION * bag_count))
    if neighbor_count < 2:
        return groups
    rng = np.random.default_rng(0)
    means = _embed_bag_means(bags, rng)
    partition_count = 1 if bag_count <= _BLOCK_BAG_COUNT else _PARTITION_COUNT
    pairs = [
        block[_find_close_pairs(means[block], neighbor_count, bag_count)]
        for _ in range(partition_count)
        for block in _iter_blocks(means, np.arange(bag_count), rng)
    ]
    first_bags, second_bags = np.hstack(pairs)
    if len(first_bags) == 0:
        return groups

    clusters = find_connected_components(first_bags, second_bags, bag_count)
    clusters = _dissolve_large_clusters(clusters, classes)
    codes = merge_groupings(groups.codes, clusters)
    max_group_size = max(_MAX_CLASS_FRACTION * bag_count, 2 * np.bincount(groups.codes).max())
    if np.bincount(codes).max() > max_group_size:
        return groups
    return groups._replace(codes=codes, near_duplicate_count=int(groups.codes.max() - codes.max()))


def _embed_bag_means(bags: Bags, rng: np.random.Generator) -> FloatArray:
    """Return the centered bag means, shape (n_bags, at most `_PROJECTION_DIMENSION`)."""
    chunks = make_points(bags.X).map_bag_chunks(_compute_bag_means, bags.offsets)
    if is_sparse(chunks[0]):
        # Standardization would let the rarest features determine the distances.
        means = sparse.vstack(chunks, format="csr")
    else:
        means = np.concatenate([np.asarray(chunk) for chunk in chunks], dtype=float)
        means -= means[0].copy()  # A constant feature becomes exactly 0.
        means /= np.maximum(np.abs(means).max(axis=0), np.finfo(float).tiny)  # Prevents overflow.
        deviations = means.std(axis=0)
        means /= np.where(deviations > 0, deviations, 1)
    feature_count = means.shape[1]
    if feature_count > _PROJECTION_DIMENSION:
        # Each feature is added to one random coordinate, with a random sign (CountSketch).
        coordinates = rng.permutation(feature_count) % _PROJECTION_DIMENSION
        signs = rng.choice([-1.0, 1.0], feature_count)
        row_starts = np.arange(feature_count + 1)
        means = means @ make_csr(signs, coordinates, row_starts, _PROJECTION_DIMENSION)
    embedding: FloatArray = means.toarray() if is_sparse(means) else means
    return np.ascontiguousarray(embedding - embedding.mean(axis=0))


def _compute_bag_means(rows: Matrix, offsets: IntArray) -> Matrix:
    row_weights = make_mean_weights(offsets)
    row_count = len(row_weights)
    means: Matrix = make_csr(row_weights, np.arange(row_count), offsets, row_count) @ rows
    return means


def _iter_blocks(
    means: FloatArray, indices: IntArray, rng: np.random.Generator
) -> Iterator[IntArray]:
    """Yield the leaves of a random projection tree over the bags at `indices`."""
    if len(indices) <= _BLOCK_BAG_COUNT:
        yield indices
        return
    order = np.argsort(means[indices] @ rng.normal(size=means.shape[1]))
    for half in np.array_split(indices[order], 2):
        yield from _iter_blocks(means, half, rng)


def _find_close_pairs(means: FloatArray, neighbor_count: int, total_bag_count: int) -> IntArray:
    """Return the pairs of rows that are near-duplicates of each other, shape (2, n_pairs)."""
    squared_norms = np.einsum("ij,ij->i", means, means)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * (means @ means.T)
    np.fill_diagonal(squared_distances, np.inf)
    nearest = np.sort(squared_distances, axis=1)[:, : neighbor_count + 1]
    # Discrete features give equal means by chance. `group_duplicate_bags` decides on those.
    is_nonzero = nearest > _ZERO_SQUARED_DISTANCE * squared_norms.mean()
    has_gap = is_nonzero[:, :-1]
    if not has_gap.any():
        return np.empty((2, 0), int)

    log_gaps = np.diff(np.log(np.where(is_nonzero, nearest, 1)), axis=1) / 2
    # These are exponentially distributed, and their rate is the intrinsic dimension.
    scaled_gaps = log_gaps * np.arange(1, neighbor_count + 1)
    inverse_dimension = max(np.median(scaled_gaps[has_gap]) / np.log(2), 1 / means.shape[1])
    gap_count = total_bag_count * neighbor_count
    min_scaled_gap = inverse_dimension * np.log(gap_count / _SIGNIFICANCE_LEVEL)
    has_gap &= (scaled_gaps > min_scaled_gap) & (log_gaps > -np.log(_MAX_DISTANCE_RATIO))
    # Outliers are far from all other bags, which does not make them duplicates of each other.
    has_gap &= nearest[:, :-1] < _MAX_DISTANCE_RATIO**2 * np.median(nearest[:, -1])
    squared_radii = np.where(has_gap, nearest[:, :-1], -np.inf).max(axis=1)
    is_close = squared_distances <= squared_radii[:, None]
    return np.array(np.nonzero(is_close & is_close.T))


def _dissolve_large_clusters(clusters: IntArray, classes: ArrayLike | None) -> IntArray:
    """Give each bag of a cluster that contains much of one class a cluster of its own."""
    bag_count = len(clusters)
    class_codes = np.zeros(bag_count, int)
    if classes is not None:
        class_codes = pd.factorize(np.asarray(classes), use_na_sentinel=False)[0]
    cells = pd.factorize(clusters * (class_codes.max() + 1) + class_codes)[0]
    cell_sizes = np.bincount(cells)[cells]
    max_cell_sizes = np.maximum(1, _MAX_CLASS_FRACTION * np.bincount(class_codes))
    is_dissolved = np.isin(clusters, clusters[cell_sizes > max_cell_sizes[class_codes]])
    return np.where(is_dissolved, bag_count + np.arange(bag_count), clusters)
