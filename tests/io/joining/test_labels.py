import numpy as np
import pytest

from milcore.io import read
from milcore.utils import InputError, MilcoreWarning

pytestmark = pytest.mark.filterwarnings("error::milcore.MilcoreWarning")


@pytest.fixture
def read_labels(write_file):
    """Return a function that reads space-separated rows of the form "bag:label"."""

    def write_and_read(rows, **options):
        lines = "".join(f"{row.replace(':', ',')},1\n" for row in rows.split())
        return read(write_file("bag,y,x\n" + lines), bag="bag", label="y", **options)

    return write_and_read


def test_labels_merge_spellings_of_number(read_labels):
    y = read_labels("a:1. a:1.0 b:+1 c:1 d:-1 d:-1.00").y
    assert y.tolist() == [1, 1, 1, -1]
    assert y.dtype == np.int64


def test_labels_merge_spellings_of_number_among_text(read_labels):
    assert read_labels("a:1. a:+1 b:other c:none").y.tolist() == ["1", "other", "none"]


def test_labels_merge_case_variants(read_column):
    with pytest.warns(MilcoreWarning, match="'Tumor', 'tumor' are read as one value, 'tumor'"):
        data = read_column("Tumor|tumor|ok|tumor")
    assert data.y.tolist() == ["tumor", "tumor", "ok", "tumor"]


def test_labels_keep_genotypes_distinct(read_column):
    with pytest.warns(MilcoreWarning, match="distinct values"):
        assert read_column("AA|Aa|aa").y.tolist() == ["AA", "Aa", "aa"]


def test_conflicting_labels_error_reports_bag_and_lines(read_labels):
    message = r"bag 'b' has '0' at line 3 and '1' at line 5.*instance_labels"
    with pytest.raises(InputError, match=message):
        read_labels("a:0 b:0 a:0 b:1")


@pytest.mark.parametrize(
    ("no", "yes", "positive"),
    [("0", "1", None), ("-1", "1", None), ("no", "Yes", None), ("inactive", "active", "active")],
)
def test_instance_labels_one_positive_makes_bag_positive(read_labels, no, yes, positive):
    data = read_labels(f"a:{no} b:{no} b:{yes} b:{no}", instance_labels=True, positive=positive)
    assert [str(label) for label in data.y] == [no, yes]


def test_instance_labels_require_positive_for_unconventional_classes(read_labels):
    with pytest.raises(InputError) as error:
        read_labels("a:red a:blue", instance_labels=True)
    assert [option.name for option in error.value.options] == ["positive"]


def test_instance_labels_multiclass_become_presence_matrix(read_labels):
    data = read_labels("a:cat a:dog b:emu", instance_labels=True)
    assert data.y.tolist() == [[1, 1, 0], [0, 0, 1]]
    assert data.label_names == ("cat", "dog", "emu")


@pytest.mark.parametrize("code", ["", "?", "NA"])
def test_bag_without_label_is_rejected(read_labels, code):
    with pytest.raises(InputError, match=r"line 4, column 'y': bag 'b' has no label.*unlabelled"):
        read_labels(f"a:1 a:{code} b:{code} c:0")


@pytest.mark.parametrize("code", ["", "?", "NA"])
def test_unlabelled_keeps_bag_without_label(read_labels, code):
    assert read_labels(f"a:1 a:{code} b:{code} c:0", unlabelled=True).y.tolist() == [1, None, 0]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [("5,1,false\n6,-1,TRUE\n", [[1, 0], [0, 1]]), ("5,1,0\n6,0,2\n", [[1, 0], [0, 2]])],
)
def test_several_label_columns_become_matrix(write_file, rows, expected):
    data = read(write_file("x,p,q\n" + rows), label=["p", "q"])
    assert data.y.tolist() == expected
    assert data.label_names == ("p", "q")


@pytest.mark.parametrize(
    ("label", "ignore", "expected"),
    [
        (["er", "msi"], ["a", "b"], [["+", None], ["-", "MSS"], [None, "MSI"]]),
        (["a", "b"], ["er", "msi"], [[1.5, np.nan], [np.nan, 2], [3, 4]]),
    ],
)
def test_label_matrix_keeps_partially_labeled_bags(write_file, label, ignore, expected):
    path = write_file("m,er,msi,a,b,f\np,+,,1.5,,0\nq,-,MSS,,2,0\nr,,,,,0\ns,,MSI,3,4,0\n")
    with pytest.warns(MilcoreWarning, match="missing labels"):
        data = read(path, bag="m", label=label, ignore=ignore, skip_missing=True)
    np.testing.assert_array_equal(data.y, expected)


def test_covariate_merges_spelling_variants(read_column):
    with pytest.warns(MilcoreWarning, match="one value"):
        data = read_column("Lyon|lyon |Oslo|Lyon", "covariate")
    assert data.covariates["c"].tolist() == ["Lyon", "Lyon", "Oslo", "Lyon"]


def test_covariate_keeps_training_classes_verbatim(read_column):
    classes = ["Lyon", "lyon", "Unknown"]
    data = read_column("|".join(classes), "covariate", classes={"c": classes}, features=["f"])
    assert data.covariates["c"].tolist() == classes


def test_categorical_covariate_keeps_numbers_as_text(read_column):
    data = read_column("1|2|1", "covariate", categorical="c")
    assert data.covariates["c"].tolist() == ["1", "2", "1"]


def test_covariate_rejects_id_like_categories(read_column):
    with pytest.raises(InputError, match="12 categories"):
        read_column("|".join(f"v{index}" for index in range(12)), "covariate")


def test_marks_follow_row_order(read_column):
    marks = read_column("1|0||yes", "marks", bags="abab").marks
    np.testing.assert_array_equal(marks, [1, np.nan, 0, 1])


def test_marks_reject_other_values(read_column):
    with pytest.raises(InputError, match="1, 0 or empty"):
        read_column("1|2", "marks")
