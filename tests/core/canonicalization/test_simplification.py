import numpy as np
import pytest

from milcore.core import embed, get_problem
from milcore.core.canonicalization import simplify_problem


@pytest.fixture
def make_multilabel_problem(rng, make_sample):
    def make(storage):
        y = rng.integers(2, size=(4, 3))
        sample = make_sample([2, 3, 1, 2], y, 3, storage, covariates=rng.normal(size=(4, 2)))
        return get_problem("miml", pooling="mean").alpha(sample)

    return make


@pytest.mark.parametrize("storage", ["dense", "sparse", "kernel"])
def test_simplify_problem_mean_pooling_preserves_objective(rng, make_multilabel_problem, storage):
    problem = make_multilabel_problem(storage)
    simplified, restore_weights = simplify_problem(problem)
    W = rng.normal(size=simplified.shape)
    expected = problem.compute_objective(restore_weights(W))
    assert simplified.compute_objective(W) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("storage", "auxiliary_row_count"), [("dense", 4), ("sparse", 4), ("kernel", 2)]
)
def test_simplify_problem_stores_each_mean_once(
    make_multilabel_problem, storage, auxiliary_row_count
):
    simplified, _ = simplify_problem(make_multilabel_problem(storage))
    assert simplified.points.shape[0] == 4 + auxiliary_row_count


def test_simplify_problem_distinguishes_nearly_equal_means(make_sample):
    coefficients = np.array([[1, 1e-20], [1, 2e-20]])
    z = coefficients * embed([0, 1], [[0], [1]])
    problem = get_problem("mil", pooling="mean").build(
        make_sample([2], [1]), z, sizes=2, labels=1, owners=[0, 0], n_blocks=2
    )
    simplified, _ = simplify_problem(problem)
    assert simplified.points.shape[0] == 2


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("shared", [0, 0.5])
def test_simplify_problem_flattens_many_tasks_to_one_block(rng, make_sample, storage, shared):
    extras = {"task": np.arange(120) // 2}
    sample = make_sample([1] * 120, rng.integers(2, size=120), 2, storage, extras=extras)
    problem = get_problem("multitask", shared=shared).alpha(sample)

    flattened, restore_weights = simplify_problem(problem)

    assert flattened.n_blocks == 1
    W = np.append(rng.normal(size=np.prod(problem.shape)), 0)[None]
    expected = problem.compute_objective(restore_weights(W))
    assert flattened.compute_objective(W) == pytest.approx(expected)
