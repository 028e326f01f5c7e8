"""`MILOrdinalClassifier`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from milcore import InputError, MILOrdinalClassifier

GRADES = ["low", "moderate", "high"]


@pytest.fixture(scope="module")
def data(make_molecules, make_targets):
    """Bags, their integer grades, and the same grades as strings."""
    bags, potency = make_molecules()
    codes = make_targets("ordinal", bags, potency)
    return bags, codes, np.array(GRADES)[codes]


@pytest.mark.parametrize(
    ("classes", "convert"),
    [(GRADES, np.asarray), (None, lambda y: pd.Series(pd.Categorical(y, GRADES, ordered=True)))],
    ids=["classes", "categorical"],
)
def test_string_grades_use_declared_order(data, classes, convert):
    bags, codes, names = data
    reference = MILOrdinalClassifier().fit(bags, codes)
    model = MILOrdinalClassifier(classes=classes).fit(bags, convert(names))
    assert model.target_classes_.tolist() == GRADES
    assert_array_equal(model.predict(bags), np.array(GRADES)[reference.predict(bags)])
    assert_allclose(model.predict_proba(bags), reference.predict_proba(bags)[:, np.argsort(GRADES)])


@pytest.mark.parametrize("convert", [np.asarray, pd.Categorical])
def test_fit_rejects_unordered_strings(data, convert):
    bags, _, names = data
    with pytest.raises(InputError, match="no order"):
        MILOrdinalClassifier().fit(bags, convert(names))


def test_fit_rejects_undeclared_grade(data):
    bags, _, names = data
    with pytest.raises(InputError, match=r"moderate.*not in classes"):
        MILOrdinalClassifier(classes=["low", "high"]).fit(bags, names)
