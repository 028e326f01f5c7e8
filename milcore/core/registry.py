"""Looks up installed problems and solvers by name, and instantiates them."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

from milcore.core.discovery import format_load_failures, get_registered
from milcore.core.reduction import Reduction
from milcore.core.solver import Role, Solver
from milcore.utils import InputError, PluginError

ComponentT = TypeVar("ComponentT", Reduction, Solver)


def problems() -> dict[str, type[Reduction]]:
    """Return the installed `Reduction` classes by name."""
    return get_registered("problems")


def solvers() -> dict[str, type[Solver]]:
    """Return the installed `Solver` classes by name."""
    return get_registered("solvers")


def get_problem(problem: str | Reduction | type[Reduction], /, **options: object) -> Reduction:
    """Instantiate the reduction with this name or class. An instance is returned unchanged."""
    if isinstance(problem, Reduction):
        _check_no_options("problem", options)
        return problem
    if isinstance(problem, type) and issubclass(problem, Reduction):
        return _instantiate("problem", problem, options)
    return _instantiate("problem", _find_class("problem", problem, problems()), options)


def get_solver(solver: str | Solver | type[Solver], /, **options: object) -> Solver:
    """Instantiate the solver with this name or class. An instance is returned unchanged."""
    if isinstance(solver, Solver):
        _check_no_options("solver", options)
        return solver
    if isinstance(solver, type) and issubclass(solver, Solver):
        return _instantiate("solver", solver, options)
    return _instantiate("solver", _find_class("solver", solver, solvers()), options)


def get_solver_by_role(role: Role, /, **options: object) -> Solver:
    """Instantiate the first installed solver that declares `role`."""
    for solver_class in solvers().values():
        if solver_class.role == role:
            return get_solver(solver_class, **options)
    raise PluginError(f"no installed solver has the role {role!r}{format_load_failures()}")


def _check_no_options(category: str, options: Mapping[str, object]) -> None:
    if options:
        raise InputError(
            f"the options {', '.join(options)} cannot be applied to a {category} instance; "
            "pass them to its constructor"
        )


def _find_class(
    category: str, name: object, classes: Mapping[str, type[ComponentT]]
) -> type[ComponentT]:
    if isinstance(name, str) and name in classes:
        return classes[name]
    choices = ", ".join(sorted(classes))
    raise PluginError(
        f"no {category} {name!r} is installed; choose from {choices}{format_load_failures()}"
    )


def _instantiate(
    category: str, component_class: type[ComponentT], options: Mapping[str, object]
) -> ComponentT:
    constructor: Callable[..., ComponentT] = component_class
    try:
        _check_option_names(constructor, *options)
    except TypeError as error:
        valid_names = ", ".join(inspect.signature(constructor).parameters) or "none"
        raise InputError(
            f"the {category} {component_class.name!r} {error}; its options are: {valid_names}"
        ) from None
    return constructor(**options)


@cache
def _check_option_names(constructor: Callable[..., object], *names: str) -> None:
    """Raise `TypeError` unless `constructor` can be called with exactly these keywords."""
    inspect.signature(constructor).bind(**dict.fromkeys(names))
