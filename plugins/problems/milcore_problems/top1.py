"""Top-1 ranking: Gamma(<w, x*> - max_{x != x*} <w, x>), for the chosen item x* of each set.

The bag is {x - x* : x != x*}, with the label -1. For a pooling other than max, the margin is
-Psi_{x != x*} (<w, x> - <w, x*>). A set with one item has no loss.
"""

import numpy as np

from milcore.core import SOFTMAX, MILProblem, Reduction, Sample, embed, hookimpl
from milcore.linalg import FloatArray, IntArray, offsets_of, spread


class Top1(Reduction):
    """Sets of items, each labeled with the index of its best item."""

    name = "top1"
    target = "position"
    takes_bags = True
    likelihood_pooling = SOFTMAX

    def get_signs(self, sample: Sample) -> FloatArray:
        """Return g for each set: +1 if the chosen item is the best, and -1 if it is not."""
        return np.ones(len(sample))

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        scores = sample.points.scores(h)[:, 0]
        chosen_rows = sample.offsets[:-1] + sample.y
        differences = np.delete(scores - spread(scores[chosen_rows], sample.offsets), chosen_rows)
        has_alternatives = sample.sizes > 1
        margins = -self.pooling(differences, offsets_of(sample.sizes[has_alternatives] - 1))
        losses = np.zeros(len(sample))
        losses[has_alternatives] = self.loss(self.get_signs(sample)[has_alternatives] * margins)
        return losses

    def alpha(self, sample: Sample) -> MILProblem:
        chosen_rows = spread(sample.offsets[:-1] + sample.y, sample.offsets)
        is_alternative = sample.rows != chosen_rows
        z = embed(sample.rows[is_alternative]) - embed(chosen_rows[is_alternative])
        return self.build(sample, z, sizes=sample.sizes - 1, labels=-self.get_signs(sample))

    def accuracy(self, sample: Sample, predicted: IntArray) -> float:
        is_consistent = (predicted == sample.y) == (self.get_signs(sample) > 0)
        return float(np.average(is_consistent, weights=sample.weights))


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Top1]
