"""Regression on bags: (|F - y| - epsilon)_+, or its square, with F as in `mil`.

For the hinge or squared hinge, this equals Gamma(1 + epsilon - (F - y)) + Gamma(1 + epsilon +
(F - y)). An example therefore becomes a bag labeled -1 that penalizes F > y, and a bag labeled +1
that penalizes F < y. A censored value has only the second bag if the true value is above y,
and only the first if it is below y.
"""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from milcore.core import (
    FREE,
    HINGE,
    SQUARED_HINGE,
    LogMeanExp,
    Loss,
    MILProblem,
    Pooling,
    Reduction,
    Sample,
    Target,
    hookimpl,
)
from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.metrics import parse_censoring_signs
from milcore.utils import InputError

# The margin loss Gamma for each regression loss.
_MARGIN_LOSSES = {
    "squared": SQUARED_HINGE,
    "squared_epsilon_insensitive": SQUARED_HINGE,
    "absolute": HINGE,
    "epsilon_insensitive": HINGE,
}


class Regression(Reduction):
    """Bags with a continuous target. The extra `relation` ("<", "=" or ">") marks censoring."""

    name = "regression"
    target: ClassVar[str] = Target.NUMBER
    takes_bags = True
    takes_covariates = True
    extras = ("relation",)
    default_loss = "squared"
    # Smooth, and within log(bag size) / 4 standard deviations of y of the maximum.
    default_pooling = LogMeanExp(4)

    def __init__(
        self,
        loss: str | Loss | None = None,
        pooling: str | float | Pooling | None = None,
        epsilon: float = 0.0,
    ) -> None:
        margin_loss = _get_margin_loss(self.default_loss if loss is None else loss)
        if not (isinstance(epsilon, Real) and 0 <= float(epsilon) < np.inf):
            raise InputError(f"epsilon must be a number of at least 0, not {epsilon!r}")
        super().__init__(margin_loss, pooling)
        self.epsilon: float = float(epsilon)

    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        errors = np.nan_to_num(self.decision(sample, h) - sample.y.reshape(len(sample), -1))
        margin = 1 + self.epsilon / np.abs(sample.unit)
        losses = np.dstack([self.loss(margin - errors), self.loss(margin + errors)])
        return np.asarray(np.sum(losses * _compute_penalty_mask(sample), axis=(1, 2)))

    def alpha(self, sample: Sample) -> MILProblem:
        y = sample.y.reshape(len(sample), -1)
        owners, outputs, directions = np.nonzero(_compute_penalty_mask(sample))
        labels = 2 * directions - 1
        margins = 1 + self.epsilon / np.abs(np.broadcast_to(sample.unit, y.shape[1]))
        shifts = labels * margins[outputs] - y[owners, outputs]
        # A larger constant feature leaves the intercept nearly unpenalized. `beta` rescales it.
        points = sample.points.with_constant(FREE * sample.points.constant)
        return self.build_bags(
            replace(sample, points=points), owners, outputs, labels=labels, shifts=shifts
        )

    def build_bags(
        self, sample: Sample, owners: IntArray, outputs: IntArray, **fields: Any
    ) -> MILProblem:
        """Return the problem whose bag i has the rows of `owners[i]`, scored for `outputs[i]`."""
        return self.pool_examples(sample, owners=owners, **fields)

    def beta(self, W: FloatArray) -> FloatArray:
        return np.column_stack([W[:, :-1], W[:, -1] * FREE])

    def beta_inverse(self, h: FloatArray) -> FloatArray:
        return np.column_stack([h[:, :-1], h[:, -1] / FREE])

    def example(self, sample: Sample, rng: np.random.Generator) -> Sample:
        relation = rng.choice(["<", "=", "=", ">"], sample.y.shape)
        return replace(sample, extras={"relation": relation})


def _get_margin_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, str) and loss in _MARGIN_LOSSES:
        return _MARGIN_LOSSES[loss]
    try:
        return Loss.named(loss)
    except InputError as error:
        names = ", ".join(map(repr, _MARGIN_LOSSES))
        raise InputError(f"regression takes the losses {names}; any other {error}") from None


def _compute_penalty_mask(sample: Sample) -> BoolArray:
    """Return whether F > y and whether F < y is penalized, of shape (n_examples, n_outputs, 2)."""
    y = sample.y.reshape(len(sample), -1)
    censoring_signs = parse_censoring_signs(sample.extras.get("relation"), y, sample.unit)
    is_penalized = np.dstack([censoring_signs <= 0, censoring_signs >= 0])
    return np.asarray(is_penalized & ~np.isnan(y)[:, :, None])


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Regression]
