"""`Top1Ranker`: sets of items, with one chosen item each."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from milcore.core import LOGISTIC, SOFTMAX, Loss, Pooling
from milcore.data import FeaturesLike
from milcore.estimators.encoding import Extras
from milcore.estimators.plain import PlainEstimator
from milcore.estimators.tags import available_if_probabilistic
from milcore.linalg import FloatArray, IntArray
from milcore.persistence import stored_as


@stored_as("Top1Ranker")
@dataclass(eq=False, repr=False, kw_only=True)
class Top1Ranker(PlainEstimator):
    """Learns a score under which the chosen item is the highest in its set.

    Sets have the same format as bags. There is no intercept, because it would cancel.

    Args:
        loss: "logistic" gives the conditional logit model. "hinge" is the ranking SVM of Suehiro
            and Takimoto, which is suitable for noise-free choices.
        pooling: The pooling over the items that were not chosen. None is "softmax" under the
            logistic loss, and "max" under any other.
        n_init: The number of DCA initializations, if some chosen items are not the best.
    """

    problems: ClassVar[tuple[str, ...]] = ("top1_feedback", "top1")

    loss: str | Loss | None = "logistic"
    pooling: str | float | Pooling | None = None
    n_init: int = 3

    # `ClassVar` removes these inherited fields from the constructor's parameters.
    fit_intercept: ClassVar[bool] = False  # type: ignore[misc]
    intercept_scaling: ClassVar[float] = 1.0  # type: ignore[misc]

    def _get_problem_options(self) -> dict[str, Any]:
        is_logit_model = self.pooling is None and self.loss in (LOGISTIC, LOGISTIC.name)
        return {"loss": self.loss, "pooling": SOFTMAX if is_logit_model else self.pooling}

    def _select_problem(self, y: ArrayLike, extras: Extras) -> str:
        feedback_problem, top1_problem = self.problems
        return top1_problem if extras["is_best"] is None else feedback_problem

    def fit(  # type: ignore[override]
        self,
        sets: FeaturesLike,
        winner: ArrayLike,
        is_best: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        store_summary: bool = True,
    ) -> Self:
        """Fit the model.

        Args:
            sets: One array of items per set.
            winner: The index of the chosen item within each set, shape (n_sets,).
            is_best: False where the chosen item is known not to be the best of its set.
            sample_weight: As in `Estimator.fit`, like `store_summary`.
        """
        return super().fit(
            sets, winner, sample_weight, store_summary=store_summary, is_best=is_best
        )

    def predict(self, sets: FeaturesLike) -> IntArray:  # type: ignore[override]
        """Return the index of each set's best item, shape (n_sets,). Ties go to the first."""
        return super().predict(sets)

    def decision_function(self, sets: FeaturesLike) -> list[FloatArray]:  # type: ignore[override]
        """Return the item scores, one array per set, as `instance_scores` does."""
        return self.instance_scores(sets)

    def instance_scores(  # type: ignore[override]
        self, sets: FeaturesLike, is_best: ArrayLike | None = None
    ) -> list[FloatArray]:
        """Return the item scores, one array per set. `is_best` is ignored."""
        return super().instance_scores(sets)

    def rank(self, sets: FeaturesLike) -> list[IntArray]:
        """Return the item indices in order of decreasing score, one array per set."""
        return [np.argsort(-scores, kind="stable") for scores in self.decision_function(sets)]

    @available_if_probabilistic
    def predict_proba(self, sets: FeaturesLike) -> list[FloatArray]:  # type: ignore[override]
        """Return the probability that each item is chosen, one array per set."""
        return list(super().predict_proba(sets))

    def score(  # type: ignore[override]
        self,
        sets: FeaturesLike,
        winner: ArrayLike,
        is_best: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the fraction of sets whose prediction agrees with `winner` and `is_best`."""
        # Score under the feedback problem, which accepts `is_best` even if `fit` had none.
        feedback_problem, _ = self.problems
        model = copy.copy(self)
        model.problem_ = feedback_problem
        return PlainEstimator.score(model, sets, winner, sample_weight, is_best=is_best)
