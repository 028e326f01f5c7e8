"""The interface between the tuner and its bag-level regressors, such as the Gaussian process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from milcore.linalg import FloatArray, IntArray, Matrix
from milcore.model_selection.inner_folds import HoldoutSets
from milcore.preprocessing.feature_transforms import FeatureTransform


@dataclass(frozen=True, eq=False)
class RegressionTask:
    """A weighted regression with one row per bag, and the design of its cross-validation.

    Attributes:
        targets: Shape (n_bags, n_scores). The residuals of the null model, so that a fit is one
            Newton step of the problem's loss.
        weights: Shape (n_bags, n_scores). 0 where a target is missing.
        groups: Shape (n_bags,). Group codes. Bags of one group are statistically dependent.
        holdout_sets: The sets of bags that are excluded together for the out-of-fold scores.
        canonical_order: Shape (n_bags,). The bag indices, in an order that does not depend on the
            input order.
    """

    targets: FloatArray
    weights: FloatArray
    groups: IntArray
    holdout_sets: Sequence[HoldoutSets]
    canonical_order: IntArray


class RegressionFit(Protocol):
    """A regression whose penalty is selected.

    Attributes:
        penalty: The regularization strength.
    """

    penalty: float

    def predict_out_of_fold(self) -> FloatArray:
        """Return the out-of-fold scores for the task's holdout sets; shape (n_bags, n_scores)."""

    def make_transform(self, input_name: str) -> FeatureTransform:
        """Return the model of all bags, as a map from the transform `input_name` to the scores.

        The tuner calls this only for the members of its ensemble.
        """


class BagRegressor(Protocol):
    """An estimator that can regress on given bag features, and cross-validate in closed form."""

    def fit_features(self, features: Matrix, task: RegressionTask) -> RegressionFit:
        """Fit `task` to the (n_bags, n_features) matrix `features`."""

    def estimate_negative_log_likelihood(self, features: Matrix, task: RegressionTask) -> float:
        """Return a fast approximation, which screens model families before `fit_features`."""
