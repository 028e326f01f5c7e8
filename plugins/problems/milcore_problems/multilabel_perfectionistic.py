"""Perfectionistic multi-label learning: max_j Gamma(y_j <w_j, x>).

The bag is that of `multilabel`, with max pooling.
"""

from milcore.core import MAX, Reduction, hookimpl
from milcore_problems.multilabel import Multilabel


class Perfectionistic(Multilabel):
    """Rows with several labels each. The loss is the maximum over the labels."""

    name = "multilabel_perfectionistic"
    default_pooling = MAX


@hookimpl
def register_problems() -> list[type[Reduction]]:
    return [Perfectionistic]
