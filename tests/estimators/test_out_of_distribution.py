"""`OutOfDistributionDetector` and `Estimator.unfamiliar`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.covariance import LedoitWolf

import milcore
from milcore import Bags, InputError, MILClassifier, MILClassifierCV, MILRegressor, ScaledModel
from milcore.data import make_points
from milcore.estimators.out_of_distribution import FALSE_POSITIVE_RATE, OutOfDistributionDetector


def make_gaussian_bags(n_bags, n_features, seed=0, shift=0.0, bag_size=4):
    X = np.random.default_rng(seed).normal(size=(n_bags * bag_size, n_features)) + shift
    return Bags(X, np.arange(n_bags + 1) * bag_size)


def make_alternating_labels(bags):
    return np.arange(len(bags)) % 2


def fit_detector(bags):
    points = make_points(bags.X)
    return OutOfDistributionDetector.from_bags(points, bags.offsets, np.arange(len(bags)))


def compute_flagged_fraction(detector, bags):
    distances = detector.compute_distances(make_points(bags.X), bags.offsets)
    return np.mean(distances > detector.threshold)


def test_distances_match_sklearn_ledoit_wolf():
    mixing_matrix = np.random.default_rng(0).normal(size=(6, 6)) * [1, 10, 100, 1, 1e-3, 1]
    train_bags, test_bags = (
        bags.with_instances(bags.X @ mixing_matrix)
        for bags in (make_gaussian_bags(40, 6, seed=1), make_gaussian_bags(40, 6, seed=2))
    )
    train_means = np.array([bag.mean(axis=0) for bag in train_bags])
    test_means = np.array([bag.mean(axis=0) for bag in test_bags])
    scale = train_means.std(axis=0)
    expected = LedoitWolf().fit(train_means / scale).mahalanobis(test_means / scale)
    detector = fit_detector(train_bags)
    distances = detector.compute_distances(make_points(test_bags.X), test_bags.offsets)
    assert_allclose(distances, expected, rtol=1e-4)


parametrize_shapes = pytest.mark.parametrize(
    ("n_bags", "n_features", "bag_size"), [(25, 150, 4), (200, 3, 60), (80, 700, 4)]
)


@parametrize_shapes
def test_detector_has_nominal_false_positive_rate(n_bags, n_features, bag_size):
    test_bags = make_gaussian_bags(200, n_features, bag_size=bag_size)
    rates = []
    for seed in range(1, 13):
        detector = fit_detector(make_gaussian_bags(n_bags, n_features, seed, bag_size=bag_size))
        rates.append(compute_flagged_fraction(detector, test_bags))
    assert np.mean(rates) == pytest.approx(FALSE_POSITIVE_RATE, abs=0.04)


@parametrize_shapes
def test_detector_flags_shifted_bags(n_bags, n_features, bag_size):
    detector = fit_detector(make_gaussian_bags(n_bags, n_features, seed=1, bag_size=bag_size))
    shifted_bags = make_gaussian_bags(200, n_features, shift=1, bag_size=bag_size)
    assert compute_flagged_fraction(detector, shifted_bags) > 0.95


def test_threshold_ignores_duplicate_bags():
    bags = make_gaussian_bags(30, 40)
    repeated_bags = bags[np.tile(np.arange(30), 3)]
    assert fit_detector(repeated_bags).threshold == pytest.approx(fit_detector(bags).threshold)


def test_sparse_input_matches_dense_and_is_not_modified():
    bags = make_gaussian_bags(20, 450)
    sparse_bags = bags.with_instances(sparse.csr_array(bags.X))
    expected = fit_detector(bags).cholesky_factor
    assert_allclose(fit_detector(sparse_bags).cholesky_factor, expected, atol=1e-6)
    assert_array_equal(sparse_bags.X.toarray(), bags.X)


@pytest.mark.parametrize(
    "model",
    [MILClassifier(), ScaledModel(MILRegressor()), MILClassifierCV()],
    ids=["untuned", "scaled", "tuned"],
)
def test_unfamiliar_is_preserved_by_save(model, tmp_path):
    bags = make_gaussian_bags(30, 3)
    bags.X[::8, 0] += 4
    test_bags = [bags[0], bags[1] + 9]
    model.fit(bags, make_alternating_labels(bags)).save(tmp_path / "model")
    assert model.unfamiliar(test_bags).tolist() == [False, True]
    assert milcore.load(tmp_path / "model").unfamiliar(test_bags).tolist() == [False, True]


def test_detector_ignores_zero_weight_bags():
    bags = make_gaussian_bags(40, 3)
    bags.X[:40] += 30  # The first ten bags.
    sample_weight = 1.0 * (np.arange(40) >= 10)
    model = MILClassifier().fit(bags, make_alternating_labels(bags), sample_weight)
    assert model.unfamiliar(bags[:10]).all()


def test_unfamiliar_requires_enough_training_bags():
    bags = make_gaussian_bags(4, 3)
    model = MILClassifier().fit(bags, make_alternating_labels(bags))
    with pytest.raises(InputError, match="no summary"):
        model.unfamiliar(bags)


def test_unfamiliar_rejects_model_from_earlier_format():
    bags = make_gaussian_bags(9, 3)
    model = MILClassifier().fit(bags, make_alternating_labels(bags))
    del model.training_summary_
    with pytest.raises(InputError, match="no summary"):
        model.unfamiliar(bags)


def test_detector_subsamples_many_bags_evenly():
    bags = np.random.default_rng(0).normal(size=(10_000, 2, 3)) + np.arange(10_000)[:, None, None]
    model = MILClassifier(pooling="mean", C=1e-6).fit(bags, np.arange(10_000) >= 5000)
    sampled_means = bags[np.linspace(0, 9999, 1000).astype(int)].mean(axis=1)
    assert_allclose(model.training_summary_.ood_detector.mean, sampled_means.mean(axis=0))


@pytest.mark.parametrize("n_features", [20, 450])
@pytest.mark.parametrize("columns", [slice(None), slice(1)], ids=["row", "cell"])
def test_detector_ignores_an_artifact(n_features, columns):
    bags = make_gaussian_bags(60, n_features)
    expected = fit_detector(bags[1:])
    bags.X[0, columns] = -9999
    assert_allclose(fit_detector(bags).scale, expected.scale)


@pytest.mark.parametrize("n_features", [20, 450])
def test_distances_ignore_units_and_offsets(n_features):
    bags = make_gaussian_bags(60, n_features)
    units = 10.0 ** np.random.default_rng(0).integers(-4, 5, n_features)
    distances = []
    for X in (bags.X, (bags.X + 1e7) * units):
        detector = fit_detector(bags.with_instances(X)[:50])
        distances.append(detector.compute_distances(make_points(X), bags.offsets))
    assert_allclose(*distances, rtol=1e-4)


@pytest.mark.parametrize("bag_size", [2, 8, 100])
def test_detector_does_not_flag_other_bag_sizes(bag_size):
    detector = fit_detector(make_gaussian_bags(150, 20, bag_size=30))
    test_bags = make_gaussian_bags(300, 20, seed=1, bag_size=bag_size)
    assert compute_flagged_fraction(detector, test_bags) < 0.12


def test_detector_omits_a_feature_of_a_single_bag():
    bags = make_gaussian_bags(30, 3)
    bags.X[4:, 0] = 0
    assert fit_detector(bags).mean[0] == 0


def test_untuned_fit_sets_the_threshold_for_new_patients():
    patients = np.arange(1200) // 4
    rng = np.random.default_rng(0)
    bags = rng.normal(size=(300, 1, 32))[patients] + 0.5 * rng.normal(size=(1200, 3, 32))
    model = MILClassifier(pooling="mean").fit(bags[:200], patients[:200] % 2, groups=patients[:200])
    distances = model.unfamiliar_distance(bags[200:])
    assert_array_equal(model.unfamiliar(bags[200:]), distances > 1)
    assert np.mean(distances > 1) < 0.15
