"""MIL that labels every instance, as mi-SVM does (Andrews et al. 2002).

The loss is min_t sum_j Gamma(t_j s_j), over the labelings t with at least one +1 in a positive bag
and none in a negative bag. `_instance_labeling` has the reduction.
"""

from milcore.core import Reduction, Sample, hookimpl
from milcore.linalg import IntArray
from milcore_problems._instance_labeling import InstanceLabeling


class InstanceMIL(InstanceLabeling):
    """Bags with a binary label, where every instance contributes to the loss."""

    name = "instance_mil"
    binary = True

    def compute_count_bounds(self, sample: Sample) -> tuple[IntArray, IntArray]:
        return sample.y, sample.y * sample.sizes


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [InstanceMIL]
