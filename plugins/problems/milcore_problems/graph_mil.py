"""MIL on linked bags (Zhang et al. 2011). With F_p = Psi_z <w, z>, edge weights u and degrees d:

    sum_{labeled i} Gamma(y_i (F_i + b))  +  mu sum_{pq} u_pq |F_p / sqrt(d_p) - F_q / sqrt(d_q)|

The bags are those of `mil`, and the edge term becomes `Links`. More than two classes are handled
one-vs-rest, with one edge term per class. The edge term excludes the intercept b and covariates.
"""

from numbers import Real

import numpy as np

from milcore.core import MAX, MEAN, Links, Loss, MILProblem, Pooling, Reduction, Sample, hookimpl
from milcore.linalg import FloatArray, IntArray
from milcore.utils import InputError
from milcore_problems.miml import build_bag_per_label


class GraphMIL(Reduction):
    """Linked bags, some of which may be unlabeled."""

    name = "graph_mil"
    takes_bags = True
    takes_links = True
    takes_covariates = True
    takes_background = True

    def __init__(
        self,
        loss: str | Loss = "hinge",
        pooling: str | float | Pooling | None = None,
        mu: float = 0.1,
    ) -> None:
        super().__init__(loss, pooling)
        if self.pooling not in (MAX, MEAN):
            raise InputError(f"pooling must be 'max' or 'mean' for linked bags, not {pooling!r}")
        if not (isinstance(mu, Real) and 0 <= float(mu) < np.inf):
            raise InputError(f"mu must be a number of at least 0, not {mu!r}")
        self.mu: float = float(mu)

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        losses = self.loss(_compute_signs(sample) * self.decision(sample, h)).sum(axis=1)
        return np.where(sample.y >= 0, losses, 0)

    def link_loss(self, sample: Sample, h: FloatArray) -> float:
        pooled = self.pooling(sample.points.scores(h, intercept=False), sample.offsets)
        normalized_scores = pooled * _compute_degree_scales(sample)[:, None]
        source_scores, target_scores = normalized_scores[sample.edges.T]
        differences = np.abs(source_scores - target_scores).sum(axis=1)
        return self.mu * float(sample.edge_weights @ differences)

    def alpha(self, sample: Sample) -> MILProblem:
        signs = _compute_signs(sample)
        n_examples, n_blocks = signs.shape
        links = None
        if self.mu > 0 and len(sample.edges):
            links = Links(
                pairs=np.concatenate([sample.edges + j * n_examples for j in range(n_blocks)]),
                weights=self.mu * np.tile(sample.edge_weights, n_blocks),
                scales=np.tile(_compute_degree_scales(sample), n_blocks),
            )
        is_labeled = np.tile(sample.y >= 0, n_blocks)
        return build_bag_per_label(self, sample, signs, weights=is_labeled, links=links)


def _compute_signs(sample: Sample) -> IntArray:
    """Return the one-vs-rest labels, of shape (n_examples, n_blocks)."""
    first_class = 1 if sample.background or sample.n_classes == 2 else 0
    return np.where(sample.y[:, None] == np.arange(first_class, sample.n_classes), 1, -1)


def _compute_degree_scales(sample: Sample) -> FloatArray:
    """Return 1 / sqrt(degree) for each bag. The value for an isolated bag is unused."""
    degrees = np.bincount(sample.edges.ravel(), np.repeat(sample.edge_weights, 2), len(sample))
    return np.where(degrees > 0, degrees, 1) ** -0.5


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [GraphMIL]
