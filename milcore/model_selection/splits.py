"""Random folds that are stratified and keep groups together, and checks for group leakage."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from milcore.linalg import IntArray
from milcore.model_selection.groups import encode_groups
from milcore.utils import InputError, Option

DEFAULT_FOLD_COUNT = 5


class Split(NamedTuple):
    """The indices of one model's training examples and of its test examples."""

    train: IntArray
    test: IntArray


def make_stratified_folds(
    example_count: int,
    fold_count: int,
    seed: int,
    *strata: ArrayLike | None,
    groups: ArrayLike | None = None,
) -> list[IntArray]:
    """Partition the examples at random, and return the test indices of each fold.

    Args:
        strata: Arrays of shape (example_count,), such as the classes, to balance across the
            folds; the most important first. One that is None or too fine to balance is ignored.
        groups: Shape (example_count,). Examples with the same value are in the same fold.
    """
    from sklearn.model_selection import StratifiedKFold

    if groups is None:
        group_codes = None
        _check_fold_count(fold_count, example_count, "examples")
    else:
        group_codes = encode_groups(groups, example_count)
        _check_fold_count(fold_count, int(group_codes.max()) + 1, "groups")
    stratum_codes = _combine_strata(strata, example_count, fold_count)
    if group_codes is not None:
        group_folds = _assign_stratified_group_folds(group_codes, stratum_codes, fold_count, seed)
        folds = group_folds[group_codes]
        return [np.flatnonzero(folds == fold) for fold in range(fold_count)]
    splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return [test for _, test in splitter.split(stratum_codes, stratum_codes)]


def make_grouped_splits(
    groups: IntArray,
    labeled_indices: IntArray,
    strata: Sequence[ArrayLike | None],
    fold_count: int,
    repeat_count: int,
    seed: int,
) -> list[Split]:
    """Return the splits of repeated, stratified and grouped k-fold cross-validation.

    Args:
        groups: The group or site code of every example, shape (n,).
        labeled_indices: The examples that can be tested, shape (m,). Any other example is in the
            training set unless its group is tested.
        strata: Arrays of shape (m,); see `make_stratified_folds`.

    Returns:
        `fold_count` splits for each repeat in turn.
    """
    labeled_groups = groups[labeled_indices]
    has_repeated_groups = len(np.unique(labeled_groups)) < len(labeled_groups)
    splits = []
    for repeat in range(repeat_count):
        folds = make_stratified_folds(
            len(labeled_indices),
            fold_count,
            (seed + repeat) % 2**32,
            *strata,
            groups=labeled_groups if has_repeated_groups else None,
        )
        for fold_indices in folds:
            train = np.flatnonzero(~np.isin(groups, labeled_groups[fold_indices]))
            splits.append(Split(train, labeled_indices[fold_indices]))
    return splits


def assign_random_folds(groups: IntArray, fold_count: int, seed: int = 0) -> IntArray:
    """Return each example's fold, shape (n,), keeping groups together without stratification.

    With fewer than `fold_count` groups, each group is one fold.
    """
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    group_folds = np.random.default_rng(seed).permutation(len(distinct_groups)) % fold_count
    return group_folds[group_indices]


