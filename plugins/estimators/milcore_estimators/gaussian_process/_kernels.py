"""The exact kernels of the Gaussian process, and the feature maps that approximate them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import ndtri

from milcore.linalg import FloatArray, IntArray, Matrix, to_dense
from milcore.preprocessing.random_features import KernelFeatureMap, encode_ramps
from milcore.preprocessing.scaling import compute_squared_row_norms, compute_total_variance

# Few inputs or few bags need few frequencies. Time and file size are proportional to their count.
FREQUENCIES_PER_INPUT = 32
FREQUENCIES_PER_BAG = 4
MIN_FREQUENCY_COUNT = 512
MAX_FREQUENCY_COUNT = 2048
NARROW_KERNEL_WIDTH = 0.75  # Above it, the random term dominates and gets twice the frequencies.
# The Laplacian kernel's ramps: a budget for all features, and the limits for each one.
RAMP_BUDGET = 4096
MIN_RAMP_COUNT = 4
MAX_RAMP_COUNT = 32
KNOT_STD = 1.4  # The knots are normal quantiles, so they are dense where standardized values are.
KNOT_LIMIT = 3.0  # Standardized features are clipped at this magnitude.
MAX_ORIGIN_ROWS = 1024  # Sufficient to estimate the mean of the ramps.


@dataclass(frozen=True, eq=False)
class Kernel(ABC):
    """A kernel on the (n_bags, n_features) training rows `features`."""

    default_width: ClassVar[float] = 1.0

    features: Matrix
    gamma: float

    @classmethod
    def from_features(cls, features: Matrix, width: float, canonical_order: IntArray) -> Self:
        """Return the kernel whose gamma is `width` divided by the total variance of `features`."""
        return cls(features, width / compute_total_variance(features))

    @abstractmethod
    def compute_block(self, row_indices: IntArray, column_indices: IntArray) -> FloatArray:
        """Return a block of the kernel matrix; shape (n_rows, n_columns)."""

    @abstractmethod
    def make_feature_map(self, indices: IntArray) -> KernelFeatureMap:
        """Return the approximation of the kernel, given all row indices in a random order."""

    def compute_gram(self, indices: IntArray) -> FloatArray:
        """Return the kernel matrix of the rows at `indices`."""
        return self.compute_block(indices, indices)


class LinearKernel(Kernel):
    """gamma <x, y>."""

    def compute_block(self, row_indices: IntArray, column_indices: IntArray) -> FloatArray:
        return self.gamma * to_dense(self.features[row_indices] @ self.features[column_indices].T)

    def make_feature_map(self, indices: IntArray) -> KernelFeatureMap:
        return KernelFeatureMap(0.0, np.zeros(self.features.shape[1]), frequency_count=0)


class RBFKernel(Kernel):
    """exp(-gamma |x - y|^2)."""

    default_width = 0.25

    def compute_block(self, row_indices: IntArray, column_indices: IntArray) -> FloatArray:
        rows = self.features[row_indices]
        columns = self.features[column_indices]
        exponents = to_dense(rows @ (2 * self.gamma * columns).T)
        exponents -= self.gamma * compute_squared_row_norms(columns)
        exponents -= (self.gamma * compute_squared_row_norms(rows))[:, None]
        return np.asarray(np.exp(exponents, out=exponents))

    def make_feature_map(self, indices: IntArray) -> KernelFeatureMap:
        origin = np.ones(len(indices)) @ self.features / len(indices)
        frequency_count = _select_frequency_count(len(origin), len(indices))
        if self.gamma > NARROW_KERNEL_WIDTH / compute_total_variance(self.features):
            frequency_count *= 2
        return KernelFeatureMap(self.gamma, origin, frequency_count)


class LaplacianKernel(Kernel):
    """exp(-gamma |x - y|_1), for standardized features."""

    @classmethod
    def from_features(cls, features: Matrix, width: float, canonical_order: IntArray) -> Self:
        """Return the kernel whose gamma is `width` divided by the mean L1 distance."""
        rows = to_dense(features)
        partners = np.random.default_rng(0).permutation(canonical_order)
        mean_distance = np.abs(rows[canonical_order] - rows[partners]).sum(axis=1).mean()
        return cls(rows, width / float(mean_distance or 1))

    def compute_block(self, row_indices: IntArray, column_indices: IntArray) -> FloatArray:
        distances = cdist(self.features[row_indices], self.features[column_indices], "cityblock")
        return np.asarray(np.exp(-self.gamma * distances))

    def compute_gram(self, indices: IntArray) -> FloatArray:
        # pdist uses the symmetry, which halves the time.
        distances = squareform(pdist(self.features[indices], "cityblock"))
        return np.asarray(np.exp(-self.gamma * distances))

    def make_feature_map(self, indices: IntArray) -> KernelFeatureMap:
        ramp_count = np.clip(RAMP_BUDGET // self.features.shape[1], MIN_RAMP_COUNT, MAX_RAMP_COUNT)
        knots = (KNOT_STD * ndtri(np.linspace(0, 1, ramp_count + 1))).clip(-KNOT_LIMIT, KNOT_LIMIT)
        origin = encode_ramps(self.features[indices[:MAX_ORIGIN_ROWS]], knots).mean(axis=0)
        frequency_count = _select_frequency_count(len(origin), len(indices))
        return KernelFeatureMap(self.gamma, origin, frequency_count, knots)


KERNELS: dict[str, type[Kernel]] = {
    "rbf": RBFKernel,
    "laplacian": LaplacianKernel,
    "linear": LinearKernel,
}


def _select_frequency_count(input_count: int, bag_count: int) -> int:
    """Return a power of two."""
    min_count = min(FREQUENCIES_PER_INPUT * input_count, FREQUENCIES_PER_BAG * bag_count)
    count = 1 << (min_count - 1).bit_length()
    return min(MAX_FREQUENCY_COUNT, max(MIN_FREQUENCY_COUNT, count))
