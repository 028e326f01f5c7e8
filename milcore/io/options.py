"""The validated options of each stage, derived from the flat keywords of `read`."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from milcore.io.column_roles import PER_EXAMPLE_ROLES, TARGET_ROLES, make_column_option
from milcore.io.limits import MAX_SPARSE_INDEX
from milcore.io.provenance import Provenance
from milcore.io.text import is_number, normalize_column_name, quote_value
from milcore.read_options import ReadOptions
from milcore.utils import InputError, Option

# Message parts that many errors share.
SKIP_MISSING_HINT = ("pass ", Option("skip_missing", True), " to exclude them")
LABELS_FILE_OPTION = Option("labels", placeholder="FILE")

_SINGLE_COLUMN_ROLES = ("choice", "slide", "instance", "marks", "event", "weight", "site")
_OPTION_ROLES = (
    "bag",
    "group",
    "id",
    *PER_EXAMPLE_ROLES,
    *_SINGLE_COLUMN_ROLES,
    "coords",
    "ignore",
    "categorical",
)
_SEPARATOR_ALIASES = {"tab": "\t", r"\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ParseOptions:
    """Options of stage 1: how a file is decoded. None means that it is detected from the file.

    The fields are the validated `ReadOptions` of the same names; `sheets` comes from `sheet`.
    """

    format: str | None = None
    encoding: str | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    zero_based: bool | None = None
    sheets: tuple[str, ...] = ()
    layer: str | None = None

    @classmethod
    def from_read_options(cls, options: ReadOptions) -> Self:
        if options.decimal not in (None, ".", ","):
            raise InputError(
                Option("decimal"), f" must be '.' or ',', not {quote_value(options.decimal)}"
            )
        return cls(
            format=options.format,
            encoding=options.encoding,
            header=options.header,
            separator=_validate_separator(options.separator),
            decimal=options.decimal,
            zero_based=options.zero_based,
            sheets=_to_unique_names(options.sheet),
            layer=options.layer,
        )


@dataclass(frozen=True, kw_only=True)
class RoleOptions:
    """Options of stage 2: which column has which role, and which values it may hold.

    Attributes:
        columns: Maps each specified role, such as "bag", to its column names or numbers.
        optional_roles: The roles whose columns need not exist in the file.
        label_list_paths: XML files that list the label columns, as in Mulan.
        features: The feature names or the feature count of a fitted model; None in training.
        feature_levels: The levels of each categorical feature, as they were in training.
        classes: The known classes of each categorical label or covariate.
        positive: The positive class.
        label_separator: The text between the labels in a cell that lists several.
        missing_codes: User-defined codes for a missing value.
        nullable_columns: The `extra` columns that may have missing values.
        interaction_columns: The features to replace by their products with the other features.
        patient_pattern: Its first group extracts the patient from an example's id.
        skip_missing: Exclude examples with missing values, instead of raising an error.
        unlabelled: Allow examples without a label.
    """

    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    optional_roles: frozenset[str] = frozenset()
    label_list_paths: tuple[Path, ...] = ()
    features: tuple[str, ...] | int | None = None
    feature_levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    classes: Mapping[str, list[str]] = field(default_factory=dict)
    positive: str | None = None
    label_separator: str | None = None
    missing_codes: tuple[str, ...] = ()
    nullable_columns: tuple[str, ...] = ()
    interaction_columns: tuple[str, ...] = ()
    patient_pattern: re.Pattern[str] | None = None
    skip_missing: bool = False
    unlabelled: bool = False

    @classmethod
    def from_read_options(cls, options: ReadOptions) -> Self:
        columns = {role: _to_unique_names(getattr(options, role)) for role in _OPTION_ROLES}
        columns["event"] = _to_unique_names(text.partition("=")[0] for text in columns["event"])
        columns["split"] = tuple(name for name in columns["split"] if not os.path.exists(name))

        # For a label or a covariate, `categorical` declares classes and creates no features.
        value_columns = set(map(normalize_column_name, columns["label"] + columns["covariate"]))
        class_columns = [
            name for name in columns["categorical"] if normalize_column_name(name) in value_columns
        ]
        columns["categorical"] = tuple(
            name for name in columns["categorical"] if name not in class_columns
        )
        _check_role_conflicts(columns)
        if options.censored and not columns["event"]:
            raise InputError(Option("censored"), " requires ", make_column_option("event"))

        if options.label_separator == "":
            raise InputError(Option("label_separator"), " must not be empty")

        levels = options.categorical if isinstance(options.categorical, Mapping) else {}
        classes = {**dict.fromkeys(class_columns, ()), **(options.classes or {})}
        return cls(
            columns={role: names for role, names in columns.items() if names},
            features=_validate_features(options.features),
            feature_levels=_to_string_lists(levels),
            classes=_to_string_lists(classes),
            positive=None if options.positive is None else str(options.positive),
            label_separator=options.label_separator,
            missing_codes=_to_unique_names(options.missing),
            nullable_columns=_to_unique_names(options.optional),
            interaction_columns=_to_unique_names(options.interact),
            patient_pattern=_compile_patient_pattern(options.patient_pattern),
            skip_missing=options.skip_missing,
            unlabelled=options.unlabelled,
        )

    @property
    def is_prediction(self) -> bool:
        """True if the data is read for a fitted model, whose `features` it must have."""
        return self.features is not None

    @property
    def requires_labels(self) -> bool:
        return not (self.unlabelled or self.is_prediction)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.features if isinstance(self.features, tuple) else None

    @property
    def feature_count(self) -> int | None:
        return len(self.features) if isinstance(self.features, tuple) else self.features

    @property
    def expected_header_names(self) -> set[str]:
        """The normalized column names that the options refer to, excluding column numbers."""
        names = [name for role_columns in self.columns.values() for name in role_columns]
        names += self.feature_names or ()
        return {normalize_column_name(name) for name in names if not is_number(name)} - {""}

    def get_columns(self, role: str) -> Sequence[str]:
        """Return the column names specified for `role`, which may be none."""
        return self.columns.get(role, ())

    def get_classes(self, column_name: str) -> list[str] | None:
        """Return the known classes of a label or covariate, or None if it is not categorical."""
        for name, classes in self.classes.items():
            if normalize_column_name(name) == normalize_column_name(column_name):
                return classes
        return None

    def are_targets_omitted(self, column_count: int) -> bool:
        """Return True if `column_count` is that of the training data without its targets."""
        other_roles = self.columns.keys() - {*TARGET_ROLES, "categorical"}
        other_columns = {name for role in other_roles for name in self.columns[role]}
        return self.feature_count == column_count - len(other_columns)

    def check_supported_roles(self, path: Path, reason: str, supported: Sequence[str] = ()) -> None:
        """Raise `InputError` if a role outside `supported` was specified for the file `path`.

        In prediction the roles come from the model and not from the user, so all are accepted.
        """
        if self.is_prediction:
            return
        for role in self.columns:
            if role not in supported and role not in self.optional_roles:
                raise InputError(Option(role), f" does not apply to {path}: {reason}")

    def check_feature_count(self, path: Path, feature_count: int) -> None:
        """Raise `InputError` if the file `path` and the model differ in their feature count."""
        if self.feature_count not in (None, feature_count):
            raise InputError(
                f"{path} has {feature_count} features and the model was trained on "
                f"{self.feature_count}; unless both have names, features are matched by position"
            )


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """The subset of `JoinOptions` that converts an example's rows to its target.

    Attributes:
        instance_labels, average, numeric, ranks: As in `ReadOptions`.
        units: The unit to which each label is converted.
        event_values, censored_values: The values of the event column that mean each status.
    """

    instance_labels: bool = False
    average: bool = False
    numeric: bool = False
    ranks: bool | None = None
    units: tuple[str, ...] = ()
    event_values: tuple[str, ...] = ()
    censored_values: tuple[str, ...] = ()

    @classmethod
    def from_read_options(cls, options: ReadOptions) -> Self:
        event_values = [text.partition("=")[2] for text in _to_unique_names(options.event)]
        return cls(
            instance_labels=options.instance_labels,
            average=options.average,
            numeric=options.numeric,
            ranks=options.ranks,
            units=tuple(options.unit or ()),
            event_values=tuple(value.strip() for value in event_values if value),
            censored_values=_to_unique_names(options.censored),
        )


@dataclass(frozen=True, kw_only=True)
class JoinOptions:
    """Options of stage 3: how files, clinical tables and rows are joined into examples.

    Attributes:
        table_paths: The clinical tables, from `labels` and `slides`.
        split_paths: The values of `split` that are files or directories.
        each_slide, any_encoder: As in `ReadOptions`.
        provenance: What the files must record, in the fields that they record.
        targets: How the rows of an example are converted to its target.
    """

    table_paths: tuple[Path, ...] = ()
    split_paths: tuple[Path, ...] = ()
    each_slide: bool = False
    any_encoder: bool = False
    provenance: Provenance = field(default_factory=Provenance)
    targets: TargetOptions = TargetOptions()

    @classmethod
    def from_read_options(cls, options: ReadOptions) -> Self:
        table_paths = [*to_list(options.labels), *to_list(options.slides)]
        split_paths = filter(os.path.exists, _to_unique_names(options.split))
        return cls(
            table_paths=tuple(map(Path, table_paths)),
            split_paths=tuple(map(Path, split_paths)),
            each_slide=options.each_slide,
            any_encoder=options.any_encoder,
            provenance=Provenance.from_options(options.provenance, options.encoder),
            targets=TargetOptions.from_read_options(options),
        )


def collect_reusable_options(
    parse_options: ParseOptions, role_options: RoleOptions, join_options: JoinOptions
) -> dict[str, object]:
    """Return the user's options that also apply to new data, as keywords of `read`."""
    options: dict[str, object] = {}
    if role_options.missing_codes:
        options["missing"] = list(role_options.missing_codes)
    if join_options.targets.average:
        options["average"] = True
    if join_options.targets.instance_labels:
        options["instance_labels"] = True
        options["positive"] = role_options.positive
    if role_options.patient_pattern is not None:
        options["patient_pattern"] = role_options.patient_pattern.pattern
    if parse_options.header is not None:
        options["header"] = parse_options.header
    return options


