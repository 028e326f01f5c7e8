"""Export instance scores as GeoJSON tiles for QuPath."""

import json
import os
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from milcore.data.grids import estimate_grid_spacing
from milcore.inspection.color_scale import ColorScale
from milcore.linalg import FloatArray
from milcore.utils import InputError, write_atomically


def write_geojson(
    path: str | os.PathLike[str],
    coords: ArrayLike,
    scores: ArrayLike | Mapping[str, ArrayLike],
    patch_size: float | None = None,
    middle: ArrayLike = 0.0,
    unit: ArrayLike = 1.0,
    legend: str = "red is a high score, and blue a low one",
    **metadata: object,
) -> None:
    """Write the patches of one slide as square tiles with their scores, for import into QuPath.

    Args:
        coords: The top left corner of each patch, of shape (n_patches, 2), in pixels of the slide
            at full resolution.
        scores: An array of shape (n_patches,), or several by name. The score that is highest on
            its color scale determines the color of a tile.
        patch_size: The side length of a patch in pixels. The default is the spacing of `coords`.
        middle: The score that is white, as in `ColorScale`; or one for each name.
        unit: The unit of the color scale; or one for each name.
        legend: What the colors mean. The file stores it with the colors of five scores.
        metadata: Text to attach to each tile, such as `slide="A-12"`.
    """
    columns = scores if isinstance(scores, Mapping) else {"score": scores}
    corners = np.asarray(coords, dtype=float)
    values = np.column_stack([np.asarray(column, dtype=float) for column in columns.values()])
    _check_patches(corners, values, len(columns))
    side_length = estimate_grid_spacing(corners) if patch_size is None else patch_size
    if not 0 < side_length < np.inf:
        raise InputError(
            f"the patch size must be positive and finite, got {side_length}; pass patch_size, "
            "which cannot be inferred from a single patch"
        )

    middles = np.broadcast_to(np.asarray(middle, float), len(columns))
    units = np.broadcast_to(np.asarray(unit, float), len(columns))
    scales = map(ColorScale, middles.tolist(), units.tolist())
    scale_ticks = {
        name: _list_tick_colors(scale) for name, scale in zip(columns, scales, strict=True)
    }
    colors = ColorScale().to_rgb(((values - middles) / units).max(axis=1))
    tile_metadata = {key: str(value) for key, value in metadata.items()}

    lines = []
    for (x, y), row, color in zip(corners.tolist(), values.tolist(), colors.tolist(), strict=True):
        measurements = dict(zip(columns, row, strict=True))
        properties = {"objectType": "tile", "color": color, "measurements": measurements}
        if tile_metadata:
            properties["metadata"] = tile_metadata
        geometry = _make_square(x, y, side_length)
        feature = {"type": "Feature", "geometry": geometry, "properties": properties}
        lines.append(json.dumps(feature, separators=(",", ":")))

    legend_json = json.dumps({"meaning": legend, "scales": scale_ticks})
    features_json = ",\n".join(lines)
    text = (
        f'{{"type":"FeatureCollection","legend":{legend_json},"features":[\n{features_json}\n]}}\n'
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def _check_patches(corners: FloatArray, values: FloatArray, column_count: int) -> None:
    if corners.shape != (len(values), 2):
        raise InputError(
            f"coords must have the shape ({len(values)}, 2) to match scores, got {corners.shape}"
        )
    if not (np.isfinite(corners).all() and np.isfinite(values).all()):
        raise InputError("coords and scores must be finite")
    if values.shape[1] != column_count:
        raise InputError(
            f"scores has {values.shape[1]} columns; pass one score per patch, or a dict with a "
            "column for each class"
        )


def _list_tick_colors(scale: ColorScale) -> list[dict[str, object]]:
    return [{"score": score, "color": scale.to_rgb(score).tolist()} for score in scale.ticks]


def _make_square(x: float, y: float, side_length: float) -> dict[str, object]:
    right = x + side_length
    bottom = y + side_length
    ring = [[x, y], [right, y], [right, bottom], [x, bottom], [x, y]]
    return {"type": "Polygon", "coordinates": [ring]}
