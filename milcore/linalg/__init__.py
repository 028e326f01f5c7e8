"""Array types, segment operations, and dense, sparse and kernel feature matrices.

`Points` is the interface of a feature matrix. An *instance map* is a sparse matrix that maps the
flattened (n_rows, n_blocks) scores of the points to the scores of a problem's instances.
"""

from milcore.linalg.augmented_points import (
    AugmentedGramPoints,
    AugmentedPoints,
    strip_auxiliary_rows,
)
from milcore.linalg.chunks import compute_bag_sums, iter_bag_chunks, stack_rows
from milcore.linalg.indexed_points import IndexedPoints
from milcore.linalg.kernel_points import GramPoints, Kernel, KernelPoints, check_gram_size
from milcore.linalg.points import ArrayPoints, Points
from milcore.linalg.segments import (
    SegmentPooling,
    gather,
    make_mean_weights,
    make_segment_sum_matrix,
    offsets_of,
    rank_within_segments,
    segment_argmax,
    spread,
    sum_segments,
)
from milcore.linalg.sparse import make_csr, make_selection_matrix
from milcore.linalg.sparse_scores import (
    compute_instance_scores,
    compute_paired_scores,
    uses_few_pairs,
)
from milcore.linalg.tiling import TiledInstanceMap, Tiling
from milcore.linalg.types import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    SparseMatrix,
    is_sparse,
    to_dense,
)

__all__ = [
    "AnyArray",
    "ArrayPoints",
    "AugmentedGramPoints",
    "AugmentedPoints",
    "BoolArray",
    "FloatArray",
    "GramPoints",
    "IndexedPoints",
    "IntArray",
    "Kernel",
    "KernelPoints",
    "Matrix",
    "Points",
    "SegmentPooling",
    "SparseMatrix",
    "TiledInstanceMap",
    "Tiling",
    "check_gram_size",
    "compute_bag_sums",
    "compute_instance_scores",
    "compute_paired_scores",
    "gather",
    "is_sparse",
    "iter_bag_chunks",
    "make_csr",
    "make_mean_weights",
    "make_segment_sum_matrix",
    "make_selection_matrix",
    "offsets_of",
    "rank_within_segments",
    "segment_argmax",
    "spread",
    "stack_rows",
    "strip_auxiliary_rows",
    "sum_segments",
    "to_dense",
    "uses_few_pairs",
]
