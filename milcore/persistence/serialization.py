"""Conversion between an estimator and JSON. Arrays are stored separately, by name.

A value that JSON cannot represent becomes an object whose key "$" is a type tag.
docs/model-files.md lists the tags. Existing files depend on them: add tags, but never change one.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from milcore.core import (
    LabelKind,
    Loss,
    Pooling,
    Reduction,
    Solution,
    Solver,
    find_estimator_name,
    get_estimator_class,
    get_registered,
    problems,
)
from milcore.persistence.migrations import migrate_dataclass, migrate_label_kind, migrate_state
from milcore.persistence.registry import UNKNOWN_NAME_HINT, get_stored_class, get_stored_name
from milcore.utils import InputError

JSONObject = dict[str, Any]

ARRAY_DTYPE_KINDS = "biufUSMm"
_SCALAR_DTYPE_KINDS = "biufU"
_TAG_KEY = "$"
_SKLEARN_SETTING_ATTRIBUTES = ("_metadata_request", "_sklearn_output_config")
_MAX_DEPTH = 32  # Far above any real model's nesting, and far below the recursion limit.
_MT19937_STATE_LENGTH = 624
# Dual variables only serve warm starts, and their size grows with the training set.
_SOLUTION_FIELDS = [field.name for field in dataclasses.fields(Solution) if field.name != "duals"]


class Encoder:
    """Converts an estimator to JSON.

    Attributes:
        arrays: The arrays encountered so far, by the member name that the JSON refers to.
        estimators: The top-level estimator, and the fitted estimators nested in it.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[np.generic]] = {}
        self.estimators: list[BaseEstimator] = []

    def encode_estimator(self, model: BaseEstimator, depth: int = 0) -> JSONObject:
        """Return the stored class name, the parameters and the fitted attributes of `model`."""
        class_name = get_stored_name(type(model))
        plugin_name = None if class_name else find_estimator_name(type(model))
        if class_name is None and plugin_name is None:
            raise InputError(
                f"{type(model).__name__} is not one of milcore's own estimators, and no plugin "
                "registers it; register it with the hook register_estimators and keep its state "
                "in arrays, numbers and strings, or pickle the model"
            )
        params = model.get_params(deep=False)
        state = {name: value for name, value in vars(model).items() if _is_fitted_attribute(name)}
        is_fitted = bool(state)
        if plugin_name is not None:
            state = _get_plugin_state(model)
        if is_fitted or depth == 0:
            self.estimators.append(model)
        return {
            _TAG_KEY: "estimator",
            **({"class": class_name} if class_name else {"plugin": plugin_name}),
            "params": {name: self._encode(params[name], name, depth + 1) for name in params},
            "state": {name: self._encode(state[name], name, depth + 1) for name in state},
        }

    def _encode(self, value: Any, attribute_name: str, depth: int) -> object:
        """Return the JSON form of `value`. Error messages refer to `attribute_name`."""
        if depth > _MAX_DEPTH:
            raise InputError(f"{attribute_name} is nested more than {_MAX_DEPTH} levels deep")
        # Types are compared exactly, since a subclass such as an enum would not round-trip.
        value_type = type(value)
        if value is None or value_type in (bool, int, str):
            return value
        if value_type is float and math.isfinite(value):
            return value
        if value_type is list:
            return [self._encode(item, attribute_name, depth + 1) for item in value]
        if value_type is dict and all(type(key) is str and key != _TAG_KEY for key in value):
            return {key: self._encode(value[key], attribute_name, depth + 1) for key in value}
        if isinstance(value, BaseEstimator):
            return self.encode_estimator(value, depth)
        tagged_value = self._to_tagged_value(value)
        if tagged_value is None:
            raise InputError(_describe_unsupported_value(value, attribute_name))
        tag, entries = tagged_value
        return {_TAG_KEY: tag} | {
            key: self._encode(entry, attribute_name, depth + 1) for key, entry in entries.items()
        }

    def _to_tagged_value(self, value: Any) -> tuple[str, JSONObject] | None:
        """Return the type tag and the entries that represent `value`, or None if none does."""
        value_type = type(value)
        if value_type is float:
            return "float", {"value": str(value)}
        if value_type is tuple:
            return "tuple", {"items": list(value)}
        if value_type is dict:
            return "dict", {"items": [list(item) for item in value.items()]}
        if isinstance(value, np.generic):
            if value.dtype.kind not in _SCALAR_DTYPE_KINDS or type(value.item()) is value_type:
                return None
            dtype_name = "str" if isinstance(value, str) else value.dtype.name
            return "scalar", {"dtype": dtype_name, "value": value.item()}
        if sparse.issparse(value) and value.format == "csr":
            return "csr", {
                "shape": [int(length) for length in value.shape],
                "data": value.data,
                "indices": value.indices,
                "indptr": value.indptr,
            }
        if value_type is Solution:
            return "solution", {name: getattr(value, name) for name in _SOLUTION_FIELDS}
        if value_type is np.random.RandomState and "MT19937" in str(value):
            return "random_state", {"state": value.get_state()}
        if get_stored_name(value_type):
            return "part", {"name": get_stored_name(value_type), "fields": _get_fields(value)}
        if isinstance(value, LabelKind | Loss | Pooling | type):
            return _to_plugin_reference(value)
        if (value_type is range or hasattr(value, "__array__")) and not np.ma.is_masked(value):
            return self._store_array(np.asarray(value))
        return None

    def _store_array(self, array: NDArray[np.generic]) -> tuple[str, JSONObject] | None:
        if array.dtype == object:
            return "objects", {"shape": list(array.shape), "items": list(array.flat)}
        if array.dtype.kind not in ARRAY_DTYPE_KINDS:
            return None
        member_name = f"{len(self.arrays)}.npy"
        self.arrays[member_name] = array
        return "array", {"file": member_name}


