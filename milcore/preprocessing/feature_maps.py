"""The kinds of feature map. Each is fitted without labels, through a `FeatureMapCache`."""

from dataclasses import dataclass, replace

import numpy as np

from milcore.kernels import compute_nystroem_map
from milcore.linalg import to_dense
from milcore.preprocessing.clustering import average_nearest_rows, compute_mixed_centers
from milcore.preprocessing.decomposition import (
    EIGENVALUE_TOLERANCE,
    approximate_right_singular_vectors,
)
from milcore.preprocessing.feature_map_cache import MAX_FIT_ROWS, FeatureMap, FeatureMapCache
from milcore.preprocessing.feature_transforms import (
    RAW_INPUT,
    AffineTransform,
    BagExtremes,
    BagMean,
    BagMeanAndExtremes,
    ColumnScaling,
    FeatureTransform,
    RBFKernelMap,
    RowNormalization,
)
from milcore.preprocessing.scaling import (
    compute_centering,
    compute_squared_row_norms,
    compute_standardization,
    compute_total_variance,
)
from milcore.preprocessing.subsampling import CLEAN_INPUT

TOTAL_VARIANCE = 64.0  # Common to the maps, so that a value of C is comparable between them.
MAX_Z_SCORE = 3.0  # Without clipping, one rare value would dominate a distance.
LANDMARK_COUNT = 256  # The dimension of a Nystroem map.
MIN_LOG_NORM_STD = 1e-3  # Rows whose log norms vary less are already normalized.


@dataclass(frozen=True)
class InputMap(FeatureMap):
    """The input rows after column selection and artifact clipping."""

    name: str = CLEAN_INPUT

    def fit(self, cache: FeatureMapCache) -> FeatureTransform:
        return cache.training_bags.input_transforms[CLEAN_INPUT]


INPUT_MAP = InputMap()


@dataclass(frozen=True)
class CenteredMap(FeatureMap):
    """`parent`, centered if it is dense, and scaled by one factor to `TOTAL_VARIANCE`."""

    parent: FeatureMap

    def fit(self, cache: FeatureMapCache) -> ColumnScaling:
        center, factors = compute_centering(cache.get_features(self.parent), TOTAL_VARIANCE)
        return ColumnScaling(self.parent.name, center, factors)


@dataclass(frozen=True)
class StandardizedMap(FeatureMap):
    """`parent`, with each column standardized and clipped at `MAX_Z_SCORE`."""

    parent: FeatureMap

    def fit(self, cache: FeatureMapCache) -> ColumnScaling:
        center, factors = compute_standardization(cache.get_features(self.parent))
        return ColumnScaling(self.parent.name, center, factors, MAX_Z_SCORE)


@dataclass(frozen=True)
class PCAMap(FeatureMap):
    """The leading principal components, each divided by its std to the `whitening_power`."""

    component_count: int
    whitening_power: float

    def fit(self, cache: FeatureMapCache) -> AffineTransform:
        mean, variances, axes = cache.principal_axes
        variances = variances[: self.component_count]
        factors = variances ** (-self.whitening_power / 2)
        scale = np.sqrt(TOTAL_VARIANCE / (factors**2 @ variances))
        matrix = axes[:, : self.component_count] * factors * scale
        return AffineTransform(CLEAN_INPUT, matrix, -mean @ matrix)


@dataclass(frozen=True)
class TruncatedSVDMap(FeatureMap):
    """A dense projection of `parent` on at most `component_count` singular vectors."""

    parent: FeatureMap
    component_count: int

    def fit(self, cache: FeatureMapCache) -> AffineTransform:
        features = cache.get_features(self.parent)
        count = min(self.component_count, *features.shape)
        axes = approximate_right_singular_vectors(features, count, cache.seed)
        return AffineTransform(self.parent.name, axes, np.zeros(axes.shape[1]))


@dataclass(frozen=True)
class UnitNormMap(FeatureMap):
    """`parent`, with each row scaled to norm 1."""

    parent: FeatureMap

    def fit(self, cache: FeatureMapCache) -> RowNormalization:
        cache.fit_chain(self.parent)
        return RowNormalization(self.parent.name)


