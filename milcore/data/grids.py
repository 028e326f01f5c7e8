"""Inference of a slide's patch grid from the patch coordinates."""

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray

# A nearest-neighbor distance that this fraction of the patches has is not a coincidence.
_MIN_SPACING_FREQUENCY = 0.05
# Allows for coordinates that were rounded to pixels; in units of the grid spacing.
_GRID_TOLERANCE = 0.02
# Patches at the border between two grids need not be aligned with their nearest neighbor.
_MIN_ALIGNED_FRACTION = 0.8


def estimate_grid_spacing(coords: ArrayLike) -> float:
    """Return the spacing of the patch grid, or NaN if all coordinates are equal.

    Each tissue region may have a grid with a different origin, and patches may be missing.

    Args:
        coords: Shape (n_patches, 2). Further columns are ignored.
    """
    distances = _compute_nearest_distances(coords)
    if not len(distances):
        return np.nan
    spacings, counts = np.unique(distances.astype(np.float32), return_counts=True)
    frequent_spacings = spacings[counts >= _MIN_SPACING_FREQUENCY * len(distances)]
    return float(frequent_spacings[0] if len(frequent_spacings) else np.median(distances))


def is_on_grid(coords: ArrayLike) -> bool:
    """Return True for grid-aligned patches, and False for scattered points such as cells."""
    multiples = _compute_nearest_distances(coords) / estimate_grid_spacing(coords)
    is_aligned = np.abs(multiples - multiples.round()) < _GRID_TOLERANCE
    return len(multiples) > 0 and bool(np.mean(is_aligned) > _MIN_ALIGNED_FRACTION)


def _compute_nearest_distances(coords: ArrayLike) -> FloatArray:
    """Return the Chebyshev distance from each distinct point to its nearest neighbor."""
    from scipy.spatial import KDTree

    points = np.unique(np.asarray(coords, dtype=float)[:, :2], axis=0)
    if len(points) < 2:
        return np.empty(0)
    distances, _ = KDTree(points).query(points, k=2, p=np.inf)
    return np.asarray(distances[:, 1])
