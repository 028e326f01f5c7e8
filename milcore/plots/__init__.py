"""matplotlib figures of models, predictions and results, which the reports and the CLI also use.

A function that takes `ax` draws on it, or on new pyplot axes, and returns the axes.
"""

from milcore.inspection import ColorScale
from milcore.plots.diagnostics import bound, bound_by_k, bound_by_n, fit_figure, gap, objective
from milcore.plots.figures import save
from milcore.plots.heat_maps import colorbar, heat_map
from milcore.plots.performance import (
    calibration,
    confusion,
    decision_curve,
    estimates,
    kaplan_meier,
    precision_recall,
    predicted_against_true,
    roc,
)
from milcore.plots.scores import image_bags, instance_scores, slide_scores, sorted_scores

__all__ = [
    "ColorScale",
    "bound",
    "bound_by_k",
    "bound_by_n",
    "calibration",
    "colorbar",
    "confusion",
    "decision_curve",
    "estimates",
    "fit_figure",
    "gap",
    "heat_map",
    "image_bags",
    "instance_scores",
    "kaplan_meier",
    "objective",
    "precision_recall",
    "predicted_against_true",
    "roc",
    "save",
    "slide_scores",
    "sorted_scores",
]
