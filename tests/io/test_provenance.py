"""Features that were computed differently are not mixed."""

import json

import numpy as np
import pandas as pd
import pytest

from milcore.io import read
from milcore.utils import InputError
from milcore.workflows.input_schema import InputSchema

TRIDENT = {"encoder": "uni_v1", "target_magnification": 20, "patch_size": 256}
STAMP = {"extractor": "virchow", "unit": "um", "tile_size_um": 256.0, "tile_size_px": 224}
MISMATCHES = [
    (TRIDENT, {"target_magnification": 5}, "magnifications.*'20'.*'5'"),
    (TRIDENT, {"patch_size": 512}, "patch sizes in pixels.*'256'.*'512'"),
    (STAMP, {"tile_size_um": 25.6}, "patch sizes in micrometers"),
    (STAMP, {"extractor": "virchow-full"}, "encoders"),
]
LOADINGS = np.random.default_rng(0).normal(size=(3, 2))


@pytest.fixture
def write_slide(tmp_path):
    h5py = pytest.importorskip("h5py")

    def write(name, attributes):
        with h5py.File(tmp_path / name, "w") as file:
            file["features"] = np.eye(2)
            file["coords"] = 256 * np.eye(2)
            file["coords"].attrs.update(attributes)
        return tmp_path / name

    return write


def reload_options(data):
    """Return the options as a model file stores them."""
    stored = json.loads(json.dumps(InputSchema.from_dataset(data, {}).to_dict()))
    return InputSchema.from_dict(stored).get_current_read_options()


def make_cells(loadings, genes="abc"):
    return pytest.importorskip("anndata").AnnData(
        np.ones((2, len(genes))),
        obs=pd.DataFrame({"donor": ["p", "q"]}, index=["0", "1"]),
        var=pd.DataFrame(index=list(genes)),
        obsm={"X_pca": np.eye(2)},
        varm={} if loadings is None else {"PCs": loadings},
    )


@pytest.mark.parametrize(("attributes", "changes", "message"), MISMATCHES)
def test_prediction_rejects_other_provenance(write_slide, attributes, changes, message):
    options = reload_options(read(write_slide("a.h5", attributes)))
    path = write_slide("b.h5", attributes | changes)
    with pytest.raises(InputError, match=f"{message}.*any_encoder=True"):
        read(path, **options)
    assert len(read(path, **options, any_encoder=True)) == 1


@pytest.mark.parametrize(("attributes", "changes", "message"), MISMATCHES)
def test_directory_rejects_mixed_provenance(write_slide, tmp_path, attributes, changes, message):
    write_slide("a.h5", attributes)
    write_slide("b.h5", attributes | changes)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (TRIDENT, TRIDENT | {"target_magnification": 20.0, "encoder": "UNI-v1"}),
        (TRIDENT, {}),
        (STAMP, STAMP | {"extractor": "virchow-0a1b2c3d"}),
        ({"patch_size": 256, "patch_level": 0}, {"patch_size": 512, "patch_level": 0}),
    ],
)
def test_directory_accepts_compatible_provenance(write_slide, tmp_path, first, second):
    write_slide("a.h5", first)
    write_slide("b.h5", second)
    assert len(read(tmp_path)) == 2


def test_encoder_option_of_older_model_is_compared(write_slide):
    path = write_slide("a.h5", STAMP)
    assert read(path, encoder="virchow-0a1b2c3d").encoder == "virchow"
    with pytest.raises(InputError, match="different encoders"):
        read(path, encoder="conch")


@pytest.mark.parametrize(
    ("tile_um", "expected"), [("20x", {"magnification": "20"}), (302, {"patch_micrometers": "302"})]
)
def test_slideflow_configuration_gives_provenance(tmp_path, tile_um, expected):
    pytest.importorskip("torch").save(pytest.importorskip("torch").eye(2), tmp_path / "a.pt")
    (tmp_path / "bags_config.json").write_text(json.dumps({"tile_px": 299, "tile_um": tile_um}))
    assert read(tmp_path).provenance.to_dict() == {"patch_pixels": "299", **expected}


@pytest.fixture
def pca_options():
    return reload_options(read(make_cells(LOADINGS), bag="donor", layer="X_pca"))


def test_prediction_rejects_other_pca(pca_options):
    with pytest.raises(InputError, match="different PCA loadings"):
        read(make_cells(LOADINGS * [-1, 1]), **pca_options)


@pytest.mark.parametrize(
    ("loadings", "genes"),
    [
        (LOADINGS[::-1].astype(np.float32), "cba"),
        (np.vstack([LOADINGS, [0, 0]]), "abcd"),
        (None, "abc"),
    ],
)
def test_prediction_accepts_same_pca(pca_options, loadings, genes):
    assert len(read(make_cells(loadings, genes), **pca_options)) == 2


def test_directory_rejects_separately_fitted_pca(tmp_path):
    make_cells(LOADINGS).write_h5ad(tmp_path / "a.h5ad")
    make_cells(-LOADINGS).write_h5ad(tmp_path / "b.h5ad")
    with pytest.raises(InputError, match="different PCA loadings"):
        read(tmp_path, layer="X_pca")
