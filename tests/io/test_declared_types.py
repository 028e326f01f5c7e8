"""What a file declares about a column takes precedence over what its values suggest."""

import numpy as np
import pandas as pd
import pytest

from milcore.io import read
from milcore.utils import InputError
from milcore.workflows import DataOptions, Frontend, TrainingOptions
from milcore.workflows.training_data import load_training_data

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

LIST_TABLE = "clip;events;f\na;Dog;1\nb;Dog, Speech;2\nc;Speech;3\n"
GDC_TABLE = (
    "cases.submitter_id,diagnoses.diagnosis_is_primary_disease,stage\n"
    "a,false,I\na,true,'--\nb,'--,I\nb,true,II\nc,'--,III\n"
)


@pytest.fixture
def frame():
    batches = pd.Categorical(["0", "1", "2", "0"])
    return pd.DataFrame({"bag": list("abcd"), "batch": batches, "f": 0.5, "label": [0, 1] * 2})


@pytest.fixture
def parquet_path(frame, tmp_path):
    pytest.importorskip("pyarrow")
    frame.to_parquet(tmp_path / "data.parquet")
    return tmp_path / "data.parquet"


def make_cells(frame, **matrices):
    anndata = pytest.importorskip("anndata")
    return anndata.AnnData(np.ones((len(frame), 2)), obs=frame.rename(str), **matrices)


def test_anndata_categorical_covariate_has_categories(frame):
    data = read(make_cells(frame), bag="bag", label="label", covariate="batch")
    assert data.covariates["batch"].tolist() == ["0", "1", "2", "0"]


def test_categorical_covariate_has_categories_in_new_csv(frame, parquet_path, write_file):
    options = read(parquet_path, bag="bag", label="label", covariate="batch").options
    data = read(write_file(frame.to_csv(index=False)), **options)
    assert data.covariates["batch"].tolist() == ["0", "1", "2", "0"]


def test_parquet_categorical_feature_becomes_indicators(parquet_path):
    data = read(parquet_path, bag="bag", label="label")
    assert data.feature_names == ("batch=0", "batch=1", "batch=2", "f")


def test_parquet_text_is_not_categorical(frame, parquet_path):
    frame.astype({"batch": str}).to_parquet(parquet_path)
    assert read(parquet_path, bag="bag", label="label").feature_names == ("batch", "f")


def test_prediction_rejects_other_matrix_with_same_short_name(frame):
    cells = make_cells(frame, layers={"raw": np.ones((4, 2))})
    options = read(cells, bag="bag", label="label", layer="raw").options
    new_cells = make_cells(frame)
    new_cells.raw = new_cells.copy()
    with pytest.raises(InputError, match="no 'layers/raw'"):
        read(new_cells, **options)


@pytest.mark.parametrize(
    ("number_format", "number", "expected"),
    [("0.0%", 0.15, [0.15, 0.01, 0.905, 0.2]), ('0"%"', 15, [15, 1, 90.5, 20])],
)
def test_excel_percentages_share_one_scale(tmp_path, number_format, number, expected):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["bag", "ki67", "f"])
    for index, value in enumerate([number, "<1%", ">90,5 %", "20%"]):
        workbook.active.append([f"b{index}", value, 0.5])
        workbook.active.cell(index + 2, 2).number_format = number_format
    workbook.save(tmp_path / "data.xlsx")
    data = read(tmp_path / "data.xlsx", bag="bag", label="ki67")
    assert data.y.tolist() == expected
    assert data.relation.tolist() == ["=", "<", ">", "="]


@pytest.mark.parametrize("flags", [[0, 1, 1, None], ["no", "yes"] * 2, ["Case", "Control"] * 2])
def test_case_control_flag_is_no_patient_id(frame, write_slides, write_file, flags):
    frame["case"] = flags
    table = write_file(frame.to_csv(index=False))
    assert read(write_slides("a b c d"), labels=table).groups is None
    assert read(make_cells(frame), bag="bag", label="label").groups is None


def test_gdc_flag_selects_primary_diagnosis(write_slides, write_file):
    table = write_file(GDC_TABLE)
    data = read(write_slides("a b c"), labels=table, label="stage", skip_missing=True)
    assert dict(zip(data.ids, data.y, strict=True)) == {"b": "II", "c": "III"}


def test_label_separator_makes_one_output_per_label(write_file):
    data = read(write_file(LIST_TABLE), bag="clip", label="events", label_separator=",")
    assert data.label_names == ("Dog", "Speech")
    assert data.y.tolist() == [[1, 0], [1, 1], [0, 1]]


def test_label_separator_keeps_outputs_of_training(write_file):
    options = read(write_file(LIST_TABLE), bag="clip", label="events", label_separator=",").options
    data = read(write_file("clip;events;f\nx;Speech,Owl;1\n", "new.csv"), **options)
    assert data.y.tolist() == [[0, 1]]


def test_label_separator_takes_precedence_over_decimal_comma(write_file):
    path = write_file("clip;events;f\na;1,2;0,5\nb;2;1,5\n")
    data = read(path, bag="clip", label="events", label_separator=",")
    assert data.y.tolist() == [[1, 1], [0, 1]]


def test_label_lists_are_rejected_by_default(write_file):
    with pytest.raises(InputError, match=r"'Dog, Speech'.*label_separator=','"):
        read(write_file(LIST_TABLE), bag="clip", label="events")


def test_categorical_reads_label_lists_as_classes(write_file):
    data = read(write_file(LIST_TABLE), bag="clip", label="events", categorical="events")
    assert data.y.tolist() == ["Dog", "Dog, Speech", "Speech"]


def test_class_names_may_contain_commas(write_file):
    path = write_file("id;type;f\na;Adenoma, NOS;1\nb;Sarcoma, NOS;2\nc;Adenoma;3\n")
    assert len(set(read(path, bag="id", label="type").y)) == 3


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [(-1, {}, "'A' contains the codes 1, 0 and -1"), (2, {"categorical": ["A"]}, "categorical")],
)
def test_class_codes_do_not_select_regression(write_file, code, options, message):
    path = write_file(f"id,A,B,f\na,1,0,1\nb,0,1,2\nc,{code},1,3\n")
    data_options = DataOptions(bag=["id"], label=["A", "B"], **options)
    with pytest.raises(InputError, match=message):
        load_training_data(path, data_options, TrainingOptions(), {}, Frontend())
