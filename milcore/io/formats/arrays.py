"""One bag as a NumPy or PyTorch array, as CLAM, slideflow and TRIDENT save it."""

import json
import pickle
import struct
import zipfile
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from milcore.data.file_storage import StoredRows
from milcore.io.formats.reader import Instances, Reader, Request, Source, import_optional
from milcore.io.limits import check_expansion
from milcore.io.provenance import Provenance, format_recorded_number
from milcore.linalg import AnyArray
from milcore.utils import InputError, translate_read_errors

# A ZIP member's local header ends with the lengths of its name and of its extra fields.
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
_FEATURE_KEYS = ("features", "feats", "embeddings", "patch_embeddings")
_NON_FEATURE_KEYS = ("coords", "label", "labels")


class _HasShapeAndDtype(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


class NpyReader(Reader):
    name = "npy"
    suffixes = (".npy",)
    one_bag = True

    def read(self, source: Source, request: Request) -> Instances:
        # Memory mapping allocates nothing, runs no pickle, and fails if the file is too short.
        array = np.lib.format.open_memmap(source.path, mode="r")
        shape = validate_bag_shape(source.path, array)
        if array.flags.c_contiguous and shape[0]:
            rows = StoredRows.from_offset(source.path, array.offset, shape, array.dtype)
            return _add_slideflow_metadata(source.path, rows)
        return _add_slideflow_metadata(source.path, np.array(array, order="C").reshape(shape))


class TorchReader(Reader):
    name = "pt"
    suffixes = (".pt", ".pth")
    one_bag = True

    def read(self, source: Source, request: Request) -> Instances:
        path = source.path
        torch = import_optional(path, "torch", "torch")
        members = []
        # Since PyTorch 1.6 the file is a ZIP archive, with one member per tensor storage.
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
        check_expansion(path, sum(member.file_size for member in members))
        try:
            with torch.serialization.safe_globals(_list_safe_numpy_globals()):
                content = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise InputError(
                f"{path} is damaged, or contains more than tensors and arrays, which could run "
                "code when loaded; save only the features, with "
                "torch.save(torch.as_tensor(X), FILE)"
            ) from None
        if not isinstance(content, dict):
            content = {"features": content}
        tensors = {
            str(key): value
            for key, value in content.items()
            if isinstance(value, torch.Tensor | np.ndarray)
        }

        def convert_to_matrix(key: str) -> AnyArray:
            array = tensors[key]
            check_expansion(path, array.nbytes)
            if isinstance(array, torch.Tensor):
                if array.dtype == torch.bfloat16:  # NumPy has no such dtype.
                    array = array.float()
                array = array.numpy(force=True)
            return np.ascontiguousarray(array).reshape(validate_bag_shape(path, array))

        features = convert_to_matrix(select_feature_key(path, list(tensors), "tensor"))
        X = _locate_in_archive(path, members, features) or features
        if "coords" in tensors:
            return Instances(X, convert_to_matrix("coords"))
        return _add_slideflow_metadata(path, X)


def validate_bag_shape(path: Path, array: _HasShapeAndDtype) -> tuple[int, int]:
    """Return (n_instances, n_features) of an array.

    A vector is one instance, and a leading axis of length 1 is a batch of one bag.
    """
    shape = array.shape or ()
    if len(shape) == 1:
        shape = (min(1, shape[0]), *shape)
    elif len(shape) == 3 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) > 2:
        raise InputError(
            f"{path} contains an array of shape {array.shape}, but a bag has the shape "
            "(n_instances, n_features). If the extra axis has crops or views, save their average, "
            "as in X.mean(axis=1), or make each an instance with X.reshape(-1, X.shape[-1])"
        )
    if len(shape) != 2 or (shape[0] and not shape[1]) or array.dtype.kind not in "biuf":
        raise InputError(
            f"{path} contains an array of shape {array.shape} and type {array.dtype}; "
            "a bag must be real numbers of shape (n_instances, n_features)"
        )
    return shape[0], shape[1]


