"""The base class of the estimators that train with fixed parameters."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from milcore.core import (
    MEAN,
    LabelKind,
    Loss,
    Reduction,
    Sample,
    Settings,
    Solution,
    Solver,
    Status,
    get_solver,
    solve,
)
from milcore.data import Bags, FeaturesLike
from milcore.estimators.base import UNDECLARED, Estimator, Predictor
from milcore.estimators.diagnostics import (
    warn_if_bag_size_predicts_label,
    warn_if_degenerate,
    warn_if_unconverged,
)
from milcore.estimators.direction import MirroredPooling
from milcore.estimators.embedding import Embedding, embed_training_bags
from milcore.estimators.feature_space import FeatureSpace, FeatureSpacePredictor
from milcore.estimators.multioutput import compute_factor_loadings
from milcore.estimators.orientation import LabelOrientation, list_orientations
from milcore.estimators.parameters import check_parameters
from milcore.estimators.training_data import TrainingData
from milcore.linalg import FloatArray, IntArray, Kernel, Matrix, spread, to_dense
from milcore.persistence.validation import check_attribute, is_finite_array, is_number
from milcore.utils import InputError, Option


@dataclass(eq=False, repr=False, kw_only=True)
class PlainEstimator(Estimator):
    """An estimator with fixed hyperparameters.

    Args:
        C: The weight of the summed loss relative to the regularizer 1/2 ||W||^2.
        loss: "hinge", "squared_hinge", "logistic", the name of a plugin's loss, or a `Loss`.
        kernel: "linear", "rbf", "poly", the name of a plugin's kernel, or a function that maps
            two arrays of rows to their kernel matrix.
        gamma: The coefficient of "rbf" and "poly": a number, "scale" or "auto", as in `SVC`.
        degree: The degree of "poly".
        coef0: The constant term of "poly".
        n_components: The number of Nyström features that approximate the kernel; None is exact.
        solver: A name from `milcore.solvers()`, or a `Solver`.
        solver_options: The constructor arguments of a solver that is passed by name.
        tol: The stopping tolerance: the relative duality gap, or for a local method the relative
            decrease of the objective.
        max_iter: The maximum number of outer iterations; None is the solver's default.
        max_norm: An upper bound on ||W||.
        warm_start: Start each fit from the previous solution, as along a path of C values.
        fit_intercept: Whether to add a constant feature. Its weight is regularized.
        intercept_scaling: The value of that feature. A larger value regularizes it less.

    Attributes:
        solution_: The solver's result, with `objective`, `gap`, `status` and `history`.
        weights_: One row per block: the feature weights, or for a kernel model the coefficients
            of `support_vectors_`; then the weights of any covariates and thresholds; then the
            intercept. It is sparse if the features were sparse with very many empty columns.
        norm_: ||W||, including the regularized intercept.
    """

    C: float = 1.0
    loss: str | Loss | None = "hinge"
    kernel: str | Kernel = "linear"
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 0.0
    n_components: int | None = None
    solver: str | Solver = "auto"
    solver_options: dict[str, Any] | None = None
    tol: float = 1e-3
    max_iter: int | None = None
    max_norm: float | None = None
    warm_start: bool = False
    fit_intercept: bool = True
    intercept_scaling: float = 1.0

    # With metadata routing, `groups` that are meant for a splitter must not raise an error.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    # The values for subclasses that do not declare these as parameters.
    pooling = shared = UNDECLARED
    normalize_bags = False
    n_init = Settings.n_init

    @classmethod
    def from_problem(cls, problem: str) -> Self:
        """Return an estimator with default parameters for one of `cls.problems`."""
        return cls()

    @property
    def intercept_feature_value(self) -> float:
        """The value of the constant feature; 0 if there is no intercept."""
        return float(self.intercept_scaling) if self.fit_intercept else 0.0

    def fit(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        store_summary: bool = True,
        **extras: ArrayLike | None,
    ) -> Self:
        """Fit the model. The other arguments are those of `Estimator.fit`.

        Args:
            groups: The patient of each bag, shape (n_bags,). It sets the limit of `unfamiliar`
                for new patients, and does not change the predictions.
        """
        start = vars(self).get("solution_") if self.warm_start else None
        return self._fit(
            X, y, sample_weight, extras, store_summary=store_summary, groups=groups, start=start
        )

    def _train(self, training: TrainingData, start: Solution | None = None, **_: Any) -> LabelKind:
        if self.shared and training.target.is_multioutput:
            self.loadings_ = compute_factor_loadings(training.encoded_sample)
            training = replace(training, reduction=self.reduction())  # It takes the loadings.
        embedding = self._embed_bags(training)
        orientation, solution = self._solve(training, embedding, start)

        self.lowest_ = orientation.is_mirrored
        h = training.reduction.beta(-solution.W if self.lowest_ else solution.W)
        self.space_, self.weights_ = embedding.export_model(h, self.intercept_feature_value)
        squared_norm = orientation.problem.points.compute_squared_norm(solution.W)
        self.norm_ = float(np.sqrt(max(0.0, squared_norm)))
        self.solution_ = solution if self.warm_start else replace(solution, duals=None)

        warn_if_unconverged(solution, self.tol)
        reduction = self._get_fitted_reduction()
        warn_if_degenerate(reduction, orientation.target, orientation.sample, h, self.C)
        warn_if_bag_size_predicts_label(training)
        self._record_diagnostics(orientation.sample)
        return orientation.target

    def _embed_bags(self, training: TrainingData) -> Embedding:
        bags = training.bags
        points = training.points
        active_rows = np.flatnonzero(spread(training.raw_targets.weights > 0, bags.offsets))
        space = self._make_feature_space(bags)
        return embed_training_bags(
            bags, points, active_rows, space, self.gamma, self.n_components, training.seed
        )

    def _make_feature_space(self, bags: Bags) -> FeatureSpace:
        if self.normalize_bags and self.reduction().pooling != MEAN:
            raise InputError(
                Option("normalize_bags"),
                " needs ",
                Option("pooling", "mean"),
                f", not {self.pooling!r}",
            )
        return FeatureSpace(
            bags.n_features,
            self.kernel,
            degree=self.degree,
            coef0=self.coef0,
            normalize_bags=self.normalize_bags,
        )

    def _solve(
        self, training: TrainingData, embedding: Embedding, start: Solution | None
    ) -> tuple[LabelOrientation, Solution]:
        """Solve the problem of each label orientation; return that with the lowest objective."""
        solver = get_solver(self.solver, **(self.solver_options or {}))
        settings = Settings(
            self.tol, self.max_iter, self.n_init, training.seed, report=training.report
        )
        make_orientation = partial(self._make_orientation, training, embedding)
        fits = []
        for orientation in list_orientations(training, self.direction, make_orientation):
            solution = solve(orientation.problem, solver, settings, start)
            training.report(solution.solver, solution.objective, solution.gap)
            fits.append((orientation, solution))
        return min(fits, key=lambda fit: fit[1].objective)

    def _make_orientation(
        self, training: TrainingData, embedding: Embedding, target: LabelKind
    ) -> LabelOrientation:
        """Reduce the training data, encoded by `target`, to a weighted `MILProblem`."""
        sample = embedding.embed_sample(training.get_sample(target), self.intercept_feature_value)
        problem = training.reduction.alpha(sample)
        weights = problem.weights * sample.weights[problem.owners]
        if not weights.any():
            raise InputError(
                "there is nothing to learn: no example with a positive weight has a loss term"
            )
        problem = replace(problem, weights=weights, C=float(self.C), max_norm=self.max_norm)
        return LabelOrientation(target, sample, problem)

    def _record_diagnostics(self, sample: Sample) -> None:
        """Set any additional fitted attributes that describe the training sample."""

    def _get_problem_options(self) -> dict[str, Any]:
        options = {"loss": self.loss, "pooling": self.pooling}
        if "loadings_" in vars(self):
            options["loadings"] = self.loadings_
        return options

    def _get_fitted_reduction(self) -> Reduction:
        reduction = self.reduction()
        if self.lowest_:
            reduction = copy.copy(reduction)
            reduction.pooling = MirroredPooling(reduction.pooling)
        return reduction

    def _get_predictor(self) -> Predictor:
        direction = -1 if self.lowest_ else 1
        takes_bags = self.reduction().takes_bags
        return FeatureSpacePredictor(self.space_, self.weights_, takes_bags, direction)

    @property
    def coef_(self) -> FloatArray:
        """The weights of a linear model, shape (k, n_features). For two classes, k is 1."""
        weights = self._get_decoded_weights()
        if self.space_.kernel is not None:
            raise AttributeError("a kernel model has dual_coef_ and support_vectors_, not coef_")
        return weights[:, : self.space_.dimension]

    @property
    def dual_coef_(self) -> FloatArray:
        """The coefficients of a kernel model's `support_vectors_`, shape (k, n_support)."""
        return self._get_decoded_weights()[:, : self._get_kernel_space().dimension]

    @property
    def intercept_(self) -> FloatArray:
        """The intercepts at the training mean of the covariates, shape (k,)."""
        return self._get_decoded_weights()[:, -1]

    @property
    def covariate_coef_(self) -> dict[str, FloatArray]:
        """The weights of each covariate (per original unit) and category, each of shape (k,)."""
        auxiliary_weights = self._get_decoded_weights()[:, self.space_.dimension :]
        return self.encoding_.unscale_covariate_weights(auxiliary_weights)

    @property
    def support_vectors_(self) -> Matrix:
        """The instances of a kernel model's expansion, shape (n_support, n_features)."""
        support_vectors = self._get_kernel_space().support_vectors
        assert support_vectors is not None
        return support_vectors

    @property
    def support_(self) -> IntArray:
        """The indices of an exact kernel's `support_vectors_` among the training instances."""
        indices = self._get_kernel_space().support_indices
        if indices is None:
            raise AttributeError("a model with Nyström features has no support_")
        return indices

    @property
    def gamma_(self) -> float:
        """The numeric value of `gamma`."""
        return self._get_kernel_space().gamma

    @property
    def n_iter_(self) -> int:
        """The number of outer iterations that the solver ran."""
        return self.solution_.n_iter

    def _get_kernel_space(self) -> FeatureSpace:
        self._check_fitted()
        if self.space_.kernel is None:
            raise AttributeError("only a kernel model has dual_coef_ and support vectors")
        return self.space_

    def _get_decoded_weights(self) -> FloatArray:
        """Return `weights_` in the units and class order of the user's targets."""
        self._check_fitted()
        return self.encoding_.target.decoder.decode_weights(to_dense(self.weights_))

    def _check_state(self) -> None:
        state = vars(self)
        check_parameters(state)
        check_attribute("problem_", isinstance(state.get("problem_"), str))
        check_attribute("space_", isinstance(state.get("space_"), FeatureSpace))
        check_attribute("solution_", _is_valid_solution(state.get("solution_")))
        check_attribute("lowest_", isinstance(state.get("lowest_"), bool))
        check_attribute("norm_", is_number(state.get("norm_")))
        # The input of `MultitaskClassifier` may have one extra column, for the task.
        check_attribute("n_features_in_", self.n_features_in_ - self.space_.n_features in (0, 1))
        self.space_.check_state()
        self._check_summary()

        reduction = self.reduction()
        _, sample = self._make_dummy_bag(self.space_.n_features)
        n_blocks = len(reduction.beta(self.solution_.W))
        reduction_class = type(reduction)
        # A reduction that overrides `decision` or `predict` may have any number of blocks.
        if (
            reduction_class.decision is Reduction.decision
            and reduction_class.predict is Reduction.predict
        ):
            check_attribute("classes_", self.encoding_.target.is_valid_state(n_blocks))
        check_attribute("classes_", not reduction.binary or sample.n_classes in (0, 2))
        n_columns = self.space_.dimension + reduction.n_side(sample) + 1
        check_attribute("weights_", is_finite_array(state.get("weights_"), n_blocks, n_columns))


def _is_valid_solution(solution: object) -> bool:
    return (
        isinstance(solution, Solution)
        and is_finite_array(solution.W, None, None)
        and solution.status in get_args(Status)
        and isinstance(solution.history, tuple | list | np.ndarray)
        and all(map(is_number, (solution.objective, solution.gap or 0, solution.n_iter)))
        and all(map(is_number, solution.history))
    )
