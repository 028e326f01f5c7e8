"""The convex conjugate of each loss, and the duality gap. The package docstring has the notation.

A group's `fraction` is t / c: the sum of its duals divided by its cost. It is at most 1 for every
loss but the squared hinge, and a group at that bound is saturated. The slack c - t behaves like the
dual of one more instance, whose score is phi*'(t / c).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from milcore.core import ConvexForm
from milcore.linalg import FloatArray, IntArray, offsets_of
from milcore_solvers._jit import jit_cached, jit_inline
from milcore_solvers.working_set import SUPPORTED_LOSSES

HINGE_CODE, SQUARED_HINGE_CODE, LOGISTIC_CODE, LINEAR_CODE = range(len(SUPPORTED_LOSSES))
# Beyond this log-odds, the logistic function is 0 or 1 to 13 digits.
MAX_LOG_ODDS = 30.0
# A group is saturated from this fraction on, which allows for rounding error.
SATURATED_FRACTION = 1 - 1e-12


class GroupLayout(NamedTuple):
    """Groups of instances, with the cost and the loss of each."""

    offsets: IntArray  # (n_groups + 1,)
    costs: FloatArray  # (n_groups,)
    loss_codes: NDArray[np.int8]  # (n_groups,)


def make_group_layout(form: ConvexForm) -> GroupLayout:
    """Concatenate the groups of all families."""
    sizes = [np.diff(family.offsets) for family in form.families]
    costs = [family.weights for family in form.families]
    loss_codes = [
        np.full(len(family.weights), SUPPORTED_LOSSES.index(family.loss), np.int8)
        for family in form.families
    ]
    return GroupLayout(
        offsets_of(np.concatenate(sizes)),
        np.concatenate(costs, dtype=np.float64),
        np.concatenate(loss_codes),
    )


def concatenate_margins(form: ConvexForm) -> FloatArray:
    """Return the margins of the instances of all families, with the shape (n_instances,)."""
    return np.concatenate(
        [np.full(family.instance_map.shape[0], family.margins, float) for family in form.families]
    )


@jit_inline
def compute_slack_score(loss_code: int, fraction: float) -> float:
    """Return phi*'(fraction): the score at which `fraction` is optimal for a group."""
    if loss_code == HINGE_CODE:
        return -1.0
    if loss_code == SQUARED_HINGE_CODE:
        return fraction / 2 - 1
    if loss_code == LINEAR_CODE:
        return -math.inf
    if 0 < fraction < 1:
        log_odds = math.log(fraction / (1 - fraction))
    else:
        log_odds = (fraction - 0.5) * math.inf
    if log_odds > MAX_LOG_ODDS:
        return MAX_LOG_ODDS
    return -MAX_LOG_ODDS if log_odds < -MAX_LOG_ODDS else log_odds


@jit_inline
def has_slack(loss_code: int, fraction: float) -> bool:
    """Return True if the sum of a group's duals can increase."""
    return fraction < SATURATED_FRACTION or loss_code == SQUARED_HINGE_CODE


@jit_inline
def compute_loss_and_conjugate(
    loss_code: int, score: float, fraction: float
) -> tuple[float, float]:
    """Return phi(score) and phi*(fraction)."""
    hinge = 1 + score if score > -1 else 0.0
    if loss_code == HINGE_CODE:
        return hinge, -fraction
    if loss_code == SQUARED_HINGE_CODE:
        return hinge * hinge, fraction * (fraction / 4 - 1)
    if loss_code == LINEAR_CODE:
        return score, 0.0
    loss = score + math.log1p(math.exp(-score)) if score > 0 else math.log1p(math.exp(score))
    if 0 < fraction < 1:
        return loss, fraction * math.log(fraction) + (1 - fraction) * math.log1p(-fraction)
    return loss, 0.0


@jit_inline
def solve_logistic_dual_sum(score: float, curvature: float, cost: float, dual_sum: float) -> float:
    """Return the t that solves score - curvature * (t - dual_sum) = logit(t / cost)."""
    # With s = logit(t / cost), the equation is s + scale * sigmoid(s) = target. By symmetry, solve
    # for a root s <= 0. The left side is convex there, so Newton's method converges from above.
    scale = curvature * cost
    target = score + curvature * dual_sum
    is_mirrored = target > scale / 2
    if is_mirrored:
        target = scale - target
    log_odds = target if target < 0 else 0.0
    for _ in range(60):
        sigmoid = 1 / (1 + math.exp(-log_odds))
        step = (log_odds + scale * sigmoid - target) / (1 + scale * sigmoid * (1 - sigmoid))
        log_odds -= step
        if step < 1e-8:
            break
    return cost / (1 + math.exp(log_odds if is_mirrored else -log_odds))


@jit_cached
def compute_risk_and_gap(
    layout: GroupLayout, scores: FloatArray, duals: FloatArray, group_stats: FloatArray
) -> tuple[float, float]:
    """Return the risk and the sum of the groups' duality gaps.

    Args:
        layout: The groups.
        scores: Shape (n_instances,).
        duals: Shape (n_instances,).
        group_stats: Output of the shape (3, n_groups). Row 0 is the maximum score. Row 1 is the
            minimum score on the support. Row 2 is the KKT violation: the highest score that dual
            mass could move to, minus row 1. It is negative for a group that is optimal.
    """
    offsets, costs, loss_codes = layout
    risk = 0.0
    gap = 0.0
    for group in range(len(costs)):
        group_scores = scores[offsets[group] : offsets[group + 1]]
        group_duals = duals[offsets[group] : offsets[group + 1]]
        support_min = math.inf
        support_max = -math.inf
        inactive_max = -math.inf
        dual_sum = 0.0
        weighted_score_sum = 0.0
        support_size = 0
        for j in range(len(group_scores)):
            score = group_scores[j]
            if group_duals[j] > 0:
                support_size += 1
                dual_sum += group_duals[j]
                weighted_score_sum += group_duals[j] * score
                support_min = score if score < support_min else support_min
                support_max = score if score > support_max else support_max
            else:
                inactive_max = score if score > inactive_max else inactive_max
        max_score = support_max if support_max > inactive_max else inactive_max
        fraction = dual_sum / costs[group]
        loss, conjugate = compute_loss_and_conjugate(loss_codes[group], max_score, fraction)
        risk += costs[group] * loss
        gap += costs[group] * (loss + conjugate) - weighted_score_sum

        slack_score = compute_slack_score(loss_codes[group], fraction)
        destination_score = max_score if support_size > 1 else inactive_max
        if has_slack(loss_codes[group], fraction):
            support_min = slack_score if slack_score < support_min else support_min
            destination_score = max_score
        if support_size > 0 and slack_score > destination_score:
            destination_score = slack_score
        group_stats[0, group] = max_score
        group_stats[1, group] = support_min
        group_stats[2, group] = destination_score - support_min
    return risk, gap
