import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from milcore.io import read
from milcore.utils import InputError, MilcoreWarning

pytestmark = pytest.mark.filterwarnings("error::milcore.MilcoreWarning")

RANKING_ROWS = "0 1:1\n2 1:2\n1 1:3\n0 1:4\n0 1:5\n"
AMBIGUOUS_WEIGHT_ROWS = "1:0.5 2:7\n0:2 3:8\n"
SVMLIGHT_ROWS = "+1 cost:3 1:1\n-1 2:1\n0 1:3\n"


def test_libsvm_pads_rows_to_model_width(write_file):
    assert read(write_file("2:5\n", "new"), features=4).X.toarray().tolist() == [[0, 5, 0, 0]]


def test_libsvm_truncates_rows_to_model_width(write_file):
    with pytest.warns(MilcoreWarning, match="1 values past the model's 2 features"):
        data = read(write_file("1 2:5 9:1\n", "new"), features=2)
    assert data.X.toarray().tolist() == [[0, 5]]


def test_libsvm_prediction_uses_training_index_base(write_file):
    options = read(write_file("1 0:1 2:3\n", "train")).options
    assert read(write_file("1 1:7\n", "new"), **options).X.toarray().tolist() == [[0, 7, 0]]


def test_libsvm_label_lists_become_matrix(write_file):
    data = read(write_file("2,10 1:1\n 1:2\n2.0 1:3\n", "multi"))
    assert data.y.tolist() == [[1, 1], [0, 0], [1, 0]]
    assert data.label_names == ("2", "10")


@pytest.mark.parametrize("row", ["1 2:x", "1 2:1 2:3", "1 2:1e999", "1 -2:1", "1 2:", "1 qid:3 2"])
def test_libsvm_error_reports_line(write_file, row):
    with pytest.raises(InputError, match="line 3"):
        read(write_file(f"1 1:1\n\n{row}\n", "invalid"))


@given(
    X=arrays(
        float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e9, 1e9) | st.just(0.0)
    ),
    has_queries=st.booleans(),
)
def test_libsvm_reads_scikit_learn_output(tmp_path_factory, X, has_queries):
    from sklearn.datasets import dump_svmlight_file

    X[0, 0] = 1
    y = np.arange(len(X)) // 2
    path = tmp_path_factory.getbasetemp() / "svm"
    dump_svmlight_file(X, y, str(path), zero_based=False, query_id=y if has_queries else None)
    data = read(path, features=X.shape[1], bag="qid" if has_queries else None)
    np.testing.assert_allclose(data.X.toarray(), X, rtol=1e-14)
    np.testing.assert_array_equal(data.y, y[::2] if has_queries else y)


@pytest.mark.parametrize("suffix", ["query", "group"])
def test_libsvm_sidecar_files_define_weighted_choice_sets(write_file, suffix):
    write_file("2\n3\n", f"rank.train.{suffix}")
    write_file("0.5\n2\n", "rank.train.weight")
    with pytest.warns(MilcoreWarning, match="according to rank.train"):
        data = read(write_file(RANKING_ROWS, "rank.train"))
    assert data.offsets.tolist() == [0, 2, 5]
    assert data.winner.tolist() == [1, 0]
    assert data.weights.tolist() == [0.5, 2]


@pytest.mark.parametrize("suffix", ["query", "group"])
def test_libsvm_rejects_wrong_group_sizes(write_file, suffix):
    write_file("2\n2\n", f"rank.train.{suffix}")
    with pytest.raises(InputError, match=r"4 rows in total.* has 5"):
        read(write_file(RANKING_ROWS, "rank.train"))


def test_libsvm_detects_xgboost_weights(write_file):
    with pytest.warns(MilcoreWarning, match="LABEL:WEIGHT"):
        data = read(write_file("1:0.5 1:7\n0:2 2:8\n", "d.txt"))
    assert data.y.tolist() == [1, 0]
    assert data.weights.tolist() == [0.5, 2]


def test_libsvm_without_labels_suggests_xgboost_format(write_file):
    with pytest.warns(MilcoreWarning, match="no row has a label.*format='xgboost'"):
        assert read(write_file(AMBIGUOUS_WEIGHT_ROWS, "d.txt")).y is None


def test_libsvm_xgboost_format_reads_first_pair_as_label(write_file):
    data = read(write_file(AMBIGUOUS_WEIGHT_ROWS, "d.txt"), format="xgboost")
    assert data.X.toarray().tolist() == [[0, 7, 0], [0, 0, 8]]


def test_libsvm_zero_label_is_class_by_default(write_file):
    with pytest.warns(MilcoreWarning, match="three classes.*unlabelled"):
        data = read(write_file(SVMLIGHT_ROWS, "d.svm"))
    assert data.y.tolist() == [1, -1, 0]
    assert data.weights.tolist() == [3, 1, 1]


def test_libsvm_zero_label_is_missing_with_unlabelled(write_file):
    with pytest.warns(MilcoreWarning, match="as no label"):
        data = read(write_file(SVMLIGHT_ROWS, "d.svm"), unlabelled=True)
    assert data.y.tolist() == [1, -1, None]
