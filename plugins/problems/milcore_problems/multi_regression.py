"""Several continuous outputs per bag: the loss of `regression`, summed over the observed outputs.

Each output has its own block. `_multioutput` has the optional shared block.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from milcore.core import Loss, MILProblem, Pooling, Reduction, Sample, hookimpl
from milcore.linalg import FloatArray, IntArray
from milcore_problems._multioutput import SharedBlock, insert_missing_values
from milcore_problems.regression import Regression


class MultiRegression(Regression):
    """Bags with several continuous outputs, any of which may be missing."""

    name = "multi_regression"
    target = "number_columns"

    def __init__(
        self,
        loss: str | Loss | None = None,
        pooling: str | float | Pooling | None = None,
        epsilon: float = 0.0,
        loadings: ArrayLike | None = None,
    ) -> None:
        super().__init__(loss, pooling, epsilon)
        self.shared_block = SharedBlock(loadings)

    def build_bags(
        self, sample: Sample, owners: IntArray, outputs: IntArray, **fields: Any
    ) -> MILProblem:
        return self.shared_block.build_bags(self, sample, owners, outputs, **fields)

    def beta(self, W: FloatArray) -> FloatArray:
        return super().beta(self.shared_block.beta(W))

    def beta_inverse(self, h: FloatArray) -> FloatArray:
        return self.shared_block.beta_inverse(super().beta_inverse(h))

    def example(self, sample: Sample, rng: np.random.Generator) -> Sample:
        y = rng.standard_normal((len(sample), 3)).round(1)
        return super().example(replace(sample, y=insert_missing_values(y, rng), n_classes=3), rng)


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [MultiRegression]
