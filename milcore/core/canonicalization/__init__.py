"""Transformations of a `MILProblem` into the forms that solvers work on.

`simplify_problem` returns a cheaper equivalent problem, and `make_convex_form` a `ConvexForm`.
"""

from milcore.core.canonicalization.bag_terms import BagTermPooling
from milcore.core.canonicalization.convex_form import ConvexForm, GroupFamily
from milcore.core.canonicalization.convexification import Outline, make_convex_form, outline
from milcore.core.canonicalization.simplification import (
    replace_bags_with_rows,
    simplify_problem,
    split_blocks,
)

__all__ = [
    "BagTermPooling",
    "ConvexForm",
    "GroupFamily",
    "Outline",
    "make_convex_form",
    "outline",
    "replace_bags_with_rows",
    "simplify_problem",
    "split_blocks",
]
