"""Ordinal classes: sum_k Gamma(sign(y > k) (F - theta_k)), with F as in `mil`.

An example becomes one bag per threshold k, with the label sign(y > k) and the bag term -theta_k.
"""

import numpy as np
from scipy.special import expit

from milcore.core import FREE, LOGISTIC, LOGMEANEXP, MILProblem, Reduction, Sample, Target, hookimpl
from milcore.linalg import FloatArray, IntArray


class Ordinal(Reduction):
    """Bags with one of several ordered classes."""

    name = "ordinal"
    target = Target.GRADE
    takes_bags = True
    takes_covariates = True
    pools_only = True
    default_loss = "logistic"
    default_pooling = LOGMEANEXP

    def n_side(self, sample: Sample) -> int:
        return sample.n_covariates + sample.n_classes - 1

    def get_thresholds(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return theta, of shape (n_classes - 1,). It is unconstrained, so it may be unsorted."""
        return np.asarray(FREE * sample.own_weights(h)[0])

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        differences = self.decision(sample, h) - self.get_thresholds(sample, h)
        is_above = sample.y[:, None] > np.arange(sample.n_classes - 1)
        return np.asarray(self.loss(np.where(is_above, differences, -differences)).sum(axis=1))

    def alpha(self, sample: Sample) -> MILProblem:
        owners, k = np.indices((len(sample), sample.n_classes - 1)).reshape(2, -1)
        labels = np.where(sample.y[owners] > k, 1, -1)
        bag_terms = -FREE * sample.embed_own(k)
        return self.pool_examples(sample, labels=labels, owners=owners, outside=bag_terms)

    def predict(self, sample: Sample, h: FloatArray) -> IntArray:
        """Count the thresholds below F. Under the logistic loss, this is the median class."""
        return np.asarray(np.sum(self.decision(sample, h) > self.get_thresholds(sample, h), axis=1))

    @property
    def probabilistic(self) -> bool:
        return self.loss == LOGISTIC

    def probabilities(self, sample: Sample, h: FloatArray) -> FloatArray:
        cumulative = expit(np.sort(self.get_thresholds(sample, h)) - self.decision(sample, h))
        return np.asarray(np.diff(cumulative, axis=1, prepend=0, append=1))


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Ordinal]
