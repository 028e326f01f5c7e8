"""A tuned fit goes through the reduction and a solver plugin, and respects their declarations."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp

from milcore import InputError, LearnerCV, MILClassifierCV
from milcore.core import (
    LINEAR,
    MEAN,
    SOFTMAX,
    Reduction,
    Solver,
    embed,
    get_problem,
    get_solver,
    problems,
)
from milcore.datasets import make_witness_bags
from milcore.linalg import gather
from milcore.utils import UnsupportedError

MILReduction = problems()["mil"]
TRAIN_BAGS, Y_TRAIN = make_witness_bags(40, 6, 4, 1, 4, random_state=40)
TEST_BAGS, Y_TEST = make_witness_bags(200, 6, 4, 1, 4, random_state=200)


def get_searched_poolings(model):
    return {params["pooling"] for params in model.cv_results_["params"]}


@pytest.mark.parametrize(
    ("solver", "method_name", "expected_solver"),
    [(None, "solve_many", "batched"), ("quasi_newton", "solve", "quasi_newton")],
)
def test_tuner_calls_only_selected_solver(solver, method_name, expected_solver, monkeypatch):
    called_solvers = set()
    for name in ("batched", "quasi_newton"):
        solver_class = type(get_solver(name))
        method = getattr(solver_class, method_name)

        def record_call(self, *arguments, method=method):
            called_solvers.add(self.name)
            return method(self, *arguments)

        monkeypatch.setattr(solver_class, method_name, record_call)
    model = MILClassifierCV(cv=2, solver=solver, pos_label=1).fit(TRAIN_BAGS, Y_TRAIN)
    assert called_solvers == {expected_solver}
    assert model.score(TEST_BAGS, Y_TEST) > 0.8


class SoftmaxOnlySolver(Solver):
    name = "only_softmax"
    general = True

    def refusal(self, problem):
        return None if problem.pooling == SOFTMAX else "it requires softmax pooling"

    def solve(self, problem, settings, start=None):
        return get_solver("batched").solve(problem, settings, start)


def test_tuner_skips_poolings_that_solver_rejects():
    model = MILClassifierCV(cv=2, solver=SoftmaxOnlySolver()).fit(TRAIN_BAGS, Y_TRAIN)
    assert get_searched_poolings(model) == {"softmax", None}


def test_tuner_raises_if_solver_rejects_prescribed_pooling():
    with pytest.raises(UnsupportedError, match="requires softmax"):
        MILClassifierCV(cv=2, solver=SoftmaxOnlySolver(), pooling="mean").fit(TRAIN_BAGS, Y_TRAIN)


@pytest.mark.parametrize(
    ("model", "pooling_name", "pool"),
    [
        (MILClassifierCV(pooling="mean"), "mean", np.mean),
        (LearnerCV("mil", problem_options={"pooling": "max"}), "max", np.max),
        (LearnerCV(get_problem("mil", loss="logistic", pooling="mean")), "mean", np.mean),
    ],
)
def test_prescribed_pooling_maps_instance_scores_to_bag_scores(model, pooling_name, pool):
    model.set_params(cv=2, pos_label=1).fit(TRAIN_BAGS, Y_TRAIN)
    assert get_searched_poolings(model) == {pooling_name}
    expected = [pool(scores) for scores in model.instance_scores(TEST_BAGS)]
    np.testing.assert_allclose(model.decision_function(TEST_BAGS), expected, atol=1e-4)


class MeanOnlyReduction(MILReduction):
    default_pooling = MEAN
    likelihood_pooling = MEAN

    def __init__(self, loss=None, pooling=None):
        super().__init__(loss, pooling)
        if self.pooling != MEAN:
            raise InputError("it requires mean pooling")


def test_tuner_skips_poolings_that_reduction_rejects():
    model = LearnerCV(MeanOnlyReduction, cv=2).fit(TRAIN_BAGS, Y_TRAIN)
    assert get_searched_poolings(model) == {"mean"}


class NoisyOrReduction(MILReduction):
    def instance_scores(self, sample, h):
        return expit(sample.points.scores(h))

    def probabilities(self, sample, h):
        negative_probabilities = np.multiply.reduceat(
            1 - self.instance_scores(sample, h), sample.offsets[:-1]
        )
        return np.hstack([negative_probabilities, 1 - negative_probabilities])


def test_overridden_reduction_methods_receive_all_instances():
    model = LearnerCV(NoisyOrReduction, cv=2, pos_label=1).fit(TRAIN_BAGS, Y_TRAIN)
    expected = [1 - np.prod(1 - scores) for scores in model.instance_scores(TEST_BAGS)]
    np.testing.assert_allclose(model.predict_proba(TEST_BAGS)[:, 1], expected)
    assert model.score(TEST_BAGS, Y_TEST) > 0.8


class CoxReduction(Reduction):
    """The Cox partial likelihood, in which each example's loss depends on the other examples."""

    name = "cox"
    target = "survival"
    takes_bags = True
    independent = False
    default_loss = LINEAR
    default_pooling = SOFTMAX

    def original_loss(self, sample, h):
        risks = self.decision(sample, h)[:, 0]
        events, times = sample.y.T
        return events * ([logsumexp(risks[times >= time]) for time in times] - risks)

    def alpha(self, sample):
        event_indices = np.flatnonzero(sample.y[:, 0])
        is_at_risk = sample.y[:, 1] >= sample.y[event_indices, 1:]
        instances = embed(gather(sample.offsets, np.nonzero(is_at_risk)[1])[0])
        risk_sets = self.build(
            sample, instances, sizes=is_at_risk @ sample.sizes, labels=-1, owners=event_indices
        )
        return self.pool_examples(sample, labels=1, owners=event_indices) + risk_sets


def test_tuner_does_not_leak_dependent_examples(rng):
    y = np.column_stack([np.ones(50), rng.exponential(size=50)])
    noise_bags = rng.normal(size=(50, 2, 50))
    assert LearnerCV(CoxReduction, cv=2).fit(noise_bags, y).best_score_ < 0.68
