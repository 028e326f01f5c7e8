import numpy as np
from numpy.testing import assert_allclose

from milcore.preprocessing.clustering import average_nearest_rows, compute_mixed_centers


def test_average_nearest_rows_uses_disjoint_rows_of_five_groups():
    rows = np.eye(60)  # A mean of one-hot rows shows its members.
    groups = np.arange(60) // 6
    means = average_nearest_rows(rows, groups, rows[::2])
    assert 6 <= len(means) <= 12
    assert np.count_nonzero(means, axis=0).max() == 1
    for mean in means:
        assert len(set(groups[mean > 0])) == np.count_nonzero(mean) == 5


def test_compute_mixed_centers_replaces_only_cluster_of_one_group():
    rows = np.repeat([[0.0], [10.0]], 6, axis=0)
    groups = np.r_[np.arange(6), np.full(6, 6)]
    centers = compute_mixed_centers(rows, groups, np.array([[1.0], [9.0]]))
    assert_allclose(centers, [[0], [10 / 5]])
