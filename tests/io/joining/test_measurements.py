import pytest

from milcore.io import read
from milcore.utils import InputError, Option

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

POTENCIES = "12.5 nM|>10000 nM|0.3 µM|<= 1nM"
REPLICATES = "6.5|7.5|>9|>5|>6|4"
RELATION_ROWS = "m,rel,y,f\na,'=',5.5,1\nb,'>',9,2\nc,,3,3\n"


def test_measurements_convert_units_and_extract_relations(read_column):
    data = read_column(POTENCIES)
    assert data.y.tolist() == [12.5, 10000, 300, 1]
    assert data.relation.tolist() == ["=", ">", "=", "<"]


def test_prediction_converts_to_training_unit(read_column):
    unit = read_column(POTENCIES).options["unit"]
    assert read_column("2 uM|4 uM", features=["f"], unit=unit).y.tolist() == [2000, 4000]


def test_range_names_stay_classes(read_column):
    assert read_column("<60|>=60").y.tolist() == ["<60", ">=60"]


@pytest.mark.parametrize(
    ("cells", "role", "message"),
    [
        ("1 nM|2 mg/ml", "label", "units 'mg/ml', 'nM'"),
        ("1 nM|2 uM|3", "label", "'none'"),
        ("1.5|2.5|3.5|weak", "label", r"line 5.*'weak'.*missing=.*categorical='c'"),
        ("50|61|72|>90", "covariate", "only a label can be censored"),
        ("2019-03-01|01/02/2020", "covariate", "contains dates"),
        ("1.5 kDa|2 kDa|3 kDa|4 kDa", "label", "'1.5 kDa', which is not a number"),
    ],
)
def test_invalid_measurements_do_not_become_classes(read_column, cells, role, message):
    with pytest.raises(InputError, match=message):
        read_column(cells, role)


@pytest.mark.filterwarnings("error::milcore.MilcoreWarning")
def test_numeric_option_accepts_numbers(read_column):
    assert read_column("6.5|7", numeric=True).y.tolist() == [6.5, 7]


def test_numeric_option_rejects_text(read_column):
    with pytest.raises(InputError, match="line 3, column 'c' contains 'weak'"):
        read_column("6.5|weak", numeric=True)


def test_replicates_require_average_option(read_column):
    with pytest.raises(InputError) as error:
        read_column(REPLICATES, bags="aaabbc")
    assert Option("average", True) in error.value.options


def test_average_uses_exact_values_or_tightest_bound(read_column):
    data = read_column(REPLICATES, bags="aaabbc", average=True)
    assert data.y.tolist() == [7, 6, 4]
    assert data.relation.tolist() == ["=", ">", "="]


def test_sign_column_error_suggests_relation_option(write_file):
    with pytest.raises(InputError) as error:
        read(write_file(RELATION_ROWS), bag="m", label="y")
    assert Option("relation", "rel") in error.value.options


def test_relation_option_reads_sign_column(write_file):
    data = read(write_file(RELATION_ROWS), bag="m", label="y", relation="rel")
    assert data.relation.tolist() == ["=", ">", "="]
