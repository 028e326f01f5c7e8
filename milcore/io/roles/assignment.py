"""Resolve `RoleOptions` against a header, and infer the roles of the remaining columns."""

import re
from collections import defaultdict
from collections.abc import Sequence

from milcore.io.column_roles import (
    PER_EXAMPLE_ROLES,
    STUDY_ROLES,
    TARGET_ROLES,
    ColumnRoles,
    collect_column_indices,
)
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.table import Column, Header, is_saved_index
from milcore.io.parsing.text_column import TextColumn
from milcore.io.parsing.values import parse_value
from milcore.io.text import match_column_names, normalize_column_name, quote_value
from milcore.utils import InputError, Option

_REQUIRED_IN_PREDICTION = ("features", "bag", "group", "task", "categorical", *STUDY_ROLES)
# These may use a column that has any other role; for example, bag ids can also group the folds.
_NON_EXCLUSIVE_ROLES = {"coords", "categorical", "slide", "instance", *STUDY_ROLES} - {"weight"}
# A format's default for the key is dropped if the user specifies the value.
_ALTERNATIVE_ROLES = {"bag": "group", "label": "choice"}
_PATIENT_COLUMN_NAME = re.compile(
    r"(bcr|cases\.)?(case|patient|pat|subject|subj|participant|donor|individual|person|submitter)"
    r"[-.]?(submitter)?(id|ids|identifier|no|nr|num|number|name|code|barcode|uuid|idx|index|#)?\.?"
    r"|(pt|animal|mouse)(id|no)|id[-.]?(case|patient|subject|donor)|patients|pid|mrn|usubjid"
)
_HOSPITAL_COLUMN_NAME = re.compile(
    r"(tissuesource|submitting|study|clinical)?(site|hospital|centre|center|institution)"
    r"(id|name|code)?"
)


def is_patient_column_name(name: str) -> bool:
    return bool(_PATIENT_COLUMN_NAME.fullmatch(normalize_column_name(name)))


def has_patient_ids(column: Column) -> bool:
    return is_patient_column_name(column.name) and not is_case_control_flag(column.text)


def is_case_control_flag(column: TextColumn) -> bool:
    """Return True if a column named "case" or "patient" distinguishes cases from controls."""
    if normalize_column_name(column.name) not in ("case", "patient"):
        return False
    texts = filter(None, column.clear_missing().values)
    values = {parse_value(text.lower(), booleans=True) for text in texts}
    return values <= {0, 1} or (len(values) <= 2 and "control" in values)


def infer_role(column_name: str, label_names: Sequence[str]) -> str | None:
    """Return the one of `INFERRED_ROLES` that `column_name` indicates, if any.

    A unit column is named "unit", or after the only label, as ChEMBL's "Standard Units" is.
    """
    name = normalize_column_name(column_name)
    if len(label_names) == 1:
        label_unit_name = normalize_column_name(label_names[0]).removesuffix("value") + "unit"
        if name.removesuffix("s") in ("unit", label_unit_name):
            return "unit"
    if _HOSPITAL_COLUMN_NAME.fullmatch(name):
        return "hospital"
    return "patient" if is_patient_column_name(column_name) else None


def assign_roles(
    header: Header,
    role_options: RoleOptions,
    log: ReadLog,
    default_roles: ColumnRoles | None = None,
) -> ColumnRoles:
    """Return the column indices of each role. Named columns without a role become features.

    `default_roles` are the conventions of the file format, which `role_options` override. Columns
    with the default role "index" are ignored, with a warning.
    """
    names = header.names
    default_roles = default_roles or {}
    roles = _resolve_user_roles(header, role_options)
    _check_exclusive_roles(header, roles)
    _add_default_roles(roles, default_roles, header, role_options, log)

    if "features" not in roles:
        reserved = collect_column_indices(roles, *roles)
        reserved |= {index for index, name in enumerate(names) if is_patient_column_name(name)}
        reserved -= collect_column_indices(roles, "categorical")
        roles["features"] = [
            index for index, name in enumerate(names) if name and index not in reserved
        ]
    if not role_options.is_prediction:
        for index in default_roles.get("label", ()):
            is_named_like_label = normalize_column_name(names[index]) in (
                "class",
                "label",
                "target",
            )
            if is_named_like_label and index in roles["features"]:
                log.warn_assumption(
                    f"column {names[index]!r} is read as a feature; ",
                    Option("ignore", names[index]),
                    " excludes it",
                )

    label_names = [names[index] for index in roles.get("label", ())]
    model_indices = collect_column_indices(roles, "features", "covariate", *TARGET_ROLES)
    for index, name in enumerate(names):
        if index not in model_indices and (role := infer_role(name, label_names)):
            roles.setdefault(role, []).append(index)
    return roles


