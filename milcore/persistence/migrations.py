"""Migrations from earlier model formats. Classes are identified by their stored names."""

from typing import Any

import numpy as np

from milcore.core import LabelKind, Target, get_registered, problems
from milcore.persistence.registry import get_stored_class
from milcore.persistence.validation import check_attribute, has_shape

FORMAT_VERSION = 4

# Decoded JSON objects: the fields of a dataclass, or the parameters or state of an estimator.
Fields = dict[str, Any]
# Maps an old name to its new name, or to None if the value is dropped.
Renames = dict[str, str | None]

# For each format version, the dataclass fields that it renamed, by stored class name.
RENAMED_FIELDS: dict[int, dict[str, Renames]] = {
    3: {"Committee": {"finders": "scorers"}},
    4: {
        "Coding": {"covariates": "covariate_encoder"},
        "Columns": {"used": "column_indices", "stays_sparse": "keep_sparse"},
        "Committee": {
            "steps": "transforms",
            "votes": "member_weights",
            "scorers": "instance_members",
            "evidence": "instance_member_weights",
            "floor": "activation",
        },
        "Dot": {"relative": "normalize"},
        "Experts": {"centres": "centers", "members": "landmark_indices", "duals": "dual_coefs"},
        "Familiarity": {"factor": "cholesky_factor", "limit": "threshold"},
        "InView": {"steps": "transforms"},
        "Laplacian": {"relative": "normalize"},
        "Member": {"view": "transform_name"},
        "Radial": {"relative": "normalize"},
        "Scaled": {"centre": "center"},
        "Space": {
            "kind": "kernel_spec",
            "unit_bags": "normalize_bags",
            "support": "support_vectors",
            "places": "support_indices",
        },
        "TrainingSummary": {"familiarity": "ood_detector", "typical_scores": "score_statistics"},
        "Unit": {"typical": "median_norm", "weight": "norm_weight"},
    },
}

# For each format version, the fields of label kinds that it renamed, by registered name.
RENAMED_LABEL_KIND_FIELDS: dict[int, dict[str, Renames]] = {
    4: {
        "class": {"absent": "negative_index", "inferred": "is_inferred"},
        "class_columns": {"parts": "output_encodings", "titles": "output_names"},
        "number": {"centre": "center"},
        "number_columns": {"parts": "output_encodings", "titles": "output_names"},
        "survival": {"ends": "interval_ends"},
    },
}

# For each format version, the fitted attributes that it renamed in every estimator.
RENAMED_ATTRIBUTES: dict[int, Renames] = {
    4: {"coding_": "encoding_", "true_share_": "true_label_fraction_"}
}

# Defaults of the fitted attributes that older files lack, by stored class name.
ADDED_ATTRIBUTES: dict[str, Fields] = {"Learner": {"extras_": ()}}

_WITNESS_ATTRIBUTES = {"pos_label_": "witness_label_", "pos_labels_": "witness_labels_"}

# Format 2 stored label kinds as ordinary dataclasses, under these names.
FORMAT_2_LABEL_KINDS = {
    "Coder": Target.ANY,
    "Classes": Target.CLASS,
    "Labels": Target.LABELS,
    "Positions": Target.POSITION,
    "Numbers": Target.NUMBER,
    "Shares": Target.SHARE,
    "Grades": Target.GRADE,
    "Survival": Target.SURVIVAL,
}


def migrate_packages(document: Fields) -> dict[str, dict[str, str]]:
    """Return the packages that a file requires. Formats 1 and 2 list only those of problems."""
    if document["version"] < 3:
        return {"problems": document["problems"]}
    return dict(document["packages"])


def migrate_dataclass(name: str, fields: Fields, version: int) -> object:
    """Construct the dataclass that a file of format `version` stores as `name` and `fields`."""
    if version < 3 and name in FORMAT_2_LABEL_KINDS:
        return migrate_label_kind(FORMAT_2_LABEL_KINDS[name], fields, version)
    for later_version, renames in RENAMED_FIELDS.items():
        if version < later_version:
            fields = _rename_keys(fields, renames.get(name, {}))
    return get_stored_class(name)(**fields)


def migrate_label_kind(name: str, fields: Fields, version: int) -> LabelKind:
    """Construct the label kind that a file of format `version` stores as `name` and `fields`."""
    for later_version, renames in RENAMED_LABEL_KIND_FIELDS.items():
        if version < later_version:
            fields = _rename_keys(fields, renames.get(name, {}))
    label_kind: LabelKind = get_registered("label_kinds")[name](**fields)
    return label_kind


