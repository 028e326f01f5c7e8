import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from milcore.io import read
from milcore.utils import MilcoreWarning

pytestmark = pytest.mark.filterwarnings("error::milcore.MilcoreWarning")

NUMERIC_ROWS = "1,1,5,6,1\n1,2,7,8,1\n2,1,9,2,0\n"
EXPECTED_X = [[5, 6], [7, 8], [9, 2]]


@pytest.fixture
def named_data(write_file):
    write_file("yes,no. | the classes\nsize: continuous.\nage: continuous.\n", "d.names")
    return read(write_file("1,2,yes.\n3,4,no\n", "d.data"))


def test_c45_reads_names_file(named_data):
    assert named_data.feature_names == ("size", "age")
    assert named_data.y.tolist() == ["yes", "no"]


def test_c45_prediction_accepts_file_without_class(named_data, write_file):
    assert read(write_file("5,6\n", "d.test"), **named_data.options).X.tolist() == [[5, 6]]


def test_c45_applies_declared_attribute_types(write_file):
    names = (
        "| a note: on it\nno, yes.\nid: ignore.\n"
        "sex: m,\n f. | two lines\nage: continuous. kg: continuous.\n"
    )
    write_file(names, "d.names")
    rows = "|1x3 validator\n1, m, 50, 80, no. | checked\n2, f, 30, 60, yes.\n"
    data = read(write_file(rows, "d.data"))
    assert data.feature_names == ("sex=m", "sex=f", "age", "kg")
    assert data.offsets is None
    assert data.X.tolist() == [[1, 0, 50, 80], [0, 1, 30, 60]]
    assert data.y.tolist() == ["no", "yes"]


def test_c45_first_entry_may_name_class_attribute(write_file):
    write_file("ill.\nill: no,yes.\nname: label.\nage: continuous.\nkind: discrete 9.\n", "d.names")
    data = read(write_file("no,ann,50,a.\nyes,bob,30,b.\n", "d.data"))
    assert data.X.tolist() == [[50, 1, 0], [30, 0, 1]]
    assert data.y.tolist() == ["no", "yes"]


def test_c45_discrete_attributes_are_not_musk_ids(write_file):
    write_file("0,1.\nsmoker: y,n.\nsex: m,f.\nage: continuous.\n", "d.names")
    data = read(write_file("y,m,50,1\nn,f,30,0\ny,f,60,1\n", "d.data"))
    assert data.offsets is None
    assert data.X.shape == (3, 5)


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("i1,a,1,5,6\ni2,a,1,7,8\ni3,b,0,9,2\n", "instance, bag, label"),
        ("a,1,5,6,1\na,2,7,8,1\nb,1,9,2,0\n", "as in Musk"),
    ],
)
def test_c45_infers_layout_without_names_file(write_file, text, layout):
    path = write_file(text, "d.data")
    with pytest.warns(MilcoreWarning, match=layout):
        training_data = read(path)
    for data in (training_data, read(path, **training_data.options)):
        assert data.X.tolist() == EXPECTED_X
        assert data.ids.tolist() == ["a", "b"]
        assert data.y.tolist() == [1, 0]


def test_c45_warns_that_numeric_file_is_flat(write_file):
    with pytest.warns(MilcoreWarning, match="flat rows.*bag, label and ignore"):
        read(write_file(NUMERIC_ROWS, "d.data"))


def test_c45_accepts_roles_by_number(write_file):
    data = read(write_file(NUMERIC_ROWS, "d.data"), bag=1, ignore=2, label=5)
    assert data.X.tolist() == EXPECTED_X
    assert data.y.tolist() == [1, 0]


@given(
    X=arrays(
        float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e9, 1e9) | st.just(0.0)
    )
)
def test_c45_musk_round_trip(tmp_path_factory, X):
    lines = [
        f"m{label},c,{','.join(map(repr, row))},{label}." for label, row in enumerate(X.tolist())
    ]
    path = tmp_path_factory.getbasetemp() / "musk.data"
    path.write_text("\n".join(lines))
    with pytest.warns(MilcoreWarning, match="as in Musk"):
        data = read(path)
    np.testing.assert_allclose(data.X, X, rtol=1e-12, atol=1e-300)
    assert data.y.tolist() == list(range(len(X)))
