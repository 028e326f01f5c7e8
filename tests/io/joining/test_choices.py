import pytest

from milcore.io import read
from milcore.utils import InputError, MilcoreWarning

pytestmark = pytest.mark.filterwarnings("error::milcore.MilcoreWarning")

CHOICES = "set,chosen,x\na,0,1\nb,0,2\nc,0,3\na,1,4\nb,0,5\nc,1,6\nc,1,7\n"
RACE_ROWS = "a,2,1\na,1,1\na,3,1\nb,1,1\nb,2,1\n"


def test_choices_warn_about_missing_and_tied_winners(write_file):
    with pytest.warns(MilcoreWarning) as warnings:
        read(write_file(CHOICES), group="set", choice="chosen")
    first_message, second_message = (str(warning.message) for warning in warnings)
    assert "1 of 3 choice sets have no winner" in first_message
    assert "1 of 3 choice sets have several" in second_message


def test_training_excludes_sets_without_winner(write_file):
    with pytest.warns(MilcoreWarning):
        data = read(write_file(CHOICES), group="set", choice="chosen")
    assert data.ids.tolist() == ["a", "c"]
    assert data.winner.tolist() == [1, 1]
    assert data.X.ravel().tolist() == [1, 4, 3, 6, 7]
    assert data.offsets.tolist() == [0, 2, 5]
    assert data.lines.tolist() == [2, 5, 4, 7, 8]
    assert data.grades.tolist() == [0, 1, 0, 1, 1]


def test_prediction_keeps_sets_without_winner(write_file):
    data = read(write_file(CHOICES), group="set", choice="chosen", features=["x"])
    assert data.winner.tolist() == [1, -1, 1]


def test_choices_reject_constant_grades(write_file):
    with pytest.raises(InputError, match="distinct winner"):
        read(write_file("set,chosen,x\na,2,1\na,2,2\n"), group="set", choice="chosen")


@pytest.mark.parametrize(
    ("name", "expected_winners", "message"),
    [("rank", [1, 0], "so 1 wins.*ranks=False"), ("score", [2, 1], "highest wins.*ranks=True")],
)
def test_choices_infer_ranks_with_warning(write_file, name, expected_winners, message):
    path = write_file(f"race,{name},f\n{RACE_ROWS}")
    with pytest.warns(MilcoreWarning, match=message):
        data = read(path, group="race", choice=name)
    assert data.winner.tolist() == expected_winners
    assert read(path, **data.options).winner.tolist() == expected_winners


@pytest.mark.parametrize(
    ("name", "ranks", "expected_winners"), [("rank", False, [2, 1]), ("score", True, [1, 0])]
)
def test_ranks_option_overrides_inference(write_file, name, ranks, expected_winners):
    path = write_file(f"race,{name},f\n{RACE_ROWS}")
    data = read(path, group="race", choice=name, ranks=ranks)
    assert not data.assumptions
    assert data.winner.tolist() == expected_winners
    assert read(path, **data.options).winner.tolist() == expected_winners


def test_choices_warn_about_wide_format(write_file):
    with pytest.warns(MilcoreWarning, match="wide format"):
        read(write_file("id,choice,p1,p2\n1,2,5,6\n2,1,7,8\n"), group="id", choice="choice")
