"""A default model file must contain no training instance, and no statistic of one bag."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import milcore
from milcore import Bags, ScaledModel
from milcore.linalg import to_dense
from milcore.preprocessing import scale_features
from milcore.preprocessing.bag_statistics import make_averaging_matrix
from milcore.preprocessing.feature_transforms import TransformOutputs
from milcore.preprocessing.subsampling import CLEAN_INPUT
from milcore.tuning.base import Tuner
from milcore.tuning.config import SearchConfig

# Primes, so that an axis of such a length can only be indexed by bags or by instances.
BAG_COUNT = 43
BAG_SIZE = 7
FEATURE_COUNT = 24
SPARSE_FEATURE_COUNT = 400
MAX_RELATIVE_DISTANCE = 0.1  # A stored row that is nearer to a training row reveals it.
CODES = np.arange(BAG_COUNT) % 3
TARGETS = {
    "Classifier": CODES == 0,
    "OrdinalClassifier": CODES,
    "Regressor": CODES + np.linspace(0, 1, BAG_COUNT),
    "Survival": np.rec.fromarrays(
        [np.arange(BAG_COUNT) % 4 > 0, 4 - CODES + np.linspace(0, 1, BAG_COUNT)], names="event,time"
    ),
}


def make_bags(storage, rng):
    """Return bags with covariates, whose instances resemble each other as a patient's do."""
    feature_count = SPARSE_FEATURE_COUNT if storage == "sparse" else FEATURE_COUNT
    centers = rng.normal(size=(BAG_COUNT, feature_count)) + 0.3 * CODES[:, None]
    X = np.repeat(centers, BAG_SIZE, axis=0)
    X += 0.5 * rng.normal(size=X.shape)
    if storage == "sparse":
        X = sparse.csr_array(X * (rng.random(X.shape) < 0.05))
    covariates = pd.DataFrame({"age": rng.normal(60, 9, BAG_COUNT)})
    return Bags(X, np.arange(BAG_COUNT + 1) * BAG_SIZE, covariates=covariates)


def read_float_arrays(model, path):
    model.save(path)
    with np.load(path) as archive:
        arrays = [np.asarray(archive[name]) for name in archive.files]
    return [array.astype(float) for array in arrays if array.dtype.kind == "f" and array.size]


def compute_training_rows(model, bags):
    """Return the instances and the bag statistics, in each feature space of the scaled `model`."""
    scaled_X = scale_features(bags.X, model.mean_, model.scale_)
    matrices = []
    for X in (bags.X, scaled_X):
        cube = to_dense(X).reshape(BAG_COUNT, BAG_SIZE, -1)
        matrices += [to_dense(X), cube.mean(axis=1), cube.min(axis=1), cube.max(axis=1)]
    transforms = getattr(getattr(model.estimator_, "model_", None), "transforms", {})
    averaging = make_averaging_matrix(bags.offsets)
    outputs = TransformOutputs(transforms, scaled_X, averaging)
    for name in transforms:
        matrices.append(to_dense(outputs[name]))
        if len(matrices[-1]) > BAG_COUNT:
            matrices.append(averaging @ matrices[-1])
    # In few dimensions, any point is near a training row.
    return [matrix for matrix in matrices if matrix.shape[1] >= FEATURE_COUNT]


def count_revealed_rows(array, training_rows):
    """Return the number of vectors, along any axis of `array`, that match a training row."""
    count = 0
    center = training_rows.mean(axis=0)
    radii = MAX_RELATIVE_DISTANCE * np.linalg.norm(training_rows - center, axis=1)
    for axis in np.flatnonzero(np.equal(array.shape, training_rows.shape[1])):
        vectors = np.moveaxis(array, axis, -1).reshape(-1, training_rows.shape[1])
        count += np.sum(cdist(vectors, training_rows) < radii)
    return count


