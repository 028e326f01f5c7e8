"""Kernel regression without landmarks. Model files store it, so its behavior must never change.

With u = sqrt(2 gamma) (x - origin) and g(u) = exp(-|u|^2 / 2), the RBF kernel is

    k(u, v) = g(u) g(v) (1 + <u, v>) + r(u, v).

The first-order term has the explicit features g(u) and g(u) u. The remainder r is approximated by
structured orthogonal random features (Yu et al. 2016), from which their own first-order term is
subtracted. The approximation error is then proportional to r, which is small for a wide kernel.
"""

import hashlib
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import hadamard

from milcore.linalg import FloatArray, Matrix, SparseMatrix, is_sparse, to_dense
from milcore.persistence import stored_as
from milcore.persistence.validation import check_attribute
from milcore.preprocessing.clustering import find_nearest_centers
from milcore.preprocessing.feature_transforms import FeatureTransform
from milcore.preprocessing.scaling import compute_squared_row_norms

ROTATION_COUNT = 3  # After three rounds, the frequencies are close to Gaussian.
HADAMARD_BLOCK_SIZE = 32  # A Hadamard transform is two products with matrices of about this size.
CHUNK_ROWS = 64  # The features of a chunk stay in the CPU cache.


class KernelFeatures(NamedTuple):
    """The features of some rows under a `KernelFeatureMap`.

    Attributes:
        envelope: Shape (n_rows,). The values g(u).
        inputs: Shape (n_rows, n_inputs). The rows or their ramp encoding, without centering.
        random_features: Shape (n_rows, 2 * frequency_count), in float32.
    """

    envelope: FloatArray
    inputs: Matrix
    random_features: FloatArray


