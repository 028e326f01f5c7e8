"""Kernel functions, Nyström features and kernels between bags."""

from milcore.kernels.approximation import (
    compute_nystroem_features,
    compute_nystroem_map,
    make_kernel_rows,
)
from milcore.kernels.functions import KernelFunction, check_positive_semidefinite, resolve_gamma
from milcore.kernels.normalization import (
    ScaledPoints,
    compute_bag_normalizers,
    compute_inverse_norms,
)

__all__ = [
    "KernelFunction",
    "ScaledPoints",
    "check_positive_semidefinite",
    "compute_bag_normalizers",
    "compute_inverse_norms",
    "compute_nystroem_features",
    "compute_nystroem_map",
    "make_kernel_rows",
    "resolve_gamma",
]
