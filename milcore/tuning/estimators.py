"""The tuned estimators: one class for each target type, and one for any reduction."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from milcore.core import LOGISTIC, LOGMEANEXP, Loss, Reduction
from milcore.data import FeaturesLike
from milcore.estimators.encoding import Extras
from milcore.estimators.mil import MILClassifier, select_classification_problem
from milcore.estimators.ordinal import MILOrdinalClassifier
from milcore.estimators.parameters import ClassWeightLike, ProblemLike, make_reduction
from milcore.estimators.regressor import MILRegressor
from milcore.estimators.survival import MILSurvival
from milcore.linalg import FloatArray
from milcore.persistence import stored_as
from milcore.targets.validation import has_multiple_outputs
from milcore.tuning.base import Tuner
from milcore.utils import InputError


@stored_as("MILClassifierCV")
@dataclass(eq=False, repr=False, kw_only=True)
class MILClassifierCV(Tuner, ClassifierMixin, BaseEstimator):
    """A bag classifier that tunes its hyperparameters. Its scores are calibrated log-odds.

    Args:
        pos_label: The positive class, to which thresholds, metrics and instance scores refer. The
            default is the customary one (1, true, yes, mutated; not normal, control or wild type),
            or else the greater. For several outputs: one value, a dict by column, or a list.
        background: The class without witnesses. By default it is inferred from the data.
        class_weight: None, "balanced", or a dict from class to weight. For several outputs, it
            applies to each. The probabilities are those of the reweighted classes.

    Attributes:
        pos_label_: The class that `instance_scores` refer to; None unless there
            are two classes.
        pos_label_inferred_: Whether `pos_label_` is arbitrary, because nothing determined it.
        witness_label_: Which of two classes has the witnesses. It need not be `pos_label_`.
        background_: The background class, or None.
    """

    problems: ClassVar[tuple[str, ...]] = MILClassifier.problems

    pos_label: object = None
    background: object = None
    class_weight: ClassWeightLike = None

    def _select_problem(self, y: ArrayLike, extras: Extras) -> str:
        return select_classification_problem(y, self.pos_label, self.class_weight)

    def reduction(self) -> Reduction:
        pooling = LOGMEANEXP if self.pooling is None else self.pooling
        return make_reduction(self._get_problem(), loss=LOGISTIC, pooling=pooling)

    def predict_proba(self, X: FeaturesLike, **extras: ArrayLike | None) -> FloatArray:
        """Return the calibrated probability of each class or label."""
        return self._compute_probabilities(X, extras)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = True
        return tags


@stored_as("MILRegressorCV")
@dataclass(eq=False, repr=False, kw_only=True)
class MILRegressorCV(Tuner, RegressorMixin, BaseEstimator):
    """A bag regressor with the squared loss that tunes its hyperparameters."""

    problems: ClassVar[tuple[str, ...]] = MILRegressor.problems

    def _select_problem(self, y: ArrayLike, extras: Extras) -> str:
        single_output_problem, multioutput_problem = self.problems
        return multioutput_problem if has_multiple_outputs(y) else single_output_problem


@stored_as("MILOrdinalClassifierCV")
@dataclass(eq=False, repr=False, kw_only=True)
class MILOrdinalClassifierCV(Tuner, ClassifierMixin, BaseEstimator):
    """An ordinal bag classifier with calibrated probabilities that tunes its hyperparameters.

    Args:
        classes: The classes, lowest first. Not needed for numbers or an ordered Categorical.
        class_weight: None, "balanced", or a dict from class to weight.
    """

    problems: ClassVar[tuple[str, ...]] = MILOrdinalClassifier.problems

    classes: ArrayLike | None = None
    class_weight: ClassWeightLike = None


@stored_as("MILSurvivalCV")
@dataclass(eq=False, repr=False, kw_only=True)
class MILSurvivalCV(Tuner):
    """A discrete hazard model of bags that tunes its hyperparameters. `predict` returns the risk.

    Args:
        n_intervals: As in `MILSurvival`.

    Attributes:
        times_: The end time of each interval.
    """

    problems: ClassVar[tuple[str, ...]] = MILSurvival.problems

    n_intervals: int | None = None


@stored_as("LearnerCV")
@dataclass(eq=False, repr=False, kw_only=True)
class LearnerCV(Tuner):
    """A tuned estimator for any reduction with bags. Pass its extra arrays as keyword arguments.

    Args:
        problem: A name from `milcore.problems()`, a `Reduction` class, or an instance.
        problem_options: Keyword arguments for the reduction's constructor.
        loss: None selects the logistic loss if the reduction has a likelihood, and otherwise the
            reduction's default loss.
        classes: All classes; for an ordinal target, lowest first.
        pos_label: As in `MILClassifierCV`.
        background: As in `MILClassifierCV`.
        class_weight: None, "balanced", or a dict from class to weight.
    """

    problem: ProblemLike = field(default=MILClassifier.problems[0], kw_only=False)
    problem_options: dict[str, Any] | None = None
    loss: str | Loss | None = None
    classes: ArrayLike | None = None
    pos_label: object = None
    background: object = None
    class_weight: ClassWeightLike = None

    def _get_problem(self) -> ProblemLike:
        if isinstance(self.problem, str):
            return getattr(self, "problem_", self.problem)
        return self.problem

    def _get_problem_options(self) -> dict[str, Any]:
        options = self.problem_options or {}
        if self.pooling is not None and options.get("pooling") is not None:
            raise InputError(
                f"pooling={self.pooling!r} conflicts with "
                f"problem_options['pooling']={options['pooling']!r}; pass only one of them"
            )
        return options | super()._get_problem_options()

    def reduction(self) -> Reduction:
        problem = self._get_problem()
        options = self._get_problem_options()
        reduction = make_reduction(problem, **{"loss": self.loss, **options})
        if self.loss is not None or reduction is problem or reduction.likelihood_pooling is None:
            return reduction
        return make_reduction(
            problem, **{"loss": LOGISTIC, "pooling": reduction.likelihood_pooling, **options}
        )


def make_tuned_estimator(problem: str, **options: Any) -> Tuner:
    """Return the estimator for `problem`; a `LearnerCV` if it has none or `options` are set."""
    for estimator_class in (MILClassifierCV, MILRegressorCV, MILOrdinalClassifierCV, MILSurvivalCV):
        if problem in estimator_class.problems and not options:
            return estimator_class()
    return LearnerCV(problem, problem_options=options or None)
