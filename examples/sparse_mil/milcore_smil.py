"""sMIL (Bunescu and Mooney 2007): a positive bag's mean needs a margin of only (2 - |B|) / |B|."""

import numpy as np

from milcore.core import MAX, MEAN, Reduction, embed, hookimpl, spread


class SparseMIL(Reduction):
    """Bags with a binary label, where a positive bag may contain only one positive instance."""

    name = "smil"
    takes_bags = True
    binary = True
    default_pooling = MEAN

    def original_loss(self, sample, h):
        scores = sample.points.scores(h)[:, 0]
        positive_losses = self.loss(self.pooling(scores, sample.offsets) + 2 - 2 / sample.sizes)
        negative_losses = np.add.reduceat(self.loss(-scores), sample.offsets[:-1])
        return np.where(sample.y == 1, positive_losses, negative_losses)

    def alpha(self, sample):
        positives = np.flatnonzero(sample.y)
        shifts = 2 - 2 / sample.sizes[positives]
        problem = self.pool_examples(sample, labels=1, owners=positives, shifts=shifts)
        # Each row of a negative example is a separate bag.
        rows = np.flatnonzero(spread(sample.y == 0, sample.offsets))
        owners = spread(np.arange(len(sample)), sample.offsets)[rows]
        z = embed(rows)
        return problem + self.build(sample, z, sizes=1, labels=-1, owners=owners, pooling=MAX)

    def decision(self, sample, h):
        return MAX(sample.points.scores(h), sample.offsets)


@hookimpl
def register_problems():
    return [SparseMIL]
