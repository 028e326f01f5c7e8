"""Published files, compared with the same data as converted by other tools."""

import numpy as np
import pytest

from milcore.io import read
from milcore.utils import MilcoreWarning


@pytest.mark.parametrize(
    ("name", "positive"), [("musk1.data", 1), ("musk1.arff", 1), ("musk1_prtools.mat", "positive")]
)
def test_read_musk1_matches_reference(data_dir, name, positive):
    data = read(data_dir / "files" / name)
    reference = np.load(data_dir / "mil/musk1.npz")
    np.testing.assert_array_equal(data.X, reference["X"])
    np.testing.assert_array_equal(np.diff(data.offsets), np.bincount(reference["bag"]))
    np.testing.assert_array_equal(data.y == positive, reference["y"])
    assert data.ids[0].startswith("MUSK-")


def test_read_andrews_layout_matches_rescaled_musk1(data_dir):
    data = read(data_dir / "files/musk1norm_matlab.mat")
    reference = np.load(data_dir / "mil/musk1.npz")
    assert np.corrcoef(data.X.toarray()[:, 5], reference["X"][:, 5])[0, 1] > 0.9999
    np.testing.assert_array_equal(data.y, 2 * reference["y"] - 1)


def test_read_emotions_matches_reference(data_dir):
    data = read(data_dir / "files/emotions.arff")
    reference = np.load(data_dir / "multilabel/emotions.npz")
    assert list(data.label_names) == reference["label_names"].tolist()
    actual_rows = np.unique(np.c_[data.X, data.y], axis=0)
    expected_rows = np.unique(np.c_[reference["X"], reference["Y"]], axis=0)
    np.testing.assert_allclose(actual_rows, expected_rows)


def test_read_libsvm_matches_scikit_learn(data_dir):
    from sklearn.datasets import load_svmlight_file

    path = data_dir / "files/heart_scale"
    data = read(path)
    X, y = load_svmlight_file(path)
    assert (data.X != X).nnz == 0
    assert data.y.tolist() == y.tolist()


def test_read_letor_matches_scikit_learn(data_dir):
    from sklearn.datasets import load_svmlight_file

    path = data_dir / "files/mq2008_S5_first40.txt"
    with pytest.warns(MilcoreWarning):
        data = read(path)
    X, grades, query_ids = load_svmlight_file(path, query_id=True)
    has_winner = np.isin(query_ids, query_ids[grades > 0])
    assert (X[has_winner] != data.X).nnz == 0
    expected_winners = [grades[query_ids == int(query_id)].argmax() for query_id in data.ids]
    assert data.winner.tolist() == expected_winners


def test_read_travel_modes_matches_reference_winners(data_dir):
    data = read(data_dir / "files/modechoice.csv", group="individual", choice="choice")
    chosen = np.load(data_dir / "choice/travel_mode.npz")["chosen"]
    np.testing.assert_array_equal(data.offsets[:-1] + data.winner, np.flatnonzero(chosen))
