"""Fit and apply a model to a set of examples, in batches that fit in memory.

`inspection`, `evaluation` and `report` access a model only through this package.
"""

from milcore.estimators.fitting import has_fit_parameter
from milcore.inference.examples import ExampleSet
from milcore.inference.model_adapter import (
    BagModel,
    DecisionThreshold,
    EnsembleMember,
    FixedParameters,
    ModelAdapter,
    get_label_kind,
    make_labeled_predictions,
)
from milcore.inference.prediction import (
    BAG_SCORE_COLUMN,
    concatenate_predictions,
    get_calibration_scores,
    get_survival_column_name,
    has_instance_scores,
    iter_model_batches,
    log_odds_to_probabilities,
    predict,
    predict_examples,
    predict_survival_columns,
    predict_survival_probabilities,
    predict_with_unfamiliar_distances,
    predict_with_unfamiliar_flags,
)

__all__ = [
    "BAG_SCORE_COLUMN",
    "BagModel",
    "DecisionThreshold",
    "EnsembleMember",
    "ExampleSet",
    "FixedParameters",
    "ModelAdapter",
    "concatenate_predictions",
    "get_calibration_scores",
    "get_label_kind",
    "get_survival_column_name",
    "has_fit_parameter",
    "has_instance_scores",
    "iter_model_batches",
    "log_odds_to_probabilities",
    "make_labeled_predictions",
    "predict",
    "predict_examples",
    "predict_survival_columns",
    "predict_survival_probabilities",
    "predict_with_unfamiliar_distances",
    "predict_with_unfamiliar_flags",
]
