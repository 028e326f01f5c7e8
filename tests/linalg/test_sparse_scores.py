import numpy as np
import pytest
from scipy import sparse

from milcore.linalg import ArrayPoints, compute_paired_scores


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_compute_paired_scores_matches_full_score_matrix(rng, convert):
    X = rng.normal(size=(120, 3))
    W = rng.normal(size=(60, 4))
    rows = rng.permutation(120)
    blocks = np.arange(120) // 2
    expected = (X @ W[:, :3].T + W[:, 3])[rows, blocks]
    points = ArrayPoints(convert(X)).with_constant(1.0)
    np.testing.assert_allclose(compute_paired_scores(points, W, rows, blocks), expected)
