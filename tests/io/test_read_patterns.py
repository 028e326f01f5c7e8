import numpy as np
import pandas as pd
import pytest

from milcore import InputError
from milcore.io import read


@pytest.fixture
def table_path(tmp_path):
    columns = {
        "Meta_scan": ["p1_a", "p1_b", "p2_a", "p3_a"],
        "Meta_class": [0, 0, 1, 1],
        "Meta_plate": list("wxyz"),
        "Metabolite": [0.5, 1.5, 0.25, 2.0],
    }
    pd.DataFrame(columns).to_csv(tmp_path / "cells.csv", index=False)
    return tmp_path / "cells.csv"


def read_table(path, **options):
    return read(path, **{"bag": "Meta_scan", "label": "Meta_class", "ignore": "meta_*"} | options)


def test_ignore_pattern_excludes_columns_without_role(table_path):
    dataset = read_table(table_path)
    assert dataset.feature_names == ("Metabolite",)
    assert list(dataset.y) == [0, 0, 1, 1]


def test_ignore_pattern_without_match_raises(table_path):
    with pytest.raises(InputError, match=r"no column 'Other\*'"):
        read_table(table_path, ignore="Other*")


def test_ignore_pattern_applies_to_files_of_directory(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("meta_a,area,meta_b\nx,1.5,3\ny,2.5,4\n")
    (tmp_path / "labels.csv").write_text("slide,label\na,0\nb,1\n")
    assert read(tmp_path, label="label", ignore="meta_*").feature_names == ("area",)


def test_patient_pattern_groups_bags(table_path):
    dataset = read_table(table_path, patient_pattern=r"(p\d+)_")
    assert list(dataset.patients) == ["p1", "p1", "p2", "p3"]
    assert list(dataset.groups) == [0, 0, 1, 2]


def test_patient_pattern_matches_subdirectory(tmp_path):
    paths = ["p1/scan1.npy", "p1/scan2.npy", "p2/scan3.npy"]
    for path in paths:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        np.save(tmp_path / path, np.ones((2, 3)))
    pd.DataFrame({"path": paths, "label": [0, 0, 1]}).to_csv(tmp_path / "labels.csv", index=False)
    dataset = read(tmp_path, label="label", patient_pattern=r"(p\d+)/")
    assert list(dataset.patients) == ["p1", "p1", "p2"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(", "not a regular expression"), (r"p\d", "no group"), ("(p1)", "no patient in 2 of 4")],
)
def test_patient_pattern_rejects_invalid_value(table_path, pattern, message):
    with pytest.raises(InputError, match=message):
        read_table(table_path, patient_pattern=pattern)


def test_interact_options_reproduce_products_in_prediction(tmp_path):
    path = tmp_path / "trips.csv"
    path.write_text("trip,mode,income,chosen\n1,bus,2,1\n1,car,2,0\n2,bus,5,0\n2,car,5,1\n")
    dataset = read(path, group="trip", choice="chosen", categorical="mode", interact="income")
    expected = [[1, 0, 2, 0], [0, 1, 0, 2], [1, 0, 5, 0], [0, 1, 0, 5]]
    np.testing.assert_array_equal(dataset.X, expected)
    np.testing.assert_array_equal(read(path, **dataset.options).X, expected)
