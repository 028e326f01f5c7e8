"""`MultilabelClassifier`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import cross_val_score

from milcore import MultilabelClassifier

parametrize_label_values = pytest.mark.parametrize("values", [[-1, 1], [False, True], [0, 1]])


@pytest.mark.parametrize("perfectionistic", [False, True])
@pytest.mark.parametrize(
    "convert", [np.asarray, pd.DataFrame, sparse.csr_array, lambda Y: 2 * Y - 1]
)
def test_score_is_exact_match_accuracy(make_rows, convert, perfectionistic):
    X, _ = make_rows()
    Y = X[:, :3] > 1
    model = MultilabelClassifier(perfectionistic=perfectionistic).fit(X, convert(Y))
    expected = np.mean(((model.predict(X) > 0) == Y).all(axis=1))
    assert model.score(X, convert(Y)) == expected > 0.8


@parametrize_label_values
def test_predict_preserves_label_values_and_dtype(rng, values):
    X = rng.normal(size=(60, 3))
    Y = np.array(values)[(X > 0).astype(int)]
    predictions = MultilabelClassifier(C=100).fit(X, Y).predict(X)
    assert predictions.dtype == Y.dtype
    assert np.unique(predictions).tolist() == values


@parametrize_label_values
def test_score_matches_sklearn_accuracy(rng, values):
    X = rng.normal(size=(60, 3))
    Y = np.array(values)[(X > 0).astype(int)]
    expected = cross_val_score(MultilabelClassifier(), X, Y, cv=2, scoring="accuracy")
    assert_allclose(cross_val_score(MultilabelClassifier(), X, Y, cv=2), expected)
