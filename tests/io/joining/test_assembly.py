import numpy as np
import pytest

from milcore.io import read
from milcore.utils import InputError

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

PATIENT_ROWS = "m,Patient ID,case,block,f\na,7,1,x,0\nb,7,0,y,0\nc,8,1,y,0\nd,9,0,z,0\n"


@pytest.fixture
def interleaved_data(write_file):
    path = write_file("b,t,sure,u,v,x\nm,01,yes,0,1,5\nn,1,0,2,3,6\nm,01,1,4,5,7\n")
    return read(path, bag="b", task="t", extra="sure", coords=["u", "v"])


def test_assembly_aligns_columns_with_grouped_rows(interleaved_data):
    assert interleaved_data.tasks.tolist() == ["01", "1"]
    assert interleaved_data.extra["sure"].tolist() == [1, 0]
    assert interleaved_data.coords.tolist() == [[0, 1], [4, 5], [2, 3]]
    assert interleaved_data.X.tolist() == [[5], [7], [6]]


def test_dataset_bags_does_not_copy_features(interleaved_data):
    assert list(interleaved_data.bags.ids) == ["m", "n"]
    assert np.shares_memory(interleaved_data.bags.X, interleaved_data.X)


def test_dataset_bags_rejects_flat_rows(write_file):
    data = read(write_file("x\n1\n"))
    with pytest.raises(InputError, match="bag=COLUMN"):
        _ = data.bags


def test_patient_column_defines_groups_and_is_not_feature(write_file):
    data = read(write_file(PATIENT_ROWS), bag="m", ignore="block")
    assert data.feature_names == ("case", "f")
    assert data.groups.tolist() == [0, 0, 1, 2]


def test_keep_together_merges_patient_groups(write_file):
    data = read(write_file(PATIENT_ROWS), bag="m", keep_together="block")
    assert data.groups.tolist() == [0, 0, 0, 1]
    assert data.kept_together == ("patients (Patient ID)", "block")
