import numpy as np
import pandas as pd
import pytest

from milcore.io import read
from milcore.utils import InputError, MilcoreWarning

pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("error::milcore.MilcoreWarning")

X = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def path(tmp_path):
    columns = {"bag": ["007", "7", "007"], "y": [1.0, None, 1.0], "a": X[:, 0], "b": X[:, 1]}
    pd.DataFrame(columns, index=[5, 3, 9]).to_parquet(tmp_path / "t.parquet", row_group_size=2)
    return tmp_path / "t.parquet"


def test_parquet_groups_rows_and_keeps_float32(path):
    data = read(path, bag="bag", label="y", unlabelled=True)
    assert data.ids.tolist() == ["007", "7"]
    assert data.y.tolist() == [1, None]
    np.testing.assert_array_equal(data.X, X[[0, 2, 1]], strict=True)


def test_parquet_rejects_null_feature(path):
    with pytest.raises(InputError, match=r"row 2, column 'y'.*ignore"):
        read(path, bag="bag")


def test_parquet_expands_vectors_and_ignores_saved_index(tmp_path):
    frame = pd.DataFrame({"patch": [10, 25], "bag": [*"ab"], "e": [[1.0, 2], [3.0, 4]]})
    frame.set_index(["bag", "patch"]).to_parquet(tmp_path / "d.parquet")
    with pytest.warns(MilcoreWarning, match="'patch' is a saved index"):
        data = read(tmp_path / "d.parquet", bag="bag")
    assert data.feature_names == ("e_0", "e_1")
    assert data.X.tolist() == [[1, 2], [3, 4]]
