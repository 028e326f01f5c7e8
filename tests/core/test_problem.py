"""A sum of problems with shifts, bag terms and shared segments, against its explicit formula."""

from dataclasses import replace

import numpy as np
import pytest

from milcore.core import LOGISTIC, MEAN, embed, get_problem
from milcore.core.canonicalization import make_convex_form


@pytest.fixture
def summed_problem(make_sample):
    """A sum of three terms, one of them empty, whose weights and C are replaced afterwards."""
    sample = make_sample([2, 3], [0, 1])
    mil = get_problem("mil")
    hinge_term = mil.pool_examples(sample, labels=[1, -1, 1], owners=[0, 1, 1], shifts=[0.5, 1, 2])
    empty_term = mil.build(sample, embed(sample.rows[:0]), sizes=1, labels=1, owners=sample.y[:0])
    logistic_term = mil.build(
        sample,
        embed([0, 1]),
        sizes=2,
        labels=-1,
        owners=[0],
        outside=3 * embed(4),
        f1=LOGISTIC,
        pooling=MEAN,
    )
    problem = hinge_term + (empty_term + logistic_term)
    return replace(problem, weights=np.array([1.0, 2, 3, 4]), C=0.5)


def compute_expected_losses(problem, W):
    scores = problem.points.X @ W[0, :3] + W[0, 3]
    return [
        max(0, 1 - (scores[:2].max() + 0.5)),
        2 * max(0, 1 + (scores[2:].max() + 1)),
        3 * max(0, 1 - (scores[2:].max() + 2)),
        4 * np.log1p(np.exp(scores[:2].mean() + 3 * scores[4])),
    ]


def test_problem_sum_preserves_functions_of_each_term(rng, summed_problem):
    W = rng.normal(size=summed_problem.shape)
    expected_losses = compute_expected_losses(summed_problem, W)
    np.testing.assert_allclose(summed_problem.compute_bag_losses(W), expected_losses)


def test_problem_sum_convex_form_matches_objective(rng, summed_problem):
    W = rng.normal(size=summed_problem.shape)
    expected = np.sum(W**2) / 2 + sum(compute_expected_losses(summed_problem, W)) / 2
    assert make_convex_form(summed_problem, W).compute_objective(W) == pytest.approx(expected)
