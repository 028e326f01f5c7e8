"""A problem's loss as a function of bag scores and auxiliary weights.

The auxiliary weights are the columns of W that multiply no instance feature: those of the
covariates, the thresholds and the intercept. Every method evaluates a batch of models, which is
the last axis of `scores`, shape (n_samples, n_scores, n_models), and of `auxiliary_weights`,
shape (n_auxiliary, n_models).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, log_softmax

from milcore.core import MILProblem, Reduction, Sample
from milcore.linalg import FloatArray, IntArray, SparseMatrix, TiledInstanceMap, gather
from milcore.optimize import PooledLoss, get_segment_blocks

# The value of the constant feature. It is large, so that the intercept is almost unpenalized.
INTERCEPT_SCALING = 30.0


class Risk(NamedTuple):
    """The weighted total loss of each model, and its gradients in the shapes of the arguments."""

    value: FloatArray
    score_gradient: FloatArray
    auxiliary_gradient: FloatArray


@dataclass(frozen=True, eq=False)
class ScoreLoss:
    """The loss of each example, given its pooled scores.

    Attributes:
        example_weights: Sparse matrix of shape (n_samples, n_problem_bags). Sums the weighted
            losses of the problem's bags by example.
    """

    pooled_loss: PooledLoss
    example_weights: SparseMatrix

    @staticmethod
    def from_reduction(reduction: Reduction, sample: Sample) -> "ScoreLoss | None":
        """Derive the loss from `reduction.alpha`; None if it depends on more than pooled scores."""
        if not (reduction.pools_only and reduction.independent and reduction.pooling.keeps_single):
            return None
        # Marks constrain instances and not bag scores, so they are excluded.
        extras = {name: value for name, value in sample.instance_extras.items() if name != "marks"}
        points = sample.points.with_constant(INTERCEPT_SCALING)
        problem = reduction.alpha(replace(sample, points=points, instance_extras=extras))
        if PooledLoss.find_unsupported_reason(problem):
            return None
        segment_examples = _match_segments_to_examples(problem, sample)
        if segment_examples is None:
            return None
        W = np.arange(np.prod(problem.shape), dtype=float).reshape(problem.shape)
        if not np.array_equal(reduction.beta(W)[:, :-1], W[:, :-1]):
            return None  # beta mixes the blocks of W, so a block's score is not an output score.
        if any(term.pooling != reduction.pooling for term in problem.terms):
            return None

        score_indices = segment_examples * problem.n_blocks + get_segment_blocks(problem)
        score_count = len(sample) * problem.n_blocks
        pooled_loss = PooledLoss.from_problem(problem).remap_segments(score_indices, score_count)
        bag_count = len(problem.labels)
        example_weights = sparse.csr_array(
            (problem.weights, (problem.owners, np.arange(bag_count))), (len(sample), bag_count)
        )
        return ScoreLoss(pooled_loss, example_weights)

    @property
    def auxiliary_scales(self) -> FloatArray:
        """The (n_scores, n_columns) factors that convert auxiliary weights to columns of W."""
        return self.pooled_loss.auxiliary_scales

    def compute_losses(self, scores: FloatArray, auxiliary_weights: FloatArray) -> FloatArray:
        """Return the losses; shape (n_samples, n_models)."""
        flat_scores = scores.reshape(-1, scores.shape[2])
        margins = self.pooled_loss.compute_margins(flat_scores, auxiliary_weights)
        return np.asarray(self.example_weights @ self.pooled_loss.evaluate_losses(margins))

    def compute_risk(
        self, scores: FloatArray, auxiliary_weights: FloatArray, sample_weights: FloatArray
    ) -> Risk:
        """Return the risk under `sample_weights` of shape (n_samples, n_models)."""
        value, score_gradient, auxiliary_gradient = self.pooled_loss.compute_risk(
            scores.reshape(-1, scores.shape[2]),
            auxiliary_weights,
            self._example_weights_transpose @ sample_weights,
        )
        return Risk(value, score_gradient.reshape(scores.shape), auxiliary_gradient)

    def compute_curvatures(self, scores: FloatArray, auxiliary_weights: FloatArray) -> FloatArray:
        """Return the second derivative of the unweighted risk in each score of a single model."""
        margins = self.pooled_loss.compute_margins(scores.reshape(-1, 1), auxiliary_weights)
        bag_curvatures = self.pooled_loss.evaluate_losses(margins, "curvature")
        bag_weights = self.example_weights.T @ np.ones((len(scores), 1))
        squared_design = self.pooled_loss.design_transpose[: scores.size] ** 2
        return np.asarray(squared_design @ (bag_weights * bag_curvatures)).reshape(scores.shape)

    @cached_property
    def _example_weights_transpose(self) -> SparseMatrix:
        return self.example_weights.T.tocsr()


@dataclass(frozen=True, eq=False)
class MulticlassLoss(ScoreLoss):
    """The log loss of exclusive classes whose scores were fitted one-vs-rest.

    A background class has log-odds 0. Without one, the sigmoids are normalized to sum to 1.

    Attributes:
        y_true: Shape (n_samples, n_classes). One-hot labels.
        auxiliary_features: Shape (n_samples, n_covariates + 1). The covariates and the constant
            feature.
    """

    y_true: FloatArray
    auxiliary_features: FloatArray

    @classmethod
    def from_one_vs_rest(cls, loss: ScoreLoss, sample: Sample) -> "MulticlassLoss":
        """Return the joint loss of the classes that `loss` treats independently."""
        covariates = [] if sample.covariates is None else [sample.covariates]
        features = np.column_stack([*covariates, np.full(len(sample), INTERCEPT_SCALING)])
        return cls(loss.pooled_loss, loss.example_weights, sample.y, features)

    def compute_losses(self, scores: FloatArray, auxiliary_weights: FloatArray) -> FloatArray:
        return self._compute_losses_and_gradient(scores, auxiliary_weights)[0]

    def compute_risk(
        self, scores: FloatArray, auxiliary_weights: FloatArray, sample_weights: FloatArray
    ) -> Risk:
        losses, score_gradient = self._compute_losses_and_gradient(scores, auxiliary_weights)
        score_gradient *= sample_weights[:, None]
        auxiliary_gradient = np.einsum("nc,nkb->kcb", self.auxiliary_features, score_gradient)
        auxiliary_gradient = auxiliary_gradient * self.auxiliary_scales[:, :, None]
        value = np.sum(sample_weights * losses, axis=0)
        return Risk(value, score_gradient, auxiliary_gradient.reshape(auxiliary_weights.shape))

    def _compute_losses_and_gradient(
        self, scores: FloatArray, auxiliary_weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        scales = self.auxiliary_scales
        coefficients = auxiliary_weights.reshape(*scales.shape, -1) * scales[:, :, None]
        log_odds = scores + np.einsum("nc,kcb->nkb", self.auxiliary_features, coefficients)
        y_true = self.y_true[:, :, None]
        has_background = self.y_true.shape[1] > len(scales)
        if has_background:
            log_probabilities = log_softmax(np.pad(log_odds, ((0, 0), (1, 0), (0, 0))), axis=1)
            gradient = (np.exp(log_probabilities) - y_true)[:, 1:]
        else:
            log_probabilities = log_softmax(log_expit(log_odds), axis=1)
            gradient = (np.exp(log_probabilities) - y_true) * expit(-log_odds)
        return -np.sum(y_true * log_probabilities, axis=1), gradient


def _match_segments_to_examples(problem: MILProblem, sample: Sample) -> IntArray | None:
    """Return each segment's example, or None unless each segment is one complete example."""
    segment_count = len(problem.offsets) - 1
    if isinstance(problem.instance_map, TiledInstanceMap):
        examples = np.arange(segment_count) % len(sample)
    else:
        examples = np.zeros(segment_count, dtype=int)
        examples[problem.bag_segments] = problem.owners
        expected_rows = gather(sample.offsets, examples)[0]
        if not np.array_equal(expected_rows, problem.instance_map.indices // problem.n_blocks):
            return None
    sizes_match = np.array_equal(np.diff(problem.offsets), sample.sizes[examples])
    owners_match = np.array_equal(examples[problem.bag_segments], problem.owners)
    return examples if sizes_match and owners_match else None
