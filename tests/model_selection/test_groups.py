from milcore.model_selection import encode_groups, merge_groupings


def test_encode_groups_numbers_by_first_appearance():
    assert encode_groups(["b", "a", "b", 7], 4).tolist() == [0, 1, 0, 2]


def test_merge_groupings_joins_overlapping_groups():
    assert merge_groupings(list("aabbcd"), [1, 2, 2, 3, 4, 5]).tolist() == [0, 0, 0, 0, 1, 2]
