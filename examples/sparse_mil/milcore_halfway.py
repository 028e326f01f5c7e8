"""A pooling that averages the mean and the maximum of a bag."""

from milcore.core import MAX, MEAN, Pooling, hookimpl


class Halfway(Pooling):
    """(mean + max) / 2."""

    keeps_single = True  # It is the identity on a bag with one instance.
    commutes = True  # Adding c to every value adds c to the result.

    def pool(self, values, offsets):
        return (MEAN(values, offsets) + MAX(values, offsets)) / 2

    def shares(self, values, offsets, pooled=None):
        return (MEAN.shares(values, offsets) + MAX.shares(values, offsets)) / 2

    def lipschitz(self, sizes):
        return (MEAN.lipschitz(sizes) + MAX.lipschitz(sizes)) / 2


@hookimpl
def register_poolings():
    return [Halfway("halfway")]
