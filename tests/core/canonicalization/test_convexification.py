import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milcore.core import LINEAR, MAX, MEAN, Loss, Pooling
from milcore.core.canonicalization import make_convex_form
from milcore.testing._generators import (
    GENERAL_FORM_FIELDS,
    LOSS_NAMES,
    POOLING_NAMES,
    STORAGE_FORMATS,
    make_random_problem,
)
from milcore.utils import UnsupportedError

LOSSES = st.sampled_from([*LOSS_NAMES, "linear"]).map(Loss.named)


@pytest.mark.parametrize("pooling", [Pooling.named(name) for name in POOLING_NAMES], ids=str)
@given(
    seed=st.integers(0, 2**16),
    f1=LOSSES,
    f2=LOSSES,
    storage=st.sampled_from(STORAGE_FORMATS),
    convex=st.booleans(),
    general_fields=st.sets(st.sampled_from(GENERAL_FORM_FIELDS)).map(tuple),
)
def test_make_convex_form_majorizes_objective(
    pooling, seed, f1, f2, storage, convex, general_fields
):
    """The form is tight at W to first order, is an upper bound elsewhere, and is convex."""
    rng = np.random.default_rng(seed)
    pooling_supports_links = pooling == MEAN or (pooling == MAX and not convex)
    linked = pooling_supports_links and f2 == LINEAR and "segments" not in general_fields
    fields = {"f1": f1, "f2": f2, "pooling": pooling, "scale": 0.7, "C": 2.0}
    problem = make_random_problem(
        rng, storage=storage, convex=convex, linked=linked, general_fields=general_fields, **fields
    )
    W, *other_weights = rng.standard_normal((4, *problem.shape))

    form = make_convex_form(problem, W)

    assert form.compute_objective(W) == pytest.approx(problem.compute_objective(W))
    risk, gradient = form.risk(W)
    if not linked:
        expected_risk, expected_gradient = problem.compute_risk(W)
        assert expected_risk == pytest.approx(risk)
        np.testing.assert_allclose(expected_gradient, gradient, atol=1e-9)
    metric_gradient = np.column_stack([problem.points.metric(gradient[:, :-1]), gradient[:, -1]])
    for V in other_weights:
        assert form.compute_objective(V) >= problem.compute_objective(V) - 1e-8
        if problem.is_convex:
            assert form.compute_objective(V) == pytest.approx(problem.compute_objective(V))
        assert form.risk(V)[0] >= risk + np.sum(metric_gradient * (V - W)) - 1e-8


def test_make_convex_form_requires_weights_for_nonconvex_problem(rng):
    with pytest.raises(UnsupportedError, match="not convex"):
        make_convex_form(make_random_problem(rng, convex=False))
