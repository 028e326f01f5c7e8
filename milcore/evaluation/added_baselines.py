"""The estimators that `baselines=` adds to the default baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import pandas as pd
from sklearn.base import clone

from milcore.core import LabelKind, Target, get_estimator
from milcore.data import Bags
from milcore.data.targets import BAG_TARGET_TYPES
from milcore.estimators.base import Estimator
from milcore.estimators.composition import (
    check_estimator_interface,
    get_final_estimator,
    resolve_target_type,
)
from milcore.estimators.fitting import check_fit_arguments, standardize_targets
from milcore.evaluation.baselines import BAG_MEANS_BASELINE, DEFAULT_BASELINE_NAMES
from milcore.evaluation.out_of_fold import FoldResult, ProgressCallback, fit_and_predict_folds
from milcore.evaluation.split_plan import SplitPlan
from milcore.inference import BagModel, ExampleSet, ModelAdapter
from milcore.utils import InputError, Option

BaselinesLike: TypeAlias = str | BagModel | Sequence[str | BagModel] | Mapping[str, str | BagModel]


class AddedBaseline(NamedTuple):
    """An unfitted baseline, and the examples with `y` in the format that it takes."""

    estimator: BagModel
    dataset: ExampleSet


def resolve_baselines(
    baselines: BaselinesLike | None, model: BagModel, dataset: ExampleSet
) -> dict[str, AddedBaseline]:
    """Return the baselines by name, after checking that each supports the target of `model`."""
    label_kind = ModelAdapter(model, dataset.target_type).label_kind
    resolved = {}
    for name, baseline in _name_baselines(baselines).items():
        estimator = get_estimator(baseline) if isinstance(baseline, str) else clone(baseline)
        try:
            resolved[name] = _prepare_baseline(estimator, model, dataset, label_kind)
        except InputError as error:
            raise InputError(f"the baseline {name!r}: ", *error.args) from None
    return resolved


def fit_and_predict_baselines(
    baselines: Mapping[str, AddedBaseline], plan: SplitPlan, progress: ProgressCallback
) -> dict[str, list[FoldResult]]:
    """Fit each baseline on each split of `plan`, and predict the test sets."""
    results = {}
    for name, (estimator, dataset) in baselines.items():
        with progress(f"baseline {name}"):
            try:
                results[name] = fit_and_predict_folds(estimator, dataset, plan)
            except InputError as error:
                raise InputError(f"the baseline {name!r} ", *error.args) from None
    return results


def _name_baselines(baselines: BaselinesLike | None) -> dict[str, str | BagModel]:
    """Name each baseline by its key, its plugin name or its class."""
    if baselines is None:
        return {}
    names: list[str | None]
    if isinstance(baselines, Mapping):
        entries = list(baselines.values())
        names = list(map(str, baselines))
    else:
        entries = list(baselines) if isinstance(baselines, list | tuple) else [baselines]
        names = [entry if isinstance(entry, str) else None for entry in entries]

    named: dict[str, str | BagModel] = {}
    for name, entry in zip(names, entries, strict=True):
        if not isinstance(entry, str):
            check_estimator_interface(entry, "an entry of baselines")
        elif name == entry and (name == BAG_MEANS_BASELINE or name in named):
            continue  # It is evaluated already.
        if name is None:
            name = _make_unique_name(type(get_final_estimator(entry)).__name__, named)
        if name in DEFAULT_BASELINE_NAMES:
            raise InputError(
                Option("baselines", name),
                " is the name of a default baseline, which is evaluated wherever it applies; "
                "omit it, or choose another name",
            )
        named[name] = entry
    return named


def _make_unique_name(class_name: str, used_names: Mapping[str, object]) -> str:
    candidates = [class_name] + [f"{class_name}-{index + 2}" for index in range(len(used_names))]
    return next(name for name in candidates if name not in used_names)


def _prepare_baseline(
    estimator: BagModel, model: BagModel, dataset: ExampleSet, label_kind: type[LabelKind]
) -> AddedBaseline:
    final_estimator = get_final_estimator(estimator)
    y = dataset.y
    if not isinstance(final_estimator, Estimator):
        if not isinstance(dataset.X, Bags):
            raise InputError("it takes bags, but the examples are rows; omit it")
        # Proportions are regressed like any other continuous target.
        is_proportion = label_kind.is_proportion
        expected_type = str(Target.NUMBER if is_proportion else label_kind.name)
        if expected_type not in BAG_TARGET_TYPES or dataset.y_true.ndim > 1:
            raise InputError(
                "it needs one class, number, grade or survival time per bag, but y has the type "
                f"{label_kind.name!r} and the shape {dataset.y_true.shape}; omit it"
            )
        if "target_type" in final_estimator.get_params(deep=False):
            final_estimator.set_params(target_type=final_estimator.target_type or expected_type)
        declared_grades = getattr(get_final_estimator(model), "classes", None)
        if label_kind.is_ordinal and declared_grades is not None:
            y = pd.Categorical(dataset.y_true, declared_grades, ordered=True)
        y = standardize_targets(y, expected_type)

    target_type = resolve_target_type(estimator, dataset.X, y)
    baseline_kind = ModelAdapter(estimator, target_type).label_kind
    is_same_metric = baseline_kind.is_continuous and label_kind.is_continuous
    if baseline_kind is not label_kind and not is_same_metric:
        raise InputError(
            f"it predicts the target type {str(baseline_kind.name)!r}, but the model predicts "
            f"{str(label_kind.name)!r}; use an estimator of that type"
        )
    check_fit_arguments(estimator, target_type, dataset.extras)
    return AddedBaseline(estimator, replace(dataset, y=y, target_type=target_type))
