"""Directories that are small enough to be loaded into memory."""

import tracemalloc

import numpy as np
import pytest

from milcore.io import read
from milcore.utils import InputError, MilcoreWarning

FIRST_BAG = np.array([[7, 8]], np.float32)
SECOND_BAG = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def directory(tmp_path, write_file):
    np.save(tmp_path / "7.npy", FIRST_BAG[0])
    np.save(tmp_path / "007.npy", np.asfortranarray(SECOND_BAG))
    write_file("slide,label,site\n7.svs,tumor,x\n007.svs,normal,y\n", "labels.csv")
    return tmp_path


def test_directory_follows_table_order_and_keeps_float32(directory):
    data = read(directory, task="site")
    np.testing.assert_array_equal(data.X, np.r_[FIRST_BAG, SECOND_BAG], strict=True)
    assert data.ids.tolist() == ["7", "007"]
    assert data.y.tolist() == ["tumor", "normal"]
    assert data.tasks.tolist() == ["x", "y"]
    assert data.offsets.tolist() == [0, 1, 4]
    assert data.source(2) == (directory / "007.npy", 2)


def test_prediction_reads_label_table_only_on_request(directory):
    options = read(directory).options
    assert read(directory, **options).y is None
    data = read(directory, labels=directory / "labels.csv", **options)
    assert data.y.tolist() == ["tumor", "normal"]


def test_prediction_accepts_single_file(directory):
    options = read(directory).options
    assert read(directory / "007.npy", **options).X.tolist() == SECOND_BAG.tolist()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((2, 3)), r"007.npy has 3 features; .*7.npy has 2"),
        (np.ones((0, 2)), "at least one"),
        (np.array([[1, 2], [3, np.nan]]), r"007.npy, row 2, feature 2 is nan"),
        (np.array([[{}, {}]]), r"007.npy"),
    ],
)
def test_invalid_bag_error_names_file(directory, array, message):
    np.save(directory / "007.npy", array)
    with pytest.raises(InputError, match=message):
        read(directory)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("7,1\n", r"007.npy has no row.*unlabelled"),
        ("7,1\n007,0\nabsent,1\n", "line 3: bag 'absent' has no file"),
    ],
)
def test_directory_rejects_unmatched_files_and_rows(directory, write_file, rows, message):
    write_file(rows, "labels.csv")
    with pytest.raises(InputError, match=message):
        read(directory)


def test_unlabelled_keeps_file_without_row(directory, write_file):
    write_file("7,1\n", "labels.csv")
    assert read(directory, unlabelled=True).y.tolist() == [1, None]


def test_files_in_subdirectory_need_no_row(write_slides):
    directory = write_slides("a b old/a old/z")
    (directory / "labels.csv").write_text("a,1\nb,0\n")
    with pytest.warns(MilcoreWarning, match="'old/a.npy', 'old/z.npy'"):
        assert read(directory).X[:, 0].tolist() == [0, 0, 1, 1]


def test_hdf5_directory_is_loaded_without_second_copy(tmp_path):
    h5py = pytest.importorskip("h5py")
    X = np.random.default_rng(0).random((8000, 256), np.float32)
    coords = np.arange(16000).reshape(-1, 2)
    for name, rows in ("a", slice(7000)), ("b", slice(7000, None)):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["features"] = X[rows]
            file["coords"] = coords[rows]
    pytest.importorskip("pandas")  # Its import must not count toward the peak.
    tracemalloc.start()
    data = read(tmp_path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1.4 * X.nbytes
    np.testing.assert_array_equal(data.X, X, strict=True)
    np.testing.assert_array_equal(data.coords, coords)
