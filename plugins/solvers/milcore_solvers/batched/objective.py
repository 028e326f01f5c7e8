"""The objectives and gradients of many variants of a problem, each divided by its C."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from milcore.core import MEAN, SOFTMAX, LogMeanExp, MILProblem, Pooling, Variant
from milcore.linalg import ArrayPoints, FloatArray, IndexedPoints, IntArray, spread
from milcore.optimize import PooledLoss, get_base_points

# Exponents are clipped to this fraction of the dtype's range, so that their sums cannot overflow.
MAX_EXPONENT_FRACTION = 0.85

# Maps the gradient with respect to the pooled scores to that with respect to the rows' scores.
Backward = Callable[[FloatArray], FloatArray]


def get_sharpness(pooling: Pooling) -> float | None:
    """Return t for a pooling log(sum a exp(t v)) / t: 0 for the mean, None for other poolings."""
    if isinstance(pooling, LogMeanExp):
        return pooling.sharpness
    if pooling == SOFTMAX:
        return 1.0
    return 0.0 if pooling == MEAN else None


class BatchObjective:
    """A function of x, which has the shape (n_variants, n_weights).

    A row of x has a variant's feature weights, and then its auxiliary weights (covariates,
    thresholds and intercepts) divided by their scales. A mirrored variant is represented as the
    original problem with negated pooled scores, so its auxiliary scales are negative.

    Attributes:
        problems: The problem of each variant.
        initial_x: The variants' initial weights.
    """

    def __init__(self, problem: MILProblem, variants: Sequence[Variant]) -> None:
        points = get_base_points(problem)
        assert isinstance(points, ArrayPoints | IndexedPoints)
        self.X = points.X
        self.dtype = np.dtype(np.float32 if self.X.dtype == np.float32 else np.float64)
        self.n_blocks = problem.n_blocks
        self.n_features = points.shape[1]
        self.n_segments = len(problem.offsets) - 1
        self.loss = PooledLoss.from_problem(problem, self.dtype)
        self.C: FloatArray = np.array([variant.C for variant in variants], self.dtype)
        signs = [-1 if variant.mirrored else 1 for variant in variants]
        self.signs: FloatArray = np.array(signs, self.dtype)

        # Variants with the same instances and the same pooling class form a group, which is pooled
        # in one operation. A group's id is the index of its first variant.
        keys = [(id(variant.hidden), type(variant.pooling)) for variant in variants]
        self.group_ids = np.array([keys.index(key) for key in keys])
        group_problems = {
            group_id: Variant(1.0, hidden=variants[group_id].hidden).apply_to_problem(problem)
            for group_id in set(self.group_ids)
        }
        self.problems = [
            replace(variant, hidden=None).apply_to_problem(group_problems[group_id])
            for variant, group_id in zip(variants, self.group_ids, strict=True)
        ]
        bag_weights = [variant_problem.weights for variant_problem in self.problems]
        self.bag_weights: FloatArray = np.array(bag_weights, self.dtype).T
        self.poolers = {
            group_id: [
                _TermPooler(points, self.problems, group_id, term_index, self.dtype)
                for term_index in range(len(problem.terms))
            ]
            for group_id in group_problems
        }

        feature_scales = np.ones((len(variants), self.n_blocks * self.n_features))
        auxiliary_scales = _flatten_blocks(self.signs[:, None, None] * self.loss.auxiliary_scales)
        self.scales = np.hstack([feature_scales, auxiliary_scales])
        self.penalties: FloatArray = (self.scales**2 / self.C[:, None]).astype(self.dtype)
        zero_W = np.zeros(problem.shape)
        W = np.array([zero_W if variant.start is None else variant.start for variant in variants])
        feature_W, auxiliary_W = np.split(W, [self.n_features], axis=2)
        flat_W = np.hstack([_flatten_blocks(feature_W), _flatten_blocks(auxiliary_W)])
        self.initial_x: FloatArray = (flat_W / self.scales).astype(self.dtype)

    def __call__(self, x: FloatArray, variant_indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the values (n_active,) and gradients (n_active, n_weights) of some variants.

        Row i of `x` belongs to the variant `variant_indices[i]`.
        """
        n_blocks = self.n_blocks
        n_features = self.n_features
        n_active = len(x)
        signs = self.signs[variant_indices]
        feature_x = x[:, : n_blocks * n_features].reshape(n_active, n_blocks, n_features)
        auxiliary_x = x[:, n_blocks * n_features :]

        # The forward pass. `scores` has the shape (n_rows * n_blocks, n_active).
        coefficients = feature_x.transpose(2, 1, 0).reshape(n_features, n_blocks * n_active)
        scores = (self.X @ coefficients).reshape(-1, n_active)
        pooled = np.empty((self.n_segments, n_active), self.dtype)
        backward_steps = []
        for group_id, poolers in self.poolers.items():
            in_group = self.group_ids[variant_indices] == group_id
            if not in_group.any():
                continue
            columns = slice(None) if in_group.all() else np.flatnonzero(in_group)
            for pooler in poolers:
                term_pooled, backward = pooler(scores[:, columns], variant_indices[columns])
                pooled[pooler.segments, columns] = term_pooled
                backward_steps.append((pooler.segments, columns, backward))
        risks, pooled_gradient, auxiliary_gradient = self.loss.compute_risk(
            signs * pooled, auxiliary_x.T, self.bag_weights[:, variant_indices]
        )

        # The backward pass.
        score_gradient = np.zeros_like(scores)
        for segments, columns, backward in backward_steps:
            score_gradient[:, columns] += backward((signs * pooled_gradient[segments])[:, columns])
        feature_gradient = self.X.T @ score_gradient.reshape(-1, n_blocks * n_active)
        feature_gradient = feature_gradient.reshape(n_features, n_blocks, n_active)
        risk_gradient = np.hstack([_flatten_blocks(feature_gradient.T), auxiliary_gradient.T])
        penalty_gradient = self.penalties[variant_indices] * x
        return risks + np.vecdot(penalty_gradient, x) / 2, risk_gradient + penalty_gradient

    def unpack_weights(self, x: FloatArray) -> FloatArray:
        """Return each variant's W, with the shape (n_variants, *problem.shape)."""
        sections = np.split(x * self.scales, [self.n_blocks * self.n_features], axis=1)
        blocks = [section.reshape(len(x), self.n_blocks, -1) for section in sections]
        return np.concatenate(blocks, axis=2)

    def compute_gaps(self, x: FloatArray) -> FloatArray:
        """Return 1/2 ||gradient||^2 per variant: a bound on the gap, if the variant is convex."""
        _, scaled_gradient = self(x, np.arange(len(x)))
        gradient = scaled_gradient * self.C[:, None] / self.scales
        return np.asarray(np.vecdot(gradient, gradient) / 2)