class Decoder:
    """The inverse of `Encoder`, with migration from older formats.

    Args:
        read_array: Returns the array that is stored under a member name.
        version: The format version of the file.

    Attributes:
        estimators: The top-level estimator, and the fitted estimators nested in it.
    """

    def __init__(self, read_array: Callable[[str], NDArray[np.generic]], version: int) -> None:
        self.read_array = read_array
        self.version = version
        self.estimators: list[BaseEstimator] = []
        self._used_member_names: set[str] = set()

    def decode_estimator(self, node: JSONObject, depth: int = 0) -> BaseEstimator:
        """Construct the estimator that `node` describes, and set its fitted attributes."""
        is_plugin = "plugin" in node
        if is_plugin:
            estimator_class = get_estimator_class(node["plugin"])
        else:
            estimator_class = get_stored_class(node["class"])
        params = {name: self._decode(value, depth + 1) for name, value in node["params"].items()}
        state = {name: self._decode(value, depth + 1) for name, value in node["state"].items()}
        unknown_params = set(params) - set(estimator_class._get_param_names())
        if unknown_params:
            raise InputError(f"the parameter {min(unknown_params)!r} {UNKNOWN_NAME_HINT}")
        model = estimator_class(**params)
        if state and not is_plugin:
            state = migrate_state(node["class"], params, state, self.version)
        for name, value in state.items():
            if is_plugin:
                is_valid = _is_data_attribute(estimator_class, name)
            else:
                is_valid = _is_fitted_attribute(name) and not hasattr(estimator_class, name)
            if not is_valid:
                raise InputError(f"{name!r} cannot be an attribute of {estimator_class.__name__}")
            setattr(model, name, value)
        if any(map(_is_fitted_attribute, state)) or depth == 0:
            self.estimators.append(model)
        return model

    def _decode(self, node: object, depth: int) -> object:
        if depth > _MAX_DEPTH:
            raise InputError(f"values are nested more than {_MAX_DEPTH} levels deep")
        if isinstance(node, list):
            return [self._decode(item, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        if node.get(_TAG_KEY) == "estimator":
            return self.decode_estimator(node, depth)
        entries = {key: self._decode(node[key], depth + 1) for key in node if key != _TAG_KEY}
        if _TAG_KEY not in node:
            return entries
        return self._from_tagged_value(node[_TAG_KEY], entries)

    def _from_tagged_value(self, tag: str, entries: JSONObject) -> object:
        match tag:
            case "float":
                return float(entries["value"])
            case "tuple":
                return tuple(entries["items"])
            case "dict":
                return dict(entries["items"])
            case "scalar" if np.dtype(entries["dtype"]).kind in _SCALAR_DTYPE_KINDS:
                return np.dtype(entries["dtype"]).type(entries["value"])
            case "csr":
                arrays = (entries["data"], entries["indices"], entries["indptr"])
                matrix = sparse.csr_array(arrays, shape=tuple(entries["shape"]))
                matrix.check_format(full_check=True)  # SciPy's loops do not check the indices.
                return matrix
            case "solution":
                return Solution(**entries)
            case "part":
                return migrate_dataclass(entries["name"], entries["fields"], self.version)
            case "label_kind":
                return migrate_label_kind(entries["name"], entries["fields"], self.version)
            case "loss":
                return Loss.named(entries["key"])
            case "pooling":
                return Pooling.named(entries["key"])
            case "problem":
                return problems()[entries["name"]]
            case "random_state":
                return _restore_random_state(entries["state"])
            case "objects":
                return np.fromiter(entries["items"], object).reshape(entries["shape"])
            case "array":
                # Repeated references would let a small file allocate unbounded memory.
                if entries["file"] in self._used_member_names:
                    raise InputError(f"the array {entries['file']} is referenced twice")
                self._used_member_names.add(entries["file"])
                return self.read_array(entries["file"])
        raise InputError(f"a value has the unknown type tag {tag!r}")


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _get_plugin_state(model: BaseEstimator) -> JSONObject:
    """Return every attribute that is no parameter, since a plugin may keep private state."""
    excluded_names = {*model.get_params(deep=False), *_SKLEARN_SETTING_ATTRIBUTES}
    state = {name: value for name, value in vars(model).items() if name not in excluded_names}
    for name, value in state.items():
        if not _is_data_attribute(type(model), name):
            raise InputError(f"{name} hides a method or property of {type(model).__name__}")
        if isinstance(value, BaseEstimator) and not _is_registered_estimator(type(value)):
            raise InputError(
                f"{type(model).__name__}.{name} contains a {type(value).__name__}, and model files "
                "store no code; keep the state in arrays, numbers and strings, or pickle the model"
            )
    return state


def _is_registered_estimator(estimator_class: type) -> bool:
    return bool(get_stored_name(estimator_class) or find_estimator_name(estimator_class))


def _is_data_attribute(estimator_class: type, name: str) -> bool:
    """Return False if setting `name` would replace a method or call a descriptor."""
    class_attribute = inspect.getattr_static(estimator_class, name, None)
    return not name.startswith("__") and not hasattr(class_attribute, "__get__")


def _get_fields(dataclass_instance: Any) -> JSONObject:
    fields = dataclasses.fields(dataclass_instance)
    return {field.name: getattr(dataclass_instance, field.name) for field in fields}


def _to_plugin_reference(value: LabelKind | Loss | Pooling | type) -> tuple[str, JSONObject] | None:
    """Return the tag and entries of an object that a plugin registers, or None if none does."""
    if isinstance(value, LabelKind):
        if get_registered("label_kinds").get(value.name) is type(value):
            return "label_kind", {"name": str(value.name), "fields": _get_fields(value)}
    elif isinstance(value, Loss | Pooling):
        if value.is_registered:
            tag = "loss" if isinstance(value, Loss) else "pooling"
            return tag, {"key": value.key}
    elif issubclass(value, Reduction) and value in problems().values():
        return "problem", {"name": value.name}
    return None


def _restore_random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    key_index = state[2]
    if not 0 <= key_index <= _MT19937_STATE_LENGTH:  # NumPy does not check this index.
        raise InputError(f"the index {key_index} of a random state is out of range")
    random_state = np.random.RandomState(0)
    random_state.set_state(state)
    return random_state


def _describe_unsupported_value(value: object, attribute_name: str) -> str:
    if isinstance(value, Loss | Pooling | Reduction | LabelKind | type):
        return (
            f"{attribute_name} contains an object that no plugin registers, and model files store "
            "no code; register it in a plugin and pass its name, or pickle the model"
        )
    if isinstance(value, Solver):
        return (
            f"{attribute_name} contains a solver object; pass its name instead, as in "
            f"set_params(solver={value.name!r}), and its options in solver_options"
        )
    if callable(value):
        return (
            f"{attribute_name} contains a function, and model files store no code; register it in "
            "a plugin and pass its name"
        )
    return (
        f"{attribute_name} contains a value of type {type(value).__name__}; use numbers, strings, "
        "lists, dicts or arrays"
    )
