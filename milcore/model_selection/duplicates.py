"""Detects bags that are complete or partial duplicates, so that they can be in the same fold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from milcore.data.bags import Bags
from milcore.data.matrices import make_points
from milcore.linalg import BoolArray, FloatArray, IntArray, Matrix, is_sparse, spread
from milcore.model_selection.groups import (
    encode_groups,
    find_connected_components,
    merge_groupings,
)

HashArray: TypeAlias = NDArray[np.uint64]

# A row in more bags than this, or in a third of them, is background, such as a blank tile.
_MAX_BAGS_PER_ROW = 64
# A group with a larger fraction of the bags would leave its fold too little training data.
_MAX_GROUP_FRACTION = 1 / 3
# The fraction of the smaller bag that two bags must have in common. Each is tried in turn; the
# last one merges only identical bags.
_OVERLAP_THRESHOLDS = (0.0, 0.2, 0.5, 0.8, np.inf)
# Enough rows to distinguish continuous features from features with a few repeated values.
_INFORMATION_SAMPLE_ROWS = 500
# The rows of each bag whose hashes a model stores, to recognize its training bags.
_FINGERPRINT_ROWS_PER_BAG = 4
# Values hashed at a time, so that the temporary arrays stay in the CPU cache.
_HASH_CHUNK_VALUES = 2**16


class BagGroups(NamedTuple):
    """Groups of bags that must be in the same fold.

    Attributes:
        codes: Each bag's group, numbered from 0, shape (n_bags,).
        duplicate_count: The number of groups that were merged into another one as duplicates.
        has_shared_rows: Whether rows are shared so widely that some occur in several groups.
        near_duplicate_count: The number of groups that were merged as near-duplicates.
    """

    codes: IntArray
    duplicate_count: int
    has_shared_rows: bool
    near_duplicate_count: int = 0


@dataclass(frozen=True, eq=False)
class RowHashes:
    """A 64-bit hash of each row of `bags`. Model files store hashes, so they must never change.

    Attributes:
        row_hashes: Shape (n_rows,).
        nonzero_counts: The number of nonzero values in each row, shape (n_rows,).
    """

    bags: Bags
    row_hashes: HashArray
    nonzero_counts: IntArray

    @classmethod
    def from_bags(cls, bags: Bags) -> "RowHashes":
        """Hash the rows in one pass. The hashes depend on neither the dtype nor the sparsity."""
        chunks = make_points(bags.X).map_bag_chunks(_hash_and_count_nonzeros, bags.offsets)
        hash_chunks, count_chunks = zip(*chunks, strict=True)
        return cls(bags, np.concatenate(hash_chunks), np.concatenate(count_chunks))

    @property
    def bag_hashes(self) -> HashArray:
        """A hash of each bag that does not depend on its row order, shape (n_bags,)."""
        return np.add.reduceat(self.row_hashes, self.bags.offsets[:-1])

    @cached_property
    def bag_indices(self) -> IntArray:
        """The bag of each row, shape (n_rows,)."""
        return spread(np.arange(len(self.bags)), self.bags.offsets)

    @cached_property
    def information(self) -> FloatArray:
        """Each row's information content. At 1 or more, a repeat is a duplicate and not chance.

        Among m distinct rows there are about m² pairs, so the unit is just under log(m²). Features
        that take few values tend to be correlated, so a value counts less the more it recurs.
        """
        distinct_rows = np.unique(self.row_hashes, return_index=True)[1]
        sampled_rows = np.sort(distinct_rows[:_INFORMATION_SAMPLE_ROWS])
        sample = sparse.coo_array(make_points(self.bags.X).get_rows(sampled_rows))
        if not sample.nnz:
            return np.zeros(len(self.row_hashes))
        value_keys = _to_float32_bits(sample.data) * _make_column_multipliers(sample.col)
        value_counts = np.unique(value_keys, return_counts=True)[1]
        surprisals = np.log(len(sampled_rows) / value_counts) / np.cbrt(value_counts)
        mean_surprisal = float(np.average(surprisals, weights=value_counts))
        unit = 1.9 * float(np.log(max(len(distinct_rows), 2)))
        return self.nonzero_counts * mean_surprisal / unit

    @property
    def distinctive_bag_mask(self) -> BoolArray:
        """True for each bag with too much information to equal another bag by chance."""
        return np.add.reduceat(self.information, self.bags.offsets[:-1]) >= 1


def compute_fingerprint_hashes(bags: Bags) -> HashArray:
    """Return the sorted hashes of a few evenly spaced rows of each bag, to recognize it later."""
    fractions = (np.arange(_FINGERPRINT_ROWS_PER_BAG) + 0.5) / _FINGERPRINT_ROWS_PER_BAG
    rows = (bags.offsets[:-1, None] + (bags.sizes[:, None] * fractions).astype(int)).ravel()
    rows = rows[np.diff(rows, prepend=-1) > 0]  # They are sorted, and np.unique is far slower.
    hashes, counts = np.unique(_hash_rows(make_points(bags.X).get_rows(rows)), return_counts=True)
    return hashes[counts <= 2]  # A row in many bags, such as a blank tile, identifies no bag.


def group_duplicate_bags(
    bags: Bags, groups: ArrayLike | None = None, hashes: RowHashes | None = None
) -> BagGroups:
    """Merge the groups that contain identical bags, or bags with rows in common.

    Rows that may be equal by chance are ignored. If merging on any common row would put over a
    third of the bags in one group, a larger overlap is required.

    Args:
        groups: Each bag's group, shape (n_bags,). By default, each bag is a separate group.
        hashes: The hashes of `bags`, if they have been computed already.
    """
    bag_count = len(bags)
    hashes = hashes or RowHashes.from_bags(bags)
    input_codes = np.arange(bag_count) if groups is None else encode_groups(groups, bag_count)
    if pd.Index(hashes.row_hashes).is_unique:
        return BagGroups(input_codes, 0, False)

    unique_codes = bag_count + np.arange(bag_count)
    hash_codes = pd.factorize(hashes.bag_hashes)[0]
    content_codes = np.where(hashes.distinctive_bag_mask, hash_codes, unique_codes)
    base_codes = merge_groupings(input_codes, content_codes)
    first_bags, second_bags, overlaps = _find_overlapping_bags(hashes)
    max_group_size = max(_MAX_GROUP_FRACTION * bag_count, 2 * np.bincount(input_codes).max())
    codes: IntArray = input_codes
    for threshold in _OVERLAP_THRESHOLDS:
        is_linked = overlaps >= threshold
        components = find_connected_components(
            base_codes[first_bags[is_linked]], base_codes[second_bags[is_linked]], bag_count
        )
        merged_codes = components[base_codes]
        if np.bincount(merged_codes).max() <= max_group_size:
            codes = merged_codes
            break
    codes = encode_groups(codes, bag_count)
    has_shared_rows = bool(np.any(codes[first_bags] != codes[second_bags]))
    return BagGroups(codes, int(input_codes.max() - codes.max()), has_shared_rows)


def _find_overlapping_bags(hashes: RowHashes) -> tuple[IntArray, IntArray, FloatArray]:
    """Find the pairs of bags with distinctive rows in common.

    Returns:
        The first bag of each pair, the second, and their overlap as a fraction of the smaller.
    """
    bag_count = len(hashes.bags)
    is_distinctive = hashes.information >= 1
    row_codes, distinct_hashes = pd.factorize(hashes.row_hashes[is_distinctive])
    entries = (np.ones(len(row_codes), dtype=bool), (hashes.bag_indices[is_distinctive], row_codes))
    incidence = sparse.csc_array(entries, shape=(bag_count, len(distinct_hashes))).astype(np.int32)
    max_bags_per_row = min(_MAX_BAGS_PER_ROW, max(2, _MAX_GROUP_FRACTION * bag_count))
    incidence = incidence[:, np.diff(incidence.indptr) <= max_bags_per_row]
    common_counts = sparse.triu(incidence @ incidence.T, k=1).tocoo()
    row_counts = incidence.sum(axis=1)
    smaller_counts = np.minimum(row_counts[common_counts.row], row_counts[common_counts.col])
    return common_counts.row, common_counts.col, common_counts.data / smaller_counts


def _hash_and_count_nonzeros(rows: Matrix, offsets: IntArray) -> tuple[HashArray, IntArray]:
    is_nonzero: Any = rows != 0  # Sparse if `rows` is sparse, which the protocol cannot express.
    return _hash_rows(rows), np.ravel(is_nonzero.sum(axis=1))


def _hash_rows(rows: Matrix) -> HashArray:
    """Hash each row as the mixed sum, modulo 2**64, of its value bits times column multipliers."""
    if is_sparse(rows):
        terms = _to_float32_bits(rows.data) * _make_column_multipliers(rows.indices)
        cumulative_sums = np.r_[np.uint64(0), terms.cumsum()]
        return _mix_bits(np.diff(cumulative_sums[rows.indptr]))
    multipliers = _make_column_multipliers(np.arange(rows.shape[1]))
    chunk_size = max(1, _HASH_CHUNK_VALUES // rows.shape[1])
    hash_chunks = []
    for start in range(0, len(rows), chunk_size):
        bits = _to_float32_bits(rows[start : start + chunk_size])
        hash_chunks.append(_mix_bits(np.einsum("ij,j->i", bits, multipliers)))
    return np.concatenate(hash_chunks)


def _to_float32_bits(values: ArrayLike) -> NDArray[np.uint32]:
    """Return the bits of each value in single precision. Adding 0 turns -0 into 0."""
    with np.errstate(all="ignore"):
        return (np.asarray(values, dtype=np.float32) + np.float32(0)).view(np.uint32)


def _make_column_multipliers(columns: IntArray) -> HashArray:
    """Return a fixed, odd, pseudorandom multiplier for each column index."""
    return _mix_bits(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)


def _mix_bits(keys: HashArray) -> HashArray:
    """Apply the output function of Steele, Lea and Flood's SplitMix64."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
