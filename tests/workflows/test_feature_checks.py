import numpy as np
import pandas as pd
import pytest

from milcore import InputError
from milcore.utils import Option
from milcore.workflows import DataOptions, TrainingOptions, fit_file
from milcore.workflows.frontend import Frontend
from milcore.workflows.training_data import load_training_data

BAGS = np.repeat(np.arange(40), 4)
LABELS = BAGS // 20
ROWS = np.arange(len(BAGS))
NOISE = np.random.default_rng(0).normal(size=(len(BAGS), 3))


def write_table(tmp_path, header=True, **columns):
    table = pd.DataFrame({"bag": BAGS, "y": LABELS, "f0": NOISE[:, 0], "f1": NOISE[:, 1]} | columns)
    table.to_csv(tmp_path / "train.csv", index=False, header=header)
    return tmp_path / "train.csv"


def load_data(path, allow_feature=None, params=None, **options):
    options = options if "group" in options else {"bag": "bag", "label": "y"} | options
    training_options = TrainingOptions(allow_feature=allow_feature)
    data_options = DataOptions(**options)
    return load_training_data(path, data_options, training_options, params or {}, Frontend())


LEAKING_COLUMNS = {
    "dose": 10.0 * LABELS,
    "dose_series": LABELS * 2.0 ** -(BAGS % 20),
    "subtype": 2 * LABELS + BAGS % 2,
    "instance_label": LABELS * (ROWS % 4 == 1),
    "running_id": ROWS + 1,
    "descending_id_with_gaps": -(ROWS**2),
    "shuffled_id": np.random.default_rng(0).permutation(ROWS),
    "image_number": BAGS + 1,
    "timestamp": np.abs(NOISE[:, 2]).cumsum(),
}
MEASURED_COLUMNS = {
    "separating": 20 * LABELS + NOISE[:, 2],
    "separating_per_bag": 20 * LABELS + NOISE[BAGS, 2],
    "separating_count": np.round(50 * LABELS + 4 * NOISE[BAGS, 2]),
    "zero_inflated": LABELS * np.abs(NOISE[:, 2]),
    "unrelated_flag": BAGS % 2,
    "index_within_bag": ROWS % 4,
    "constant": np.ones(len(BAGS)),
}


@pytest.mark.parametrize("name", LEAKING_COLUMNS)
def test_check_feature_columns_rejects_leaking_column(tmp_path, name):
    with pytest.raises(InputError) as error:
        load_data(write_table(tmp_path, extra=LEAKING_COLUMNS[name]))
    assert error.value.options == [Option("ignore", ["extra"]), Option("allow_feature", ["extra"])]


@pytest.mark.parametrize("name", MEASURED_COLUMNS)
def test_check_feature_columns_accepts_measured_column(tmp_path, name):
    data = load_data(write_table(tmp_path, extra=MEASURED_COLUMNS[name]))
    assert "extra" in data.dataset.feature_names


def test_check_feature_columns_names_categorical_column(tmp_path):
    path = write_table(tmp_path, arm=np.array(list("abcd"))[LEAKING_COLUMNS["subtype"]])
    with pytest.raises(InputError) as error:
        load_data(path, categorical="arm")
    assert Option("ignore", ["arm"]) in error.value.options


def test_check_feature_columns_numbers_column_without_header(tmp_path):
    with pytest.raises(InputError) as error:
        load_data(write_table(tmp_path, header=False, dose=LABELS), bag=1, label=-4)
    assert Option("ignore", ["5"]) in error.value.options


def test_check_feature_columns_rejects_transform_of_continuous_label(tmp_path):
    path = write_table(tmp_path, y=NOISE[BAGS, 2], ic50=10 ** -NOISE[BAGS, 2])
    with pytest.raises(InputError, match="label is restated by column 'ic50'"):
        load_data(path, average=True)


def test_allow_feature_keeps_matching_columns(tmp_path):
    data = load_data(write_table(tmp_path, meta_a=LABELS, meta_b=ROWS), ["meta_*"])
    assert data.dataset.feature_names == ("f0", "f1", "meta_a", "meta_b")


def test_allow_feature_rejects_unknown_column(tmp_path):
    with pytest.raises(InputError, match="no feature column 'dose'"):
        load_data(write_table(tmp_path), ["dose"])


@pytest.fixture
def trips_path(tmp_path):
    rng = np.random.default_rng(0)
    incomes = np.repeat(rng.normal(size=100), 2)
    is_car = np.arange(200) % 2
    columns = {"trip": np.arange(200) // 2, "car": is_car, "income": incomes}
    table = pd.DataFrame(columns).assign(chosen=1 * ((incomes > 0) == is_car))
    table.to_csv(tmp_path / "trips.csv", index=False)
    return tmp_path / "trips.csv"


def test_check_feature_columns_rejects_constant_within_choice_sets(trips_path):
    with pytest.raises(InputError) as error:
        load_data(trips_path, group="trip", choice="chosen")
    assert Option("interact", ["income"]) in error.value.options


def test_check_feature_columns_accepts_set_attribute_under_kernel(trips_path):
    data = load_data(trips_path, params={"kernel": "rbf"}, group="trip", choice="chosen")
    assert "income" in data.dataset.feature_names


def test_interact_makes_set_attribute_effective(trips_path, tmp_path):
    options = DataOptions(group="trip", choice="chosen", interact="income")
    model = fit_file(trips_path, tmp_path / "model.milcore", options)
    assert model.training_metadata.training_score > 0.9
