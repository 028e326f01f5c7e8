from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milcore import MILClassifier
from milcore.core import Loss, Pooling, Settings, get_solver, solve
from milcore.core.canonicalization import make_convex_form
from milcore.datasets import make_witness_bags
from milcore.testing._generators import STORAGE_FORMATS, make_random_problem
from milcore.utils import InputError, UnsupportedError
from milcore_solvers.dca.descent import make_published_form

FORMS = ["witness", "published"]
# The (loss, pooling) pairs that both forms support.
COMMON_FUNCTIONS = [
    ("hinge", "max"),
    ("logistic", "max"),
    ("hinge", "softmax"),
    ("logistic", "softmax"),
]


def make_nonconvex_problem(seed, loss="hinge", pooling="max", n_bags=14, **fields):
    return make_random_problem(
        np.random.default_rng(seed),
        n_bags=n_bags,
        convex=False,
        f1=Loss.named(loss),
        pooling=Pooling.named(pooling),
        **fields,
    )


@pytest.mark.parametrize(
    ("form", "loss", "pooling"),
    [
        *((form, loss, pooling) for form in FORMS for loss, pooling in COMMON_FUNCTIONS),
        ("witness", "squared_hinge", "max"),
        ("witness", "hinge", 3),
    ],
)
@settings(max_examples=4)
@given(st.integers(0, 2**16), st.sampled_from(STORAGE_FORMATS), st.booleans())
def test_dca_descends_monotonically_to_local_optimum(form, loss, pooling, seed, storage, linked):
    linked = linked and pooling == "max"
    problem = make_nonconvex_problem(seed, loss, pooling, storage=storage, linked=linked)
    solution = solve(problem, get_solver("dca", form=form), Settings(n_init=1))
    assert np.all(np.diff(solution.history) <= 0)
    assert solution.history[-1] == pytest.approx(problem.compute_objective(solution.W))
    assert solution.status == "local_optimum"
    assert solution.gap is None


@pytest.mark.parametrize(("loss", "pooling"), COMMON_FUNCTIONS)
def test_published_form_is_tight_upper_bound(loss, pooling):
    problem = make_nonconvex_problem(0, loss, pooling, linked=pooling == "max")
    W, *other_weights = np.random.default_rng(0).standard_normal((20, *problem.shape))
    form = make_published_form(problem, W)
    assert form.compute_objective(W) == pytest.approx(problem.compute_objective(W))
    for other_W in other_weights:
        assert form.compute_objective(other_W) >= problem.compute_objective(other_W) - 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_dca_solution_is_fixed_point(seed):
    problem = make_nonconvex_problem(seed, n_bags=30, linked=seed == 2)
    solution = solve(problem, "dca", Settings(tol=1e-6))
    form = make_convex_form(problem, solution.W)
    next_solution = get_solver("cvxpy").minimise(form, Settings(), None)
    assert next_solution.objective == pytest.approx(solution.objective, rel=1e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(4))
def test_dca_does_not_worsen_warm_start(form, seed):
    problem = make_nonconvex_problem(seed, n_bags=40, C=5.0)
    start = solve(problem, "dca", Settings(tol=1e-6, n_init=6))
    solution = solve(problem, get_solver("dca", form=form), Settings(), start)
    assert solution.objective <= start.objective * (1 + 1e-9)
    assert solution.history[0] <= start.objective * 1.05


def test_dca_ignores_warm_start_of_other_shape():
    problem = make_nonconvex_problem(0)
    cold_solution = solve(problem, "dca")
    warm_solution = solve(problem, "dca", start=replace(cold_solution, W=np.ones((5, 5))))
    assert np.array_equal(warm_solution.W, cold_solution.W)


def test_dca_ignores_warm_start_worse_than_zero():
    bags, y = make_witness_bags(40, 5, 4, 1, random_state=0)
    negated_bags = bags.with_instances(-bags.X)
    warm_model = MILClassifier(warm_start=True).fit(bags, y).fit(negated_bags, y)
    np.testing.assert_array_equal(warm_model.coef_, MILClassifier().fit(negated_bags, y).coef_)


def test_dca_improves_with_more_initializations():
    relative_decreases = []
    for seed in range(6):
        problem = make_nonconvex_problem(seed, n_bags=30, C=10.0)
        single_objective = solve(problem, "dca", Settings(n_init=1)).objective
        best_objective = solve(problem, "dca", Settings(n_init=8)).objective
        relative_decreases.append(1 - best_objective / single_objective)
    assert min(relative_decreases) >= 0
    assert max(relative_decreases) > 0.01


def test_dca_finds_rare_witnesses_in_large_bags():
    model = MILClassifier().fit(*make_witness_bags(dtype=np.float32, random_state=0))
    assert model.score(*make_witness_bags(dtype=np.float32, random_state=1)) >= 0.97
    assert np.all(np.diff(model.solution_.history) <= 0)


def test_dca_reports_stalled_when_inner_solver_stops_early():
    class UnconvergedSolver(type(get_solver("working_set"))):
        def minimise(self, form, settings, start):
            return replace(super().minimise(form, settings, start), status="max_iter")

    problem = make_random_problem(np.random.default_rng(0), convex=False)
    solution = solve(problem, UnconvergedSolver())
    assert solution.status == "stalled"
    assert "'max_iter'" in solution.message


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize(
    "fields", [{}, {"linked": True}, {"loss": "logistic", "pooling": "softmax"}]
)
def test_kernel_dca_matches_dca_with_linear_kernel(storage, fields):
    problem = make_nonconvex_problem(1, storage=storage, **fields)
    expected = solve(problem, "dca", Settings(tol=1e-8))
    solution = solve(problem, "kernel_dca", Settings(tol=1e-8))
    assert np.abs(expected.W).max() > 0.1
    assert solution.objective == pytest.approx(expected.objective, rel=1e-6)
    np.testing.assert_allclose(solution.W, expected.W, atol=2e-3)


def test_published_form_rejects_squared_hinge():
    with pytest.raises(UnsupportedError, match="hinge or logistic"):
        solve(make_nonconvex_problem(0, "squared_hinge"), get_solver("dca", form="published"))


@pytest.mark.parametrize(("name", "value"), [("inner", "dca"), ("form", "other")])
def test_dca_rejects_invalid_option(name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        get_solver("dca", **{name: value})
