"""AnnData on disk: selective loading, validation, Zarr stores and one file per sample."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from milcore import InputError
from milcore.io import read

anndata = pytest.importorskip("anndata")
h5py = pytest.importorskip("h5py")

ROLES = {"bag": "donor", "label": "ill"}
GENES = ["CD3", "MT-1", "MT-2", "CD8"]
X = np.arange(1, 49, dtype=np.float32).reshape(12, 4)


@pytest.fixture
def cells():
    donors = np.repeat(np.arange(4), 3)
    obs = pd.DataFrame({"donor": donors, "ill": donors % 2}).rename(str)
    cells = anndata.AnnData(sparse.csr_matrix(X), obs=obs, var=pd.DataFrame(index=GENES))
    cells.obsm["X_pca"] = X[:, :2] / 2
    return cells


def test_read_h5ad_loads_only_requested_matrix(cells, tmp_path):
    cells.write_h5ad(tmp_path / "cells.h5ad")
    with h5py.File(tmp_path / "cells.h5ad", "r+") as file:
        del file["X/data"]  # Loading X would now fail.
    dataset = read(tmp_path / "cells.h5ad", layer="X_pca", **ROLES)
    np.testing.assert_array_equal(dataset.X, X[:, :2] / 2)


@pytest.mark.parametrize("column_index", [4, 2**30, -1])
def test_read_h5ad_rejects_sparse_index_out_of_range(column_index, cells, tmp_path):
    cells.write_h5ad(tmp_path / "cells.h5ad")
    with h5py.File(tmp_path / "cells.h5ad", "r+") as file:
        file["X/indices"][5] = column_index
    with pytest.raises(InputError, match=r"cells\.h5ad is damaged"):
        read(tmp_path / "cells.h5ad", **ROLES)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_read_zarr_matches_features(cells, tmp_path):
    cells.write_zarr(tmp_path / "cells.zarr")
    np.testing.assert_array_equal(read(tmp_path / "cells.zarr", **ROLES).X.toarray(), X)


def test_read_anndata_rejects_ambiguous_layer(cells):
    cells.raw = cells.copy()
    cells.layers["raw"] = 2 * X
    with pytest.raises(InputError, match="'layers/raw', 'raw/X'"):
        read(cells, layer="raw", **ROLES)
    np.testing.assert_array_equal(read(cells, layer="layers/raw", **ROLES).X, 2 * X)


@pytest.mark.parametrize("ignore", [["MT-*"], ["MT-1", "MT-2"]])
def test_read_anndata_ignores_genes(ignore, cells):
    dataset = read(cells, ignore=ignore, **ROLES)
    assert dataset.feature_names == ("CD3", "CD8")
    np.testing.assert_array_equal(dataset.X.toarray(), X[:, [0, 3]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, X), ({"layer": "X_pca"}, X[:, :2] / 2), ({"ignore": "MT-*"}, X[:, [0, 3]])],
)
def test_read_directory_of_h5ad_gives_one_bag_per_file(options, expected, cells, tmp_path):
    for donor in range(4):
        cells[cells.obs["donor"] == donor].copy().write_h5ad(tmp_path / f"D{donor}.h5ad")
    (tmp_path / "labels.csv").write_text("sample,label\nD0,0\nD1,1\nD2,0\nD3,1\n")
    dataset = read(tmp_path, **options)
    assert dataset.y.tolist() == [0, 1, 0, 1]
    np.testing.assert_array_equal(dataset.X, expected)
