"""Converts a `MILProblem` to a `ConvexForm`, linearizing its nonconvex terms."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milcore.core.canonicalization.bag_terms import BagTermPooling
from milcore.core.canonicalization.convex_form import ConvexForm, GroupFamily
from milcore.core.losses import LINEAR, Loss
from milcore.core.poolings import MAX, MEAN, Pooling
from milcore.core.problem import Links, MILProblem
from milcore.linalg import (
    FloatArray,
    IntArray,
    SparseMatrix,
    gather,
    make_mean_weights,
    make_segment_sum_matrix,
    offsets_of,
    segment_argmax,
    spread,
)
from milcore.utils import UnsupportedError


class Outline(NamedTuple):
    """The functions of the `GroupFamily` for a problem's negative bags.

    `MEAN` means that all groups have size 1, so that a solver needs no pooling.
    """

    loss: Loss
    pooling: Pooling
    inner: Loss


def outline(problem: MILProblem) -> Outline:
    """Return the functions of the convex form without building it, for use in `Solver.refusal`.

    A sum has one outline per term, and `find_unsupported_reason` checks the terms one at a time.
    """
    if problem.extra_terms:
        raise UnsupportedError("a sum of terms has no single outline; use find_unsupported_reason")
    pooling = problem.pooling if problem.has_pooled_negative_bags else MEAN
    if _has_bag_terms(problem) and not (pooling.commutes and problem.f2 == LINEAR):
        has_negative_bags = np.any((problem.labels < 0) & (problem.weights > 0))
        pooling = BagTermPooling(pooling, problem.f2) if has_negative_bags else MEAN
        return Outline(problem.f1, pooling, LINEAR)
    if problem.f1 == LINEAR and pooling in (MAX, MEAN):  # f2 then commutes with the pooling.
        return Outline(problem.f2, pooling, LINEAR)
    return Outline(problem.f1, pooling, problem.f2)


def make_convex_form(
    problem: MILProblem, W: FloatArray | None = None, cache: dict[int, GroupFamily] | None = None
) -> ConvexForm:
    """Return a convex upper bound on the objective that is tight at `W`.

    Positive bags and links are linearized at `W`. Shifts, bag terms, shared segments and sums all
    become ordinary `GroupFamily` objects.

    Args:
        problem: The problem to convert.
        W: The linearization point. A convex problem needs none, and its convex form is exact.
        cache: The families that do not depend on `W`, by term index. Pass the same dict to
            repeated calls for one problem.
    """
    if W is None:
        if not problem.is_convex:
            raise UnsupportedError("the problem is not convex, so W is required to linearize it")
        W = np.zeros(problem.shape)
    if cache is None:
        cache = {}
    families = tuple(
        family
        for term_index, term in enumerate(problem.terms)
        for family in _make_term_families(term, W, cache, term_index)
    )
    return ConvexForm(problem.points, problem.shape, families, problem.max_norm)


def _make_term_families(
    term: MILProblem, W: FloatArray, cache: dict[int, GroupFamily], term_index: int
) -> list[GroupFamily]:
    if term.scale != 1:
        term = replace(term, instance_map=term.instance_map * term.scale, scale=1.0)
    is_active = term.weights > 0
    has_only_singletons = term.offsets[-1] == len(term.offsets) - 1
    families = []
    if has_only_singletons and not term.nonlinear.any() and is_active.any():
        bags = np.flatnonzero(is_active)
        families.append(_make_affine_family(term, bags, term.instance_map[term.bag_segments[bags]]))
    else:
        negative_bags = np.flatnonzero(is_active & (term.labels == -1))
        positive_bags = np.flatnonzero(is_active & (term.labels == 1))
        if len(negative_bags):
            if term_index not in cache:
                cache[term_index] = _make_negative_family(term, negative_bags)
            families.append(cache[term_index])
        if len(positive_bags):
            families.append(_linearize_positive_bags(term, positive_bags, W))
    if term.links is not None:
        families.append(_linearize_links(term, term.links, W))
    return families


def _has_bag_terms(problem: MILProblem) -> bool:
    return problem.shifts is not None or problem.outside is not None


def _make_affine_family(
    problem: MILProblem, bags: IntArray, bag_map: SparseMatrix, constants: FloatArray | None = None
) -> GroupFamily:
    """Return groups of size 1 for `bags` whose pooled value is `bag_map @ scores + constants`.

    `bag_map` may be modified in place.
    """
    signs = -problem.labels[bags]
    if problem.outside is not None:
        bag_map = bag_map + problem.outside[bags]
    if problem.shifts is not None:
        constants = problem.shifts[bags] + (0 if constants is None else constants)
    bag_map.data *= spread(signs, bag_map.indptr)
    margins = 0.0 if constants is None else signs * constants
    weights = problem.C * problem.weights[bags]
    return GroupFamily(bag_map, np.arange(len(bags) + 1), weights, margins, problem.f1)


def _make_negative_family(problem: MILProblem, bags: IntArray) -> GroupFamily:
    """Return the exact loss of the negative `bags`, which is convex."""
    instance_map = problem.instance_map
    offsets = problem.offsets
    weights = problem.C * problem.weights[bags]
    segments = problem.bag_segments[bags]
    loss, pooling, inner = outline(problem)
    if pooling == MEAN and problem.f2 == LINEAR:
        mean_map = make_segment_sum_matrix(make_mean_weights(offsets), offsets)[segments]
        return _make_affine_family(problem, bags, mean_map @ instance_map)
    if not np.array_equal(segments, np.arange(len(offsets) - 1)):
        instances, offsets = gather(offsets, segments)
        instance_map = instance_map[instances]
        pooling = pooling.restricted(segments)
    if pooling == MEAN and inner == LINEAR:  # A mean of losses is a sum over groups of size 1.
        weights = spread(weights / np.diff(offsets), offsets)
        return GroupFamily(instance_map, np.arange(len(weights) + 1), weights, 0.0, loss)
    family = GroupFamily(instance_map, offsets, weights, 0.0, loss, pooling, inner)
    return _add_bag_terms(family, problem, bags) if _has_bag_terms(problem) else family


def _add_bag_terms(family: GroupFamily, problem: MILProblem, bags: IntArray) -> GroupFamily:
    """Add each bag's term and shift to all of its instances, or append them to its group."""
    instance_map = family.instance_map
    offsets = family.offsets
    shifts = np.zeros(len(bags)) if problem.shifts is None else problem.shifts[bags]
    if not isinstance(family.pooling, BagTermPooling):
        if problem.outside is not None:
            instance_map = instance_map + problem.outside[spread(bags, offsets)]
        return replace(family, instance_map=instance_map, margins=spread(shifts, offsets))
    if problem.outside is None:
        bag_term_map = sparse.csr_array((len(bags), instance_map.shape[1]))
    else:
        bag_term_map = problem.outside[bags]
    instance_count = offsets[-1]
    bag_term_rows = instance_count + np.arange(len(bags))
    row_order = np.insert(np.arange(instance_count), offsets[1:], bag_term_rows)
    return replace(
        family,
        instance_map=sparse.vstack([instance_map, bag_term_map], format="csr")[row_order],
        offsets=offsets_of(np.diff(offsets) + 1),
        margins=np.insert(np.zeros(instance_count), offsets[1:], shifts),
    )


