"""Cross-validation, external validation and model comparison.

`summary`, `write_report` and `write_prediction_report` are defined in `milcore.report`, and are
imported on first use.
"""

from milcore.core import Predictions
from milcore.evaluation import _report_access
from milcore.evaluation.calibrated import CalibratedClassifier
from milcore.evaluation.comparison import compare
from milcore.evaluation.instance_scores import iter_out_of_fold_instance_scores
from milcore.evaluation.results import Evaluation, ModelComparison
from milcore.evaluation.survival import validate_times
from milcore.evaluation.training_record import (
    OverlapWarning,
    TrainingRecord,
    compute_training_hashes,
    get_training_record,
    remember_training,
    update_training_record,
)
from milcore.evaluation.validation import cross_validate, validate
from milcore.inference import predict
from milcore.inspection import Slides, explain, write_geojson
from milcore.metrics import Interval

__getattr__ = _report_access.get_report_export

__all__ = [
    "CalibratedClassifier",
    "Evaluation",
    "Interval",
    "ModelComparison",
    "OverlapWarning",
    "Predictions",
    "Slides",
    "TrainingRecord",
    "compare",
    "compute_training_hashes",
    "cross_validate",
    "explain",
    "get_training_record",
    "iter_out_of_fold_instance_scores",
    "predict",
    "remember_training",
    "summary",
    "update_training_record",
    "validate",
    "validate_times",
    "write_geojson",
    "write_prediction_report",
    "write_report",
]