@stored_as("KernelFeatureMap")
@dataclass(frozen=True, eq=False)
class KernelFeatureMap:
    """Explicit features of the kernel exp(-gamma |x - y|^2). It stores no training row.

    Attributes:
        gamma: If 0, the envelope is 1, so that a model of the features is linear.
        origin: Shape (n_inputs,). The mean of the training inputs.
        frequency_count: 0, or a power of two that is at least `HADAMARD_BLOCK_SIZE`.
        knots: Shape (n_knots,), or None. If given, the kernel applies to `encode_ramps(x, knots)`,
            and so approximates the Laplacian kernel of x.
    """

    gamma: float
    origin: FloatArray
    frequency_count: int
    knots: FloatArray | None = None

    def __call__(self, rows: Matrix) -> KernelFeatures:
        """Return the features of the (n_rows, n_features) matrix `rows`."""
        inputs = rows.astype(float) if self.knots is None else encode_ramps(rows, self.knots)
        if self.frequency_count == 0:
            return KernelFeatures(
                np.ones(rows.shape[0]), inputs, np.zeros((rows.shape[0], 0), np.float32)
            )
        if is_sparse(inputs):
            squared_norms: FloatArray = compute_squared_row_norms(inputs)
            squared_norms += self.origin @ self.origin - 2 * (inputs @ self.origin)
        else:
            squared_norms = compute_squared_row_norms(inputs - self.origin)
        random_features = np.empty((rows.shape[0], 2 * self.frequency_count), np.float32)
        for start in range(0, rows.shape[0], CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            random_features[chunk] = self._compute_random_features(inputs[chunk])
        return KernelFeatures(np.exp(-self.gamma * squared_norms), inputs, random_features)

    def _compute_random_features(self, inputs: Matrix) -> FloatArray:
        count = self.frequency_count
        sketch = _make_sketch_matrix(len(self.origin), count)
        sketched_inputs = to_dense(inputs @ sketch) - self.origin @ sketch
        phases = (np.sqrt(2 * self.gamma) * sketched_inputs).astype(np.float32, order="C")
        envelope = np.exp(-compute_squared_row_norms(phases) / 2)[:, None]
        phases /= count
        for signs in _generate_signs("rotation", ROTATION_COUNT * count).reshape(-1, count):
            phases *= signs
            phases = _apply_hadamard(phases)
        features = np.hstack([np.cos(phases) - envelope, np.sin(phases) - envelope * phases])
        features /= np.float32(np.sqrt(count))
        return features


@stored_as("RandomFeatureRegression")
@dataclass(frozen=True, eq=False)
class RandomFeatureRegression(FeatureTransform):
    """Linear models of `KernelFeatures`. Each row is scored by the one whose center is nearest.

    Attributes:
        centers: Shape (n_models, n_features).
        input_weights: Shape (n_models, n_inputs, n_scores). Their term is multiplied by the
            envelope.
        envelope_weights: Shape (n_models, n_scores).
        random_weights: Shape (n_models, 2 * frequency_count, n_scores).
        intercepts: Shape (n_models, n_scores).
    """

    feature_map: KernelFeatureMap
    centers: FloatArray
    input_weights: FloatArray
    envelope_weights: FloatArray
    random_weights: FloatArray
    intercepts: FloatArray

    def __post_init__(self) -> None:
        # An inconsistent file could otherwise request any amount of memory.
        is_consistent = self.random_weights.shape[1] == 2 * self.feature_map.frequency_count
        check_attribute("frequency_count", is_consistent)

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> FloatArray:
        assignments = find_nearest_centers(rows, self.centers)
        scores = self.intercepts[assignments]
        for model_index in np.unique(assignments):
            input_weights = self.input_weights[model_index].astype(float)
            random_weights = self.random_weights[model_index].astype(float)
            row_indices = np.flatnonzero(assignments == model_index)
            for start in range(0, len(row_indices), CHUNK_ROWS):
                chunk = row_indices[start : start + CHUNK_ROWS]
                envelope, inputs, random_features = self.feature_map(rows[chunk])
                first_order = inputs @ input_weights + self.envelope_weights[model_index]
                scores[chunk] += envelope[:, None] * first_order + random_features @ random_weights
        return np.asarray(scores)


def encode_ramps(rows: Matrix, knots: FloatArray) -> FloatArray:
    """Return an encoding whose squared distances approximate the L1 distances of `rows`.

    Each value becomes one linear ramp per interval of `knots`. Distances are exact for values that
    are knots.

    Returns:
        Array of shape (n_rows, (n_knots - 1) * n_features).
    """
    widths = np.diff(knots)[:, None]
    ramps = to_dense(rows)[:, None, :] - knots[:-1, None]
    ramps.clip(0, widths, out=ramps)
    ramps /= np.sqrt(widths)
    return np.asarray(ramps.reshape(rows.shape[0], -1))


def _generate_signs(seed: str, count: int) -> FloatArray:
    """Return the first `count` bits of SHAKE-128(seed), as -1 and 1.

    Unlike NumPy's generators, a standard hash gives the same values in every release.
    """
    digest = hashlib.shake_128(seed.encode()).digest(count // 8 + 1)
    bits = np.unpackbits(np.frombuffer(digest, np.uint8), count=count)
    return np.where(bits, np.float32(1), np.float32(-1))


def _make_sketch_matrix(input_count: int, output_count: int) -> SparseMatrix:
    """Return the matrix that pads the inputs with zeros, or sums them with random signs."""
    row_starts = np.arange(input_count + 1)
    entries = (_generate_signs("sketch", input_count), row_starts[:-1] % output_count, row_starts)
    matrix: SparseMatrix = sparse.csr_array(entries, shape=(input_count, output_count))
    return matrix


@cache
def _get_hadamard_matrix(size: int) -> FloatArray:
    return np.asarray(hadamard(size), np.float32)


def _apply_hadamard(rows: FloatArray) -> FloatArray:
    """Return `rows @ hadamard(n_columns)`, through the factors of that Kronecker product."""
    block_count = rows.shape[1] // HADAMARD_BLOCK_SIZE
    # Each row has its own products, so that its rounding errors do not depend on the batch.
    blocks = rows.reshape(len(rows), block_count, HADAMARD_BLOCK_SIZE)
    blocks = _get_hadamard_matrix(block_count) @ blocks @ _get_hadamard_matrix(HADAMARD_BLOCK_SIZE)
    return np.asarray(blocks.reshape(rows.shape))
