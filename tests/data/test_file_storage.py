import gc
import pickle

import numpy as np
import pytest

from milcore.data.file_storage import FileRows, StoredRows, TemporaryRowStore
from milcore.utils import InputError

X = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float16)


@pytest.fixture
def rows(tmp_path):
    """Ten contiguous rows, ten unaligned big-endian rows in reverse order, and ten in memory."""
    (tmp_path / "a").write_bytes(b"head" + X[:10].tobytes())
    (tmp_path / "b").write_bytes(b"".join(b"." + row.tobytes() for row in X[19:9:-1].astype(">f4")))
    first = StoredRows.from_offset(tmp_path / "a", 4, (10, 4), X.dtype)
    second = StoredRows(tmp_path / "b", np.dtype(">f4"), 4, 1 + 17 * np.arange(10)[::-1])
    return FileRows([first, second, X[20:]], np.float32)


@pytest.mark.parametrize(
    "index",
    [
        slice(None),
        slice(7, 23),
        slice(28, 2, -3),
        slice(5, 5),
        12,
        -1,
        [25, 3, 3, 14, -2],
        X[:, 0] > 0,
    ],
)
def test_file_rows_indexing_matches_numpy(rows, index):
    np.testing.assert_array_equal(rows[index], X.astype(np.float32)[index], strict=True)


def test_file_rows_reject_index_out_of_range(rows):
    with pytest.raises(IndexError):
        rows[[30]]


def test_file_rows_convert_float16_exactly():
    all_values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = all_values[np.isfinite(all_values)].reshape(-1, 8)
    assert FileRows([finite], np.float32)[:].tobytes() == finite.astype(np.float32).tobytes()


def test_file_rows_are_picklable(rows):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rows)), X)


def test_file_rows_reject_modified_file(rows, tmp_path):
    (tmp_path / "a").write_bytes(bytes(200))
    with pytest.raises(InputError, match="a has changed since it was read"):
        rows[:1]


def test_file_rows_reject_deleted_file(rows, tmp_path):
    (tmp_path / "b").unlink()
    with pytest.raises(InputError, match=r"cannot read .*b"):
        rows[10:11]


def test_temporary_store_lives_until_rows_are_deleted():
    store = TemporaryRowStore()
    rows = FileRows([store.write_rows(X)], np.float32, store)
    directory = store.directory
    del store
    np.testing.assert_array_equal(rows, X)
    del rows
    gc.collect()
    assert not directory.exists()
