"""Several outputs, each with weights w_j, that may share one additional block v:

    w_j = sqrt(1 - l_j^2) v_j + l_j v,    for a loading l_j between -1 and 1.

The penalty on the blocks v_j and v then acts as a prior correlation l_j l_k between w_j and w_k.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from milcore.core import Instances, MILProblem, Reduction, Sample, embed
from milcore.linalg import AnyArray, FloatArray, IntArray, gather, spread
from milcore.utils import InputError


class SharedBlock:
    """The parametrization of the outputs' weights.

    Args:
        loadings: None for independent outputs, one number for all outputs, or one per output.
    """

    def __init__(self, loadings: ArrayLike | None) -> None:
        self.loadings = np.asarray(0 if loadings is None else loadings)
        is_numeric = self.loadings.dtype.kind in "iuf" and self.loadings.ndim < 2
        if not (is_numeric and np.all(np.abs(self.loadings) < 1)):
            raise InputError(f"loadings must be numbers between -1 and 1, not {loadings!r}")

    def build_bags(
        self,
        reduction: Reduction,
        sample: Sample,
        owners: IntArray,
        outputs: IntArray,
        **fields: Any,
    ) -> MILProblem:
        """Return the problem whose bag i has the rows of `owners[i]`, scored for `outputs[i]`."""
        output_count = sample.y.shape[1]
        if not self.loadings.any():
            return reduction.pool_examples(
                sample, owners=owners, blocks=outputs, n_blocks=output_count, **fields
            )
        shared_block = output_count
        specific, shared = self._compute_coefficients(output_count)
        rows, offsets = gather(sample.offsets, owners)
        z = self.embed_rows(rows, spread(outputs, offsets), output_count)
        bag_terms = specific[outputs] * sample.embed_covariates(owners, outputs)
        bag_terms += shared[outputs] * sample.embed_covariates(owners, shared_block)
        return reduction.build(
            sample,
            z,
            sizes=np.diff(offsets),
            owners=owners,
            n_blocks=output_count + 1,
            outside=bag_terms,
            **fields,
        )

    def embed_rows(self, rows: IntArray, outputs: IntArray, output_count: int) -> Instances:
        """Return the instances whose scores are those of `rows[i]` for `outputs[i]`."""
        if not self.loadings.any():
            return embed(rows, outputs)
        specific, shared = self._compute_coefficients(output_count)
        return specific[outputs] * embed(rows, outputs) + shared[outputs] * embed(
            rows, output_count
        )

    def beta(self, W: FloatArray) -> FloatArray:
        """Map the blocks (v_1, ..., v_k, v) to the outputs' weights (w_1, ..., w_k)."""
        if not self.loadings.any():
            return W
        specific, shared = self._compute_coefficients(len(W) - 1)
        return np.asarray(specific[:, None] * W[:-1] + shared[:, None] * W[-1])

    def beta_inverse(self, h: FloatArray) -> FloatArray:
        """Return the blocks with v = 0 that `beta` maps to `h`."""
        if not self.loadings.any():
            return h
        specific, _ = self._compute_coefficients(len(h))
        return np.vstack([h / specific[:, None], np.zeros(h.shape[1])])

    def _compute_coefficients(self, output_count: int) -> tuple[FloatArray, FloatArray]:
        """Return each output's coefficient on its specific block v_j, and on the shared block v."""
        if self.loadings.shape not in ((), (output_count,)):
            raise InputError(f"there are {len(self.loadings)} loadings for {output_count} outputs")
        shared = np.broadcast_to(self.loadings, output_count)
        return np.sqrt(1 - shared**2), shared


def insert_missing_values(y: AnyArray, rng: np.random.Generator) -> FloatArray:
    """Return `y` with random entries set to NaN, but never an entire row. For `example`."""
    missing_mask = rng.random(y.shape) < 0.3
    missing_mask[np.arange(len(y)), rng.integers(y.shape[1], size=len(y))] = False
    return np.where(missing_mask, np.nan, y)
