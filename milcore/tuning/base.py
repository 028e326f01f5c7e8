"""The base class of the tuned estimators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from milcore.core import (
    LOGISTIC,
    LabelKind,
    Pooling,
    Reduction,
    Settings,
    Solver,
    get_solver,
    get_solver_by_role,
)
from milcore.data import FeaturesLike
from milcore.estimators.base import Estimator, Predictor
from milcore.estimators.parameters import make_reduction
from milcore.estimators.training_data import TrainingData
from milcore.linalg import FloatArray, IntArray
from milcore.model_selection import encode_groups
from milcore.model_selection.inner_folds import Splitter
from milcore.targets.validation import validate_targets
from milcore.tuning import format1_model  # noqa: F401  (registers a stored class of format 1)
from milcore.tuning.config import SearchConfig
from milcore.tuning.estimator_candidates import resolve_candidates
from milcore.tuning.inputs import TuningInputs
from milcore.tuning.pipeline import run_tuning
from milcore.tuning.size_balancing import balance_bag_sizes
from milcore.utils import InputError, Option, warn


@dataclass(eq=False, repr=False, kw_only=True)
class Tuner(Estimator):
    """A bag estimator that selects its feature map, pooling, kernel and C by cross-validation.

    Args:
        cv: The number of inner folds, or a scikit-learn splitter that holds out every bag.
        pooling: If None, the pooling is searched. Otherwise the model is one instance-level model
            with this pooling.
        solver: A name from `milcore.solvers()`, or a `Solver`. None selects the default solver.
        solver_options: The constructor arguments of a solver that is passed by name.
        tol: The relative decrease of the objective, over a few iterations, at which a fit stops.
        max_iter: The iteration limit of each fit. None selects the tuner's default.
        n_init: The number of initializations of the best candidate. All but the first are random.
        candidates: Further estimators of bags, or their names for `get_estimator`. Each is scored
            on the inner folds, and is weighted in the ensemble like the tuner's own candidates.

    Attributes:
        summary_: One sentence that describes and interprets the selected model.
        best_params_: The feature map (`view`), `kernel`, `width`, `pooling` and `C` of the best
            single candidate.
        best_score_: The model's out-of-fold `score`. It is slightly optimistic, since the same
            folds selected the model.
        cv_results_: For each candidate: `params`, `n_folds`, the out-of-fold `loss` (also as
            `log_loss`, if it is one), `mean_test_score`, `rank_test_score` and `weight`.
    """

    _allows_log_transform = True
    _search_config: ClassVar[SearchConfig] = SearchConfig()

    cv: int | Splitter = 5
    pooling: str | float | Pooling | None = None
    solver: str | Solver | None = None
    solver_options: dict[str, Any] | None = None
    tol: float = 0.01
    max_iter: int | None = None
    n_init: int = 1
    candidates: Sequence[str | BaseEstimator] | None = None

    def fit(  # type: ignore[override]
        self,
        X: FeaturesLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        site: ArrayLike | None = None,
        store_summary: bool = True,
        **extras: ArrayLike | None,
    ) -> Self:
        """Fit the model to the bags `X`.

        Args:
            groups: Array-like of shape (n_bags,). Bags of one group, such as a patient's slides,
                stay in one inner fold.
            site: Array-like of shape (n_bags,). Each bag's hospital, scanner or batch. The model is
                then selected for an unseen site.
            store_summary: Whether to compute `training_summary_`.
        """
        reduction = self.reduction()
        if not reduction.takes_bags:
            raise InputError(
                f"tuning is for bags, but the problem {reduction.name!r} takes flat rows; "
                "use GridSearchCV"
            )
        return self._fit(
            X, y, sample_weight, extras, store_summary=store_summary, groups=groups, site=site
        )

    @property
    def covariate_coef_(self) -> dict[str, FloatArray]:
        """The (n_scores,) weights of each numeric covariate, per original unit, and category."""
        self._check_fitted()
        _, sample, h = self.transform_sample(*self._make_dummy_bag(self.n_features_in_))
        weights = self.encoding_.target.decoder.decode_weights(h)
        return self.encoding_.unscale_covariate_weights(weights[:, sample.points.shape[1] :])

    @property
    def instance_pooling(self) -> Pooling | None:
        """The prescribed pooling; None if the pooling is searched."""
        pooling = self.reduction().pooling
        return None if self._allows_pooling(pooling) else pooling

    def _get_predictor(self) -> Predictor:
        return self.model_

    def _get_problem_options(self) -> dict[str, Any]:
        return {} if self.pooling is None else {"pooling": self.pooling}

    def _allows_pooling(self, pooling: Pooling) -> bool:
        """Return True if the user prescribed no pooling, and the reduction accepts `pooling`."""
        problem = self._get_problem()
        options = self._get_problem_options()
        if isinstance(problem, Reduction) or options.get("pooling") is not None:
            return False
        try:
            options = options | {"loss": self.reduction().loss, "pooling": pooling}
            reduction = make_reduction(problem, **options)
        except (ValueError, TypeError):
            return False
        return reduction.pooling == pooling

    def _train(
        self, training: TrainingData, groups: object = None, site: object = None, **_: object
    ) -> LabelKind:
        bag_count = len(training.bags)
        inputs = TuningInputs(
            training=training,
            cv=self.cv,
            groups=_encode_bag_groups(groups, bag_count, "groups"),
            sites=_encode_bag_groups(site, bag_count, "site"),
            solver=self._get_solver(),
            settings=Settings(
                self.tol, self.max_iter, self.n_init, training.seed, report=training.report
            ),
            allows_pooling=self._allows_pooling,
            config=self._search_config,
            estimators=resolve_candidates(self.candidates, training.target),
        )
        inputs, size_remark = balance_bag_sizes(inputs)
        result = run_tuning(inputs)
        if self.max_iter is not None and not result.converged:
            warn(
                "a fit stopped at ",
                Option("max_iter", self.max_iter),
                " before it converged; increase that limit",
                category=ConvergenceWarning,
            )
        self.model_: Predictor = result.model
        self.summary_ = result.summary + size_remark
        self.best_score_ = result.test_score
        self.best_params_ = result.best_params
        self.cv_results_ = result.make_cv_results(is_log_loss=training.reduction.loss == LOGISTIC)
        return result.target

    def _get_solver(self) -> Solver:
        options = self.solver_options or {}
        if self.solver is None:
            return get_solver_by_role("default", **options)
        return get_solver(self.solver, **options)


def _encode_bag_groups(values: object, bag_count: int, parameter_name: str) -> IntArray | None:
    if values is None:
        return None
    return encode_groups(validate_targets(values, bag_count, "bag", parameter_name), bag_count)
