"""The loss of a `MILProblem` as a function of its pooled scores, for a batch of models.

If every instance is a single unmodified row in one block, the margin of a bag is affine in its
pooled score and in the auxiliary weights: those of the covariates, thresholds and intercepts.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from milcore.core import LINEAR, Loss, MILProblem
from milcore.linalg import (
    AugmentedPoints,
    FloatArray,
    IntArray,
    Points,
    SparseMatrix,
    TiledInstanceMap,
    make_csr,
    spread,
    strip_auxiliary_rows,
)

# The typical change of a margin per unit of an auxiliary weight. It matches that of a feature
# weight, which keeps the problem well conditioned for L-BFGS.
AUXILIARY_MARGIN_SCALE = 3.0


@dataclass(frozen=True, eq=False)
class PooledLoss:
    """The bag losses of a batch of models.

    The arguments are pooled scores of shape (n_segments, n_models), and auxiliary weights of shape
    (n_auxiliary, n_models).

    Attributes:
        losses: The loss f1 of each term of the problem, and the slice of its bags.
        design: The map from the pooled scores, followed by the auxiliary weights, to the margins.
        shifts: The margins when all arguments are 0, of shape (n_bags, 1).
        auxiliary_scales: The factors that convert the auxiliary weights to entries of W, of shape
            (n_blocks, n_auxiliary / n_blocks).
    """

    losses: tuple[tuple[Loss, slice], ...]
    design: SparseMatrix
    shifts: FloatArray
    auxiliary_scales: FloatArray

    @staticmethod
    def find_unsupported_reason(problem: MILProblem) -> str | None:
        """Return why the loss of `problem` does not have this form, or None if it does."""
        base = get_base_points(problem)
        first_auxiliary_column = base.shape[0] * problem.n_blocks
        if problem.links is not None or not base.explicit or np.ndim(base.constant):
            return "it does not support links, kernels or an intercept that differs between rows"
        for term in problem.terms:
            if term.f2 != LINEAR or term.scale != 1 or not term.pooling.commutes:
                return "it requires a linear f2, and a pooling that commutes with adding a constant"
        if problem.outside is not None and np.any(problem.outside.indices < first_auxiliary_column):
            return "bag terms must consist of covariates and auxiliary columns only"
        instance_map = problem.instance_map
        if isinstance(instance_map, TiledInstanceMap):
            return None
        is_selection = np.all(np.diff(instance_map.indptr) == 1) and np.all(instance_map.data == 1)
        if not is_selection or np.any(instance_map.indices >= first_auxiliary_column):
            return "every instance must be a single unmodified row"
        instance_blocks = instance_map.indices % problem.n_blocks
        if np.any(instance_blocks != spread(get_segment_blocks(problem), problem.offsets)):
            return "the instances of a bag must all be in the same block"
        return None

    @classmethod
    def from_problem(cls, problem: MILProblem, dtype: DTypeLike = np.float32) -> "PooledLoss":
        """Return the loss of a `problem` for which `find_unsupported_reason` returns None."""
        bag_count = len(problem.labels)
        auxiliary_design = _make_auxiliary_design(problem)
        nonzero_counts = np.maximum(1, auxiliary_design.astype(bool).sum(axis=0))
        column_rms = np.sqrt((auxiliary_design**2).sum(axis=0) / nonzero_counts)
        scales = AUXILIARY_MARGIN_SCALE / np.where(
            column_rms > 0, column_rms, AUXILIARY_MARGIN_SCALE
        )
        segment_design = sparse.csr_array(
            (np.ones(bag_count), (np.arange(bag_count), problem.bag_segments)),
            (bag_count, len(problem.offsets) - 1),
        )
        design = sparse.hstack([segment_design, auxiliary_design * scales])
        design = design * problem.labels[:, None]
        shifts = np.zeros(bag_count) if problem.shifts is None else problem.labels * problem.shifts
        term_ends = np.cumsum([len(term.labels) for term in problem.terms])
        losses = tuple(
            (term.f1, slice(end - len(term.labels), end))
            for term, end in zip(problem.terms, term_ends, strict=True)
        )
        return cls(
            losses=losses,
            design=sparse.csr_array(design, dtype=dtype),
            shifts=shifts[:, None].astype(dtype),
            auxiliary_scales=scales.reshape(problem.n_blocks, -1),
        )

    def remap_segments(self, score_indices: IntArray, score_count: int) -> "PooledLoss":
        """Return the loss of `score_count` scores, of which segment i uses `score_indices[i]`."""
        design = self.design
        auxiliary_count = self.auxiliary_scales.size
        new_columns = np.r_[score_indices, score_count + np.arange(auxiliary_count)]
        new_design = make_csr(
            design.data, new_columns[design.indices], design.indptr, score_count + auxiliary_count
        )
        return replace(self, design=new_design)

    def compute_margins(
        self, pooled_scores: FloatArray, auxiliary_weights: FloatArray
    ) -> FloatArray:
        """Return the arguments of f1, of shape (n_bags, n_models)."""
        return np.asarray(self.design @ np.vstack([pooled_scores, auxiliary_weights]) + self.shifts)

    def evaluate_losses(
        self, margins: FloatArray, quantity: Literal["value", "slope", "curvature"] = "value"
    ) -> FloatArray:
        """Return f1, or its first or second derivative, at `margins` (n_bags, n_models)."""
        return np.vstack([getattr(f1, quantity)(margins[bags]) for f1, bags in self.losses])

    def compute_risk(
        self, pooled_scores: FloatArray, auxiliary_weights: FloatArray, bag_weights: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Evaluate the total loss under `bag_weights`, of shape (n_bags, n_models).

        Returns:
            The loss of each model, and its gradients with respect to `pooled_scores` and
            `auxiliary_weights`.
        """
        margins = self.compute_margins(pooled_scores, auxiliary_weights)
        slopes = bag_weights * self.evaluate_losses(margins, "slope")
        gradient = self.design_transpose @ slopes.astype(pooled_scores.dtype)
        risk = np.sum(bag_weights * self.evaluate_losses(margins), axis=0)
        return risk, gradient[: len(pooled_scores)], gradient[len(pooled_scores) :]

    @cached_property
    def design_transpose(self) -> SparseMatrix:
        """The transpose of `design` in CSR format, for fast products."""
        return self.design.T.tocsr()


