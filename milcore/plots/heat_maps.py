"""Spatial maps of instance scores, and their color bar."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import FuncNorm
from matplotlib.figure import FigureBase
from numpy.typing import ArrayLike

from milcore.data.grids import estimate_grid_spacing, is_on_grid
from milcore.inspection.color_scale import ColorScale, get_score_colormap
from milcore.linalg import FloatArray
from milcore.plots.figures import Style, format_label, prepare_axes
from milcore.utils import InputError

DEFAULT_SCALE = ColorScale()
# Along the longer side of a map, so that a screen can resolve every cell.
_MAX_CELL_COUNT = 300
# Cells along the side of a patch, if the patches do not lie on one grid.
_CELLS_PER_UNALIGNED_PATCH = 4
# An empty location must not look like a score of 0.
_BACKGROUND_COLOR = "#c9ccd0"
_OVERLAY_OPACITY = 0.7
_WITNESS_STYLE: Style = {"markersize": 15, "fillstyle": "none", "markeredgewidth": 1.6}


def heat_map(
    scores: ArrayLike,
    coords: ArrayLike,
    *,
    patch_size: float | None = None,
    thumbnail: ArrayLike | None = None,
    slide_size: tuple[float, float] | None = None,
    scale: ColorScale = DEFAULT_SCALE,
    lowest: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the scores of one slide at their coordinates, and circle the highest.

    The y axis points down. Where patches overlap or are too small to see, the highest score shows.

    Args:
        scores: Shape (n_patches,).
        coords: The top left corner of each patch, of shape (n_patches, 2).
        patch_size: The side length of a patch. The default is the grid spacing. Instances that lie
            on no grid, such as cells, are drawn as dots.
        thumbnail: An RGB image of the entire slide, which is drawn in gray below the map.
        slide_size: The width and height that `thumbnail` covers, in the unit of `coords`.
        lowest: Circle and show the lowest score, for a model in which the lowest decides.
    """
    values = validate_scores(scores)
    ax = prepare_axes(ax)
    corners = validate_coords(coords, len(values))
    sign = -1 if lowest else 1
    style = make_color_mapping(scale)
    if thumbnail is not None:
        if slide_size is None:
            raise InputError("thumbnail needs slide_size, the width and height that it covers")
        _draw_thumbnail(ax, thumbnail, slide_size)
        style["alpha"] = _OVERLAY_OPACITY
    side_length = patch_size or infer_patch_size(corners)
    if side_length:
        image, extent = _rasterize_patches(sign * values, corners, side_length)
        ax.imshow(sign * image, extent=extent, interpolation="none", **style)
    else:
        order = np.argsort(sign * values)
        height_inches = ax.bbox.height / ax.figure.dpi
        dot_area = float(np.clip(1000 * height_inches**2 / len(values), 1, 8 * height_inches**2))
        x, y = corners[order].T
        ax.scatter(x, y, c=values[order], s=dot_area, linewidths=0, rasterized=True, **style)
    witness_center = corners[np.argmax(sign * values)] + side_length / 2
    ax.plot(*witness_center, "o", color="black", label="witness", **_WITNESS_STYLE)

    top_left = corners.min(axis=0)
    bottom_right = corners.max(axis=0) + side_length
    margin = 0.05 * np.max(bottom_right - top_left) or 1.0
    top_left = top_left - margin
    bottom_right = bottom_right + margin
    if thumbnail is not None and slide_size is not None:
        top_left = np.maximum(top_left, 0)
        bottom_right = np.minimum(bottom_right, slide_size)
    left, top = top_left
    right, bottom = bottom_right
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", facecolor=_BACKGROUND_COLOR)
    ax.locator_params(nbins=4)
    return ax


def colorbar(
    scale: ColorScale, figure: FigureBase, label: str = "score", **options: Any
) -> Colorbar:
    """Draw `scale` as a color bar. `options` are passed to matplotlib's `Figure.colorbar`."""
    bar = figure.colorbar(ScalarMappable(**make_color_mapping(scale)), extend="both", **options)
    bar.set_ticks(list(scale.ticks), labels=list(scale.ticks.values()))
    bar.set_label(format_label(label, 52))
    return bar


def make_color_mapping(scale: ColorScale) -> Style:
    """Return the `cmap` and `norm` with which matplotlib reproduces `scale`."""
    norm = FuncNorm((scale.to_intensity, scale.to_scores), min(scale.ticks), max(scale.ticks))
    return {"cmap": get_score_colormap(), "norm": norm}


def validate_scores(scores: ArrayLike) -> FloatArray:
    """Return the scores of one bag as finite floats of shape (n_instances,)."""
    values = np.asarray(scores, dtype=float)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(
            f"scores must have one finite value per instance, got the shape {values.shape}; with "
            "several classes, pass the column of one class"
        )
    return values


def validate_coords(coords: ArrayLike, instance_count: int) -> FloatArray:
    """Return `coords` as finite floats of shape (instance_count, 2)."""
    points = np.asarray(coords, dtype=float)
    if points.shape != (instance_count, 2) or not np.isfinite(points).all():
        raise InputError(
            f"coords must be {instance_count} finite pairs, got the shape {points.shape}"
        )
    return points


def infer_patch_size(coords: FloatArray) -> float:
    """Return the grid spacing of `coords`, or 0 if they lie on no grid."""
    return estimate_grid_spacing(coords) if is_on_grid(coords) else 0.0


def _draw_thumbnail(ax: Axes, thumbnail: ArrayLike, slide_size: tuple[float, float]) -> None:
    gray_levels = np.asarray(thumbnail)[..., :3] @ np.full(3, 1 / 3, dtype=np.float32)
    width, height = slide_size
    ax.imshow(
        gray_levels,
        extent=(0, width, height, 0),
        interpolation="bilinear",
        interpolation_stage="data",
        cmap="gray",
        vmin=0,
        vmax=255 if gray_levels.max() > 2 else 1,
    )


def _rasterize_patches(
    values: FloatArray, corners: FloatArray, side_length: float
) -> tuple[FloatArray, tuple[float, float, float, float]]:
    """Return an image of the highest value that covers each cell, or NaN, and its extent."""
    origin = corners.min(axis=0)
    grid_coords = (corners - origin) / side_length
    # Separate regions of tissue may have separate grids, and a patch then needs several cells.
    is_aligned = np.allclose(grid_coords, grid_coords.round(), atol=0.05)
    max_cells_per_patch = _MAX_CELL_COUNT / (grid_coords.max() + 1)
    cells_per_patch = min(1 if is_aligned else _CELLS_PER_UNALIGNED_PATCH, int(max_cells_per_patch))
    # On a large slide, `cells_per_patch` is 0 and a cell covers several patches.
    cell_size = side_length / (cells_per_patch or max_cells_per_patch)
    span = max(cells_per_patch, 1)
    columns, rows = ((corners - origin) / cell_size).round().astype(int).T
    image = np.full((rows.max() + span, columns.max() + span), np.nan)
    for row_offset, column_offset in np.ndindex(span, span):
        np.fmax.at(image, (rows + row_offset, columns + column_offset), values)
    height, width = cell_size * np.array(image.shape)
    left, top = origin
    return image, (left, left + width, top + height, top)
