"""`InstanceTransformer`."""

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_selection import SelectKBest
from sklearn.preprocessing import StandardScaler

from milcore import Bags, InstanceTransformer


@pytest.fixture
def original_and_transformed(make_bags):
    """Bags with ids and edges, before and after selection of the informative feature "a"."""
    arrays, y = make_bags()
    frames = [pd.DataFrame(array, columns=list("abcd")) for array in arrays]
    bags = Bags.from_list(frames, [(0, 2)], ids=[f"b{index}" for index in range(40)])
    transformer = InstanceTransformer(SelectKBest(k=1).set_output(transform="pandas"))
    return bags, transformer.fit(bags, y).transform(bags)


def test_fit_passes_labels_and_feature_names(original_and_transformed):
    original, transformed = original_and_transformed
    assert_array_equal(transformed.X, original.X[:, :1])
    assert transformed.feature_names == ("a",)


def test_transform_preserves_ids_and_edges(original_and_transformed):
    original, transformed = original_and_transformed
    assert_array_equal(transformed.ids, original.ids)
    assert transformed.edges.tolist() == [[0, 2]]


def test_refit_without_feature_names_clears_them(rng):
    X = rng.normal(size=(6, 2))
    transformer = InstanceTransformer(StandardScaler())
    transformer.fit(Bags(X, [0, 3, 6], feature_names=["a", "b"]))
    assert transformer.feature_names_in_.tolist() == ["a", "b"]
    transformer.fit(Bags(X, [0, 3, 6]))
    assert not hasattr(transformer, "feature_names_in_")
