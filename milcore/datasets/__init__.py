"""Seeded data generators for demonstrations, tests and benchmarks.

`random_state` is a seed, a NumPy generator, or None for unseeded data. It determines the examples
but never the labeling rule, so two seeds give a training set and a test set of the same problem.
"""

from milcore.datasets._bags import make_choice_sets, make_digit_bags, make_witness_bags
from milcore.datasets._rows import make_artificial, make_complementary_labels
from milcore.datasets._slides import make_slides

__all__ = [
    "make_artificial",
    "make_choice_sets",
    "make_complementary_labels",
    "make_digit_bags",
    "make_slides",
    "make_witness_bags",
]
