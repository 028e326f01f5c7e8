"""Stratified, grouped and predefined splits, and duplicate detection to prevent leakage."""

from milcore.model_selection.duplicates import (
    BagGroups,
    RowHashes,
    compute_fingerprint_hashes,
    group_duplicate_bags,
)
from milcore.model_selection.groups import encode_groups, merge_groupings
from milcore.model_selection.near_duplicates import group_near_duplicate_bags
from milcore.model_selection.predefined_splits import make_predefined_splits, resolve_cv
from milcore.model_selection.splits import (
    DEFAULT_FOLD_COUNT,
    Split,
    assign_random_folds,
    choose_site_fold_count,
    find_leaking_examples,
    make_grouped_splits,
    make_stratified_folds,
    remove_leaking_train_examples,
)

__all__ = [
    "DEFAULT_FOLD_COUNT",
    "BagGroups",
    "RowHashes",
    "Split",
    "assign_random_folds",
    "choose_site_fold_count",
    "compute_fingerprint_hashes",
    "encode_groups",
    "find_leaking_examples",
    "group_duplicate_bags",
    "group_near_duplicate_bags",
    "make_grouped_splits",
    "make_predefined_splits",
    "make_stratified_folds",
    "merge_groupings",
    "remove_leaking_train_examples",
    "resolve_cv",
]
