"""Multiple-instance learning: Gamma(y F), where F = Psi_z <w, z> + <v, covariates>.

The bag is the example itself, with the label y.
"""

from milcore.core import LOGISTIC, SOFTMAX, LogMeanExp, MILProblem, Reduction, Sample, hookimpl
from milcore.linalg import FloatArray
from milcore_problems._marks import add_mark_bags, compute_mark_losses


class MIL(Reduction):
    """Bags with a binary label."""

    name = "mil"
    takes_bags = True
    takes_covariates = True
    takes_marks = True
    binary = True
    likelihood_pooling = SOFTMAX

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        margins = (2 * sample.y - 1) * self.decision(sample, h)[:, 0]
        return self.loss(margins) + compute_mark_losses(self, sample, h)

    def alpha(self, sample: Sample) -> MILProblem:
        problem = self.pool_examples(sample, labels=2 * sample.y - 1)
        return add_mark_bags(self, sample, problem)

    @property
    def probabilistic(self) -> bool:
        return super().probabilistic or is_logmeanexp_logistic(self)


def is_logmeanexp_logistic(reduction: Reduction) -> bool:
    """Return True for the softmax model of a bag's log-odds, corrected for the bag size."""
    return reduction.loss == LOGISTIC and isinstance(reduction.pooling, LogMeanExp)


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [MIL]
