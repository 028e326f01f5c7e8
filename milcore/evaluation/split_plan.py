"""The train and test splits of a study, built from a dataset by `milcore.model_selection`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from milcore.core import Reduction
from milcore.estimators.encoding import get_nominal_extras
from milcore.inference import ExampleSet, get_label_kind
from milcore.linalg import IntArray
from milcore.model_selection import (
    DEFAULT_FOLD_COUNT,
    BagGroups,
    RowHashes,
    Split,
    choose_site_fold_count,
    encode_groups,
    find_leaking_examples,
    group_duplicate_bags,
    group_near_duplicate_bags,
    make_grouped_splits,
    merge_groupings,
    remove_leaking_train_examples,
    resolve_cv,
)
from milcore.utils import InputError, Option, format_list


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """The splits of a study, and how they were made.

    Attributes:
        kind: "drawn" for random folds, "given" for predefined splits, or "external".
        splits: The folds of each repeat in turn.
        groups: Each example's group code, from its patient, other groups and duplicates.
        repeats: The number of repeats of the cross-validation.
        group_names: What the groups were built from, such as "patients".
        site_mode: "held out" if no site is in both sets of a split, "known" if one is,
            "external", or None without sites.
        remarks: Sentences on where the splits depart from standard grouped cross-validation.
    """

    kind: str
    splits: Sequence[Split]
    groups: IntArray
    repeats: int = 1
    group_names: tuple[str, ...] = ()
    site_mode: str | None = None
    remarks: tuple[str, ...] = ()

    @property
    def fold_count(self) -> int:
        """The number of folds in each repeat."""
        return len(self.splits) // self.repeats

    def stack_test_indices(self) -> tuple[IntArray, IntArray, IntArray]:
        """Order the test predictions: every example's first one, then every example's second.

        Returns:
            For each prediction: its example, its split, and its index in the concatenation of
            the splits' test sets.
        """
        test_sets = [split.test for split in self.splits]
        example_indices = np.concatenate(test_sets)
        split_indices = np.repeat(np.arange(len(test_sets)), [len(test) for test in test_sets])
        occurrences = pd.Series(example_indices).groupby(example_indices).cumcount()
        order = np.lexsort((example_indices, occurrences))
        return example_indices[order], split_indices[order], order


def compute_groups(
    dataset: ExampleSet, group_names: Sequence[str] = (), hashes: RowHashes | None = None
) -> tuple[BagGroups, tuple[str, ...]]:
    """Merge patients, groups and duplicates. Return the groups and the names of their sources."""
    bag_groups = group_duplicate_bags(dataset.bags, _merge_declared_groups(dataset), hashes)
    names = list(group_names)
    if not names:
        sources = {"patients": dataset.patients, "groups": dataset.groups}
        names = [name for name, values in sources.items() if values is not None]
    if bag_groups.duplicate_count:
        names.append(f"copies ({bag_groups.duplicate_count:,})")
    return bag_groups, tuple(names)


def make_random_split_plan(
    reduction: Reduction,
    dataset: ExampleSet,
    fold_count: int | None,
    repeat_count: int,
    seed: int,
    hold_out_sites: bool,
    group_names: Sequence[str] = (),
) -> SplitPlan:
    """Return stratified random folds that keep each group, or each site, together."""
    bag_groups, group_names = _compute_fold_groups(reduction, dataset, group_names)
    labeled_indices = dataset.labeled_indices
    strata = _compute_strata(reduction, dataset)
    unit_codes = bag_groups.codes
    if hold_out_sites and dataset.site is not None:
        unit_codes = encode_groups(dataset.site, len(dataset))
        is_classifier = get_label_kind(reduction).estimator_type == "classifier"
        classes = strata[0] if is_classifier else None
        sites = unit_codes[labeled_indices]
        fold_count = choose_site_fold_count(sites, classes, fold_count, repeat_count)
    splits = make_grouped_splits(
        unit_codes, labeled_indices, strata, fold_count or DEFAULT_FOLD_COUNT, repeat_count, seed
    )
    plan = SplitPlan("drawn", splits, bag_groups.codes, repeat_count, group_names)
    return _add_dataset_details(_remove_leakage(plan), dataset, bag_groups)


def make_predefined_split_plan(
    reduction: Reduction,
    dataset: ExampleSet,
    cv: object,
    allow_split_patients: bool,
    group_names: Sequence[str] = (),
) -> SplitPlan:
    """Return the splits of `cv`: a splitter, (train, test) pairs, or a fold name per example."""
    bag_groups, group_names = _compute_fold_groups(reduction, dataset, group_names)
    if dataset.site is None:
        splitter_groups = _merge_declared_groups(dataset)
    else:
        splitter_groups = encode_groups(dataset.site, len(dataset))
    strata = _compute_strata(reduction, dataset)[0]
    splits = resolve_cv(cv, dataset.ids, dataset.labeled_indices, strata, splitter_groups)
    plan = SplitPlan("given", splits, bag_groups.codes, 1, group_names)
    if allow_split_patients:
        plan = _record_leakage(plan)
    else:
        check_group_leakage(dataset, splits)
        plan = _remove_leakage(plan)
    return _add_dataset_details(plan, dataset, bag_groups)


def check_group_leakage(dataset: ExampleSet, splits: Sequence[Split]) -> None:
    """Raise `InputError` if a patient or group has both train and test examples in a split."""
    leaking_indices = find_leaking_examples(_merge_declared_groups(dataset), splits)
    if len(leaking_indices) == 0:
        return
    description = "the groups of these examples"
    leaking_ids = dataset.ids[leaking_indices]
    if dataset.patients is not None:
        patient_indices = find_leaking_examples(dataset.patient_codes, splits)
        if len(patient_indices) > 0:
            description = "these patients"
            leaking_ids = pd.unique(np.asarray(dataset.patients)[patient_indices])
    raise InputError(
        f"the split puts {description} in both training and testing ({len(leaking_ids):,}): "
        f"{format_list(leaking_ids)}; to accept this leakage, pass ",
        Option("allow_split_patients", True),
    )


def _compute_fold_groups(
    reduction: Reduction, dataset: ExampleSet, group_names: Sequence[str]
) -> tuple[BagGroups, tuple[str, ...]]:
    """Return the result of `compute_groups`, with near-duplicate bags merged as well."""
    bag_groups, names = compute_groups(dataset, group_names)
    classes = None
    strata = _compute_strata(reduction, dataset)[0]
    if strata is not None and get_label_kind(reduction).estimator_type == "classifier":
        classes = np.full(len(dataset), -1)
        classes[dataset.labeled_indices] = pd.factorize(np.asarray(strata))[0]
    bag_groups = group_near_duplicate_bags(dataset.bags, bag_groups, classes)
    if bag_groups.near_duplicate_count:
        names += (f"near-duplicates ({bag_groups.near_duplicate_count:,})",)
    return bag_groups, names


def _merge_declared_groups(dataset: ExampleSet) -> IntArray:
    """Return the group codes that follow from `patients` and `groups`, ignoring duplicates."""
    if dataset.groups is None:
        return dataset.patient_codes
    return merge_groupings(dataset.patient_codes, dataset.groups)


def _compute_strata(reduction: Reduction, dataset: ExampleSet) -> list[ArrayLike | None]:
    """Return the labeled examples' values to stratify by: the target, and then any tasks."""
    indices = dataset.labeled_indices
    strata: list[ArrayLike | None] = [get_label_kind(reduction).strata(dataset.y_true[indices])]
    for name in get_nominal_extras(reduction):
        if name in dataset.extras:
            strata.append(np.asarray(dataset.extras[name])[indices])
    return strata


