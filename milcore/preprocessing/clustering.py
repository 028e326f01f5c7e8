"""Nearest centers, k-means updates, and centers from which no row can be read."""

import numpy as np
from scipy import sparse

from milcore.linalg import FloatArray, IntArray, Matrix, to_dense
from milcore.preprocessing.scaling import compute_squared_row_norms

GROUPS_PER_AVERAGE = 5  # A stored landmark averages one row from each of this many groups.
MAX_GROUP_FRACTION = 1 / 3  # The center of a cluster with more rows from one group describes it.


def find_nearest_centers(rows: Matrix, centers: FloatArray) -> IntArray:
    """Return the index of the center that is nearest to each row."""
    return np.asarray((rows @ centers.T - compute_squared_row_norms(centers) / 2).argmax(axis=1))


def refine_centers(rows: Matrix, centers: FloatArray, iteration_count: int) -> FloatArray:
    """Return `centers` after `iteration_count` k-means iterations. Empty clusters are dropped."""
    row_count = rows.shape[0]
    for _ in range(iteration_count):
        assignments = find_nearest_centers(rows, centers)
        membership = sparse.csr_array((np.ones(row_count), (assignments, np.arange(row_count))))
        cluster_sizes = membership.sum(axis=1)
        is_nonempty = cluster_sizes > 0
        cluster_sums = to_dense(membership @ rows)[is_nonempty]
        centers = (cluster_sums / cluster_sizes[is_nonempty, None]).astype(rows.dtype)
    return centers


def average_nearest_rows(rows: FloatArray, row_groups: IntArray, points: FloatArray) -> FloatArray:
    """Replace each point with the mean of its nearest rows from `GROUPS_PER_AVERAGE` groups.

    No row enters two means, so none can be solved for. Points are dropped once too few rows remain.

    Args:
        rows: Shape (n_rows, n_features).
        row_groups: Shape (n_rows,). The code of each row's patient or bag.
        points: Shape (n_points, n_features).

    Returns:
        Array of shape (n_means, n_features), with n_means <= n_points.
    """
    average_size = min(GROUPS_PER_AVERAGE, len(np.unique(row_groups)))
    # Negative squared distances, up to a constant for each point.
    all_similarities = points @ rows.T - compute_squared_row_norms(rows) / 2
    is_used = np.zeros(len(rows), dtype=bool)
    means = np.empty_like(points)
    for point_index, similarities in enumerate(all_similarities):
        similarities[is_used] = -np.inf
        row_indices = []
        for _ in range(average_size):
            nearest_index = similarities.argmax()
            if similarities[nearest_index] == -np.inf:
                return means[:point_index]
            row_indices.append(nearest_index)
            similarities[row_groups == row_groups[nearest_index]] = -np.inf
        is_used[row_indices] = True
        means[point_index] = rows[row_indices].mean(axis=0)
    return means


def compute_mixed_centers(
    rows: FloatArray, row_groups: IntArray, initial_centers: FloatArray
) -> FloatArray:
    """Return cluster centers after two k-means iterations, each of which averages several groups.

    The center of a cluster that one group dominates is replaced by `average_nearest_rows`.
    """
    centers = refine_centers(rows, initial_centers, iteration_count=1)
    assignments = np.unique(find_nearest_centers(rows, centers), return_inverse=True)[1]
    centers = refine_centers(rows, centers, iteration_count=1)
    row_counts = sparse.csr_array((np.ones(len(rows)), (assignments, row_groups)))
    largest_counts = to_dense(row_counts.max(axis=1)).ravel()
    is_dominated = largest_counts > MAX_GROUP_FRACTION * row_counts.sum(axis=1)
    replacements = average_nearest_rows(rows, row_groups, centers[is_dominated])
    return np.vstack([centers[~is_dominated], replacements])
