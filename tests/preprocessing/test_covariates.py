"""`CovariateEncoder`."""

import pandas as pd
from numpy.testing import assert_array_equal

from milcore.preprocessing import CovariateEncoder

TABLE = pd.DataFrame({"town": ["Lyon", "Oslo", "lyon", "Lyon"] * 3, "gene": ["Aa", "AA"] * 6})


def describe_bag(index):
    return f"bag {index}"


def test_encoder_merges_spellings_but_not_genotypes():
    encoder = CovariateEncoder.from_covariates(TABLE, describe_bag)
    assert encoder.feature_names == ["town=Lyon", "town=Oslo", "gene=AA", "gene=Aa"]


def test_transform_ignores_case_of_categories():
    encoder = CovariateEncoder.from_covariates(TABLE, describe_bag)
    uppercase_table = TABLE.assign(town=TABLE["town"].str.upper())
    assert_array_equal(
        encoder.transform(uppercase_table, describe_bag), encoder.transform(TABLE, describe_bag)
    )
