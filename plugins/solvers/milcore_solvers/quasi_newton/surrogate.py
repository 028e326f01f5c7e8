"""A surrogate of the objective for large bags with softmax pooling, built in one pass.

The surrogate stores the top-scoring rows of each bag. The remaining rows, the tail, are summarized
by their softmax-weighted mean and their log-mass, which is log sum exp(score). A step d adds
<d, mean> + Var<d, row> / 2 to that log-mass, as if the rows were Gaussian. At its center, the
surrogate has the exact value and gradient.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milcore.core import SOFTMAX, LogMeanExp, MILProblem
from milcore.linalg import FloatArray, IntArray, Matrix, Points, to_dense
from milcore_solvers._local import has_large_bags
from milcore_solvers.smooth.hessian import (
    MAX_CHOLESKY_SIZE,
    Preconditioner,
    make_cholesky_preconditioner,
    make_low_rank_preconditioner,
)

TOP_ROWS_PER_BAG = 24
COVARIANCE_SAMPLE_SIZE = 1200  # The within-bag covariance is estimated from this many rows.
MAX_TAIL_Z_SCORE = 3.0  # The maximum of a few hundred Gaussian rows is about this z-score.
PRECONDITIONER_COST = 15  # In gradient evaluations.
HESSIAN_SAMPLE_STRIDE = 3  # With many features, the Hessian uses only every third sampled row.
MIN_LOG_MASS = -40.0  # Lower values are clipped, because subnormal numbers are slow.


def should_use_surrogates(problem: MILProblem) -> bool:
    """Return True if the problem has softmax or log-mean-exp pooling on large, dense bags."""
    tiling = problem.tiling
    if tiling is None or problem.n_blocks > 1 or not has_large_bags(problem):
        return False
    is_dense = tiling.base.explicit and 2 * tiling.base.values_per_row > tiling.base.shape[1]
    return is_dense and (problem.pooling == SOFTMAX or type(problem.pooling) is LogMeanExp)


class SurrogateBuilder:
    """Builds the surrogates of one problem, and stores the data that they have in common.

    Attributes:
        deviations: Sampled rows minus their bag means, with the shape (n_sampled, n_features).
            They are scaled so that their Gram matrix is `covariance`.
        covariance: The within-bag covariance, or None if there are too many features.
        bag_features: Each bag's auxiliary features and intercept feature, as one row per bag.
    """

    def __init__(self, problem: MILProblem, seed: int) -> None:
        tiling = problem.tiling
        assert tiling is not None
        offsets = problem.offsets
        self.problem = problem
        self.points = tiling.base
        self.n_features = self.points.shape[1]
        self.sharpness = 1.0
        self.log_normalizers: FloatArray = np.zeros(len(offsets) - 1)
        if isinstance(problem.pooling, LogMeanExp):
            self.sharpness = problem.pooling.sharpness
            self.log_normalizers = np.log(np.diff(offsets))

        bags = np.arange(COVARIANCE_SAMPLE_SIZE) * (len(offsets) - 1) // COVARIANCE_SAMPLE_SIZE
        rng = np.random.default_rng(seed)
        row_indices = np.unique(rng.integers(offsets[bags], offsets[bags + 1]))
        row_bags = np.searchsorted(offsets, row_indices, side="right") - 1
        means = to_dense(self.points.compute_bag_means(offsets)[row_bags])
        rows = to_dense(self.points.get_rows(row_indices))
        deviations = (rows - means) / np.sqrt(len(row_indices))
        self.deviations = deviations.astype(np.float32)
        can_factorize = self.n_features <= MAX_CHOLESKY_SIZE
        self.covariance = deviations.T @ deviations if can_factorize else None

        n_bags = len(problem.labels)
        auxiliary_features: FloatArray
        if tiling.bag_term_map is None:
            auxiliary_features = np.zeros((n_bags, tiling.auxiliary_rows.shape[1]))
        else:
            auxiliary_features = tiling.bag_term_map @ tiling.auxiliary_rows
        constants = np.full(n_bags, self.points.constant)
        self.bag_features = np.column_stack([auxiliary_features, constants])

    def compute_score_variance(self, W: FloatArray) -> float:
        """Return the within-bag variance of the scores, times the squared sharpness."""
        score_deviations = self.deviations @ W[0, : self.n_features].astype(np.float32)
        return self.sharpness**2 * float(score_deviations.astype(float) @ score_deviations)

    def build_surrogate(self, W: FloatArray) -> "Surrogate":
        """Return the surrogate that is centered at W. This makes one pass."""
        task = partial(_summarize_bags, self.sharpness * W[0, : self.n_features])
        summaries = self.points.map_bag_chunks(task, self.problem.offsets)
        rows, log_masses = map(np.concatenate, zip(*summaries, strict=True))
        return Surrogate(self, self.problem.points, W, rows, log_masses)


def _summarize_bags(
    coefficients: FloatArray, chunk: Matrix, offsets: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return `Surrogate.rows` and `Surrogate.log_masses` for the bags of one chunk."""
    rows = to_dense(chunk)
    scores = rows @ coefficients.astype(rows.dtype)
    summary_rows = np.zeros((len(offsets) - 1, TOP_ROWS_PER_BAG + 1, rows.shape[1]), rows.dtype)
    log_masses = np.full(summary_rows.shape[:2], -np.inf)
    for bag, (start, end) in enumerate(pairwise(offsets.tolist())):
        bag_scores = scores[start:end]
        bag_rows = rows[start:end]
        has_tail = len(bag_rows) > TOP_ROWS_PER_BAG
        if has_tail:
            top_indices = bag_scores.argpartition(-TOP_ROWS_PER_BAG)[-TOP_ROWS_PER_BAG:]
        else:
            top_indices = np.arange(len(bag_rows))
        summary_rows[bag, : len(top_indices)] = bag_rows[top_indices]
        log_masses[bag, : len(top_indices)] = bag_scores[top_indices]
        if has_tail:
            bag_scores[top_indices] = -np.inf
            max_score = bag_scores.max()
            masses = np.exp(np.maximum(bag_scores - max_score, MIN_LOG_MASS))
            total_mass = masses.sum(dtype=float)
            summary_rows[bag, -1] = masses @ bag_rows / total_mass
            log_masses[bag, -1] = max_score + np.log(total_mass)
    return summary_rows, log_masses