def _linearize_positive_bags(problem: MILProblem, bags: IntArray, W: FloatArray) -> GroupFamily:
    """Replace the pooled value of each of `bags` by its tangent at `W`, which is a lower bound."""
    offsets = problem.offsets
    segments = problem.bag_segments[bags]
    scores = problem.instance_map @ problem.points.scores(W).ravel()
    if problem.pooling == MAX and problem.f2 == LINEAR:
        witnesses = segment_argmax(scores, offsets)[segments]
        return _make_affine_family(problem, bags, problem.instance_map[witnesses])
    values = problem.f2(-scores)
    pooled = problem.pooling(values, offsets)
    slopes = problem.pooling.shares(values, offsets, pooled) * -problem.f2.slope(-scores)
    jacobian = make_segment_sum_matrix(slopes, offsets)[segments]
    constants = pooled[segments] - jacobian @ scores
    return _make_affine_family(problem, bags, jacobian @ problem.instance_map, constants)


def _linearize_links(problem: MILProblem, links: Links, W: FloatArray) -> GroupFamily:
    """Return one group per link, from |a - b| = max(a - b, b - a).

    In each difference, the first bag stays exact and the second is replaced by its witness at `W`.
    """
    instance_map = problem.instance_map
    offsets = problem.offsets
    values = problem.compute_instance_values(W, intercept=False)
    pooling_map = make_segment_sum_matrix(problem.pooling.shares(values, offsets), offsets)
    witness_map = pooling_map @ instance_map
    if problem.pooling == MEAN:
        instance_map = witness_map
        offsets = np.arange(len(offsets))
    instances, endpoint_offsets = gather(offsets, links.pairs.ravel())
    exact_bags = spread(links.pairs.ravel(), endpoint_offsets)
    linearized_bags = spread(links.pairs[:, ::-1].ravel(), endpoint_offsets)
    exact_map = sparse.diags_array(links.scales[exact_bags]) @ instance_map[instances]
    linearized_map = (
        sparse.diags_array(links.scales[linearized_bags]) @ witness_map[linearized_bags]
    )
    return GroupFamily(
        instance_map=sparse.csr_array(exact_map - linearized_map),
        offsets=endpoint_offsets[::2],
        weights=links.weights,
        margins=-1.0,  # Cancels the margin of the hinge loss.
        intercept=False,
    )
