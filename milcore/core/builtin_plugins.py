"""Top-k and log-mean-exp pooling, and the plugin with the built-in losses and poolings."""

import re
from itertools import pairwise
from numbers import Integral, Real
from types import ModuleType

import numpy as np

from milcore.core.hookspecs import hookimpl
from milcore.core.losses import HINGE, LINEAR, LOGISTIC, SQUARED_HINGE, CvxpyExpression, Loss
from milcore.core.poolings import MAX, MEAN, SOFTMAX, Pooling, PoolingFamily
from milcore.linalg import FloatArray, IntArray, rank_within_segments, spread, sum_segments
from milcore.utils import InputError

_NUMBER_PATTERN = r"(\d+\.?\d*(?:e[-+]?\d+)?)"


class TopK(Pooling):
    """The mean of the k largest values of a segment, or of all values if it has fewer.

    Args:
        k: A count, as in "top3", or a fraction of the segment, as in "top5%", which is rounded up.
    """

    keeps_single = True
    commutes = True
    quadratic = True

    def __init__(self, k: float) -> None:
        is_count = isinstance(k, Integral) and int(k) >= 1
        is_fraction = isinstance(k, Real) and 0 < float(k) <= 1
        if isinstance(k, bool) or not (is_count or is_fraction):
            raise InputError(
                f"top-k pooling requires an integer k >= 1 or a fraction k in (0, 1], not {k!r}"
            )
        # A fraction is rounded so that parsing the name returns an equal pooling.
        self.k = int(k) if is_count else float(f"{k:.12g}")
        super().__init__(f"top{k}" if is_count else f"top{100 * self.k:.12g}%")

    @staticmethod
    def parse(name: str) -> "TopK | None":
        """Return the pooling for a `name` such as "top3" or "top5%", or None."""
        if match := re.fullmatch(f"top{_NUMBER_PATTERN}%", name):
            return TopK(float(match[1]) / 100)
        if match := re.fullmatch(r"top(\d+)", name):
            return TopK(int(match[1]))
        return None

    def compute_counts(self, sizes: IntArray) -> IntArray:
        """Return the number of values that are averaged in segments of these `sizes`."""
        if isinstance(self.k, int):
            return np.minimum(sizes, self.k)
        # The factor cancels rounding error: 0.07 * 100 is slightly more than 7.
        return np.asarray(np.ceil(self.k * sizes * (1 - 1e-12)), dtype=int)

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        return sum_segments(values * self.shares(values, offsets), offsets)

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        counts = spread(self.compute_counts(np.diff(offsets)), offsets)
        return np.asarray((rank_within_segments(values, offsets) < counts) / counts)

    def lipschitz(self, sizes: IntArray) -> FloatArray:
        return np.asarray(self.compute_counts(sizes) ** -0.5)

    def tangent(self, weights: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        # A subgradient sums to 1 and has no entry above 1 / k. Any deficit of the sum is
        # distributed in proportion to each entry's slack below that bound.
        def broadcast_sums(values: FloatArray) -> FloatArray:
            return spread(sum_segments(values, offsets), offsets)

        upper_bounds = spread(1 / self.compute_counts(np.diff(offsets)), offsets)
        weights = np.clip(weights, 0, upper_bounds)
        weights /= np.maximum(broadcast_sums(weights), 1)
        slack = upper_bounds - weights
        fractions = (1 - broadcast_sums(weights)) / np.maximum(broadcast_sums(slack), 1e-300)
        return weights + np.clip(fractions, 0, 1) * slack, np.zeros(len(offsets) - 1)

    def conic(self, cp: ModuleType, v: CvxpyExpression, offsets: IntArray) -> CvxpyExpression:
        counts = self.compute_counts(np.diff(offsets)).tolist()
        means = []
        for (start, end), count in zip(pairwise(offsets), counts, strict=True):
            segment = v[start:end]
            # CVXPY 1.6 cannot evaluate sum_largest over all values.
            total = cp.sum_largest(segment, count) if count < end - start else cp.sum(segment)
            means.append(total / count)
        return cp.hstack(means)


class LogMeanExp(Pooling):
    """log(mean exp(r v)) / r. Unlike softmax pooling, it does not grow with the segment size.

    Args:
        sharpness: r, as in "logmeanexp4". It interpolates between the mean (near 0) and the max.
    """

    smooth = True
    keeps_single = True
    commutes = True

    def __init__(self, sharpness: float = 1.0) -> None:
        if not (isinstance(sharpness, Real) and 0 < float(sharpness) < np.inf):
            raise InputError(f"sharpness must be a positive number, not {sharpness!r}")
        # Rounded so that parsing the name returns an equal pooling.
        self.sharpness: float = float(f"{sharpness:.12g}")
        super().__init__("logmeanexp" if sharpness == 1 else f"logmeanexp{sharpness:.12g}")

    @staticmethod
    def parse(name: str) -> "LogMeanExp | None":
        """Return the pooling for a `name` such as "logmeanexp4", or None."""
        match = re.fullmatch(f"logmeanexp{_NUMBER_PATTERN}", name)
        return LogMeanExp(float(match[1])) if match else None

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        log_sums = SOFTMAX.pool(self.sharpness * values, offsets)
        return np.asarray((log_sums - np.log(np.diff(offsets))) / self.sharpness)

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        log_sums = None if pooled is None else self.sharpness * pooled + np.log(np.diff(offsets))
        return SOFTMAX.shares(self.sharpness * values, offsets, log_sums)

    def lipschitz(self, sizes: IntArray) -> FloatArray:
        return np.ones(len(sizes))

    def curvature(self, values: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        gradient = self.shares(values, offsets)
        return self.sharpness * gradient, np.sqrt(self.sharpness) * gradient

    def tangent(self, weights: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        weights, entropy = SOFTMAX.tangent(weights, offsets)
        return weights, (entropy - np.log(np.diff(offsets))) / self.sharpness

    def conic(self, cp: ModuleType, v: CvxpyExpression, offsets: IntArray) -> CvxpyExpression:
        log_sums = SOFTMAX.conic(cp, self.sharpness * v, offsets)
        return (log_sums - np.log(np.diff(offsets))) / self.sharpness


LOGMEANEXP: Pooling = LogMeanExp()


@hookimpl
def register_losses() -> list[Loss]:
    return [HINGE, SQUARED_HINGE, LOGISTIC, LINEAR]


@hookimpl
def register_poolings() -> list[Pooling | PoolingFamily]:
    families = [PoolingFamily("topK", TopK.parse), PoolingFamily("logmeanexpR", LogMeanExp.parse)]
    return [MAX, MEAN, SOFTMAX, LOGMEANEXP, *families]
