"""Stage 2: fit candidate specifications in every fold, and compute their out-of-fold losses.

The reduction's `alpha` builds the problem on a family's features, and a solver plugin fits it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from milcore.calibration.calibrator import FoldCalibrator
from milcore.calibration.score_loss import INTERCEPT_SCALING
from milcore.core import LabelKind, Reduction, Sample, Settings, Solver, Variant, solve_many
from milcore.linalg import BoolArray, FloatArray, IndexedPoints, IntArray, Matrix, gather
from milcore.model_selection.inner_folds import InnerFolds
from milcore.optimize import get_base_points
from milcore.preprocessing.feature_transforms import RAW_INPUT
from milcore.preprocessing.subsampling import InstanceSubsample
from milcore.tuning.candidates import (
    Candidate,
    CandidateSpec,
    GeneralCandidate,
    Hyperparameters,
    ModelFamily,
    OutOfFoldFit,
    PooledCandidate,
)
from milcore.tuning.config import SearchConfig
from milcore.tuning.ensemble import EnsembleMember, compute_row_scores

CandidateT = TypeVar("CandidateT", bound=Candidate)


@dataclass(frozen=True, eq=False)
class OutOfFoldScorer(ABC, Generic[CandidateT]):
    """The labels, folds, instances and solver with which all candidates are fitted.

    Attributes:
        sample: The complete training bags, with their labels in the encoding `target`.
        subsample: The instances to train on. Every `features` argument has one row per row of it.
    """

    reduction: Reduction
    target: LabelKind
    sample: Sample
    subsample: InstanceSubsample
    folds: InnerFolds
    solver: Solver
    settings: Settings
    config: SearchConfig

    @abstractmethod
    def score_candidates(
        self, family: ModelFamily, features: Matrix, specs: Sequence[CandidateSpec]
    ) -> list[CandidateT]:
        """Return one candidate for each of `specs`."""

    def make_sample(self, features: Matrix, bag_indices: IntArray | None = None) -> Sample:
        """Return the subsampled bags at `bag_indices` (default: all), with rows from `features`."""
        if bag_indices is None:
            bag_indices = np.arange(len(self.sample))
        entries, offsets = gather(self.subsample.offsets, bag_indices)
        points = IndexedPoints(features, self.subsample.row_indices[entries]).with_constant(1.0)
        instance_indices = self.subsample.instance_indices[entries]
        return self.sample.select_examples(bag_indices, instance_indices, points, offsets)


class FoldSolutions(NamedTuple):
    """The solutions of several specifications in every fold.

    Attributes:
        weights: Shape (n_specs, n_folds, n_scores, n_features).
        bias: Shape (n_specs, n_folds, n_scores).
        converged: Shape (n_specs,). False if any fold reached the iteration limit.
    """

    weights: FloatArray
    bias: FloatArray
    converged: BoolArray


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledScorer(OutOfFoldScorer[PooledCandidate]):
    """The scorer for a loss of pooled bag scores. All folds are variants of one problem."""

    calibrator: FoldCalibrator

    def score_candidates(
        self, family: ModelFamily, features: Matrix, specs: Sequence[CandidateSpec]
    ) -> list[PooledCandidate]:
        solutions = self.solve_folds(features, specs)
        name = family.feature_map.name
        members = [
            EnsembleMember(name, spec.params.stored_pooling, weights[None], bias[None])
            for spec, weights, bias in zip(specs, solutions.weights, solutions.bias, strict=True)
        ]
        row_scores = compute_row_scores(members, {name: features})
        fits = [
            self.make_fit(family, spec.params, members[i], row_scores[i], solutions.converged[i])
            for i, spec in enumerate(specs)
        ]
        return self.calibrate_fits(fits)

    def solve_folds(self, features: Matrix, specs: Sequence[CandidateSpec]) -> FoldSolutions:
        """Solve every fold of every specification, in one call of the solver."""
        sample = self.make_sample(features)
        sample = replace(sample, points=sample.points.with_constant(INTERCEPT_SCALING))
        if sample.covariates is not None:
            sample = replace(sample, covariates=self.config.covariate_scaling * sample.covariates)
        problem = self.reduction.alpha(sample)
        constant = float(get_base_points(problem).constant)
        test_instances = self.folds.find_test_instances(self.subsample.row_indices)
        variants = []
        for spec in specs:
            weights = sample.weights[:, None] * self.folds.train_weights
            weights = weights * spec.sample_weight_factors
            for fold, start in enumerate(self._make_starts(features, spec, constant)):
                variant = Variant(
                    spec.params.C,
                    weights[:, fold],
                    spec.params.pooling,
                    mirrored=spec.params.direction < 0,
                    start=start,
                    hidden=test_instances[fold],
                )
                variants.append(variant)
        solutions = solve_many(problem, variants, self.solver, self.settings)
        shape = (len(specs), len(self.folds))
        W = np.reshape([solution.W for solution in solutions], (*shape, *problem.shape))
        converged = np.reshape([solution.status != "max_iter" for solution in solutions], shape)
        return FoldSolutions(
            W[..., : features.shape[1]], constant * W[..., -1], np.asarray(converged.all(axis=1))
        )

    def pool_row_scores(self, member: EnsembleMember, row_scores: FloatArray) -> FloatArray:
        """Pool the member's scores of the subsample's rows; shape (n_bags, n_folds, n_scores)."""
        instance_scores = row_scores.take(self.subsample.row_indices, axis=-1)
        return member.pool_scores(instance_scores, self.subsample.offsets)

    def make_fit(
        self,
        family: ModelFamily,
        params: Hyperparameters,
        member: EnsembleMember,
        row_scores: FloatArray,
        converged: bool = True,
    ) -> OutOfFoldFit:
        """Return `member` with its out-of-fold bag scores, given its `row_scores`.

        Each fold's model is centered on the bags, which makes the folds' scores comparable.
        """
        fold_scores = self.pool_row_scores(member, row_scores)
        mean_scores = np.average(fold_scores, axis=0, weights=self.sample.weights)
        if self.folds.row_folds is None:
            fold_scores -= mean_scores
        else:
            row_folds = self.folds.row_folds[None, None, None]
            test_scores = np.take_along_axis(row_scores - mean_scores[..., None], row_folds, axis=1)
            fold_scores = self.pool_row_scores(member, test_scores)
        centered_member = replace(member, bias=member.bias - mean_scores)
        scores = params.direction * self.folds.select_out_of_fold(fold_scores)
        return OutOfFoldFit(family, params, centered_member, scores, bool(converged))

    def calibrate_fits(self, fits: Sequence[OutOfFoldFit]) -> list[PooledCandidate]:
        """Calibrate the out-of-fold scores of `fits` in one batch, and return the candidates."""
        calibration = self.calibrator.fit_out_of_fold(np.dstack([fit.scores for fit in fits]))
        return [
            PooledCandidate(
                family=fit.family,
                params=fit.params,
                member=fit.member,
                converged=fit.converged,
                folds=self.folds,
                losses=calibration.losses[:, i],
                scores=fit.scores,
                slopes=calibration.slopes[:, i],
                auxiliary_weights=calibration.auxiliary_weights[:, i],
            )
            for i, fit in enumerate(fits)
        ]

    def _make_starts(self, features: Matrix, spec: CandidateSpec, constant: float) -> FloatArray:
        """Return each fold's initial W, at which the mean bag score equals the null model's."""
        null_weights = self.calibrator.to_weight_columns(self.calibrator.null_auxiliary_weights)
        auxiliary_weights = spec.params.direction * null_weights
        auxiliary_weights[:, : self.sample.n_covariates] /= self.config.covariate_scaling
        shape = (len(self.folds), self.calibrator.score_count)
        weights = np.broadcast_to(spec.initial_weights, (*shape, features.shape[1]))
        W = np.concatenate([weights, np.tile(auxiliary_weights, (len(self.folds), 1, 1))], axis=2)
        if weights.any():
            pooling = spec.params.stored_pooling
            member = EnsembleMember(RAW_INPUT, pooling, weights[None], np.zeros((1, *shape)))
            bag_scores = self.pool_row_scores(member, member.score_rows(features))
            W[..., -1] -= bag_scores.mean(axis=0) / constant
        return W


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralScorer(OutOfFoldScorer[GeneralCandidate]):
    """The scorer for any other loss.

    Examples may depend on each other, so a fold removes its test examples from the problem instead
    of setting their weights to 0.

    Attributes:
        alternative: The scorer for the alternative label encoding, which serves as direction -1.
    """

    alternative: "GeneralScorer | None" = None

    def get_scorer(self, direction: int) -> "GeneralScorer":
        """Return the scorer whose label encoding corresponds to `direction`."""
        return self.alternative if self.alternative is not None and direction < 0 else self

    def score_candidates(
        self, family: ModelFamily, features: Matrix, specs: Sequence[CandidateSpec]
    ) -> list[GeneralCandidate]:
        return [
            self.get_scorer(spec.params.direction)._cross_validate(family, features, spec.params)
            for spec in specs
        ]

    def _cross_validate(
        self, family: ModelFamily, features: Matrix, params: Hyperparameters
    ) -> GeneralCandidate:
        reduction = self.reduction
        losses = np.zeros(len(self.sample))
        hypotheses = []
        test_scores = []
        converged = True
        for fold in range(len(self.folds)):
            train_weights = self.folds.train_weights[:, fold]
            train_indices = np.flatnonzero(train_weights)
            problem = reduction.alpha(self.make_sample(features, train_indices))
            variant = Variant(params.C, (train_weights * self.sample.weights)[train_indices])
            solution = solve_many(problem, [variant], self.solver, self.settings)[0]
            converged &= solution.status != "max_iter"
            h = reduction.beta(solution.W)
            hypotheses.append(h)

            test_weights = self.folds.test_weights[:, fold]
            test_indices = np.flatnonzero(test_weights)
            test_sample = self.make_sample(features, test_indices)
            loss_weights = (test_weights * self.sample.weights)[test_indices]
            losses[test_indices] += loss_weights * reduction.original_loss(test_sample, h)
            predictions = self.target.decoder.predict_codes(reduction, test_sample, h)
            test_scores.append(reduction.accuracy(test_sample, predictions))
        fold_hypotheses = np.array(hypotheses)[None]
        member = EnsembleMember(
            family.feature_map.name,
            params.stored_pooling,
            fold_hypotheses[..., :-1],
            fold_hypotheses[..., -1],
        )
        return GeneralCandidate(
            family=family,
            params=params,
            member=member,
            converged=converged,
            folds=self.folds,
            losses=losses,
            test_score=float(np.mean(test_scores)),
        )
