"""Kernel values against a set of support vectors, and Nyström features."""

from collections.abc import Callable
from typing import Any

import numpy as np

from milcore.data.matrices import LazyRows, is_dask, make_points
from milcore.linalg import FloatArray, IntArray, Kernel, Matrix, Points
from milcore.utils import Option, TooLargeError

MAX_FEATURE_BYTES = 8e9  # Nyström features of data that is not on Dask are held in memory.
MAX_LANDMARK_COUNT = 10_000  # The eigendecomposition takes cubic time and is not interruptible.
_KERNEL_CHUNK_VALUES = 2**20  # Bounds the temporary kernel matrix.


class _LazyKernelMatrix(LazyRows):
    """The matrix `kernel(X, support_vectors)`, whose rows are computed when they are indexed."""

    dtype = np.dtype(np.float64)

    def __init__(self, X: Matrix, support_vectors: Matrix, kernel: Kernel) -> None:
        self.X = X
        self.support_vectors = support_vectors
        self.kernel = kernel
        self.shape = (X.shape[0], support_vectors.shape[0])

    def __getitem__(self, rows: slice | IntArray) -> FloatArray:
        return self.kernel(self.X[rows], self.support_vectors)


def make_kernel_rows(X: Matrix, support_vectors: Matrix, kernel: Kernel) -> Points:
    """Return `kernel(X, support_vectors)` as lazy points of shape (n_rows, n_support_vectors)."""
    if is_dask(X):
        return _map_dask_rows(
            X, lambda rows: kernel(rows, support_vectors), support_vectors.shape[0]
        )
    return make_points(_LazyKernelMatrix(X, support_vectors, kernel))


def compute_nystroem_map(gram: FloatArray, relative_tolerance: float = 1e-10) -> FloatArray:
    """Return the matrix that maps kernel values at the landmarks to Nyström features.

    Args:
        gram: The Gram matrix of the landmarks, of shape (n_landmarks, n_landmarks).
        relative_tolerance: Eigenvalues below this fraction of the largest are dropped.

    Returns:
        An array of shape (n_landmarks, n_components).
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(float, copy=False))
    keep_mask = eigenvalues >= relative_tolerance * eigenvalues[-1]
    scales = np.sqrt(np.maximum(eigenvalues[keep_mask], 1e-300))
    return np.asarray(eigenvectors[:, keep_mask] / scales)


def compute_nystroem_features(
    X: Matrix, kernel: Kernel, landmark_count: int, seed: int, candidate_indices: IntArray
) -> tuple[Points, Matrix, FloatArray]:
    """Approximate the feature map of `kernel`, with landmarks sampled from `X[candidate_indices]`.

    Returns:
        features: Points of shape (n_rows, n_components).
        landmarks: A matrix of shape (n_landmarks, n_features).
        whitening: An array of shape (n_components, n_landmarks). Multiplying feature weights by
            it gives the coefficients of the landmarks.
    """
    row_count = X.shape[0]
    landmark_count = min(landmark_count, len(candidate_indices))
    dtype = np.dtype(np.float32 if X.dtype == np.float32 else np.float64)
    _check_nystroem_size(X, landmark_count, dtype.itemsize)
    landmark_indices = np.random.default_rng(seed).permutation(candidate_indices)[:landmark_count]
    landmarks = make_points(X).get_rows(np.sort(landmark_indices))
    whitening = compute_nystroem_map(kernel(landmarks, landmarks)).T

    def transform_rows(rows: Matrix) -> FloatArray:
        return kernel(rows, landmarks) @ whitening.T

    if is_dask(X):
        return _map_dask_rows(X, transform_rows, len(whitening)), landmarks, whitening
    features = np.empty((row_count, len(whitening)), dtype)
    chunk_size = max(1, _KERNEL_CHUNK_VALUES // landmark_count)
    for start in range(0, row_count, chunk_size):
        features[start : start + chunk_size] = transform_rows(X[start : start + chunk_size])
    return make_points(features), landmarks, whitening


def _check_nystroem_size(X: Matrix, landmark_count: int, bytes_per_value: int) -> None:
    if landmark_count > MAX_LANDMARK_COUNT:
        raise TooLargeError(
            f"{landmark_count:,} Nyström features need the eigendecomposition of a "
            f"{landmark_count:,} x {landmark_count:,} Gram matrix; lower ",
            Option("n_components"),
            f" to {MAX_LANDMARK_COUNT:,} or less",
        )
    byte_count = X.shape[0] * landmark_count * bytes_per_value
    if byte_count > MAX_FEATURE_BYTES and not is_dask(X):
        raise TooLargeError(
            f"{X.shape[0]:,} rows of {landmark_count:,} Nyström features need "
            f"{byte_count / 1e9:.0f} GB; lower ",
            Option("n_components"),
        )


def _map_dask_rows(X: Any, function: Callable[[Matrix], FloatArray], column_count: int) -> Points:
    """Apply `function` lazily to chunks of complete rows of the Dask array `X`."""
    X = X.rechunk({1: -1})
    chunks = (X.chunks[0], (column_count,))
    return make_points(X.map_blocks(function, chunks=chunks, meta=np.empty((0, 0))))
