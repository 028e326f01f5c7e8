"""Partial labels: Gamma(Psi_{j in S} <w_j, x>) + Gamma(-Psi_{j not in S} <w_j, x>)."""

import numpy as np

from milcore.core import Reduction, embed, hookimpl, offsets_of


class PartialLabels(Reduction):
    """Rows labeled with a set S of candidate classes, one of which is correct."""

    name = "partial_labels"
    target = "labels"  # y[i, j] is 1 if class j is a candidate for row i.

    def original_loss(self, sample, h):
        scores = sample.points.scores(h)
        losses = np.zeros(len(sample))
        for sign, mask in ((+1, sample.y == 1), (-1, sample.y == 0)):
            sizes = mask.sum(axis=1)
            pooled = self.pooling(scores[mask], offsets_of(sizes[sizes > 0]))
            losses[sizes > 0] += self.loss(sign * pooled)
        return losses

    def alpha(self, sample):
        n, k = sample.y.shape
        z = embed(sample.rows[:, None], np.argsort(-sample.y, axis=1))  # Candidates come first.
        sizes = np.column_stack([sample.y.sum(axis=1), k - sample.y.sum(axis=1)])
        labels = np.tile([+1, -1], n)
        owners = np.repeat(sample.rows, 2)
        return self.build(sample, z, sizes=sizes, labels=labels, owners=owners, n_blocks=k)

    def predict(self, sample, h):
        return self.decision(sample, h).argmax(axis=1)


@hookimpl
def register_problems():
    return [PartialLabels]
