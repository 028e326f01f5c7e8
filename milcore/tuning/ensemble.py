"""The stored model of a tuned estimator: a weighted sum of pooled linear scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from milcore.core import Pooling, Reduction, Sample
from milcore.data import Bags, make_points
from milcore.estimators.validation import check_finite
from milcore.linalg import ArrayPoints, FloatArray, IntArray, Matrix, is_sparse
from milcore.persistence import stored_as
from milcore.preprocessing import random_features  # noqa: F401  (registers stored classes)
from milcore.preprocessing.bag_statistics import make_averaging_matrix
from milcore.preprocessing.feature_transforms import (
    FeatureTransform,
    TransformOutputs,
    Transforms,
    get_transform_chain,
)


@stored_as("Member")
@dataclass(frozen=True, eq=False)
class EnsembleMember:
    """One linear model per fold, on the output of the transform `transform_name`.

    Attributes:
        pooling: None if the transform outputs one row per bag.
        weights: Shape (n_witness_types, n_folds, n_scores, n_features). With two witness types, a
            bag's score is the soft minimum of their pooled scores.
        bias: Shape (n_witness_types, n_folds, n_scores).
    """

    transform_name: str
    pooling: str | float | Pooling | None
    weights: FloatArray
    bias: FloatArray

    @property
    def witness_type_count(self) -> int:
        """The number of witness types that a positive bag needs."""
        return len(self.bias)

    def absorb_affine_transforms(self, transforms: Transforms) -> "EnsembleMember":
        """Return the equivalent member with the trailing affine transforms in its weights."""
        transform = transforms[self.transform_name]
        composition = transform.compose_weights(self.weights.reshape(self.bias.size, -1).T)
        if composition is None:
            return self
        input_weights, offsets = composition
        weights = input_weights.T.reshape(*self.bias.shape, -1)
        bias = self.bias + offsets.reshape(self.bias.shape)
        member = EnsembleMember(transform.parent, self.pooling, weights, bias)
        return member.absorb_affine_transforms(transforms)

    def average_folds(self) -> "EnsembleMember":
        """Return the member with one fold, whose instance scores are the mean over the folds."""
        weights = self.weights.mean(axis=1, keepdims=True)
        return replace(self, weights=weights, bias=self.bias.mean(axis=1, keepdims=True))

    def mix_scores(self, matrix: FloatArray) -> "EnsembleMember":
        """Return the member whose instance scores are `matrix @` the present ones."""
        return replace(self, weights=matrix @ self.weights, bias=self.bias @ matrix.T)

    def score_rows(self, features: Matrix) -> FloatArray:
        """Return the scores of `features`; shape (n_witness_types, n_folds, n_scores, n_rows)."""
        return compute_row_scores([self], {self.transform_name: features})[0]

    def pool_scores(self, row_scores: FloatArray, offsets: IntArray) -> FloatArray:
        """Pool the result of `score_rows` to shape (n_bags, n_folds, n_scores)."""
        scores = row_scores
        if self.pooling is not None:
            # All types, folds and scores are pooled in one call, as consecutive segments.
            starts = offsets[:-1] + np.arange(0, scores.size, offsets[-1])[:, None]
            pooled = Pooling.named(self.pooling)(scores.ravel(), np.append(starts, scores.size))
            scores = pooled.reshape(*scores.shape[:-1], -1)
        soft_minimum: FloatArray = -np.logaddexp.reduce(-scores.astype(float))
        return np.moveaxis(soft_minimum, -1, 0)


@stored_as("Floor")
@dataclass(frozen=True, eq=False)
class LeakySoftplus:
    """Flattens a bag score below `knee`, since a bag without a visible witness may be positive.

    Attributes:
        width: The width of the transition. It is negative if the lowest instances determine the
            label.
        leak: The slope of the flat side, which preserves the ranking of bags.
        gain: A factor of the result. Files of format 2 store the calibration slope here.
    """

    knee: float
    width: float
    leak: float
    gain: float = 1.0

    def __call__(self, scores: FloatArray) -> FloatArray:
        softplus = np.logaddexp((scores - self.knee) / self.width, 0)
        softplus_at_zero = np.logaddexp(-self.knee / self.width, 0)  # The mean score, 0, maps to 0.
        activated_scores = self.width * (softplus - softplus_at_zero) + self.leak * scores
        return np.asarray(self.gain * activated_scores)


@stored_as("Committee")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """A `Predictor` with one set of members for bag scores, and one for instance scores.

    Attributes:
        member_weights: Shape (n_members, n_scores). The factors of the members' bag scores, each of
            which is a mean over folds.
        instance_member_weights: Shape (n_instance_members, n_scores).
        h: The reduction's hypothesis on a bag's summed scores, with the auxiliary weights.
    """

    transforms: dict[str, FeatureTransform]
    members: list[EnsembleMember]
    member_weights: FloatArray
    instance_members: list[EnsembleMember]
    instance_member_weights: FloatArray
    h: FloatArray
    direction: int = 1
    activation: LeakySoftplus | None = None

    def transform_sample(self, bags: Bags, sample: Sample) -> tuple[Sample, FloatArray]:
        """Return `sample` with one row of summed scores per bag, and the hypothesis on it."""
        fold_scores = compute_bag_scores(self.transforms, self.members, bags)
        member_scores = [scores.mean(axis=1) for scores in fold_scores]
        total = np.einsum("mnk,mk->nk", member_scores, self.member_weights)
        if self.activation is not None:
            total = self.activation(total)
        return make_score_sample(sample, total), self.h

    def instance_scores(self, reduction: Reduction, bags: Bags, sample: Sample) -> FloatArray:
        """Return the scores of all instances; shape (n_instances, n_scores)."""
        check_finite(bags)
        # The maximum over two witness types is nonlinear, so their folds cannot be averaged first.
        members = [
            member.average_folds() if member.witness_type_count == 1 else member
            for member in self.instance_members
        ]
        transforms = select_transforms(self.transforms, members)
        task = partial(_score_instance_chunk, transforms, members, self.instance_member_weights)
        chunk_scores = make_points(bags.X).map_bag_chunks(task, bags.offsets)
        return np.asarray(np.concatenate(chunk_scores) + self.h[:, -1])


def make_identity_member(transform_name: str, score_count: int) -> EnsembleMember:
    """Return the member for a transform whose outputs are already the bag scores."""
    identity = np.eye(score_count)[None, None]
    return EnsembleMember(transform_name, None, identity, np.zeros((1, 1, score_count)))


def make_score_sample(sample: Sample, scores: FloatArray) -> Sample:
    """Return `sample` with each bag replaced by its row of `scores`."""
    points = ArrayPoints(scores).with_constant(1.0)
    return replace(sample, points=points, offsets=np.arange(len(sample) + 1))


def select_transforms(
    transforms: Transforms, members: Sequence[EnsembleMember]
) -> dict[str, FeatureTransform]:
    """Return the transforms that `members` depend on."""
    selected: dict[str, FeatureTransform] = {}
    for member in members:
        selected |= get_transform_chain(transforms, member.transform_name)
    return selected


def compute_row_scores(
    members: Sequence[EnsembleMember], features_by_name: Mapping[str, Matrix]
) -> list[FloatArray]:
    """Return each member's `score_rows`, with one matrix product per transform."""
    member_scores = {}
    for name in {member.transform_name for member in members}:
        batch = [member for member in members if member.transform_name == name]
        features = features_by_name[name]
        W = np.vstack([member.weights.reshape(member.bias.size, -1) for member in batch])
        W = W.astype(features.dtype, order="C")  # A loaded model must round as the fitted one did.
        if is_sparse(features):
            batch_scores = np.ascontiguousarray((features @ W.T).T)
        else:
            batch_scores = W @ features.T
        start = 0
        for member in batch:
            scores = batch_scores[start : start + member.bias.size]
            scores += member.bias.reshape(-1, 1).astype(features.dtype)
            member_scores[member] = scores.reshape(*member.bias.shape, -1)
            start += member.bias.size
    return [member_scores[member] for member in members]


