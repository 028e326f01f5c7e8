"""Numerical optimization that solvers and tuners share: batched L-BFGS and pooled losses."""

from milcore.optimize.lbfgs import BatchLBFGS, minimize_batch
from milcore.optimize.pooled_loss import PooledLoss, get_base_points, get_segment_blocks

__all__ = ["BatchLBFGS", "PooledLoss", "get_base_points", "get_segment_blocks", "minimize_batch"]
