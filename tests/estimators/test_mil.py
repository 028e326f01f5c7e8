"""`MILClassifier`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from milcore import InputError, MILClassifier


def get_last_indices(bags):
    """Return the index of each bag's last instance, which `make_bags` makes the witness."""
    return np.array([len(bag) - 1 for bag in bags])


def test_bag_score_is_maximum_instance_score(make_bags):
    bags, y = make_bags()
    model = MILClassifier().fit(bags, y)
    expected = [bag @ model.coef_[0] + model.intercept_[0] for bag in bags]
    assert_allclose(np.concatenate(model.instance_scores(bags)), np.concatenate(expected))
    assert_allclose(model.decision_function(bags), [scores.max() for scores in expected])


@pytest.mark.parametrize(("n_bags", "class_names"), [(40, [0, 1]), (60, ["a", "b", "c"])])
def test_witnesses_find_shifted_instance(make_bags, n_bags, class_names):
    bags, y = make_bags(n_bags, len(class_names))
    model = MILClassifier().fit(bags, np.array(class_names)[y])
    assert_array_equal(model.witnesses(bags)[y > 0], get_last_indices(bags)[y > 0])


def test_multilabel_fit_finds_one_witness_per_label(make_bags):
    bags, y = make_bags(60, 3)
    Y = np.column_stack([y == 1, y == 2])
    model = MILClassifier().fit(bags, Y)
    assert np.mean(model.predict(bags) == Y) > 0.97
    assert_array_equal(model.witnesses(bags)[Y], get_last_indices(bags)[y > 0])


def test_multilabel_score_requires_label_matrix(make_bags):
    bags, y = make_bags(60, 3)
    model = MILClassifier().fit(bags, np.column_stack([y == 1, y == 2]))
    with pytest.raises(InputError, match="matrix"):
        model.score(bags, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_predict_proba_is_consistent_with_predict(make_bags, n_classes):
    bags, y = make_bags(60, n_classes, shift=3)
    model = MILClassifier(loss="logistic", pooling="softmax").fit(bags, y)
    probabilities = model.predict_proba(bags)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(bags))