def to_list(value: object) -> list[Any]:
    """Return the values of an option that takes one value, an iterable of values, or None."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def _to_unique_names(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(name).strip() for name in to_list(value)))


def _to_string_lists(values_by_column: Mapping[str, Iterable[object]]) -> dict[str, list[str]]:
    return {name: list(map(str, values)) for name, values in values_by_column.items()}


def _check_role_conflicts(columns: Mapping[str, tuple[str, ...]]) -> None:
    if bool(columns["time"]) != bool(columns["event"]):
        raise InputError(
            make_column_option("time"),
            " and ",
            make_column_option("event"),
            " must be passed together",
        )
    if columns["event"] and columns["label"]:
        raise InputError(
            Option("time"), " and ", Option("event"), " cannot be combined with ", Option("label")
        )
    target_names = {normalize_column_name(name) for role in TARGET_ROLES for name in columns[role]}
    for name in columns["covariate"]:
        if normalize_column_name(name) in target_names:
            raise InputError(
                f"column {quote_value(name)} is a target, so it cannot be passed as ",
                Option("covariate"),
            )
    for role in _SINGLE_COLUMN_ROLES:
        if len(columns[role]) > 1:
            raise InputError(Option(role), f" takes one column, not {len(columns[role])}")


def _validate_features(features: object) -> tuple[str, ...] | int | None:
    if features is None:
        return None
    validated = int(features) if isinstance(features, Integral) else _to_unique_names(features)
    count = validated if isinstance(validated, int) else len(validated)
    if not 0 < count <= MAX_SPARSE_INDEX:
        raise InputError(
            f"features must be names, or a count from 1 to {MAX_SPARSE_INDEX:,}, not {count:,}"
        )
    return validated


def _compile_patient_pattern(text: str | None) -> re.Pattern[str] | None:
    if text is None:
        return None
    option = Option("patient_pattern", text)
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise InputError(option, f" is not a regular expression: {error}") from None
    if not pattern.groups:
        raise InputError(option, " has no group; enclose the patient's id in parentheses")
    return pattern


def _validate_separator(separator: str | None) -> str | None:
    if separator is None:
        return None
    character = _SEPARATOR_ALIASES.get(separator, separator)
    if len(character) != 1 or not character.isascii() or character in '"\r\n\0':
        raise InputError(
            Option("separator"),
            f" must be one character, 'tab' or 'space', not {quote_value(character)}",
        )
    return character