def _flatten_blocks(array: FloatArray) -> FloatArray:
    """Reshape (n_variants, n_blocks, n_columns) to (n_variants, n_blocks * n_columns)."""
    return array.reshape(len(array), -1)


class _TermPooler:
    """Pools one term, for a group of variants whose poolings differ at most in their sharpness.

    Attributes:
        segments: The term's segments among those of the entire problem.
    """

    def __init__(
        self,
        points: ArrayPoints | IndexedPoints,
        problems: Sequence[MILProblem],
        group_id: int,
        term_index: int,
        dtype: DTypeLike,
    ) -> None:
        terms = problems[group_id].terms
        term = terms[term_index]
        sizes = np.diff(term.offsets)
        first_segment = sum(len(earlier.offsets) - 1 for earlier in terms[:term_index])
        self.segments = slice(first_segment, first_segment + len(sizes))

        rows, blocks = np.divmod(term.instance_map.indices, term.n_blocks)
        if isinstance(points, IndexedPoints):
            rows = points.index[rows]
        segment_weights = np.ones(len(sizes)) if term.pooling == SOFTMAX else 1 / sizes
        weights: FloatArray = spread(segment_weights, term.offsets).astype(dtype)
        columns = rows * term.n_blocks + blocks
        shape = (len(sizes), points.X.shape[0] * term.n_blocks)
        self.sum_matrix = sparse.csr_array((weights, columns, term.offsets), shape)
        self.sum_matrix_transpose = self.sum_matrix.T.tocsr()

        self.is_linear = term.pooling == MEAN or sizes.max() == 1
        poolings = [
            problem.extra_terms[term_index - 1].pooling if term_index else problem.pooling
            for problem in problems
        ]
        sharpness = [get_sharpness(pooling) or 0 for pooling in poolings]
        self.sharpness: FloatArray = np.array(sharpness, dtype)
        self.max_exponent = float(
            MAX_EXPONENT_FRACTION * np.log(np.finfo(self.sharpness.dtype).max)
        )

    def __call__(
        self, scores: FloatArray, variant_indices: IntArray
    ) -> tuple[FloatArray, Backward]:
        """Return the pooled scores (n_segments, n_active), and their backward function."""
        if self.is_linear:
            return self.sum_matrix @ scores, lambda gradient: self.sum_matrix_transpose @ gradient
        sharpness = self.sharpness[variant_indices]
        exponentials = scores * sharpness
        exponentials.clip(-self.max_exponent, self.max_exponent, out=exponentials)
        np.exp(exponentials, out=exponentials)
        totals = self.sum_matrix @ exponentials

        def backpropagate(gradient: FloatArray) -> FloatArray:
            factors = self.sum_matrix_transpose @ (gradient / totals)
            return np.asarray(np.multiply(exponentials, factors, out=exponentials))

        return np.log(totals) / sharpness, backpropagate
