"""Instance-level explanations, their color scales, and their export as GeoJSON."""

from milcore.inspection.color_scale import ColorScale
from milcore.inspection.explanations import (
    ExplanationBatch,
    explain,
    format_positive_classes,
    iter_explanations,
)
from milcore.inspection.geojson import write_geojson
from milcore.inspection.score_layers import (
    ScoreLayer,
    get_highest_scoring_layer,
    has_additive_odds,
    iter_score_layers,
)
from milcore.inspection.slides import Slide, Slides

__all__ = [
    "ColorScale",
    "ExplanationBatch",
    "ScoreLayer",
    "Slide",
    "Slides",
    "explain",
    "format_positive_classes",
    "get_highest_scoring_layer",
    "has_additive_odds",
    "iter_explanations",
    "iter_score_layers",
    "write_geojson",
]
