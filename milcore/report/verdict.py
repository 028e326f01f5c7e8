"""The verdict: whether a model is better than chance, the baselines, or another model."""

from collections import defaultdict

import numpy as np

from milcore.evaluation.by_target import TargetResult
from milcore.evaluation.results import Evaluation, ModelComparison
from milcore.metrics import get_chance_level
from milcore.report.formatting import format_interval, format_metric_name, format_number
from milcore.utils import format_list, join_words

# Confounding by site, as the fraction of the distance from chance to a perfect score that the
# site baseline covers.
_STRONG_CONFOUNDING_FRACTION = 0.6
_MODERATE_CONFOUNDING_FRACTION = 0.3
# With this many held-out sites or fewer, the verdict warns that the interval is wide.
_SMALL_SITE_COUNT = 4
_SIGNIFICANCE_LEVEL = 0.05  # Corresponds to the 95% intervals.


def format_verdict(evaluation: Evaluation) -> str:
    """Compare the main metric with chance and each baseline, and state for which sites it holds."""
    if evaluation.main is None:
        name, values = next(iter(evaluation.by_fold.items()))
        score = format_number(float(np.nanmean(values)))
        return (
            f"The model's own {format_metric_name(name)} is {score}; these labels allow no "
            "interval and no baseline."
        )
    sentences = [_describe_performance(evaluation, evaluation.main)]
    if evaluation.by_target:
        sentences.append(_describe_targets(evaluation))
    if evaluation.design.site_mode in ("known", "held out"):
        sentences.append(_describe_sites(evaluation))
    return " ".join(sentences)


def format_target_verdict(result: TargetResult, chance_level: float | None) -> str:
    """State how one of several targets compares with chance and with each baseline."""
    if chance_level is None or np.isnan(result.p):
        return "impossible to judge"
    if not (result.p < _SIGNIFICANCE_LEVEL and result.value.value > chance_level):
        return "no better than chance"
    weaker = ["chance"]
    stronger = []
    tied = []
    for baseline in result.baselines.values():
        if not baseline.p < _SIGNIFICANCE_LEVEL:
            tied.append(baseline.title)
        elif baseline.gain.value > 0:
            weaker.append(baseline.title)
        else:
            stronger.append(baseline.title)
    return _join_comparisons(weaker, stronger, tied)


def format_comparison_verdict(comparison: ModelComparison) -> str:
    """State whether the interval of the difference in the main metric excludes 0."""
    name, difference = next(iter(comparison.difference.items()))
    result = f"the difference in {format_metric_name(name)} is {format_interval(difference)}"
    first_name, second_name = comparison.names
    if difference.low > 0:
        return f"{first_name} is better than {second_name}: {result}."
    if difference.high < 0:
        return f"{second_name} is better than {first_name}: {result}."
    return f"These examples do not show that either is better: {result}."


def _describe_performance(evaluation: Evaluation, main: str) -> str:
    interval = evaluation.pooled[main]
    result = f"{format_metric_name(main)} {format_interval(interval)}"
    if np.isnan(interval.low):
        return f"There are too few examples or groups to judge the model by: {result}."

    chance_level = evaluation.chance_level
    # Beating a baseline means nothing unless the model also beats chance.
    beats_chance = chance_level is None or interval.low > chance_level
    weaker = []
    stronger = []
    tied = [] if beats_chance else ["chance"]
    for baseline in evaluation.comparable_baselines:
        label = f"{baseline.title} ({format_number(baseline.value.value)})"
        if baseline.gain.high < 0:
            stronger.append(label)
        elif beats_chance and baseline.gain.low > 0:
            weaker.append(label)
        else:
            tied.append(label)
    if beats_chance and chance_level is not None and not weaker:
        weaker.append("chance")

    comparisons = _join_comparisons(weaker, stronger, tied)
    if not comparisons:
        return f"The model has {result}."
    opening = "As far as this cohort can show, the" if tied else "The"
    return f"{opening} model is {comparisons}: it has {result}."


def _join_comparisons(weaker: list[str], stronger: list[str], tied: list[str]) -> str:
    """Return a predicate such as "better than A, but no better than B"."""
    shortcomings = []
    if stronger:
        shortcomings.append(f"worse than {join_words(stronger)}")
    if tied:
        shortcomings.append(f"no better than {join_words(tied, 'or')}")
    clauses = []
    if weaker:
        clauses.append(f"better than {join_words(weaker)}")
    if shortcomings:
        clauses.append(", and ".join(shortcomings))
    return ", but ".join(clauses)


def _describe_targets(evaluation: Evaluation) -> str:
    targets_by_verdict = defaultdict(list)
    for target, result in evaluation.by_target.items():
        targets_by_verdict[format_target_verdict(result, evaluation.chance_level)].append(target)
    clauses = [
        f"for {format_list(targets)} it is {verdict}"
        for verdict, targets in targets_by_verdict.items()
    ]
    return (
        f"That is a mean over {len(evaluation.by_target)} targets. With p-values adjusted for "
        f"their number, {'; '.join(clauses)}."
    )


def _describe_sites(evaluation: Evaluation) -> str:
    scope = "is for known hospitals or sites, and may not hold in a new one"
    if evaluation.design.site_mode == "held out":
        scope = "is for sites that the model had not seen"
        site_count = evaluation.cohort["sites"]
        if site_count <= _SMALL_SITE_COUNT:
            scope += f", and with only {site_count} of them its interval is wide"

    metric_name = next(iter(evaluation.pooled))
    site_score = evaluation.site_alone
    chance_level = get_chance_level(metric_name)
    if site_score is None or chance_level is None:
        return f"The figure {scope}."
    if site_score > chance_level + _STRONG_CONFOUNDING_FRACTION * (1 - chance_level):
        verb = "gives away"
    elif site_score > chance_level + _MODERATE_CONFOUNDING_FRACTION * (1 - chance_level):
        verb = "tells much of"
    else:
        return f"The figure {scope}."
    label_kind = evaluation.held_out.kind
    target = "class" if label_kind.is_nominal and not label_kind.is_multioutput else "outcome"
    result = f"{format_metric_name(metric_name)} {format_number(site_score)}"
    return f"The site alone {verb} the {target} ({result}); the figure {scope}."
