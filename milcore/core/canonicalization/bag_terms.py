"""Represents a bag term as the last element of its group, if it cannot move inside the pooling."""

from types import ModuleType

import numpy as np

from milcore.core.losses import LINEAR, CvxpyExpression, Loss
from milcore.core.poolings import Pooling
from milcore.linalg import FloatArray, IntArray


class BagTermPooling(Pooling):
    """Psi{f2(v_j) : all j but the last} + v_last, which is convex and non-decreasing like Psi."""

    def __init__(self, pooling: Pooling, f2: Loss) -> None:
        super().__init__(f"{pooling.name} plus a bag term")
        self.pooling = pooling
        self.f2 = f2
        # These class attributes depend on the arguments, so the instance shadows them.
        attributes = vars(self)
        attributes.update(smooth=pooling.smooth and f2.smooth and pooling.p is None)
        if pooling.conic and pooling.tangent and f2 == LINEAR:
            attributes.update(quadratic=pooling.quadratic)
        else:
            attributes.update(conic=None, tangent=None)

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        instances, bag_terms, instance_offsets = _split_groups(offsets)
        pooled = self.pooling(self.f2(-values[instances]), instance_offsets)
        return np.asarray(pooled + values[bag_terms])

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        instances, _, instance_offsets = _split_groups(offsets)
        margins = -values[instances]
        pooling_slopes = self.pooling.shares(self.f2(margins), instance_offsets)
        subgradient = np.ones(len(values))
        subgradient[instances] = pooling_slopes * -self.f2.slope(margins)
        return subgradient

    def tangent(self, weights: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        instances, _, instance_offsets = _split_groups(offsets)
        instance_weights, intercepts = self.pooling.tangent(weights[instances], instance_offsets)
        subgradient = np.ones(len(weights))
        subgradient[instances] = instance_weights
        return subgradient, intercepts

    def conic(self, cp: ModuleType, v: CvxpyExpression, offsets: IntArray) -> CvxpyExpression:
        instances, bag_terms, instance_offsets = _split_groups(offsets)
        return self.pooling.conic(cp, v[instances], instance_offsets) + v[bag_terms]

    def restricted(self, segments: IntArray) -> Pooling:
        return BagTermPooling(self.pooling.restricted(segments), self.f2)


def _split_groups(offsets: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return the indices of the instances, those of the bag terms, and the instances' offsets."""
    bag_terms = offsets[1:] - 1
    instances = np.delete(np.arange(offsets[-1]), bag_terms)
    return instances, bag_terms, offsets - np.arange(len(offsets))
