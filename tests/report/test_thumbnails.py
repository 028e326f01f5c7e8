"""Thumbnails are displayed as an image viewer displays them."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from milcore.inspection import Slide
from milcore.report.thumbnails import Thumbnails


def load_gray_values(directory):
    slide = Slide("slide", np.arange(1), None)
    image = Thumbnails(directory, ["slide"]).load_thumbnail(slide).image
    return np.asarray(image)[..., 0].astype(int)


@pytest.mark.parametrize(("orientation", "degrees"), [(1, 0), (3, 180), (6, 90), (8, 270)])
def test_thumbnail_applies_exif_orientation(orientation, degrees, tmp_path):
    expected = np.full((32, 48), 255, np.uint8)
    expected[:16, :16] = 40
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored_image = Image.fromarray(expected).rotate(degrees, expand=True)
    stored_image.save(tmp_path / "slide.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(load_gray_values(tmp_path), expected, atol=3)


@pytest.mark.parametrize(("suffix", "dtype"), [("png", "<u2"), ("tif", "<u2"), ("tif", ">u2")])
def test_thumbnail_scales_16_bit_values(suffix, dtype, tmp_path):
    values = np.tile(np.linspace(2000, 60000, 30), (20, 1)).astype(dtype)
    Image.fromarray(values).save(tmp_path / f"slide.{suffix}")
    np.testing.assert_allclose(load_gray_values(tmp_path), values // 256, atol=1)
