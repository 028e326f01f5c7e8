import numpy as np
import pytest

from milcore import InputError
from milcore.model_selection import make_predefined_splits, resolve_cv


def to_lists(splits):
    return [(train.tolist(), test.tolist()) for train, test in splits]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train", "val", "test", None], [([0], [2])]),
        (["train", "val", "val", None], [([0], [1, 2])]),
        (["fold 10", "fold 2", None], [([0], [1]), ([1], [0])]),
    ],
)
def test_predefined_splits_follow_names(names, expected):
    assert to_lists(make_predefined_splits(names)) == expected


def test_predefined_splits_reject_unknown_partition_name():
    with pytest.raises(InputError, match="'spare'"):
        make_predefined_splits(["train", "spare"])


def test_resolve_cv_accepts_masks_and_drops_unlabeled_test_examples():
    indices = np.arange(4)
    splits = resolve_cv([(indices < 2, indices >= 2)], indices, indices[:3], None, indices)
    assert to_lists(splits) == [([0, 1], [2])]


@pytest.mark.parametrize("reserved_name", ["test", "Test", "val", "holdout"])
def test_predefined_splits_exclude_partition_beside_folds(reserved_name):
    with pytest.warns(UserWarning, match="neither trained nor tested"):
        splits = make_predefined_splits([0, 1, reserved_name, 1])
    indices = [(split.train.tolist(), split.test.tolist()) for split in splits]
    assert indices == [([1, 3], [0]), ([0], [1, 3])]


def test_predefined_splits_never_train_on_test_without_train():
    (split,) = make_predefined_splits(["val", "test"])
    assert (split.train.tolist(), split.test.tolist()) == ([], [1])
