"""The convex form: the input of a convex solver, for a convex problem or for one DCA step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from milcore.core.losses import HINGE, LINEAR, Loss
from milcore.core.poolings import MAX, Pooling
from milcore.linalg import FloatArray, IntArray, Points, SparseMatrix, spread, to_dense


@dataclass(frozen=True, eq=False)
class GroupFamily:
    """The term sum_i weights_i * loss(-pooling{inner(-u_j) : j in group i}).

    Here u_j = margins_j + <W, z_j>. With the defaults, it is sum_i weights_i * (1 + max_j u_j)_+.

    Attributes:
        instance_map: The sparse map from the flattened scores of the points to <W, z>.
        offsets: Group i consists of the instances `offsets[i]:offsets[i + 1]`.
        weights: Shape (n_groups,).
        margins: A scalar, or shape (n_instances,).
        intercept: Whether the instances include the constant feature.
    """

    instance_map: SparseMatrix
    offsets: IntArray
    weights: FloatArray
    margins: FloatArray | float = 0.0
    loss: Loss = HINGE
    pooling: Pooling = MAX
    inner: Loss = LINEAR
    intercept: bool = True

    def compute_scores(self, points: Points, W: FloatArray) -> FloatArray:
        """Return u, of shape (n_instances,)."""
        u = self.instance_map @ points.scores(W, self.intercept).ravel()
        u += self.margins
        return u

    def compute_risk(self, u: FloatArray) -> tuple[float, FloatArray]:
        """Return the value of the term, and a subgradient with respect to `u`."""
        values = u if self.inner == LINEAR else self.inner(-u)
        pooled = self.pooling(values, self.offsets)
        slopes = -self.weights * self.loss.slope(-pooled)
        if len(u) > len(pooled) or not self.pooling.keeps_single:
            pooling_slopes = self.pooling.shares(values, self.offsets, pooled)
            slopes = spread(slopes, self.offsets) * pooling_slopes
        if self.inner != LINEAR:
            slopes *= -self.inner.slope(-u)
        return float(self.weights @ self.loss(-pooled)), slopes

    def combine_instances(
        self, points: Points, coefficients: FloatArray, n_blocks: int
    ) -> FloatArray:
        """Return sum_j coefficients_j * z_j, with the shape of W."""
        row_coefficients = (self.instance_map_transpose @ coefficients).reshape(-1, n_blocks)
        return points.combine_rows(row_coefficients, self.intercept)

    @cached_property
    def instance_map_transpose(self) -> SparseMatrix:
        """The transpose of `instance_map`, cached because SciPy is slow to construct it."""
        return self.instance_map.T


@dataclass(frozen=True, eq=False)
class ConvexForm:
    """Minimize 1/2 ||W||^2 + the sum of `families`, subject to ||W|| <= `max_norm` if it is set.

    Attributes:
        shape: The shape of W.
    """

    points: Points
    shape: tuple[int, int]
    families: tuple[GroupFamily, ...]
    max_norm: float | None = None

    def risk(self, W: FloatArray) -> tuple[float, FloatArray]:
        """Return the sum of the families at `W`, and a subgradient with the shape of `W`."""
        risks = self._compute_family_risks(W)
        subgradient = self.combine_instances([slopes for _, slopes in risks])
        return sum(value for value, _ in risks), subgradient

    def compute_objective(self, W: FloatArray) -> float:
        """Return the objective at `W`."""
        risk = sum(value for value, _ in self._compute_family_risks(W))
        return self.points.compute_squared_norm(W) / 2 + risk

    def combine_instances(self, coefficients: Sequence[FloatArray]) -> FloatArray:
        """Return sum_j a_j z_j over all families in one pass, for one array a per family."""
        shape = (self.points.shape[0], self.shape[0])
        row_coefficients = np.zeros(shape)
        intercepts = np.zeros(self.shape[0])
        for family, family_coefficients in zip(self.families, coefficients, strict=True):
            contribution = (family.instance_map_transpose @ family_coefficients).reshape(shape)
            row_coefficients += contribution
            intercepts += family.intercept * (self.points.constants @ contribution)
        V = to_dense(self.points.compute_weighted_sums(row_coefficients.T))
        return np.column_stack([V, intercepts])

    def _compute_family_risks(self, W: FloatArray) -> list[tuple[float, FloatArray]]:
        return [
            family.compute_risk(family.compute_scores(self.points, W)) for family in self.families
        ]
