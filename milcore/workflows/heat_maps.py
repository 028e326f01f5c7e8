"""Write instance scores as GeoJSON heat maps, or as a figure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from milcore import plots
from milcore.data.grids import estimate_grid_spacing
from milcore.inspection import (
    ColorScale,
    ScoreLayer,
    Slide,
    Slides,
    has_additive_odds,
    iter_score_layers,
    write_geojson,
)
from milcore.linalg import IntArray
from milcore.plots.figures import format_label, make_panels
from milcore.report import describe_colors
from milcore.utils import InputError, Option, UniqueFileStems, format_list, warn
from milcore.workflows.annotation_marks import COORDINATES_HINT, get_pixel_size
from milcore.workflows.dataset_conversion import make_slides
from milcore.workflows.frontend import Frontend
from milcore.workflows.prediction_data import PredictionData

MAX_PANEL_COUNT = 12  # More panels would be too small to read.
MAX_LABELED_BAR_COUNT = 12  # The names of more instances would not fit under their bars.
MAX_TITLE_WIDTH = 38  # The number of characters that fit above a panel.
PANEL_HEIGHT_INCHES = 4.2


@dataclass(frozen=True, eq=False)
class HeatMapWriter:
    """Colors the instances of selected bags, on one color scale per model.

    Attributes:
        complete_indices: The examples that determine the color scale. These are all that the
            model can take, so that the scale does not depend on the selection.
        selected_indices: The examples to write; a sorted subset of `complete_indices`.
        pos_label: The class to explain, or None for the model's default.
    """

    data: PredictionData
    complete_indices: IntArray
    selected_indices: IntArray
    pos_label: object
    frontend: Frontend

    def write_geojson(
        self, path: Path, top: int, patch_size: float | None, mpp: float | None
    ) -> None:
        """Write one GeoJSON file per slide, because each slide has its own coordinate system.

        Args:
            top: The number of top-scoring instances to write per bag, or 0 for all.
        """
        pixel_size = get_pixel_size(self.data.dataset, mpp)
        slides = [slide for index in self.selected_indices for slide in self._iter_slides(index)]
        _check_slide_geometry(slides, patch_size)
        has_several_slides = len(slides) > 1
        file_stems = UniqueFileStems()
        scales_by_legend = {}
        for slide, layers in self._iter_scored_slides(self.selected_indices):
            top_indices = [layer.get_top_indices(top or len(layer.scores)) for layer in layers]
            is_included = np.isin(slide.indices, np.concatenate(top_indices))
            if slide.coords is None or not is_included.any():
                continue
            label = layers[0].target_label if len(layers) == 1 else "one of the labels"
            legend = self._describe_colors(label)
            scales_by_legend[legend] = layers[0].scale
            slide_path = path
            if has_several_slides:
                slide_path = path.with_stem(file_stems.allocate_stem(f"{path.stem}.{slide.name}"))
            tile_size = _get_tile_size(slide, patch_size)
            corners = slide.coords[is_included] + self._get_corner_shift(slide, tile_size)
            instance_indices = slide.indices[is_included]
            write_geojson(
                slide_path,
                corners / pixel_size,
                {_get_measurement_name(layer): layer.scores[instance_indices] for layer in layers},
                tile_size / pixel_size,
                middle=[layer.scale.middle for layer in layers],
                unit=[layer.scale.unit for layer in layers],
                legend=legend,
                slide=slide.name,
                **({} if label is None else {"about": label}),
            )

        self._report_color_scale(scales_by_legend)
        if has_several_slides:
            pattern = path.with_stem(f"{path.stem}.SLIDE")
            self.frontend.send_note(f"wrote {len(file_stems):,} files, one per slide: {pattern}")

    def write_figure(self, path: Path) -> None:
        """Draw the heat map of each slide, or its sorted scores if it has no coordinates."""
        scored_slides = self._iter_scored_slides(self.selected_indices[:MAX_PANEL_COUNT])
        panels = [(slide, layer) for slide, layers in scored_slides for layer in layers]
        if max(len(panels), len(self.selected_indices)) > MAX_PANEL_COUNT:
            self.frontend.send_note(
                f"the figure shows the first {MAX_PANEL_COUNT} panels; select others with ",
                Option("only"),
            )
        figure, axes = make_panels(min(len(panels), MAX_PANEL_COUNT), height=PANEL_HEIGHT_INCHES)
        for ax, (slide, layer) in zip(axes, panels, strict=False):
            if slide.coords is None and len(slide.indices) <= MAX_LABELED_BAR_COUNT:
                self._draw_labeled_bars(slide, layer, ax)
            else:
                plots.slide_scores(layer, slide, ax=ax)
            legend = self._describe_colors(layer.target_label)
            plots.colorbar(
                layer.scale, figure, legend, ax=ax, location="bottom", aspect=30, pad=0.03
            )
            ax.set_title(_format_panel_title(slide, layer), loc="left", size="medium")
        plots.save(figure, path)

    @cached_property
    def _slides(self) -> Slides:
        return make_slides(self.data.dataset)

    def _iter_slides(self, example_index: int) -> Iterator[Slide]:
        examples = self.data.examples
        start, stop = examples.offsets[example_index : example_index + 2]
        return self._slides.iter_bag_slides(examples.ids[example_index], start, stop - start)

    def _iter_scored_slides(self, indices: IntArray) -> Iterator[tuple[Slide, list[ScoreLayer]]]:
        """Yield each slide of the examples at `indices`, with one layer of scores per output."""
        layers_by_bag = iter_score_layers(
            self.data.model.estimator,
            self.data.examples.select(self.complete_indices),
            np.searchsorted(self.complete_indices, indices),
            self.data.model.input_schema.label_names,
            self.pos_label,
        )
        for index, layers in zip(indices, layers_by_bag, strict=True):
            for slide in self._iter_slides(index):
                yield slide, layers

    def _get_corner_shift(self, slide: Slide, tile_size: float) -> float:
        """Return the offset that keeps a resized tile centered, if the files record centers."""
        if not self.data.dataset.centred:
            return 0.0
        return ((slide.patch_size or 0.0) - tile_size) / 2

    def _describe_colors(self, label: object) -> str:
        return describe_colors(self.data.model.estimator.reduction(), label)

    def _report_color_scale(self, scales_by_legend: dict[str, ColorScale]) -> None:
        legend, scale = list(scales_by_legend.items())[-1]
        if len(scales_by_legend) > 1:
            legend = self._describe_colors("each bag's predicted class")
        if has_additive_odds(self.data.model.estimator):
            colors = "white is -log(n) in a bag of n patches, which leaves the bag undecided"
        else:
            low, _, center, _, high = scale.ticks.values()
            colors = f"white is {center}, and the colors saturate at {low} and {high}"
        self.frontend.send_note(f"{legend}; {colors}")

    def _draw_labeled_bars(self, slide: Slide, layer: ScoreLayer, ax: Axes) -> None:
        scores = layer.scores[slide.indices]
        order = np.argsort(-scores)
        names = slide.instance_names[order]
        plots.instance_scores(scores[order], names=names, scale=layer.scale, ax=ax)
        legend = ax.get_legend()
        if legend is not None:
            legend.remove()
        ax.set_xlabel(self._slides.noun)


def _check_slide_geometry(slides: Sequence[Slide], patch_size: float | None) -> None:
    """Check that some slides have coordinates, and that each of those has a tile size."""
    names_without_coords = [slide.name for slide in slides if slide.coords is None]
    if len(names_without_coords) == len(slides):
        raise InputError(
            "GeoJSON requires the x and y coordinates of each patch", *COORDINATES_HINT
        )
    if names_without_coords:
        warn(f"skipped slides without coordinates: {format_list(names_without_coords)}")
    for slide in slides:
        if slide.coords is not None and np.isnan(_get_tile_size(slide, patch_size)):
            raise InputError(
                f"the slide {slide.name} has one patch, so the patch size is unknown; pass ",
                Option("patch_size"),
            )


def _get_tile_size(slide: Slide, requested_size: float | None) -> float:
    assert slide.coords is not None
    return requested_size or slide.patch_size or estimate_grid_spacing(slide.coords)


def _get_measurement_name(layer: ScoreLayer) -> str:
    """Return the name under which QuPath lists the scores of `layer`."""
    if "name" in layer.prediction:
        return f"score:{layer.prediction['name']}"
    return "score"


def _format_panel_title(slide: Slide, layer: ScoreLayer) -> str:
    label = layer.prediction.get("label", "")
    if isinstance(label, float | np.floating):
        label = f"{label:.3g}"
    if "name" in layer.prediction:
        label = f"{layer.prediction['name']} = {label}"
    name_lines = format_label(slide.name, MAX_TITLE_WIDTH)
    prediction_line = format_label(f"predicted: {label}", MAX_TITLE_WIDTH, 1)
    return f"{name_lines}\n{prediction_line}"