class _SurrogateValues(NamedTuple):
    risk: float
    gradient: FloatArray  # (n_weights,)
    softmax_weights: FloatArray  # the shape of `Surrogate.log_masses`
    segment_slopes: FloatArray  # (n_segments,) the risk's derivative in each pooled score
    margins: FloatArray  # (n_bags,)


@dataclass
class Surrogate:
    """An approximation of the objective near `center`.

    Attributes:
        rows: Shape (n_segments, TOP_ROWS_PER_BAG + 1, n_features). The tail's mean is last.
        log_masses: Shape (n_segments, TOP_ROWS_PER_BAG + 1), at `center`. Padding is -inf.
        damping: This times half the score variance of `W - center` is added to the risk.
    """

    builder: SurrogateBuilder
    points: Points
    center: FloatArray
    rows: FloatArray
    log_masses: FloatArray
    damping: float = 0.0
    preconditioner_cost: int = PRECONDITIONER_COST

    @cached_property
    def center_objective(self) -> float:
        """The exact objective at `center`."""
        return self.compute_objective(self.center)

    def compute_objective(self, W: FloatArray) -> float:
        return float(np.vdot(W, W)) / 2 + self._compute_values(W).risk

    def compute_risk(self, W: FloatArray) -> tuple[float, FloatArray]:
        values = self._compute_values(W)
        return values.risk, values.gradient

    def _compute_values(self, W: FloatArray) -> _SurrogateValues:
        builder = self.builder
        problem = builder.problem
        n_features = builder.n_features
        sharpness = builder.sharpness
        flat_rows = self.rows.reshape(-1, n_features)

        step = sharpness * (W[0, :n_features] - self.center[0, :n_features])
        score_changes = flat_rows @ step.astype(flat_rows.dtype)
        log_masses = self.log_masses + score_changes.reshape(self.log_masses.shape)
        score_deviations = builder.deviations @ step.astype(np.float32)
        variance = float(score_deviations.astype(float) @ score_deviations)
        # Beyond MAX_TAIL_Z_SCORE, one row dominates the tail, and the log-mass grows linearly.
        tail_factor = min(1.0, MAX_TAIL_Z_SCORE / np.sqrt(variance + 1e-300))
        log_masses[:, -1] += tail_factor * (1 - tail_factor / 2) * variance

        max_log_masses = log_masses.max(axis=1)
        softmax_weights = np.exp(np.maximum(log_masses - max_log_masses[:, None], MIN_LOG_MASS))
        totals = softmax_weights.sum(axis=1)
        softmax_weights /= totals[:, None]
        pooled = problem.expand_to_bags(max_log_masses + np.log(totals) - builder.log_normalizers)
        bag_scores = pooled / sharpness + builder.bag_features @ W[0, n_features:]
        if problem.shifts is not None:
            bag_scores += problem.shifts
        margins = problem.labels * bag_scores
        costs = problem.C * problem.weights
        risk = float(costs @ problem.f1(margins) + self.damping * variance / 2)

        bag_slopes = costs * problem.labels * problem.f1.slope(margins)
        segment_slopes = np.asarray(
            np.bincount(problem.bag_segments, bag_slopes, len(log_masses)), float
        )
        row_slopes = (segment_slopes[:, None] * softmax_weights).ravel().astype(flat_rows.dtype)
        variance_slope = tail_factor * segment_slopes @ softmax_weights[:, -1]
        variance_slope += sharpness * self.damping
        variance_gradient = variance_slope * (score_deviations @ builder.deviations)
        feature_gradient = row_slopes @ flat_rows + variance_gradient
        gradient = np.r_[feature_gradient, bag_slopes @ builder.bag_features]
        return _SurrogateValues(risk, gradient, softmax_weights, segment_slopes, margins)

    def make_preconditioner(self, W: FloatArray) -> Preconditioner:
        """Invert I + U^T U + weight * covariance, where U has the gradients of the bag scores."""
        builder = self.builder
        problem = builder.problem
        n_features = builder.n_features
        sharpness = builder.sharpness
        values = self._compute_values(W)
        pooled_rows = (values.softmax_weights.astype(self.rows.dtype)[:, None] @ self.rows)[:, 0]
        curvatures = problem.C * problem.weights * problem.f1.curvature(values.margins)
        bags = np.flatnonzero(curvatures > 0)
        U = np.hstack([pooled_rows[problem.bag_segments[bags]], builder.bag_features[bags]])
        U *= np.sqrt(curvatures[bags, None])
        # The Gini impurity of the softmax weights is 0 if one row has all the mass.
        impurities = 1 - np.sum(values.softmax_weights[:, :-1] ** 2, axis=1)
        covariance_weight = sharpness * np.maximum(values.segment_slopes, 0) @ impurities
        covariance_weight += sharpness * sharpness * self.damping
        if builder.covariance is not None:
            gram = U.T @ U
            gram[:n_features, :n_features] += covariance_weight * builder.covariance
            return make_cholesky_preconditioner(gram)
        padding = ((0, 0), (0, U.shape[1] - n_features))
        deviations = np.pad(builder.deviations[::HESSIAN_SAMPLE_STRIDE], padding)
        rows = np.vstack([U, np.sqrt(HESSIAN_SAMPLE_STRIDE * covariance_weight) * deviations])
        return make_low_rank_preconditioner(problem.points, rows, np.arange(len(rows)) >= len(U))