def count_revealed_values(array, training_rows):
    """Return the number of entries j of a vector, or its reciprocal, that occur in column j."""
    if array.shape != training_rows.shape[1:]:
        return 0
    magnitudes = np.abs(training_rows)
    is_value = np.isclose(magnitudes, np.abs(array), rtol=1e-7, atol=0)
    is_reciprocal = np.isclose(magnitudes * np.abs(array), 1, rtol=1e-7, atol=0)
    # A value that many rows have, such as a clipping limit, identifies none of them.
    return np.sum(np.sum((is_value | is_reciprocal) & (magnitudes > 0), axis=0) == 1)


def find_leaks(model, bags, path):
    """Return a description of each array in the file of `model` that reveals training data."""
    leaks = []
    all_training_rows = compute_training_rows(model, bags)
    for array in read_float_arrays(model, path):
        if {BAG_COUNT, BAG_COUNT * BAG_SIZE} & set(array.shape):
            leaks.append(f"an entry per bag or instance in {array.shape}")
        for training_rows in all_training_rows:
            if count_revealed_rows(array, training_rows) > 0:
                leaks.append(f"training rows in {array.shape}")
            if count_revealed_values(array, training_rows) > 2:
                leaks.append(f"values of training rows in {array.shape}")
    return leaks


@pytest.fixture
def store_all_families(monkeypatch):
    config = SearchConfig(top_candidate_count=50, min_member_weight=0, early_stop_z_score=np.inf)
    monkeypatch.setattr(Tuner, "_search_config", config)


@pytest.mark.parametrize("suffix", ["", "CV"], ids=["untuned", "tuned"])
@pytest.mark.parametrize(
    ("target", "storage"), [*((name, "dense") for name in TARGETS), ("Classifier", "sparse")]
)
@pytest.mark.usefixtures("store_all_families")
def test_default_model_file_has_no_training_data(target, suffix, storage, rng, tmp_path):
    bags = make_bags(storage, rng)
    estimator = getattr(milcore, f"MIL{target}{suffix}")(**({"cv": 2} if suffix else {}))
    model = ScaledModel(estimator).fit(bags, TARGETS[target])
    assert find_leaks(model, bags, tmp_path / "model.milcore") == []


@pytest.mark.usefixtures("store_all_families")
def test_site_robust_model_file_has_no_training_data(rng, tmp_path):
    bags = make_bags("dense", rng)
    model = ScaledModel(milcore.MILClassifierCV(cv=2))
    model.fit(bags, CODES, site=np.arange(BAG_COUNT) // 11)
    assert find_leaks(model, bags, tmp_path / "model.milcore") == []


def test_gaussian_process_file_has_no_training_data(rng, tmp_path):
    bags = make_bags("dense", rng)
    bags = Bags(bags.X, bags.offsets)
    model = ScaledModel(milcore.get_estimator("gaussian_process")).fit(bags, CODES)
    assert find_leaks(model, bags, tmp_path / "model.milcore") == []


def test_named_kernel_keeps_support_vectors(rng, tmp_path):
    bags = make_bags("dense", rng)
    model = ScaledModel(milcore.MILClassifier(kernel="rbf")).fit(bags, CODES == 0)
    leaks = find_leaks(model, bags, tmp_path / "model.milcore")
    assert any(leak.startswith("training rows") for leak in leaks)


def test_clipping_bounds_reveal_no_training_value(rng):
    X = rng.normal(size=(BAG_COUNT, BAG_SIZE, 3))
    X[0, 0, 0] = 1e6
    model = milcore.MILClassifierCV(cv=2).fit(X, CODES == 0)
    clipping = model.model_.transforms[CLEAN_INPUT]
    # The unrounded bounds are one range beyond two order statistics.
    order_statistics = np.array([[2, 1], [1, 2]]) / 3 @ [clipping.low[0], clipping.high[0]]
    assert clipping.high[0] < 20
    assert not np.isclose(X[..., :1], order_statistics, rtol=1e-7, atol=0).any()
