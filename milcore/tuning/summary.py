"""The sentence in a tuned estimator's `summary_`."""

from collections import defaultdict

from milcore.tuning.candidates import BagStatistic, Candidate, PooledCandidate
from milcore.tuning.selection import EnsembleSelection

NO_SIGNAL_TEXT = (
    "Nothing in the instances predicts clearly better than chance, so they count for little."
)


def describe_ensemble(selection: EnsembleSelection) -> str:
    """Describe the mechanism that has the most weight, and its highest-weighted candidate."""
    weights = selection.weights
    by_mechanism: dict[str, list[PooledCandidate]] = defaultdict(list)
    for candidate in weights:
        by_mechanism[_describe_mechanism(candidate, selection)].append(candidate)
    mechanism = max(
        by_mechanism, key=lambda key: sum(weights[candidate] for candidate in by_mechanism[key])
    )
    best = max(by_mechanism[mechanism], key=lambda candidate: weights[candidate])
    text = f"{mechanism}: {_describe_candidate(best)}"
    other_count = len(weights) - 1
    if other_count > 0:
        text += f", averaged with {other_count} other model{'s' if other_count > 1 else ''}"
    return f"{text}."


def describe_fixed_pooling(candidate: Candidate) -> str:
    """Describe the single candidate that was selected for a prescribed pooling."""
    return f"The pooling was fixed, and the held-out loss chose {_describe_candidate(candidate)}."


def describe_refit(candidate: Candidate) -> str:
    """Describe the candidate that was selected for a general loss."""
    return f"The problem's own loss chose {_describe_candidate(candidate)}."


def _describe_mechanism(candidate: Candidate, selection: EnsembleSelection) -> str:
    """Describe what determines a label. Instances are named only if they outperform the mean."""
    if candidate.family.is_estimator:
        return "Additional candidates have the most weight"
    statistic = candidate.family.bag_statistic
    is_average = statistic in (BagStatistic.MEAN, BagStatistic.DISTRIBUTION)
    if is_average or not selection.outperforms_bag_means:
        return "The share decides, that is, what the bag as a whole is made of"
    if candidate.member.witness_type_count > 1:
        return "Two kinds of instance decide together"
    if statistic is not None:
        return "The extreme values in a bag decide"
    if selection.search.direction > 0:
        return "A few instances decide"
    return "A few instances decide, by lowering the prediction"


def _describe_candidate(candidate: Candidate) -> str:
    """Return a phrase such as "a linear score of whitened components, pooled by max"."""
    family = candidate.family
    if family.is_estimator:
        return f"the estimator {family.description}"
    linearity = "linear" if family.is_linear else "non-linear"
    if family.bag_statistic is not None:
        statistic = family.bag_statistic.value
        return f"a {linearity} model of each bag's {statistic} of {family.description}"
    pooling = candidate.params.pooling
    assert pooling is not None  # Every instance-level candidate has one.
    return f"a {linearity} score of {family.description}, pooled by {pooling.name}"
