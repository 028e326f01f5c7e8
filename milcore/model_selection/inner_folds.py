"""The tuner's cross-validation folds, as weight matrices so that all folds train in one batch."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.model_selection.splits import make_stratified_folds
from milcore.utils import InputError


class Splitter(Protocol):
    """A scikit-learn cross-validation splitter."""

    def split(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None
    ) -> Iterable[tuple[IntArray, IntArray]]:
        """Yield the train and test indices of each split."""


class HoldoutSets(NamedTuple):
    """Sets of bags of equal size. Each set is held out at once.

    Attributes:
        bag_indices: Shape (n_sets, set_size).
        test_weights: Shape (n_sets, set_size). The weight of the set's prediction in each bag's
            out-of-fold score.
    """

    bag_indices: IntArray
    test_weights: FloatArray


@dataclass(frozen=True, eq=False)
class InnerFolds:
    """Folds that hold out bags or, if rows recur across bags, rows.

    Attributes:
        train_weights: Shape (n_bags, n_folds). The multiplicity of each bag in each fold's training
            set.
        test_weights: Shape (n_bags, n_folds). The weight of each fold's model in a bag's
            out-of-fold score. Each row sums to 1. If the folds hold out rows, it is a single column
            of ones.
        groups: Shape (n_bags,). Group codes. Bags of one group are statistically dependent.
        is_random: Whether the folds were sampled, so that any other grouped split is equally valid.
        sites: Shape (n_bags,), or None. Site codes, if the folds hold out entire sites.
        row_folds: Shape (n_rows,), or None. The fold that holds out each distinct row. None if the
            folds hold out bags.
    """

    train_weights: FloatArray
    test_weights: FloatArray
    groups: IntArray
    is_random: bool
    sites: IntArray | None = None
    row_folds: IntArray | None = None

    def __len__(self) -> int:
        return int(self.train_weights.shape[1])

    def compute_z_score(self, differences: FloatArray) -> float:
        """Return the mean of one value per bag, divided by its cluster-robust standard error.

        The clusters are the groups or the sites, whichever gives the larger error.
        """
        centered = differences - differences.mean()
        clusterings = [codes for codes in (self.groups, self.sites) if codes is not None]
        variance = max(np.sum(np.bincount(codes, centered) ** 2) for codes in clusterings)
        return float(differences.sum() / (np.sqrt(variance) + 1e-12))

    def select_out_of_fold(self, fold_values: FloatArray) -> FloatArray:
        """Reduce (n_bags, n_folds, k) values to (n_bags, k), using each bag's test folds."""
        return np.asarray(np.einsum("nfk,nf->nk", fold_values, self.test_weights))

    def find_test_instances(self, row_indices: IntArray) -> list[IntArray | None]:
        """Return for each fold the indices into `row_indices` of the rows that it holds out.

        Every entry is None if the folds hold out bags.
        """
        if self.row_folds is None:
            return [None] * len(self)
        return [np.flatnonzero(self.row_folds[row_indices] == fold) for fold in range(len(self))]

    def make_row_train_mask(self) -> BoolArray:
        """Return a mask that broadcasts to (n_rows, n_folds): False where a row is held out."""
        if self.row_folds is None:
            return np.ones((1, len(self)), dtype=bool)
        return np.asarray(self.row_folds[:, None] != np.arange(len(self)))

    def to_row_folds(self, row_count: int, seed: int) -> "InnerFolds":
        """Return the same number of folds, which train on every bag and hold out random rows."""
        return replace(
            self,
            train_weights=np.ones_like(self.train_weights),
            test_weights=np.ones((len(self.train_weights), 1)),
            row_folds=np.random.default_rng(seed).permutation(row_count) % len(self),
        )

    def make_holdout_sets(self) -> list[HoldoutSets]:
        """Return the smallest valid holdout sets, for models with closed-form cross-validation.

        These are the individual groups if the folds are random, and otherwise the folds.
        """
        holdout_sets = []
        if self.is_random:
            order = np.argsort(self.groups, kind="stable")
            group_sizes = np.bincount(self.groups)[self.groups[order]]
            for size in np.unique(group_sizes):
                indices = order[group_sizes == size].reshape(-1, size)
                holdout_sets.append(HoldoutSets(indices, np.ones(indices.shape)))
        else:
            for train, test in zip(self.train_weights.T, self.test_weights.T, strict=True):
                indices = np.flatnonzero((train == 0) | (test > 0))
                holdout_sets.append(HoldoutSets(indices[None], test[indices][None]))
        return holdout_sets


def make_random_inner_folds(
    fold_count: int, bag_order: IntArray, strata: IntArray | None, groups: IntArray, seed: int
) -> InnerFolds:
    """Return at most `fold_count` stratified, grouped folds, sampled from bags in `bag_order`."""
    bag_count = len(bag_order)
    group_count = len(np.unique(groups))
    if min(fold_count, group_count) < 2:
        raise InputError(
            f"tuning needs at least 2 folds, but cv={fold_count} with {bag_count} bags in "
            f"{group_count} groups allows only one; use an untuned estimator"
        )
    test_sets = make_stratified_folds(
        bag_count,
        min(fold_count, group_count),
        seed,
        None if strata is None else strata[bag_order],
        groups=groups[bag_order] if group_count < bag_count else None,
    )
    test_counts = [np.bincount(bag_order[indices], minlength=bag_count) for indices in test_sets]
    test_weights = np.column_stack(test_counts).astype(float)
    return InnerFolds(1 - test_weights, test_weights, groups, is_random=True)


def make_splitter_inner_folds(
    cv: Splitter,
    y: FloatArray | IntArray,
    splitter_groups: IntArray | None,
    bag_indices: IntArray,
    groups: IntArray,
) -> InnerFolds:
    """Split all bags with `cv`, and restrict the folds to the bags at `bag_indices`.

    Args:
        y: The labels or strata of all bags, which are passed to `cv.split`.
        splitter_groups: The groups of all bags, which are passed to `cv.split`.
        bag_indices: Shape (n_bags,).
        groups: Shape (n_bags,). Codes that are equal for bags of one group and for duplicates.
    """
    from sklearn.model_selection import check_cv

    def count_occurrences(index_sets: Iterable[IntArray]) -> IntArray:
        counts = [np.bincount(indices, minlength=len(y))[bag_indices] for indices in index_sets]
        return np.column_stack(counts)

    splits = check_cv(cv).split(np.zeros(len(y)), y, splitter_groups)
    splits = [(train, test) for train, test in splits if len(test) > 0]
    train_counts = count_occurrences(train for train, _ in splits)
    test_counts = count_occurrences(test for _, test in splits)
    untested_count = np.count_nonzero(~test_counts.any(axis=1))
    if untested_count > 0:
        raise InputError(
            f"cv must hold out every bag in some fold, as KFold does, but {untested_count} bags "
            "are in no test set"
        )
    # A splitter may divide a group. The group's other bags are then excluded from training.
    in_test_group = np.column_stack([np.isin(groups, groups[test > 0]) for test in test_counts.T])
    train_counts = train_counts * ~in_test_group
    if not train_counts.any(axis=0).all():
        raise InputError(
            "a fold of cv holds out a bag of every group, which leaves no training bags; "
            "use GroupKFold or an integer"
        )
    test_weights = test_counts / test_counts.sum(axis=1, keepdims=True)
    return InnerFolds(train_counts.astype(float), test_weights, groups, is_random=False)
