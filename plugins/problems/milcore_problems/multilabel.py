"""Multi-label learning: (1/k) sum_j Gamma(y_j <w_j, x>).

The bag is {-y_j e_j(x)}, with the label -1, mean pooling, a linear f1 and f2(c) = Gamma(-c).
"""

import numpy as np

from milcore.core import LINEAR, MEAN, MILProblem, Reduction, Sample, embed, hookimpl
from milcore.linalg import FloatArray


class Multilabel(Reduction):
    """Rows with several labels each. The loss is the mean over the labels."""

    name = "multilabel"
    target = "labels"
    default_pooling = MEAN
    likelihood_pooling = MEAN

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        losses = self.loss((2 * sample.y - 1) * sample.points.scores(h))
        return self.pooling(losses.ravel(), sample.offsets * sample.n_classes)

    def alpha(self, sample: Sample) -> MILProblem:
        k = sample.n_classes
        z = (1 - 2 * sample.y) * embed(sample.rows[:, None], np.arange(k))
        return self.build(sample, z, sizes=k, labels=-1, n_blocks=k, f1=LINEAR, f2=self.loss)


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Multilabel]
