import numpy as np
import pytest

from milcore import Bags
from milcore.linalg import ArrayPoints
from milcore.preprocessing.subsampling import TrainingBags


@pytest.fixture(scope="module")
def bags():
    return Bags(np.random.default_rng(0).normal(size=(6000, 2)), [0, 10, 1000, 3000, 6000])


@pytest.fixture(scope="module")
def subsample(bags):
    training_bags = TrainingBags(bags, ArrayPoints(bags.X), row_budget=310)
    return training_bags.make_subsample(lambda rows, offsets: rows[:, 0])


def test_subsample_reduces_only_large_bags(subsample):
    np.testing.assert_array_equal(np.diff(subsample.offsets), [10, 100, 100, 100])


def test_subsample_indices_refer_to_original_rows(bags, subsample):
    expected = bags.X[subsample.instance_indices]
    np.testing.assert_array_equal(subsample.rows[subsample.row_indices], expected)


def test_subsample_contains_rows_of_highest_priority(bags, subsample):
    top_indices = bags.offsets[3] + np.argsort(-bags[3][:, 0])[:66]
    assert set(top_indices) <= set(subsample.instance_indices)
