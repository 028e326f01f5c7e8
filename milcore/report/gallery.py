"""A gallery with a card for each bag: the maps of its slides, and its top instances."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from PIL import ImageOps

from milcore import plots
from milcore.inference import BagModel, ModelAdapter
from milcore.inspection import ScoreLayer, Slide, Slides
from milcore.plots.figures import format_label
from milcore.report.blocks import Table
from milcore.report.charts import Chart
from milcore.report.descriptions import describe_colors
from milcore.report.formatting import capitalize_first
from milcore.report.images import MAX_IMAGE_BYTES, draw_slide, encode_data_url, render_slide
from milcore.report.thumbnails import Thumbnails

_TOP_INSTANCE_COUNT = 5
# The images of a report share this budget, so that it can be sent by email.
_TOTAL_IMAGE_BYTES = 5_000_000
_MIN_IMAGE_BYTES = 1_500
_MIN_SIDE_PIXELS = 260
_MAX_SIDE_PIXELS = 700


class Card(NamedTuple):
    """One bag of a gallery.

    Attributes:
        row_start: The index of the bag's first row in `Slides`.
        tag: A short label, such as the reason why the bag was selected.
        is_alert: Whether `tag` is a reason to doubt the prediction.
        details: Named values to print, such as the true and the predicted label.
    """

    name: object
    row_start: int
    layer: ScoreLayer
    tag: str
    is_alert: bool
    details: Mapping[str, str]


class Gallery:
    """Cards on one color scale. Images are rendered one at a time, as the template needs them.

    Attributes:
        legend: The color bar, with the title and the note of the gallery.
    """

    def __init__(
        self, cards: list[Card], note: str, model: BagModel, slides: Slides, thumbnails: Thumbnails
    ) -> None:
        adapter = ModelAdapter(model)
        scale_note = "One colour scale serves all."
        # Scales differ between folds, between outputs, or between bag sizes.
        if len({card.layer.scale for card in cards}) > 1:
            cards = [card._replace(layer=card.layer.standardize()) for card in cards]
            if adapter.has_signed_scores:
                scale_note += (
                    " It counts from the score that would leave a bag of that size undecided."
                )
            else:
                scale_note += " It counts standard deviations from a model's median instance."
        self.cards = cards
        self._reduction = adapter.reduction
        self._slides = slides
        self._thumbnails = thumbnails
        self._has_common_target = len({card.layer.target_label for card in cards}) == 1

        all_slides = [slide for card in cards for slide in self._list_slides(card)]
        if any(slide.coords is not None for slide in all_slides):
            title = "Heat maps"
            layout_note = "A ring marks the patch that counts most on each slide."
        else:
            title = "Instance scores"
            layout_note = "The instances have no coordinates, so their scores are shown in order."
        full_note = f"{scale_note} {note} {layout_note}"
        self.legend = Chart("legend", title, full_note, self._draw_legend, {}, size=(4.4, 0.85))

        image_count = len(all_slides) * (2 if thumbnails.paths else 1)
        bytes_per_image = _TOTAL_IMAGE_BYTES // image_count
        self._max_bytes = int(np.clip(bytes_per_image, _MIN_IMAGE_BYTES, MAX_IMAGE_BYTES))

    def format_details(self, card: Card) -> list[str]:
        """Return the lines of text on `card`."""
        lines = [f"{capitalize_first(name)}: {text}" for name, text in card.details.items()]
        if not self._has_common_target:
            lines.append(f"Here {describe_colors(self._reduction, card.layer.target_label)}.")
        return lines

    def iter_images(self, card: Card) -> Iterator[tuple[dict[str, str], str]]:
        """Yield, for each slide, the data URLs of its images by their alt text, and a caption."""
        side_pixels = int(np.clip(4 * np.sqrt(self._max_bytes), _MIN_SIDE_PIXELS, _MAX_SIDE_PIXELS))
        slides = self._list_slides(card)
        for number, slide in enumerate(slides, 1):
            thumbnail = self._thumbnails.load_thumbnail(slide)
            score_image, photo = render_slide(card.layer, slide, thumbnail, side_pixels)
            urls = {}
            if photo is not None:
                photo = ImageOps.contain(photo, (side_pixels, side_pixels))
                urls[f"thumbnail of {slide.name}"] = encode_data_url(
                    photo, self._max_bytes, is_photo=True
                )
            plot_type = "sorted scores" if slide.coords is None else "heat map"
            urls[f"{plot_type} of {slide.name}"] = encode_data_url(
                score_image, self._max_bytes, is_photo=thumbnail.slide_size is not None
            )
            sentences = []
            if len(slides) > 1:
                sentences.append(f"Slide {number}: {slide.name}.")
            elif slide.name != str(card.name):
                sentences.append(f"Slide {slide.name}.")
            if slide.coords is None and self._slides.coords is not None:
                sentences.append("This slide has no coordinates, and so no map.")
            yield urls, " ".join([*sentences, thumbnail.remark]).strip()

    def make_top_instance_table(self, card: Card) -> Table:
        """List the most influential instances, by their coordinates or else by their names."""
        slides = self._list_slides(card)
        layer = card.layer
        has_coords = any(slide.coords is not None for slide in slides)
        slide_header = ["slide"] if len(slides) > 1 else []
        location_header = ["x", "y"] if has_coords else [self._slides.noun]
        rows = []
        for rank, index in enumerate(layer.get_top_indices(_TOP_INSTANCE_COUNT), 1):
            number, slide = next(
                (number, slide) for number, slide in enumerate(slides, 1) if index in slide.indices
            )
            index_in_slide = np.searchsorted(slide.indices, index)
            row: list[object] = [rank, number] if slide_header else [rank]
            if slide.coords is not None:
                row += [f"{coordinate:.7g}" for coordinate in slide.coords[index_in_slide]]
            elif has_coords:
                row += ["", ""]
            else:
                row.append(slide.instance_names[index_in_slide])
            rows.append([*row, f"{layer.scores[index]:.3g}"])
        extreme = "Lowest" if layer.lowest_decides else "Highest"
        title = f"{extreme} {'patches' if has_coords else 'instances'}"
        return Table(rows, title, header=["", *slide_header, *location_header, "score"])

    def iter_charts(self) -> Iterator[Chart]:
        """Yield the map of each slide as a standalone figure, for export."""
        for card in self.cards:
            for slide in self._list_slides(card):
                data = {"instance": slide.instance_names}
                if slide.coords is not None:
                    data["x"], data["y"] = slide.coords.T
                data["score"] = card.layer.scores[slide.indices]
                draw = partial(self._draw_standalone_map, card.layer, slide)
                yield Chart(f"map-{slide.name}", slide.name, "", draw, data, size=(5, 5))

    def _list_slides(self, card: Card) -> list[Slide]:
        return list(self._slides.iter_bag_slides(card.name, card.row_start, len(card.layer.scores)))

    def _draw_legend(self, ax: Axes) -> None:
        layer = self.cards[0].layer
        target_label = layer.target_label if self._has_common_target else "what each card names"
        label = describe_colors(self._reduction, target_label)
        plots.colorbar(layer.scale, ax.figure, label, cax=ax, orientation="horizontal")

    def _draw_standalone_map(self, layer: ScoreLayer, slide: Slide, ax: Axes) -> None:
        draw_slide(layer, slide, self._thumbnails.load_thumbnail(slide), ax)
        ax.set_title(format_label(slide.name, 46), size="medium")
        label = describe_colors(self._reduction, layer.target_label)
        plots.colorbar(layer.scale, ax.figure, label, ax=ax, location="bottom", aspect=30, pad=0.1)
