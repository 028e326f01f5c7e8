import pytest

from milcore.io import read
from milcore.utils import InputError, MilcoreWarning

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

STANDARD_CODES = ["NA", "N/A", "#N/A", "nan", "NULL", "[Not Available]", "'--"]
CLASS_B_WITHOUT_AGE = "y,age,f\na,50,1\na,60,1\nb,,1\n"


@pytest.mark.parametrize("code", STANDARD_CODES)
def test_missing_label_is_rejected(write_file, code):
    path = write_file(f"y,f\nmild,1\n{code},1\nnone,1\n")
    with (
        pytest.warns(MilcoreWarning, match="as no label"),
        pytest.raises(InputError, match=r"line 3.*skip_missing=True"),
    ):
        read(path, label="y")


@pytest.mark.parametrize("code", STANDARD_CODES)
def test_skip_missing_excludes_flat_row_without_label(write_file, code):
    path = write_file(f"y,f\nmild,1\n{code},1\nnone,1\n")
    with pytest.warns(MilcoreWarning, match="label"):
        data = read(path, label="y", skip_missing=True)
    assert data.y.tolist() == ["mild", "none"]
    assert data.left_out == {"missing labels": ("line 3",)}


@pytest.mark.parametrize("code", ["Unknown", "not reported", "[Not Evaluated]", "-999.0", "n/d"])
def test_skip_missing_excludes_bag_with_missing_code(read_column, code):
    data = read_column(f"MSI|{code}|MSS", missing=["-999", "N/D"], skip_missing=True)
    assert data.y.tolist() == ["MSI", "MSS"]
    assert data.left_out == {"missing labels": ("b1",)}


def test_categorical_label_may_have_class_unknown(read_column):
    assert read_column("lung|Unknown", categorical="c").y.tolist() == ["lung", "Unknown"]


def test_dash_is_class_among_text(read_column):
    assert read_column("+|-").y.tolist() == ["+", "-"]


def test_dash_is_missing_among_numbers(read_column):
    assert read_column("2.5|-|3", unlabelled=True).y.tolist() == [2.5, None, 3]


@pytest.mark.filterwarnings("error::milcore.MilcoreWarning")
def test_optional_extra_may_have_missing_values(write_file):
    data = read(write_file("age,f\n50,1\n,2\n"), extra="age", optional="age")
    assert data.extra["age"].tolist() == [50, None]


def test_skip_missing_rejects_leaving_one_class(write_file):
    with pytest.raises(InputError, match="every example of 'b'"):
        read(write_file(CLASS_B_WITHOUT_AGE), label="y", covariate="age", skip_missing=True)


def test_skip_missing_warns_about_removed_class(write_file):
    path = write_file(CLASS_B_WITHOUT_AGE + "c,70,1\n")
    with pytest.warns(MilcoreWarning, match="100% of the examples of 'b'"):
        read(path, label="y", covariate="age", skip_missing=True)
