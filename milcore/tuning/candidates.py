"""The immutable records of the search: what to fit, the fitted models, and their losses."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from milcore.core import LogMeanExp, Pooling
from milcore.linalg import FloatArray
from milcore.model_selection.inner_folds import InnerFolds
from milcore.preprocessing.feature_map_cache import FeatureMap
from milcore.tuning.ensemble import EnsembleMember


class BagStatistic(Enum):
    """What a bag-level model uses of a bag. The values appear in `cv_results_` and `summary_`."""

    MEAN = "mean"
    EXTREMES = "extremes"
    MEAN_AND_EXTREMES = "profile"
    DISTRIBUTION = "distribution"
    INSTANCES = "instances"  # An estimator from `candidates=` receives the entire bag.


@dataclass(frozen=True, eq=False)
class ModelFamily:
    """The models on one feature map with one kernel. They differ only in hyperparameters.

    Attributes:
        description: Describes the features in `cv_results_` and `summary_`.
        kernel_name: The kernel that the model uses or the feature map approximates; for display
            only.
        kernel_width: The kernel's gamma times the total variance of its input. None for a linear
            kernel.
        bag_statistic: None for an instance-level family, whose models pool instance scores.
    """

    feature_map: FeatureMap
    description: str
    kernel_name: str = "linear"
    kernel_width: float | None = None
    bag_statistic: BagStatistic | None = None

    @property
    def is_bag_level(self) -> bool:
        """Whether the features have one row per bag."""
        return self.bag_statistic is not None

    @property
    def is_estimator(self) -> bool:
        """Whether the model is an estimator from `candidates=`, which `description` names."""
        return self.bag_statistic is BagStatistic.INSTANCES

    @property
    def is_linear(self) -> bool:
        """Whether the kernel is linear."""
        return self.kernel_width is None

    @property
    def has_instance_kernel(self) -> bool:
        """Whether prediction evaluates a nonlinear kernel on every instance."""
        return not self.is_linear and self.bag_statistic in (None, BagStatistic.DISTRIBUTION)


class Hyperparameters(NamedTuple):
    """The hyperparameters of one model in a family.

    Attributes:
        pooling: None in a bag-level family.
        direction: 1 if a bag's highest instance scores determine its label, and -1 if its lowest
            do.
    """

    C: float
    pooling: Pooling | None = None
    direction: int = 1

    @property
    def sharpness(self) -> float:
        """The sharpness of a log-mean-exp pooling; 1 for any other pooling."""
        return self.pooling.sharpness if isinstance(self.pooling, LogMeanExp) else 1.0

    @property
    def stored_pooling(self) -> str | float | Pooling | None:
        """The pooling as `EnsembleMember` stores it: by its key, if it is registered."""
        if self.pooling is not None and self.pooling.is_registered:
            return self.pooling.key
        return self.pooling


class CandidateSpec(NamedTuple):
    """The result of stage 1: a model to fit in every fold.

    Attributes:
        initial_weights: Broadcasts to shape (n_folds, n_scores, n_features).
        sample_weight_factors: Broadcasts to shape (n_bags, n_folds).
    """

    params: Hyperparameters
    initial_weights: FloatArray | float = 0.0
    sample_weight_factors: FloatArray | float = 1.0


@dataclass(frozen=True, eq=False)
class OutOfFoldFit:
    """A model that was fitted in every fold, before its scores are calibrated.

    Attributes:
        scores: Shape (n_bags, n_scores). The out-of-fold scores of `member`, multiplied by
            `params.direction`.
    """

    family: ModelFamily
    params: Hyperparameters
    member: EnsembleMember
    scores: FloatArray
    converged: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    """The result of stage 2: a model that was fitted in every fold, and its out-of-fold losses.

    Attributes:
        losses: Shape (n_bags,). Multiplied by the sample weights.
    """

    family: ModelFamily
    params: Hyperparameters
    member: EnsembleMember
    converged: bool
    folds: InnerFolds
    losses: FloatArray

    @property
    def loss(self) -> float:
        """The mean out-of-fold loss."""
        return float(self.losses.mean())

    def compute_z_score(self, reference: "Candidate") -> float:
        """Return the paired z-score of the loss. It is positive if `reference` is better."""
        return self.folds.compute_z_score(self.losses - reference.losses)


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledCandidate(Candidate):
    """A candidate whose losses are those of its calibrated bag scores.

    Attributes:
        scores: Shape (n_bags, n_scores). As in `OutOfFoldFit`.
        slopes: Shape (n_scores,).
        auxiliary_weights: Shape (n_auxiliary,). With `slopes`, the calibration of `scores`.
    """

    scores: FloatArray
    slopes: FloatArray
    auxiliary_weights: FloatArray

    def to_fit(self) -> OutOfFoldFit:
        """Return the candidate without its calibration."""
        return OutOfFoldFit(self.family, self.params, self.member, self.scores, self.converged)


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralCandidate(Candidate):
    """A candidate whose losses are the reduction's `original_loss`.

    Attributes:
        test_score: The reduction's `accuracy`, averaged over the test folds.
    """

    test_score: float
