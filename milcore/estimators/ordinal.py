"""`MILOrdinalClassifier`: bags with ordered classes."""

from dataclasses import dataclass
from typing import ClassVar

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin

from milcore.core import Loss, Pooling
from milcore.estimators.parameters import ClassWeightLike
from milcore.estimators.plain import PlainEstimator
from milcore.persistence import stored_as


@stored_as("MILOrdinalClassifier")
@dataclass(eq=False, repr=False, kw_only=True)
class MILOrdinalClassifier(PlainEstimator, ClassifierMixin, BaseEstimator):
    """Predicts a bag's ordinal class from one score, with a threshold between adjacent classes.

    Args:
        classes: The classes, lowest first. Not needed if y is numeric or an ordered Categorical.
        loss: "logistic", which gives probabilities, "hinge" or "squared_hinge".
        pooling: As in `MILClassifier`; None is the problem's default.
        direction: As in `MILRegressor`.
        class_weight: None, "balanced", or a dict from class to weight.
        n_init: The number of initializations.
    """

    problems: ClassVar[tuple[str, ...]] = ("ordinal",)

    loss: str | Loss | None = "logistic"
    classes: ArrayLike | None = None
    pooling: str | float | Pooling | None = None
    direction: str | None = None
    class_weight: ClassWeightLike = None
    n_init: int = 3
