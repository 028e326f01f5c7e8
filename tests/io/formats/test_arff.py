import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from milcore.io import read
from milcore.linalg import to_dense
from milcore.utils import InputError, MilcoreWarning

pytestmark = pytest.mark.filterwarnings("error::milcore.MilcoreWarning")

RELATIONAL_FILE = """@relation demo
@attribute id {é,'b c'}
@attribute bag relational
  @attribute 'f 1' numeric
  @attribute f2 real
@end bag
@attribute class {0,1}
@data
é,"1,2\\n3,4.5",1 % a comment
'b c','5, 6',0
"""
BAG_ATTRIBUTE = "@attribute bag relational\n@attribute f numeric\n@end bag\n"
CLASS_ATTRIBUTE = "@attribute class {0,1}\n@data\n"
NOMINAL_HEADER = (
    "@attribute c {red,green,blue}\n@attribute b {0,1}\n@attribute f real\n" + CLASS_ATTRIBUTE
)
LABELS_FIRST = (
    "@attribute p {0,1}\n@attribute q {0,1}\n@attribute x real\n@data\n1,0,5\n{1 1, 2 6}\n"
)
LABELS_LAST = "@attribute f real\n@attribute p {0,1}\n@attribute q {0,1}\n@data\n5,1,0\n6,0,1\n"
LABEL_LIST = '<labels xmlns="urn:x"><label name="p"/><label name="q"/></labels>'
MATRICES = arrays(
    float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e9, 1e9) | st.just(0.0)
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3,4.5", "3,?", r"line 9, column 'f2' contains '\?'.*ignore"),
        ("3,4.5", "3", "line 9, instance 2 has 1 values where 2"),
        ("'5, 6'", "?", "line 10 has an empty bag"),
        ("f2 real", "f2 relational", "line 5 has a second relational"),
        ("@end bag", "", "line 8.*@end"),
    ],
)
def test_arff_error_reports_location(write_file, old, new, message):
    with pytest.raises(InputError, match=message):
        read(write_file(RELATIONAL_FILE.replace(old, new), "invalid.arff"))


@pytest.fixture(params=["red,0,5,1\nblue,1,6,0\n", "{2 5,3 1}\n{0 blue,1 1,2 6}\n"])
def nominal_data(request, write_file):
    return read(write_file(NOMINAL_HEADER + request.param, "d.arff"))


def test_arff_nominal_attribute_becomes_indicators(nominal_data):
    assert nominal_data.feature_names == ("c=red", "c=green", "c=blue", "b", "f")
    assert to_dense(nominal_data.X).tolist() == [[1, 0, 0, 0, 5], [0, 0, 1, 1, 6]]


def test_arff_prediction_uses_training_levels(nominal_data, write_file):
    header = NOMINAL_HEADER.replace("red,green,blue", "blue,green")
    path = write_file(header + "green,0,7,?\n", "new.arff")
    assert read(path, **nominal_data.options).X.tolist() == [[0, 1, 0, 0, 7]]


def test_arff_rejects_undeclared_value(write_file):
    with pytest.raises(InputError, match=r"line 6, column 'c' contains 'pink'.*declared"):
        read(write_file(NOMINAL_HEADER + "pink,0,5,1\n", "d.arff"))


@pytest.mark.parametrize("classes", ["1,01,2", "1.10,1.1,2", "none,NA,1", "low,Low,high"])
def test_arff_declared_classes_stay_distinct_and_ordered(write_file, classes):
    rows = "".join(f"1,{name}\n" for name in classes.split(","))
    text = f"@attribute f real\n@attribute c {{{classes}}}\n@data\n{rows}"
    data = read(write_file(text, "d.arff"))
    assert data.y.tolist() == list(data.label_order) == classes.split(",")


def test_arff_sparse_row_defaults_to_first_class(write_file):
    text = "@relation r\n@attribute x real\n@attribute c {b,a}\n@data\n{0 2}\n{1 a}\n{}\n"
    assert read(write_file(text, "s.arff")).y.tolist() == ["b", "a", "b"]


def test_arff_reads_row_weights(write_file):
    text = "@attribute f real\n" + CLASS_ATTRIBUTE + "5,1,{2}\n{0 6}, {0.5}\n{1 1}\n"
    data = read(write_file(text, "d.arff"))
    assert data.weights.tolist() == [2, 0.5, 1]
    assert data.y.tolist() == [1, 0, 1]


def test_arff_warns_about_instance_weights(write_file):
    path = write_file(BAG_ATTRIBUTE + CLASS_ATTRIBUTE + "'1,{3}\\n2',1,{4}\n'3',0\n", "d.arff")
    with pytest.warns(MilcoreWarning, match="within a bag"):
        data = read(path)
    assert data.weights.tolist() == [4, 1]
    assert data.X.ravel().tolist() == [1, 2, 3]


def test_arff_numbers_bags_without_id(write_file):
    data = read(write_file(BAG_ATTRIBUTE + CLASS_ATTRIBUTE + "'1\\n2',1\n'3',0\n", "d.arff"))
    assert data.ids.tolist() == ["1", "2"]
    assert data.offsets.tolist() == [0, 2, 3]


