from functools import partial

import numpy as np
import pytest
from scipy import sparse

from milcore import Bags
from milcore.model_selection import RowHashes, group_duplicate_bags

# Model files store these hashes, so they must never change.
STORED_HASHES = [18077219081372989557, 18077219081372989557, 904508946003764642]


@pytest.fixture
def bag_list():
    return list(np.random.default_rng(0).normal(size=(30, 6, 4)))


def list_merged_groups(bag_groups):
    """Return the bag indices of each group with more than one bag."""
    codes = bag_groups.codes
    groups = [np.flatnonzero(codes == code).tolist() for code in np.unique(codes)]
    return [members for members in groups if len(members) > 1]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_grouping_merges_identical_bags_shared_rows_and_patients(bag_list, convert):
    bag_list[7] = bag_list[2][::-1]
    bag_list[9][0] = bag_list[4][3]
    patients = np.arange(30)
    patients[20] = patients[7]
    bag_groups = group_duplicate_bags(Bags.from_list([convert(bag) for bag in bag_list]), patients)
    assert list_merged_groups(bag_groups) == [[2, 7, 20], [4, 9]]
    assert bag_groups.duplicate_count == 2
    assert not bag_groups.has_shared_rows


def test_grouping_ignores_padding_and_background_rows(bag_list):
    for bag in bag_list:
        bag[:3] = 0.25
    for bag in bag_list[:5]:
        bag[3] = 0
    bag_list[1] = bag_list[0]
    bag_groups = group_duplicate_bags(Bags.from_list(bag_list))
    assert list_merged_groups(bag_groups) == [[0, 1]]
    assert not bag_groups.has_shared_rows


def test_grouping_ignores_low_information_rows():
    rows = np.random.default_rng(0).integers(3, size=(300, 4))
    assert list_merged_groups(group_duplicate_bags(Bags(rows, np.arange(301)))) == []


def test_grouping_merges_only_near_duplicates_when_rows_are_widely_shared():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 8))
    bag_list = [rows[rng.choice(300, 10, replace=False)] for _ in range(120)]
    bag_list[5] = bag_list[3][:8]
    bag_groups = group_duplicate_bags(Bags.from_list(bag_list))
    assert list_merged_groups(bag_groups) == [[3, 5]]
    assert bag_groups.has_shared_rows


@pytest.mark.parametrize(
    "convert",
    [np.asarray, partial(np.asarray, dtype=np.float32), sparse.csr_array],
    ids=["float64", "float32", "sparse"],
)
def test_row_hashes_match_stored_values(convert):
    rows = np.array([[1.5, 0.0, -2.0], [1.5, -0.0, -2.0], [0.0, 1.5, -2.0]])
    assert RowHashes.from_bags(Bags(convert(rows), [0, 3])).row_hashes.tolist() == STORED_HASHES
