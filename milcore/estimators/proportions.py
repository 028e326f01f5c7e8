"""`ProportionClassifier`: learning from label proportions."""

from dataclasses import dataclass
from typing import ClassVar

from milcore.core import Loss
from milcore.estimators.plain import PlainEstimator
from milcore.persistence import stored_as


@stored_as("ProportionClassifier")
@dataclass(eq=False, repr=False, kw_only=True)
class ProportionClassifier(PlainEstimator):
    """Learns to classify instances from the proportion of positive instances in each bag.

    `instance_scores` returns the instances' log-odds, `predict` returns proportions, and `score`
    is R².

    Args:
        loss: The instance-level loss. The scores are log-odds only under "logistic".
        n_init: The number of initializations.
    """

    problems: ClassVar[tuple[str, ...]] = ("proportions",)

    loss: str | Loss | None = "logistic"
    n_init: int = 3
