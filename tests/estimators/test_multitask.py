"""`MultitaskClassifier`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.svm import LinearSVC

from milcore import InputError, MultitaskClassifier

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["u", "v"])
TABLE.insert(0, "site", np.tile(["north", "east"], 60))
# The weight of u is common to both sites, and that of v has opposite signs.
Y = TABLE.u + np.where(TABLE.site == "north", 0.5, -0.5) * TABLE.v > 0


def test_unshared_tasks_match_separate_svms():
    model = MultitaskClassifier(task_column="site", C=2, tol=1e-9).fit(TABLE, Y)
    for site, coef in zip(model.tasks_, model.coef_, strict=True):
        mask = TABLE.site == site
        svm = LinearSVC(loss="hinge", tol=1e-9, max_iter=10**6)
        svm.fit(TABLE[mask][["u", "v"]], Y[mask])
        assert_allclose(coef, svm.coef_[0], atol=1e-3)


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, sparse.coo_array])
def test_task_column_accepts_index(convert):
    X = convert(np.column_stack([TABLE.u, TABLE.v, TABLE.site == "north"]))
    expected = MultitaskClassifier(task_column="site", tol=1e-9).fit(TABLE, Y).coef_
    model = MultitaskClassifier(task_column=-1, tol=1e-9).fit(X, Y)
    assert_allclose(model.coef_, expected, atol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_unshared_model_rejects_unseen_task(kernel):
    model = MultitaskClassifier(task_column="site", kernel=kernel).fit(TABLE, Y)
    with pytest.raises(InputError, match="'west' was not seen"):
        model.predict(TABLE.assign(site="west"))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_shared_model_predicts_unseen_task(kernel):
    model = MultitaskClassifier(task_column="site", kernel=kernel, shared=True).fit(TABLE, Y)
    assert model.score(TABLE.assign(site="west"), TABLE.u > 0) > 0.9


@pytest.mark.parametrize(
    ("task_column", "message"), [(0, "row 5, column 2"), (2, "row 5 has no task")]
)
def test_error_locates_nan_in_original_columns(rng, task_column, message):
    X = np.column_stack([np.arange(8) // 4, rng.normal(size=(8, 2))])
    X[5, 2] = np.nan
    with pytest.raises(InputError, match=message):
        MultitaskClassifier(task_column=task_column).fit(X, [0, 1] * 4)


@pytest.mark.parametrize(
    "tasks",
    [
        np.array(["2020-01-01", "2021-01-01"] * 60, dtype="M8[s]"),
        np.array(["2020-01-01", "2021-01-01"] * 60, dtype="M8[ns]"),
        pd.Series([7, "east"] * 60, dtype=object),
    ],
    ids=["seconds", "nanoseconds", "mixed"],
)
def test_task_column_accepts_dates_and_mixed_types(tasks):
    table = TABLE.assign(site=tasks)
    assert MultitaskClassifier(task_column="site").fit(table, Y).score(table, Y) > 0.9
