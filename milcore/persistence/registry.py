"""The stable names that identify classes in model files, so that classes can be renamed."""

from collections.abc import Callable
from typing import Any, TypeVar

import milcore
from milcore.utils import InputError

ClassT = TypeVar("ClassT", bound=type)

UNKNOWN_NAME_HINT = f"is unknown to milcore {milcore.__version__}; a newer release may read it"

_CLASS_BY_STORED_NAME: dict[str, type] = {}
_STORED_NAME_BY_CLASS: dict[type, str] = {}


def stored_as(name: str) -> Callable[[ClassT], ClassT]:
    """Return a class decorator that registers an estimator or dataclass for model files.

    `name` must never change. A file stores an estimator's parameters and fitted attributes, or a
    dataclass's fields. A parameter or field that a file lacks takes its default value. Any other
    change needs an entry in `migrations.py`.
    """

    def register_class(cls: ClassT) -> ClassT:
        _CLASS_BY_STORED_NAME[name] = cls
        _STORED_NAME_BY_CLASS[cls] = name
        return cls

    return register_class


def get_stored_name(cls: type) -> str | None:
    """Return the stored name of `cls`, or None if it is unregistered. Names are not inherited."""
    return _STORED_NAME_BY_CLASS.get(cls)


def get_stored_class(name: str) -> Any:
    """Return the class that is registered under the stored name `name`."""
    if name not in _CLASS_BY_STORED_NAME and name in milcore.__all__:
        # The lazy import registers the estimator and the dataclasses that it contains.
        getattr(milcore, name)
    if name not in _CLASS_BY_STORED_NAME:
        raise InputError(f"the class {name!r} {UNKNOWN_NAME_HINT}")
    return _CLASS_BY_STORED_NAME[name]
