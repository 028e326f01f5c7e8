"""Sentences on splits, thresholds and models, which the reports, the JSON and the CLI share."""

import numpy as np
from scipy.special import bdtrc

from milcore.core import Reduction
from milcore.estimators.out_of_distribution import FALSE_POSITIVE_RATE
from milcore.estimators.training_summary import NO_DETECTOR_MESSAGE, has_signed_instance_scores
from milcore.evaluation.split_plan import SplitPlan
from milcore.evaluation.survival import SurvivalResults
from milcore.inference import BagModel, ModelAdapter
from milcore.linalg import BoolArray
from milcore.report.formatting import format_params
from milcore.utils import join_words

# A count of out-of-distribution bags is alarming if its binomial p-value is at most this.
_OOD_SIGNIFICANCE_LEVEL = 0.01
# A detector's actual false positive rate varies, because its threshold was set on a sample.
_FALSE_POSITIVE_RATE_MARGIN = 1.5


def get_example_noun(model: BagModel) -> str:
    """Return "bag", "row" or "choice set"."""
    adapter = ModelAdapter(model)
    if not adapter.declared_label_kind.pooled:
        return "choice set"
    return "bag" if adapter.takes_bags else "row"


def describe_validation(plan: SplitPlan) -> str:
    """Describe the splits, for the methods section of a paper."""
    if plan.kind == "external":
        return "A frozen model was judged on this cohort, and nothing was fitted to it."
    if plan.kind == "drawn":
        method = f"{plan.fold_count}-fold cross-validation"
        if plan.site_mode == "held out":
            method += " that held out whole sites"
        if plan.repeats > 1:
            method += f", repeated {plan.repeats} times"
        sentences = [f"The model was judged by {method}."]
    elif plan.fold_count == 1:
        train, test = plan.splits[0]
        sentences = [
            f"The model was trained on {len(train):,} examples and judged on {len(test):,}, as "
            "given."
        ]
    else:
        sentences = [f"The model was trained and judged on each of {plan.fold_count} given splits."]
    if plan.group_names:
        sentences.append(f"No fold parted {join_words(plan.group_names, 'or')}.")
    return " ".join([*sentences, *plan.remarks])


def describe_intervals(plan: SplitPlan) -> str:
    """Describe the confidence intervals, as the end of a sentence that starts "Intervals are"."""
    if plan.site_mode == "held out":
        units = "sites"
    elif plan.groups.max() + 1 < len(plan.groups):
        units = "groups"
    else:
        units = "examples"
    text = f"95%, by a jackknife over {units}"
    if len(plan.splits) > 1:
        text += ", widened because the folds' models share their training examples"
    return f"{text}."


def describe_threshold(model: BagModel, per_fold: bool = False, verb: str = "is") -> str:
    """Describe the decision threshold of a binary classifier, and how it was set.

    Args:
        per_fold: Whether `model` represents the models of several folds.
        verb: "is" or "was".
    """
    probability, sensitivity = ModelAdapter(model).get_decision_threshold()
    if probability is None:
        return f"A positive {verb} called above a score of 0."
    rule = f"A positive {verb} called above a probability of {probability:.3g}"
    if sensitivity is None:
        return f"{rule}."
    goal = f"for a sensitivity of {sensitivity:g}"
    if per_fold:
        return f"Each fold's threshold was set on its training examples, {goal}."
    return f"{rule}, set in training {goal}."


def describe_members(model: BagModel) -> list[str]:
    """Describe each member of an ensemble by descending weight, or else the single estimator."""
    adapter = ModelAdapter(model)
    members = adapter.get_ensemble_members()
    if members is None:
        return [adapter.estimator_repr]
    return [f"{format_params(params)} (weight {weight:.2f})" for params, weight in members]


def describe_risk_cutoff(survival: SurvivalResults, is_external: bool) -> str:
    """Describe how patients were assigned to risk groups."""
    if np.isnan(survival.cutoff):
        return "The model holds no cut-off from training, so there are no risk groups."
    if is_external:
        text = f"Risk groups were cut at {survival.cutoff:.3g}, the median risk in training."
    else:
        text = "Risk groups were cut at the median risk of each model's training examples."
    if len(survival.curves) == 1:
        text += f" Every patient is {'above' if survival.high_risk_count else 'at or below'} it."
    return text


def describe_colors(reduction: Reduction, target_label: object) -> str:
    """Describe the colors of instance scores that refer to `target_label`, which may be None."""
    if has_signed_instance_scores(reduction):
        subject = "a witness" if target_label is None else target_label
        return f"red is evidence for {subject}, blue against"
    quantity = reduction.label_kind().formatter.score_description
    if target_label is not None:
        quantity = f"{quantity} of {target_label}"
    return f"red means a higher {quantity}, blue a lower one"


def describe_unfamiliar_bags(flags: BoolArray | None) -> tuple[str, bool]:
    """Return a sentence on the out-of-distribution bags, and whether their count is alarming."""
    if flags is None:
        return NO_DETECTOR_MESSAGE, False
    count = int(np.sum(flags))
    bag_count = len(flags)
    verb = "is" if count == 1 else "are"
    text = (
        f"{count:,} of {bag_count:,} bags ({count / bag_count:.0%}) {verb} unfamiliar: unlike "
        "those of training"
    )
    null_rate = _FALSE_POSITIVE_RATE_MARGIN * FALSE_POSITIVE_RATE
    if count == 0 or bdtrc(count - 1, bag_count, null_rate) > _OOD_SIGNIFICANCE_LEVEL:
        return f"{text}; about {FALSE_POSITIVE_RATE:.0%} would be so by chance", False
    hint = "check the tissue, the stain, the scanner and the encoder before trusting the model"
    return f"{text}, where {FALSE_POSITIVE_RATE:.0%} would be by chance; {hint}", True
