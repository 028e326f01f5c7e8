"""Prediction with the tuned models of file format 1, which are sums of kernel or linear terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, TypedDict

import numpy as np
from scipy import sparse

from milcore.core import MEAN, Pooling, Reduction, Sample
from milcore.data import Bags, make_points
from milcore.estimators.validation import check_finite
from milcore.kernels import KernelFunction, compute_bag_normalizers, make_kernel_rows
from milcore.linalg import FloatArray, IntArray, Matrix, to_dense
from milcore.persistence import stored_as
from milcore.preprocessing.bag_statistics import compute_bag_extremes, make_averaging_matrix
from milcore.preprocessing.scaling import clip_features, compute_squared_row_norms, scale_features
from milcore.tuning.ensemble import make_score_sample

MAX_Z_SCORE = 3.0  # Kernel terms use features that are clipped at this value.
NORMALIZED_SET_KERNEL = "unit_mean"  # The stored name of its pooling.
DISTANCE_CHUNK_VALUES = 2**19  # Bounds the memory of the distance matrix.


class Term(TypedDict):
    """One term of a model, as files store it.

    Attributes:
        view: A key of `_TERM_INPUTS`.
        gamma: The gamma of an RBF kernel; None for a linear term.
        support: The index of the kernel's support vectors in `Format1Model.supports`.
        pooling: The name of a pooling, or `NORMALIZED_SET_KERNEL`.
        weights: Shape (n_scores, n_features + 1). The last column is the intercept.
        factors: Shape (n_scores,). Applied after pooling.
    """

    view: str
    gamma: float | None
    support: int
    pooling: str
    weights: FloatArray
    factors: FloatArray


@dataclass
class _TermFeatures:
    """The feature matrices that terms use, each computed on first access."""

    instances: Matrix
    offsets: IntArray
    prototypes: tuple[Matrix, IntArray] | None

    @property
    def has_singleton_bags(self) -> bool:
        """Whether every bag has exactly one instance."""
        return bool(self.instances.shape[0] == len(self.offsets) - 1)

    @cached_property
    def clipped(self) -> Matrix:
        """The clipped instances."""
        return clip_features(self.instances, MAX_Z_SCORE)

    @cached_property
    def means(self) -> Matrix:
        """Each bag's mean of the clipped instances."""
        if self.has_singleton_bags:
            return self.clipped
        return make_points(self.clipped).compute_weighted_sums(make_averaging_matrix(self.offsets))

    @cached_property
    def extremes(self) -> Matrix:
        """Each bag's minima and maxima of the clipped instances."""
        return compute_bag_extremes(self.clipped, self.offsets)

    @cached_property
    def distances(self) -> Matrix:
        """Each bag's mean distance from its instances to the nearest instance of each prototype."""
        assert self.prototypes is not None
        prototype_rows = self.prototypes[0].astype(np.float64)
        prototype_starts = self.prototypes[1][:-1]
        prototype_norms = compute_squared_row_norms(prototype_rows)
        points = make_points(self.clipped)
        averaging = sparse.csc_array(make_averaging_matrix(self.offsets))
        chunk_size = max(1, DISTANCE_CHUNK_VALUES // prototype_rows.shape[0])
        distances = np.zeros((averaging.shape[0], len(prototype_starts)))
        for start in range(0, points.shape[0], chunk_size):
            indices = np.arange(start, min(start + chunk_size, points.shape[0]))
            rows = points.get_rows(indices).astype(np.float64)
            squared_distances = to_dense(-2 * rows @ prototype_rows.T) + prototype_norms
            squared_distances = np.minimum.reduceat(squared_distances, prototype_starts, axis=1)
            squared_distances += compute_squared_row_norms(rows)[:, None]
            # The square root would amplify the rounding error of a row's distance to itself.
            squared_distances = np.where(squared_distances > 1e-10, squared_distances, 0)
            distances += averaging[:, indices] @ np.sqrt(squared_distances)
        return distances


class _TermInput(NamedTuple):
    get_features: Callable[[_TermFeatures], Matrix]
    is_instance_level: bool


# The stored values of a term's "view".
_TERM_INPUTS = {
    "instances": _TermInput(attrgetter("instances"), is_instance_level=True),
    "clipped": _TermInput(attrgetter("clipped"), is_instance_level=True),
    "mean": _TermInput(attrgetter("means"), is_instance_level=False),
    "extremes": _TermInput(attrgetter("extremes"), is_instance_level=False),
    "distances": _TermInput(attrgetter("distances"), is_instance_level=False),
}


@stored_as("Terms")
@dataclass(frozen=True, eq=False)
class Format1Model:
    """A `Predictor` whose log-odds are `bias` plus a sum of terms, on standardized features.

    Attributes:
        prototypes: The clipped rows and the offsets of training bags, if a term uses distances to
            them.
    """

    mean: FloatArray | None
    scale: FloatArray
    terms: list[Term]
    supports: list[Matrix]
    prototypes: tuple[Matrix, IntArray] | None
    bias: FloatArray
    direction: int = 1

    def transform_sample(self, bags: Bags, sample: Sample) -> tuple[Sample, FloatArray]:
        """Return `sample` with one row of log-odds per bag, and the identity hypothesis."""
        score_count = len(self.bias)
        log_odds = self._compute_log_odds(bags, bags.offsets)
        return make_score_sample(sample, log_odds), np.eye(score_count, score_count + 1)

    def instance_scores(self, reduction: Reduction, bags: Bags, sample: Sample) -> FloatArray:
        """Return the log-odds of each instance as a bag of one; shape (n_instances, n_scores)."""
        return self._compute_log_odds(bags, np.arange(bags.X.shape[0] + 1))

    def _compute_log_odds(self, bags: Bags, offsets: IntArray) -> FloatArray:
        check_finite(bags)
        instances = scale_features(bags.X, self.mean, self.scale)
        features = _TermFeatures(instances, offsets, self.prototypes)
        total = np.zeros((len(offsets) - 1, len(self.bias)))
        for term in self.terms:
            total += term["factors"] * self._compute_term_scores(term, features)
        return np.asarray(total + self.bias)

    def _compute_term_scores(self, term: Term, features: _TermFeatures) -> FloatArray:
        term_input = _TERM_INPUTS[term["view"]]
        rows = term_input.get_features(features)
        offsets = features.offsets
        if term["gamma"] is None:
            points = make_points(rows)
        else:
            kernel = KernelFunction("rbf", term["gamma"])
            points = make_kernel_rows(rows, self.supports[term["support"]], kernel)
        scores = points.with_constant(1.0).scores(term["weights"])
        if term["pooling"] == NORMALIZED_SET_KERNEL:
            scores = MEAN(scores, offsets)
            if not features.has_singleton_bags:  # A single instance already has norm 1.
                scores = scores * compute_bag_normalizers(Bags(rows, offsets), kernel)[:, None]
        elif term_input.is_instance_level:
            scores = Pooling.named(term["pooling"])(scores, offsets)
        return scores
