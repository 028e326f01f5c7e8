"""Top-1 ranking with feedback: Gamma(g * (<w, x*> - max_{x != x*} <w, x>)).

g is +1 for "x* is the best" and -1 for "x* is not the best". The bag is that of `top1`, with the
label -g.
"""

from dataclasses import replace

import numpy as np

from milcore.core import Reduction, Sample, hookimpl
from milcore.linalg import FloatArray
from milcore_problems._flags import read_flag_signs
from milcore_problems.top1 import Top1


class Top1Feedback(Top1):
    """Sets of items, each labeled with a chosen item and whether that item `is_best`."""

    name = "top1_feedback"
    extras = ("is_best",)

    def get_signs(self, sample: Sample) -> FloatArray:
        return read_flag_signs(sample, "is_best", default=True)

    def example(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return replace(sample, extras={"is_best": rng.random(len(sample)) < 0.6})


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Top1Feedback]
