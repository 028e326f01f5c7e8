"""Build the unfitted model that the training options and the estimator parameters describe."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator

from milcore.core import Reduction, Target
from milcore.estimators.base import Estimator
from milcore.estimators.learner import Learner
from milcore.estimators.registry import make_estimator_for_problem
from milcore.estimators.scaled import ScaledModel
from milcore.evaluation import CalibratedClassifier
from milcore.linalg import AnyArray
from milcore.tuning.estimators import make_tuned_estimator
from milcore.utils import InputError, Option, format_list
from milcore.workflows.label_matching import match_label
from milcore.workflows.labeled_data import LabeledData
from milcore.workflows.options import ParameterOption, TrainingOptions
from milcore.workflows.plugin_models import make_plugin_estimator
from milcore.workflows.problem_selection import is_selected_automatically

_KERNELS_BY_PARAMETER = {"gamma": ("rbf", "poly"), "degree": ("poly",)}
# These parameters describe the labels. They are not hyperparameters, so they leave tuning on.
_LABEL_PARAMETERS = {"classes", "background", "class_weight"}
# Only the option `problem` may set these parameters.
_PROBLEM_PARAMETERS = {"problem", "problem_options", "perfectionistic"}


def make_model(
    data: LabeledData, options: TrainingOptions, params: Mapping[str, Any], pos_label: object
) -> ScaledModel:
    """Return a tuned or an untuned estimator for `data.problem`, inside any wrappers it needs."""
    params = _match_label_parameters(params, data.y, data.input_schema.label_words or {})
    if options.estimator is not None:
        estimator = make_plugin_estimator(data, make_fit_targets(data, options), options, params)
        return _wrap_estimator(estimator, data, options, params, pos_label, options.scale)
    if data.problem.label_kind().is_ordinal and "classes" not in params:
        params["classes"] = _order_classes(data.y, options.order)
    elif options.order is not None:
        raise InputError(Option("order"), " already lists the classes; remove ", Option("classes"))

    tune = _should_tune(data, options, params) if options.tune is None else options.tune
    if tune:
        estimator = _make_tuned_estimator(data.problem, params)
    else:
        estimator = _make_untuned_estimator(data, params)
    if tune and not options.scale:
        raise InputError(
            Option("tune", True), " selects the feature scaling; remove ", Option("scale", False)
        )
    return _wrap_estimator(estimator, data, options, params, pos_label, options.scale and not tune)


def make_fit_targets(data: LabeledData, options: TrainingOptions) -> Any:
    """Return `y` for the model of `make_model`. A plugin estimator gets the target type from it."""
    if options.estimator is None:
        return data.y
    kind = data.problem.label_kind()
    if kind.is_ordinal:
        return pd.Categorical(data.y, _order_classes(data.y, options.order), ordered=True)
    return data.y.astype(float) if data.problem.target == Target.NUMBER else data.y


def _wrap_estimator(
    estimator: BaseEstimator,
    data: LabeledData,
    options: TrainingOptions,
    params: Mapping[str, Any],
    pos_label: object,
    scale: bool,
) -> ScaledModel:
    if pos_label is not None and data.problem.takes_bags and "pos_label" in estimator.get_params():
        estimator.set_params(pos_label=pos_label)
    if options.calibrate or options.sensitivity is not None:
        estimator = CalibratedClassifier(
            estimator,
            sensitivity=options.sensitivity,
            pos_label=pos_label,
            random_state=params.get("random_state") or 0,
        )
    return ScaledModel(estimator, scale=scale)


def _match_label_parameters(
    params: Mapping[str, Any], y: AnyArray, label_words: Mapping[str, list[object]]
) -> dict[str, Any]:
    """Return a copy of `params` in which each class is written as it is in `y`."""
    params = dict(params)
    label_parameters = params.keys() & _LABEL_PARAMETERS
    if y.dtype.names and label_parameters:
        raise InputError(
            ParameterOption(min(label_parameters)),
            " requires classes, but the labels are survival times",
        )
    if params.get("classes") is not None:
        params["classes"] = [match_label(label, y) for label in params["classes"]]
    if params.get("background") is not None:
        params["background"] = match_label(params["background"], y)
    if isinstance(params.get("class_weight"), Mapping):
        classes = params.get("classes") or sorted(pd.unique(y[~pd.isna(y)]).tolist(), key=str)
        weights = params["class_weight"].items()
        codes = {str(word): code for pair in label_words.values() for code, word in enumerate(pair)}
        params["class_weight"] = {
            match_label(codes.get(label, label), y): weight for label, weight in weights
        }
        for label, weight in params["class_weight"].items():
            if label not in classes or not isinstance(weight, int | float):
                raise InputError(
                    ParameterOption("class_weight"),
                    f" has {label}={weight}; it must assign numbers to the classes "
                    f"{format_list(classes)}",
                )
    return params


def _order_classes(y: AnyArray, order: Sequence[object] | None) -> list[Any] | None:
    """Return the ordinal classes, lowest first; None for numeric labels without `order`."""
    observed_classes = pd.unique(y).tolist()
    if order is None:
        if any(isinstance(label, str) for label in observed_classes):
            raise InputError(
                f"the ordinal classes {format_list(observed_classes)} are text, which has no "
                "order; list them from lowest to highest with ",
                Option("order", placeholder="A,B,C"),
            )
        return None
    classes = [match_label(label, y) for label in order]
    unlisted_classes = [label for label in observed_classes if label not in classes]
    if unlisted_classes:
        raise InputError(
            Option("order"),
            f" does not list {format_list(unlisted_classes)}; list every class, lowest first",
        )
    return classes


def _is_tunable(problem: type[Reduction]) -> bool:
    return problem.takes_bags and not problem.label_kind().is_choice


def _should_tune(data: LabeledData, options: TrainingOptions, params: Mapping[str, Any]) -> bool:
    """Return True if the problem can be tuned, and `params` sets no hyperparameter."""
    problem = data.problem
    if not _is_tunable(problem) or problem.takes_links or not options.scale:
        return False
    tuned_parameters = make_tuned_estimator(problem.name).get_params().keys()
    tuner_only_parameters = tuned_parameters - _make_default_estimator(data).get_params().keys()
    return params.keys() <= {*_LABEL_PARAMETERS, "random_state", *tuner_only_parameters}


def _make_default_estimator(data: LabeledData) -> Estimator:
    """Prefer the problem's dedicated estimator, whose methods a user of `milcore.load` expects."""
    estimator = make_estimator_for_problem(data.problem.name)
    if isinstance(estimator, Learner):
        return estimator
    # An estimator with several problems selects one from the labels, whatever was requested.
    extra_names = data.extras.keys() - {"sample_weight"}
    if is_selected_automatically(data.problem, estimator.problems, data.dataset, extra_names):
        return estimator
    return Learner(data.problem.name)


