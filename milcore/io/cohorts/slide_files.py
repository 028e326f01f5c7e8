"""Load the slide files of a directory: their features, patch coordinates and provenance."""

import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from milcore.data.file_storage import FileRows, StoredRows, TemporaryRowStore
from milcore.data.padding import check_zero_padding
from milcore.io.dataset import Dataset
from milcore.io.formats.reader import Instances, Reader, Request, Source
from milcore.io.joining.labels import parse_marks
from milcore.io.log import ReadLog
from milcore.io.options import JoinOptions, ParseOptions, RoleOptions
from milcore.io.parsing.table import Header
from milcore.io.parsing.text_column import RowLocations
from milcore.io.provenance import merge_provenance
from milcore.io.roles.feature_matrix import check_finite, select_float_dtype
from milcore.io.roles.features import to_instance_table
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import format_quoted_list, normalize_column_name, quote_value
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.utils import InputError, Option, translate_read_errors

MAX_IN_MEMORY_VALUES = 2**23  # A cohort up to this size is loaded; a larger one stays on disk.
# The roles that refer to columns of the slide files, and not of the clinical tables.
INSTANCE_ROLES = ("coords", "ignore", "instance", "marks")
_CHECK_CHUNK_VALUES = 2**20  # Bounds the memory of the check for finite values.
_AXIS_NAME_PATTERN = r"(coords?|tile|patch|loc|pos)?%s(coords?|tile|patch|loc|pos)?"
_FLOAT16_MAGNITUDE_BITS = 0x7FFF
_FLOAT16_INFINITY_BITS = 0x7C00


