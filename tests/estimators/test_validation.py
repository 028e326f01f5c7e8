"""Accepted formats of the features, and errors for invalid ones."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from milcore import Bags, InputError, MILClassifier, MulticlassClassifier
from milcore.linalg import to_dense

FEATURE_NAMES = list("abcd")
PAIR_OFFSETS = np.arange(41) * 2  # 40 bags of two instances.


def to_frames(bags, columns=FEATURE_NAMES):
    return [pd.DataFrame(bag, columns=FEATURE_NAMES)[columns] for bag in bags]


def to_nullable_frames(bags):
    return [frame.convert_dtypes() for frame in to_frames(bags)]


def make_read_only(array):
    array.flags.writeable = False
    return array


def map_bags(convert):
    return lambda bags: [convert(bag) for bag in bags]


CONVERTERS = {
    "lists": map_bags(np.ndarray.tolist),
    "frames": to_frames,
    "nullable frames": to_nullable_frames,
    "3-D": np.array,
    "3-D objects": lambda bags: np.array(bags, dtype=object),
    "object array": lambda bags: np.fromiter(bags, dtype=object),
    "series": pd.Series,
    "tuple": tuple,
    "csr": map_bags(sparse.csr_matrix),
    "csc": map_bags(sparse.csc_array),
    "coo": map_bags(sparse.coo_array),
    "integers": map_bags(lambda bag: bag.astype(np.int8)),
    "float16": map_bags(np.float16),
    "float32": map_bags(np.float32),
    "fortran": lambda bags: Bags(np.asfortranarray(np.vstack(bags)), PAIR_OFFSETS),
    "read-only": lambda bags: Bags(make_read_only(np.vstack(bags)), PAIR_OFFSETS),
    "big-endian": lambda bags: Bags(np.vstack(bags).astype(">f8"), PAIR_OFFSETS),
}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("input_format", CONVERTERS)
def test_fit_accepts_format_without_modifying_it(make_bags, input_format, kernel):
    bags, y = make_bags()
    bags = [np.round(2 * bag[-2:]) for bag in bags]  # Small integers are exact in every dtype.
    converted_bags = CONVERTERS[input_format](bags)
    original_bags = copy.deepcopy(converted_bags)
    model = MILClassifier(kernel=kernel, tol=1e-8)
    expected = model.fit(bags, y).decision_function(bags)
    scores = model.fit(converted_bags, y).decision_function(converted_bags)
    assert_allclose(scores, expected, atol=1e-3)
    for bag, original_bag in zip(converted_bags, original_bags, strict=True):
        assert_array_equal(to_dense(bag), to_dense(original_bag))


DEGENERATE_TRANSFORMS = {
    "duplicate instances": lambda bags, y: ([np.vstack([bag, bag]) for bag in bags], y),
    "duplicate bags": lambda bags, y: (bags * 2, np.tile(y, 2)),
    "conflicting labels": lambda bags, y: ([*bags, bags[0]], np.append(y, 1)),
    "zero rows": lambda bags, y: ([np.vstack([bag, np.zeros(4)]) for bag in bags], y),
    "constant features": lambda bags, y: (
        [np.pad(bag, ((0, 0), (0, 2)), constant_values=0.1) for bag in bags],
        y,
    ),
    "duplicate features": lambda bags, y: ([np.tile(bag, 100) for bag in bags], y),
    "singleton bags": lambda bags, y: ([bag[-1:] for bag in bags], y),
}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("degeneracy", DEGENERATE_TRANSFORMS)
def test_fit_accepts_degenerate_data(make_bags, degeneracy, kernel):
    bags, y = DEGENERATE_TRANSFORMS[degeneracy](*make_bags())
    model = MILClassifier(kernel=kernel).fit(bags, y)
    assert np.isfinite(model.weights_).all()
    assert model.score(bags, y) > 0.95


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300])
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_error_locates_non_finite_value(make_bags, value, to_matrix, kernel):
    bags, y = make_bags(4)
    model = MILClassifier(kernel=kernel).fit(bags, y)
    bags[2][1, 3] = value
    invalid_bags = Bags.from_list([to_matrix(bag) for bag in bags], ids=list("abcd"))
    for method in (model.predict, model.witnesses, lambda bags: model.fit(bags, y)):
        with pytest.raises(InputError, match="bag 'c', row 1, column 3"):
            method(invalid_bags)


def test_error_locates_masked_value(make_bags):
    bags, y = make_bags(4)
    bags[2] = np.ma.masked_equal(bags[2], bags[2][1, 3])
    with pytest.raises(InputError, match="bag 2, row 1, column 3 is NaN"):
        MILClassifier().fit(bags, y)


def test_error_locates_missing_value_in_nullable_frame(make_bags):
    bags, y = make_bags(4)
    frames = to_nullable_frames(bags)
    frames[2].loc[1, "d"] = pd.NA
    with pytest.raises(InputError, match=r"bag 2.*row 1, column 'd'"):
        MILClassifier().fit(frames, y)


@pytest.mark.parametrize(
    "convert", [np.asarray, np.ndarray.tolist, list, pd.DataFrame, sparse.csr_array]
)
def test_flat_rows_error_suggests_from_ids(make_rows, convert):
    X, y = make_rows()
    with pytest.raises(InputError, match=r"Bags\.from_ids"):
        MILClassifier().fit(convert(X), y)


@pytest.mark.parametrize(
    ("columns", "message"), [("acbd", "'c' where fit had 'b'"), ("abc", "missing:\n- d")]
)
def test_predict_rejects_different_feature_names(make_bags, columns, message):
    bags, y = make_bags()
    model = MILClassifier().fit(to_frames(bags), y)
    with pytest.raises(InputError, match=message):
        model.predict(to_frames(bags, list(columns)))


def test_predict_rejects_different_feature_count(make_bags):
    bags, y = make_bags()
    model = MILClassifier().fit(bags, y)
    with pytest.raises(InputError, match=r"3 features.* expecting 4"):
        model.predict([bag[:, :3] for bag in bags])


def test_fit_accepts_dask_array_with_unknown_chunk_sizes(make_rows):
    da = pytest.importorskip("dask.array")
    X, y = make_rows()
    rows = da.from_array(X, chunks=(40, 5))
    model = MulticlassClassifier().fit(rows[rows[:, 0] > -99], y)
    assert_allclose(model.coef_, MulticlassClassifier().fit(X, y).coef_, atol=1e-3)


def test_error_locates_masked_value_in_dask_array(make_rows):
    da = pytest.importorskip("dask.array")
    X, y = make_rows()
    rows = da.ma.masked_equal(da.from_array(X, chunks=(40, 5)), X[50, 2])
    with pytest.raises(InputError, match="row 50, column 2 is NaN"):
        MulticlassClassifier().fit(rows, y)
