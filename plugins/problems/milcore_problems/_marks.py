"""Marked instances: instances whose label is known.

Each adds Gamma(t <w, z>) to the loss of its example, with t = +1 for a witness and -1 otherwise. It
therefore reduces to one more bag, which contains only that instance and has no covariates.
"""

from collections.abc import Callable

import numpy as np

from milcore.core import MAX, Instances, MILProblem, Reduction, Sample, embed
from milcore.linalg import FloatArray, IntArray


def compute_mark_losses(
    reduction: Reduction, sample: Sample, h: FloatArray, bag_signs: IntArray | None = None
) -> FloatArray:
    """Return the total loss of each example's marked instances, of shape (n_examples,)."""
    rows, owners, signs = _compute_mark_signs(sample, bag_signs)
    if not len(rows):
        return np.zeros(len(sample))
    losses = reduction.loss(signs * sample.points.scores(h)[rows]) * (signs != 0)
    return np.asarray(np.bincount(owners, losses.sum(axis=1), len(sample)))


def add_mark_bags(
    reduction: Reduction,
    sample: Sample,
    problem: MILProblem,
    bag_signs: IntArray | None = None,
    embed_rows: Callable[[IntArray, IntArray], Instances] = embed,
) -> MILProblem:
    """Return `problem` plus one bag per marked row and per block in which its label is known."""
    rows, owners, signs = _compute_mark_signs(sample, bag_signs)
    mark_indices, blocks = np.nonzero(signs)
    if not len(mark_indices):
        return problem
    return problem + reduction.build(
        sample,
        embed_rows(rows[mark_indices], blocks),
        sizes=1,
        labels=signs[mark_indices, blocks],
        owners=owners[mark_indices],
        n_blocks=problem.n_blocks,
        pooling=MAX,
    )


def _compute_mark_signs(
    sample: Sample, bag_signs: IntArray | None
) -> tuple[IntArray, IntArray, IntArray]:
    """Infer the sign t of each marked row in each block.

    A witness is negative for the labels that its bag does not have. It is positive for a label only
    if that is the only label that its bag can have.

    Args:
        sample: The examples.
        bag_signs: For several labels, +1, -1 or 0 (unknown), of shape (n_examples, n_blocks).

    Returns:
        The marked rows, their example indices, and t of shape (n_marks, n_blocks); 0 if unknown.
    """
    marks = np.empty(0) if sample.marks is None else sample.marks
    rows = np.flatnonzero(~np.isnan(marks))
    owners = np.searchsorted(sample.offsets, rows, side="right") - 1
    is_witness = marks[rows, None] == 1
    if bag_signs is None:
        return rows, owners, np.where(is_witness, 1, -1)
    is_possible = bag_signs[owners] >= 0
    is_certain = (bag_signs[owners] > 0) & (is_possible.sum(axis=1, keepdims=True) == 1)
    return rows, owners, np.where(is_witness & is_possible, is_certain, -1)
