import numpy as np
import pytest
from scipy.io import savemat

from milcore.io import read
from milcore.utils import MilcoreWarning

pytestmark = pytest.mark.filterwarnings("error::milcore.MilcoreWarning")


def test_matlab_instance_labels_become_bag_labels(tmp_path):
    X = np.arange(6, dtype=np.float32).reshape(3, 2)
    savemat(tmp_path / "m.mat", {"features": X, "bag_ids": [2.0, 1, 2], "labels": [-1, -1, 1]})
    data = read(tmp_path / "m.mat")
    assert data.ids.tolist() == ["2", "1"]
    assert data.y.tolist() == [1, -1]
    np.testing.assert_array_equal(data.X, X[[0, 2, 1]], strict=True)
    assert data.lines.tolist() == [1, 3, 2]
    assert data.unit == "row"


@pytest.mark.parametrize(
    ("rule", "expected_positives"), [("majority", ["b"]), ("first", ["a"]), (0.3, ["a", "b"])]
)
def test_matlab_applies_prtools_combine_rule(tmp_path, rule, expected_positives):
    dataset = {
        "data": np.eye(6),
        "lablist": np.array(["negative", "positive"]),
        "nlab": np.c_[[2, 1, 1, 1, 2, 2]],
        "ident": {"milbag": np.array([*"aaabbb"])},
        "user": {"mil": {"combinerule": rule}},
    }
    savemat(tmp_path / "d.mat", {"x": dataset})
    with pytest.warns(MilcoreWarning, match="the file's rule"):
        data = read(tmp_path / "d.mat")
    assert data.ids[data.y == "positive"].tolist() == expected_positives
