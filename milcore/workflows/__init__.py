"""Fit, predict and evaluate from files, exactly as the CLI does."""

from importlib import import_module
from typing import TYPE_CHECKING

# Names are imported on first use, so that prediction does not import the training code.
_MODULE_BY_NAME = {
    "DataOptions": "options",
    "EvaluationOptions": "options",
    "EvaluationResult": "evaluation",
    "Frontend": "frontend",
    "InputSchema": "input_schema",
    "SavedModel": "saved_model",
    "TrainingMetadata": "training_metadata",
    "TrainingOptions": "options",
    "compare_files": "comparison",
    "evaluate_file": "evaluation",
    "explain_file": "explanation",
    "fit_file": "fitting",
    "load_model": "saved_model",
    "predict_file": "prediction",
    "summarize_model": "model_summary",
}

__all__ = list(_MODULE_BY_NAME)

if TYPE_CHECKING:
    from milcore.workflows.comparison import compare_files as compare_files
    from milcore.workflows.evaluation import EvaluationResult as EvaluationResult
    from milcore.workflows.evaluation import evaluate_file as evaluate_file
    from milcore.workflows.explanation import explain_file as explain_file
    from milcore.workflows.fitting import fit_file as fit_file
    from milcore.workflows.frontend import Frontend as Frontend
    from milcore.workflows.input_schema import InputSchema as InputSchema
    from milcore.workflows.model_summary import summarize_model as summarize_model
    from milcore.workflows.options import DataOptions as DataOptions
    from milcore.workflows.options import EvaluationOptions as EvaluationOptions
    from milcore.workflows.options import TrainingOptions as TrainingOptions
    from milcore.workflows.prediction import predict_file as predict_file
    from milcore.workflows.saved_model import SavedModel as SavedModel
    from milcore.workflows.saved_model import load_model as load_model
    from milcore.workflows.training_metadata import TrainingMetadata as TrainingMetadata


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
