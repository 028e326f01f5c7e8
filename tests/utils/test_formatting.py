import numpy as np
import pytest

from milcore.utils import format_count, format_counts, format_list, join_words, natural_sort_key


@pytest.mark.parametrize(
    ("values", "expected"), [([], ""), (["a", "b"], "a, b"), (np.arange(5), "0, 1 and 3 more")]
)
def test_format_list_truncates_after_max_count(values, expected):
    assert format_list(values, max_count=2) == expected


@pytest.mark.parametrize(
    ("words", "expected"), [([], ""), (["a"], "a"), (["a", "b", "c"], "a, b or c")]
)
def test_join_words_inserts_conjunction(words, expected):
    assert join_words(words, "or") == expected


@pytest.mark.parametrize(("count", "expected"), [(0, "0 bags"), (1, "1 bag"), (1200, "1,200 bags")])
def test_format_count_pluralizes_noun(count, expected):
    assert format_count(count, "bag") == expected


def test_format_counts_reports_group_sizes():
    assert format_counts({"missing": ["a", "b"], "empty": ["c"]}) == "missing (2), empty (1)"


def test_natural_sort_key_compares_digits_numerically():
    assert sorted(["fold 10", "fold 2"], key=natural_sort_key) == ["fold 2", "fold 10"]
