"""Looks up the estimators of bags that plugins register, and imports each on first use."""

import pkgutil
from typing import Any

from milcore.core.discovery import format_load_failures, get_registered, is_estimator_class
from milcore.utils import InputError, PluginError


def get_estimator(name: str, /, **params: object) -> Any:
    """Return an unfitted instance of the estimator that a plugin registers as `name`.

    Args:
        params: The parameters of its constructor.
    """
    estimator_class = get_estimator_class(name)
    valid_names = estimator_class._get_param_names()
    for parameter_name in params:
        if parameter_name not in valid_names:
            raise InputError(
                f"the estimator {name!r} has no parameter {parameter_name!r}; its parameters are: "
                f"{', '.join(valid_names) or 'none'}"
            )
    return estimator_class(**params)


def get_estimator_class(name: str) -> Any:
    """Return the class that a plugin registers as the estimator `name`."""
    entries = get_registered("estimators")
    if not isinstance(name, str) or name not in entries:
        raise PluginError(
            f"no estimator {name!r} is installed; choose from {', '.join(sorted(entries))}"
            f"{format_load_failures()}"
        )
    entry = entries[name]
    if not isinstance(entry, str):
        return entry
    try:
        estimator_class = pkgutil.resolve_name(entry)
    except (ImportError, AttributeError, ValueError) as error:
        raise PluginError(f"cannot import the estimator {name!r} from {entry}: {error}") from error
    if not is_estimator_class(estimator_class):
        raise PluginError(f"{entry} is not a scikit-learn estimator class with fit and predict")
    return estimator_class


def find_estimator_name(estimator_class: type) -> str | None:
    """Return the registered name of `estimator_class`, or None. Names are not inherited."""
    for name, entry in get_registered("estimators").items():
        # Comparing the class names first avoids importing unrelated estimators.
        if isinstance(entry, str) and not entry.endswith(f":{estimator_class.__name__}"):
            continue
        if get_estimator_class(name) is estimator_class:
            return name
    return None
