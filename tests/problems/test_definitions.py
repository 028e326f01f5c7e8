"""The original losses on small cases with closed-form values."""

import numpy as np
import pytest

from milcore.core import Sample, get_problem
from milcore.linalg import ArrayPoints, offsets_of
from milcore.utils import InputError

SCORES = [[0.5, 0.25, -2], [0.5, 0.25, -2]]
UNSORTED_THRESHOLD_HYPOTHESIS = np.array([[1, 0.02, -0.01, 0.01, 0]])  # Thresholds 2, -1 and 1.


def make_sample_and_hypothesis(scores, y, sizes=None, n_classes=None, extras=None, **fields):
    """Return a sample with the features `scores`, and the identity hypothesis."""
    X = np.array(scores, dtype=float).reshape(len(scores), -1)
    sample = Sample(
        points=ArrayPoints(X).with_constant(1.0),
        offsets=offsets_of(sizes or [1] * len(X)),
        y=np.array(y),
        n_classes=n_classes or X.shape[1],
        weights=np.ones(len(y)),
        extras={name: np.array(values) for name, values in (extras or {}).items()},
        **fields,
    )
    return sample, np.eye(X.shape[1], X.shape[1] + 1)


@pytest.fixture
def graph_sample_and_hypothesis():
    """A path of three bags whose middle bag is unlabeled, and a hypothesis with intercept 10."""
    sample, h = make_sample_and_hypothesis(
        scores=[1, -5, 4, 3],
        y=[1, -1, 0],
        sizes=[2, 1, 1],
        n_classes=2,
        edges=np.array([[0, 1], [1, 2]]),
        edge_weights=np.array([1.0, 3.0]),
    )
    h[0, -1] = 10
    return sample, h


@pytest.fixture
def ordinal_sample():
    sample, _ = make_sample_and_hypothesis([-1, 0.5, 3], [0, 1, 2], n_classes=4)
    return sample


@pytest.mark.parametrize(
    ("name", "scores", "y", "fields", "expected_losses"),
    [
        ("mil", [-3, 0.25, -2, 0.5], [1, 0], {"sizes": [2, 2]}, [0.75, 1.5]),
        ("miml", [[0.5, -3], [0, -0.25]], [[1, 0]], {"sizes": [2]}, [0.5 + 0.75]),
        ("multiclass", SCORES, [0, 2], {}, [0.75, 3.5]),
        ("complementary", SCORES, [0, 0], {"extras": {"is_true": [1, 0]}}, [0.75, 1.25]),
        ("multilabel", SCORES[:1], [[1, 0, 0]], {}, [(0.5 + 1.25) / 3]),
        ("multilabel_perfectionistic", SCORES[:1], [[1, 0, 0]], {}, [1.25]),
        ("multitask", [[0.5, 9], [9, 0.5]], [1, 0], {"extras": {"task": [0, 1]}}, [0.25, 0.75]),
        ("top1", [1, 1.5, 0, 7], [1, 0], {"sizes": [3, 1]}, [0.5, 0]),
        ("top1_feedback", [1, 1.5, 0], [1], {"sizes": [3], "extras": {"is_best": [0]}}, [1.5]),
    ],
)
def test_original_loss_matches_hinge_definition(name, scores, y, fields, expected_losses):
    sample, h = make_sample_and_hypothesis(scores, y, **fields)
    np.testing.assert_allclose(get_problem(name).original_loss(sample, h), expected_losses)


def test_graph_mil_link_loss_normalizes_by_degree_without_intercept(graph_sample_and_hypothesis):
    link_loss = get_problem("graph_mil", mu=2).link_loss(*graph_sample_and_hypothesis)
    assert link_loss == pytest.approx(2 * (abs(1 - 2) + 3 * abs(2 - 3**0.5)))


def test_graph_mil_original_loss_ignores_unlabeled_bags(graph_sample_and_hypothesis):
    losses = get_problem("graph_mil", mu=2).original_loss(*graph_sample_and_hypothesis)
    np.testing.assert_allclose(losses, [0, 0, 14])


def test_complementary_softmax_logistic_loss_is_negative_log_likelihood():
    scores = np.log([[0.2, 0.3, 0.5]] * 2)
    sample, h = make_sample_and_hypothesis(scores, [1, 1], extras={"is_true": [1, 0]})
    reduction = get_problem("complementary", loss="logistic", pooling="softmax")
    np.testing.assert_allclose(reduction.original_loss(sample, h), -np.log([0.3, 0.7]))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mil", {"loss": "huber"}, "loss must be"),
        ("mil", {"pooling": 0.5}, "pooling must be"),
        ("graph_mil", {"pooling": "softmax"}, "'max' or 'mean'"),
        ("graph_mil", {"mu": -1}, "mu must be"),
        ("regression", {"epsilon": -1}, "epsilon must be"),
        ("regression", {"loss": "l2"}, "'squared', .*'absolute'"),
        ("proportions", {"pooling": "max"}, "pooling must be 'mean'"),
        ("multitask", {"shared": -1}, "shared must be"),
    ],
)
def test_reduction_rejects_invalid_option(name, options, message):
    with pytest.raises(InputError, match=message):
        get_problem(name, **options)


def test_ordinal_probabilities_are_valid_for_unsorted_thresholds(ordinal_sample):
    reduction = get_problem("ordinal")
    probabilities = reduction.probabilities(ordinal_sample, UNSORTED_THRESHOLD_HYPOTHESIS)
    assert probabilities.min() > 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(probabilities[:, 0], 1 / (1 + np.exp([0, 1.5, 4])))


def test_ordinal_predict_counts_unsorted_thresholds(ordinal_sample):
    predictions = get_problem("ordinal").predict(ordinal_sample, UNSORTED_THRESHOLD_HYPOTHESIS)
    np.testing.assert_array_equal(predictions, [0, 1, 3])
