"""`MILSurvival`: bags with right-censored times to an event."""

from dataclasses import dataclass
from typing import ClassVar

from milcore.core import Loss, Pooling
from milcore.estimators.plain import PlainEstimator
from milcore.persistence import stored_as


@stored_as("MILSurvival")
@dataclass(eq=False, repr=False, kw_only=True)
class MILSurvival(PlainEstimator):
    """A discrete-time hazard model of bags. `predict` is the risk, and `score` the concordance.

    y is a structured array (event, time) as in scikit-survival, or two columns in that order.

    Args:
        loss: "logistic", which gives survival curves, "hinge" or "squared_hinge".
        pooling: As in `MILClassifier`; None is the problem's default.
        direction: As in `MILRegressor`.
        n_intervals: The number of time intervals, which have about equal numbers of events. None
            is the square root of the number of events, up to 12.
        n_init: The number of initializations.

    Attributes:
        times_: The end of each interval.
    """

    problems: ClassVar[tuple[str, ...]] = ("survival",)

    loss: str | Loss | None = "logistic"
    pooling: str | float | Pooling | None = None
    direction: str | None = None
    n_intervals: int | None = None
    n_init: int = 3
