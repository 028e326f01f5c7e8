"""Layouts from cytometry, audio, video and data loaders are read, or rejected with a remedy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from milcore import Bags, InputError
from milcore.io import read

BAGS = np.arange(1, 49).reshape(4, 4, 3) / 4
NAMES = ["s0", "s1", "s2", "s3"]


@pytest.fixture(autouse=True)
def write_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"slide_id": NAMES, "label": [0, 1, 0, 1]}).to_csv("labels.csv", index=False)
    Path("data").mkdir()


def save_array(path, array):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


def read_data(directory="data", **options):
    return read(directory, labels="labels.csv", **options)


def write_vector_table(cells):
    table = pd.DataFrame({"bag": np.repeat(NAMES, 4), "label": np.repeat([0, 1, 0, 1], 4)})
    table.assign(e=cells).to_csv("vectors.csv", index=False)


@pytest.mark.parametrize(
    "format_vector", [lambda row: ",".join(map(str, row)), lambda row: str(row.tolist()), str]
)
def test_read_csv_expands_vector_cells(format_vector):
    rows = BAGS.reshape(16, 3)
    write_vector_table(list(map(format_vector, rows)))
    dataset = read("vectors.csv", bag="bag", label="label")
    assert dataset.feature_names == ("e_0", "e_1", "e_2")
    np.testing.assert_array_equal(dataset.X, rows)
    np.testing.assert_array_equal(read("vectors.csv", **dataset.options).X, rows)


def test_read_csv_locates_vector_of_other_length():
    write_vector_table(["[1, 2]"] * 15 + ["[1, 2, 3]"])
    with pytest.raises(InputError, match=r"line 17.*2 numbers"):
        read("vectors.csv", bag="bag", label="label")


def test_read_rejects_json_lines_with_remedy():
    Path("chunks.jsonl").write_text('{"doc": "a", "embedding": [0.5, 1.5]}\n')
    with pytest.raises(InputError, match="Parquet"):
        read("chunks.jsonl", bag="doc")


def write_event_tables():
    for name, bag in zip(NAMES, BAGS, strict=True):
        events = pd.DataFrame(bag, columns=["CD3", "CD4", "CD8"])
        if name != "s0":
            events["Time"] = 0.5
        events.to_csv(f"data/{name}.csv", index=False)


def test_read_directory_ignores_column_that_one_file_lacks():
    write_event_tables()
    np.testing.assert_array_equal(read_data(ignore="Time").X, BAGS.reshape(16, 3))


def test_read_directory_rejects_ignored_column_that_all_files_lack():
    write_event_tables()
    with pytest.raises(InputError, match="'Tmie'"):
        read_data(ignore=["Time", "Tmie"])


def test_read_directory_of_fcs_names_channels_and_ignores_time():
    flowio = pytest.importorskip("flowio")
    for name, bag in zip(NAMES, BAGS, strict=True):
        with open(f"data/{name}.fcs", "wb") as file:
            flowio.create_fcs(file, bag.ravel().tolist(), ["FSC-A", "FL1", "Time"], ["", "CD3", ""])
    dataset = read_data()
    assert dataset.feature_names == ("FSC-A", "CD3")
    np.testing.assert_array_equal(dataset.X, BAGS.reshape(16, 3)[:, :2])


def test_read_directory_rejects_axis_of_crops():
    for name in NAMES:
        save_array(f"data/{name}.npy", BAGS)
    with pytest.raises(InputError, match=r"mean\(axis=1\)"):
        read_data()


def test_read_directory_of_tile_files_requires_bag_column():
    for name, bag in zip(NAMES, BAGS, strict=True):
        for tile_index, vector in enumerate(bag):
            save_array(f"data/{name}/{tile_index}x_0y.npy", vector)
    with pytest.raises(InputError) as error:
        read_data()
    (option,) = error.value.options
    dataset = read_data(**{option.name: option.value})
    np.testing.assert_array_equal(list(dataset.bags), BAGS)


def test_read_torchmil_root_names_feature_directory():
    for name, bag in zip(NAMES, BAGS, strict=True):
        save_array(f"data/features/{name}.npy", bag)
        save_array(f"data/coords/{name}.npy", bag[:, :2])
    with pytest.raises(InputError, match=r"pass the directory data.features"):
        read_data()
    assert len(read_data("data/features")) == 4


def zero_rows_after(sizes):
    return BAGS * (np.arange(4) < np.array(sizes)[:, None])[..., None]


def test_bags_reject_zero_padding():
    with pytest.raises(InputError, match="padding"):
        Bags.from_list(zero_rows_after([1, 2, 3, 4]))


def test_read_directory_rejects_zero_padding():
    for name, bag in zip(NAMES, zero_rows_after([1, 2, 3, 4]), strict=True):
        save_array(f"data/{name}.npy", bag)
    with pytest.raises(InputError, match="padding"):
        read_data()


def test_bags_accept_zero_rows_that_are_not_padding():
    assert len(Bags.from_list(zero_rows_after([3, 3, 3, 3]))) == 4
    interior_zeros = zero_rows_after([2, 2, 3, 4])
    interior_zeros[3, 1] = 0
    assert len(Bags.from_list(interior_zeros)) == 4


@pytest.mark.parametrize("has_split_column", [False, True])
def test_split_directory_may_contain_full_table(has_split_column):
    for name, bag in zip(NAMES, BAGS, strict=True):
        save_array(f"data/{name}.npy", bag)
    Path("splits").mkdir()
    table = pd.read_csv("labels.csv")
    table[:2].to_csv("splits/train.csv", index=False)
    table[2:].to_csv("splits/test.csv", index=False)
    expected = ["train", "train", "test", "test"]
    if has_split_column:
        table["split"] = expected
    table.to_csv("splits/all.csv", index=False)
    assert [split.tolist() for split in read_data(split="splits").splits] == [expected]
