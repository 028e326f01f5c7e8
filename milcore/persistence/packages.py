"""The installed packages whose plugins a model requires for prediction."""

import re
from collections.abc import Iterable
from pathlib import Path

from sklearn.base import BaseEstimator

from milcore.core import Plugin, PoolingFamily, find_estimator_name, load_plugins
from milcore.utils import PluginError

# The plugin categories that a model can depend on, with their singular names for messages.
_CATEGORY_DESCRIPTIONS = {
    "problems": "problem",
    "label_kinds": "label kind",
    "losses": "loss",
    "poolings": "pooling",
    "kernels": "kernel",
    "estimators": "estimator",
}

# Maps a plugin category and a registered name to the package that provides it.
RequiredPackages = dict[str, dict[str, str]]


def find_required_packages(estimators: Iterable[BaseEstimator]) -> RequiredPackages:
    """Return the package of each plugin that the fitted `estimators` use."""
    packages: RequiredPackages = {category: {} for category in _CATEGORY_DESCRIPTIONS}
    for estimator in estimators:
        for category, name in _list_plugin_names(estimator):
            provider = _find_provider(category, name)
            if provider is not None:
                packages[category][name] = provider.distribution
    return packages


def check_required_packages(path: Path, required_packages: RequiredPackages) -> None:
    """Raise `PluginError` unless each plugin comes from the package that the file records."""
    for category, description in _CATEGORY_DESCRIPTIONS.items():
        for name, package in required_packages.get(category, {}).items():
            provider = _find_provider(category, name)
            if provider is not None and _is_same_package(provider.distribution, package):
                continue
            message = (
                f"{path} needs the {description} {name!r} from the package {package}, "
                f"which {_describe_package_failure(package)}"
            )
            if provider is not None:
                message += f"; {provider.distribution} has a different {description} of that name"
            raise PluginError(message)


def _list_plugin_names(estimator: BaseEstimator) -> list[tuple[str, str]]:
    """Return the (category, name) of each plugin that `estimator` itself refers to by name."""
    references: list[tuple[str, object]] = [("estimators", find_estimator_name(type(estimator)))]
    if "problem_" in vars(estimator) and hasattr(estimator, "reduction"):
        references += _list_reduction_references(estimator)
    return [(category, str(name)) for category, name in references if isinstance(name, str)]


def _list_reduction_references(estimator: BaseEstimator) -> list[tuple[str, object]]:
    reduction = estimator.reduction()
    return [
        ("problems", estimator.problem_),
        ("label_kinds", reduction.target),
        ("label_kinds", estimator.encoding_.target.name),
        ("losses", reduction.loss.name),
        ("poolings", reduction.pooling.key),
        ("kernels", getattr(estimator, "kernel", None)),
    ]


def _describe_package_failure(package: str) -> str:
    """Return why `package` does not provide a plugin, as the end of a sentence."""
    plugins = [
        plugin for plugin in load_plugins() if _is_same_package(plugin.distribution, package)
    ]
    if not plugins:
        return "is not installed"
    for plugin in plugins:
        if plugin.error:
            return f"failed to load ({plugin.error})"
    return "no longer provides it"


def _find_provider(category: str, name: str) -> Plugin | None:
    """Return the plugin that registers `name`, or else one whose pooling family parses it."""
    for plugin in load_plugins():
        if name in getattr(plugin, category):
            return plugin
    for plugin in load_plugins():
        for entry in getattr(plugin, category).values():
            if isinstance(entry, PoolingFamily) and entry.parse(name):
                return plugin
    return None


def _is_same_package(first_name: str, second_name: str) -> bool:
    return _normalize_package_name(first_name) == _normalize_package_name(second_name)


def _normalize_package_name(name: str) -> str:
    """Normalize a distribution name as PEP 503 specifies."""
    return re.sub(r"[-_.]+", "-", name).lower()
