import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from milcore.io import read
from milcore.utils import InputError

anndata = pytest.importorskip("anndata")

X = np.arange(12, dtype=np.float32).reshape(4, 3)
ROW_ORDER = [0, 2, 1, 3]  # The cells, grouped by sample.


@pytest.fixture
def adata():
    obs = {
        "sample": pd.Categorical([*"abab"]),
        "donor_id": [7, 7, 7, 7],
        "disease": pd.Categorical(["ill", "well", None, "well"]),
        "batch": [*"xyxy"],
        "age": [61.5, 40, 61.5, 40],
        "cell_type": [*"TBTB"],
    }
    return anndata.AnnData(
        sparse.csc_matrix(X),
        obs=pd.DataFrame(obs, index=["c0", "c1", "c2", "c3"]),
        var=pd.DataFrame(index=["CD4", "cd4", "CD8"]),
        layers={"counts": 2 * X},
        obsm={"X_pca": X[:, :2]},
    )


@pytest.fixture
def two_gene_options(adata):
    return json.loads(json.dumps(read(adata[:, :2], bag="sample").options))


@pytest.mark.parametrize("from_file", [False, True])
def test_anndata_reads_roles_from_obs(adata, tmp_path, from_file):
    source = adata
    if from_file:
        source = tmp_path / "cells.h5ad"
        adata.write_h5ad(source)
    data = read(source, bag="sample", label="disease", site="batch", covariate="age")
    assert sparse.issparse(data.X)
    np.testing.assert_array_equal(data.X.toarray(), X[ROW_ORDER], strict=True)
    assert data.instance_ids.tolist() == ["c0", "c2", "c1", "c3"]
    assert data.y.tolist() == ["ill", "well"]
    assert data.sites.tolist() == ["x", "y"]
    assert data.bags.covariates["age"].tolist() == [61.5, 40]
    assert data.groups.tolist() == [0, 0]


@pytest.mark.parametrize(("layer", "expected"), [("counts", 2 * X), ("X_pca", X[:, :2])])
def test_anndata_prediction_uses_training_layer(adata, layer, expected):
    options = read(adata, bag="sample", layer=layer).options
    np.testing.assert_array_equal(read(adata, **options).X, expected[ROW_ORDER])


def test_anndata_unknown_layer_lists_choices(adata):
    with pytest.raises(InputError, match="'X', 'counts', 'X_pca'"):
        read(adata, bag="sample", layer="pca")


def test_anndata_prediction_matches_genes_by_name(adata, two_gene_options):
    data = read(adata[:, ::-1], **two_gene_options)
    np.testing.assert_array_equal(data.X.toarray(), X[ROW_ORDER, :2])


def test_anndata_prediction_rejects_missing_gene(adata, two_gene_options):
    with pytest.raises(InputError, match="1 of the model's 2 genes: 'CD4'"):
        read(adata[:, 1:], **two_gene_options)
