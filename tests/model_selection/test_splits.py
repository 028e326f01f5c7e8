import numpy as np
import pytest

from milcore import InputError
from milcore.model_selection import (
    Split,
    assign_random_folds,
    find_leaking_examples,
    make_grouped_splits,
    make_stratified_folds,
    remove_leaking_train_examples,
)

GROUPS = np.array([0, 0, 1, 2])
LEAKING_SPLIT = Split(train=np.array([0, 2]), test=np.array([1, 3]))


def test_stratified_folds_balance_classes_and_tasks():
    y = np.arange(48) % 4 == 0
    task = np.arange(48) < 16
    folds = make_stratified_folds(48, 4, 0, y, None, task)
    assert sorted(np.concatenate(folds)) == list(range(48))
    counts = {(y[test].sum(), task[test].sum(), (y & task)[test].sum()) for test in folds}
    assert counts == {(3, 4, 1)}


@pytest.mark.parametrize("seed", range(3))
def test_stratified_folds_keep_uneven_groups_together_without_empty_folds(seed):
    groups = np.repeat(list("abcde"), [20, 1, 1, 2, 1])
    folds = make_stratified_folds(25, 5, seed, np.arange(25) % 2, groups=groups)
    assert sorted(len(test) for test in folds) == [1, 1, 1, 2, 20]


@pytest.mark.parametrize(
    ("groups", "message"),
    [(["a", "a", "b"], "there are 2"), (["a", None, "b"], "example 1"), (["a"], "for 3 examples")],
)
def test_stratified_folds_reject_invalid_groups(groups, message):
    with pytest.raises(InputError, match=message):
        make_stratified_folds(3, 3, 0, groups=groups)


def test_grouped_splits_exclude_unlabeled_members_of_tested_groups():
    groups = np.arange(12) // 2
    labeled_indices = np.arange(0, 12, 2)
    splits = make_grouped_splits(groups, labeled_indices, [], 3, repeat_count=2, seed=0)
    assert [(len(train), len(test)) for train, test in splits] == [(8, 2)] * 6
    assert len(find_leaking_examples(groups, splits)) == 0


def test_random_folds_keep_groups_together():
    folds = assign_random_folds(np.arange(24) // 2, 4)
    assert folds[::2].tolist() == folds[1::2].tolist()
    assert np.bincount(folds).tolist() == [6] * 4


def test_find_leaking_examples_returns_test_indices():
    assert find_leaking_examples(GROUPS, [LEAKING_SPLIT]).tolist() == [1]


def test_remove_leaking_examples_changes_only_train_set():
    (split,), removed_count = remove_leaking_train_examples(GROUPS, [LEAKING_SPLIT])
    assert split.train.tolist() == [2]
    assert split.test.tolist() == [1, 3]
    assert removed_count == 1


def test_remove_leaking_examples_rejects_empty_train_set():
    with pytest.raises(InputError, match="nothing to train on"):
        remove_leaking_train_examples(np.zeros(4, dtype=int), [LEAKING_SPLIT])
