"""Reads standardized instances from any storage into tensors."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from milcore.data import make_points
from milcore.linalg import FloatArray, IntArray, Matrix, to_dense

_MAX_Z_SCORE = 10.0  # Bounds the influence of an artifact.
_CHUNK_ROW_COUNT = 4096  # Bounds the memory of the hidden layers for a large bag.


class InstanceReader:
    """Reads rows of `X`, and standardizes them with `mean` and `scale` of shape (n_features,)."""

    def __init__(
        self, X: Matrix, mean: FloatArray, scale: FloatArray, device: torch.device
    ) -> None:
        self.points = make_points(X)
        self.mean = mean
        self.scale = scale
        self.device = device

    def read_rows(self, row_indices: IntArray) -> Tensor:
        """Return the rows at the increasing `row_indices` as float32, on the device."""
        rows = to_dense(self.points.get_rows(row_indices))
        # Float64 rows are centered in float64, since their offset may dwarf their variation.
        dtype = np.result_type(rows.dtype, np.float32)
        z_scores = rows - self.mean.astype(dtype)
        z_scores /= self.scale.astype(dtype)
        z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=z_scores)
        return torch.as_tensor(z_scores, dtype=torch.float32, device=self.device)

    def iter_chunks(self, start: int, end: int) -> Iterator[Tensor]:
        """Yield the rows from `start` to `end` in chunks."""
        for chunk_start in range(start, end, _CHUNK_ROW_COUNT):
            yield self.read_rows(np.arange(chunk_start, min(chunk_start + _CHUNK_ROW_COUNT, end)))
