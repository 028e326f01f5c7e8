"""Access to the estimator inside pipelines, searches and wrappers, and to its target type.

An estimator is *native* if it learns through a reduction, which then declares its target type.
For any other estimator of bags, the target type follows from its attributes, its tags and `y`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from milcore.core import Reduction, Target, get_problem
from milcore.data import Bags, as_label_array, infer_target_type
from milcore.data.targets import check_target_type
from milcore.estimators.base import Estimator
from milcore.estimators.mil import MILClassifier
from milcore.estimators.ordinal import MILOrdinalClassifier
from milcore.estimators.regressor import MILRegressor
from milcore.estimators.survival import MILSurvival
from milcore.utils import InputError

# The problem that describes each target type of an estimator that is not native. It is not solved.
_PROBLEM_NAMES: dict[str, str] = {
    Target.CLASS: MILClassifier.problems[0],
    Target.NUMBER: MILRegressor.problems[0],
    Target.GRADE: MILOrdinalClassifier.problems[0],
    Target.SURVIVAL: MILSurvival.problems[0],
}
_CLASS_SCORE_METHODS = ("decision_function", "predict_proba")


class MetaEstimatorMixin:
    """Marks milcore's wrappers, which hold `estimator` and its fitted clone `estimator_`."""

    estimator: BaseEstimator
    estimator_: BaseEstimator


def get_inner_estimator(model: BaseEstimator) -> BaseEstimator | None:
    """Return the estimator directly inside `model`, fitted if possible, or None."""
    if isinstance(model, MetaEstimatorMixin):
        return vars(model).get("estimator_", model.estimator)
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if isinstance(model, BaseSearchCV):
        return getattr(model, "best_estimator_", model.estimator)
    return None


def iter_nested_estimators(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield `model`, and then each estimator inside it, down to the one that predicts."""
    while model is not None:
        yield model
        model = get_inner_estimator(model)


def get_final_estimator(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator that predicts, inside any wrappers, pipelines and searches."""
    return list(iter_nested_estimators(model))[-1]


def get_nested_attribute(model: BaseEstimator, name: str, default: object = None) -> Any:
    """Return the attribute `name` of the outermost nested estimator that has it."""
    for estimator in iter_nested_estimators(model):
        if hasattr(estimator, name):
            return getattr(estimator, name)
    return default


def skip_sklearn_containers(model: BaseEstimator) -> BaseEstimator:
    """Return the outermost nested estimator that is neither a pipeline nor a search."""
    while isinstance(model, Pipeline | BaseSearchCV):
        model = get_inner_estimator(model)
    return model


def apply_pipeline_steps(model: BaseEstimator, X: Any) -> tuple[BaseEstimator, Any]:
    """Return `skip_sklearn_containers(model)`, and `X` as that estimator receives it."""
    while isinstance(model, Pipeline | BaseSearchCV):
        if isinstance(model, Pipeline):
            for _, step in model.steps[:-1]:
                if hasattr(step, "transform"):  # Excludes None and "passthrough".
                    X = step.transform(X)
        model = get_inner_estimator(model)
    return model, X


def call_nested_method(
    model: BaseEstimator, name: str, X: Any, *args: object, **kwargs: Any
) -> Any:
    """Call a method such as `instance_scores`, which pipelines and searches do not forward."""
    estimator, X = apply_pipeline_steps(model, X)
    return getattr(estimator, name)(X, *args, **kwargs)


def check_estimator_interface(model: object, parameter_name: str = "model") -> None:
    """Raise `InputError` unless `model` is an instance of a scikit-learn predictor."""
    if isinstance(model, type):
        raise InputError(
            f"{parameter_name} is the class {model.__name__}; pass an instance, {model.__name__}()"
        )
    for estimator in iter_nested_estimators(model):
        if isinstance(estimator, BaseSearchCV) and not estimator.refit:
            raise InputError(f"{parameter_name} is a search with refit=False; set refit=True")
    estimator = get_final_estimator(model)
    for method_name in ("fit", "predict", "get_params", "__sklearn_tags__"):
        if not hasattr(estimator, method_name):
            raise InputError(
                f"{parameter_name} has the type {type(estimator).__name__}, which lacks the method "
                f"{method_name}; pass a subclass of sklearn.base.BaseEstimator with fit and predict"
            )


def resolve_target_type(model: BaseEstimator, X: object = None, y: object = None) -> str | None:
    """Return "class", "number", "grade" or "survival", or None if a reduction describes `model`."""
    estimator = get_final_estimator(model)
    if isinstance(estimator, Estimator):
        # A pipeline's steps may convert each bag to a row, for a classifier of rows.
        has_steps = any(isinstance(nested, Pipeline) for nested in iter_nested_estimators(model))
        if not has_steps:
            return None
        reduction = estimator.reduction()
        takes_rows = not (reduction.takes_bags or reduction.extras)
        if takes_rows and _contains_bags(X) and reduction.label_kind().is_single_label:
            return Target.CLASS
        recorded_type: str | None = vars(model).get("target_type_")
        return recorded_type

    target_type = get_nested_attribute(model, "target_type_")
    if target_type is None:
        target_type = getattr(estimator, "target_type", None)
    if target_type is None:
        target_type = _infer_from_tags_and_targets(estimator, y)
    check_target_type(target_type)
    return str(target_type)


def get_reduction(model: BaseEstimator, target_type: str | None = None) -> Reduction:
    """Return the reduction of a native estimator, or else the problem of its target type."""
    target_type = target_type or resolve_target_type(model)
    if target_type is not None:
        return get_problem(_PROBLEM_NAMES[target_type])
    reduction: Reduction = get_final_estimator(model).reduction()
    return reduction


def _contains_bags(X: object) -> bool:
    if isinstance(X, list | tuple):
        return len(X) > 0 and np.ndim(X[0]) == 2
    return isinstance(X, Bags) or getattr(X, "ndim", None) == 3


def _infer_from_tags_and_targets(estimator: BaseEstimator, y: Any) -> str:
    estimator_type = get_tags(estimator).estimator_type
    if y is not None:
        target_type = infer_target_type(y, estimator_type)
        has_class_scores = any(hasattr(type(estimator), name) for name in _CLASS_SCORE_METHODS)
        if target_type == Target.CLASS and estimator_type is None and not has_class_scores:
            return Target.NUMBER if as_label_array(y).dtype.kind in "fiu" else Target.CLASS
        return target_type
    if estimator_type == "classifier" or hasattr(estimator, "classes_"):
        return Target.CLASS
    if hasattr(estimator, "predict_survival_function"):
        return Target.SURVIVAL
    if estimator_type is None and any(hasattr(estimator, name) for name in _CLASS_SCORE_METHODS):
        return Target.CLASS
    return Target.NUMBER