def test_arff_keeps_rows_with_duplicate_id_separate(write_file):
    header = "@attribute id {a,b}\n" + BAG_ATTRIBUTE + CLASS_ATTRIBUTE
    with pytest.warns(MilcoreWarning, match="the id 'a'"):
        data = read(write_file(header + "a,'1',1\nb,'2',0\na,'3',0\n", "d.arff"))
    assert data.ids.tolist() == ["a", "b", "a (2)"]
    assert data.y.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("relation", "name"), [("'r'", "m-train.arff"), ("'r: -C 2'", "meka.arff")]
)
def test_arff_reads_mulan_and_meka_labels(write_file, relation, name):
    write_file('<labels xmlns="urn:x"><label name="q"><label name="p"/></label></labels>', "m.xml")
    data = read(write_file(f"@relation {relation}\n{LABELS_FIRST}", name))
    assert data.y.tolist() == [[1, 0], [0, 1]]
    assert data.label_names == ("p", "q")
    assert data.X.toarray().tolist() == [[5], [6]]


@pytest.mark.parametrize("relation", ["'r: -C -2'", "'r: -c -2 -split 5'", "'r -C -2'", "r:-C-2"])
def test_arff_accepts_meka_option_variants(write_file, relation):
    path = write_file(f"@relation {relation}\n" + LABELS_LAST, "d.arff")
    assert read(path).label_names == ("p", "q")


def test_arff_ignores_weka_filter_option(write_file):
    header = "@relation r-weka.filters.Add-C2\n@attribute f real\n@attribute g real\n"
    path = write_file(header + CLASS_ATTRIBUTE + "5,6,1\n", "d.arff")
    assert read(path).feature_names == ("f", "g")


def test_arff_warns_about_possible_multilabel_file(write_file):
    with pytest.warns(MilcoreWarning, match="last attribute, 'q'"):
        read(write_file(LABELS_LAST, "set-test-sparse.arff"))


@pytest.fixture
def file_with_shared_list(write_file):
    write_file(LABEL_LIST, "other.xml")
    write_file("<project/>", "build.xml")
    return write_file(LABELS_LAST, "set-test-sparse.arff")


@pytest.fixture
def second_list(write_file):
    return write_file(LABEL_LIST.replace('<label name="p"/>', ""), "second.xml")


def test_arff_uses_shared_label_list(file_with_shared_list):
    with pytest.warns(MilcoreWarning, match="other.xml"):
        assert read(file_with_shared_list).label_names == ("p", "q")


def test_arff_excludes_unselected_labels_from_features(file_with_shared_list):
    with pytest.warns(MilcoreWarning, match="other.xml"):
        assert read(file_with_shared_list, label="p").feature_names == ("f",)


@pytest.mark.usefixtures("second_list")
def test_arff_rejects_ambiguous_label_lists(file_with_shared_list):
    with pytest.raises(InputError, match=r"'other.xml', 'second.xml'.*labels"):
        read(file_with_shared_list)


def test_arff_labels_option_selects_label_list(file_with_shared_list, second_list):
    assert read(file_with_shared_list, labels=second_list).feature_names == ("f", "p")


@given(
    repeats_by_id=st.dictionaries(
        st.text("a7,'\"%{\\é", min_size=1), st.integers(1, 3), min_size=1
    ),
    X=MATRICES,
)
def test_arff_relational_round_trip(tmp_path_factory, repeats_by_id, X):
    lines = ["@relation r", "@attribute id string", "@attribute bag relational"]
    lines += [f"@attribute f{index} numeric" for index in range(X.shape[1])]
    lines += ["@end bag", "@attribute class {1,2,3}", "@data"]
    for bag_id, repeat_count in repeats_by_id.items():
        escaped_id = bag_id.replace("\\", "\\\\").replace("'", "\\'")
        rows = "\\n".join(",".join(map(repr, row)) for row in X.tolist() * repeat_count)
        lines.append(f"'{escaped_id}',\"{rows}\",{repeat_count}")
    path = tmp_path_factory.getbasetemp() / "bags.arff"
    path.write_text("\n".join(lines), encoding="utf-8")
    data = read(path)
    assert dict(zip(data.ids, data.y, strict=True)) == repeats_by_id
    np.testing.assert_array_equal(data.X, np.tile(X, (sum(repeats_by_id.values()), 1)))


@given(X=MATRICES)
def test_arff_sparse_round_trip(tmp_path_factory, X):
    label_index = X.shape[1]
    attributes = [f"@attribute f{index} real" for index in range(label_index + 1)]
    lines = ["@relation r", *attributes, "@data"]
    for label, row in enumerate(X.tolist()):
        entries = "".join(f"{index} {value}," for index, value in enumerate(row) if value)
        lines.append(f"{{{entries}{label_index} {label}}}")
    path = tmp_path_factory.getbasetemp() / "sparse.arff"
    path.write_text("\n".join(lines))
    data = read(path)
    np.testing.assert_allclose(to_dense(data.X), X, rtol=1e-12, atol=1e-300)
    assert data.y.tolist() == list(range(len(X)))
