"""What a model remembers about the columns of its training file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self, get_args, get_origin, get_type_hints

from milcore.io import Dataset, ReadOptions
from milcore.linalg import AnyArray
from milcore.workflows.stored_fields import is_dict_with_values, is_string_list, validate_fields

# A model file must never determine which files are opened.
_FILE_OPTIONS = {"labels", "slides", "sheet"}
# Prediction appends to these options, so they must be lists.
_APPENDED_OPTIONS = {"extra", "ignore"}


@dataclass(frozen=True)
class InputSchema:
    """How to read new data for a model, and how to write its labels.

    A model that was fitted on arrays has the empty schema `InputSchema()`.

    Attributes:
        read_options: The keywords of `milcore.io.read` that reproduce the training columns.
        extra_columns: The column of each extra of the problem, by the name of the extra.
        label_names: The names of the label columns, if there are several.
        label_words: For each label column that was encoded as 0 and 1, its two original values.
        time_column: The name of the survival time column, for display.
        event_column: The name of the event column, for display.
        group_columns: The `keep_together` columns of training, which also group a validation.
    """

    read_options: Mapping[str, Any] = field(default_factory=dict)
    extra_columns: Mapping[str, str] = field(default_factory=dict)
    label_names: list[str] | None = None
    label_words: Mapping[str, list[object]] | None = None
    time_column: str | None = None
    event_column: str | None = None
    group_columns: Sequence[str | int] = ()

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        extra_columns: Mapping[str, str],
        group_columns: Sequence[str | int] = (),
    ) -> Self:
        """Return the schema of a training dataset."""
        return cls(
            read_options=dict(dataset.options),
            extra_columns=extra_columns,
            label_names=None if dataset.label_names is None else list(dataset.label_names),
            label_words=dataset.label_words,
            time_column=" or ".join(dataset.options.get("time", ())) or None,
            event_column=" or ".join(dataset.options.get("event", ())) or None,
            group_columns=tuple(group_columns),
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Parse the stored fields of any file format, or raise `InvalidFieldError`."""
        validators = {
            "read": _are_valid_read_options,
            "extras": lambda value: is_dict_with_values(value, lambda item: isinstance(item, str)),
            "label_names": lambda value: value is None or is_string_list(value),
            "label_words": lambda value: value is None or is_dict_with_values(value, _is_pair),
            "time": lambda value: isinstance(value, str | None),
            "event": lambda value: isinstance(value, str | None),
            "keep_together": lambda value: value is None or _is_column_list(value),
        }
        validate_fields(stored, validators)
        return cls(
            read_options=stored["read"],
            extra_columns=stored["extras"],
            label_names=stored.get("label_names"),
            label_words=stored.get("label_words"),
            time_column=stored.get("time"),
            event_column=stored.get("event"),
            group_columns=tuple(stored.get("keep_together") or ()),
        )

    def to_dict(self) -> dict[str, object]:
        """Return the fields under the keys that model files use."""
        return {
            "read": dict(self.read_options),
            "extras": dict(self.extra_columns),
            "label_names": self.label_names,
            "label_words": self.label_words,
            "time": self.time_column,
            "event": self.event_column,
            "keep_together": list(self.group_columns),
        }

    def get_current_read_options(self) -> dict[str, Any]:
        """Return a copy of `read_options`, migrated to the current keywords of the reader."""
        read_options = dict(self.read_options)
        # File formats 1 and 2 read the event column as the label, and the time as an extra.
        if self.event_column and "event" not in read_options:
            read_options["label"] = None
            read_options["time"] = [self.time_column]
            read_options["event"] = [self.event_column]
        return read_options

    def decode_labels(self, table: Mapping[str, AnyArray]) -> dict[str, AnyArray]:
        """Return a copy of a result table, with the 0/1 codes replaced by `label_words`.

        A wide table has the columns `label:NAME` and `truth:NAME` for each output. A long table
        has the columns `name` and `label`.
        """
        decoded_table = dict(table)
        for name, words in (self.label_words or {}).items():
            row_masks = {
                f"label:{name}": True,
                f"truth:{name}": True,
                f"positive_class:{name}": True,
                "label": table.get("name") == name,
            }
            for column in row_masks.keys() & table.keys():
                values = decoded_table[column].astype(object)
                for code, word in enumerate(words):
                    values[row_masks[column] & (table[column] == code)] = word
                decoded_table[column] = values
        return decoded_table


def _is_column_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str | int) for item in value)


def _is_pair(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2


def _are_valid_read_options(read_options: object) -> bool:
    if not isinstance(read_options, dict):
        return False
    return all(_is_valid_read_option(name, value) for name, value in read_options.items())


def _is_valid_read_option(name: str, value: object) -> bool:
    """Return True if `value` is a valid stored form of the read option `name`."""
    accepted_types = _get_read_option_types().get(name)
    if accepted_types is None or name in _FILE_OPTIONS:
        return False
    if name == "provenance":
        return is_dict_with_values(value, lambda item: isinstance(item, str))
    if isinstance(value, dict):
        return Mapping in accepted_types and is_dict_with_values(value, is_string_list)
    if isinstance(value, list):
        # Even an option for a single column, `str | int`, is stored as a list of names.
        return bool(accepted_types & {Iterable, int}) and is_string_list(value)
    if isinstance(value, int) and Iterable in accepted_types:
        return name == "features"  # A feature count. Columns are never stored by number.
    return name not in _APPENDED_OPTIONS and type(value) in accepted_types


@cache
def _get_read_option_types() -> dict[str, set[object]]:
    """Return the members of each read option's type union, without their type arguments."""
    return {
        name: {get_origin(member) or member for member in get_args(hint) or [hint]}
        for name, hint in get_type_hints(ReadOptions).items()
    }
