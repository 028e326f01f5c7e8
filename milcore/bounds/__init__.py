"""Generalization bounds that apply to every reduction.

For a loss in [0, 1] and n independent examples, with probability 1 - delta every W in a ball has

    risk <= empirical risk + 2 Rad + 3 sqrt(log(2 / delta) / (2 n)).

Rad, the empirical Rademacher complexity, is bounded on the reduced problem by Maurer's vector
contraction inequality (2016). docs/bounds.md has the derivation.
"""

from milcore.bounds._bound import GeneralizationBound, generalization_bound
from milcore.bounds._complementary import Comparison, compare_with_ishida, multiclass_error_bound

__all__ = [
    "Comparison",
    "GeneralizationBound",
    "compare_with_ishida",
    "generalization_bound",
    "multiclass_error_bound",
]
