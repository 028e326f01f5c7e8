"""Right-censored times: sum_k Gamma(d_k (F + b_k)), over the intervals k with the subject at risk.

d_k is +1 in the interval of the event, and -1 before it. An example becomes one bag per interval,
with the label d_k and the bag term b_k. With the logistic loss, this is the discrete hazard model:
sigmoid(F + b_k) is the probability of the event in interval k, given survival until then.

The interval in which a subject is censored is weighted by its observed fraction, as in a life
table. Dropping it would overestimate the hazard, since an event in that time would be counted.
"""

import numpy as np
from scipy.special import expit

from milcore.core import FREE, LOGISTIC, LOGMEANEXP, MILProblem, Reduction, Sample, Target, hookimpl
from milcore.linalg import FloatArray, IntArray


class Survival(Reduction):
    """Bags with a time and an event indicator."""

    name = "survival"
    target = Target.SURVIVAL
    takes_bags = True
    takes_covariates = True
    pools_only = True
    default_loss = "logistic"
    default_pooling = LOGMEANEXP

    def n_side(self, sample: Sample) -> int:
        return sample.n_covariates + sample.n_classes

    def get_baseline_logits(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return b, the logits of the baseline hazard, of shape (n_intervals,)."""
        return np.asarray(FREE * sample.own_weights(h)[0])

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        signs, exposures = _expand_to_intervals(sample)
        logits = self.decision(sample, h) + self.get_baseline_logits(sample, h)
        return np.asarray(np.sum(exposures * self.loss(signs * logits), axis=1))

    def alpha(self, sample: Sample) -> MILProblem:
        signs, exposures = _expand_to_intervals(sample)
        owners, intervals = np.nonzero(exposures)
        return self.pool_examples(
            sample,
            labels=signs[owners, intervals],
            owners=owners,
            weights=exposures[owners, intervals],
            outside=FREE * sample.embed_own(intervals),
        )

    @property
    def probabilistic(self) -> bool:
        return self.loss == LOGISTIC

    def probabilities(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return the survival function at the interval ends, of shape (n_examples, n_intervals)."""
        logits = self.decision(sample, h) + self.get_baseline_logits(sample, h)
        return np.cumprod(expit(-logits), axis=1)


def _expand_to_intervals(sample: Sample) -> tuple[IntArray, FloatArray]:
    """Return d and the weight of each interval, both of shape (n_examples, n_intervals)."""
    has_event = sample.y[:, :1] == 1
    time = sample.y[:, 1:]
    interval_ends = np.arange(sample.n_classes) + 1
    is_event_interval = has_event & (np.maximum(np.ceil(time), 1) == interval_ends)
    observed_fractions = np.clip(time - interval_ends + 1, 0, 1)
    return np.where(is_event_interval, 1, -1), np.where(is_event_interval, 1, observed_fractions)


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Survival]
