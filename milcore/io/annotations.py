"""Instance labels (marks) of patches, from the outlines that QuPath exports as GeoJSON."""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from milcore.io.formats.reader import import_optional
from milcore.io.text import format_quoted_list, load_text, normalize_column_name
from milcore.linalg import FloatArray
from milcore.utils import InputError, Option

if TYPE_CHECKING:
    from shapely import Geometry

UNCLASSIFIED = "unclassified"
_REGION_CLASS = "Region*"  # QuPath's class for the area under analysis.
_WITNESS_CLASSES = frozenset(
    {"tumor", "tumour", "cancer", "carcinoma", "metastasis", "lesion", "positive", "witness", "1"}
)
_NON_WITNESS_CLASSES = frozenset(
    {"normal", "benign", "negative", "nontumor", "nontumour", "0"}
    | {"stroma", "immunecells", "necrosis", "other"}
)
_MALFORMED_JSON_ERRORS = (ValueError, TypeError, LookupError, AttributeError)
# A patch is shrunk by this fraction of its side, so that a common edge is not an overlap.
_INSET_FRACTION = 0.01


class Annotation(NamedTuple):
    """A Shapely geometry in pixels and its class `name`. Tiles and detections are not manual."""

    geometry: "Geometry"
    name: str
    is_manual: bool = True


def read_outlines(path: str | os.PathLike[str]) -> list[Annotation]:
    """Return the manual annotations in a file, and the tiles and detections that have a class."""
    path = Path(path)
    shapely = import_optional(path, "shapely", "annotations")
    text = load_text(path)
    outlines = []
    try:
        content = json.loads(text)
        features = content if isinstance(content, list) else content.get("features", [content])
        for feature in features:
            properties = feature.get("properties") or {}
            class_name = properties.get("classification") or {}
            if isinstance(class_name, dict):
                class_name = class_name.get("name") or ": ".join(class_name.get("names", ()))
            object_type = properties.get("objectType", properties.get("object_type"))
            is_manual = object_type in (None, "annotation")
            if class_name or is_manual:
                shape = feature["geometry"] if feature.get("type") == "Feature" else feature
                geometry = shapely.make_valid(shapely.geometry.shape(shape))
                outlines.append(Annotation(geometry, str(class_name or UNCLASSIFIED), is_manual))
    except (*_MALFORMED_JSON_ERRORS, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} is not GeoJSON with outlines: {error}") from None
    return [outline for outline in outlines if not outline.geometry.is_empty]


def class_marks(names: Iterable[str], witnesses: Collection[str] = ()) -> dict[str, float]:
    """Return the mark (1, 0 or NaN) of each outline class in `names`.

    As in QuPath, "Tumor: Invasive" is derived from "Tumor", and a class that ends in * is ignored.

    Args:
        witnesses: The classes that outline witnesses, including the classes derived from them. By
            default each class must have a customary name, such as Tumor or Normal.
    """
    names = sorted(set(names))
    lineages = {name: _parse_class_name(name) for name in names if not name.endswith("*")}
    if witnesses:
        witness_lineages = [_parse_class_name(name) for name in witnesses]
        for name, ancestor in zip(witnesses, witness_lineages, strict=True):
            if not any(_is_derived(lineage, ancestor) for lineage in lineages.values()):
                raise InputError(
                    f"no outline has the class {name!r}, only {format_quoted_list(names)}"
                )
    else:
        _check_customary_classes(lineages)
        witness_lineages = [(name,) for name in _WITNESS_CLASSES]

    marks = dict.fromkeys(names, np.nan)
    for name, lineage in lineages.items():
        if any(_is_derived(lineage, ancestor) for ancestor in witness_lineages):
            marks[name] = 1.0
        elif name != UNCLASSIFIED:  # An outline without a class is no evidence against a witness.
            marks[name] = 0.0
    return marks


def patch_marks(
    outlines: Iterable[Annotation], marks: dict[str, float], coords: ArrayLike, patch_size: float
) -> FloatArray:
    """Return 1, 0 or NaN for each patch of a slide, from the smallest outline around its center.

    If all outlines of the slide are manually drawn witness areas, the annotation is taken to be
    exhaustive, and patches outside them are 0. Otherwise the outlines may be a few corrections,
    and those patches are NaN. If the slide has outlines of the class Region*, the annotation is
    exhaustive only inside them.

    Args:
        marks: The mark of each class, as returned by `class_marks`.
        coords: Shape (n_patches, 2); the top left corner of each patch, in pixels.
    """
    import shapely

    corners = np.asarray(coords, dtype=float)[:, :2]
    lower_bounds = corners + _INSET_FRACTION * patch_size
    upper_bounds = corners + (1 - _INSET_FRACTION) * patch_size
    patch_tree = shapely.STRtree(shapely.box(*lower_bounds.T, *upper_bounds.T))
    outlines = sorted(outlines, key=lambda outline: -outline.geometry.area)
    regions = [outline.geometry for outline in outlines if outline.name == _REGION_CLASS]
    outlines = [outline for outline in outlines if outline.name != _REGION_CLASS]
    marked_outlines = [outline for outline in outlines if not np.isnan(marks[outline.name])]
    is_exhaustive = bool(marked_outlines) and all(
        marks[outline.name] and outline.is_manual and outline.geometry.area
        for outline in marked_outlines
    )

    result = np.full(len(corners), 0.0 if is_exhaustive else np.nan)
    if regions:
        is_reviewed = shapely.contains_xy(shapely.union_all(regions), *(corners + patch_size / 2).T)
        result[~is_reviewed] = np.nan
    assignments = []
    for outline in outlines:
        mark = marks[outline.name]
        overlapping = patch_tree.query(outline.geometry, predicate="intersects")
        centers = corners[overlapping] + patch_size / 2
        enclosed = overlapping[shapely.contains_xy(outline.geometry, *centers.T)]
        if mark == 1:
            result[overlapping] = np.nan
        # A point, or an outline too small to contain a center, marks the patches that it overlaps.
        assignments.append((enclosed if len(enclosed) else overlapping, mark))
    for patch_indices, mark in assignments:
        result[patch_indices] = mark
    return result


def _parse_class_name(name: str) -> tuple[str, ...]:
    """Return the normalized names of a class's ancestors and of itself, the base class first."""
    return tuple(normalize_column_name(part).replace("-", "") for part in name.split(":"))


def _is_derived(lineage: tuple[str, ...], ancestor: tuple[str, ...]) -> bool:
    """Return True if the class `lineage` is `ancestor` or is derived from it."""
    return lineage[: len(ancestor)] == ancestor


def _check_customary_classes(lineages: Mapping[str, tuple[str, ...]]) -> None:
    """Raise `InputError` unless the name of each base class says whether it outlines witnesses."""
    customary_names = _WITNESS_CLASSES | _NON_WITNESS_CLASSES
    unknown_names = [
        name for name, lineage in lineages.items() if lineage[0] not in customary_names
    ]
    if not unknown_names:
        return
    hint = ""
    if UNCLASSIFIED in unknown_names:
        hint = (
            f". {UNCLASSIFIED!r} stands for the outlines without a class; an outline's name in "
            "QuPath is not its class"
        )
    raise InputError(
        f"it is unknown whether outlines of the class {format_quoted_list(unknown_names)} contain "
        f"witnesses; specify each witness class among {format_quoted_list(list(lineages))} with ",
        Option("annotation_class", placeholder="NAME"),
        hint,
    )
