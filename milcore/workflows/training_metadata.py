"""What a model remembers about its training run, for `milcore inspect`."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

from milcore.utils import to_json_compatible
from milcore.workflows.stored_fields import is_dict_with_values, is_string_list, validate_fields

if TYPE_CHECKING:
    from milcore.bounds import GeneralizationBound


@dataclass(frozen=True, kw_only=True)
class TrainingMetadata:
    """A summary of the training file and of the fit.

    Attributes:
        file_name: The name of the training file or directory, without its parents.
        example_type: "bags", "rows" or "choice sets".
        example_count: The number of training examples.
        row_count: The total number of rows in those examples.
        excluded_counts: The number of excluded examples, by the reason.
        pos_label: The class that the option `positive` selected, or None.
        group_names: What the inner folds were grouped by, such as "patients".
        training_score: The estimator's `score` on the training data.
        bound: The generalization bound, which needs the training data; None if there is none.
        no_bound_reason: Why `bound` is None.
    """

    file_name: str | None
    example_type: str
    example_count: int
    row_count: int
    excluded_counts: Mapping[str, int]
    pos_label: object
    group_names: list[str]
    training_score: float | None
    bound: "GeneralizationBound | None"
    no_bound_reason: str | None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Parse the stored fields of any file format, or raise `InvalidFieldError`.

        Format 1 has no `left_out`, `positive` or `kept_together`.
        """
        validators = {
            "file": lambda value: isinstance(value, str | None),
            "noun": lambda value: isinstance(value, str),
            "examples": _is_integer,
            "rows": _is_integer,
            "left_out": lambda value: value is None or is_dict_with_values(value, _is_integer),
            "positive": lambda value: isinstance(value, str | int | float | None),
            "kept_together": lambda value: value is None or is_string_list(value),
            "training_accuracy": lambda value: isinstance(value, int | float | None),
            "bound": _is_valid_bound,
        }
        validate_fields(stored, validators)
        return cls(
            file_name=stored.get("file"),
            example_type=stored["noun"],
            example_count=stored["examples"],
            row_count=stored["rows"],
            excluded_counts=stored.get("left_out") or {},
            pos_label=stored.get("positive"),
            group_names=stored.get("kept_together") or [],
            training_score=stored.get("training_accuracy"),
            bound=_parse_bound(stored["bound"]),
            no_bound_reason=stored["bound"].get("reason"),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys that model files use."""
        if self.bound is None:
            stored_bound = {"reason": self.no_bound_reason}
        else:
            stored_bound = to_json_compatible(asdict(self.bound))
        return {
            "file": self.file_name,
            "noun": self.example_type,
            "examples": self.example_count,
            "rows": self.row_count,
            "left_out": dict(self.excluded_counts),
            "positive": self.pos_label,
            "kept_together": self.group_names,
            "training_accuracy": self.training_score,
            "bound": stored_bound,
        }


def _is_integer(value: object) -> bool:
    return isinstance(value, int)


def _is_valid_bound(stored: object) -> bool:
    if not isinstance(stored, dict):
        return False
    if "reason" in stored:
        return isinstance(stored["reason"], str)
    # Tuned models have no bound, so loading them does not pay for this import.
    from milcore.bounds import GeneralizationBound

    numbers = [value for name, value in stored.items() if name != "caveats"]
    return (
        stored.keys() == {field.name for field in fields(GeneralizationBound)}
        and is_string_list(stored["caveats"])
        and all(isinstance(value, int | float) and math.isfinite(value) for value in numbers)
    )


def _parse_bound(stored: dict[str, Any]) -> "GeneralizationBound | None":
    if "reason" in stored:
        return None
    from milcore.bounds import GeneralizationBound

    bound = GeneralizationBound(**stored)
    return replace(bound, caveats=tuple(bound.caveats))  # JSON stores a tuple as a list.