def _add_default_roles(
    roles: ColumnRoles,
    default_roles: ColumnRoles,
    header: Header,
    role_options: RoleOptions,
    log: ReadLog,
) -> None:
    """Update `roles` in place, for the columns that the user did not assign."""
    user_indices = collect_column_indices(roles, *roles.keys() - {"coords"})
    saved_indices = {index for index, name in enumerate(header.names) if is_saved_index(name)}
    saved_indices.update(default_roles.get("index", ()))
    for index in sorted(saved_indices - user_indices):
        roles.setdefault("ignore", []).append(index)
        name = header.names[index]
        if not role_options.is_prediction and not name.startswith("__"):
            log.warn_assumption(f"column {quote_value(name)} is a saved index, and is ignored")

    for role, indices in default_roles.items():
        if role == "index":
            continue
        is_overridden = collect_column_indices(roles, role, _ALTERNATIVE_ROLES.get(role, role))
        if role == "ignore" or not is_overridden:
            free_indices = [index for index in indices if index not in user_indices]
            roles.setdefault(role, []).extend(free_indices)


def _resolve_user_roles(header: Header, role_options: RoleOptions) -> ColumnRoles:
    """Return the indices of the columns that the options specify."""
    requested = dict(role_options.columns)
    if header.has_names and role_options.feature_names is not None:
        requested["features"] = role_options.feature_names
    patterns = [
        name
        for name in requested.get("ignore", ())
        if not header.find_indices(name) and match_column_names(name, header.names)
    ]
    if patterns:
        requested["ignore"] = [name for name in requested["ignore"] if name not in patterns]
    roles: ColumnRoles = {}
    for role, names in requested.items():
        indices = [_find_role_column(header, name, role, role_options) for name in names]
        # In prediction, labels and bag ids are used only if all their columns are present.
        if role in ("label", "bag") and role_options.is_prediction and None in indices:
            roles[role] = []
        else:
            roles[role] = [index for index in indices if index is not None]
    # A pattern applies to the columns without another role. Patient ids still group the folds.
    for pattern in patterns:
        assigned_indices = collect_column_indices(roles, *roles)
        matches = match_column_names(pattern, header.names)
        roles["ignore"] += [index for index in matches if index not in assigned_indices]
    # A column that was ignored in training may have a role now.
    if role_options.is_prediction and "ignore" in roles:
        used_indices = collect_column_indices(roles, *PER_EXAMPLE_ROLES)
        roles["ignore"] = [index for index in roles["ignore"] if index not in used_indices]
    return roles


def _check_exclusive_roles(header: Header, roles: ColumnRoles) -> None:
    """Raise `InputError` if a column has two roles that exclude each other."""
    roles_by_index = defaultdict(list)
    for role, indices in roles.items():
        for index in indices:
            roles_by_index[index].append(role)
    for index, column_roles in roles_by_index.items():
        exclusive = [role for role in column_roles if role not in _NON_EXCLUSIVE_ROLES]
        if "categorical" in column_roles and set(exclusive) - {"features"}:
            exclusive.append("categorical")
        # An extra or a weight may reuse any column except a label or a feature.
        if not {"label", "features"} & set(exclusive):
            exclusive = [role for role in exclusive if role not in ("extra", "weight")]
        if len(exclusive) > 1:
            first, second = (
                "a feature" if role == "features" else Option(role) for role in exclusive[:2]
            )
            name = quote_value(header.names[index])
            raise InputError(
                f"{header.path}: column {name} is specified twice, as ", first, " and ", second
            )


def _find_role_column(
    header: Header, name: str, role: str, role_options: RoleOptions
) -> int | None:
    """Return the index of the column `name`, or None if it is absent and not required."""
    is_omitted_target = (
        role in TARGET_ROLES
        and not header.has_names
        and role_options.are_targets_omitted(len(header.names))
    )
    index = header.find_index(name, allow_number=role != "features" and not is_omitted_target)
    is_optional = role in role_options.optional_roles or (
        role_options.is_prediction and role not in _REQUIRED_IN_PREDICTION
    )
    if index is not None or is_optional:
        return index

    purpose = ["which the model was trained on"] if role == "features" else ["for ", Option(role)]
    hint = header.describe_columns()
    if role_options.is_prediction and role == "bag":
        hint += ("; if the file is one bag, pass ", Option("format", "folder"))
    raise InputError(f"{header.path} has no column {quote_value(name)}, ", *purpose, "; ", *hint)