def migrate_state(name: str, params: Fields, state: Fields, version: int) -> Fields:
    """Return the current fitted attributes of the estimator that a file stores as `name`."""
    for later_version, renames in RENAMED_ATTRIBUTES.items():
        if version < later_version:
            state = _rename_keys(state, renames)
    if version == 1 and name == "MILClassifierCV":
        state = _migrate_format_1_tuned_state(dict(state))
    elif version == 1 and "weights_" in state:
        state = _migrate_format_1_untuned_state(params, dict(state))
    if version < 3 and "tasks_" in state:
        state = _move_tasks_into_encoding(dict(state))
    if version < 4 and "encoding_" in state:
        # The positive class was by definition that with the witnesses.
        for old_name, new_name in _WITNESS_ATTRIBUTES.items():
            if old_name in state:
                state = {**state, new_name: state[old_name]}
    if "weights_" in state:
        state = {"lowest_": False, **state}
    return ADDED_ATTRIBUTES.get(name, {}) | state


def _rename_keys(fields: Fields, renames: Renames) -> Fields:
    renamed_fields = {}
    for old_name, value in fields.items():
        new_name = renames.get(old_name, old_name)
        if new_name is not None:
            renamed_fields[new_name] = value
    return renamed_fields


def _move_tasks_into_encoding(state: Fields) -> Fields:
    """Move `tasks_`, which formats 1 and 2 store on a wrapper, to the innermost estimator."""
    tasks = state.pop("tasks_")
    inner_state = state
    while "estimator_" in inner_state:
        inner_state = dict(vars(inner_state["estimator_"]))
    inner_state["encoding_"].levels["task"] = tasks
    return state


def _migrate_format_1_untuned_state(params: Fields, state: Fields) -> Fields:
    """Collect the separate kernel attributes of format 1 into `space_`."""
    check_attribute("problem_", isinstance(state.get("problem_"), str))
    has_task_column = params.get("task_column") is not None
    space_fields = {
        "n_features": state["n_features_in_"] - has_task_column,
        "kind": params["kernel"],
        "gamma": state.pop("gamma_", 1.0),
        "degree": params["degree"],
        "coef0": params["coef0"],
        "unit_bags": params.get("normalize_bags", False),
        "support": state.pop("support_vectors_", None),
        "places": state.pop("support_", None),
    }
    state["space_"] = migrate_dataclass("Space", space_fields, version=2)
    return _add_format_1_encoding(state)


def _migrate_format_1_tuned_state(state: Fields) -> Fields:
    """Collect the separate model attributes of format 1 into `model_`."""
    attribute_names = ("mean_", "scale_", "terms_", "supports_", "prototypes_", "bias_")
    model_fields = [state.pop(name) for name in attribute_names]
    state["model_"] = get_stored_class("Terms")(*model_fields)
    has_several_outputs = bool(state["multilabel_"]) or len(state["classes_"]) > 2
    state["problem_"] = get_stored_class("MILClassifierCV").problems[has_several_outputs]
    state["summary_"] = "An average of instance and bag kernels on standardised features."
    return _add_format_1_encoding(state)


def _add_format_1_encoding(state: Fields) -> Fields:
    """Add `encoding_`, which format 1 lacks.

    In format 1, the second of two classes has the witnesses, and multilabel predictions are 0 or 1.
    """
    problem = problems()[state["problem_"]]
    label_kinds = get_registered("label_kinds")
    if problem.target not in (Target.CLASS, Target.LABELS):
        label_kind = problem.label_kind()()
    else:
        check_attribute("classes_", has_shape(state.get("classes_"), None))
        check_attribute("multilabel_", isinstance(state.get("multilabel_"), bool))
        classes = state["classes_"]
        if state["multilabel_"]:
            label_kind = label_kinds[Target.LABELS](len(classes), np.arange(2))
        else:
            one_hot = problem.target == Target.LABELS
            has_negative_class = problem.takes_bags and not one_hot and len(classes) == 2
            negative_index = 0 if has_negative_class else None
            label_kind = label_kinds[Target.CLASS](classes, negative_index, one_hot=one_hot)
    encoding = get_stored_class("Coding")(label_kind)
    return {**state, "encoding_": encoding, **label_kind.fitted_attributes}
