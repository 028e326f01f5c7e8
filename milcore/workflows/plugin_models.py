"""Build the estimator that the option `estimator` names, and check that it can be saved."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from milcore.core import Target, get_estimator, get_estimator_class
from milcore.data import Bags, as_bags, select_rows
from milcore.data.targets import BAG_TARGET_TYPES
from milcore.estimators.composition import get_reduction, resolve_target_type
from milcore.estimators.fitting import check_fit_arguments, fit_estimator
from milcore.estimators.mil import MILClassifier
from milcore.linalg import offsets_of
from milcore.persistence.serialization import Encoder
from milcore.utils import InputError, Option
from milcore.workflows.labeled_data import LabeledData
from milcore.workflows.options import ParameterOption, TrainingOptions

# The size of the trial fit: enough bags for five stratified inner folds, and few instances.
_TRIAL_BAGS_PER_STRATUM = 10
_TRIAL_INSTANCES_PER_BAG = 16


def check_estimator_options(options: TrainingOptions, params: Mapping[str, Any]) -> None:
    """Raise an error for an unknown estimator, or an option that it does not take."""
    if options.estimator is None:
        return
    option = Option("estimator", options.estimator)
    valid_names = get_estimator_class(options.estimator)._get_param_names()
    for name in ("tune", "edges"):
        value = getattr(options, name)
        if value is not None:
            unused_option = Option(name, False if value is False else None)
            raise InputError(unused_option, " does not apply to ", option, "; remove one")
    if "target_type" in params:
        raise InputError(
            ParameterOption("target_type"), " follows from the label columns; remove it"
        )
    # The seed also applies to the folds.
    unknown_names = params.keys() - {*valid_names, "random_state"}
    if unknown_names:
        settable_names = [name for name in valid_names if name != "target_type"]
        raise InputError(
            ParameterOption(min(unknown_names)),
            " does not apply to ",
            option,
            f"; its parameters are: {', '.join(settable_names) or 'none'}",
        )


def make_plugin_estimator(
    data: LabeledData, y: Any, options: TrainingOptions, params: Mapping[str, Any]
) -> BaseEstimator:
    """Return the unfitted `options.estimator`, after checking that it supports `data` and `y`."""
    assert options.estimator is not None
    option = Option("estimator", options.estimator)
    estimator = get_estimator(options.estimator)
    problem = data.problem
    is_multiclass = problem.name in MILClassifier.problems and y.ndim == 1
    target_type = str(Target.CLASS if is_multiclass else problem.target)
    is_supported = is_multiclass or (
        target_type in BAG_TARGET_TYPES
        and get_reduction(estimator, target_type).name == problem.name
    )
    if not is_supported or data.extras.keys() - {"sample_weight"}:
        raise InputError(
            option,
            " requires bags with one class, number, grade or survival time each, but the data "
            f"has the problem {problem.name!r}; remove ",
            Option("estimator"),
        )
    if as_bags(data.X).covariates is not None and not getattr(estimator, "takes_covariates", False):
        raise InputError(option, " does not use covariates; remove ", Option("covariate"))

    defaults = estimator.get_params(deep=False)
    values = {name: value for name, value in params.items() if name in defaults}
    if "target_type" in defaults:
        values["target_type"] = target_type
    if "random_state" in defaults and defaults["random_state"] is None:
        values.setdefault("random_state", 0)
    estimator.set_params(**values)
    estimator_type = resolve_target_type(estimator, data.X, y)
    if estimator_type not in (None, target_type):
        raise InputError(
            option,
            f" predicts the target type {estimator_type!r}, but the labels have the type "
            f"{target_type!r}; use another estimator",
        )
    check_fit_arguments(estimator, target_type, data.extras)
    return estimator


def check_estimator_is_savable(estimator: BaseEstimator, name: str, bags: Bags, y: Any) -> None:
    """Raise `InputError` if a model file cannot store the state of a trial fit to a few bags.

    A class that declares `has_array_state` needs no trial fit.
    """
    trial_estimator = clone(estimator)
    if not getattr(estimator, "has_array_state", False):
        with warnings.catch_warnings(action="ignore"):
            try:
                fit_estimator(trial_estimator, *_select_trial_bags(bags, y), {})
            except Exception:  # It may need more data. The real fit reports any other error.
                trial_estimator = clone(estimator)
    try:
        Encoder().encode_estimator(trial_estimator)
    except InputError as error:
        raise InputError(
            "cannot save a model of ",
            Option("estimator", name),
            ", so it was not trained: ",
            *error.args,
            ". It can still be cross-validated",
        ) from None


def _select_trial_bags(bags: Bags, y: Any) -> tuple[Bags, Any]:
    """Return the first instances of the first bags of each class, or of each event status."""
    if getattr(y.dtype, "names", None):
        strata = y["event"]
    elif y.dtype.kind == "f" and len(np.unique(y)) > _TRIAL_BAGS_PER_STRATUM:
        strata = np.arange(len(y)) % 2
    else:
        strata = pd.factorize(y)[0]
    ranks = pd.Series(strata).groupby(strata).cumcount()
    indices = np.flatnonzero(ranks < _TRIAL_BAGS_PER_STRATUM)
    sizes = np.minimum(bags.sizes[indices], _TRIAL_INSTANCES_PER_BAG)
    starts = bags.offsets[indices]
    rows = np.concatenate(
        [start + np.arange(size) for start, size in zip(starts, sizes, strict=True)]
    )
    trial_bags = Bags(
        select_rows(bags.X, rows),
        offsets_of(sizes),
        covariates=None if bags.covariates is None else bags.covariates.take(indices, axis=0),
        instance_extras={name: values[rows] for name, values in bags.instance_extras.items()},
    )
    return trial_bags, y[indices]
