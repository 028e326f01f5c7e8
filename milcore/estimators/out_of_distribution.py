"""Detection of out-of-distribution bags, from a Gaussian model of the training bag means."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from milcore.estimators.validation import LARGE_BAG_SIZE
from milcore.linalg import (
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    Points,
    compute_bag_sums,
    gather,
    is_sparse,
    make_mean_weights,
    offsets_of,
    stack_rows,
    to_dense,
)
from milcore.linalg.points import MAX_GATHER_FRACTION
from milcore.persistence import stored_as
from milcore.persistence.validation import is_finite_array, is_number

FALSE_POSITIVE_RATE = 0.06  # The fraction of new in-distribution bags that are flagged.
MIN_BAG_COUNT = 5  # A model of fewer bags is uninformative, and nearly reveals their means.
_MAX_BAG_COUNT = 1000  # More bags barely change the model.
_HASH_DIMENSION = 200  # Wider data is hashed to this many columns, which limits the size to 80 kB.
# Up to this width, features are standardized before hashing. Wider data, such as word counts, has
# one unit, and its bag means may not fit in memory.
_MAX_STANDARDIZED_DIMENSION = 4096
_MIN_SUPPORT_COUNT = 3  # The moments of a feature that varies in fewer bags reveal their values.
_ARTIFACT_VALUE_DISTANCE = 10.0  # From the median, in multiples of a feature's 10% to 90% range.
_ARTIFACT_BAG_RATIO = 10.0  # Of a bag's squared norm to the 90th percentile of those norms.
# The sample of instances that estimates the variance within bags.
_NOISE_SAMPLE_BAG_COUNT = 64
_NOISE_SAMPLE_BAG_SIZE = 6
_MIN_SHRINKAGE = 0.01  # Keeps the covariance invertible if features are collinear.
_ROUNDING_TOLERANCE = 1e-6  # A smaller relative standard deviation is rounding error.
_FLOAT64_ROUNDING_TOLERANCE = 1e-12  # The same, for instances in double precision.
# 2**64 divided by the golden ratio. Model files depend on this value.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@stored_as("Familiarity")
@dataclass(frozen=True, eq=False)
class OutOfDistributionDetector:
    """A Gaussian model of the standardized, hashed bag means. It stores no ids and no instances.

    Attributes:
        mean: The mean of the bag means, shape (k,), where k = min(n_features, 200).
        scale: Their standard deviation, shape (k,).
        cholesky_factor: The lower triangle of the Cholesky factor of their covariance, in row-major
            order; shape (k * (k + 1) / 2,).
        threshold: The squared Mahalanobis distance above which a bag is flagged.
        feature_scale: The divisor of each feature before hashing, shape (n_features,), or None.
        reference_size: The geometric mean of the training bag sizes.
        noise_ratio: The mean of a bag with n < `reference_size` instances is noisier, so its
            squared distance is divided by 1 + noise_ratio * (1 / n - 1 / reference_size).
    """

    mean: FloatArray
    scale: FloatArray
    cholesky_factor: FloatArray
    threshold: float
    feature_scale: FloatArray | None = None
    reference_size: float = 1.0
    noise_ratio: float = 0.0

    @classmethod
    def from_bags(
        cls, points: Points, offsets: IntArray, bag_indices: IntArray
    ) -> "OutOfDistributionDetector | None":
        """Fit a detector to the bags `bag_indices`. Return None if too few are distinct."""
        bag_indices = subsample_evenly(bag_indices, _MAX_BAG_COUNT)
        raw_means = _compute_bag_means(points, offsets, bag_indices)
        # A duplicate would remain when its bag is left out, and make the threshold too low.
        kept_indices = _find_distinct_rows(raw_means)
        if len(kept_indices) < MIN_BAG_COUNT:
            return None
        kept_indices = kept_indices[~_find_artifact_rows(raw_means[kept_indices])]
        bag_indices = bag_indices[kept_indices]
        raw_means = raw_means[kept_indices]
        bag_means = _replace_isolated_values(raw_means)
        is_double = points.get_rows(np.arange(1)).dtype == np.float64
        tolerance = _FLOAT64_ROUNDING_TOLERANCE if is_double else _ROUNDING_TOLERANCE
        feature_scale = _compute_feature_scale(bag_means, tolerance)
        raw_means = to_dense(_hash_features(raw_means, feature_scale))
        bag_means = to_dense(_hash_features(bag_means, feature_scale))

        mean = bag_means.mean(axis=0)
        variance = bag_means.var(axis=0)
        noise_variance = (tolerance * np.abs(bag_means).max(axis=0)) ** 2
        is_varying = variance > noise_variance
        n_bags = len(bag_means)
        if n_bags < MIN_BAG_COUNT or not is_varying.any():
            return None
        median_variance = np.median(variance[is_varying])
        scale = np.sqrt(np.where(is_varying, variance, median_variance))
        centered = bag_means - mean
        standardized = centered / scale
        covariance, shrinkage = _compute_ledoit_wolf(standardized)
        cholesky_factor = np.linalg.cholesky(covariance)

        # Leave-one-out (LOO): standardize each bag with the mean and variance of the others.
        loo_variance = (n_bags * variance - n_bags / (n_bags - 1) * centered**2) / (n_bags - 1)
        min_variance = np.maximum(noise_variance, _ROUNDING_TOLERANCE * variance)
        loo_variance = np.where(loo_variance > min_variance, loo_variance, median_variance)
        loo_centered = raw_means - mean + centered / (n_bags - 1)
        loo_standardized = loo_centered / np.sqrt(loo_variance)
        distances = _compute_loo_distances(
            loo_standardized, standardized, cholesky_factor, shrinkage
        )
        lower_triangle = cholesky_factor[np.tri(len(mean), dtype=bool)].astype(np.float32)
        detector = cls(mean, scale, lower_triangle, np.inf, feature_scale)
        detector = detector._fit_size_correction(points, offsets, bag_indices, distances)
        distances /= detector._compute_size_factors(np.diff(offsets)[bag_indices])
        threshold = np.quantile(distances, 1 - FALSE_POSITIVE_RATE, method="weibull")
        # Unless rounded, the quantile may be the distance of one training bag.
        return replace(detector, threshold=float(f"{threshold:.3g}"))

    def _fit_size_correction(
        self, points: Points, offsets: IntArray, bag_indices: IntArray, distances: FloatArray
    ) -> "OutOfDistributionDetector":
        """Return the detector with `reference_size` and `noise_ratio`.

        A bag of n instances has the expected squared distance a + b / n, where b is the variance
        of whitened instances within a bag. `distances` are those of the bags `bag_indices`.
        """
        sizes = np.diff(offsets)[bag_indices]
        if sizes.max() == 1:
            return self
        # `get_rows` requires increasing indices.
        sampled_bags = np.sort(subsample_evenly(bag_indices[sizes > 1], _NOISE_SAMPLE_BAG_COUNT))
        bag_rows = [
            subsample_evenly(np.arange(offsets[index], offsets[index + 1]), _NOISE_SAMPLE_BAG_SIZE)
            for index in sampled_bags
        ]
        rows = _hash_features(points.get_rows(np.concatenate(bag_rows)), self.feature_scale)
        sample_offsets = offsets_of([len(indices) for indices in bag_rows])
        whitened_bags = np.split(self._whiten(to_dense(rows)), sample_offsets[1:-1])
        instance_variance = _compute_winsorized_mean(
            np.array([bag.var(axis=0, ddof=1).sum() for bag in whitened_bags])
        )
        if instance_variance == 0:
            return self
        noise_variance = instance_variance * np.mean(1 / sizes)
        bag_variance = max(0.0, _compute_winsorized_mean(distances) - noise_variance)
        reference_size = float(np.exp(np.log(sizes).mean()))
        noise_ratio = instance_variance / (bag_variance + instance_variance / reference_size)
        return replace(self, reference_size=reference_size, noise_ratio=float(noise_ratio))

    def compute_distances(self, points: Points, offsets: IntArray) -> FloatArray:
        """Return the squared Mahalanobis distance of each bag, corrected for its size."""
        compute_means = partial(_compute_hashed_means, self.feature_scale)
        if _has_cached_means(points, offsets):
            bag_means = _hash_features(points.compute_bag_means(offsets), self.feature_scale)
        else:
            bag_means = np.concatenate(points.map_bag_chunks(compute_means, offsets))
        distances = (self._whiten(to_dense(bag_means)) ** 2).sum(axis=1)
        return np.asarray(distances / self._compute_size_factors(np.diff(offsets)))

    def _compute_size_factors(self, sizes: IntArray) -> FloatArray:
        return np.asarray(1 + self.noise_ratio * np.maximum(1 / sizes - 1 / self.reference_size, 0))

    def _whiten(self, hashed_rows: FloatArray) -> FloatArray:
        dimension = len(self.mean)
        factor = np.zeros((dimension, dimension))
        factor[np.tri(dimension, dtype=bool)] = self.cholesky_factor
        standardized = (hashed_rows - self.mean) / self.scale
        return np.asarray(np.linalg.solve(factor, standardized.T).T)

    def is_valid_state(self, n_features: int) -> bool:
        """Return True if the fields loaded from a model file are valid for `n_features`."""
        dimension = min(n_features, _HASH_DIMENSION)
        if not (
            is_finite_array(self.mean, dimension)
            and is_finite_array(self.scale, dimension)
            and all(map(is_number, (self.threshold, self.reference_size, self.noise_ratio)))
            and is_finite_array(self.cholesky_factor, dimension * (dimension + 1) // 2)
        ):
            return False
        if self.feature_scale is not None and not (
            is_finite_array(self.feature_scale, n_features) and np.all(self.feature_scale > 0)
        ):
            return False
        if self.reference_size <= 0 or self.noise_ratio < 0:
            return False
        diagonal = self.cholesky_factor[np.arange(1, dimension + 1).cumsum() - 1]
        return bool(self.threshold > 0 and np.all(self.scale > 0) and np.all(diagonal > 0))


def subsample_evenly(values: IntArray, max_count: int) -> IntArray:
    """Return at most `max_count` evenly spaced elements of `values`."""
    if len(values) <= max_count:
        return values
    indices = np.linspace(0, len(values) - 1, max_count).astype(int)
    return np.asarray(values[indices])


def _find_distinct_rows(rows: FloatArray) -> IntArray:
    """Return the indices of distinct rows, identified and ordered by a fixed projection."""
    projections = (rows * np.cos(np.arange(rows.shape[1]))).sum(axis=1)
    return np.unique(projections, return_index=True)[1]


def _compute_robust_deviations(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the column medians, and the deviations from them in units of the 10% to 90% range.

    A column whose range is 0 has no deviations.
    """
    sorted_rows = np.sort(rows, axis=0)
    tail_count = max(1, len(rows) // 10)
    ranges = sorted_rows[-1 - tail_count] - sorted_rows[tail_count]
    medians = sorted_rows[len(rows) // 2]
    return medians, np.abs(rows - medians) / np.where(ranges > 0, ranges, np.inf)


def _find_artifact_rows(rows: FloatArray) -> BoolArray:
    """Return the mask of rows so far from the others that they would dominate the covariance."""
    squared_norms = (_compute_robust_deviations(rows)[1] ** 2).sum(axis=1)
    typical_norm = np.quantile(squared_norms, 0.9, method="lower")
    return np.asarray(squared_norms > _ARTIFACT_BAG_RATIO * typical_norm)


def _replace_isolated_values(rows: FloatArray) -> FloatArray:
    """Replace by the column's median each artifact, and the values of nearly constant columns."""
    medians, deviations = _compute_robust_deviations(rows)
    is_rare = np.count_nonzero(rows != medians, axis=0) < _MIN_SUPPORT_COUNT
    return np.where(is_rare | (deviations > _ARTIFACT_VALUE_DISTANCE), medians, rows)


def _compute_feature_scale(bag_means: FloatArray, tolerance: float) -> FloatArray | None:
    """Return the standard deviations of columns that will be hashed; None if none will be."""
    if bag_means.shape[1] <= _HASH_DIMENSION:
        return None
    stds = bag_means.std(axis=0)
    is_varying = stds > tolerance * np.abs(bag_means).max(axis=0)
    if not is_varying.any():
        return None
    return np.asarray(np.where(is_varying, stds, np.median(stds[is_varying])))


def _compute_winsorized_mean(values: FloatArray) -> float:
    return float(np.minimum(values, np.quantile(values, 0.95, method="lower")).mean())


def _compute_loo_distances(
    loo_rows: FloatArray, rows: FloatArray, cholesky_factor: FloatArray, shrinkage: float
) -> FloatArray:
    """Return the squared distance of each `loo_rows[i]` under the covariance without `rows[i]`.

    Removing a row is a rank-one update, so the inverse follows from the Sherman-Morrison formula.
    """
    # Solve with NumPy: SciPy's BLAS has a separate thread pool, which would compete with the fit.
    whitened = np.linalg.solve(cholesky_factor, np.vstack([loo_rows, rows]).T)
    whitened_loo_rows, whitened_rows = np.hsplit(whitened, 2)
    row_weight = (1 - shrinkage) / (len(rows) - 1)
    denominator = np.maximum(1 - row_weight * (whitened_rows**2).sum(axis=0), _ROUNDING_TOLERANCE)
    correction = row_weight * (whitened_loo_rows * whitened_rows).sum(axis=0) ** 2 / denominator
    return np.asarray((whitened_loo_rows**2).sum(axis=0) + correction)


def _compute_ledoit_wolf(centered_rows: FloatArray) -> tuple[FloatArray, float]:
    """Return the shrunk covariance of Ledoit and Wolf (2004), and its shrinkage intensity."""
    n_rows, dimension = centered_rows.shape
    covariance = centered_rows.T @ centered_rows / n_rows
    mean_variance = np.trace(covariance) / dimension
    squared_norm = np.vdot(covariance, covariance)
    sampling_error = (np.mean((centered_rows**2).sum(axis=1) ** 2) - squared_norm) / n_rows
    dispersion = squared_norm - dimension * mean_variance**2  # ||covariance - mean_variance * I||²
    shrinkage = 1.0
    if dispersion > max(sampling_error, 0):
        shrinkage = max(_MIN_SHRINKAGE, sampling_error / dispersion)
    shrunk = (1 - shrinkage) * covariance + shrinkage * mean_variance * np.eye(dimension)
    return shrunk, float(shrinkage)


def _has_cached_means(points: Points, offsets: IntArray) -> bool:
    """Return True if `make_finite_points` has cached the bag means, so that they cost no pass."""
    has_large_bags = offsets[-1] >= LARGE_BAG_SIZE * (len(offsets) - 1)
    return bool(has_large_bags and points.values_per_row == points.shape[1])


def _compute_bag_means(points: Points, offsets: IntArray, bag_indices: IntArray) -> FloatArray:
    """Return the means of the bags `bag_indices`; hashed if they are too wide to standardize."""
    is_wide = points.shape[1] > _MAX_STANDARDIZED_DIMENSION
    if _has_cached_means(points, offsets):
        bag_means = points.compute_bag_means(offsets)[bag_indices]
        return to_dense(_hash_features(bag_means, None) if is_wide else bag_means).astype(float)
    n_bags = len(offsets) - 1
    if offsets[-1] < LARGE_BAG_SIZE * n_bags and len(bag_indices) < MAX_GATHER_FRACTION * n_bags:
        rows, offsets = gather(offsets, bag_indices)
        points = points.take(rows)
        bag_indices = np.arange(len(bag_indices))
    compute_means = partial(_compute_hashed_means, None) if is_wide else _compute_chunk_means
    bag_means = stack_rows(points.map_bag_chunks(compute_means, offsets))[bag_indices]
    return to_dense(bag_means).astype(float)


def _compute_chunk_means(rows: Matrix, offsets: IntArray) -> Matrix:
    return compute_bag_sums(make_mean_weights(offsets), rows, offsets)


def _compute_hashed_means(
    feature_scale: FloatArray | None, rows: Matrix, offsets: IntArray
) -> FloatArray:
    if is_sparse(rows):  # Hash first: a sparse product allocates an array of length n_features.
        return to_dense(_compute_chunk_means(_hash_features(rows, feature_scale), offsets))
    return to_dense(_hash_features(_compute_chunk_means(rows, offsets), feature_scale))


def _hash_features(rows: Matrix, feature_scale: FloatArray | None) -> Matrix:
    """Divide by `feature_scale`, and apply signed hashing, which nearly preserves distances.

    Rows with at most `_HASH_DIMENSION` columns are returned unchanged.
    """
    n_rows, n_features = rows.shape
    if n_features <= _HASH_DIMENSION:
        return rows
    columns = rows.indices if is_sparse(rows) else np.arange(n_features)
    hashes = (columns.astype(np.uint64) + np.uint64(1)) * _HASH_MULTIPLIER
    hashes = (hashes ^ (hashes >> np.uint64(32))) * _HASH_MULTIPLIER
    signs = np.where(hashes >> np.uint64(63), 1.0, -1.0)
    if feature_scale is not None:
        signs /= feature_scale[columns]
    buckets = columns % _HASH_DIMENSION
    hashed: Matrix
    if is_sparse(rows):
        hashed = sparse.csr_array(
            (signs * rows.data, buckets, rows.indptr.copy()), (n_rows, _HASH_DIMENSION)
        )
    else:
        hashed = rows @ sparse.csr_array(
            (signs, buckets, np.arange(n_features + 1)), (n_features, _HASH_DIMENSION)
        )
    return hashed
