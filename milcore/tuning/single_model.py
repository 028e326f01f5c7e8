"""The stored model for a reduction whose loss depends on more than pooled scores."""

from dataclasses import dataclass, replace
from functools import partial

from milcore.core import Reduction, Sample
from milcore.data import Bags, make_points
from milcore.estimators.validation import check_finite
from milcore.linalg import ArrayPoints, FloatArray, IntArray, Matrix, stack_rows
from milcore.persistence import stored_as
from milcore.preprocessing.feature_transforms import (
    FeatureTransform,
    Transforms,
    apply_transform_chain,
)


@stored_as("InView")
@dataclass(frozen=True, eq=False)
class SingleModel:
    """A `Predictor` with the hypothesis `h` on the output of the last of `transforms`."""

    transforms: dict[str, FeatureTransform]
    h: FloatArray
    direction: int = 1

    def transform_sample(self, bags: Bags, sample: Sample) -> tuple[Sample, FloatArray]:
        """Return `sample` with transformed rows, and the hypothesis on it."""
        check_finite(bags)
        task = partial(_transform_chunk, self.transforms)
        features = stack_rows(make_points(bags.X).map_bag_chunks(task, bags.offsets))
        return replace(sample, points=ArrayPoints(features).with_constant(1.0)), self.h

    def instance_scores(self, reduction: Reduction, bags: Bags, sample: Sample) -> FloatArray:
        """Return the reduction's scores of all instances; shape (n_instances, n_scores)."""
        return reduction.instance_scores(*self.transform_sample(bags, sample))


def _transform_chunk(chain: Transforms, rows: Matrix, offsets: IntArray) -> Matrix:
    return apply_transform_chain(chain, rows)
