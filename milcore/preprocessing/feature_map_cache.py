"""The `FeatureMap` interface, and the cache that fits each map to a training set once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from milcore.linalg import IntArray, Matrix, is_sparse, spread, stack_rows, to_dense
from milcore.preprocessing.decomposition import PrincipalAxes, compute_principal_axes
from milcore.preprocessing.feature_transforms import (
    FeatureTransform,
    TransformOutputs,
    Transforms,
    apply_transform_chain,
    get_transform_chain,
)
from milcore.preprocessing.subsampling import CLEAN_INPUT, InstanceSubsample, TrainingBags

MAX_FIT_ROWS = 12_000  # Sufficient to estimate principal components and landmarks.
MAX_COMPONENT_COUNT = 128  # The most principal components that a feature map uses.
MAX_CACHED_VALUES = 2**24  # A larger transformed subsample is recomputed on each request.
MIN_PATIENT_COUNT = 10  # Fewer groups are hospitals or batches, and not patients.
TRANSFORM_CHUNK_ROWS = 4096  # Bounds the memory of intermediate outputs.


@dataclass(frozen=True)
class FeatureMap(ABC):
    """The specification of an unsupervised transform of instances or of bags.

    Attributes:
        name: The key of the fitted transform in the cache and in model files. It must be unique.
    """

    name: str

    @abstractmethod
    def fit(self, cache: "FeatureMapCache") -> FeatureTransform:
        """Return the transform, fitted to the training set of `cache`."""


class _LazyTransforms(dict[str, FeatureTransform]):
    """Transforms by name. Those in `factories` are created on first access."""

    def __init__(self, transforms: Transforms) -> None:
        super().__init__(transforms)
        self.factories: dict[str, Callable[[], FeatureTransform]] = {}

    def __missing__(self, name: str) -> FeatureTransform:
        self[name] = self.factories.pop(name)()
        return self[name]


class FeatureMapCache:
    """Fits feature maps on first use, and caches their transforms and outputs.

    Args:
        groups: Shape (n_bags,). Codes that are equal for the bags of one patient.

    Attributes:
        transforms: The transforms fitted so far, by name.
        is_sparse: Whether the rows are sparse after column selection.
    """

    def __init__(self, training_bags: TrainingBags, groups: IntArray, seed: int) -> None:
        self._groups = groups
        self.training_bags = training_bags
        self.seed = seed
        self.transforms = _LazyTransforms(training_bags.input_transforms)
        self.is_sparse = is_sparse(training_bags.means)
        fit_rows = self.sample_rows(training_bags.uniform_subsample.rows, MAX_FIT_ROWS)
        self._outputs = TransformOutputs(self.transforms, fit_rows)
        self._subsample_outputs: dict[str, tuple[InstanceSubsample, Matrix]] = {}

    @cached_property
    def principal_axes(self) -> PrincipalAxes:
        """The principal components of the dense input rows, which several maps use."""
        rows = to_dense(self._outputs[CLEAN_INPUT])
        return compute_principal_axes(rows, MAX_COMPONENT_COUNT, self.seed)

    @cached_property
    def row_groups(self) -> IntArray:
        """The patient of each row that `get_features` returns for an instance-level map.

        A row that recurs belongs to the first of its bags in the canonical order.
        """
        order = self.training_bags.canonical_order
        subsample = self.training_bags.uniform_subsample
        bag_ranks = np.full(subsample.row_count, len(order))
        instance_ranks = spread(np.argsort(order), subsample.offsets)
        np.minimum.at(bag_ranks, subsample.row_indices, instance_ranks)
        bag_indices: IntArray = order[np.asarray(self.sample_rows(bag_ranks, MAX_FIT_ROWS), int)]
        groups: IntArray = self._groups[bag_indices]
        return groups if len(np.unique(groups)) >= MIN_PATIENT_COUNT else bag_indices

    def fit_chain(self, feature_map: FeatureMap) -> dict[str, FeatureTransform]:
        """Fit `feature_map` if necessary, and return its ancestors followed by its transform."""
        if feature_map.name not in self.transforms:
            self.transforms[feature_map.name] = feature_map.fit(self)
        return get_transform_chain(self.transforms, feature_map.name)

    def get_features(self, feature_map: FeatureMap) -> Matrix:
        """Return the output of `feature_map`, fitting it if necessary.

        A bag-level map has one row per training bag. An instance-level map has one row for each
        of at most `MAX_FIT_ROWS` sampled instances.
        """
        self.fit_chain(feature_map)
        return self._outputs[feature_map.name]

    def set_bag_features(self, feature_map: FeatureMap, features: Matrix) -> None:
        """Set the output of a map that aggregates bags, which the sampled instances cannot give."""
        self._outputs[feature_map.name] = features

    def add_transform(self, name: str, transform: FeatureTransform) -> None:
        """Register a transform that was fitted elsewhere, so that models can refer to it."""
        self.transforms[name] = transform

    def defer_transform(self, name: str, make_transform: Callable[[], FeatureTransform]) -> None:
        """Register a transform that is created only if a model that refers to it is built."""
        self.transforms.factories[name] = make_transform

    def sample_rows(self, rows: Matrix, max_count: int) -> Matrix:
        """Return at most `max_count` of `rows`, sampled with the cache's seed."""
        if rows.shape[0] <= max_count:
            return rows
        rng = np.random.default_rng(self.seed)
        return rows[rng.choice(rows.shape[0], max_count, replace=False)]

    def transform_subsample(
        self,
        feature_map: FeatureMap,
        subsample: InstanceSubsample,
        row_indices: IntArray | None = None,
    ) -> Matrix:
        """Apply an instance-level map to `subsample.rows`, or to those at `row_indices`.

        Returns:
            Float32 matrix of shape (n_rows, n_outputs).
        """
        entry = self._subsample_outputs.get(feature_map.name)
        if entry is not None and entry[0] is subsample:
            return entry[1] if row_indices is None else entry[1][row_indices]
        if row_indices is not None:
            return self._transform_rows(feature_map, subsample.rows[row_indices])
        features = self._transform_rows(feature_map, subsample.rows)
        if features.size <= MAX_CACHED_VALUES:
            self._subsample_outputs[feature_map.name] = (subsample, features)
        return features

    def _transform_rows(self, feature_map: FeatureMap, rows: Matrix) -> Matrix:
        chain = self.fit_chain(feature_map)
        starts = range(0, rows.shape[0], TRANSFORM_CHUNK_ROWS)
        chunks = [slice(start, start + TRANSFORM_CHUNK_ROWS) for start in starts]
        if self.is_sparse:
            outputs = [apply_transform_chain(chain, rows[chunk]) for chunk in chunks]
            return stack_rows(outputs).astype(np.float32)
        # Preallocated, since this can be the largest array of a fit.
        column_count = apply_transform_chain(chain, rows[:1]).shape[1]
        features = np.empty((rows.shape[0], column_count), np.float32)
        for chunk in chunks:
            features[chunk] = to_dense(apply_transform_chain(chain, rows[chunk]))
        return features
