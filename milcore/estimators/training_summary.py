"""Statistics of the training bags that a model stores for use on other cohorts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from milcore.core import Reduction
from milcore.data import Bags
from milcore.estimators.out_of_distribution import (
    MIN_BAG_COUNT,
    OutOfDistributionDetector,
    subsample_evenly,
)
from milcore.estimators.training_data import TrainingData
from milcore.linalg import FloatArray, IntArray, offsets_of
from milcore.model_selection import compute_fingerprint_hashes
from milcore.persistence import stored_as
from milcore.persistence.validation import is_finite_array
from milcore.targets.validation import validate_targets

NO_DETECTOR_MESSAGE = (
    "this model cannot tell which bags are unfamiliar: like the files of earlier versions, it "
    f"holds no summary of its training bags; fit it again, on {MIN_BAG_COUNT} or more different "
    "bags"
)
# A sample of this many bags, and instances per bag, is enough to set a color scale.
_SCORE_SAMPLE_BAG_COUNT = 32
_SCORE_SAMPLE_BAG_SIZE = 32
# Larger groups are hospitals or batches, whose bags are not near-duplicates of each other.
_MAX_MEAN_PATIENT_GROUP_SIZE = 8


@stored_as("TrainingSummary")
@dataclass(frozen=True, eq=False)
class TrainingSummary:
    """Aggregate statistics of the training bags.

    Attributes:
        ood_detector: The out-of-distribution detector; None if there were too few bags.
        score_statistics: The median and the standard deviation of the instance scores, shape
            (2, n_outputs). None if the scores are signed, so that 0 is the reference value.
    """

    ood_detector: OutOfDistributionDetector | None
    score_statistics: FloatArray | None

    def is_valid_state(self, n_features: int) -> bool:
        """Return True if the fields loaded from a model file are valid for `n_features`."""
        detector = self.ood_detector
        if detector is not None and not (
            isinstance(detector, OutOfDistributionDetector) and detector.is_valid_state(n_features)
        ):
            return False
        statistics = self.score_statistics
        if statistics is None:
            return True
        return is_finite_array(statistics, 2, None) and bool(np.all(statistics[1] > 0))


def get_ood_detector(model: BaseEstimator) -> OutOfDistributionDetector | None:
    """Return the out-of-distribution detector of a fitted model, or None if it has none."""
    summary: TrainingSummary | None = getattr(model, "training_summary_", None)
    return None if summary is None else summary.ood_detector


def summarize_training_data(
    training: TrainingData, groups: ArrayLike | None, model: BaseEstimator
) -> TrainingSummary:
    """Summarize the training bags that have a positive weight.

    Args:
        groups: The group of each bag. Of a small group, such as a patient's slides, only the first
            bag is used.
        model: The fitted model, which computes the instance scores.
    """
    bag_indices = _select_independent_bags(training, groups)
    offsets = training.bags.offsets
    detector = OutOfDistributionDetector.from_bags(training.points, offsets, bag_indices)
    if has_signed_instance_scores(training.reduction):
        return TrainingSummary(detector, None)
    scores = _sample_instance_scores(training, bag_indices, model)
    return TrainingSummary(detector, compute_score_statistics(scores))


def make_fingerprint_record(bags: Bags) -> dict[str, NDArray[np.generic]]:
    """Return the `training_` entry by which external validation detects training bags."""
    return {"rows": compute_fingerprint_hashes(bags)}


def make_risk_cutoff_record(training: TrainingData, model: BaseEstimator) -> dict[str, float]:
    """Return the `training_` entry that splits any cohort into risk groups: the median risk.

    The result is empty unless the target is a time to an event.
    """
    if not training.target.is_time_to_event:
        return {}
    risks = model.decision_function(training.bags, **training.extras)
    return {"risk_cutoff": float(np.median(risks[training.raw_targets.weights > 0]))}


def has_signed_instance_scores(reduction: Reduction) -> bool:
    """Return True if a positive score is evidence for a class, and a negative one against it."""
    return reduction.label_kind().has_signed_scores


def compute_score_statistics(scores: FloatArray) -> FloatArray:
    """Return the median and standard deviation of each column, shape (2, n_outputs).

    A constant column has the standard deviation 1.
    """
    columns = np.asarray(scores, dtype=float).reshape(len(scores), -1)
    std = columns.std(axis=0)
    return np.array([np.median(columns, axis=0), np.where(std > 0, std, 1.0)])


def _select_independent_bags(training: TrainingData, groups: ArrayLike | None) -> IntArray:
    bag_indices = np.flatnonzero(training.raw_targets.weights > 0)
    if groups is None:
        return bag_indices
    n_bags = len(training.bags)
    groups = validate_targets(groups, n_bags, "bag", "groups")
    group_names = groups.astype(str).reshape(n_bags, -1)[bag_indices]
    first_indices = np.sort(bag_indices[np.unique(group_names, axis=0, return_index=True)[1]])
    if len(first_indices) >= len(bag_indices) / _MAX_MEAN_PATIENT_GROUP_SIZE:
        return first_indices
    return bag_indices


def _sample_instance_scores(
    training: TrainingData, bag_indices: IntArray, model: BaseEstimator
) -> FloatArray:
    """Return the scores of evenly spaced instances from evenly spaced bags in `bag_indices`."""
    offsets = training.bags.offsets
    bag_indices = subsample_evenly(bag_indices, _SCORE_SAMPLE_BAG_COUNT)
    bag_rows = [
        subsample_evenly(np.arange(offsets[index], offsets[index + 1]), _SCORE_SAMPLE_BAG_SIZE)
        for index in bag_indices
    ]
    bags = Bags(
        training.points.get_rows(np.concatenate(bag_rows)),
        offsets_of([len(rows) for rows in bag_rows]),
        feature_names=training.bags.feature_names,
    )
    extras = {
        name: np.asarray(values)[bag_indices]
        for name, values in training.extras.items()
        if values is not None
    }
    return np.concatenate(model.instance_scores(bags, **extras))
