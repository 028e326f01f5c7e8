"""Covariates in `Bags`."""

import pandas as pd
import pytest

from milcore import Bags, InputError

TABLE = pd.DataFrame({"slide": list("baba"), "x": [1.0, 2, 3, 4], "age": [70, 50, 70, 50]})


def test_from_ids_collapses_repeated_covariates():
    bags = Bags.from_ids(TABLE[["x"]], TABLE.slide, covariates=TABLE[["age"]])
    assert bags.covariates.age.tolist() == [70, 50]


def test_from_ids_rejects_covariate_that_varies_within_bag():
    with pytest.raises(InputError, match=r"'x' differs .* bag 'b'"):
        Bags.from_ids(TABLE[["x"]], TABLE.slide, covariates=TABLE[["x"]])


def test_indexing_selects_covariates():
    bags = Bags(TABLE[["x"]], range(5), covariates=TABLE[["x"]])
    assert bags[[3, 1]].covariates.x.tolist() == [4, 2]