def compute_bag_scores(
    transforms: Transforms, members: Sequence[EnsembleMember], bags: Bags
) -> list[FloatArray]:
    """Return each member's (n_bags, n_folds, n_scores) scores, in one pass over `bags`."""
    task = partial(_score_bag_chunk, select_transforms(transforms, members), members)
    chunk_scores = make_points(bags.X).map_bag_chunks(task, bags.offsets)
    member_scores = [np.concatenate(chunks) for chunks in zip(*chunk_scores, strict=True)]
    if not all(np.isfinite(scores).all() for scores in member_scores):
        check_finite(bags)
    return member_scores


def _score_bag_chunk(
    transforms: Transforms, members: Sequence[EnsembleMember], rows: Matrix, offsets: IntArray
) -> list[FloatArray]:
    """Return each member's bag scores, which are all NaN if `rows` has a non-finite value."""
    with np.errstate(all="ignore"):
        # Checked explicitly, since clipping or an unused column would mask a non-finite value.
        row_sums = rows @ np.ones(rows.shape[1], np.result_type(rows.dtype, np.float32))
        if not np.isfinite(row_sums).all():
            bag_count = len(offsets) - 1
            return [np.full((bag_count, *member.bias.shape[1:]), np.nan) for member in members]
        outputs = TransformOutputs(transforms, rows, make_averaging_matrix(offsets))
        row_scores = compute_row_scores(members, outputs)
        return [
            member.pool_scores(scores, offsets)
            for member, scores in zip(members, row_scores, strict=True)
        ]


def _score_instance_chunk(
    transforms: Transforms,
    members: Sequence[EnsembleMember],
    weights: FloatArray,
    rows: Matrix,
    offsets: IntArray,
) -> FloatArray:
    """Return the weighted sum of the members' scores; shape (n_rows, n_scores)."""
    row_scores = compute_row_scores(members, TransformOutputs(transforms, rows))
    member_scores = [scores.max(axis=0).mean(axis=0) for scores in row_scores]
    return np.asarray(np.einsum("mkn,mk->nk", member_scores, weights))
