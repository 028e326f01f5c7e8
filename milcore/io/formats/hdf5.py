"""One bag in an HDF5 file, as CLAM, TRIDENT and STAMP write it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from milcore.data.file_storage import StoredRows
from milcore.io.formats.arrays import compute_grid_step, select_feature_key, validate_bag_shape
from milcore.io.formats.reader import Instances, Reader, Request, Source, import_optional
from milcore.io.limits import check_expansion
from milcore.io.provenance import Provenance, format_recorded_number, strip_stamp_affixes
from milcore.linalg import AnyArray
from milcore.utils import InputError, Option

if TYPE_CHECKING:
    from h5py import Dataset as Hdf5Dataset
    from h5py.h5d import StoreInfo

# In the coordinates of STAMP 1, a tile of 256 micrometers spans 224 units.
_STAMP1_TILE_UNITS = 224
_STAMP1_TILE_MICROMETERS = 256.0


class Hdf5Reader(Reader):
    name = "hdf5"
    suffixes = (".h5", ".hdf5")
    one_bag = True

    def read(self, source: Source, request: Request) -> Instances:
        path = source.path
        h5py = import_optional(path, "h5py", "hdf5")
        with h5py.File(path, "r") as file:
            if not len(file):
                return Instances(np.empty((0, 0)))
            # Links, external storage and virtual datasets could refer to other files.
            keys = [key for key in file if isinstance(file.get(key, getlink=True), h5py.HardLink)]
            datasets = {}
            for key in keys:
                item = file[key]
                if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
                    datasets[key] = item
            if {"obs", "var"} <= set(keys):
                raise InputError(
                    f"{path} contains AnnData; name it .h5ad, or pass ", Option("format", "anndata")
                )

            features = datasets[select_feature_key(path, list(datasets), "dataset")]
            shape = validate_bag_shape(path, features)
            if not shape[0]:
                return Instances(np.empty(shape))
            X = _locate_rows(path, features, shape) or _load_matrix(path, features)
            attributes = {**file.attrs, **features.attrs}
            if "coords" not in datasets:
                return Instances(X, provenance=_get_provenance(attributes))
            attributes |= datasets["coords"].attrs
            coords = _load_matrix(path, datasets["coords"])
        instances = Instances(X, coords, provenance=_get_provenance(attributes))
        return _add_geometry(instances, attributes, set(datasets))


def _load_matrix(path: Path, dataset: "Hdf5Dataset") -> AnyArray:
    shape = validate_bag_shape(path, dataset)
    check_expansion(path, shape[0] * shape[1] * dataset.dtype.itemsize)
    matrix: AnyArray = dataset[()].reshape(shape)
    return matrix


def _locate_rows(path: Path, dataset: "Hdf5Dataset", shape: tuple[int, int]) -> StoredRows | None:
    """Return the rows' byte offsets, if each row is stored contiguously in NumPy's layout."""
    import h5py

    row_count, feature_count = shape
    dtype = np.dtype(dataset.dtype.str)
    row_bytes = feature_count * dtype.itemsize
    if (
        dataset.id.get_create_plist().get_nfilters()
        or dataset.id.get_type() != h5py.h5t.py_create(dtype)
        or dataset.id.get_storage_size() < row_count * row_bytes
        or dataset.file.userblock_size
    ):
        return None
    if dataset.chunks is None:
        offset = dataset.id.get_offset()
        return None if offset is None else StoredRows.from_offset(path, offset, shape, dtype)
    has_full_row_chunks = dataset.ndim == 2 and dataset.chunks[1] == feature_count
    if not has_full_row_chunks or not hasattr(dataset.id, "chunk_iter"):
        return None

    # CLAM and TRIDENT write one chunk per row, which the HDF5 library reads slowly.
    check_expansion(path, row_count * row_bytes)
    rows_per_chunk = dataset.chunks[0]
    chunk_count = (row_count + rows_per_chunk - 1) // rows_per_chunk
    chunk_offsets = np.full(chunk_count, -1)

    def record_offset(chunk: "StoreInfo") -> None:
        chunk_offsets[chunk.chunk_offset[0] // rows_per_chunk] = chunk.byte_offset

    dataset.id.chunk_iter(record_offset)
    if (chunk_offsets < 0).any():
        return None
    chunk_indices, rows_in_chunk = np.divmod(np.arange(row_count), rows_per_chunk)
    row_offsets = chunk_offsets[chunk_indices] + rows_in_chunk * row_bytes
    return StoredRows(path, dtype, feature_count, row_offsets)


def _get_text(attributes: Mapping[str, Any], name: str) -> str:
    """Return a string attribute, or "" if it is absent."""
    value = attributes.get(name)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return value if isinstance(value, str) and value != "None" else ""


def _get_number(attributes: Mapping[str, Any], *names: str) -> float:
    """Return the first of the attributes `names` that is numeric, or NaN."""
    for name in names:
        values = np.ravel(attributes.get(name, ()))
        if values.dtype.kind in "iuf" and values.size:
            return float(values[0])
    return np.nan


def _get_provenance(attributes: Mapping[str, Any]) -> Provenance:
    """Return what TRIDENT or STAMP recorded."""
    # CLAM's patch_size refers to a pyramid level, whose magnification varies among scanners.
    pixel_names = () if "patch_level" in attributes else ("patch_size", "tile_size_px")
    micrometer_names = ["tile_size_um"]
    if _get_text(attributes, "unit") == "um":
        micrometer_names.append("tile_size")
    return Provenance(
        encoder=_get_encoder(attributes),
        magnification=format_recorded_number(_get_number(attributes, "target_magnification")),
        patch_pixels=format_recorded_number(_get_number(attributes, *pixel_names)),
        patch_micrometers=format_recorded_number(_get_number(attributes, *micrometer_names)),
    )


def _get_encoder(attributes: Mapping[str, Any]) -> str | None:
    """TRIDENT records `encoder`, or formerly its output directory. STAMP records `extractor`."""
    extractor = strip_stamp_affixes(_get_text(attributes, "extractor"))
    match = re.search(r"features_([^/\\]+)[/\\]?$", _get_text(attributes, "savetodir"))
    return _get_text(attributes, "encoder") or extractor or (match[1] if match else None)


def _add_geometry(instances: Instances, attributes: Mapping[str, Any], keys: set[str]) -> Instances:
    """Add the coordinate unit, the patch size and the slide size, by each tool's convention."""
    coords = np.asarray(instances.coords)
    unit = _get_text(attributes, "unit")
    if "tile_size_um" in attributes or unit == "um":  # STAMP 2
        patch_size = _get_number(attributes, "tile_size_um", "tile_size")
        return replace(instances, patch_size=patch_size, coord_unit="um")

    has_stamp_attributes = "extractor" in attributes or "tile_size" in attributes
    is_stamp1 = "augmented" in keys or ("feats" in keys and has_stamp_attributes)
    if is_stamp1 and (
        not (coords % _STAMP1_TILE_UNITS).any()
        or _get_number(attributes, "tile_size") == _STAMP1_TILE_UNITS
    ):
        micrometers = coords * (_STAMP1_TILE_MICROMETERS / _STAMP1_TILE_UNITS)
        return replace(
            instances, coords=micrometers, patch_size=_STAMP1_TILE_MICROMETERS, coord_unit="um"
        )
    # Without attributes, a grid step of 224 may be in STAMP's units or in pixels.
    may_be_stamp1 = "feats" in keys and compute_grid_step(coords) == _STAMP1_TILE_UNITS
    if is_stamp1 or may_be_stamp1 or unit not in ("", "px"):
        return replace(instances, coord_unit="unknown")

    has_patch_size = "patch_size" in attributes or "patch_size_level0" in attributes
    if unit == "px" or has_patch_size or ("features" in keys and coords.dtype.kind in "iu"):
        instances = replace(instances, coord_unit="px")
    # Coordinates are at level 0. TRIDENT records the patch size at that level, and CLAM at the
    # level that it read.
    if _get_number(attributes, "patch_level") > 0:
        patch_size = _get_number(attributes, "patch_size_level0")
    else:
        patch_size = _get_number(attributes, "patch_size_level0", "patch_size")
    slide_size = (_get_number(attributes, "level0_width"), _get_number(attributes, "level0_height"))
    return replace(instances, patch_size=patch_size, slide_size=slide_size)
