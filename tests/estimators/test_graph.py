"""`GraphMILClassifier`."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

from milcore import Bags, GraphMILClassifier, InputError, MILClassifier, MilcoreWarning


def make_chain_edges(n_bags, step):
    """Link bag i to bag i + step. Both have the same class if there are `step` classes."""
    return [(index, index + step) for index in range(n_bags - step)]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("params", [{}, {"pooling": "mean"}, {"kernel": "rbf", "gamma": 0.1}])
@pytest.mark.parametrize(
    ("mu", "edges"), [(0, make_chain_edges(40, 1)), (1, None), (1, []), (1, [(3, 3)])]
)
def test_fit_without_edge_terms_matches_mil_classifier(make_bags, n_classes, params, mu, edges):
    bags, y = make_bags(40, n_classes)
    model = GraphMILClassifier(mu=mu, tol=1e-8, **params)
    model.fit(Bags.from_list(bags, edges), [*y[:30], *[None] * 10])
    reference = MILClassifier(tol=1e-8, **params).fit(bags[:30], y[:30])
    assert_allclose(model.decision_function(bags), reference.decision_function(bags), atol=0.01)


@pytest.mark.parametrize("pooling", ["max", "mean"])
def test_objective_matches_formula(make_bags, rng, pooling):
    bags, y = make_bags()
    edges = np.array(make_chain_edges(30, 2))
    edge_weights = rng.uniform(0.5, 2, 28)
    model = GraphMILClassifier(C=2, mu=0.3, pooling=pooling)
    model.fit(Bags.from_list(bags, edges, edge_weights), np.where(np.arange(40) < 20, y, np.nan))

    coef = model.coef_[0]
    intercept = model.intercept_[0]
    bag_scores = np.array([getattr(bag @ coef, pooling)() for bag in bags])
    hinge_losses = np.maximum(0, 1 - (2 * y - 1) * (bag_scores + intercept))[:20]
    degrees = np.bincount(edges.ravel(), edge_weights.repeat(2))
    endpoint_scores = bag_scores[edges] / np.sqrt(degrees)[edges]  # Without the intercept.
    edge_penalty = edge_weights @ np.abs(endpoint_scores @ [1, -1])
    expected = (coef @ coef + intercept**2) / 2 + 2 * hinge_losses.sum() + 0.3 * edge_penalty
    assert model.solution_.objective == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("pooling", ["max", "mean"])
def test_edges_propagate_labels_between_orthogonal_bags(n_classes, kernel, pooling):
    n_bags = 4 * n_classes
    n_labeled = n_bags // 2
    y = np.arange(n_bags) % n_classes
    instances = np.eye(n_bags)[:, None].repeat(2, axis=1)
    bags = Bags.from_list(instances, make_chain_edges(n_bags, n_labeled))
    partial_y = np.where(np.arange(n_bags) < n_labeled, y, np.nan)
    model = GraphMILClassifier(C=10, mu=3, kernel=kernel, pooling=pooling)
    assert model.fit(bags, partial_y).score(bags, y) == 1
    assert model.set_params(mu=0).fit(bags, partial_y).score(bags, y) < 0.8


@pytest.mark.parametrize(
    "mask_labels",
    [
        lambda y, mask: np.where(mask, np.nan, y),
        lambda y, mask: np.where(mask, None, y).tolist(),
        lambda y, mask: np.where(mask, None, np.array(["no", "yes"])[y]),
        lambda y, mask: [np.nan if mask[index] else "ny"[label] for index, label in enumerate(y)],
        lambda y, mask: pd.Series(y, dtype="Int64").mask(mask),
        lambda y, mask: pd.Series(y == 1, dtype="boolean").mask(mask),
        lambda y, mask: pd.Series(np.array(["no", "yes"])[y]).mask(mask),
    ],
)
def test_grid_search_ignores_unlabeled_bags(make_bags, mask_labels):
    arrays, y = make_bags(60)
    bags = Bags.from_list(arrays, make_chain_edges(60, 2))
    search = GridSearchCV(GraphMILClassifier(), {"mu": [0, 0.1]}, cv=2, error_score="raise")
    search.fit(bags, mask_labels(y, np.arange(60) % 3 == 0))
    assert search.best_score_ > 0.9
    assert len(search.best_estimator_.classes_) == 2


def test_score_requires_labeled_bag(make_bags):
    bags, y = make_bags()
    model = GraphMILClassifier().fit(bags, y)
    with pytest.raises(InputError, match="label"):
        model.score(bags, [None] * 40)


def test_edge_agreement_is_fraction_of_same_class_edges(make_bags):
    arrays, y = make_bags()
    bags = Bags.from_list(arrays, [*make_chain_edges(5, 2), (0, 1)])
    with warnings.catch_warnings(action="error"):
        model = GraphMILClassifier().fit(bags, y)
    assert model.edge_agreement_ == 3 / 4


def test_edge_agreement_is_nan_without_edges(make_bags):
    assert np.isnan(GraphMILClassifier().fit(*make_bags()).edge_agreement_)


def test_fit_warns_on_edges_between_classes(make_bags):
    arrays, y = make_bags()
    with pytest.warns(MilcoreWarning, match="0% of the 39 edges.*chance") as records:
        GraphMILClassifier().fit(Bags.from_list(arrays, make_chain_edges(40, 1)), y)
    assert records[0].filename == __file__
