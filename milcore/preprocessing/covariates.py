"""Numeric encoding of covariates: bag-level variables such as age and site."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from milcore.data import ExampleDescriber
from milcore.data.categories import get_category_key
from milcore.data.covariates import CovariateTable
from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.persistence import stored_as
from milcore.utils import InputError, MilcoreWarning

if TYPE_CHECKING:
    import pandas as pd

# A string column with more distinct numerals than this is continuous, not categorical.
_MAX_NUMERIC_CATEGORIES = 10
# A standard deviation below this fraction of the mean is the rounding error of a constant.
_CONSTANT_COLUMN_TOLERANCE = 1e-12

# Thresholds for detecting a change of unit. Z-scores are relative to the training data.
_OUTLIER_Z_SCORE = 3  # Few values exceed this.
_IMPOSSIBLE_Z_SCORE = 100  # No value in the same unit exceeds this.
_MIN_OUTLIER_FRACTION = 0.8  # A change of unit affects nearly all values.
_MIN_UNIT_RATIO = 2  # A change of unit multiplies the median by at least this, or divides it.
_SMALL_COHORT_SIZE = 5  # With fewer values, one extreme patient can move the median,
_SMALL_COHORT_MIN_UNIT_RATIO = 10  # so a larger ratio is required.


@stored_as("CovariateScaler")
@dataclass(frozen=True, eq=False)
class CovariateEncoder:
    """Standardizes numeric covariates, and encodes each category as a centered indicator.

    Attributes:
        columns: The column names, or the column indices of an unnamed table.
        levels: For each column, its categories, or None if it is numeric.
        mean: The mean of each encoded column, shape (n_encoded,).
        scale: The divisor of each encoded column, shape (n_encoded,). It is 1 for indicators.
    """

    columns: list[Hashable]
    levels: list[list[Hashable] | None]
    mean: FloatArray
    scale: FloatArray

    @classmethod
    def from_covariates(
        cls,
        covariates: CovariateTable,
        describe_bag: ExampleDescriber,
        bag_mask: BoolArray | slice = slice(None),
    ) -> "CovariateEncoder":
        """Fit an encoder to a table of shape (n_bags, n_covariates).

        The categories come from all bags, and the mean and scale from those in `bag_mask`.
        """
        table = _as_complete_frame(covariates, describe_bag)
        levels = [_find_levels(table[column]) for column in table]
        values = _encode_table(table, levels, describe_bag)[bag_mask]
        mean = values.mean(axis=0)
        std = values.std(axis=0)
        # Indicators are not scaled: that would weaken the regularization of rare categories.
        is_numeric = np.concatenate(
            [[True] if categories is None else [False] * len(categories) for categories in levels]
        )
        is_varying = std > _CONSTANT_COLUMN_TOLERANCE * np.abs(mean)
        scale = np.where(is_numeric & is_varying, std, 1.0)
        return cls(table.columns.tolist(), levels, mean, scale)

    @property
    def feature_names(self) -> list[str]:
        """The name of each encoded column, such as "age" or "site=north"."""
        return [
            f"{column}" if level is None else f"{column}={level}"
            for column, levels in zip(self.columns, self.levels, strict=True)
            for level in levels or [None]
        ]

    def transform(
        self, covariates: "CovariateTable | None", describe_bag: ExampleDescriber
    ) -> FloatArray:
        """Return the encoded covariates, shape (n_bags, n_encoded).

        Named columns are matched by name. A category that was not seen in training causes a
        warning, and is encoded as the training mean.
        """
        if covariates is None:
            raise InputError(
                f"the model was fitted with the covariates {self.columns}, and these bags have "
                "none; pass them as Bags(..., covariates=...)"
            )
        table = _as_frame(covariates)
        if all(isinstance(column, str) for column in (*table.columns, *self.columns)):
            missing_columns = [column for column in self.columns if column not in table]
            if missing_columns:
                raise InputError(f"the covariate {missing_columns[0]!r} is missing")
            table = table[self.columns]
        elif table.shape[1] != len(self.columns):
            raise InputError(f"there are {table.shape[1]} covariates; the model has {self.columns}")
        table = _as_complete_frame(table.set_axis(self.columns, axis=1), describe_bag)
        scaled_values = (_encode_table(table, self.levels, describe_bag) - self.mean) / self.scale
        return np.where(np.isnan(scaled_values), 0, scaled_values)

    def describe_distribution_shift(self, table: "pd.DataFrame") -> str | None:
        """Describe the first covariate that has new categories or seems to be in another unit.

        Returns:
            The message, or None if all covariates resemble the training data.
        """
        import pandas as pd

        encoded_index = 0
        for name, levels in zip(self.columns, self.levels, strict=True):
            column = table[name].dropna()
            if levels is not None:
                encoded_index += len(levels)
                new_levels = column[_encode_categories(column, levels) < 0].unique().tolist()
                if new_levels:
                    return (
                        f"the covariate {name!r} has {new_levels[:5]}, "
                        f"and training had only {levels}"
                    )
                continue
            mean = self.mean[encoded_index]
            scale = self.scale[encoded_index]
            encoded_index += 1
            values = pd.to_numeric(column, errors="coerce").dropna().to_numpy(float)
            if len(values) and _is_in_different_unit(values, mean, scale):
                return (
                    f"the covariate {name!r} runs from {values.min():.4g} to {values.max():.4g}, "
                    f"and in training it was about {mean:.4g}, so it may be in another unit"
                )
        return None


def _is_in_different_unit(values: FloatArray, training_mean: float, training_std: float) -> bool:
    z_scores = np.abs(values - training_mean) / training_std
    if z_scores.max() > _IMPOSSIBLE_Z_SCORE:
        return True
    ratio = _MIN_UNIT_RATIO if len(values) >= _SMALL_COHORT_SIZE else _SMALL_COHORT_MIN_UNIT_RATIO
    if abs(training_mean) / ratio < abs(np.median(values)) < abs(training_mean) * ratio:
        return False
    return bool(np.mean(z_scores > _OUTLIER_Z_SCORE) >= _MIN_OUTLIER_FRACTION)


def _as_frame(covariates: CovariateTable) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(covariates).infer_objects()
    if table.columns.has_duplicates:
        duplicate_name = table.columns[table.columns.duplicated()][0]
        raise InputError(f"covariates has more than one column named {duplicate_name!r}")
    return table


def _as_complete_frame(
    covariates: CovariateTable, describe_bag: ExampleDescriber
) -> "pd.DataFrame":
    """Convert `covariates` to a DataFrame, and raise `InputError` if a value is missing."""
    table = _as_frame(covariates)
    missing_cells = np.argwhere(table.isna().to_numpy())
    if len(missing_cells):
        bag_index, column_index = missing_cells[0]
        raise InputError(
            f"{describe_bag(bag_index)} lacks the covariate {table.columns[column_index]!r}; "
            "impute the value, or drop the bag or the covariate"
        )
    return table


def _find_levels(column: "pd.Series") -> list[Hashable] | None:
    """Return the sorted categories of `column`, or None if it is numeric.

    Spellings with the same `get_category_key` are merged into the most frequent one.
    """
    import pandas as pd

    if pd.api.types.is_numeric_dtype(column):
        return None
    if column.dtype.kind in "mM":
        raise InputError(
            f"the covariate {column.name!r} contains dates or durations; convert them to numbers"
        )
    counts = column.astype(object).value_counts(sort=False).to_dict()
    spellings = sorted(counts, key=lambda spelling: (-counts[spelling], str(spelling)))
    spelling_by_key = {get_category_key(spelling): spelling for spelling in reversed(spellings)}
    levels = sorted(spelling_by_key.values(), key=str)
    is_numeral = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").notna().to_numpy()
    if column.dtype != "category" and is_numeral.sum() > _MAX_NUMERIC_CATEGORIES:
        raise InputError(
            f"the covariate {column.name!r} contains numbers and text such as "
            f"{levels[np.argmin(is_numeral)]!r}; convert it to a numeric or Categorical column"
        )
    return levels


def _encode_categories(column: "pd.Series", levels: list[Hashable]) -> IntArray:
    """Return the index of each value in `levels`, or -1 for an unseen category."""
    codes = {get_category_key(level): code for code, level in enumerate(levels)}
    codes |= {level: code for code, level in enumerate(levels)}
    return np.array(
        [codes.get(value, codes.get(get_category_key(value), -1)) for value in column.tolist()], int
    )


def _encode_table(
    table: "pd.DataFrame", levels: list[list[Hashable] | None], describe_bag: ExampleDescriber
) -> FloatArray:
    """Return the unscaled numbers and indicators, shape (n_bags, n_encoded)."""
    blocks = []
    for (_, column), categories in zip(table.items(), levels, strict=True):
        if categories is None:
            blocks.append(_parse_numbers(column, describe_bag))
        else:
            blocks.append(_make_indicators(column, categories, describe_bag))
    return np.column_stack(blocks)


def _parse_numbers(column: "pd.Series", describe_bag: ExampleDescriber) -> FloatArray:
    import pandas as pd

    values: FloatArray = pd.to_numeric(column, errors="coerce").to_numpy(float)
    invalid_indices = np.flatnonzero(~np.isfinite(values))
    if len(invalid_indices):
        index = int(invalid_indices[0])
        raise InputError(
            f"{describe_bag(index)} has {column.tolist()[index]!r} as its {column.name!r}, "
            "which is not a finite number"
        )
    return values


def _make_indicators(
    column: "pd.Series", categories: list[Hashable], describe_bag: ExampleDescriber
) -> FloatArray:
    """Return one-hot rows, shape (n_bags, n_categories). An unseen category gets a row of NaN."""
    codes = _encode_categories(column, categories)
    unseen_indices = np.flatnonzero(codes < 0)
    if len(unseen_indices):
        index = int(unseen_indices[0])
        warnings.warn(
            f"{describe_bag(index)} has {column.tolist()[index]!r} as its {column.name!r}, which "
            f"was not seen in training; the {len(unseen_indices)} such bags get the average "
            f"effect of {categories}",
            MilcoreWarning,
            stacklevel=3,
        )
    return np.where(codes[:, None] < 0, np.nan, np.eye(len(categories))[codes])
