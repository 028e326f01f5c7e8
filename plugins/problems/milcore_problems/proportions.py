"""Learning from label proportions.

The loss is min_t sum_j Gamma(t_j s_j), over the labelings t in which the fraction y of the
instances is +1. `_instance_labeling` has the reduction.
"""

import numpy as np
from scipy.special import expit

from milcore.core import LOGISTIC, MEAN, Reduction, Sample, Target, hookimpl
from milcore.linalg import FloatArray, IntArray
from milcore_problems._instance_labeling import InstanceLabeling


class Proportions(InstanceLabeling):
    """Bags labeled with the fraction of their instances that is positive."""

    name = "proportions"
    target = Target.SHARE
    default_pooling = MEAN

    def compute_count_bounds(self, sample: Sample) -> tuple[IntArray, IntArray]:
        positive_counts = np.rint(sample.y * sample.sizes).astype(int)
        return positive_counts, positive_counts

    def decision(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return the expected positive fraction; for a non-logistic loss, that of scores > 0."""
        scores = self.compute_row_scores(sample, h)[:, None]
        probabilities = expit(scores) if self.loss == LOGISTIC else 1.0 * (scores > 0)
        return MEAN(probabilities, sample.offsets)


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Proportions]
