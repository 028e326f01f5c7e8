"""`Sample`: the validated, encoded examples that a reduction receives."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from milcore.core.instance_extras import InstanceExtras
from milcore.core.instances import Instances, embed
from milcore.linalg import (
    AnyArray,
    AugmentedGramPoints,
    AugmentedPoints,
    FloatArray,
    IntArray,
    Points,
)


class Target(StrEnum):
    """The names of the built-in target types, and the encoding of `Sample.y` for each.

    Attributes:
        CLASS: A class index from 0 to n_classes - 1.
        LABELS: A 0/1 indicator matrix of shape (n_examples, n_classes).
        POSITION: An index into the example's rows.
        NUMBER: A standardized real number.
        GRADE: An ordinal class index from 0 to n_classes - 1.
        SURVIVAL: Columns (event, time). Interval j is (j, j + 1], for j below n_classes.
        SHARE: The fraction of the example's rows that are positive.
        ANY: The user's values, not encoded.
    """

    CLASS = "class"
    LABELS = "labels"
    POSITION = "position"
    NUMBER = "number"
    GRADE = "grade"
    SURVIVAL = "survival"
    SHARE = "share"
    ANY = "any"


class Extra(str):
    """The name of an additional array with one entry per example.

    Attributes:
        nominal: Whether the values are categories, which the estimator encodes as 0, 1, 2, ...
    """

    nominal: bool

    def __new__(cls, name: str, nominal: bool = False) -> Self:
        extra = super().__new__(cls, name)
        extra.nominal = nominal
        return extra


@dataclass(frozen=True, eq=False)
class Sample:
    """Validated and encoded examples. At prediction time, `y` is empty.

    A hypothesis h has one row per block, with the d feature weights, the auxiliary columns and the
    intercept. The auxiliary columns are the covariate weights, followed by any weights that the
    reduction defines, such as thresholds.

    Attributes:
        points: The feature matrix, of shape (n_rows, d).
        offsets: Example i consists of the rows `offsets[i]:offsets[i + 1]`; one for tabular data.
        y: One target per example, encoded as `Reduction.target` specifies.
        n_classes: The number of classes, labels or time intervals.
        weights: The sample weights, of shape (n_examples,). The caller of `alpha` applies them.
        extras: Additional arrays with one entry per example, by name.
        edges: Distinct undirected pairs of example indices, of shape (n_edges, 2).
        edge_weights: Positive, of shape (n_edges,).
        covariates: Standardized values of shape (n_examples, n_covariates), or None.
        unit: The size of one encoded unit of y, in the user's units.
        background: Whether class 0 is the absence of the other classes, and so has no block.
        exclusive: Whether an indicator matrix y encodes classes, with exactly one 1 per row.
        instance_extras: Additional arrays with one entry per row, by name.
        output_class_weights: For several binary outputs, a factor on the loss of each output's
            classes 0 and 1, of shape (n_outputs, 2), or None. `alpha` applies it.
    """

    points: Points
    offsets: IntArray
    y: AnyArray
    n_classes: int
    weights: FloatArray
    extras: Mapping[str, AnyArray] = field(default_factory=dict)
    edges: IntArray = field(default_factory=lambda: np.empty((0, 2), dtype=np.int64))
    edge_weights: FloatArray = field(default_factory=lambda: np.empty(0))
    covariates: FloatArray | None = None
    unit: float = 1.0
    background: bool = False
    exclusive: bool = False
    instance_extras: Mapping[str, AnyArray] = field(default_factory=dict)
    output_class_weights: FloatArray | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "instance_extras", InstanceExtras(self.instance_extras))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def rows(self) -> IntArray:
        """The indices of all rows: 0, 1, ..., n_rows - 1."""
        return np.arange(self.offsets[-1])

    @property
    def sizes(self) -> IntArray:
        """The number of rows of each example, of shape (n_examples,)."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def marks(self) -> FloatArray | None:
        """The instance labels in training: 1 for a witness, 0 for a non-witness, NaN if unknown."""
        return self.instance_extras.get("marks")

    @property
    def n_covariates(self) -> int:
        """The number of covariates."""
        return 0 if self.covariates is None else int(self.covariates.shape[1])

    def select_examples(
        self, examples: IntArray, rows: IntArray, points: Points, offsets: IntArray
    ) -> "Sample":
        """Return the subset with these `examples` and `rows`, and new `points` and `offsets`."""
        return replace(
            self,
            points=points,
            offsets=offsets,
            y=self.y[examples],
            weights=self.weights[examples],
            extras={name: values[examples] for name, values in self.extras.items()},
            instance_extras={name: values[rows] for name, values in self.instance_extras.items()},
            covariates=None if self.covariates is None else self.covariates[examples],
        )

    def compute_covariate_scores(self, h: FloatArray) -> FloatArray:
        """Return the covariates' contribution to the scores, of shape (n_examples, n_blocks)."""
        if self.covariates is None:
            return np.zeros((len(self), len(h)))
        covariate_weights = h[:, self.points.shape[1] :][:, : self.n_covariates]
        return np.asarray(self.covariates @ covariate_weights.T)

    def own_weights(self, h: FloatArray) -> FloatArray:
        """Return the auxiliary columns of `h` that the reduction defines, after the covariates."""
        return h[:, self.points.shape[1] + self.n_covariates : -1]

    def embed_covariates(self, examples: ArrayLike, blocks: ArrayLike = 0) -> Instances:
        """Return the covariate vectors of `examples` in `blocks`; zero without covariates."""
        first_auxiliary_row = self.points.shape[0]
        if self._has_covariate_rows:
            return embed(first_auxiliary_row + np.asarray(examples), blocks)
        instances = Instances(())
        if self.covariates is not None:
            for index, column in enumerate(self.covariates.T):
                instances += column[examples] * embed(first_auxiliary_row + index, blocks)
        return instances

    def embed_own(self, columns: ArrayLike, blocks: ArrayLike = 0) -> Instances:
        """Return the unit vectors that select these `columns` of `own_weights` in `blocks`."""
        covariate_row_count = len(self) if self._has_covariate_rows else self.n_covariates
        return embed(self.points.shape[0] + covariate_row_count + np.asarray(columns), blocks)

    def augment_points(self, auxiliary_count: int) -> Points:
        """Return `points` with the auxiliary rows that `embed_covariates` and `embed_own` index."""
        if not auxiliary_count:
            return self.points
        if not self.points.explicit:
            return AugmentedGramPoints(self.points, auxiliary_count)
        auxiliary_rows: FloatArray = np.eye(auxiliary_count)
        if self.covariates is not None and self._has_covariate_rows:
            covariate_rows = self.covariates @ auxiliary_rows[: self.n_covariates]
            auxiliary_rows = np.vstack([covariate_rows, auxiliary_rows[self.n_covariates :]])
        return AugmentedPoints(self.points, auxiliary_rows)

    @property
    def _has_covariate_rows(self) -> bool:
        """Whether each example's covariates form one auxiliary row, and so a single term.

        Kernel coordinates permit only unit rows, which take one term per covariate.
        """
        return self.points.explicit and self.n_covariates > 0
