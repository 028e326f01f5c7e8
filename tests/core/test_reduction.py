import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import r2_score

from milcore import InputError, Learner, LearnerCV
from milcore.core import SQUARED_HINGE, Reduction, Sample, embed, get_problem, problems
from milcore.linalg import ArrayPoints, offsets_of
from milcore.testing import check_reduction

MIL = problems()["mil"]


class LeastSquares(Reduction):
    """A reduction whose target is not encoded."""

    name = "least_squares"
    target = "any"

    def original_loss(self, sample, h):
        return (sample.points.scores(h)[:, 0] - sample.y) ** 2

    def alpha(self, sample):
        labels, owners = np.meshgrid([-1, 1], sample.rows)
        shifts = labels - sample.y[owners]
        return self.pool_examples(
            sample, labels=labels, owners=owners, shifts=shifts, f1=SQUARED_HINGE
        )


class CustomOutputMIL(MIL):
    def instance_scores(self, sample, h):
        return np.tanh(super().instance_scores(sample, h))

    def probabilities(self, sample, h):
        return 0.25 + 0.5 * super().probabilities(sample, h)


@pytest.fixture
def regression_data(rng):
    X = rng.normal(size=(50, 2))
    return X, X @ [3, -1] + 0.1 * rng.normal(size=50)


@pytest.fixture(
    params=[
        Learner(CustomOutputMIL, loss="logistic", pooling="softmax"),
        LearnerCV(CustomOutputMIL, cv=2),
    ],
    ids=["untuned", "tuned"],
)
def custom_output_fit(request, make_bags):
    bags, y = make_bags(20)
    return clone(request.param).fit(bags, np.where(y, "cancer", "normal")), bags


def test_unencoded_target_passes_conformance_checks():
    check_reduction(LeastSquares())


def test_unencoded_target_is_scored_by_r2(regression_data):
    X, y = regression_data
    model = Learner(LeastSquares).fit(X, y)
    assert model.score(X, y) == pytest.approx(r2_score(y, model.predict(X)))
    assert model.score(X, y) > 0.99


def test_unencoded_multicolumn_target_requires_accuracy_method(regression_data):
    X, y = regression_data
    model = Learner(LeastSquares).fit(X, y)
    with pytest.raises(InputError, match="accuracy"):
        model.score(X, np.column_stack([y, y]))


def test_estimator_uses_overridden_probabilities(custom_output_fit):
    model, bags = custom_output_fit
    expected = 0.25 + 0.5 * expit(model.decision_function(bags))
    np.testing.assert_allclose(model.predict_proba(bags)[:, 1], expected)


def test_estimator_uses_overridden_instance_scores(custom_output_fit):
    model, bags = custom_output_fit
    scores = np.concatenate(model.instance_scores(np.multiply(bags[:1], 50)))
    assert 0.5 < np.abs(scores).max() <= 1


def test_overriding_alpha_resets_takes_covariates(make_sample):
    class CustomAlphaMIL(MIL):
        def alpha(self, sample):
            return self.build(sample, embed(sample.rows), sizes=sample.sizes, labels=1)

    with pytest.raises(InputError, match="covariates"):
        CustomAlphaMIL().alpha(make_sample([2, 2], [0, 1], covariates=np.eye(2)))


@pytest.mark.parametrize(
    ("instances", "arguments", "message"),
    [
        (embed([0, 2]), {}, "row indices.* 0 and 1"),
        (embed([0, 1], 1), {}, "block indices.* 0 and 0"),
        (embed([0, 1]), {"sizes": 2}, "sizes sum to 4.* 2 instances"),
        (embed([0, 1]), {"labels": [0, 1]}, r"-1 or \+1"),
    ],
)
def test_build_rejects_inconsistent_arguments(make_sample, instances, arguments, message):
    arguments = {"sizes": 1, "labels": 1, **arguments}
    with pytest.raises(InputError, match=message):
        get_problem("mil").build(make_sample([1, 1], [0, 1]), instances, **arguments)


def test_pool_examples_allocates_no_per_row_arrays(rng):
    bag_count = 20
    bag_size = 20_000
    row_count = bag_count * bag_size
    sample = Sample(
        points=ArrayPoints(np.broadcast_to(np.ones(3), (row_count, 3))).with_constant(1.0),
        offsets=offsets_of([bag_size] * bag_count),
        y=np.arange(bag_count) % 4,
        n_classes=4,
        weights=np.ones(bag_count),
        covariates=rng.normal(size=(bag_count, 30)),
    )
    reduction = get_problem("ordinal")

    tracemalloc.start()
    problem = replace(reduction.alpha(sample), C=2.0)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < row_count / 2
    # The three thresholds of an example share one segment.
    assert len(problem.labels) == 3 * bag_count
    assert len(problem.offsets) - 1 == bag_count
