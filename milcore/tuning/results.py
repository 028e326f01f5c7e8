"""The result of a tuned fit, and its conversion to `cv_results_` and `best_params_`."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np

from milcore.core import LabelKind
from milcore.estimators.base import Predictor
from milcore.tuning.candidates import Candidate


class CandidateParams(TypedDict):
    """An entry of `cv_results_["params"]`. `kinds` is the number of witness types."""

    view: str
    kernel: str
    width: float | None
    pooling: str | None
    C: float | None
    kinds: int
    direction: int


class CandidateRow(NamedTuple):
    """A row of `cv_results_`: a candidate, its out-of-fold metric, and its weight in the model."""

    candidate: Candidate
    test_score: float
    weight: float


@dataclass(frozen=True, eq=False)
class TuningResult:
    """A tuned model and the record of its search.

    Attributes:
        target: The label encoding of `model`, which the search may have changed.
        rows: All candidates: the top candidates and then the others, each best first.
        test_score: The reduction's `accuracy` of the model's out-of-fold predictions.
    """

    model: Predictor
    target: LabelKind
    rows: tuple[CandidateRow, ...]
    test_score: float
    summary: str

    @property
    def converged(self) -> bool:
        """Whether every candidate in the model converged."""
        return all(row.candidate.converged for row in self.rows if row.weight > 0)

    @property
    def best_params(self) -> CandidateParams:
        """The parameters of the best single candidate."""
        return _get_params(self.rows[0].candidate)

    def make_cv_results(self, is_log_loss: bool) -> dict[str, Any]:
        """Return `cv_results_`. If `is_log_loss`, the loss also appears as `log_loss`."""
        candidates = [row.candidate for row in self.rows]
        losses = np.array([candidate.loss for candidate in candidates])
        cv_results = {
            "params": [_get_params(candidate) for candidate in candidates],
            "n_folds": np.array([len(candidate.folds) for candidate in candidates]),
            "loss": losses,
            "mean_test_score": np.array([row.test_score for row in self.rows]),
            "rank_test_score": np.arange(len(candidates)) + 1,
            "weight": np.array([row.weight for row in self.rows]),
        }
        if is_log_loss:
            cv_results["log_loss"] = losses.copy()
        return cv_results


def _get_params(candidate: Candidate) -> CandidateParams:
    family = candidate.family
    params = candidate.params
    kernel = family.kernel_name
    if family.bag_statistic is not None and not family.is_estimator:
        kernel += f" on the bag's {family.bag_statistic.value}"
    return {
        "view": family.description,
        "kernel": kernel,
        "width": family.kernel_width,
        "pooling": None if params.pooling is None else params.pooling.name,
        "C": None if family.is_estimator else params.C,
        "kinds": candidate.member.witness_type_count,
        "direction": params.direction,
    }
