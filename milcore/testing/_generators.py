"""Small random samples and problems. Values have one decimal, so counterexamples are readable."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from milcore.core import LINEAR, LOGISTIC, MEAN, Links, MILProblem, Reduction, Sample, Target, embed
from milcore.linalg import (
    AnyArray,
    ArrayPoints,
    AugmentedGramPoints,
    AugmentedPoints,
    FloatArray,
    IntArray,
    KernelPoints,
    Matrix,
    Points,
    make_csr,
    offsets_of,
    to_dense,
)

LOSS_NAMES = ("hinge", "squared_hinge", "logistic")
POOLING_NAMES: tuple[str | float, ...] = ("max", "mean", "softmax", 3.0, "top2", "logmeanexp")
# The optional fields of `MILProblem` that only a solver with `general = True` receives.
GENERAL_FORM_FIELDS = ("segments", "shifts", "outside", "extra_terms")
STORAGE_FORMATS = ("dense", "sparse", "kernel")


def make_random_matrix(rng: np.random.Generator, shape: tuple[int, int]) -> FloatArray:
    """Return standard normal values that are rounded to one decimal."""
    return rng.standard_normal(shape).round(1)


def make_points(X: FloatArray, storage: str, constant: float) -> Points:
    """Return the rows of X as "dense", "sparse" or linear "kernel" points.

    `constant` is the intercept feature.
    """
    if storage == "kernel":
        return KernelPoints(X, _compute_linear_kernel).with_constant(constant)
    return ArrayPoints(sparse.csr_array(X) if storage == "sparse" else X).with_constant(constant)


def _compute_linear_kernel(left_rows: Matrix, right_rows: Matrix) -> FloatArray:
    return to_dense(left_rows) @ to_dense(right_rows).T


def get_builtin_target(reduction: Reduction) -> Target:
    """Return the built-in target type that the reduction's `LabelKind` is or inherits from."""
    names = (getattr(cls, "name", "") for cls in reduction.label_kind().__mro__)
    return next(Target(name) for name in names if name in list(Target))


def make_random_sample(
    reduction: Reduction, rng: np.random.Generator, n_examples: int, uniform: bool = False
) -> Sample:
    """Return dense examples with the inputs that `reduction` declares, before its `example` method.

    If `uniform` is True, all examples have the same size and the same weight.
    """
    sizes: IntArray = np.ones(n_examples, dtype=int)
    if reduction.takes_bags:
        sizes = rng.integers(1, 5, n_examples)
        if uniform:
            sizes[:] = 3
    n_classes = 2 if reduction.binary else int(rng.integers(2, 5))
    y, n_classes = make_random_targets(reduction, rng, sizes, n_classes)
    n_rows = int(sizes.sum())
    X = make_random_matrix(rng, (n_rows, 2)) * (rng.random((n_rows, 2)) < 0.8)
    points = make_points(X, "dense", constant=float(rng.choice([0, 1, 2])))
    weights = rng.choice([1.0] if uniform else [0.5, 1, 2], n_examples)
    sample = Sample(points, offsets_of(sizes), y, n_classes, weights)
    if reduction.takes_covariates and rng.random() < 0.5:
        sample = replace(sample, covariates=make_random_matrix(rng, (n_examples, 2)))
    if reduction.takes_marks and rng.random() < 0.5:
        marks = rng.choice([0, 1, np.nan], n_rows, p=[0.2, 0.2, 0.6])
        sample = replace(sample, instance_extras={"marks": marks})
    if reduction.takes_links:
        edges = _make_random_edges(rng, n_examples)
        sample = replace(sample, edges=edges, edge_weights=rng.choice([0.5, 1, 3], len(edges)))
    return sample


def make_random_targets(
    reduction: Reduction, rng: np.random.Generator, sizes: IntArray, n_classes: int
) -> tuple[AnyArray, int]:
    """Return `Sample.y` and `Sample.n_classes` for examples with these bag `sizes`."""
    n_examples = len(sizes)
    match get_builtin_target(reduction):
        case Target.CLASS | Target.GRADE:
            min_class = -1 if reduction.takes_links else 0  # -1 denotes an unlabeled example.
            return rng.integers(min_class, n_classes, n_examples), n_classes
        case Target.LABELS:
            return rng.integers(2, size=(n_examples, n_classes)), n_classes
        case Target.POSITION:
            return rng.integers(sizes), 0
        case Target.NUMBER:
            return rng.standard_normal(n_examples).round(1), 0
        case Target.SURVIVAL:
            events = rng.integers(2, size=n_examples)
            # The times lie on, between and beyond the boundaries of the intervals.
            times = rng.integers(2 * n_classes + 2, size=n_examples) / 2
            return np.column_stack([events, times]), n_classes
    return rng.random(n_examples).round(1), 0


