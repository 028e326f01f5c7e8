"""`Learner`: the estimator for any registered or user-defined reduction."""

from dataclasses import dataclass, field
from typing import Any, Self

from numpy.typing import ArrayLike

from milcore.core import Loss, Pooling
from milcore.data import FeaturesLike
from milcore.estimators.parameters import ClassWeightLike, ProblemLike
from milcore.estimators.plain import PlainEstimator
from milcore.persistence import stored_as
from milcore.utils import warn


@stored_as("Learner")
@dataclass(eq=False, repr=False, kw_only=True)
class Learner(PlainEstimator):
    """An estimator for any reduction.

    The reduction declares whether X is bags or rows, and the target type of y. Its extras are
    keyword arguments of the methods.

    Args:
        problem: A name from `milcore.problems()`, a `Reduction` class, or an instance. An instance
            keeps its loss, pooling and options.
        problem_options: The constructor arguments of the reduction, such as `{"mu": 0.1}`.
        loss: As in `PlainEstimator`; None is the reduction's default.
        pooling: As in `MILClassifier`; None is the reduction's default.
        direction: As in `MILRegressor`.
        classes: All classes, in order.
        pos_label: As in `MILClassifier`.
        background: As in `MILClassifier`.
        class_weight: None, "balanced", or a dict from class to weight.
        n_init: The number of DCA initializations.

    Attributes:
        extras_: The names of the extras that were passed to `fit`.
    """

    problem: ProblemLike = field(default="mil", kw_only=False)
    problem_options: dict[str, Any] | None = None
    loss: str | Loss | None = None
    pooling: str | float | Pooling | None = None
    direction: str | None = None
    classes: ArrayLike | None = None
    pos_label: object = None
    background: object = None
    class_weight: ClassWeightLike = None
    n_init: int = 3

    def _get_problem(self) -> ProblemLike:
        if isinstance(self.problem, str):
            return str(vars(self).get("problem_", self.problem))
        return self.problem

    def _get_problem_options(self) -> dict[str, Any]:
        return super()._get_problem_options() | (self.problem_options or {})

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
        """Fit the model. The arguments are those of `PlainEstimator.fit`."""
        super().fit(X, y, sample_weight, groups=groups, store_summary=store_summary, **extras)
        self.extras_ = [name for name, values in extras.items() if values is not None]
        return self

    def score(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **extras: ArrayLike | None,
    ) -> float:
        """Return the reduction's default metric, for which higher is better."""
        score = super().score(X, y, sample_weight, **extras)
        missing_extras = [name for name in self.extras_ if extras.get(name) is None]
        if missing_extras:
            warn(
                f"the model was fitted with {missing_extras[0]}, but score got none; in a "
                "parameter search, forward it with sklearn.set_config(enable_metadata_routing=True)"
            )
        return score
