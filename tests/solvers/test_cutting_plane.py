from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milcore.core import Settings, get_solver
from milcore.core.canonicalization import make_convex_form
from milcore.linalg import to_dense
from milcore.testing._generators import STORAGE_FORMATS, make_random_problem
from milcore.utils import InputError
from milcore_solvers.cutting_plane.master import iter_cutting_plane_steps

SEEDS = st.integers(0, 2**16)
TOLERANCES = st.sampled_from([0.02, 0.1])
NEVER_REMOVE_CUTS = 10**6


def make_linked_form(seed, n_bags=12, **fields):
    """Return the convex form of one DCA iteration on linked bags."""
    rng = np.random.default_rng(seed)
    problem = make_random_problem(rng, n_bags=n_bags, convex=False, linked=True, **fields)
    return make_convex_form(problem, rng.standard_normal(problem.shape))


def compute_max_instance_norm(form, family):
    X = np.column_stack([form.points.X, form.points.constants * family.intercept])
    instances = to_dense(family.instance_map) @ np.kron(X, np.eye(form.shape[0]))
    return np.linalg.norm(instances, axis=1).max()


def collect_iterates(form, max_inactive_iterations, tolerances):
    W = np.zeros(form.shape)
    return list(islice(iter_cutting_plane_steps(form, W, max_inactive_iterations, tolerances), 500))


@settings(max_examples=10)
@given(SEEDS, st.sampled_from(STORAGE_FORMATS))
def test_cutting_plane_matches_cvxpy_on_linked_bags(seed, storage):
    form = make_linked_form(seed, storage=storage)
    expected = get_solver("cvxpy").minimise(form, Settings(tol=1e-6), None)
    solution = get_solver("cutting_plane").minimise(form, Settings(tol=1e-6), None)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected.objective, rel=1e-5)
    assert solution.objective - solution.gap <= expected.objective * (1 + 1e-9)
    assert solution.n_iter == len(solution.history)


@settings(max_examples=15)
@given(SEEDS, TOLERANCES, TOLERANCES, st.sampled_from([0.2, 3]))
def test_cutting_plane_satisfies_iteration_bound(seed, eps1, eps2, C):
    """Each iteration raises the lower bound by at least the kappa of Zhang et al. (2011)."""
    form = make_linked_form(seed, C=C)
    *label_families, edge_family = form.families
    label_radius = max(compute_max_instance_norm(form, family) for family in label_families)
    edge_radius = compute_max_instance_norm(form, edge_family)
    label_cost = sum(family.weights.sum() for family in label_families)
    edge_cost = edge_family.weights.sum()
    kappa = min(
        label_cost * eps1 / 2,
        eps1**2 / (8 * label_radius**2),
        edge_cost * eps2 / 2,
        eps2**2 / (8 * edge_radius**2),
        (eps1 + eps2) ** 2 / (8 * (label_radius + edge_radius) ** 2),
    )
    iterates = collect_iterates(form, NEVER_REMOVE_CUTS, (eps1, eps2))[1:]
    lower_bounds = [0, *(iterate.lower_bound for iterate in iterates)]  # 0 without any cut.
    assert np.diff(lower_bounds).min() >= kappa
    assert len(iterates) <= min(label_cost / kappa, 498)
    final_gap = iterates[-1].objective - iterates[-1].lower_bound
    assert final_gap <= label_cost * eps1 + edge_cost * eps2 + 1e-6


def test_cutting_plane_removes_inactive_cuts_without_changing_minimum():
    form = make_linked_form(1, n_bags=80)
    unpruned = collect_iterates(form, NEVER_REMOVE_CUTS, (1e-6, 1e-6))
    pruned = collect_iterates(form, 3, (1e-6, 1e-6))
    assert np.all(np.diff([iterate.n_cuts for iterate in unpruned]) > 0)
    assert pruned[-1].n_cuts < unpruned[-1].n_cuts / 2
    assert pruned[-1].lower_bound == pytest.approx(unpruned[-1].lower_bound, rel=1e-5)


def test_cutting_plane_reports_max_iter():
    solution = get_solver("cutting_plane").minimise(make_linked_form(0), Settings(max_iter=2), None)
    assert solution.status == "max_iter"
    assert solution.n_iter == 2


def test_cutting_plane_rejects_nonpositive_patience():
    with pytest.raises(InputError, match="patience"):
        get_solver("cutting_plane", patience=0)
