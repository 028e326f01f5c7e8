"""Complementary labels: Gamma(g * (<w_y, x> - max_{j != y} <w_j, x>)).

g is +1 for "the class is y" and -1 for "the class is not y". The bag is that of `multiclass`, with
the label -g.
"""

from dataclasses import replace

import numpy as np

from milcore.core import Reduction, Sample, hookimpl
from milcore.linalg import FloatArray, IntArray
from milcore_problems._flags import read_flag_signs
from milcore_problems.multiclass import Multiclass


class Complementary(Multiclass):
    """Rows labeled with a class that they do not belong to, except where `is_true`."""

    name = "complementary"
    extras = ("is_true",)

    def get_signs(self, sample: Sample) -> FloatArray:
        return read_flag_signs(sample, "is_true", default=False)

    def accuracy(self, sample: Sample, predicted: IntArray) -> float:
        """Estimate the accuracy, without bias if labels are uniform over the wrong classes."""
        k = sample.n_classes
        is_true = self.get_signs(sample) > 0
        true_fraction = np.average(is_true, weights=sample.weights)
        contradiction_rate = np.average((predicted == sample.y) != is_true, weights=sample.weights)
        return float(1 - (k - 1) / (true_fraction * (k - 2) + 1) * contradiction_rate)

    def example(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return replace(sample, extras={"is_true": rng.random(len(sample)) < 0.3})


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Complementary]
