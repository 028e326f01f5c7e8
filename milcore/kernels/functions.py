"""Kernel functions and their parameters."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from sklearn.utils.extmath import safe_sparse_dot

from milcore.core import get_registered
from milcore.kernels.rbf import MAX_TEMPORARY_VALUES, compute_rbf_kernel
from milcore.linalg import FloatArray, Kernel, Matrix, Points, to_dense
from milcore.utils import InputError, PluginError

# A large operand is converted to float64 this many rows at a time, to bound the copy.
_CAST_CHUNK_ROWS = 4096
# Below this ratio of variance to mean square, float32 sums lose too many digits to cancellation.
_MIN_RELATIVE_VARIANCE = 1e-3
# Below this ratio of variance to mean square, the variance is only float64 rounding error.
_NEGLIGIBLE_RELATIVE_VARIANCE = 1e-28
# Enough rows to expose an indefinite function, at a negligible cost.
_DEFINITENESS_CHECK_ROWS = 64
# A negative eigenvalue within this fraction of the largest one counts as rounding error.
_EIGENVALUE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class KernelFunction:
    """A kernel, parameterized as in scikit-learn's `SVC` and evaluated in float64.

    Attributes:
        kernel: "rbf", "poly", the name of a plugin's kernel, or a callable.
    """

    kernel: str | Kernel
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    def __call__(self, A: Matrix, B: Matrix) -> FloatArray:
        """Return the kernel matrix of shape (A.shape[0], B.shape[0])."""
        if B.dtype != np.float64 and B.shape[0] > _CAST_CHUNK_ROWS:
            starts = range(0, B.shape[0], _CAST_CHUNK_ROWS)
            return np.hstack([self(A, B[start : start + _CAST_CHUNK_ROWS]) for start in starts])
        A = A.astype(np.float64, copy=False)
        B = B.astype(np.float64, copy=False)
        # The built-in kernels work in place; scikit-learn's validate and copy their input.
        if self.kernel == "rbf":
            return compute_rbf_kernel(A, B, self.gamma)
        if self.kernel == "poly":
            return self._compute_polynomial_kernel(A, B)
        return self._compute_custom_kernel(A, B)

    def _compute_polynomial_kernel(self, A: Matrix, B: Matrix) -> FloatArray:
        base = safe_sparse_dot(self.gamma * A, B.T, dense_output=True)
        base += self.coef0
        K = base.copy()
        try:
            with np.errstate(over="raise"):
                # Repeated multiplication is many times faster than `**`, which calls `pow`.
                for _ in range(self.degree - 1):
                    K *= base
        except FloatingPointError:
            raise InputError(
                f"the 'poly' kernel overflows with gamma={self.gamma:g} and degree={self.degree}; "
                "standardize the features, or lower gamma or degree"
            ) from None
        return np.asarray(K)

    def _compute_custom_kernel(self, A: Matrix, B: Matrix) -> FloatArray:
        if callable(self.kernel):
            function = self.kernel
        elif self.kernel in get_registered("kernels"):
            function = get_registered("kernels")[self.kernel]
        else:
            raise PluginError(f"no kernel {self.kernel!r} is installed")
        K = np.asarray(to_dense(function(A, B)), dtype=np.float64)
        if K.shape != (A.shape[0], B.shape[0]) or not np.isfinite(K).all():
            raise InputError(
                f"a kernel must map arrays of {A.shape[0]} and {B.shape[0]} rows to a finite "
                f"matrix of that shape, but it returned one of shape {K.shape}"
            )
        return K


def check_positive_semidefinite(kernel: Kernel, points: Points) -> None:
    """Raise `InputError` if the Gram matrix of the first rows has a negative eigenvalue."""
    row_count = min(_DEFINITENESS_CHECK_ROWS, points.shape[0])
    rows = points.get_rows(np.arange(row_count))
    eigenvalues = np.linalg.eigvalsh(kernel(rows, rows))
    if eigenvalues[0] < -_EIGENVALUE_TOLERANCE * eigenvalues[-1]:
        raise InputError(
            "the kernel function is not positive semi-definite: it has the eigenvalue "
            f"{eigenvalues[0]:.3g} on the first {row_count} rows, so the objective has no minimum"
        )


def resolve_gamma(gamma: object, points: Points) -> float:
    """Return the numeric value of the parameter `gamma`.

    "auto" is 1 / n_features. "scale" and None are 1 / (n_features * variance of all values).
    """
    feature_count = points.shape[1]
    if isinstance(gamma, Real) and 0 < float(gamma) < np.inf:
        return float(gamma)
    if gamma == "auto":
        return 1 / feature_count
    if gamma not in ("scale", None):
        raise InputError(f"gamma must be 'scale', 'auto' or a positive number, not {gamma!r}")
    variance = _compute_variance(points)
    return 1 / (feature_count * variance) if variance > 0 else 1.0


def _compute_variance(points: Points) -> float:
    """Return the variance of all values, or 0 if they differ only by rounding error."""
    row_count, feature_count = points.shape
    mean_square = points.compute_squared_row_norms().mean() / feature_count
    mean = points.compute_inner_products(np.ones((1, feature_count))).mean() / feature_count
    variance = mean_square - mean**2
    if variance >= _MIN_RELATIVE_VARIANCE * mean_square:
        return float(variance)

    # The one-pass formula is inexact here, so make a second pass over centered values.
    deviation_sum = 0.0
    squared_deviation_sum = 0.0
    chunk_count = min(row_count, 1 + row_count * feature_count // MAX_TEMPORARY_VALUES)
    for row_indices in np.array_split(np.arange(row_count), chunk_count):
        deviations = to_dense(points.get_rows(row_indices)) - np.float64(mean)
        deviation_sum += float(deviations.mean(axis=1).sum())
        squared_deviation_sum += float(np.vdot(deviations, deviations)) / feature_count
    variance = squared_deviation_sum / row_count - (deviation_sum / row_count) ** 2
    return float(variance) if variance > _NEGLIGIBLE_RELATIVE_VARIANCE * mean_square else 0.0
