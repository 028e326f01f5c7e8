"""Decision thresholds that guarantee an expected sensitivity."""

import numpy as np

from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.utils import InputError, Option

# A group with more positive examples is a batch or a site, and counts as several patients.
_MAX_EXAMPLES_PER_PATIENT = 10


def compute_sensitivity_threshold(
    scores: FloatArray,
    is_positive: BoolArray,
    weights: FloatArray,
    groups: IntArray,
    sensitivity: float,
) -> float:
    """Return a threshold that a new positive example exceeds with probability >= `sensitivity`.

    A new positive patient is equally likely to take any rank among the n out-of-fold ones, so it
    falls below the k-th lowest with probability k / (n + 1). The examples of one patient together
    count as one.

    Args:
        scores: Out-of-fold scores, higher for the positive class; shape (n_samples,).
        is_positive: The true labels, shape (n_samples,).
        weights: The sample weights, shape (n_samples,).
        groups: The patient code of each example, shape (n_samples,).

    Raises:
        InputError: If there are too few positive patients to guarantee `sensitivity`.
    """
    positive_mask = is_positive & (weights > 0)
    positive_scores = scores[positive_mask]
    positive_groups = groups[positive_mask]
    group_sizes = np.bincount(positive_groups)[positive_groups]
    patient_fractions = 1 / np.minimum(group_sizes, _MAX_EXAMPLES_PER_PATIENT)
    n_patients = patient_fractions.sum()

    order = np.argsort(positive_scores)
    sorted_weights = (patient_fractions * weights[positive_mask])[order]
    # The number of patients that a threshold just below each positive score would miss.
    miss_counts = (np.cumsum(sorted_weights) - sorted_weights) * n_patients / sorted_weights.sum()
    valid_ranks = np.flatnonzero(miss_counts + 1 <= (1 - sensitivity) * (n_patients + 1) + 1e-9)
    if not len(valid_ranks):
        min_patient_count = int(np.ceil(sensitivity / (1 - sensitivity) - 1e-6))
        max_sensitivity = np.floor(100 * n_patients / (n_patients + 1)) / 100
        raise InputError(
            Option("sensitivity", sensitivity),
            f" needs {min_patient_count} positive patients to train on, and there are "
            f"{n_patients:.0f}; they can guarantee a sensitivity of {max_sensitivity:.2f} at most",
        )
    lowest_detected_score = positive_scores[order[valid_ranks[-1]]]
    # The midpoint to the next lower score changes no prediction here, and tolerates rounding.
    next_lower_score = scores[scores < lowest_detected_score].max(initial=lowest_detected_score - 1)
    return float((lowest_detected_score + next_lower_score) / 2)
