"""The output of `milcore plugins`."""

import inspect
from typing import Any

from milcore.cli._output import print_json, print_rows
from milcore.core import PluginError, get_estimator_class, load_plugins

_CATEGORIES = (
    "problems",
    "estimators",
    "label_kinds",
    "solvers",
    "losses",
    "poolings",
    "kernels",
    "readers",
)


def print_plugins(as_json: bool) -> None:
    """Print the installed components by category, and the plugins that failed to load."""
    entries_by_category = _collect_entries()
    if as_json:
        print_json(entries_by_category)
        return
    for category, entries in entries_by_category.items():
        if entries:
            print(f"{category.capitalize().replace('_', ' ')}:")
            sorted_entries = sorted(entries, key=lambda entry: entry["name"])
            print_rows(("", entry["name"], _format_entry(entry)) for entry in sorted_entries)


def _collect_entries() -> dict[str, list[dict[str, Any]]]:
    entries: dict[str, list[dict[str, Any]]] = {name: [] for name in (*_CATEGORIES, "failures")}
    for plugin in load_plugins():
        origin = {"distribution": plugin.distribution, "version": plugin.version}
        for category in _CATEGORIES:
            for name, component in getattr(plugin, category).items():
                if category == "estimators":
                    try:
                        component = get_estimator_class(name)
                    except PluginError as error:
                        entries["failures"].append({"name": name, **origin, "error": str(error)})
                        continue
                summary = _get_docstring_summary(component)
                entries[category].append({"name": name, **origin, "summary": summary})
        if plugin.error is not None:
            failure = {"name": plugin.entry_point, **origin, "error": plugin.error}
            entries["failures"].append(failure)
    return entries


def _get_docstring_summary(component: object) -> str:
    # An instance has only the docstring of its class, which does not describe it in particular.
    if not (inspect.isclass(component) or inspect.isfunction(component)):
        return ""
    return inspect.cleandoc(component.__doc__ or "").partition("\n")[0]


def _format_entry(entry: dict[str, Any]) -> str:
    description = " ".join((entry.get("error") or entry["summary"]).splitlines())
    return f"{entry['distribution']} {entry['version']}  {description}".rstrip()
