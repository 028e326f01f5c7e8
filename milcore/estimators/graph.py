"""`GraphMILClassifier`: semi-supervised classification of linked bags."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from milcore.core import Pooling, Sample
from milcore.estimators.parameters import ClassWeightLike
from milcore.estimators.plain import PlainEstimator
from milcore.persistence import stored_as
from milcore.utils import Option, warn


@stored_as("GraphMILClassifier")
@dataclass(eq=False, repr=False, kw_only=True)
class GraphMILClassifier(PlainEstimator, ClassifierMixin, BaseEstimator):
    """MIL with a penalty on the score difference between linked bags.

    `fit` takes `Bags` with edges. NaN or None in y marks an unlabeled bag, which contributes only
    through its edges, and which `score` ignores. Prediction does not use edges.

    Args:
        mu: The weight of each edge penalty, as C is the weight of each label's loss.
        pooling: "max" or "mean".
        pos_label: As in `MILClassifier`, like `background`, `class_weight` and `n_init`.

    Attributes:
        edge_agreement_: The fraction of edges between labeled bags that connect equal classes;
            NaN if there is no such edge.
        chance_agreement_: The expected fraction if the endpoints of those edges were paired at
            random.
    """

    problems: ClassVar[tuple[str, ...]] = ("graph_mil",)

    mu: float = 0.1
    pooling: str | float | Pooling = "max"
    pos_label: object = None
    background: object = None
    class_weight: ClassWeightLike = None
    n_init: int = 3

    def _get_problem_options(self) -> dict[str, Any]:
        return super()._get_problem_options() | {"mu": self.mu}

    def _record_diagnostics(self, sample: Sample) -> None:
        endpoint_classes = sample.y[sample.edges]
        endpoint_classes = endpoint_classes[(endpoint_classes >= 0).all(axis=1)]
        self.edge_agreement_ = np.nan
        self.chance_agreement_ = np.nan
        if not len(endpoint_classes):
            return
        self.edge_agreement_ = float(np.mean(endpoint_classes[:, 0] == endpoint_classes[:, 1]))
        class_frequencies = np.bincount(endpoint_classes.ravel()) / endpoint_classes.size
        self.chance_agreement_ = float(np.sum(class_frequencies**2))
        # A chance agreement of 1 means that all endpoints have one class, which is no evidence.
        if self.mu > 0 and self.edge_agreement_ <= self.chance_agreement_ < 1:
            warn(
                f"{self.edge_agreement_:.0%} of the {len(endpoint_classes)} edges between labeled "
                "bags connect equal classes, which is no better than chance "
                f"({self.chance_agreement_:.0%}); the edges may lower accuracy, so compare with ",
                Option("mu", 0),
            )
