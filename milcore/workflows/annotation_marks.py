"""Mark the patches of a dataset from a directory of QuPath GeoJSON files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from milcore.data.grids import estimate_grid_spacing
from milcore.inspection import Slide
from milcore.io import Dataset
from milcore.io.annotations import Annotation, class_marks, patch_marks, read_outlines
from milcore.linalg import FloatArray, IntArray
from milcore.utils import InputError, Option, format_list, warn
from milcore.workflows.dataset_conversion import make_slides
from milcore.workflows.frontend import Frontend
from milcore.workflows.options import TrainingOptions, make_column_option

_IMAGE_EXTENSIONS = ("svs", "tif", "tiff", "ndpi", "mrxs", "scn", "vsi", "czi", "bif", "png", "jpg")
_GEOJSON_SUFFIXES = (".geojson", ".json")

# The end of an error message about missing coordinates.
COORDINATES_HINT = (
    "; they are read from the dataset `coords` of HDF5 files, or from a table with ",
    Option("coords", ["X", "Y"]),
)


def apply_annotations(dataset: Dataset, options: TrainingOptions, frontend: Frontend) -> Dataset:
    """Return `dataset` with the marks from `options.annotations`; unchanged if that is None."""
    if options.annotations is None:
        if options.annotation_class or options.mpp is not None:
            raise InputError(
                Option("annotation_class"),
                " and ",
                Option("mpp"),
                " require ",
                Option("annotations"),
            )
        return dataset
    if dataset.marks is not None:
        raise InputError(
            Option("marks"), " and ", Option("annotations"), " both mark instances; remove one"
        )

    directory = Path(options.annotations)
    slides = _list_slides(dataset)
    pixel_size = get_pixel_size(dataset, options.mpp)
    paths = _match_annotation_files(directory, [slide.name for slide, _ in slides])
    outlines_by_slide = {name: read_outlines(path) for name, path in paths.items()}
    class_names = [outline.name for outlines in outlines_by_slide.values() for outline in outlines]
    mark_by_class = class_marks(class_names, options.annotation_class or ())

    marks = np.full(dataset.rows.shape[0], np.nan)
    uncovered_slides = []
    for slide, rows in slides:
        outlines = outlines_by_slide.get(slide.name)
        if not outlines:
            continue
        slide_marks = _mark_slide(slide, outlines, mark_by_class, pixel_size)
        # Witness outlines that miss every patch would mark the entire slide as negative.
        has_witness_outline = any(mark_by_class[outline.name] == 1 for outline in outlines)
        if has_witness_outline and not np.any(slide_marks == 1):
            uncovered_slides.append(slide.name)
        else:
            marks[rows] = slide_marks
    if np.isnan(marks).all():
        raise InputError(
            f"the outlines in {directory} mark no patch; check that they are in pixels of the "
            "slide at full resolution, like the coordinates"
        )

    if uncovered_slides:
        warn(f"the outlines cover no patch of {format_list(uncovered_slides)}, which stay unmarked")
    witness_classes = [name for name, mark in mark_by_class.items() if mark == 1]
    frontend.send_note(
        f"the outlines of {len(paths):,} slides mark {np.sum(marks == 1):,} patches as witnesses "
        f"(class: {format_list(witness_classes) or 'none'}), and {np.sum(marks == 0):,} as negative"
    )
    return replace(dataset, marks=marks)


def get_pixel_size(dataset: Dataset, mpp: float | None) -> float:
    """Return the size of one slide pixel in the unit of `dataset.coords`."""
    if dataset.coord_unit == "unknown":
        raise InputError(
            "the files record no scale for their coordinates, or conflicting scales, so the "
            "patches cannot be placed in QuPath; score tables and ",
            Option("marks"),
            " need no scale",
        )
    if dataset.coord_unit == "um" and mpp is None:
        raise InputError(
            "the coordinates are in micrometers, but QuPath uses pixels; pass the pixel size, "
            "as in ",
            Option("mpp", 0.25),
        )
    if dataset.coord_unit == "px" and mpp is not None:
        raise InputError("the coordinates are already in pixels; remove ", Option("mpp"))
    if mpp is not None and not 0 < mpp < np.inf:
        raise InputError(Option("mpp"), f" must be positive and finite, not {mpp:g}")
    return mpp or 1.0


def _list_slides(dataset: Dataset) -> list[tuple[Slide, IntArray]]:
    """Return each slide with the indices of its patches in `dataset.rows`."""
    if dataset.offsets is None or dataset.ids is None or dataset.coords is None:
        raise InputError(
            Option("annotations"),
            " requires bags of patches with x and y coordinates",
            *COORDINATES_HINT,
            " and ",
            make_column_option("bag"),
        )
    slides = make_slides(dataset)
    bags = zip(dataset.ids, dataset.offsets[:-1], np.diff(dataset.offsets), strict=True)
    return [
        (slide, start + slide.indices)
        for bag_id, start, size in bags
        for slide in slides.iter_bag_slides(bag_id, start, size)
    ]


def _mark_slide(
    slide: Slide, outlines: Sequence[Annotation], mark_by_class: dict[str, float], pixel_size: float
) -> FloatArray:
    """Return 1, 0 or NaN for each patch of `slide`."""
    if slide.coords is None:
        raise InputError(f"the slide {slide.name} has outlines, but no patch coordinates")
    patch_size = slide.patch_size or estimate_grid_spacing(slide.coords)
    if np.isnan(patch_size):
        raise InputError(
            f"the slide {slide.name} has one patch, so the patch size is unknown; mark it with ",
            Option("marks"),
        )
    return patch_marks(outlines, mark_by_class, slide.coords / pixel_size, patch_size / pixel_size)


def _match_annotation_files(directory: Path, slide_names: Sequence[str]) -> dict[str, Path]:
    """Return the GeoJSON file of each slide that has one, by the name of the slide."""
    if not directory.is_dir():
        raise InputError(
            Option("annotations"), f" must be a directory of GeoJSON files; {directory} is not"
        )
    slides_by_stem = defaultdict(set)
    for name in slide_names:
        slides_by_stem[PurePosixPath(name).name.casefold()].add(name)

    paths: dict[str, Path] = {}
    unmatched_files = []
    for path in sorted(directory.rglob("*")):
        if path.suffix.lower() not in _GEOJSON_SUFFIXES or path.name.startswith("."):
            continue
        stems = [stem for stem in _list_candidate_stems(path) if stem in slides_by_stem]
        if not stems:
            unmatched_files.append(path.name)
            continue
        matches = sorted(slides_by_stem[stems[0]])
        if len(matches) > 1:
            raise InputError(f"{path} could belong to any of the slides {format_list(matches)}")
        (name,) = matches
        if name in paths:
            raise InputError(f"{paths[name]} and {path} both annotate the slide {name}; remove one")
        paths[name] = path

    if not paths:
        raise InputError(
            f"no file in {directory} matches a slide name, as {slide_names[0]}.geojson would; it "
            f"contains {format_list(unmatched_files) or 'no GeoJSON files'}"
        )
    if unmatched_files:
        warn(f"ignored files in {directory} that match no slide: {format_list(unmatched_files)}")
    return paths


def _list_candidate_stems(path: Path) -> list[str]:
    """Return SLIDE for the patterns SLIDE.geojson, SLIDE.svs.geojson and PREFIX.SLIDE.geojson."""
    stem = path.stem.casefold()
    image_stem, _, extension = stem.rpartition(".")
    image_stems = [image_stem] if extension in _IMAGE_EXTENSIONS else []
    return [stem, *image_stems, stem.partition(".")[2]]
