"""Matching of pandas arguments to bags by id."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

from milcore import Bags, InputError, MILClassifier, ScaledModel
from milcore.datasets import make_witness_bags

UNNAMED_BAGS, Y = make_witness_bags(60, 6, 4, 1, 5.0, random_state=0)
IDS = np.array([f"s{index}" for index in range(60)])
Y_SORTED_BY_ID = pd.Series(Y, index=IDS).sort_index()


def make_named_bags(ids, covariates=None):
    return Bags(UNNAMED_BAGS.X, UNNAMED_BAGS.offsets, ids=ids, covariates=covariates)


def test_fit_and_score_align_arguments_by_id(rng):
    def compute_outputs(table):
        bags = make_named_bags(IDS, covariates=table[["age"]])
        model = ScaledModel(MILClassifier()).fit(bags, table.y, sample_weight=table.weight)
        score = model.score(bags, table.y, sample_weight=table.weight)
        return [*model.decision_function(bags), score]

    table = pd.DataFrame({"y": Y, "weight": rng.random(60), "age": rng.random(60)}, index=IDS)
    unrelated_row = pd.DataFrame({"y": 7, "weight": 1, "age": 0}, index=["other"])
    reordered_table = pd.concat([table.sort_index(), unrelated_row])
    expected = compute_outputs(table.reset_index(drop=True))
    assert_allclose(compute_outputs(reordered_table), expected)


def test_fit_rejects_index_with_missing_id():
    bags = make_named_bags(IDS)
    with pytest.raises(InputError, match=r"lacks 's\d+'.*y.loc\[bags.ids\]"):
        cross_val_score(MILClassifier(), bags, Y_SORTED_BY_ID, cv=2, error_score="raise")


def test_fit_rejects_index_with_duplicate_id():
    y = pd.concat([Y_SORTED_BY_ID, Y_SORTED_BY_ID[:1]])
    with pytest.raises(InputError, match="repeats 's0'"):
        MILClassifier().fit(make_named_bags(IDS), y)


def test_fit_matches_default_index_by_position(rng):
    bags = make_named_bags(rng.permutation(60))
    assert MILClassifier().fit(bags, pd.Series(Y)).score(bags, Y) > 0.9


def test_fit_rejects_ambiguous_integer_index(rng):
    bags = make_named_bags(rng.permutation(60))
    with pytest.raises(InputError, match="shuffled row numbers"):
        MILClassifier().fit(bags, pd.Series(Y, index=rng.permutation(60)))
