"""Render the scores of a slide as a raster image, and embed images as data URLs."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from milcore import plots
from milcore.inspection import ScoreLayer, Slide
from milcore.report.thumbnails import Thumbnail

MAX_IMAGE_BYTES = 150_000
# The longer side of an image, which determines the relative size of its text and witness marker.
_IMAGE_SIZE_INCHES = 3.6
_DOWNSCALE_FACTOR = 0.8


def draw_slide(layer: ScoreLayer, slide: Slide, thumbnail: Thumbnail, ax: Axes) -> None:
    """Draw the scores of `slide`, over `thumbnail` if that is known to fit."""
    background = None if thumbnail.slide_size is None else np.asarray(thumbnail.image)
    plots.slide_scores(layer, slide, thumbnail=background, slide_size=thumbnail.slide_size, ax=ax)


def render_slide(
    layer: ScoreLayer, slide: Slide, thumbnail: Thumbnail, side_pixels: int
) -> tuple[Image.Image, Image.Image | None]:
    """Return an image of the scores, and any thumbnail, cropped to the same region if it fits."""
    figure_size = (_IMAGE_SIZE_INCHES, _IMAGE_SIZE_INCHES)
    figure = Figure(figsize=figure_size, dpi=side_pixels / _IMAGE_SIZE_INCHES)
    canvas = FigureCanvasAgg(figure)
    photo = thumbnail.image
    if slide.coords is None:
        figure.set_size_inches(_IMAGE_SIZE_INCHES, _IMAGE_SIZE_INCHES / 2)
        draw_slide(layer, slide, thumbnail, figure.add_axes((0.17, 0.16, 0.81, 0.79)))
    else:
        ax = figure.add_axes((0, 0, 1, 1))
        draw_slide(layer, slide, thumbnail, ax)
        left, right = ax.get_xlim()
        bottom, top = ax.get_ylim()
        extent = np.array([right - left, bottom - top])
        figure.set_size_inches(*(_IMAGE_SIZE_INCHES * np.maximum(extent / extent.max(), 0.1)))
        figure.set_facecolor(ax.get_facecolor())
        ax.set_axis_off()
        if photo is not None and thumbnail.slide_size is not None:
            relative_box = np.array([left, top, right, bottom]) / np.tile(thumbnail.slide_size, 2)
            box = np.minimum(relative_box, 1) * np.tile(photo.size, 2)
            photo = photo.resize(canvas.get_width_height(), box=tuple(box))
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    return Image.fromarray(pixels).convert("RGB"), photo


def encode_data_url(image: Image.Image, max_bytes: int, is_photo: bool) -> str:
    """Encode a photo as JPEG and anything else as PNG, downscaled to at most `max_bytes`."""
    image_format = "jpeg" if is_photo else "png"
    while True:
        buffer = io.BytesIO()
        if is_photo:
            quality = 80 if max_bytes == MAX_IMAGE_BYTES else 60
            image.save(buffer, image_format, quality=quality, optimize=True)
        else:
            image.quantize(256, Image.Quantize.FASTOCTREE).save(buffer, image_format)
        if buffer.tell() <= max_bytes:
            payload = base64.b64encode(buffer.getvalue()).decode()
            return f"data:image/{image_format};base64,{payload}"
        width = 1 + int(_DOWNSCALE_FACTOR * image.width)
        height = 1 + int(_DOWNSCALE_FACTOR * image.height)
        image = image.resize((width, height))
