import numpy as np
from scipy import sparse

from milcore.preprocessing.bag_statistics import compute_bag_extremes


def test_bag_extremes_include_implicit_zeros():
    X = sparse.csr_array([[1.0, -2, 0], [3, 0, 0], [0, 2, -1]])
    extremes = compute_bag_extremes(X, np.array([0, 2, 3])).toarray()
    np.testing.assert_array_equal(extremes, [[1, -2, 0, 3, 0, 0], [0, 2, -1, 0, 2, -1]])
