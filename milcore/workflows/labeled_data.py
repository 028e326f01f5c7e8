"""Labeled examples from a file, for training or for external validation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from milcore.core import Reduction
from milcore.data import Bags
from milcore.io import Dataset
from milcore.linalg import AnyArray, IntArray, Matrix, gather
from milcore.model_selection import Split, make_predefined_splits
from milcore.utils import InputError, Option
from milcore.workflows.input_schema import InputSchema


@dataclass(frozen=True, eq=False)
class LabeledData:
    """The arguments of `fit` for some or all of the examples of a dataset.

    Attributes:
        extras: Further keywords of `fit`, each with one value per example.
        input_schema: The schema of the training file.
        excluded_ids: The ids of the examples that were excluded, by the reason.
        indices: The index in `dataset` of each example, of shape (n_examples,).
    """

    dataset: Dataset
    problem: type[Reduction]
    X: Bags | Matrix | pd.DataFrame
    y: AnyArray
    extras: dict[str, Any]
    input_schema: InputSchema
    excluded_ids: Mapping[str, tuple[str, ...]]
    indices: IntArray

    @property
    def example_type(self) -> str:
        """The plural noun for the examples."""
        if self.problem.label_kind().is_choice:
            return "choice sets"
        return "bags" if self.problem.takes_bags else "rows"

    @property
    def groups(self) -> AnyArray | None:
        """The group code of each example, or None if the examples are independent."""
        return self._select_values(self.dataset.groups)

    def select(self, indices: IntArray) -> Self:
        """Return the examples at `indices`."""
        return replace(
            self,
            X=self.X[indices],
            y=self.y[indices],
            extras={name: values[indices] for name, values in self.extras.items()},
            indices=self.indices[indices],
        )

    def make_splits(self) -> list[Split]:
        """Return the splits that the option `split` defines, over all of its repeats."""
        splits = [
            split
            for assignments in self.dataset.splits
            for split in make_predefined_splits(assignments[self.indices])
        ]
        if self.dataset.splits and not splits:
            raise InputError(Option("split"), " assigns no example to a subset or a fold")
        return splits

    def get_example_attributes(self, has_site_column: bool) -> dict[str, Any]:
        """Return the keywords of `cross_validate` and `validate` that describe each example.

        Args:
            has_site_column: Whether the user named the site column. Otherwise the sites were
                detected in the data, and may be missing for some examples.
        """
        sites = self._select_values(self.dataset.sites)
        if sites is not None and not has_site_column:
            sites = np.where(pd.isna(sites), "(unknown)", sites)
        subgroups = {
            name: np.where(pd.isna(values), "(missing)", values)[self.indices]
            for name, values in self.dataset.subgroups.items()
        }
        return {
            "groups": self.groups,
            "subgroups": subgroups,
            "grades": self._select_choice_grades(),
            "patients": self._select_values(self.dataset.patients),
            "site": sites,
        }

    def _select_values(self, values: AnyArray | None) -> AnyArray | None:
        return None if values is None else values[self.indices]

    def _select_choice_grades(self) -> AnyArray | None:
        """Return the relevance grade of each row of the choice sets, or None."""
        if self.dataset.grades is None or self.dataset.offsets is None:
            return None
        rows, _ = gather(self.dataset.offsets, self.indices)
        return self.dataset.grades[rows]
