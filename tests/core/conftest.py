import numpy as np
import pytest

from milcore.core import Sample
from milcore.linalg import offsets_of
from milcore.testing._generators import make_points


@pytest.fixture
def make_sample(rng):
    """Return a factory of samples with three random features and an intercept."""

    def make(sizes, y, n_classes=2, storage="dense", **fields):
        points = make_points(rng.normal(size=(sum(sizes), 3)), storage, 1.0)
        return Sample(points, offsets_of(sizes), np.array(y), n_classes, np.ones(len(y)), **fields)

    return make
