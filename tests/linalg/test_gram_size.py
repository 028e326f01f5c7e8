import numpy as np
import pytest

from milcore.linalg import KernelPoints
from milcore.utils import TooLargeError


def test_compute_gram_rejects_large_matrix_before_calling_kernel():
    points = KernelPoints(np.zeros((50_000, 1)), lambda A, B: pytest.fail("kernel was called"), 0)
    with pytest.raises(TooLargeError, match=r"50,000 x 50,000.*20\.0 GB"):
        points.compute_gram(np.arange(50_000))
