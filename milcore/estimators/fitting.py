"""Fit any estimator of bags: route the arguments of `fit`, and convert `y` to one format."""

import inspect
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object

from milcore.core import Target
from milcore.data import align_to_ids, as_bags, as_label_array, encode_targets
from milcore.data.targets import get_ordered_categories
from milcore.estimators.base import Estimator
from milcore.estimators.composition import (
    MetaEstimatorMixin,
    get_final_estimator,
    get_inner_estimator,
    get_nested_attribute,
    iter_nested_estimators,
    resolve_target_type,
    skip_sklearn_containers,
)
from milcore.model_selection import DEFAULT_FOLD_COUNT
from milcore.targets.survival import make_survival_labels
from milcore.utils import InputError

# Passed only to an estimator that takes them. Any other argument of `fit` is never dropped.
_OPTIONAL_FIT_PARAMETERS = ("groups", "site", "store_summary")


def has_fit_parameter(model: BaseEstimator, name: str) -> bool:
    """Return True if an argument `name` of `fit` is used by `model` or an estimator inside it."""
    if isinstance(model, BaseSearchCV) and name in ("groups", "store_summary"):
        # The splitter takes `groups`. A search may swap in an estimator without a summary.
        return name == "groups"
    if name in inspect.signature(model.fit).parameters:
        return True
    inner_estimator = get_inner_estimator(model)
    return inner_estimator is not None and has_fit_parameter(inner_estimator, name)


def check_fit_arguments(
    model: BaseEstimator, target_type: str | None, fit_params: Mapping[str, object]
) -> None:
    """Raise `InputError` if `model` does not support the target type or an argument of `fit`."""
    estimator = get_final_estimator(model)
    if isinstance(estimator, Estimator):  # It validates its own arguments.
        return
    estimator_name = type(estimator).__name__
    supported_types = list(map(str, getattr(estimator, "target_types", [target_type])))
    if target_type not in supported_types:
        raise InputError(
            f"{estimator_name} supports the target types {supported_types}, but y has the type "
            f"{target_type!r}; use another estimator"
        )
    parameters = inspect.signature(estimator.fit).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in fit_params:
        # A name such as "scaler__sample_weight" addresses a step of a pipeline.
        if name not in (*parameters, *_OPTIONAL_FIT_PARAMETERS) and "__" not in name:
            raise InputError(
                f"{estimator_name}.fit has no parameter {name!r}; add it to fit, or omit {name}"
            )


def standardize_targets(y: Any, target_type: str) -> Any:
    """Return `y` as labels, floats, an ordered Categorical or (event, time) records.

    Missing labels are kept.
    """
    labels = as_label_array(y)
    if target_type == Target.SURVIVAL:
        targets = encode_targets(y, target_type)
        return make_survival_labels(np.asarray(targets.event), targets.values)
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim != 1 or labels.dtype.names:
        encode_targets(labels, target_type)  # Raises the error for this shape.
    is_labeled = ~pd.isna(labels)
    if target_type == Target.NUMBER:
        values = np.full(len(labels), np.nan)
        values[is_labeled] = encode_targets(labels[is_labeled], target_type).values
        return values
    if target_type == Target.CLASS:
        return labels
    categories = get_ordered_categories(y)
    if categories is None:
        categories = encode_targets(labels[is_labeled], target_type).classes
    return pd.Categorical(labels, categories, ordered=True)


def fit_estimator(
    model: BaseEstimator, X: Any, y: Any, fit_params: Mapping[str, Any]
) -> BaseEstimator:
    """Fit `model` in place, and return it.

    Args:
        fit_params: Arguments for the `fit` of the final estimator. `groups`, `site` and
            `store_summary` are omitted if it does not take them.
    """
    params = {
        name: value
        for name, value in fit_params.items()
        if name not in _OPTIONAL_FIT_PARAMETERS or has_fit_parameter(model, name)
    }
    is_milcore_model = isinstance(model, Estimator | MetaEstimatorMixin)
    if is_milcore_model:
        model.fit(X, y, **params)
        return model

    target_type = resolve_target_type(model, X, y)
    check_fit_arguments(model, target_type, params)
    if target_type is not None:
        X = as_bags(X)
        y = standardize_targets(align_to_ids(y, X.ids, "y"), target_type)
        X, y, params = _drop_unlabeled_bags(X, y, params)
    searches = [item for item in iter_nested_estimators(model) if isinstance(item, BaseSearchCV)]
    if "groups" not in params and any(map(_splitter_takes_groups, searches)):
        params["groups"] = np.arange(len(y))  # Each example is independent of the others.
    # Without metadata routing, a search keeps `groups` for its splitter, and does not pass
    # `relation` to `score`.
    uses_routing = isinstance(model, BaseSearchCV) and (
        "relation" in params
        or (
            "groups" in params
            and get_inner_estimator(model.estimator) is None
            and has_fit_parameter(model.estimator, "groups")
        )
    )
    with config_context(enable_metadata_routing=uses_routing):
        if uses_routing:
            params = _request_fit_params(model, params)
        else:
            params = _prefix_fit_params(model, params)
        model.fit(X, y, **params)
    if target_type is not None:
        record_target(model, target_type, y)
    return model


