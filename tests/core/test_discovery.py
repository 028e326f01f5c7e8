import sys

import pytest

from milcore.core import (
    Loss,
    Pooling,
    TopK,
    get_problem,
    get_registered,
    load_plugins,
    problems,
    solvers,
)
from milcore.utils import PluginError

MODULE_HEADER = """
from milcore.core import Reduction, hookimpl

class Extra(Reduction):
    name = {name!r}
    original_loss = alpha = lambda *arguments: None
"""
PROBLEM_HOOK = "@hookimpl\ndef register_problems():\n    return [Extra]\n"
COMPONENT_HOOKS = """
from dataclasses import replace
from milcore.core import LOGISTIC, Pooling, PoolingFamily, TopK

IMPORT_TIME_POOLING = Pooling.named("top3")  # The registry is still loading.
register_losses = hookimpl(lambda: [replace(LOGISTIC, name='custom')])
register_poolings = hookimpl(lambda: [PoolingFamily("bestK", {"best2": TopK(2)}.get)])
register_kernels = hookimpl(lambda: {"dot": lambda A, B: A @ B.T})
register_readers = hookimpl(lambda: [Extra()])
"""
BUILTIN_SOLVERS = {
    "auto",
    "batched",
    "cutting_plane",
    "cvxpy",
    "dca",
    "kernel_dca",
    "quasi_newton",
    "smooth",
    "working_set",
}


@pytest.fixture
def install_module(install_plugin):
    """Return a function that installs a plugin with a reduction `Extra`, followed by `source`."""

    def install(distribution, source, problem_name="extra"):
        install_plugin(distribution, MODULE_HEADER.format(name=problem_name) + source)

    return install


def find_plugins(distribution):
    return [plugin for plugin in load_plugins() if plugin.distribution == distribution]


def test_load_plugins_loads_builtins_from_entry_points():
    plugins = find_plugins("milcore")
    assert [plugin.error for plugin in plugins if plugin.error] == []
    assert sum(len(plugin.problems) for plugin in plugins) == 17
    assert {name for plugin in plugins for name in plugin.solvers} == BUILTIN_SOLVERS


@pytest.mark.parametrize(
    ("source", "problem_name", "expected_error"),
    [
        ("import missing_module", "extra", "ModuleNotFoundError"),
        ("def (", "extra", "SyntaxError"),
        ("raise SystemExit(3)", "extra", "SystemExit"),
        (PROBLEM_HOOK.replace("problems", "problem"), "extra", "unknown hook 'register_problem'"),
        (
            PROBLEM_HOOK + PROBLEM_HOOK.replace("problems", "solver"),
            "extra",
            "unknown hook 'register_solver'",
        ),
        (PROBLEM_HOOK.replace("@hookimpl", ""), "extra", "@hookimpl"),
        (PROBLEM_HOOK.replace("[Extra]", "1 / 0"), "extra", "ZeroDivisionError"),
        (PROBLEM_HOOK.replace("[Extra]", "[Extra, Reduction]"), "extra", "concrete subclass"),
        (PROBLEM_HOOK.replace("problems", "solvers"), "extra", "subclass of Solver"),
        (PROBLEM_HOOK.replace("problems", "losses"), "extra", "Loss object"),
        (PROBLEM_HOOK.replace("problems", "poolings"), "extra", "Pooling object"),
        (COMPONENT_HOOKS.replace("'custom'", "'hinge'"), "extra", "'hinge' is taken by milcore"),
        (PROBLEM_HOOK, None, "Extra has no name"),
        (PROBLEM_HOOK, "mil", "'mil' is taken by milcore"),
    ],
)
def test_load_plugins_isolates_failure(install_module, source, problem_name, expected_error):
    original_problems = problems()
    original_solvers = solvers()

    install_module("acme-broken", source, problem_name)
    install_module("acme-valid", PROBLEM_HOOK, "valid")

    (broken_plugin,) = find_plugins("acme-broken")
    assert expected_error in broken_plugin.error
    assert broken_plugin.version == "1.2"
    assert problems() == {**original_problems, "valid": sys.modules["acme_valid"].Extra}
    assert solvers() == original_solvers
    with pytest.raises(PluginError, match=r"'extra'.*acme-broken failed to load"):
        get_problem("extra")


def test_load_plugins_resolves_name_conflict_alphabetically(install_module):
    install_module("acme-two", PROBLEM_HOOK)
    install_module("acme-one", PROBLEM_HOOK)
    assert type(get_problem("extra")).__module__ == "acme_one"
    (rejected_plugin,) = find_plugins("acme-two")
    assert "taken by acme-one" in rejected_plugin.error


def test_load_plugins_registers_losses_poolings_kernels_and_readers(install_module):
    install_module("acme-components", COMPONENT_HOOKS)
    (plugin,) = find_plugins("acme-components")
    assert plugin.error is None
    assert Loss.named("custom").is_registered
    assert Pooling.named("best2") == TopK(2)
    assert "dot" in get_registered("kernels")
    assert "extra" in get_registered("readers")


def test_load_plugins_allows_lookup_at_import_time(install_module):
    install_module("acme-components", COMPONENT_HOOKS)
    load_plugins()
    pooling = sys.modules["acme_components"].IMPORT_TIME_POOLING
    assert pooling == TopK(3)
