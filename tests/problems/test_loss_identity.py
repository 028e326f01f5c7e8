"""The original and the reduced loss of each problem, against independent reference code."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import reference_losses
from milcore.core import HINGE, MAX, get_problem, load_plugins
from milcore.testing._generators import make_points, make_random_sample

BUILTIN_PROBLEMS = sorted(
    name
    for plugin in load_plugins()
    if plugin.distribution == "milcore"
    for name in plugin.problems
)
FEATURE_COUNT = 2  # As in `make_random_sample`.
AUXILIARY_SCALE = 100  # The value of `milcore.core.FREE`.
WEIGHT_VALUES = st.floats(-5, 5, allow_subnormal=False)
LOADINGS = [None, 0.5, (0.9, 0, -0.6)]
DEFAULT_OPTION_GRID = {
    "loss": list(reference_losses.MARGIN_LOSSES),
    "pooling": list(reference_losses.POOLINGS),
}
OPTION_GRIDS = {
    "graph_mil": {"pooling": ["max", "mean"], "mu": [0.1, 2.5]},
    "multitask": {"pooling": ["mean"], "shared": [0, 0.7]},
    "regression": {"loss": ["squared", "absolute", "epsilon_insensitive"], "epsilon": [0, 0.6]},
    "multi_regression": {
        "loss": ["squared", "absolute"],
        "epsilon": [0, 0.6],
        "loadings": LOADINGS,
    },
    "multi_mil": {"loadings": LOADINGS},
    "proportions": {"pooling": ["mean"]},
    "instance_mil": {"pooling": ["max"]},
}


def make_reference_examples(sample, X, h, options, constant):
    scores = (X @ h[:, :FEATURE_COUNT].T + constant * h[:, -1]).tolist()
    covariates = np.empty((len(sample), 0)) if sample.covariates is None else sample.covariates
    covariate_end = FEATURE_COUNT + covariates.shape[1]
    covariate_scores = covariates @ h[:, FEATURE_COUNT:covariate_end].T
    examples = []
    for index, (start, end) in enumerate(pairwise(sample.offsets)):
        example = reference_losses.Example(
            scores=scores[start:end],
            covariate_scores=covariate_scores[index],
            auxiliary_weights=AUXILIARY_SCALE * h[0, covariate_end:-1],
            y=sample.y[index].tolist(),
            weight=sample.weights[index],
            marks=[] if sample.marks is None else sample.marks[start:end].tolist(),
            extras={name: values[index] for name, values in sample.extras.items()},
            n_classes=sample.n_classes,
            unit=sample.unit,
            background=sample.background,
            options=options,
            all_examples=examples,
        )
        examples.append(example)
    return examples


def compute_expected_losses(reduction, sample, X, h, options, constant):
    """Return the reference loss of each example, followed by the link loss."""
    compute_loss = reference_losses.LOSS_FUNCTIONS[reduction.name]
    examples = make_reference_examples(sample, X, h, options, constant)
    link_loss = 0
    if reduction.takes_links:
        edges = list(zip(*sample.edges.T, sample.edge_weights, strict=True))
        without_intercept = make_reference_examples(sample, X, h, options, constant=0)
        link_loss = reference_losses.compute_link_loss(without_intercept, edges, options["mu"])
    return [*map(compute_loss, examples), link_loss]


def assert_loss_identity(name, data, option_grid):
    options = {key: data.draw(st.sampled_from(values)) for key, values in option_grid.items()}
    reduction = get_problem(name, **options)
    rng = np.random.default_rng(data.draw(st.integers(0, 2**16)))
    example_count = data.draw(st.integers(1, 8))
    sample = reduction.example(make_random_sample(reduction, rng, example_count), rng)
    X = rng.normal(size=sample.points.shape)
    constant = data.draw(st.floats(0, 3))
    sample = replace(
        sample,
        points=make_points(X, data.draw(st.sampled_from(["dense", "sparse"])), constant),
        unit=1.5,
        background=reduction.takes_background and data.draw(st.booleans()),
    )
    problem = reduction.alpha(sample)
    h = reduction.beta(data.draw(arrays(float, problem.shape, elements=WEIGHT_VALUES)))
    # Keep the thresholds and the intercept within the range of the scores.
    h[:, FEATURE_COUNT + sample.n_covariates : -1] /= AUXILIARY_SCALE
    h[:, -1] = np.clip(h[:, -1], -2, 2)
    W = reduction.beta_inverse(h)

    reduced_losses = np.r_[problem.compute_example_losses(W), problem.compute_link_loss(W)]
    original_losses = np.r_[reduction.original_loss(sample, h), reduction.link_loss(sample, h)]

    expected = compute_expected_losses(reduction, sample, X, h, options, constant)
    np.testing.assert_allclose(reduced_losses, expected, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(original_losses, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("name", BUILTIN_PROBLEMS)
@settings(max_examples=40)
@given(data=st.data())
def test_reduction_losses_match_reference(name, data):
    assert_loss_identity(name, data, DEFAULT_OPTION_GRID | OPTION_GRIDS.get(name, {}))


@pytest.mark.parametrize(
    ("component", "attribute", "faulty_function"),
    [
        (MAX, "pool", lambda values, offsets: np.minimum.reduceat(values, offsets[:-1])),
        (HINGE, "value", lambda margins: np.maximum(0, 2 - margins)),
    ],
    ids=["min_pooling", "hinge_with_margin_2"],
)
def test_reference_detects_fault_common_to_both_losses(
    component, attribute, faulty_function, monkeypatch
):
    monkeypatch.setitem(vars(component), attribute, faulty_function)

    @settings(phases=[Phase.generate])
    @given(st.data())
    def check_identity(data):
        assert_loss_identity("mil", data, {"loss": ["hinge"], "pooling": ["max"]})

    with pytest.raises(AssertionError, match="Not equal"):
        check_identity()