def get_base_points(problem: MILProblem) -> Points:
    """Return the points of `problem` without their auxiliary rows."""
    return strip_auxiliary_rows(problem.points)


def get_segment_blocks(problem: MILProblem) -> IntArray:
    """Return the block of each segment's first instance, of shape (n_segments,)."""
    return np.asarray(problem.instance_map[problem.offsets[:-1]].indices % problem.n_blocks)


def _make_auxiliary_design(problem: MILProblem) -> SparseMatrix:
    """Return the map from the flattened auxiliary columns of W, with intercepts, to bag scores."""
    base = get_base_points(problem)
    n_blocks = problem.n_blocks
    bag_count = len(problem.labels)
    width = problem.shape[1] - base.shape[1]
    intercept_columns = (get_segment_blocks(problem)[problem.bag_segments] + 1) * width - 1
    design: SparseMatrix = sparse.csr_array(
        (np.full(bag_count, float(base.constant)), (np.arange(bag_count), intercept_columns)),
        (bag_count, n_blocks * width),
    )
    if problem.outside is not None and isinstance(problem.points, AugmentedPoints):
        auxiliary_rows = np.pad(problem.points.auxiliary_rows, ((0, 0), (0, 1)))
        bag_term_map = problem.outside[:, base.shape[0] * n_blocks :]
        # The product is ordered by (column, block), and the auxiliary weights by (block, column).
        product = bag_term_map @ sparse.kron(auxiliary_rows, sparse.eye(n_blocks))
        block_major_order = np.arange(width * n_blocks).reshape(-1, n_blocks).T.ravel()
        design += sparse.csr_array(product)[:, block_major_order]
    return design