def _make_untuned_estimator(data: LabeledData, params: Mapping[str, Any]) -> Estimator:
    problem = data.problem
    estimator = _make_default_estimator(data)
    estimator_parameters = set(estimator.get_params()) - _PROBLEM_PARAMETERS
    problem_parameters = set(inspect.signature(problem).parameters) - estimator_parameters
    unknown_parameters = params.keys() - estimator_parameters - problem_parameters
    if "candidates" in unknown_parameters and _is_tunable(problem):
        raise InputError(
            Option("candidates"), " applies only to a tuned model; pass ", Option("tune", True)
        )
    if unknown_parameters:
        raise InputError(
            ParameterOption(min(unknown_parameters)),
            f" does not apply to the problem {problem.name!r}",
        )
    _check_kernel_parameters(params)
    if not problem_parameters & params.keys():
        estimator.set_params(**params)
        return estimator

    # Only `Learner` passes options on to the reduction.
    learner = Learner(problem.name)
    learner_parameters = learner.get_params().keys()
    learner_params = {name: params[name] for name in params if name in learner_parameters}
    problem_options = {name: params[name] for name in params if name not in learner_parameters}
    learner.set_params(**learner_params, problem_options=problem_options or None)
    return learner


def _check_kernel_parameters(params: Mapping[str, Any]) -> None:
    kernel = params.get("kernel", "linear")
    for name, kernels in _KERNELS_BY_PARAMETER.items():
        if name in params and kernel not in kernels:
            raise InputError(
                ParameterOption(name), " requires ", Option("kernel"), f" {' or '.join(kernels)}"
            )
    if "n_components" in params and kernel == "linear":
        raise InputError(
            ParameterOption("n_components"),
            " requires a nonlinear kernel, such as ",
            Option("kernel", "rbf"),
        )


def _make_tuned_estimator(problem: type[Reduction], params: Mapping[str, Any]) -> Estimator:
    if not _is_tunable(problem):
        raise InputError(
            Option("tune", True),
            f" requires labeled bags, which the problem {problem.name!r} does not take; compare "
            "hyperparameters by cross-validation instead",
        )
    tuner_parameters = set(make_tuned_estimator(problem.name).get_params()) - _PROBLEM_PARAMETERS
    problem_parameters = set(inspect.signature(problem).parameters) - tuner_parameters
    problem_parameters -= {"loss", "pooling"}
    unknown_parameters = params.keys() - tuner_parameters - problem_parameters
    if unknown_parameters:
        raise InputError(
            Option("tune", True),
            " selects the hyperparameters; remove ",
            ParameterOption(min(unknown_parameters)),
        )
    problem_options = {name: params[name] for name in params if name in problem_parameters}
    tuner_params = {name: params[name] for name in params if name in tuner_parameters}
    tuner = make_tuned_estimator(problem.name, **problem_options)
    tuner.set_params(**tuner_params)
    return tuner
