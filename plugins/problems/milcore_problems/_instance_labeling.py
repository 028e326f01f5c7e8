"""The loss min_t sum_j Gamma(t_j s_j), over the feasible labelings t of a bag's instances.

The minimum is a convex sum minus a convex pooling:

    sum_j [Gamma(s_j) + Gamma(-s_j)] - max_t sum_j Gamma(-t_j s_j)     for any Gamma,
    sum_j Gamma(-s_j) - max_t sum_{j: t_j = +1} s_j                    for the logistic loss.

The second form has half as many terms, and linearizing it is equivalent to fixing the labeling.
"""

from abc import abstractmethod
from dataclasses import replace
from functools import partial

import numpy as np

from milcore.core import (
    LINEAR,
    LOGISTIC,
    Instances,
    Loss,
    MILProblem,
    Pooling,
    Reduction,
    Sample,
    embed,
)
from milcore.linalg import FloatArray, IntArray, rank_within_segments, spread, sum_segments
from milcore.utils import InputError
from milcore_problems._initialization import iter_ridge_starts
from milcore_problems._marks import add_mark_bags, compute_mark_losses


class BestSubset(Pooling):
    """The largest sum over a subset of segment i, of size `min_counts[i]` to `max_counts[i]`."""

    def __init__(self, min_counts: IntArray, max_counts: IntArray) -> None:
        super().__init__("best subset")
        self.min_counts = min_counts
        self.max_counts = max_counts

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        return sum_segments(values * self.shares(values, offsets), offsets)

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        ranks = rank_within_segments(values, offsets)
        min_counts = spread(self.min_counts, offsets)
        max_counts = spread(self.max_counts, offsets)
        is_selected = (ranks < min_counts) | ((ranks < max_counts) & (values > 0))
        # In an all-zero segment every subset is optimal. A uniform subgradient keeps the start
        # W = 0 independent of the row order.
        is_all_zero = spread(sum_segments(np.abs(values), offsets) == 0, offsets)
        return np.where(is_all_zero, min_counts / spread(np.diff(offsets), offsets), is_selected)

    def lipschitz(self, sizes: IntArray) -> FloatArray:
        return np.sqrt(sizes)

    def restricted(self, segments: IntArray) -> Pooling:
        return type(self)(self.min_counts[segments], self.max_counts[segments])


class BestOfPairs(BestSubset):
    """The largest sum of one value from each consecutive pair.

    The counts bound the number of pairs from which the first value is selected.
    """

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        selects_first = super().shares(values[::2] - values[1::2], offsets // 2)
        return np.column_stack([selects_first, 1 - selects_first]).ravel()


class InstanceLabeling(Reduction):
    """Base class of problems whose target bounds the number of positive instances in a bag."""

    takes_bags = True
    takes_covariates = True
    takes_marks = True
    default_loss = "logistic"

    def __init__(
        self, loss: str | Loss | None = None, pooling: str | float | Pooling | None = None
    ) -> None:
        super().__init__(loss, pooling)
        if self.pooling != self.default_pooling:
            raise InputError(
                f"{self.name} labels every instance, so pooling must be "
                f"{self.default_pooling.key!r}, not {pooling!r}"
            )

    @abstractmethod
    def compute_count_bounds(self, sample: Sample) -> tuple[IntArray, IntArray]:
        """Return the minimum and maximum number of positive instances in each bag."""

    def compute_row_scores(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return s, of shape (n_rows,), which includes the covariates of each row's bag."""
        covariate_scores = spread(sample.compute_covariate_scores(h)[:, 0], sample.offsets)
        return np.asarray(sample.points.scores(h)[:, 0] + covariate_scores)

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        scores = self.compute_row_scores(sample, h)
        min_counts, max_counts = self.compute_count_bounds(sample)
        unconstrained_counts = np.add.reduceat(scores > 0, sample.offsets[:-1], dtype=int)
        counts = np.clip(unconstrained_counts, min_counts, max_counts)
        is_positive = rank_within_segments(scores, sample.offsets) < spread(counts, sample.offsets)
        losses = sum_segments(self.loss(np.where(is_positive, scores, -scores)), sample.offsets)
        return losses + compute_mark_losses(self, sample, h)

    def alpha(self, sample: Sample) -> MILProblem:
        min_counts, max_counts = self.compute_count_bounds(sample)
        row_owners = spread(np.arange(len(sample)), sample.offsets)

        def embed_rows(rows: IntArray) -> Instances:
            return embed(rows) + sample.embed_covariates(row_owners[rows])

        def build_singletons(rows: IntArray, labels: IntArray | int) -> MILProblem:
            return self.build(
                sample, embed_rows(rows), sizes=1, labels=labels, owners=row_owners[rows]
            )

        # A bag that is entirely positive or entirely negative needs only this convex sum.
        is_all_positive = min_counts == sample.sizes
        problem = build_singletons(sample.rows, np.where(is_all_positive, 1, -1)[row_owners])
        is_ambiguous = (max_counts > 0) & (min_counts < sample.sizes)
        ambiguous_rows = np.flatnonzero(is_ambiguous[row_owners])
        if not len(ambiguous_rows):
            return add_mark_bags(self, sample, problem)

        sizes = sample.sizes * is_ambiguous
        count_bounds = (min_counts[is_ambiguous], max_counts[is_ambiguous])
        if self.loss == LOGISTIC:
            z = embed_rows(ambiguous_rows)
            pooling = BestSubset(*count_bounds)
            f2 = LINEAR
        else:
            problem += build_singletons(ambiguous_rows, 1)
            z = embed_rows(ambiguous_rows[:, None]) * [1, -1]
            sizes = 2 * sizes
            pooling = BestOfPairs(*count_bounds)
            f2 = self.loss
        problem += self.build(sample, z, sizes=sizes, labels=1, f1=LINEAR, f2=f2, pooling=pooling)
        initializer = partial(iter_ridge_starts, sample, max_counts / sample.sizes)
        return replace(add_mark_bags(self, sample, problem), initializer=initializer)
