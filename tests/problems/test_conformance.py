import pytest

import milcore
from milcore.core import get_problem
from milcore.testing import check_reduction


@pytest.mark.parametrize("name", sorted(milcore.problems()))
def test_reduction_passes_conformance_checks(name):
    check_reduction(milcore.problems()[name])


@pytest.mark.parametrize(
    ("name", "options"),
    [("multitask", {"shared": 0.7}), ("graph_mil", {"mu": 2.5}), ("regression", {"epsilon": 0.3})],
)
def test_reduction_with_options_passes_conformance_checks(name, options):
    check_reduction(get_problem(name, **options))
