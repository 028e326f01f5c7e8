import numpy as np
import pandas as pd

from milcore import Bags, MILSurvival
from milcore.evaluation import cross_validate


def test_cohort_summary_merges_spellings_but_not_genotypes(rng):
    covariates = pd.DataFrame({"gene": ["Aa", "aa"] * 20, "town": ["Lyon"] * 30 + ["lyon"] * 10})
    bags = Bags.from_list(rng.normal(size=(40, 2, 2)), covariates=covariates)
    y = np.column_stack([np.ones(40), rng.exponential(size=40)])
    cohort = cross_validate(MILSurvival(pooling="mean"), bags, y, folds=2).cohort
    assert cohort["covariates"] == {"gene": {"Aa": 20, "aa": 20}, "town": {"Lyon": 40}}