def record_target(model: BaseEstimator, target_type: str, y: Any) -> None:
    """Store on a fitted estimator the target properties that only `y` determines.

    This sets `target_type_`, and `target_classes_`, which has grades from lowest to highest.
    """
    if resolve_target_type(model) != target_type:
        model.target_type_ = str(target_type)
    if get_nested_attribute(model, "target_classes_") is not None:
        return
    fitted_classes = get_nested_attribute(model, "classes_")
    if target_type == Target.GRADE:
        grades = get_ordered_categories(y)
        if grades is None or np.array_equal(grades, fitted_classes):
            return
        if fitted_classes is None or np.isin(fitted_classes, grades).all():
            model.target_classes_ = grades
    elif target_type == Target.CLASS and fitted_classes is None:
        model.target_classes_ = np.unique(y[~pd.isna(y)])


def _drop_unlabeled_bags(X: Any, y: Any, params: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    if getattr(y.dtype, "names", None) or not pd.isna(y).any():
        return X, y, params
    indices = np.flatnonzero(~pd.isna(y))
    labeled_params = {
        name: _safe_indexing(value, indices) if np.ndim(value) else value
        for name, value in params.items()
    }
    return X[indices], y[indices], labeled_params


def _prefix_fit_params(model: BaseEstimator, params: Mapping[str, Any]) -> dict[str, Any]:
    """Name `params` so that pipelines and searches forward them to their final estimator."""
    if isinstance(model, Pipeline):
        step_name, last_step = model.steps[-1]
        addressed = {name: value for name, value in params.items() if "__" in name}
        others = {name: value for name, value in params.items() if "__" not in name}
        forwarded = _prefix_fit_params(last_step, others)
        return addressed | {f"{step_name}__{name}": value for name, value in forwarded.items()}
    if not isinstance(model, BaseSearchCV):
        return dict(params)
    inner_params = dict(params)
    groups = inner_params.get("groups")
    if not has_fit_parameter(model.estimator, "groups"):
        inner_params.pop("groups", None)
    forwarded = _prefix_fit_params(model.estimator, inner_params)
    forwarded.pop("groups", None)
    if groups is not None and _use_grouped_folds(model, groups):
        forwarded["groups"] = groups
    return forwarded


def _request_fit_params(search: BaseSearchCV, params: Mapping[str, Any]) -> dict[str, Any]:
    """Request `params` for the estimator of `search`, through metadata routing."""
    if "groups" in params:
        _use_grouped_folds(search, params["groups"])
    # The alias keeps the weights from the scorer, which raises unless it has requested them.
    aliases = {name: "fit_weight" if name == "sample_weight" else name for name in params}
    parameters = inspect.signature(search.estimator.fit).parameters
    requests = {name: aliases[name] for name in parameters & params.keys()}
    if requests:
        search.estimator.set_fit_request(**requests)
    return {aliases[name]: value for name, value in params.items()}


def _use_grouped_folds(search: BaseSearchCV, groups: Any) -> bool:
    """Replace a fold count by a grouped splitter. Return whether the splitter takes `groups`."""
    if search.cv is None or isinstance(search.cv, Integral):
        is_stratified = is_classifier(skip_sklearn_containers(search))
        splitter_class = StratifiedGroupKFold if is_stratified else GroupKFold
        fold_count = min(int(search.cv or DEFAULT_FOLD_COUNT), len(pd.unique(np.asarray(groups))))
        search.set_params(cv=splitter_class(fold_count))
    return _splitter_takes_groups(search)


def _splitter_takes_groups(search: BaseSearchCV) -> bool:
    return bool(get_routing_for_object(search.cv).consumes("split", ["groups"]))
