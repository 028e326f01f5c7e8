"""Several binary outputs per bag: the loss of `mil`, summed over the observed outputs.

An example becomes one bag per observed output. `_multioutput` has the optional shared block.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from milcore.core import SOFTMAX, Loss, MILProblem, Pooling, Reduction, Sample, hookimpl
from milcore.linalg import FloatArray, IntArray
from milcore_problems._marks import add_mark_bags, compute_mark_losses
from milcore_problems._multioutput import SharedBlock, insert_missing_values
from milcore_problems.mil import is_logmeanexp_logistic


class MultiMIL(Reduction):
    """Bags with several binary outputs, any of which may be missing."""

    name = "multi_mil"
    target = "class_columns"
    takes_bags = True
    takes_covariates = True
    takes_marks = True
    likelihood_pooling = SOFTMAX

    def __init__(
        self,
        loss: str | Loss | None = None,
        pooling: str | float | Pooling | None = None,
        loadings: ArrayLike | None = None,
    ) -> None:
        super().__init__(loss, pooling)
        self.shared_block = SharedBlock(loadings)

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        signs = _get_bag_signs(sample)
        losses = self.loss(signs * self.decision(sample, h)) * _get_cell_weights(sample)
        bag_losses = np.sum(losses, axis=1, where=signs != 0)
        return np.asarray(bag_losses + compute_mark_losses(self, sample, h, signs))

    def alpha(self, sample: Sample) -> MILProblem:
        signs = _get_bag_signs(sample)
        outputs, owners = np.nonzero(signs.T)
        weights = _get_cell_weights(sample)[owners, outputs]
        problem = self.shared_block.build_bags(
            self, sample, owners, outputs, labels=signs[owners, outputs], weights=weights
        )
        embed_rows = partial(self.shared_block.embed_rows, output_count=signs.shape[1])
        return add_mark_bags(self, sample, problem, signs, embed_rows)

    def beta(self, W: FloatArray) -> FloatArray:
        return self.shared_block.beta(W)

    def beta_inverse(self, h: FloatArray) -> FloatArray:
        return self.shared_block.beta_inverse(h)

    @property
    def probabilistic(self) -> bool:
        return super().probabilistic or is_logmeanexp_logistic(self)

    def example(self, sample: Sample, rng: np.random.Generator) -> Sample:
        y = rng.integers(2, size=(len(sample), 3))
        return replace(sample, y=insert_missing_values(y, rng), n_classes=3)


def _get_bag_signs(sample: Sample) -> IntArray:
    """Return +1, -1, or 0 for a missing output, of shape (n_examples, n_outputs)."""
    return np.asarray(np.nan_to_num(2 * sample.y - 1), dtype=np.int64)


def _get_cell_weights(sample: Sample) -> FloatArray:
    """Return the weight of each example's class in each output, of the shape of `sample.y`."""
    if sample.output_class_weights is None:
        return np.ones(sample.y.shape)
    negative_weights, positive_weights = sample.output_class_weights.T
    return np.asarray(np.where(sample.y == 1, positive_weights, negative_weights))


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [MultiMIL]
