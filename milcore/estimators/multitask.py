"""`MultitaskClassifier`: binary classification of rows from several tasks."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

from milcore.data import Bags, get_column_names
from milcore.estimators.encoding import Extras
from milcore.estimators.parameters import ClassWeightLike
from milcore.estimators.plain import PlainEstimator
from milcore.estimators.validation import check_columns, check_rows
from milcore.linalg import AnyArray, FloatArray, is_sparse, to_dense
from milcore.persistence import stored_as
from milcore.persistence.validation import check_attribute, has_shape
from milcore.utils import InputError


@stored_as("MultitaskClassifier")
@dataclass(eq=False, repr=False, kw_only=True)
class MultitaskClassifier(PlainEstimator, ClassifierMixin, BaseEstimator):
    """One binary classifier per task. All tasks have equal weight, regardless of their size.

    The loss is a mean over the T tasks, so each task has a weight of about C / T.

    Args:
        task_column: The index or name of the column of X that contains each row's task. That
            column is not a feature. None assigns all rows to one task.
        shared: The coefficient c in w_t = v_t + c * v_0, where v_0 is shared by all tasks; True
            is 1. A task that was not seen in training has the weights c * v_0.
        class_weight: None, "balanced", or a dict from class to weight.
    """

    problems: ClassVar[tuple[str, ...]] = ("multitask",)

    task_column: int | str | None = None
    shared: bool | float = False
    class_weight: ClassWeightLike = None

    def _get_problem_options(self) -> dict[str, Any]:
        return super()._get_problem_options() | {"shared": self.shared}

    @property
    def tasks_(self) -> AnyArray:
        """The tasks, in the order of the rows of `coef_` and `intercept_`."""
        (tasks,) = self.encoding_.levels.values()
        return tasks

    def _get_decoded_weights(self) -> FloatArray:
        return super()._get_decoded_weights()[: len(self.tasks_)]

    def _validate_examples(self, X: Any, extras: Extras, reset: bool) -> tuple[Bags, Extras]:
        if extras:
            raise InputError(
                f"{min(extras)} is not a valid argument; tasks are read from task_column"
            )
        if self.task_column is None:
            bags = check_rows(self, X, reset)
            tasks = np.zeros(len(bags), dtype=int)
        else:
            X = X if hasattr(X, "shape") else np.array(X, dtype=object)
            if X.ndim != 2:
                raise InputError(f"Expected a 2D array of rows, not the shape {X.shape}")
            check_columns(self, X, reset)
            bags, tasks = _split_task_column(X, self.task_column)
        (extra_name,) = self.reduction().extras
        return bags, {extra_name: tasks}

    def _check_state(self) -> None:
        super()._check_state()
        check_attribute("tasks_", has_shape(self.tasks_, None))
        check_attribute("weights_", self.weights_.shape[0] == len(self.tasks_) + bool(self.shared))
        n_task_columns = int(self.task_column is not None)
        check_attribute(
            "task_column", self.n_features_in_ == self.space_.n_features + n_task_columns
        )


def _split_task_column(X: Any, task_column: int | str) -> tuple[Bags, AnyArray]:
    """Return the other columns of `X` as bags of one instance, and the task of each row."""
    column_names = get_column_names(X) or ()
    n_columns = X.shape[1]
    if isinstance(task_column, str) and task_column in column_names:
        task_index = column_names.index(task_column)
    elif isinstance(task_column, Integral) and -n_columns <= task_column < n_columns:
        task_index = task_column % n_columns
    else:
        raise InputError(
            f"task_column is {task_column!r}, but X has the columns "
            f"{column_names or range(n_columns)}"
        )
    feature_indices = np.delete(np.arange(n_columns), task_index)
    if isinstance(X, pd.DataFrame):
        features = X.iloc[:, feature_indices]
        tasks = X.iloc[:, task_index].to_numpy()
    else:
        X = X.tocsr() if is_sparse(X) else np.asarray(X)
        features = X[:, feature_indices]
        tasks = to_dense(X[:, [task_index]])[:, 0]
    # Unnamed features keep their indices in X, so that error messages refer to the user's columns.
    feature_names = None if column_names else feature_indices.tolist()
    return Bags(features, np.arange(len(tasks) + 1), feature_names=feature_names), tasks
