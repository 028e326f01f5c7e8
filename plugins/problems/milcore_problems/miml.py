"""Multi-instance multi-label learning: sum_j Gamma(y_j F_j), with F_j as in `mil`.

An example becomes one bag {e_j(z)} per label j, with the label y_j.
"""

from typing import Any

import numpy as np

from milcore.core import SOFTMAX, MILProblem, Reduction, Sample, Target, hookimpl
from milcore.linalg import FloatArray, IntArray
from milcore_problems._marks import add_mark_bags, compute_mark_losses
from milcore_problems.mil import is_logmeanexp_logistic


class MIML(Reduction):
    """Bags with several labels, or with one of several classes."""

    name = "miml"
    target = Target.LABELS
    takes_bags = True
    takes_covariates = True
    takes_marks = True
    takes_background = True
    likelihood_pooling = SOFTMAX

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        signs = _compute_signs(sample)
        losses = self.loss(signs * self.decision(sample, h)).sum(axis=1)
        return np.asarray(losses + compute_mark_losses(self, sample, h, signs))

    def alpha(self, sample: Sample) -> MILProblem:
        signs = _compute_signs(sample)
        return add_mark_bags(self, sample, build_bag_per_label(self, sample, signs), signs)

    @property
    def probabilistic(self) -> bool:
        return super().probabilistic or is_logmeanexp_logistic(self)


def build_bag_per_label(
    reduction: Reduction, sample: Sample, signs: IntArray, **fields: Any
) -> MILProblem:
    """Return the problem whose bag j * n + i is example i in block j, labeled `signs[i, j]`."""
    blocks, owners = np.indices(signs.T.shape)
    return reduction.pool_examples(
        sample, labels=signs.T, owners=owners, blocks=blocks, n_blocks=signs.shape[1], **fields
    )


def _compute_signs(sample: Sample) -> IntArray:
    """Return y as -1 or +1, of shape (n_examples, n_blocks). The background class has no block."""
    return np.asarray(2 * sample.y[:, int(sample.background) :] - 1)


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [MIML]
