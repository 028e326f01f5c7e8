import pickle

import numpy as np
import pytest

from milcore.core import embed
from milcore.linalg import TiledInstanceMap, to_dense

EXPLICIT_MAP = embed(np.arange(4), np.arange(3)[:, None]).to_instance_map(6, 3)


@pytest.fixture(params=["new", "unpickled"])
def tiled_map(request):
    instance_map = TiledInstanceMap.from_dimensions(4, 3, 6)
    return instance_map if request.param == "new" else pickle.loads(pickle.dumps(instance_map))


def test_tiled_map_product_matches_explicit_map(rng, tiled_map):
    scores = rng.normal(size=18)
    np.testing.assert_array_equal(tiled_map @ scores, EXPLICIT_MAP @ scores)


@pytest.mark.parametrize(
    "operation",
    [lambda A: A.T, lambda A: 2 * A, lambda A: A[[5, 1]], lambda A: EXPLICIT_MAP.T @ A],
    ids=["transpose", "scale", "index", "multiply"],
)
def test_tiled_map_operation_returns_ordinary_matrix(tiled_map, operation):
    result = operation(tiled_map)
    assert not isinstance(result, TiledInstanceMap)
    np.testing.assert_array_equal(to_dense(result), to_dense(operation(EXPLICIT_MAP)))
