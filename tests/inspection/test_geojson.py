import json

import numpy as np
import pytest

from milcore import InputError
from milcore.inspection import write_geojson

GRID = 224 * np.indices((30, 30)).reshape(2, -1).T


@pytest.fixture
def path(tmp_path):
    return tmp_path / "slide.geojson"


@pytest.fixture
def collection(path):
    write_geojson(path, [[10, 20], [110, 20]], [-5, 4.0], slide='a "b"')
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    "coords",
    [
        GRID[:5],
        np.r_[GRID, GRID + np.r_[9001, 17]],
        GRID[np.random.default_rng(0).choice(900, 90, replace=False)],
        np.r_[GRID, GRID],
    ],
    ids=["one column", "two grids", "sparse grid", "duplicates"],
)
def test_geojson_patch_size_defaults_to_grid_spacing(coords, path):
    write_geojson(path, coords, np.zeros(len(coords)))
    (ring,) = json.loads(path.read_text())["features"][0]["geometry"]["coordinates"]
    assert np.ptp(ring, axis=0).tolist() == [224, 224]


def test_geojson_patch_is_closed_square(collection):
    ring = [[10, 20], [110, 20], [110, 120], [10, 120], [10, 20]]
    assert collection["type"] == "FeatureCollection"
    assert collection["features"][0]["geometry"] == {"type": "Polygon", "coordinates": [ring]}


def test_geojson_tile_has_score_color_and_metadata(collection):
    negative_tile, positive_tile = collection["features"]
    assert negative_tile["properties"]["color"] == [33, 102, 172]
    assert positive_tile["properties"] == {
        "objectType": "tile",
        "color": [178, 24, 43],
        "measurements": {"score": 4.0},
        "metadata": {"slide": 'a "b"'},
    }


def test_geojson_single_patch_requires_patch_size(path):
    with pytest.raises(InputError, match="patch size"):
        write_geojson(path, [[0, 0]], [1.0])
    assert not list(path.parent.iterdir())
