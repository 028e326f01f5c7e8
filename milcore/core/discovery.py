"""Loads the installed plugins from their entry points, once, and indexes their components."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import Distribution, EntryPoint, entry_points
from typing import Any, NamedTuple

import pluggy

from milcore.core import hookspecs
from milcore.utils import InputError, PluginError


@dataclass(frozen=True, eq=False)
class Plugin:
    """One entry point, with the components that it registered by category and name.

    Attributes:
        error: The reason why it failed to load, or None.
    """

    entry_point: str
    distribution: str
    version: str
    problems: Mapping[str, Any] = field(default_factory=dict)
    solvers: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    losses: Mapping[str, Any] = field(default_factory=dict)
    poolings: Mapping[str, Any] = field(default_factory=dict)
    kernels: Mapping[str, Any] = field(default_factory=dict)
    readers: Mapping[str, Any] = field(default_factory=dict)
    label_kinds: Mapping[str, Any] = field(default_factory=dict)
    estimators: Mapping[str, Any] = field(default_factory=dict)


class _ComponentSpec(NamedTuple):
    """What the hook `register_<category>` must return."""

    description: str
    is_valid: Callable[[object], bool]


def _get_category(component: object) -> object:
    """Return the category that a base class declares. The base classes import this module."""
    return getattr(component, "_plugin_category", None)


def _make_subclass_check(category: str) -> Callable[[object], bool]:
    def is_valid(component: object) -> bool:
        is_concrete_class = inspect.isclass(component) and not inspect.isabstract(component)
        return is_concrete_class and _get_category(component) == category

    return is_valid


def _make_instance_check(category: str) -> Callable[[object], bool]:
    return lambda component: not inspect.isclass(component) and _get_category(component) == category


def is_estimator_class(component: object) -> bool:
    """Return True for a scikit-learn predictor class, without importing scikit-learn."""
    method_names = ("fit", "predict", "_get_param_names")
    return inspect.isclass(component) and all(hasattr(component, name) for name in method_names)


def _is_estimator_entry(component: object) -> bool:
    return ":" in component if isinstance(component, str) else is_estimator_class(component)


_COMPONENT_SPECS = {
    "problems": _ComponentSpec(
        "a concrete subclass of Reduction", _make_subclass_check("problems")
    ),
    "solvers": _ComponentSpec("a concrete subclass of Solver", _make_subclass_check("solvers")),
    "label_kinds": _ComponentSpec("a subclass of LabelKind", _make_subclass_check("label_kinds")),
    "losses": _ComponentSpec("a Loss object", _make_instance_check("losses")),
    "poolings": _ComponentSpec("a Pooling object", _make_instance_check("poolings")),
    "kernels": _ComponentSpec("a function", callable),
    "readers": _ComponentSpec("a reader", lambda component: True),
    "estimators": _ComponentSpec(
        "a subclass of sklearn.base.BaseEstimator with fit and predict, or its path 'module:Class'",
        _is_estimator_entry,
    ),
}
# Set during `load_plugins`, so that a lookup at import time sees the plugins loaded so far.
_plugins_in_progress: ContextVar[list[Plugin] | None] = ContextVar("plugins", default=None)


@cache
def load_plugins() -> tuple[Plugin, ...]:
    """Load every entry point, built-ins first. A failure is recorded and affects no other."""
    plugins: list[Plugin] = []
    token = _plugins_in_progress.set(plugins)
    try:
        for entry_point in sorted(entry_points(group="milcore"), key=_get_load_order):
            plugins.append(_load_plugin(entry_point, plugins))
    finally:
        _plugins_in_progress.reset(token)
    return tuple(plugins)


def get_registered(category: str) -> dict[str, Any]:
    """Return the components of the hook `register_<category>` by name, such as for "losses"."""
    if category not in _COMPONENT_SPECS:
        raise InputError(f"category must be one of {', '.join(_COMPONENT_SPECS)}, not {category!r}")
    return dict(_index_components(_get_available_plugins(), category))


def format_load_failures() -> str:
    """Return a suffix for an error message that lists the plugins that failed to load."""
    return "".join(
        f"; the plugin {plugin.entry_point!r} of {plugin.distribution} failed to load "
        f"({plugin.error})"
        for plugin in _get_available_plugins()
        if plugin.error
    )


def make_unknown_name_error(prefix: str, category: str, name: object) -> InputError:
    """Return the error "<prefix> one of <registered names>, not <name>"."""
    choices = ", ".join(map(repr, get_registered(category)))
    return InputError(f"{prefix} one of {choices}, not {name!r}{format_load_failures()}")


def _get_available_plugins() -> tuple[Plugin, ...]:
    plugins = _plugins_in_progress.get()
    return load_plugins() if plugins is None else tuple(plugins)


@cache
def _index_components(plugins: tuple[Plugin, ...], category: str) -> dict[str, Any]:
    return {
        name: component
        for plugin in plugins
        for name, component in getattr(plugin, category).items()
    }


def _get_load_order(entry_point: EntryPoint) -> tuple[bool, str, str]:
    distribution, version = _read_name_and_version(entry_point.dist)
    return distribution != "milcore", distribution, version


@cache
def _read_name_and_version(distribution: Distribution | None) -> tuple[str, str]:
    if distribution is None:
        return "unknown", "unknown"
    metadata = distribution.metadata  # Parsed on every access, hence the cache.
    return str(metadata["Name"]), str(metadata["Version"])


def _load_plugin(entry_point: EntryPoint, earlier_plugins: list[Plugin]) -> Plugin:
    distribution, version = _read_name_and_version(entry_point.dist)
    try:
        components = _collect_components(entry_point, earlier_plugins)
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}"
        return Plugin(entry_point.name, distribution, version, error=reason)
    return Plugin(entry_point.name, distribution, version, **components)


def _collect_components(entry_point: EntryPoint, earlier_plugins: list[Plugin]) -> dict[str, Any]:
    """Import `entry_point`, and return its components by category and name."""
    manager = pluggy.PluginManager("milcore")
    manager.add_hookspecs(hookspecs)
    module = entry_point.load()
    manager.register(module)
    manager.check_pending()  # Raises for a misspelled hook name.
    if not manager.get_hookcallers(module):
        raise PluginError("it has no register_problems or other hook marked with @hookimpl")
    components: dict[str, dict[str, object]] = {category: {} for category in _COMPONENT_SPECS}
    for category, by_name in components.items():
        for name, component in _call_hook(manager, category):
            for plugin in earlier_plugins:
                if name in getattr(plugin, category):
                    raise PluginError(f"the name {name!r} is taken by {plugin.distribution}")
            if name in by_name:
                raise PluginError(f"the name {name!r} is taken by {entry_point.name}")
            by_name[name] = component
    return components


def _call_hook(manager: pluggy.PluginManager, category: str) -> Iterator[tuple[str, object]]:
    """Yield the validated (name, component) pairs that `register_<category>` returns."""
    spec = _COMPONENT_SPECS[category]
    for result in getattr(manager.hook, f"register_{category}")():
        pairs = result.items() if isinstance(result, Mapping) else ((None, item) for item in result)
        for key, component in pairs:
            if not spec.is_valid(component):
                raise PluginError(f"{component!r} is not {spec.description}")
            name = key or getattr(component, "name", None)
            if not isinstance(name, str):
                raise PluginError(f"{getattr(component, '__name__', component)} has no name")
            yield name, component
