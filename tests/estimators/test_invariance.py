"""Models do not depend on the names of the classes, or on the order of bags and instances."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from milcore import (
    ComplementaryClassifier,
    GraphMILClassifier,
    Learner,
    MILClassifier,
    MILOrdinalClassifier,
    MILRegressor,
    MILSurvival,
    MulticlassClassifier,
    MultilabelClassifier,
    MultitaskClassifier,
    ProportionClassifier,
    Top1Ranker,
)

SEEDS = st.integers(0, 999)


def make_correlated_bags(seed, n_classes):
    """Return bags with correlated, uncentered features. Class c > 0 shifts the last instance."""
    rng = np.random.default_rng(seed)
    y = np.arange(36) % n_classes
    bags = [rng.normal(size=(rng.integers(2, 5), 4)) for _ in y]
    for bag, label in zip(bags, y, strict=True):
        bag[-1, label - 1] += 9 * (label > 0)
    mixing_matrix = np.eye(4) + 0.2
    return [bag @ mixing_matrix + 0.5 for bag in bags], y


@pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")
@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [
        (MILClassifier(), 2),
        (MILClassifier(kernel="rbf", pooling="mean"), 2),
        (MILClassifier(pooling="mean"), 3),
        (GraphMILClassifier(), 2),
        (Learner("instance_mil"), 2),
        (MILOrdinalClassifier(), 2),
        (MulticlassClassifier(), 3),
        (ComplementaryClassifier(), 2),
        (MultilabelClassifier(), 3),
        (MultitaskClassifier(), 2),
    ],
    ids=repr,
)
@settings(max_examples=4)
@given(SEEDS, st.permutations(["tumor", "MSS", "clear"]))
def test_classifier_is_invariant_to_names_and_order(estimator, n_classes, seed, class_names):
    X_train, y = make_correlated_bags(seed, n_classes)
    X_test, _ = make_correlated_bags(1000, n_classes)
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(y))
    if estimator.reduction().takes_bags:
        X_shuffled = [rng.permutation(X_train[index]) for index in order]
    else:
        X_train = [bag[-1] for bag in X_train]
        X_test = [bag[-1] for bag in X_test]
        X_shuffled = [X_train[index] for index in order]
    class_names = np.array(class_names)
    model = clone(estimator)
    if isinstance(model, MILOrdinalClassifier):
        model.set_params(classes=class_names[:n_classes])
    predictions = model.fit(X_shuffled, class_names[y[order]]).predict(X_test)

    reference = clone(estimator).fit(X_train, y)
    scores = reference.decision_function(X_test).reshape(len(X_test), -1)
    margins = np.abs(scores[:, 0]) if n_classes == 2 else np.diff(np.sort(scores))[:, -1]
    is_confident = margins > 0.1
    expected = class_names[reference.predict(X_test)]
    assert_array_equal(predictions[is_confident], expected[is_confident])
    assert is_confident.mean() > 0.5


@pytest.mark.parametrize(
    "estimator", [MILRegressor(), MILSurvival(), ProportionClassifier()], ids=repr
)
@settings(max_examples=3)
@given(SEEDS)
def test_continuous_predictions_are_invariant_to_order(estimator, seed):
    bags, labels = make_correlated_bags(seed, 2)
    rng = np.random.default_rng(seed)
    y = labels / np.array([len(bag) for bag in bags])
    if isinstance(estimator, MILSurvival):
        y = np.column_stack([np.ones(len(y)), rng.exponential(np.where(y > 0, 0.05, 1))])
    order = rng.permutation(len(y))
    shuffled_bags = [rng.permutation(bags[index]) for index in order]
    expected = clone(estimator).fit(bags, y).predict(bags)
    predictions = clone(estimator).fit(shuffled_bags, y[order]).predict(bags)
    assert_allclose(predictions, expected, atol=0.1 * np.ptp(expected))


@settings(max_examples=3)
@given(SEEDS)
def test_ranker_is_invariant_to_order(seed):
    def fit_ranker(sets):
        return Top1Ranker().fit(sets, [items[:, 0].argmax() for items in sets])

    sets, _ = make_correlated_bags(seed, 2)
    rng = np.random.default_rng(seed)
    shuffled_sets = [rng.permutation(sets[index]) for index in rng.permutation(len(sets))]
    assert_allclose(fit_ranker(sets).coef_, fit_ranker(shuffled_sets).coef_, atol=1e-3)
