"""Use of marks (instance-level labels) and other per-instance arrays in training."""

from dataclasses import replace

import numpy as np

from milcore.core import LabelKind, LabelSettings, RawTargets, Reduction
from milcore.data import Bags
from milcore.linalg import FloatArray, IntArray
from milcore.utils import InputError, Option, warn


def select_instance_extras(
    reduction: Reduction, bags: Bags, training: bool = False
) -> dict[str, FloatArray]:
    """Return the per-instance arrays of `bags` that `reduction` declares.

    Marks are labels, so they are included only if `training` is true. In training, an array that
    the reduction does not declare raises `InputError`.
    """
    declared_names = set(reduction.instance_extras)
    if reduction.takes_marks:
        declared_names.add("marks")
    arrays = {name: values for name, values in bags.instance_extras.items() if name != "marks"}
    if training:
        if bags.marks is not None and not np.isnan(bags.marks).all():
            arrays["marks"] = bags.marks
        undeclared_names = arrays.keys() - declared_names
        if undeclared_names:
            raise InputError(
                f"the problem {reduction.name!r} takes no {min(undeclared_names)}; "
                "remove that per-instance array from the bags"
            )
    return {name: values for name, values in arrays.items() if name in declared_names}


def infer_background_from_marks(
    settings: LabelSettings, reduction: Reduction, bags: Bags, raw_targets: RawTargets
) -> LabelSettings:
    """If `background` is unset, set it to that of two classes whose bags have no marked witness.

    If the bags of both classes have one, the marks refer to `pos_label`.
    """
    if not (reduction.takes_marks and reduction.binary and settings.background is None):
        return settings
    marked_classes = set(raw_targets.y[_find_witness_bags(bags, raw_targets)].ravel().tolist())
    if not marked_classes:
        return settings
    if len(marked_classes) > 1:
        marked_classes = {label for label in marked_classes if label == settings.pos_label}
    other_classes = set(raw_targets.y.ravel().tolist()) - marked_classes
    return (
        replace(settings, background=other_classes.pop()) if len(other_classes) == 1 else settings
    )


def warn_if_marks_contradict_labels(target: LabelKind, bags: Bags, raw_targets: RawTargets) -> None:
    """Warn if a bag of the negative or background class has an instance marked as a witness."""
    witness_bags = _find_witness_bags(bags, raw_targets)
    if not len(witness_bags) or raw_targets.y.size != len(bags):
        return
    labels = raw_targets.y.ravel()[witness_bags]
    witness_label = target.fitted_attributes.get("witness_label_")
    background = target.fitted_attributes.get("background_")
    is_negative = labels == background if witness_label is None else labels != witness_label
    conflicting_bags = witness_bags[is_negative]
    if len(conflicting_bags):
        warn(
            f"{raw_targets.name(conflicting_bags[0])} belongs to the class that has no witnesses, "
            f"but has an instance marked 1 ({len(conflicting_bags)} such bags in total). Mark "
            "only instances that distinguish the classes, and check the labels and ",
            Option("pos_label" if background is None else "background"),
        )


def _find_witness_bags(bags: Bags, raw_targets: RawTargets) -> IntArray:
    """Return the indices of the bags with a positive weight and an instance marked 1."""
    if bags.marks is None:
        return np.empty(0, dtype=int)
    has_witness = np.logical_or.reduceat(bags.marks == 1, bags.offsets[:-1])
    return np.flatnonzero(has_witness & (raw_targets.weights > 0))
