"""Multi-class learning: Gamma(<w_y, x> - max_{j != y} <w_j, x>).

The bag is {e_j(x) - e_y(x) : j != y}, with the label -1. For a pooling other than max, the margin
is -Psi_{j != y} (<w_j, x> - <w_y, x>).
"""

import numpy as np

from milcore.core import SOFTMAX, MILProblem, Reduction, Sample, embed, hookimpl
from milcore.linalg import FloatArray


class Multiclass(Reduction):
    """Rows with one class each."""

    name = "multiclass"
    likelihood_pooling = SOFTMAX

    def get_signs(self, sample: Sample) -> FloatArray:
        """Return g for each row: +1 if it belongs to the class y, and -1 if it does not."""
        return np.ones(len(sample))

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        k = sample.n_classes
        scores = sample.points.scores(h)
        is_label = np.arange(k) == sample.y[:, None]
        differences = (scores - scores[is_label][:, None])[~is_label]
        margins = -self.pooling(differences, sample.offsets * (k - 1))
        return self.loss(self.get_signs(sample) * margins)

    def alpha(self, sample: Sample) -> MILProblem:
        k = sample.n_classes
        x = sample.rows[:, None]
        y = sample.y[:, None]
        other_classes = np.arange(k - 1) + (np.arange(k - 1) >= y)
        z = embed(x, other_classes) - embed(x, y)
        return self.build(sample, z, sizes=k - 1, labels=-self.get_signs(sample), n_blocks=k)


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Multiclass]