class SlideLoader:
    """Opens the files one at a time, and checks that all have the features of the first.

    Args:
        clinical_ignored: The ignored columns that belong to the clinical tables.

    Attributes:
        instances: The contents of each loaded file that is not empty.
    """

    def __init__(
        self,
        parse_options: ParseOptions,
        role_options: RoleOptions,
        clinical_ignored: Sequence[str],
        log: ReadLog,
    ) -> None:
        columns = {}
        for role in INSTANCE_ROLES:
            names = [
                name for name in role_options.get_columns(role) if name not in clinical_ignored
            ]
            if names:
                columns[role] = names
        self.instances: dict[Path, Instances] = {}
        # For a directory, `header` and `separator` describe the clinical tables.
        self._parse_options = replace(parse_options, header=None, separator=None)
        # An ignored column must exist in some file, but not in each.
        optional_roles = role_options.optional_roles | {"ignore"}
        self._role_options = replace(role_options, columns=columns, optional_roles=optional_roles)
        self._ignored_names: set[str] = set()
        self._log = log
        self._row_store = TemporaryRowStore()
        self._feature_names: tuple[str, ...] | None = None
        self._prediction_options: dict[str, Any] = {}

    def load_files(self, files: Mapping[Path, Reader]) -> None:
        """Fill `instances`. A thread checks one file's values while the next is being opened."""
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(self._check_finite, self._open_files(files)))
        self._check_ignored_columns()
        bags = [slide.X for slide in self.instances.values()]
        if len({bag.shape for bag in bags}) == 1:
            check_zero_padding(bags, str(next(iter(self.instances)).parent))

    def build_dataset(
        self, bags: Dataset, paths: list[Path], file_offsets: IntArray, join_options: JoinOptions
    ) -> Dataset:
        """Return `bags` with the instances of the loaded files `paths` as its rows.

        Bag i consists of `paths[file_offsets[i]:file_offsets[i + 1]]`.
        """
        slides = [self.instances[path] for path in paths]
        dtype = select_float_dtype(*{slide.X.dtype for slide in slides})
        X = FileRows([slide.X for slide in slides], dtype, self._row_store)
        row_counts = np.diff(X.offsets)
        line_numbers = [
            np.arange(slide.X.shape[0]) + 1 if slide.lines is None else slide.lines
            for slide in slides
        ]
        instance_ids = [slide.ids for slide in slides if slide.ids is not None]

        options = {**bags.options, "features": X.shape[1], **self._prediction_options}
        ignored = [*self._prediction_options.get("ignore", ()), *bags.options.get("ignore", ())]
        if ignored:
            options["ignore"] = ignored
        provenance = merge_provenance(
            {path: slide.provenance for path, slide in self.instances.items()},
            join_options.provenance,
            join_options.any_encoder,
        )
        return replace(
            bags,
            storage=X[:] if X.shape[0] * X.shape[1] <= MAX_IN_MEMORY_VALUES else X,
            offsets=X.offsets[file_offsets],
            feature_names=self._feature_names,
            files=tuple(paths),
            lines=np.concatenate(line_numbers),
            unit="row" if any(slide.lines is None for slide in slides) else "line",
            options=options,
            provenance=provenance,
            marks=_concatenate_with_nan([slide.marks for slide in slides], row_counts),
            instance_ids=np.concatenate(instance_ids) if len(instance_ids) == len(slides) else None,
            slide_index=np.repeat(np.arange(len(slides), dtype=np.int32), row_counts),
            **_compute_coordinate_fields(slides, row_counts, self._log),
        )

    def _open_files(self, files: Mapping[Path, Reader]) -> Iterator[Path]:
        """Read each file into `instances`, and yield its path unless it is empty."""
        decoded_value_count = 0
        for path, reader in files.items():
            # The libraries that read arrays may raise any exception on a damaged file.
            with translate_read_errors(path, Exception if reader.one_bag else OSError):
                slide = self._read_file(path, reader) if path.stat().st_size else None
            if slide is None or not slide.X.shape[0]:
                continue
            self._check_feature_count(path, slide.X.shape[1])
            slide = _validate_coords(path, slide, self._log)
            if not isinstance(slide.X, StoredRows):
                decoded_value_count += slide.X.shape[0] * slide.X.shape[1]
                if decoded_value_count > MAX_IN_MEMORY_VALUES:
                    slide = replace(slide, X=self._row_store.write_rows(slide.X))
            self.instances[path] = slide
            yield path

    def _read_file(self, path: Path, reader: Reader) -> Instances | None:
        log = self._log.with_path(path)
        source = Source(path, self._parse_options.encoding, log)
        result = reader.read_bag(source, Request(self._parse_options, self._role_options))
        if result is None or isinstance(result, Instances):
            return result
        table = to_instance_table(result, path, self._parse_options, self._role_options, log)

        self._ignored_names.update(table.prediction_options.get("ignore", ()))
        is_first_file = not self.instances
        if is_first_file:
            columns = self._role_options.columns
            axis_names = _find_axis_columns(table.feature_names or ())
            if axis_names and not (self._role_options.is_prediction or "coords" in columns):
                log.warn_assumption(
                    f"the columns {format_quoted_list(axis_names)} are read as coordinates"
                )
                self._role_options = replace(
                    self._role_options, columns={**columns, "coords": axis_names}
                )
                return self._read_file(path, reader)
            self._feature_names = table.feature_names
            self._prediction_options = dict(table.prediction_options)

        ids = table.get_column("instance")
        marks = table.get_column("marks")
        return Instances(
            _align_features(table, self._feature_names),
            table.coords,
            ids=None if ids is None else ids.texts,
            lines=table.rows.numbers if table.rows.unit == "line" else None,
            marks=None if marks is None else parse_marks(marks),
            provenance=table.provenance,
        )

    def _check_ignored_columns(self) -> None:
        """Raise `InputError` if a name or pattern in `ignore` matches a column of no file."""
        if self._role_options.is_prediction or not self.instances:
            return
        directory = next(iter(self.instances)).parent
        header = Header(directory, sorted(self._ignored_names))
        for name in self._role_options.get_columns("ignore"):
            is_column_number = name.lstrip("-").isdigit() and bool(header.names)
            if not (
                is_column_number or header.find_indices(name) or fnmatch.filter(header.names, name)
            ):
                raise InputError(
                    f"no file in {directory} has the column {quote_value(name)}, for ",
                    Option("ignore"),
                )

    def _check_feature_count(self, path: Path, feature_count: int) -> None:
        self._role_options.check_feature_count(path, feature_count)
        if not self.instances:
            return
        first_path = next(iter(self.instances))
        expected_count = self.instances[first_path].X.shape[1]
        if feature_count != expected_count:
            raise InputError(
                f"{path} has {feature_count} features; {first_path} has {expected_count}"
            )

    def _check_finite(self, path: Path) -> None:
        X = self.instances[path].X
        chunk_rows = max(1, _CHECK_CHUNK_VALUES // X.shape[1])
        for start in range(0, X.shape[0], chunk_rows):
            chunk = X[start : start + chunk_rows]
            # np.isfinite is slow for float16. Only NaN and infinity have all exponent bits set.
            if chunk.dtype == np.float16:
                magnitudes = chunk.view(np.uint16) & _FLOAT16_MAGNITUDE_BITS
                if magnitudes.max() < _FLOAT16_INFINITY_BITS:
                    continue
            row_numbers = np.arange(start, start + chunk_rows) + 1
            check_finite(chunk, RowLocations(path, row_numbers, "row"))


def _align_features(table: InstanceTable, expected_names: tuple[str, ...] | None) -> object:
    """Return `table.X` with its columns in the order of `expected_names`, if both have names."""
    if table.feature_names is None or expected_names in (None, table.feature_names):
        return table.X
    index_by_name = {
        normalize_column_name(name): index for index, name in enumerate(table.feature_names)
    }
    normalized_names = list(map(normalize_column_name, expected_names or ()))
    mismatched_names = index_by_name.keys() ^ set(normalized_names)
    if mismatched_names:
        raise InputError(
            f"only one of {table.rows.path} and the files before it has the column "
            f"{quote_value(min(mismatched_names))}; all files must have the same columns"
        )
    return table.X[:, [index_by_name[name] for name in normalized_names]]


def _validate_coords(path: Path, slide: Instances, log: ReadLog) -> Instances:
    """Check for one row of coordinates per instance. Drop those of a slide-level vector."""
    instance_count = slide.X.shape[0]
    if slide.coords is None or len(slide.coords) == instance_count:
        return slide
    if instance_count > 1:
        raise InputError(
            f"{path} has coords of shape {slide.coords.shape} for {instance_count} instances"
        )
    log.with_path(path).warn_assumption(
        "one vector represents the slide, so its patches' coords are ignored"
    )
    return replace(slide, coords=None)


def _compute_coordinate_fields(
    slides: list[Instances], row_counts: IntArray, log: ReadLog
) -> dict[str, Any]:
    """Return the `Dataset` fields for coordinates, patch sizes and slide sizes."""
    axis_counts = {slide.coords.shape[1] for slide in slides if slide.coords is not None}
    if len(axis_counts) > 1:
        log.warn_assumption("coordinates are ignored, as the files differ in their number of axes")
    if len(axis_counts) != 1:
        return {}
    located_slides = [slide for slide in slides if slide.coords is not None]
    units = {slide.coord_unit for slide in located_slides}
    patch_sizes = np.array([slide.patch_size for slide in slides])
    slide_sizes = np.array([slide.slide_size for slide in slides])
    return {
        "coords": _concatenate_with_nan([slide.coords for slide in slides], row_counts),
        "coord_unit": units.pop() if len(units) == 1 else "unknown",
        "centred": any(slide.centred for slide in located_slides),
        "patch_sizes": None if np.isnan(patch_sizes).all() else patch_sizes,
        "slide_sizes": None if np.isnan(slide_sizes).all() else slide_sizes,
    }


def _concatenate_with_nan(
    arrays: Sequence[AnyArray | None], row_counts: IntArray
) -> FloatArray | None:
    """Concatenate `arrays`, with `row_counts[i]` rows of NaN for each None. None if all are."""
    row_shape = next((array.shape[1:] for array in arrays if array is not None), None)
    if row_shape is None:
        return None
    filled_arrays = [
        np.full((row_count, *row_shape), np.nan) if array is None else array
        for array, row_count in zip(arrays, row_counts, strict=True)
    ]
    return np.concatenate(filled_arrays, dtype=float)


def _find_axis_columns(names: Sequence[str]) -> list[str]:
    """Return columns such as x and y, if all the other columns are numbered features."""
    axis_names = [
        name
        for axis in "xy"
        for name in names
        if re.fullmatch(_AXIS_NAME_PATTERN % axis, normalize_column_name(name))
    ]
    other_names = [name for name in names if name not in axis_names]
    has_numbered_features = bool(other_names) and all(name[-1].isdigit() for name in other_names)
    return axis_names if len(axis_names) == 2 and has_numbered_features else []
