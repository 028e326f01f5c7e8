"""Thumbnails of entire slides, from a directory that the user provides."""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from milcore.inspection import Slide
from milcore.utils import InputError, MilcoreWarning, translate_read_errors

SIZES_FILE_NAME = "sizes.csv"
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
# Endings that are ignored when a file name is matched with a slide name.
_IGNORED_ENDING = re.compile(r"(\.(svs|ndpi|mrxs|scn|tiff?|h5|pt|npy))?([_.-]thumb(nail)?)?$")
# Enough for print.
_MAX_SIDE_PIXELS = 1200
# The relative difference that is allowed between the aspect ratios of a thumbnail and its slide.
_ASPECT_RATIO_TOLERANCE = 0.02


class Thumbnail(NamedTuple):
    """The result of looking up one slide.

    Attributes:
        image: The RGB image, or None if there is none.
        slide_size: The width and height that `image` covers; None if a map cannot be overlaid.
        remark: A sentence for the caption if the image or the overlay is missing.
    """

    image: Image.Image | None = None
    slide_size: tuple[float, float] | None = None
    remark: str = ""


class Thumbnails:
    """A directory of images that are named after their slides, with an optional `sizes.csv`.

    Args:
        directory: None means that there are no thumbnails.
        slide_names: At least one of these must have an image, or `InputError` is raised.
    """

    def __init__(
        self, directory: str | os.PathLike[str] | None, slide_names: Iterable[object]
    ) -> None:
        self.paths: dict[str, Path] = {}
        self._sizes: dict[str, tuple[float, float]] = {}
        if directory is None:
            return
        directory = Path(directory)
        if not directory.is_dir():
            raise InputError(f"the thumbnail directory {directory} does not exist")
        for path in sorted(directory.iterdir()):
            if path.suffix.lower() in _IMAGE_SUFFIXES:
                self.paths[_normalize_name(path.stem)] = path
        names = list(map(str, slide_names))
        if not any(_normalize_name(name) in self.paths for name in names):
            raise InputError(
                f"{directory} has an image of none of the slides; name each image after its "
                f"slide, such as {names[0]}.png or {names[0]}.jpg"
            )
        if (directory / SIZES_FILE_NAME).is_file():
            self._sizes = _read_slide_sizes(directory / SIZES_FILE_NAME)

    def load_thumbnail(self, slide: Slide) -> Thumbnail:
        """Read the image of `slide`, and check whether a heat map can be overlaid on it."""
        image = self._read_image(slide)
        if image is None:
            return Thumbnail(remark="There is no thumbnail of this slide." if self.paths else "")
        if slide.coords is None:
            return Thumbnail(image)
        size = self._sizes.get(_normalize_name(slide.name), slide.size)
        if size is None:
            reason = (
                f"the slide's width and height are neither in its file nor in {SIZES_FILE_NAME}"
            )
        elif not _has_aspect_ratio(image, size):
            reason = "the thumbnail does not have the proportions of the whole slide"
        elif np.any(slide.coords.max(axis=0) > size):
            reason = "some patches lie outside the slide's width and height"
        else:
            return Thumbnail(image, size)
        return Thumbnail(image, remark=f"The map is not laid on the tissue, since {reason}.")

    def _read_image(self, slide: Slide) -> Image.Image | None:
        """Return the image on a white background, or None if it is missing or unreadable."""
        path = self.paths.get(_normalize_name(slide.name))
        if path is None:
            return None
        try:
            with Image.open(path) as stored_image:
                image = ImageOps.exif_transpose(_reduce_bit_depth(stored_image))
                image.thumbnail((_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
                background = Image.new("RGBA", image.size, "white")
                return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            # One unreadable image must not discard results that took long to compute.
            warnings.warn(f"cannot show {path}: {error}", MilcoreWarning, stacklevel=2)
            return None


def _reduce_bit_depth(image: Image.Image) -> Image.Image:
    """Scale a 16-bit grayscale image to the range 0 to 255, at which `convert` clips values."""
    if not image.mode.startswith("I;16"):
        return image
    return image.convert("I").point(lambda value: value / 256)


def _normalize_name(name: str) -> str:
    return _IGNORED_ENDING.sub("", name.strip().lower())


def _has_aspect_ratio(image: Image.Image, size: tuple[float, float]) -> bool:
    relative_ratio = np.divide(*image.size) / np.divide(*size)
    rounding_error = 1 / min(image.size)
    return bool(abs(relative_ratio - 1) <= _ASPECT_RATIO_TOLERANCE + rounding_error)


def _read_slide_sizes(path: Path) -> dict[str, tuple[float, float]]:
    with translate_read_errors(path, Exception):
        table = pd.read_csv(path, dtype=str, keep_default_na=False).rename(columns=str.lower)
    if not {"slide", "width", "height"} <= set(table.columns):
        raise InputError(f"{path} needs the columns slide, width and height")
    sizes = table[["width", "height"]].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    is_valid = (np.isfinite(sizes) & (sizes > 0)).all(axis=1)
    if not is_valid.all():
        line_number = is_valid.argmin() + 2
        raise InputError(
            f"{path}, line {line_number}: the width and height must be numbers above 0"
        )
    return {
        _normalize_name(name): (width, height)
        for name, (width, height) in zip(table["slide"], sizes.tolist(), strict=True)
    }
