import pytest

from milcore.core import get_problem, get_solver
from milcore.utils import InputError, PluginError


def test_get_solver_unknown_name_lists_installed_solvers():
    with pytest.raises(PluginError, match=r"'workingset'.*cvxpy.*working_set"):
        get_solver("workingset")


def test_get_problem_unknown_option_lists_valid_options():
    with pytest.raises(InputError, match="loss, pooling, shared"):
        get_problem("multitask", mu=1)


def test_get_problem_rejects_options_for_instance():
    with pytest.raises(InputError, match=r"pooling.*constructor"):
        get_problem(get_problem("mil"), pooling="mean")
