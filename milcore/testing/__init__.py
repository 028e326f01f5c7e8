"""Conformance checks for plugin authors. They need neither pytest nor Hypothesis.

Call one of the `check_*` functions, which return the checks that they skipped. Or generate one
pytest test per invariant:

    @pytest.mark.parametrize("check", reduction_checks(MyReduction), ids=str)
    def test_conformance(check):
        check()
"""

from milcore.testing._bag_estimator_checks import bag_estimator_checks, check_bag_estimator
from milcore.testing._function_checks import check_loss, check_pooling
from milcore.testing._reduction_checks import check_reduction, reduction_checks
from milcore.testing._runner import Check
from milcore.testing._solver_checks import check_solver, solver_checks

__all__ = [
    "Check",
    "bag_estimator_checks",
    "check_bag_estimator",
    "check_loss",
    "check_pooling",
    "check_reduction",
    "check_solver",
    "reduction_checks",
    "solver_checks",
]
