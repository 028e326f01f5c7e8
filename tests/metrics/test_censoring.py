import numpy as np
import pytest

from milcore import InputError
from milcore.metrics import clip_to_censoring_bounds, parse_censoring_signs


def test_censoring_signs_accept_synonyms_and_missing_values():
    relation = ["<=", "'>'", "~", None, "≥"]
    assert parse_censoring_signs(relation, np.zeros(5)).tolist() == [-1, 1, 0, 0, 1]


def test_censoring_signs_are_reversed_by_negative_unit():
    signs = parse_censoring_signs(["<", ">"], np.zeros((2, 2)), unit=np.array([2.0, -2.0]))
    assert signs.tolist() == [[-1, 1], [1, -1]]


@pytest.mark.parametrize("relation", [["<", "about"], ["<"]])
def test_censoring_signs_reject_invalid_relation(relation):
    with pytest.raises(InputError) as error:
        parse_censoring_signs(relation, np.zeros(2))
    assert [option.name for option in error.value.options] == ["relation"]


def test_clipping_keeps_only_predictions_that_satisfy_a_bound():
    y_pred = np.array([0.0, 2.0, 0.0, 2.0, 2.0])
    clipped = clip_to_censoring_bounds(np.ones(5), y_pred, ["<", "<", ">", ">", "="])
    assert clipped.tolist() == [0, 1, 1, 2, 1]
