"""`MILProblem`: the optimization problem that every reduction produces and every solver accepts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from milcore.core.losses import HINGE, LINEAR, Loss
from milcore.core.poolings import MAX, MEAN, Pooling
from milcore.linalg import (
    BoolArray,
    FloatArray,
    IntArray,
    Points,
    SparseMatrix,
    Tiling,
    compute_instance_scores,
    spread,
)
from milcore.utils import InputError

ScalarT = TypeVar("ScalarT", bound=np.generic)


@dataclass(frozen=True, eq=False)
class Links:
    """The term sum_e weights_e * |scales_p F_p - scales_q F_q| over pairs e = (p, q) of bags.

    Here F is the pooled score of a bag without the intercept, the bag term and the shift.

    Attributes:
        pairs: Bag indices, of shape (n_links, 2).
        weights: Shape (n_links,).
        scales: Shape (n_bags,).
    """

    pairs: IntArray
    weights: FloatArray
    scales: FloatArray


@dataclass(frozen=True)
class Term:
    """One term of a sum of problems: the index of its first bag and segment, and its functions."""

    first_bag: int
    first_segment: int
    f1: Loss
    f2: Loss
    scale: float
    pooling: Pooling


@dataclass(frozen=True, eq=False)
class MILProblem:
    """Minimize 1/2 ||W||^2 + C sum_i weights_i f1(labels_i F_i) + links, where

        F_i = Psi{f2(<W, z>) : z in bag i} + <W, u_i> + shifts_i.

    Each instance z is a sparse combination of embedded rows (see `embed`), and is never built.
    Problems over the same examples can be added with `+`; each term keeps its f1, f2 and pooling.

    Attributes:
        points: The feature matrix.
        n_blocks: The number of rows of W.
        instance_map: The sparse map from the flattened scores of the points to the scores of the
            instances, of shape (n_instances, n_points * n_blocks).
        offsets: Segment i consists of the instances `offsets[i]:offsets[i + 1]`, and is not empty.
        labels: -1 or +1, of shape (n_bags,).
        weights: Non-negative, of shape (n_bags,).
        owners: The index of the example that each bag was derived from, of shape (n_bags,).
        n_examples: The number of examples.
        f1: The loss of a bag's margin.
        f2: A loss Gamma, which is applied mirrored: c -> Gamma(-c). `LINEAR` gives the identity.
        scale: A positive factor on the argument of f2.
        pooling: Psi.
        links: The graph regularization term, or None.
        C: The inverse regularization strength.
        max_norm: An upper bound on ||W||, or None.
        shifts: The constant offset of each bag, of shape (n_bags,), or None.
        outside: The map to the bag terms <W, u>, which are added outside the pooling, of shape
            (n_bags, n_points * n_blocks), or None.
        segments: The segment that each bag pools, or None if bag i pools segment i.
        extra_terms: The terms of a sum after the first. Access them through `terms`.
        initializer: Maps the weighted problem to initial values of W for a local solver.
    """

    points: Points
    n_blocks: int
    instance_map: SparseMatrix
    offsets: IntArray
    labels: FloatArray
    weights: FloatArray
    owners: IntArray
    n_examples: int
    f1: Loss = HINGE
    f2: Loss = LINEAR
    scale: float = 1.0
    pooling: Pooling = MAX
    links: Links | None = None
    C: float = 1.0
    max_norm: float | None = None
    shifts: FloatArray | None = None
    outside: SparseMatrix | None = None
    segments: IntArray | None = None
    extra_terms: tuple[Term, ...] = ()
    initializer: "Callable[[MILProblem], Iterable[FloatArray]] | None" = None

    def __post_init__(self) -> None:
        if self.links is None:
            return
        if self.pooling not in (MAX, MEAN) or self.f2 != LINEAR:
            raise InputError(
                "links require max or mean pooling and a linear f2, not "
                f"pooling={self.pooling.name!r} and f2={self.f2.name!r}"
            )
        if self.segments is not None:
            raise InputError("links require segments=None: linked bags cannot share instances")

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of W: (n_blocks, n_features + 1), with the intercept in the last column."""
        return self.n_blocks, self.points.shape[1] + 1

    @property
    def terms(self) -> "tuple[MILProblem, ...]":
        """The terms of the sum, each a problem with a single f1, f2 and pooling."""
        return self._term_problems if self.extra_terms else (self,)

    @property
    def bag_segments(self) -> IntArray:
        """The segment that each bag pools, of shape (n_bags,)."""
        return np.arange(len(self.labels)) if self.segments is None else self.segments

    @cached_property
    def sizes(self) -> IntArray:
        """The number of instances in each bag, of shape (n_bags,)."""
        return self.expand_to_bags(np.diff(self.offsets))

    @cached_property
    def tiling(self) -> Tiling | None:
        """The tiled structure, which allows evaluation without per-row arrays, or None."""
        if self.extra_terms or self.f2 != LINEAR or self.scale != 1:
            return None
        return Tiling.from_instance_map(
            self.points, self.instance_map, self.offsets, self.outside, self.pooling
        )

    @cached_property
    def nonlinear(self) -> BoolArray:
        """The mask of the bags whose pooled value is nonlinear in W, of shape (n_bags,)."""
        if self.extra_terms:
            return np.concatenate([term.nonlinear for term in self.terms])
        if self.f2 != LINEAR or not self.pooling.keeps_single:
            return np.ones(len(self.labels), dtype=bool)
        return (self.sizes > 1) & (self.pooling != MEAN)

    @cached_property
    def has_pooled_negative_bags(self) -> bool:
        """Whether the pooling affects a negative bag with nonzero weight. For one term only."""
        is_pooled = (self.sizes > 1) | (not self.pooling.keeps_single)
        return bool((is_pooled & (self.labels < 0) & (self.weights > 0)).any())

    @property
    def is_general(self) -> bool:
        """Whether the problem has shifts, bag terms, shared segments or several terms."""
        optional_fields = (self.shifts, self.outside, self.segments)
        return bool(self.extra_terms) or any(value is not None for value in optional_fields)

    @cached_property
    def is_convex(self) -> bool:
        """Whether the objective is convex, so that a solver can certify a global optimum."""
        if self.links is not None and self.nonlinear[self.links.pairs].any():
            return False
        return not np.any(self.nonlinear & (self.labels > 0) & (self.weights > 0))

    @property
    def is_smooth(self) -> bool:
        """Whether the objective is differentiable."""
        return self.links is None and all(
            term.f1.smooth and term.f2.smooth and (term.pooling.smooth or not term.nonlinear.any())
            for term in self.terms
        )

    def expand_to_bags(self, segment_values: NDArray[ScalarT]) -> NDArray[ScalarT]:
        """Map one value per segment to one value per bag."""
        return segment_values if self.segments is None else segment_values[self.segments]

    def compute_instance_values(self, W: FloatArray, intercept: bool = True) -> FloatArray:
        """Return f2(<W, z>), of shape (n_instances,)."""
        if self.extra_terms:
            return np.concatenate(
                [term.compute_instance_values(W, intercept) for term in self.terms]
            )
        scores = compute_instance_scores(self.points, self.instance_map, W, intercept)
        if self.scale != 1:
            scores *= self.scale
        return scores if self.f2 == LINEAR else self.f2(-scores)

    def compute_bag_scores(self, W: FloatArray) -> FloatArray:
        """Return F, of shape (n_bags,)."""
        if self.extra_terms:
            return np.concatenate([term.compute_bag_scores(W) for term in self.terms])
        tiling = self.tiling
        if tiling is None:
            pooled = self.pooling(self.compute_instance_values(W), self.offsets)
        else:
            pooled = tiling.base.compute_pooled_scores(W, tiling.offsets, self.pooling).T.ravel()
        return self.add_bag_terms(pooled, W)

    def add_bag_terms(self, pooled: FloatArray, W: FloatArray) -> FloatArray:
        """Return F from the `pooled` value of each segment. For one term only."""
        bag_scores = self.expand_to_bags(pooled)
        if self.tiling is not None:
            bag_scores = bag_scores + self.tiling.compute_bag_terms(W)
        elif self.outside is not None:
            bag_scores = bag_scores + self.outside @ self.points.scores(W).ravel()
        return bag_scores if self.shifts is None else bag_scores + self.shifts

    def compute_bag_losses(self, W: FloatArray) -> FloatArray:
        """Return the weighted loss of each bag, of shape (n_bags,)."""
        losses = [
            term.weights * term.f1(term.labels * term.compute_bag_scores(W)) for term in self.terms
        ]
        return np.concatenate(losses)

    def compute_example_losses(self, W: FloatArray) -> FloatArray:
        """Return the sum of the bag losses of each example, of shape (n_examples,)."""
        return np.asarray(np.bincount(self.owners, self.compute_bag_losses(W), self.n_examples))

    def compute_link_loss(self, W: FloatArray) -> float:
        """Return the link term of the objective."""
        if self.links is None:
            return 0.0
        first_term = self.terms[0]
        values = first_term.compute_instance_values(W, intercept=False)
        pooled = self.pooling(values, first_term.offsets)
        pair_scores = (pooled * self.links.scales)[self.links.pairs]
        return float(self.links.weights @ np.abs(pair_scores[:, 0] - pair_scores[:, 1]))

    def compute_objective(self, W: FloatArray) -> float:
        """Return the objective at `W`."""
        risk = self.C * float(self.compute_bag_losses(W).sum())
        return self.points.compute_squared_norm(W) / 2 + risk + self.compute_link_loss(W)

    def compute_risk(self, W: FloatArray) -> tuple[float, FloatArray]:
        """Return C times the total bag loss, without links, and its gradient with the shape of `W`.

        This takes two passes over the data.
        """
        point_scores = self.points.scores(W).ravel()
        risk = 0.0
        point_slopes = np.zeros(len(point_scores))
        for term in self.terms:
            scores = term.scale * (term.instance_map @ point_scores)
            values = scores if term.f2 == LINEAR else term.f2(-scores)
            pooled = term.pooling(values, term.offsets)
            margins = term.labels * term.add_bag_terms(pooled, W)
            risk += term.C * float(term.weights @ term.f1(margins))

            # The chain rule, from the bags through the segments and instances to the points.
            bag_slopes = term.C * term.weights * term.labels * term.f1.slope(margins)
            segment_slopes = term.scale * np.bincount(term.bag_segments, bag_slopes, len(pooled))
            instance_slopes = spread(segment_slopes, term.offsets)
            instance_slopes *= term.pooling.shares(values, term.offsets, pooled)
            if term.f2 != LINEAR:
                instance_slopes *= -term.f2.slope(-scores)
            point_slopes += term.instance_map.T @ instance_slopes
            if term.outside is not None:
                point_slopes += term.outside.T @ bag_slopes
        return risk, self.points.combine_rows(point_slopes.reshape(-1, self.n_blocks))

    def __add__(self, other: "MILProblem") -> "MILProblem":
        if self.instance_map.shape[1] != other.instance_map.shape[1] or self.shape != other.shape:
            raise InputError("the terms of a sum must have the same points and n_blocks")
        if other.links is not None:
            raise InputError("only the first term of a sum may have links")
        bag_count = len(self.labels)
        segment_count = len(self.offsets) - 1
        appended_terms = [
            replace(
                term,
                first_bag=term.first_bag + bag_count,
                first_segment=term.first_segment + segment_count,
            )
            for term in (other._first_term, *other.extra_terms)
        ]
        return replace(
            self,
            instance_map=sparse.vstack([self.instance_map, other.instance_map], format="csr"),
            offsets=np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]]),
            labels=np.concatenate([self.labels, other.labels]),
            weights=np.concatenate([self.weights, other.weights]),
            owners=np.concatenate([self.owners, other.owners]),
            extra_terms=(*self.extra_terms, *appended_terms),
            **self._concatenate_optional_fields(other),
        )

    def _concatenate_optional_fields(self, other: "MILProblem") -> dict[str, Any]:
        """Return `shifts`, `outside` and `segments` of the sum, if either operand has them."""
        fields: dict[str, Any] = {}
        if self.shifts is not None or other.shifts is not None:
            fields["shifts"] = np.concatenate([self._get_shifts(), other._get_shifts()])
        if self.outside is not None or other.outside is not None:
            bag_term_maps = [self._get_bag_term_map(), other._get_bag_term_map()]
            fields["outside"] = sparse.vstack(bag_term_maps, format="csr")
        if self.segments is not None or other.segments is not None:
            shifted_segments = other.bag_segments + (len(self.offsets) - 1)
            fields["segments"] = np.concatenate([self.bag_segments, shifted_segments])
        return fields

    def _get_shifts(self) -> FloatArray:
        return np.zeros_like(self.labels) if self.shifts is None else self.shifts

    def _get_bag_term_map(self) -> SparseMatrix:
        if self.outside is not None:
            return self.outside
        zeros: SparseMatrix = sparse.csr_array((len(self.labels), self.instance_map.shape[1]))
        return zeros

    @property
    def _first_term(self) -> Term:
        return Term(0, 0, self.f1, self.f2, self.scale, self.pooling)

    @cached_property
    def _term_problems(self) -> "tuple[MILProblem, ...]":
        sentinel = replace(
            self._first_term, first_bag=len(self.labels), first_segment=len(self.offsets) - 1
        )
        boundaries = (self._first_term, *self.extra_terms, sentinel)
        return tuple(
            self._extract_term(term, next_term) for term, next_term in pairwise(boundaries)
        )

    def _extract_term(self, term: Term, next_term: Term) -> "MILProblem":
        bags = slice(term.first_bag, next_term.first_bag)
        offsets = self.offsets[term.first_segment : next_term.first_segment + 1]
        outside = None if self.outside is None else self.outside[bags]
        return replace(
            self,
            instance_map=self.instance_map[offsets[0] : offsets[-1]],
            offsets=offsets - offsets[0],
            labels=self.labels[bags],
            weights=self.weights[bags],
            owners=self.owners[bags],
            f1=term.f1,
            f2=term.f2,
            scale=term.scale,
            pooling=term.pooling,
            links=None if term.first_bag else self.links,
            shifts=None if self.shifts is None else self.shifts[bags],
            outside=outside if outside is not None and outside.nnz else None,
            segments=None if self.segments is None else self.segments[bags] - term.first_segment,
            extra_terms=(),
        )