def compute_grid_step(coords: AnyArray) -> float:
    """Return the spacing of the grid on which a slide's patches lie; NaN for a single patch."""
    steps = np.concatenate([np.diff(np.unique(axis)) for axis in coords.T[:2]])
    return float(steps.min()) if len(steps) else np.nan


def select_feature_key(path: Path, keys: list[str], array_type: str) -> str:
    """Return the key of the features. `array_type` is the format's term, such as "tensor"."""
    for key in _FEATURE_KEYS:
        if key in keys:
            return key
    candidates = [key for key in keys if key not in _NON_FEATURE_KEYS]
    if len(candidates) == 1:
        return candidates[0]
    if keys == ["coords"]:
        raise InputError(
            f"{path} contains only coords; pass the directory of the extracted features"
        )
    contents = ", ".join(keys) or f"no {array_type}"
    raise InputError(
        f"{path} contains {contents}; store the instances in it as a {array_type} named 'features'"
    )


def _add_slideflow_metadata(path: Path, X: StoredRows | AnyArray) -> Instances:
    """Add the provenance and the tile centers, which slideflow stores in separate files.

    It does not record the tile size in pixels, so the spacing of the centers is used.
    """
    provenance = _read_slideflow_provenance(path.with_name("bags_config.json"))
    index_paths = map(path.with_suffix, (".index.npz", ".index.npy"))
    index_path = next(filter(Path.is_file, index_paths), None)
    if index_path is None:
        return Instances(X, provenance=provenance)
    with translate_read_errors(index_path, Exception), index_path.open("rb") as file:
        content = np.load(file)
        centers = content if isinstance(content, np.ndarray) else content["arr_0"]
    centers = centers.reshape(validate_bag_shape(index_path, centers))
    patch_size = compute_grid_step(centers)
    corners = centers - np.nan_to_num(patch_size) / 2
    return Instances(X, corners, patch_size, coord_unit="px", centred=True, provenance=provenance)


def _read_slideflow_provenance(config_path: Path) -> Provenance:
    if not config_path.is_file():
        return Provenance()
    with translate_read_errors(config_path, Exception):
        config = json.loads(config_path.read_bytes())
        extractor = config.get("extractor") or {}
        model_name = (extractor.get("kwargs") or {}).get("model_name", "")
        class_name = extractor.get("class", "").split(".")[-1]
        # tile_um is a length in micrometers, or a magnification such as "20x".
        tile_scale = str(config.get("tile_um") or "nan").lower()
        scale = format_recorded_number(float(tile_scale.removesuffix("x")))
        return Provenance(
            encoder=f"{class_name} {model_name}".strip() or None,
            magnification=scale if tile_scale.endswith("x") else None,
            patch_pixels=format_recorded_number(float(config.get("tile_px") or "nan")),
            patch_micrometers=None if tile_scale.endswith("x") else scale,
        )


def _list_safe_numpy_globals() -> list[object]:
    """Return the globals in a pickled numeric array, in NumPy 1 and 2. None of them runs code."""
    reconstruct = np.empty(0).__reduce__()[0]
    numpy1_reconstruct = (reconstruct, "numpy.core.multiarray._reconstruct")
    dtype_classes = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + "efd"}
    return [reconstruct, numpy1_reconstruct, np.ndarray, np.dtype, *dtype_classes]


def _locate_in_archive(
    path: Path, members: list[zipfile.ZipInfo], X: AnyArray
) -> StoredRows | None:
    """Return the uncompressed member whose bytes equal `X`, so that `X` can stay on disk."""
    for member in members:
        if X.size and member.file_size == X.nbytes and member.compress_type == zipfile.ZIP_STORED:
            with path.open("rb") as file:
                file.seek(member.header_offset)
                field_lengths = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
                data_offset = file.tell() + sum(field_lengths)
            rows = StoredRows.from_offset(path, data_offset, X.shape, X.dtype)
            if np.array_equal(rows[:], X):
                return rows
    return None
