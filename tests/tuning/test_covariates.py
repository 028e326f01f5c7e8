"""Tuned fits of bags whose instances are noise, so that only covariates can predict."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from milcore import Bags, MILClassifierCV

AGE_COEF = 0.15


@pytest.fixture(scope="module")
def datasets():
    """Bags and labels with an uninformative categorical covariate, and with an informative age."""
    rng = np.random.default_rng(0)

    def make_noise_bags(**columns):
        covariates = pd.DataFrame(columns)
        bag_count = len(covariates)
        X = rng.normal(size=(2 * bag_count, 3))
        return Bags(X, 2 * np.arange(bag_count + 1), covariates=covariates)

    ward_bags = make_noise_bags(ward=[f"w{i}" for i in rng.integers(40, size=100)])
    ward_labels = rng.permutation(100) % 2
    age = rng.normal(60, 10, 600)
    age_bags = make_noise_bags(age=age)
    age_labels = rng.random(600) < expit(AGE_COEF * (age - 60))
    return {"ward": (ward_bags, ward_labels), "age": (age_bags, age_labels)}


def test_categorical_covariate_does_not_inflate_best_score(datasets):
    assert MILClassifierCV().fit(*datasets["ward"]).best_score_ < 0.63


def test_covariate_coef_is_in_original_units(datasets):
    model = MILClassifierCV(cv=2).fit(*datasets["age"])
    assert model.covariate_coef_["age"] == pytest.approx([AGE_COEF], abs=0.03)
