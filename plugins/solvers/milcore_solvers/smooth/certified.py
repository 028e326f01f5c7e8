"""L-BFGS on a convex form with smoothed hinge losses, with a lower bound at every step."""

from dataclasses import replace
from itertools import islice

import numpy as np

from milcore.core import HINGE, ConvexForm, Loss, Solution
from milcore.core.canonicalization import GroupFamily
from milcore.linalg import FloatArray
from milcore_solvers._gap_tracker import GapTracker
from milcore_solvers.smooth.descent import Iterate, iter_lbfgs_steps
from milcore_solvers.smooth.hessian import HessianEstimator, Preconditioner

# The rounding error of a sum is at most this fraction of the sum of its terms' magnitudes.
RELATIVE_ROUNDING_ERROR = 1e-14
# The penalty of the augmented Lagrangian. A lower one would undo much of a warm start.
WARM_START_PENALTY = 10.0
PENALTY_GROWTH_FACTOR = 3
MAX_PENALTY = 1e8


def minimize_with_gap(
    form: ConvexForm, tracker: GapTracker, multipliers: FloatArray | None
) -> Solution:
    """Minimize `form` from `tracker.W`.

    `multipliers` are the duals of a similar form's solution, with the shape (n_groups,). They are
    ignored if their length differs.
    """
    n_groups = sum(len(family.weights) for family in form.families)
    if multipliers is None or len(multipliers) != n_groups:
        multipliers = np.zeros(n_groups)
    smoothed = _SmoothedObjective(form, multipliers, tracker.settings.seed)
    W = tracker.W
    while True:
        for iterate in islice(iter_lbfgs_steps(smoothed, W, is_convex=True), 1, None):
            W = iterate.W
            objective, lower_bound, smoothing_gap = smoothed.compute_bounds(iterate)
            tracker.record_iteration(W, objective, lower_bound)
            if tracker.should_stop:
                return tracker.make_solution(smoothed.compute_multipliers())
            if iterate.gradient_squared_norm / 2 < smoothing_gap:
                break
        else:  # The line search has stalled.
            return tracker.make_solution()
        penalty = min(PENALTY_GROWTH_FACTOR * smoothed.penalty, MAX_PENALTY)
        smoothed.set_multipliers(smoothed.compute_multipliers(), penalty)


class _SmoothedObjective:
    """The augmented Lagrangian of a form. It stores the scores and risks at the last W."""

    def __init__(self, form: ConvexForm, multipliers: FloatArray, seed: int) -> None:
        self.original_form = form
        self.points = form.points
        self.set_multipliers(multipliers, WARM_START_PENALTY if multipliers.any() else 1.0)
        n_weights = form.shape[0] * form.shape[1]
        n_instances = sum(family.offsets[-1] for family in form.families)
        self.hessian_estimator = HessianEstimator(
            form.points, n_weights, len(multipliers), n_instances, seed
        )
        self.preconditioner_cost = self.hessian_estimator.cost

    def compute_risk(self, W: FloatArray) -> tuple[float, FloatArray]:
        families = self.smoothed_form.families
        self.W = W
        self.scores = [family.compute_scores(self.points, W) for family in families]
        results = [
            family.compute_risk(scores)
            for family, scores in zip(families, self.scores, strict=True)
        ]
        self.risks = [risk for risk, _ in results]
        self.slopes = [slopes for _, slopes in results]
        return sum(self.risks), self.smoothed_form.combine_instances(self.slopes)

    def make_preconditioner(self, W: FloatArray) -> Preconditioner:
        return self.hessian_estimator.make_preconditioner(self.smoothed_form, W)

    def set_multipliers(self, multipliers: FloatArray, penalty: float) -> None:
        """Smooth the hinge losses around `multipliers`, which have the shape (n_groups,)."""
        families = self.original_form.families
        family_ends = np.cumsum([len(family.weights) for family in families])
        pairs = zip(families, np.split(multipliers, family_ends), strict=False)
        smoothed_families = tuple(_smooth_hinge(*pair, penalty) for pair in pairs)
        self.penalty = penalty
        self.smoothed_form = replace(self.original_form, families=smoothed_families)

    def compute_multipliers(self) -> FloatArray:
        """Return minus the slope of each group's smoothed loss, with the shape (n_groups,)."""
        multipliers = [
            -family.loss.slope(_compute_group_margins(family, scores))
            for family, scores in zip(self.smoothed_form.families, self.scores, strict=True)
        ]
        return np.concatenate([[], *multipliers])

    def compute_bounds(self, iterate: Iterate) -> tuple[float, float, float]:
        """Return the unsmoothed objective, a lower bound, and the gap that smoothing causes.

        The lower bound is the minimum of 1/2 ||W||^2 plus an affine minorant of the risk.
        """
        if not np.array_equal(iterate.W, self.W):  # The last trial step was rejected.
            self.compute_risk(iterate.W)
        total_risk = 0.0
        smoothing_gap = 0.0
        linear_term = 0.0
        magnitude = 0.0
        for index, family in enumerate(self.original_form.families):
            smoothed_family = self.smoothed_form.families[index]
            scores = self.scores[index]
            risk = self.risks[index]
            if smoothed_family is not family:
                margins = _compute_group_margins(family, scores)
                risk = float(family.weights @ HINGE(margins))
                negative_minorants = smoothed_family.loss.slope(margins) * (1 - margins)
                smoothing_gap += risk + float(family.weights @ negative_minorants)
            products = self.slopes[index] * (scores - family.margins)
            total_risk += risk
            linear_term += products.sum()
            magnitude += abs(risk) + np.abs(products).sum()
        intercept = total_risk - smoothing_gap - linear_term - RELATIVE_ROUNDING_ERROR * magnitude
        lower_bound = intercept - iterate.risk_gradient_squared_norm / 2
        return iterate.weight_squared_norm / 2 + total_risk, lower_bound, smoothing_gap


def _smooth_hinge(
    family: GroupFamily, multipliers: FloatArray | float, penalty: float
) -> GroupFamily:
    """Replace the hinge by max_{0 <= t <= 1} t (1 - margin) - (t - multiplier)^2 / (2 penalty)."""
    if family.loss != HINGE:
        return family
    if family.pooling.p is not None:  # A positive multiplier would expose the norm's kink at zero.
        multipliers = 0.0

    def compute_duals(margins: FloatArray) -> FloatArray:
        return np.asarray(np.clip(multipliers + penalty * (1 - margins), 0, 1))

    def compute_value(margins: FloatArray) -> FloatArray:
        duals = compute_duals(margins)
        return np.asarray(duals * (1 - margins) - (duals - multipliers) ** 2 / (2 * penalty))

    def compute_slope(margins: FloatArray) -> FloatArray:
        return -compute_duals(margins)

    def compute_curvature(margins: FloatArray) -> FloatArray:
        return np.asarray(penalty * (np.abs(compute_duals(margins) - 0.5) < 0.5))

    loss = Loss("smoothed_hinge", compute_value, compute_slope, compute_curvature)
    return replace(family, loss=loss)


def _compute_group_margins(family: GroupFamily, scores: FloatArray) -> FloatArray:
    """Return the argument of each group's loss, with the shape (n_groups,)."""
    return -family.pooling(family.inner(-scores), family.offsets)