def _remove_leakage(plan: SplitPlan) -> SplitPlan:
    """Remove the groups of each split's test examples from its train set."""
    splits, removed_count = remove_leaking_train_examples(plan.groups, plan.splits)
    if removed_count == 0:
        return plan
    remark = (
        f"{removed_count:,} examples were kept out of the training of a fold that tested their "
        "patient, group or copy."
    )
    return replace(plan, splits=splits, remarks=(*plan.remarks, remark))


def _record_leakage(plan: SplitPlan) -> SplitPlan:
    """Add a remark if a group has both train and test examples in a split."""
    leaking_indices = find_leaking_examples(plan.groups, plan.splits)
    if len(leaking_indices) == 0:
        return plan
    count = len(np.unique(plan.groups[leaking_indices]))
    remark = f"The splits put {count:,} patients or groups on both sides, which may flatter it."
    return replace(plan, group_names=(), remarks=(*plan.remarks, remark))


def _add_dataset_details(plan: SplitPlan, dataset: ExampleSet, bag_groups: BagGroups) -> SplitPlan:
    """Set `site_mode`, and add a remark if rows occur in several groups."""
    if bag_groups.has_shared_rows:
        remark = "Bags share rows so widely that some rows were both trained and tested on."
        plan = replace(plan, remarks=(*plan.remarks, remark))
    if dataset.site is None:
        return plan
    site_codes = encode_groups(dataset.site, len(dataset))
    has_site_overlap = len(find_leaking_examples(site_codes, plan.splits)) > 0
    return replace(plan, site_mode="known" if has_site_overlap else "held out")