def make_random_problem(
    rng: np.random.Generator,
    *,
    n_bags: int = 6,
    storage: str = "dense",
    convex: bool = True,
    linked: bool = False,
    single_row_instances: bool = False,
    general_fields: tuple[str, ...] = (),
    **fields: Any,
) -> MILProblem:
    """Return a problem with three features and one or two blocks.

    Args:
        rng: The random generator.
        n_bags: The number of bags.
        storage: One of `STORAGE_FORMATS`.
        convex: Whether the problem is convex. With links, that also needs mean pooling.
        linked: Whether the problem has links.
        single_row_instances: Whether each instance is one row, and each bag lies in one block, as
            in most reductions of bags.
        general_fields: Those of `GENERAL_FORM_FIELDS` to set.
        fields: Further arguments of `MILProblem`.
    """
    n_blocks = int(rng.integers(1, 3))
    labels = np.resize([-1.0, 1.0], n_bags)
    sizes = rng.integers(1, 4, n_bags)
    sizes[:2] = 3
    if convex:
        sizes[labels > 0] = 1
    n_rows = int(sizes.sum())
    instances = embed(np.arange(n_rows), rng.integers(n_blocks, size=n_rows))
    if single_row_instances:
        instances = embed(np.arange(n_rows), np.repeat(np.arange(n_bags) % n_blocks, sizes))
    elif rng.random() < 0.5:
        other_rows = rng.integers(n_rows, size=n_rows)
        instances -= embed(other_rows, rng.integers(n_blocks, size=n_rows)) * 0.5
    X = make_random_matrix(rng, (n_rows, 3))
    X[:, 0] += np.repeat(labels, sizes)  # On pure noise, the optimum is often W = 0.
    points = make_points(X, storage, constant=float(rng.choice([0, 1])))
    weights = np.r_[1.0, 1.0, rng.choice([0, 0.5, 1, 2], n_bags - 2)]
    if linked:
        pairs = _make_random_edges(rng, n_bags)
        link_weights = rng.choice([0.1, 0.5], len(pairs))
        fields["links"] = Links(pairs, link_weights, scales=rng.choice([0.5, 1], n_bags))
    problem = MILProblem(
        points=points,
        n_blocks=n_blocks,
        instance_map=instances.to_instance_map(n_rows, n_blocks),
        offsets=offsets_of(sizes),
        labels=labels,
        weights=weights,
        owners=np.arange(n_bags),
        n_examples=n_bags,
        **fields,
    )
    problem = _add_general_fields(problem, general_fields, rng)
    return replace(problem, labels=np.where(problem.nonlinear & convex, -1.0, problem.labels))


def _add_general_fields(
    problem: MILProblem, field_names: tuple[str, ...], rng: np.random.Generator
) -> MILProblem:
    n_bags = len(problem.labels)
    if "segments" in field_names:
        problem = replace(problem, segments=np.r_[0, 1, rng.integers(n_bags, size=n_bags - 2)])
    if "shifts" in field_names:
        problem = replace(problem, shifts=rng.standard_normal(n_bags).round(1))
    if "outside" in field_names:
        problem = _add_bag_terms(problem, rng)
    if "extra_terms" in field_names:
        term = replace(problem, f1=LOGISTIC, f2=LINEAR, pooling=MEAN, links=None, shifts=None)
        problem += replace(term, labels=-problem.labels)
    return problem


def _add_bag_terms(problem: MILProblem, rng: np.random.Generator) -> MILProblem:
    """Add two auxiliary rows, and bag terms that combine one of them with a data row."""
    n_bags = len(problem.labels)
    n_blocks = problem.n_blocks
    n_rows = problem.points.shape[0]
    coefficients = rng.standard_normal(n_bags).round(1)
    auxiliary_rows = n_rows + np.arange(n_bags) % 2
    bag_terms = coefficients * embed(auxiliary_rows, rng.integers(n_blocks, size=n_bags))
    bag_terms += 0.5 * embed(rng.integers(n_rows, size=n_bags))
    points: Points
    if problem.points.explicit:
        points = AugmentedPoints(problem.points, np.eye(2))
    else:
        points = AugmentedGramPoints(problem.points, 2)
    old_map = problem.instance_map
    instance_map = make_csr(old_map.data, old_map.indices, old_map.indptr, (n_rows + 2) * n_blocks)
    bag_term_map = bag_terms.to_instance_map(n_rows + 2, n_blocks)
    return replace(problem, points=points, instance_map=instance_map, outside=bag_term_map)


def _make_random_edges(rng: np.random.Generator, n_nodes: int) -> IntArray:
    """Return up to `n_nodes` distinct pairs, with the shape (n_edges, 2)."""
    pairs = np.array(list(combinations(range(n_nodes), 2)), dtype=np.int64).reshape(-1, 2)
    return pairs[np.sort(rng.permutation(len(pairs))[:n_nodes])]
