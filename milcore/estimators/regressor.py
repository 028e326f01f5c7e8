"""`MILRegressor`: bags with continuous targets."""

from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin

from milcore.core import Loss, Pooling
from milcore.estimators.encoding import Extras
from milcore.estimators.plain import PlainEstimator
from milcore.persistence import stored_as
from milcore.targets.validation import has_multiple_outputs


@stored_as("MILRegressor")
@dataclass(eq=False, repr=False, kw_only=True)
class MILRegressor(PlainEstimator, RegressorMixin, BaseEstimator):
    """Predicts a bag's continuous target by pooling instance predictions. `score` is R².

    y is standardized for the fit, so C does not depend on its unit. Predictions,
    `instance_scores` and `coef_` are in the unit of y. For several outputs, y has the shape
    (n_bags, n_outputs), with NaN for missing values.

    Args:
        loss: "squared", or "absolute", which is the epsilon-insensitive loss of `SVR`.
        epsilon: Errors up to this size, in the unit of y, have no loss.
        pooling: As in `MILClassifier`; None is the problem's default.
        direction: Whether the "highest" or the "lowest" instance scores determine a bag's target.
            None infers it from the data, and `direction_` is the result.
        n_init: The number of initializations.
        shared: Whether several outputs share weights according to their correlation.
    """

    problems: ClassVar[tuple[str, ...]] = ("regression", "multi_regression")

    loss: str | Loss | None = "squared"
    epsilon: float = 0.0
    pooling: str | float | Pooling | None = None
    direction: str | None = None
    n_init: int = 3
    shared: bool = True

    def _select_problem(self, y: ArrayLike, extras: Extras) -> str:
        single_output_problem, multioutput_problem = self.problems
        return multioutput_problem if has_multiple_outputs(y) else single_output_problem

    def _get_problem_options(self) -> dict[str, Any]:
        return super()._get_problem_options() | {"epsilon": self.epsilon}
