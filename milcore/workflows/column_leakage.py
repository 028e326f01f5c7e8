"""Tests of whether one feature column restates the label or the row order.

In each function, `values` has shape (n_rows,), and example i has the rows
`offsets[i]:offsets[i + 1]`. A measured feature passes every test, however well it predicts.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import gammaln

from milcore.linalg import BoolArray, FloatArray, IntArray, spread

# A column with more distinct values is a measurement and not a code.
MAX_CODE_COUNT = 12
# A code may subdivide each class, as the doses of a drug do.
_MAX_CODES_PER_CLASS = 4
# Fewer distinct values may be in ascending order by chance.
_MIN_ID_COUNT = 12
# A few data entry errors do not hide a copy of the label. Relative to the smaller class.
_MAX_MISMATCH_FRACTION = 0.02


@dataclass(frozen=True, eq=False)
class FeatureColumn:
    """The values of one column, and their statistics in each example."""

    values: FloatArray
    offsets: IntArray

    @cached_property
    def minima(self) -> FloatArray:
        return np.minimum.reduceat(self.values, self.offsets[:-1])

    @cached_property
    def maxima(self) -> FloatArray:
        return np.maximum.reduceat(self.values, self.offsets[:-1])

    @cached_property
    def distinct_values(self) -> FloatArray:
        return np.unique(self.values)

    @cached_property
    def is_constant_within_examples(self) -> bool:
        return np.array_equal(self.minima, self.maxima)

    @property
    def is_annotation(self) -> bool:
        """Whether the column describes whole examples, or else assigns a code to each row."""
        return self.is_constant_within_examples or len(self.distinct_values) <= MAX_CODE_COUNT


def restates_row_order(column: FeatureColumn, file_order: IntArray) -> bool:
    """Return True for a running id or a timestamp. `file_order` sorts the rows as in the file."""
    distinct_values = column.distinct_values
    example_count = len(column.offsets) - 1
    if len(distinct_values) < max(_MIN_ID_COUNT, example_count / 2):
        return False
    steps = np.diff(distinct_values)
    is_evenly_spaced = np.allclose(steps, steps[0], rtol=1e-6, atol=0)
    # Consecutive numbers without repeats remain a running id after the rows are shuffled.
    id_count = example_count if column.is_constant_within_examples else len(column.values)
    if is_evenly_spaced and len(distinct_values) == id_count:
        return True
    if not is_monotonic(column.values[file_order]):
        return False
    if is_evenly_spaced or np.all(distinct_values % 1 == 0):
        return True
    # A table may be sorted by a measurement, but that interleaves the rows of different bags.
    example_indices = spread(np.arange(example_count), column.offsets)[file_order]
    are_bags_contiguous = np.count_nonzero(np.diff(example_indices)) == example_count - 1
    return are_bags_contiguous and not column.is_constant_within_examples


def restates_classes(column: FeatureColumn, classes: IntArray, min_surprisal: float) -> bool:
    """Return True if the column is a code for `classes`, or for one class against the others.

    Args:
        classes: Each example's class code, or -1 if it has no label; shape (n_examples,).
        min_surprisal: The negative log of the largest probability of a match by chance.
    """
    if not column.is_annotation:
        return False
    is_labeled = classes >= 0
    classes = classes[is_labeled]
    minima = column.minima[is_labeled]
    maxima = column.maxima[is_labeled]
    class_sizes = np.bincount(classes)

    # One value, such as a dose of 0, fills all examples of one class and no other example.
    is_uniform = minima == maxima
    value_codes = pd.factorize(minima[is_uniform])[0]
    if len(value_codes):
        cell_codes = value_codes * len(class_sizes) + classes[is_uniform]
        cells, cell_sizes = np.unique(cell_codes, return_counts=True)
        cell_values, cell_classes = np.divmod(cells, len(class_sizes))
        sizes = class_sizes[cell_classes]
        mismatch_counts = sizes + np.bincount(value_codes)[cell_values] - 2 * cell_sizes
        other_sizes = len(classes) - sizes
        is_match = mismatch_counts <= _MAX_MISMATCH_FRACTION * np.minimum(sizes, other_sizes)
        surprisals = gammaln(len(classes) + 1) - gammaln(sizes + 1) - gammaln(other_sizes + 1)
        # In a measurement, a class of a few examples shares a value by chance.
        is_match &= sizes > 2
        if np.any(is_match & (surprisals > min_surprisal)):
            return True

    if len(column.distinct_values) > _MAX_CODES_PER_CLASS * len(class_sizes):
        return False
    return any(_determines_classes(codes, classes, min_surprisal) for codes in (minima, maxima))


def restates_numbers(column: FeatureColumn, targets: FloatArray, min_surprisal: float) -> bool:
    """Return True if the example means are a monotonic function of `targets` (NaN if missing)."""
    if not column.is_annotation:
        return False
    means = column.minima
    if not column.is_constant_within_examples:
        means = np.add.reduceat(column.values, column.offsets[:-1]) / np.diff(column.offsets)
    is_labeled: BoolArray = ~np.isnan(targets)
    means = means[is_labeled]
    targets = targets[is_labeled]
    if not any(is_monotonic(means[np.lexsort((sign * means, targets))]) for sign in (1, -1)):
        return False
    return min(_compute_log_orderings(means), _compute_log_orderings(targets)) > min_surprisal


def is_monotonic(values: FloatArray) -> bool:
    """Return True if `values` never decrease, or never increase."""
    return bool(np.all(values[1:] >= values[:-1]) or np.all(values[1:] <= values[:-1]))


def _determines_classes(values: FloatArray, classes: IntArray, min_surprisal: float) -> bool:
    """Return True if examples with equal `values` have equal `classes`, and not by chance."""
    codes = pd.factorize(values)[0]
    first_examples = np.unique(codes, return_index=True)[1]
    if not np.array_equal(classes[first_examples][codes], classes):
        return False
    surprisals = -np.log(np.bincount(classes)[classes] / len(classes))
    return bool(surprisals.sum() - surprisals[first_examples].sum() > min_surprisal)


def _compute_log_orderings(values: FloatArray) -> float:
    """Return the logarithm of the number of distinct permutations of `values`."""
    counts = np.unique(values, return_counts=True)[1]
    return float(gammaln(len(values) + 1) - gammaln(counts + 1).sum())