@dataclass(frozen=True)
class DirectionAndNormMap(FeatureMap):
    """Input rows of norm 1, and a log-norm column with as much variance as all the others."""

    def fit(self, cache: FeatureMapCache) -> RowNormalization:
        rows = cache.get_features(INPUT_MAP)
        norms = np.sqrt(compute_squared_row_norms(rows))
        median_norm = float(np.median(norms[norms > 0])) if norms.any() else 1.0
        log_norm_std = float(np.log1p(norms / median_norm).std())
        norm_weight = 0.0
        if log_norm_std > MIN_LOG_NORM_STD:
            directions = RowNormalization(RAW_INPUT)(rows)
            norm_weight = float(np.sqrt(compute_total_variance(directions)) / log_norm_std)
        return RowNormalization(CLEAN_INPUT, median_norm, norm_weight)


@dataclass(frozen=True)
class NystroemMap(FeatureMap):
    """Centered Nystroem features of an RBF kernel on the dense map `parent`.

    Model files store the landmarks, so each is a mean of rows from several groups of bags.

    Attributes:
        width: The kernel's gamma, times the total variance of `parent`.
        is_local: If True, the landmarks are cluster centers and each row's kernel values have norm
            1, so that they act as soft cluster memberships.
    """

    parent: FeatureMap
    width: float
    is_local: bool = False

    def fit(self, cache: FeatureMapCache) -> AffineTransform:
        rows = to_dense(cache.get_features(self.parent))
        sampled_rows = to_dense(cache.sample_rows(rows, LANDMARK_COUNT))
        compute_landmarks = compute_mixed_centers if self.is_local else average_nearest_rows
        landmarks = compute_landmarks(rows, cache.row_groups, sampled_rows)
        gamma = self.width / compute_total_variance(rows)
        kernel = RBFKernelMap(self.parent.name, landmarks, gamma, normalize=self.is_local)
        kernel_name = f"{self.parent.name} at landmarks"
        cache.add_transform(kernel_name, kernel)

        gram = replace(kernel, normalize=False)(landmarks.astype(float))
        projection = compute_nystroem_map(gram, EIGENVALUE_TOLERANCE)
        kernel_values = kernel(cache.sample_rows(rows, MAX_FIT_ROWS // 4))
        features = kernel_values @ projection.astype(rows.dtype)
        scale = np.sqrt(TOTAL_VARIANCE / compute_total_variance(features))
        offset = -scale * features.mean(axis=0, dtype=float)
        return AffineTransform(kernel_name, scale * projection, offset)


@dataclass(frozen=True)
class BagMeanMap(FeatureMap):
    """Each bag's mean of the input rows."""

    def fit(self, cache: FeatureMapCache) -> BagMean:
        cache.set_bag_features(self, cache.training_bags.means)
        return BagMean(CLEAN_INPUT)


@dataclass(frozen=True)
class BagExtremesMap(FeatureMap):
    """Each bag's minima and maxima of the input rows."""

    def fit(self, cache: FeatureMapCache) -> BagExtremes:
        cache.set_bag_features(self, cache.training_bags.extremes)
        return BagExtremes(CLEAN_INPUT)


@dataclass(frozen=True)
class BagMeanAndExtremesMap(FeatureMap):
    """Each bag's means, minima and maxima of the dense input rows."""

    def fit(self, cache: FeatureMapCache) -> BagMeanAndExtremes:
        bags = cache.training_bags
        cache.set_bag_features(self, np.hstack([to_dense(bags.means), to_dense(bags.extremes)]))
        return BagMeanAndExtremes(CLEAN_INPUT)


@dataclass(frozen=True)
class MeanEmbeddingMap(FeatureMap):
    """Each bag's mean of `parent`. For training bags it is estimated on the uniform subsample."""

    parent: FeatureMap

    def fit(self, cache: FeatureMapCache) -> BagMean:
        subsample = cache.training_bags.uniform_subsample
        features = cache.transform_subsample(self.parent, subsample)
        cache.set_bag_features(self, subsample.averaging @ features)
        return BagMean(self.parent.name)
