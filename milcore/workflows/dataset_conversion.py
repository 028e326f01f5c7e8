"""Convert the columns of a `Dataset` to the arguments of an estimator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from milcore.core import Reduction, Target
from milcore.core.instance_extras import MissingInstanceExtraError
from milcore.data import Bags
from milcore.inspection import Slides
from milcore.io import Dataset, normalize_column_name, read_edges
from milcore.linalg import AnyArray, BoolArray, to_dense
from milcore.utils import ColumnTable, InputError, Option, format_list, warn
from milcore.workflows.options import FilePath, make_column_option


def make_bags(
    dataset: Dataset,
    covariates: pd.DataFrame | None = None,
    edges_path: FilePath | None = None,
    instance_extra_columns: Mapping[str, str] | None = None,
) -> Bags:
    """Return the examples as `Bags`. Each flat row becomes a bag of one instance.

    Args:
        instance_extra_columns: The column of each per-instance extra, by the name of the extra.
            These columns were read as features, and are removed from them.
    """
    rows, feature_names, instance_extras = _split_instance_extras(
        dataset, instance_extra_columns or {}
    )
    offsets = np.arange(len(dataset) + 1) if dataset.offsets is None else dataset.offsets
    edge_indices = None
    edge_weights = None
    if edges_path is not None:
        if dataset.ids is None:
            raise InputError(
                Option("edges"),
                " refers to examples by id; pass ",
                make_column_option("bag"),
                " or ",
                make_column_option("id"),
            )
        edges = read_edges(edges_path)
        if len(edges.ids) == 0:
            warn(f"{edges_path} contains no edges")
        edge_indices = edges.positions(dataset.ids)
        edge_weights = edges.weights
    return Bags(
        rows,
        offsets,
        edge_indices,
        edge_weights,
        dataset.names,
        edges_by="position",
        feature_names=feature_names,
        covariates=covariates,
        marks=dataset.marks,
        instance_extras=instance_extras,
    )


def partition_extra_columns(
    extra_columns: Mapping[str, str], problem: type[Reduction] | None
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the columns of the per-example extras, and those of the per-instance extras."""
    instance_names = () if problem is None else problem.instance_extras
    return (
        {name: column for name, column in extra_columns.items() if name not in instance_names},
        {name: column for name, column in extra_columns.items() if name in instance_names},
    )


def _split_instance_extras(
    dataset: Dataset, columns: Mapping[str, str]
) -> tuple[Any, Sequence[str] | None, dict[str, AnyArray]]:
    """Return the rows and the feature names without `columns`, and the values of those."""
    if not columns:
        return dataset.rows, dataset.feature_names, {}
    names = list(dataset.feature_names or ())
    normalized_names = list(map(normalize_column_name, names))
    indices = {}
    for extra_name, column in columns.items():
        if normalize_column_name(column) not in normalized_names:
            raise InputError(
                Option("extra", {extra_name: column}),
                " must name a numeric column that has no other role; those are "
                f"{format_list(names)}",
            )
        indices[extra_name] = normalized_names.index(normalize_column_name(column))
    feature_indices = [index for index in range(len(names)) if index not in indices.values()]
    rows: Any = dataset.rows[:]  # This loads rows that are on disk.
    extras = {name: to_dense(rows[:, [index]])[:, 0] for name, index in indices.items()}
    return rows[:, feature_indices], [names[index] for index in feature_indices], extras


def requires_bag_column(problem: type[Reduction]) -> bool:
    """Return True if a problem for bags must not treat ungrouped rows as bags of one.

    Classes and choices have dedicated problems for flat rows, so ungrouped rows are a mistake.
    """
    kind = problem.label_kind()
    return kind.is_choice or (kind.is_nominal and not kind.is_multioutput)


def warn_single_row_bags(dataset: Dataset) -> None:
    """Warn that the bag column may have been forgotten, unless each row has an id."""
    if dataset.ids is None:
        warn("each row is treated as a bag of one; to group rows, pass ", make_column_option("bag"))


def make_targets(dataset: Dataset, problem: type[Reduction]) -> AnyArray | None:
    """Return `y` in the form that `problem` takes, or None if the dataset has no labels."""
    kind = problem.label_kind()
    if kind.is_choice:
        return dataset.winner
    if dataset.y is None or kind.is_time_to_event or kind.is_multilabel:
        return dataset.y
    names = dataset.label_names or dataset.options.get("label") or ["label"]
    columns = dict(zip(names, dataset.y.reshape(len(dataset), -1).T, strict=True))
    if problem.target not in list(Target):  # The reader may have left these labels as text.
        columns = {name: _convert_if_numeric(values) for name, values in columns.items()}
    return kind.from_columns(columns)


