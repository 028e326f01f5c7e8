"""Which columns become features, ids and indicators."""

import json

import pytest

from milcore.io import read
from milcore.utils import InputError, MilcoreWarning, Option

pytestmark = pytest.mark.filterwarnings("error::milcore.MilcoreWarning")

TRAVEL_MODES = "mode,f\nrail,5\nbus,6\n"
COMPOUNDS = "compound,f,salt\naspirin,5,no salt\naspirin,6,no salt\nurea,7,sodium\n"
INCOMPLETE_COLUMNS = "a,b,c,d,e\n1,,2,,x\n3,,4,5,\n"


@pytest.mark.parametrize(
    "text",
    [
        "Unnamed: 0,y,f\n0,0,5\n1,1,6\n",
        ",Unnamed: 0.1,y,f\n0,0,0,5\n1,1,1,6\n",
        "...1,y,f\n1,0,5\n2,1,6\n",
        '"y" "f"\n"1" 0 5\n"2" 1 6\n',
    ],
)
def test_read_ignores_saved_index(write_file, text):
    with pytest.warns(MilcoreWarning, match="is ignored"):
        data = read(write_file(text), label="y")
    assert data.X.tolist() == [[5], [6]]
    assert data.y.tolist() == [0, 1]
    assert "is ignored" in data.assumptions[0]


def test_prediction_keeps_saved_index_that_model_uses(write_file):
    data = read(write_file("Unnamed: 0,f\n7,5\n"), features=["Unnamed: 0", "f"])
    assert data.X.tolist() == [[7, 5]]


@pytest.mark.parametrize("name", ["index", "patch_id", "tileID"])
def test_read_warns_about_id_like_feature_unless_ignored(write_file, name):
    path = write_file(f"{name},lipid,y\n0,1,0\n1,2,1\n")
    with pytest.warns(MilcoreWarning, match=f"ignore='{name}'"):
        read(path, label="y")
    assert read(path, label="y", ignore=name).feature_names == ("lipid",)


def test_read_combines_several_id_columns(write_file):
    data = read(write_file("p,s,f\n1,1,5\n1,2,6\n2,1,7\n1,1,8\n"), bag=["p", "s"])
    assert data.ids.tolist() == ["1/1", "1/2", "2/1"]
    assert data.X.ravel().tolist() == [5, 8, 6, 7]


def test_read_returns_instance_ids_and_patients(write_file):
    path = write_file("m,conf,patient,f\na,c1,p,5\nb,01,p,6\na,c2,p,7\n")
    data = read(path, bag="m", instance="conf", ignore="patient")
    assert data.instance_ids.tolist() == ["c1", "c2", "01"]
    assert data.patients.tolist() == ["p", "p"]


@pytest.mark.parametrize(
    ("text", "options", "expected_suggestion"),
    [
        (TRAVEL_MODES, {}, Option("categorical", "mode")),
        (COMPOUNDS, {}, Option("bag", "compound")),
        (COMPOUNDS, {"bag": "compound"}, Option("categorical", "salt")),
    ],
)
def test_text_feature_error_suggests_role(write_file, text, options, expected_suggestion):
    with pytest.raises(InputError, match="not a finite number") as error:
        read(write_file(text), **options)
    assert error.value.options[0] == expected_suggestion


def test_read_accepts_text_columns_with_roles(write_file):
    data = read(write_file(COMPOUNDS), bag="compound", ignore="salt")
    assert data.ids.tolist() == ["aspirin", "urea"]


@pytest.fixture
def categorical_data(write_file):
    return read(write_file(TRAVEL_MODES), categorical="mode", instance="mode")


def test_categorical_feature_becomes_indicators(categorical_data):
    assert categorical_data.feature_names == ("mode=bus", "mode=rail", "f")
    assert categorical_data.X.tolist() == [[0, 1, 5], [1, 0, 6]]
    assert categorical_data.instance_ids.tolist() == ["rail", "bus"]


def test_prediction_encodes_unseen_level_as_zeros(categorical_data, write_file):
    options = json.loads(json.dumps(categorical_data.options))
    with pytest.warns(MilcoreWarning, match=r"1 rows .* in training \('car'\)"):
        data = read(write_file("f,Mode\n7,Rail\n8,car\n"), **options)
    assert data.X.tolist() == [[0, 1, 7], [0, 0, 8]]


def test_read_rejects_missing_code_in_feature(write_file):
    with pytest.raises(InputError, match="line 3, column 'g' contains -999"):
        read(write_file("f,g\n1,2\n3,-999\n"), missing=-999)


def test_feature_error_lists_all_invalid_columns(write_file):
    with pytest.raises(InputError, match="3 columns") as error:
        read(write_file(INCOMPLETE_COLUMNS), header=True)
    assert error.value.options[-1] == Option("ignore", ["b", "d", "e"])


def test_read_ignores_several_columns(write_file):
    data = read(write_file(INCOMPLETE_COLUMNS), ignore=["b", "d", "e"])
    assert data.X.tolist() == [[1, 2], [3, 4]]
