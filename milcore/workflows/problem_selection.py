"""Infer the target type from the columns of a dataset, and select a problem that matches."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from milcore.core import Reduction, Target, get_problem, problems
from milcore.estimators.mil import is_binary, select_classification_problem
from milcore.estimators.registry import BUILTIN_ESTIMATORS
from milcore.estimators.regressor import MILRegressor
from milcore.io import Dataset, normalize_column_name
from milcore.utils import InputError, Option
from milcore.workflows.dataset_conversion import (
    find_unlabeled_examples,
    requires_bag_column,
    warn_single_row_bags,
)
from milcore.workflows.options import DataOptions, TrainingOptions, make_column_option


class Mismatch(NamedTuple):
    """How a problem differs from the data. Tuples compare by the most important field first."""

    has_incompatible_target: bool
    differs_in_links: bool
    unsupported_extra_count: int
    differs_in_bags: bool
    has_too_many_classes: bool
    has_different_target: bool
    missing_extra_count: int


@dataclass(frozen=True, eq=False)
class DataDescription:
    """The properties of the training data that determine the problem.

    Attributes:
        target: The target type that the options imply.
        extra_names: The extras that the data provides.
        has_links: Whether the data has edges or unlabeled bags.
    """

    dataset: Dataset
    target: Target
    extra_names: Set[str]
    has_links: bool

    @cached_property
    def inferred_target(self) -> str:
        """`target`, or for several label columns the target type that their values imply."""
        if not self.dataset.label_names or self.target not in (Target.LABELS, Target.NUMBER):
            return self.target
        table = pd.DataFrame(self.dataset.y).infer_objects()
        is_numeric = all(dtype.kind in "iuf" for dtype in table.dtypes)
        if self.target == Target.NUMBER or (is_numeric and table.nunique().max() > 2):
            _, problem_name = MILRegressor.problems  # The second one is multi-output.
        else:
            problem_name = select_classification_problem(np.asarray(self.dataset.y))
        return get_problem_class(problem_name).target

    def compute_mismatch(self, problem: type[Reduction]) -> Mismatch:
        """Return a sort key that is lowest for the problem that matches best."""
        y = self.dataset.y
        has_different_target = problem.target != self.inferred_target
        is_convertible = {problem.target, self.inferred_target} == {Target.CLASS, Target.LABELS}
        return Mismatch(
            has_incompatible_target=has_different_target and not is_convertible,
            differs_in_links=problem.takes_links != self.has_links,
            unsupported_extra_count=len(self.extra_names - set(problem.extras)),
            differs_in_bags=problem.takes_bags != (self.dataset.offsets is not None),
            has_too_many_classes=problem.binary and y is not None and not is_binary(y),
            has_different_target=has_different_target,
            missing_extra_count=len(set(problem.extras) - self.extra_names),
        )

    def find_best_problem(self) -> type[Reduction]:
        """Return the best match. Ties go to a problem that has a dedicated estimator."""
        installed = problems()
        names = [name for estimator in BUILTIN_ESTIMATORS for name in estimator.problems]
        preferred_problems = [installed[name] for name in names if name in installed]
        return min([*preferred_problems, *installed.values()], key=self.compute_mismatch)


def get_problem_class(name: str) -> type[Reduction]:
    """Return the installed problem `name`, or raise a `PluginError` that lists the choices."""
    if name not in problems():
        get_problem(name)  # Raises the error.
    return problems()[name]


def select_problem(
    path: Path,
    dataset: Dataset,
    extra_names: Set[str],
    data_options: DataOptions,
    training_options: TrainingOptions,
) -> type[Reduction]:
    """Return the requested problem, or else the one that matches the columns best.

    Raises:
        InputError: If the problem needs a column that is missing, or cannot use one that is given.
    """
    has_edges = training_options.edges is not None
    has_links = has_edges or (data_options.unlabelled and not dataset.label_names)
    target = _get_implied_target(dataset, data_options, training_options)
    description = DataDescription(dataset, target, extra_names, has_links)
    requested_name = training_options.problem
    if not requested_name:
        _check_class_codes(path, description)
        problem = description.find_best_problem()
    elif requested_name in MILRegressor.problems and dataset.label_names:
        # Regression on several label columns has one output per column.
        description = replace(description, target=Target.NUMBER)
        problem = description.find_best_problem()
    else:
        problem = get_problem_class(requested_name)

    _check_target_type(problem, description)
    _check_labels_present(path, problem, dataset, is_requested=bool(requested_name))
    _check_label_columns(path, problem, description)
    _check_bags(path, problem, dataset)
    _check_other_inputs(problem, description, has_edges)
    _check_unlabeled_examples(path, problem, dataset)
    return problem


def is_selected_automatically(
    problem: type[Reduction],
    candidate_names: Iterable[str],
    dataset: Dataset,
    extra_names: Set[str],
) -> bool:
    """Return True if an estimator that chooses among `candidate_names` would choose `problem`."""
    target = Target.LABELS if dataset.label_names else Target.CLASS
    description = DataDescription(dataset, target, extra_names, has_links=False)
    mismatches = [description.compute_mismatch(problems()[name]) for name in candidate_names]
    return description.compute_mismatch(problem) == min(mismatches)


def _get_implied_target(
    dataset: Dataset, data_options: DataOptions, training_options: TrainingOptions
) -> Target:
    if data_options.time is not None:
        return Target.SURVIVAL
    if training_options.order is not None:
        return Target.GRADE
    if dataset.winner is not None:
        return Target.POSITION
    if dataset.options.get("numeric") or dataset.options.get("average"):
        return Target.NUMBER
    return Target.LABELS if dataset.label_names else Target.CLASS


def _make_error(problem: type[Reduction], *fragments: object) -> InputError:
    return InputError(f"the problem {problem.name!r} ", *fragments)


def _check_class_codes(path: Path, description: DataDescription) -> None:
    """Raise `InputError` if one of several label columns has class codes that are not binary.

    They are numbers, so they would select a regression.
    """
    dataset = description.dataset
    if description.target != Target.LABELS:
        return
    categorical_names = set(map(normalize_column_name, dataset.options.get("classes", ())))
    for name, column in pd.DataFrame(dataset.y, columns=dataset.label_names).items():
        values = set(column.dropna())
        is_categorical = normalize_column_name(str(name)) in categorical_names
        if values == {1, 0, -1}:
            raise InputError(
                f"{path}: the label {name!r} contains the codes 1, 0 and -1, but each of several "
                "labels needs two classes; if -1 means uncertain, pass ",
                Option("missing", "-1"),
                "; or fit one label at a time; or if the values are measurements, pass ",
                Option("problem", MILRegressor.problems[0]),
            )
        if is_categorical and len(values) > 2:
            raise InputError(
                f"{path}: the label {name!r} is categorical with {len(values)} classes, but each "
                "of several labels needs two classes; fit one label at a time"
            )


def _check_target_type(problem: type[Reduction], description: DataDescription) -> None:
    kind = problem.label_kind()
    if kind.is_choice and description.dataset.winner is None:
        options = (make_column_option("group"), " and ", make_column_option("choice"))
        raise _make_error(problem, "requires choice sets; pass ", *options)
    has_times = description.target == Target.SURVIVAL
    if kind.is_time_to_event and not has_times:
        options = (make_column_option("time"), " and ", make_column_option("event"))
        raise _make_error(problem, "requires ", *options)
    if has_times and not kind.is_time_to_event:
        raise _make_error(problem, "does not support ", Option("time"), " and ", Option("event"))
    if description.target == Target.GRADE and not kind.is_ordinal:
        raise _make_error(problem, "does not support ", Option("order"))


def _check_labels_present(
    path: Path, problem: type[Reduction], dataset: Dataset, is_requested: bool
) -> None:
    if problem.label_kind().is_choice or dataset.y is not None:
        return
    if not dataset.named_columns:
        raise InputError(f"{path}: no row has a label")
    fragments = [f"{path}: name the label column with ", make_column_option("label")]
    if not is_requested:
        fragments += ["; for choice sets, use ", make_column_option("group")]
        fragments += [" and ", make_column_option("choice")]
    raise InputError(*fragments)


def _check_label_columns(
    path: Path, problem: type[Reduction], description: DataDescription
) -> None:
    label_names = description.dataset.label_names
    if description.target == Target.NUMBER and problem.target == Target.CLASS:
        raise _make_error(
            problem,
            "requires classes, but the labels are continuous; to read each value as a class, "
            "name the label column with ",
            Option("categorical"),
        )
    if label_names and problem.target in set(Target) - {Target.LABELS, Target.ANY}:
        raise _make_error(
            problem, f"requires one label per example, but {path} has {len(label_names)}"
        )
    kind = problem.label_kind()
    if label_names and kind.is_multilabel and description.inferred_target != Target.LABELS:
        raise _make_error(
            problem, "requires 0 or 1 in every label cell; remove ", Option("problem")
        )
    # The two columns of a survival target have dedicated options.
    required_columns = () if kind.is_time_to_event else kind.column_names
    label_count = len(label_names) if label_names else 1
    if required_columns and len(required_columns) != label_count:
        raise _make_error(
            problem,
            "requires ",
            Option("label"),
            f" for each of {', '.join(required_columns)}, in that order",
        )


def _check_bags(path: Path, problem: type[Reduction], dataset: Dataset) -> None:
    if problem.takes_bags and dataset.offsets is None and not problem.takes_links:
        if requires_bag_column(problem):
            raise _make_error(
                problem, "requires bags; name their id column with ", make_column_option("bag")
            )
        warn_single_row_bags(dataset)
    row_count = dataset.rows.shape[0]
    if not problem.takes_bags and len(dataset) < row_count:
        raise _make_error(
            problem,
            f"requires one row per example, but the {row_count:,} rows of {path} form "
            f"{len(dataset):,} bags; for flat rows, use ",
            Option("id"),
            " instead of ",
            Option("bag"),
        )


def _check_other_inputs(
    problem: type[Reduction], description: DataDescription, has_edges: bool
) -> None:
    """Check that the problem supports the edges, the extras and the covariates."""
    if has_edges and not problem.takes_links:
        alternatives = [name for name, other in problems().items() if other.takes_links]
        hint = _suggest_problems(alternatives)
        raise _make_error(problem, "does not support ", Option("edges"), *hint)
    unsupported_extras = description.extra_names - set(problem.extras)
    if unsupported_extras:
        extra_name = min(unsupported_extras)
        alternatives = [name for name, other in problems().items() if extra_name in other.extras]
        hint = _suggest_problems(alternatives)
        if "relation" in unsupported_extras:
            raise _make_error(problem, "does not support censored labels (relation)", *hint)
        raise _make_error(problem, f"does not support the extra {extra_name!r}", *hint)
    if description.dataset.covariates and problem.label_kind().is_choice:
        raise _make_error(
            problem,
            "does not support ",
            Option("covariate"),
            "; for an attribute of the whole choice set, pass ",
            Option("interact", list(description.dataset.covariates)),
            " instead",
        )
    if description.dataset.covariates and not problem.takes_covariates:
        raise _make_error(
            problem,
            "does not support ",
            Option("covariate"),
            "; remove that option to use the column as a feature",
        )


def _suggest_problems(names: list[str]) -> tuple[object, ...]:
    """Return the end of an error message, which suggests the problems `names` if there are any."""
    if not names:
        return "; exclude the column with ", Option("ignore")
    return "; use ", Option("problem", names[0]), *(f" or {name}" for name in names[1:])


def _check_unlabeled_examples(path: Path, problem: type[Reduction], dataset: Dataset) -> None:
    if problem.takes_links:
        return
    unlabeled_count = find_unlabeled_examples(dataset, problem).sum()
    if unlabeled_count:
        raise InputError(
            f"{path}: {unlabeled_count} examples have no label, which the problem "
            f"{problem.name!r} does not support; pass ",
            Option("skip_missing", True),
            " instead of ",
            Option("unlabelled", True),
        )
