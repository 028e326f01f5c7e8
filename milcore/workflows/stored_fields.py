"""Type checks for the JSON fields of a model file, which anyone may have edited."""

from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

FieldValidators = Mapping[str, Callable[[Any], bool]]


class InvalidFieldError(Exception):
    """A stored field has an invalid value. The only argument is the key of the field."""


def validate_fields(stored: Mapping[str, object], validators: FieldValidators) -> None:
    """Raise `InvalidFieldError` for the first invalid field. A missing field is checked as None."""
    for key, is_valid in validators.items():
        if not is_valid(stored.get(key)):
            raise InvalidFieldError(key)


def is_string_list(value: object) -> TypeGuard[list[str]]:
    """Return True if `value` is a list of strings."""
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def is_dict_with_values(value: object, is_valid_value: Callable[[object], bool]) -> bool:
    """Return True if `value` is a dict whose values all satisfy `is_valid_value`."""
    return isinstance(value, dict) and all(map(is_valid_value, value.values()))
