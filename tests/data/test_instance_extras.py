"""Marks and other per-instance arrays in `Bags`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from milcore import Bags, InputError

X = np.arange(5.0)[:, None]
OFFSETS = [0, 2, 5]


@pytest.fixture
def bags():
    bag_ids = ["b", "a", "b", "c", "a"]
    return Bags.from_ids(X, bag_ids, marks=[1, None, 0, True, 0], instance_extras={"row": X[:, 0]})


def test_from_ids_reorders_marks_with_rows(bags):
    assert_array_equal(bags.marks, [1, 0, np.nan, 0, 1])


def test_indexing_and_with_instances_preserve_extras(bags):
    subset = bags[[2, 1]].with_instances(np.zeros((3, 2)))
    assert_array_equal(subset.marks, [1, np.nan, 0])
    assert_array_equal(subset.instance_extras["row"], [3, 1, 4])


def test_bags_accept_one_marks_array_per_bag():
    bags = Bags(X, OFFSETS, marks=[None, [1, 0, np.nan]])
    assert_array_equal(bags.marks, [np.nan, np.nan, 1, 0, np.nan])


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ([1, 0, 0, -1, 0], "bag 1 has the mark -1"),
        (["tumor"] * 5, "bag 0 has the mark 'tumor'"),
        ([1, 0], "2 entries.* 5 instances"),
        ([[1, 0], [1]], "bag 1 has 3 instances.* 1 marks"),
    ],
)
def test_bags_reject_invalid_marks(marks, message):
    with pytest.raises(InputError, match=message):
        Bags(X, OFFSETS, marks=marks)