def choose_site_fold_count(
    sites: IntArray, classes: ArrayLike | None, fold_count: int | None, repeat_count: int
) -> int:
    """Return the number of folds for cross-validation that holds out entire sites.

    Args:
        sites: The site code of each example, shape (n,).
        classes: The class of each example, shape (n,), or None if the target has no classes.
        fold_count: The requested number, which is validated; None to choose one.
    """
    site_count = len(np.unique(sites))
    min_site_count = fold_count or 2
    if site_count < min_site_count:
        raise InputError(
            Option("site"),
            f" holds out entire sites, so {min_site_count} folds need at least {min_site_count} "
            f"sites, but there are {site_count}",
        )
    max_fold_count = site_count
    if classes is not None:
        sites_per_class = pd.Series(sites).groupby(np.asarray(classes)).nunique()
        # If each site has one class, a fold needs a site of each class to have a pair to rank.
        if len(sites_per_class) == 2 and sites_per_class.sum() == site_count:
            max_fold_count = int(sites_per_class.min())
    if max_fold_count < 2:
        raise InputError(
            "the site determines the class: one site has every example of a class and no other "
            "example, so no model can be distinguished from one that only recognizes that site"
        )
    fold_count = fold_count or min(DEFAULT_FOLD_COUNT, max_fold_count)
    if fold_count == site_count and repeat_count > 1:
        raise InputError(
            f"each of the {site_count} sites is one fold, so all repeats would be identical; omit ",
            Option("repeats"),
        )
    return fold_count


def find_leaking_examples(groups: IntArray, splits: Sequence[Split]) -> IntArray:
    """Return the sorted indices of test examples whose group is in the same split's train set."""
    leaking = [test[np.isin(groups[test], groups[train])] for train, test in splits]
    return np.unique(np.concatenate(leaking))


def remove_leaking_train_examples(
    groups: IntArray, splits: Sequence[Split]
) -> tuple[list[Split], int]:
    """Remove from each train set the examples whose group is in the split's test set.

    Returns:
        The new splits, and the number of distinct examples that were removed from any of them.
    """
    new_splits = []
    removed_indices = []
    for number, (train, test) in enumerate(splits, 1):
        is_leaking = np.isin(groups[train], groups[test])
        if is_leaking.all():
            raise InputError(
                f"split {number} has nothing to train on after removing the groups and duplicates "
                "of its test examples"
            )
        new_splits.append(Split(train[~is_leaking], test))
        removed_indices.append(train[is_leaking])
    return new_splits, len(np.unique(np.concatenate(removed_indices)))


def _check_fold_count(fold_count: int, unit_count: int, unit_name: str) -> None:
    if unit_count < fold_count:
        raise InputError(
            f"{fold_count} folds need at least {fold_count} {unit_name}, but there are "
            f"{unit_count}; use fewer folds"
        )


def _combine_strata(
    strata: Sequence[ArrayLike | None], example_count: int, fold_count: int
) -> IntArray:
    """Return a code for each combination of strata.

    An array is skipped if it would leave every combination with fewer than `fold_count` examples.
    """
    combined_codes = np.zeros(example_count, dtype=int)
    for values in strata:
        if values is None:
            continue
        codes = pd.factorize(np.asarray(values))[0]
        refined_codes = pd.factorize(combined_codes * example_count + codes)[0]
        if np.bincount(refined_codes).max() >= fold_count:
            combined_codes = refined_codes
    return combined_codes


def _assign_stratified_group_folds(
    groups: IntArray, strata: IntArray, fold_count: int, seed: int
) -> IntArray:
    """Return each group's fold: the one with the fewest examples of its strata, largest first.

    `StratifiedGroupKFold` is similar, but takes longer than a fit on thousands of patients.
    """
    group_counts = np.zeros((groups.max() + 1, strata.max() + 1))
    np.add.at(group_counts, (groups, strata), 1)
    group_sizes = group_counts.sum(axis=1)
    stratum_fractions = group_counts / group_counts.sum(axis=0)
    shuffled_groups = np.random.default_rng(seed).permutation(len(group_counts))
    fold_counts = np.zeros((fold_count, group_counts.shape[1]))
    group_folds = np.empty(len(group_counts), dtype=int)
    for group in shuffled_groups[np.argsort(-group_sizes[shuffled_groups], kind="stable")]:
        # The smallest fold wins a tie, so that no fold stays empty.
        costs = fold_counts @ stratum_fractions[group] + 1e-9 * fold_counts.sum(axis=1)
        group_folds[group] = np.argmin(costs)
        fold_counts[group_folds[group]] += group_counts[group]
    return group_folds
