"""List the instances that determine a saved model's predictions on a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from milcore.inspection import iter_explanations
from milcore.linalg import IntArray
from milcore.utils import ColumnTable, InputError, Option, format_list
from milcore.workflows.dataset_conversion import (
    add_instance_locations,
    translate_missing_extra,
)
from milcore.workflows.frontend import Frontend
from milcore.workflows.label_matching import match_label
from milcore.workflows.options import DataOptions, FilePath
from milcore.workflows.output_files import check_output_path, check_plot_path
from milcore.workflows.prediction_data import PredictionData, load_prediction_data
from milcore.workflows.saved_model import SavedModel, load_model

_BARCODE_SEPARATORS = "-_."


def explain_file(
    model_path: FilePath,
    path: FilePath,
    data_options: DataOptions | None = None,
    *,
    top: int | None = None,
    only: Sequence[str] | None = None,
    geojson: FilePath | None = None,
    patch_size: float | None = None,
    mpp: float | None = None,
    plot: FilePath | None = None,
    frontend: Frontend | None = None,
) -> Iterator[ColumnTable]:
    """Score the instances of a data file with a saved model, as `milcore explain` does.

    Args:
        model_path: A model file.
        path: A data file, or a directory with one file per bag.
        data_options: Options that override the input schema of the model. Its `positive` selects
            the class to explain.
        top: The number of instances per bag, or 0 for all. The default is all for GeoJSON and for
            AnnData, and otherwise 1.
        only: The ids or the patient barcodes of the bags to explain. The default is all bags.
        geojson: The output file for a QuPath heat map. Several slides get one file each.
        patch_size: The side length of a GeoJSON tile, in the unit of the coordinates.
        mpp: Micrometers per pixel, for GeoJSON from coordinates in micrometers.
        plot: The output file for a figure of the instance scores.
        frontend: Receives progress and notes.

    Returns:
        The table that `milcore explain` writes, in batches of rows that are computed on demand.
        `geojson` and `plot` are written before this function returns.
    """
    data_options = data_options or DataOptions()
    frontend = frontend or Frontend()
    input_paths = [model_path, path, *data_options.list_input_paths()]
    check_output_path(geojson, input_paths)
    check_plot_path(plot, [geojson, *input_paths])
    for name, value in {"patch_size": patch_size, "mpp": mpp}.items():
        if value is not None and geojson is None:
            raise InputError(Option(name), " applies only to GeoJSON output (FILE.geojson)")
        if value is not None and not 0 < value < np.inf:
            raise InputError(Option(name), f" must be positive and finite, not {value:g}")

    model = load_model(model_path)
    # A heat map shows one slide, so slides need not be grouped by patient.
    data_options = replace(data_options, each_slide=True)
    data = load_prediction_data(model, Path(path), data_options, frontend)
    pos_label = _resolve_explained_class(model, data_options.positive)
    if data.dataset.offsets is None:
        frontend.send_note("each example is one row, so that row is its top-scoring instance")
    complete_indices, _ = data.find_complete_examples(data_options.skip_missing)
    selected_indices = _select_examples(data, complete_indices, only)

    if geojson is not None or plot is not None:
        from milcore.workflows.heat_maps import HeatMapWriter  # matplotlib is slow to import.

        writer = HeatMapWriter(data, complete_indices, selected_indices, pos_label, frontend)
        with translate_missing_extra(data.problem):
            if geojson is not None:
                writer.write_geojson(Path(geojson), top or 0, patch_size, mpp)
            if plot is not None:
                writer.write_figure(Path(plot))
    if top is None:
        # The scores of single cells are usually joined to their table, so all are needed.
        top = 0 if data.dataset.format == "anndata" else 1
    return _iter_table_batches(data, selected_indices, top, pos_label)


def _resolve_explained_class(model: SavedModel, positive: object) -> object:
    """Return the class or the output that `positive` refers to, as the model writes it."""
    labels = model.input_schema.label_names or getattr(model.estimator, "classes_", None)
    if positive is None:
        return model.pos_label
    if labels is None:
        return positive
    return match_label(positive, np.asarray(labels))


def _select_examples(
    data: PredictionData, indices: IntArray, requested_ids: Sequence[str] | None
) -> IntArray:
    """Return those of `indices` whose examples match one of `requested_ids`; all by default."""
    if not requested_ids:
        return indices
    ids = data.examples.ids[indices].astype(str)
    is_selected = np.zeros(len(indices), dtype=bool)
    for requested_id in requested_ids:
        is_match = ids == requested_id
        if not is_match.any():  # A patient barcode matches the slide names that start with it.
            for separator in _BARCODE_SEPARATORS:
                is_match |= np.char.startswith(ids, requested_id + separator)
        if not is_match.any():
            _check_not_slide_name(data, requested_id)
            raise InputError(
                Option("only", requested_id), f" matches no id; the ids are {format_list(ids)}"
            )
        is_selected |= is_match
    return indices[is_selected]


def _check_not_slide_name(data: PredictionData, name: str) -> None:
    """Raise an `InputError` that names the bag, if `name` is one of the slides of a bag."""
    dataset = data.dataset
    if dataset.offsets is None or dataset.slides is None or name not in dataset.slides:
        return
    first_row = np.argmax(dataset.slide_index == dataset.slides.index(name))
    bag_id = data.examples.ids[np.searchsorted(dataset.offsets, first_row, "right") - 1]
    raise InputError(
        Option("only", name),
        f" is a slide of the bag {bag_id}; pass ",
        Option("only", str(bag_id)),
    )


def _iter_table_batches(
    data: PredictionData, indices: IntArray, top: int, pos_label: object
) -> Iterator[ColumnTable]:
    schema = data.model.input_schema
    examples = data.examples.select(indices)
    with translate_missing_extra(data.problem):
        batches = iter_explanations(data.model.estimator, examples, schema.label_names, pos_label)
        for batch in batches:
            table = batch.to_table(top)
            example_indices = indices[table.pop("example")]
            table["row"] = data.examples.offsets[example_indices] + table.pop("position")
            table = {"id": data.examples.ids[example_indices], **schema.decode_labels(table)}
            yield add_instance_locations(table, data.dataset)