def _convert_if_numeric(values: AnyArray) -> AnyArray:
    numbers = pd.to_numeric(values, errors="coerce")
    return numbers if np.array_equal(pd.isna(numbers), pd.isna(values)) else values


def find_unlabeled_examples(dataset: Dataset, problem: type[Reduction]) -> BoolArray:
    """Return a mask, of shape (n_examples,), of the examples that lack a label `problem` needs."""
    kind = problem.label_kind()
    if kind.is_choice:
        return np.asarray(dataset.winner) < 0
    y = np.asarray(dataset.y)
    is_missing = pd.isna(y["time"] if y.dtype.names else y).reshape(len(y), -1)
    return np.asarray(is_missing.any(axis=1) if kind.is_multilabel else is_missing.all(axis=1))


def resolve_column_names(
    columns: Mapping[str, object], requested_names: Sequence[str]
) -> dict[str, str]:
    """Map each requested name to its key in `columns`. Names without a match are omitted."""
    requested_names = list(dict.fromkeys(requested_names))
    name_lookup = {normalize_column_name(name): name for name in columns}
    # A column that was requested by number can be identified only by its order.
    order_lookup = {}
    if len(requested_names) == len(columns):
        order_lookup = dict(zip(requested_names, columns, strict=True))
    resolved_names = {}
    for requested_name in requested_names:
        fallback_name = order_lookup.get(requested_name)
        name = name_lookup.get(normalize_column_name(requested_name), fallback_name)
        if name is not None:
            resolved_names[requested_name] = name
    return resolved_names


@contextmanager
def translate_missing_extra(problem: type[Reduction]) -> Iterator[None]:
    """Convert the `KeyError` for a missing extra to an `InputError`.

    An extra may be optional, so only the lookup in the problem shows that it is required.
    """
    try:
        yield
    except KeyError as error:
        if isinstance(error, MissingInstanceExtraError):
            raise InputError(
                f"the problem {problem.name!r} requires the extra {error.name!r} for every "
                "instance; pass ",
                Option("extra", {error.name: "COLUMN"}),
            ) from None
        if not error.args or error.args[0] not in problem.extras:
            raise
        name = str(error.args[0])
        raise InputError(
            f"the problem {problem.name!r} requires the extra {name!r} for every example; pass ",
            Option("extra", {name: "COLUMN"}),
        ) from None


def make_slides(dataset: Dataset) -> Slides:
    """Return the slide, the coordinates and the display name of each instance."""
    has_coords = dataset.coords is not None and dataset.coords.shape[1] >= 2
    has_file_per_slide = dataset.slides is not None and len(dataset.slides) == len(dataset.files)
    has_instance_ids = dataset.instance_ids is not None
    return Slides(
        dataset.coords if has_coords else None,
        dataset.slide_index,
        dataset.slides or (),
        dataset.patch_sizes if has_file_per_slide else None,
        dataset.slide_sizes if has_file_per_slide else None,
        dataset.instance_ids if has_instance_ids else dataset.lines,
        "instance" if has_instance_ids else dataset.unit,
    )


def add_instance_locations(table: ColumnTable, dataset: Dataset) -> ColumnTable:
    """Replace the column `row`, which indexes `dataset.rows`, by locations in the source files."""
    table = dict(table)
    rows = table.pop("row")
    instance_scores = table.pop("instance_score")
    if dataset.format == "folder":
        file_names = np.array(list(map(str, dataset.files)), dtype=object)
        table["file"] = file_names[dataset.file_index[rows]]
    table[dataset.unit] = dataset.lines[rows]
    table["instance_score"] = instance_scores
    if dataset.coords is not None:
        higher_axes = [f"axis{number}" for number in range(4, dataset.coords.shape[1] + 1)]
        table.update(zip(["x", "y", "z", *higher_axes], dataset.coords[rows].T, strict=False))
    if dataset.slide_index is not None and not np.array_equal(dataset.slides or (), dataset.names):
        table["slide"] = np.array(dataset.slides, dtype=object)[dataset.slide_index[rows]]
    if dataset.instance_ids is not None:
        table["instance"] = dataset.instance_ids[rows]
    return table
