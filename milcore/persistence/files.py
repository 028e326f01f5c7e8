"""Model files: a ZIP archive of one JSON document and `.npy` arrays. Loading runs no code."""

import json
import math
import os
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from milcore import __version__
from milcore.persistence.migrations import FORMAT_VERSION, migrate_packages
from milcore.persistence.packages import check_required_packages, find_required_packages
from milcore.persistence.serialization import ARRAY_DTYPE_KINDS, Decoder, Encoder, JSONObject
from milcore.persistence.validation import check_model_state
from milcore.utils import InputError, MilcoreError, PluginError, TooLargeError
from milcore.utils.files import translate_read_errors, write_atomically

__all__ = ["load", "save"]

_FORMAT_NAME = "milcore model"
_DOCUMENT_NAME = "model.json"
_ZIP_SIGNATURE = b"PK\x03\x04"
_MAX_DOCUMENT_BYTES = 32 * 2**20  # Bounds the memory that parsing the JSON document takes.
_ZIP64_MIN_BYTES = 2**30  # Safely below the 2 GiB limit of a ZIP member without ZIP64.


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to `path` atomically.

    Raises:
        InputError: If the model contains a value that cannot be stored, such as a function, or if
            `path` cannot be written. An existing file is then unchanged.
    """
    encoder = Encoder()
    try:
        encoded_model = encoder.encode_estimator(model)
        for estimator in encoder.estimators:
            check_model_state(estimator)
    except InputError as error:
        raise InputError("cannot save this model: ", *error.args) from None
    document = {
        "format": _FORMAT_NAME,
        "version": FORMAT_VERSION,
        "written_by": f"milcore {__version__}",
        "packages": find_required_packages(encoder.estimators),
        "model": encoded_model,
    }
    text = json.dumps(document, indent=1, allow_nan=False)
    _check_document_size(len(text), "cannot save this model")
    # A default ZipInfo has a fixed timestamp, so equal models give identical files.
    with write_atomically(path) as temporary_path, ZipFile(temporary_path, "w") as archive:
        archive.writestr(ZipInfo(_DOCUMENT_NAME), text)
        for name, array in encoder.arrays.items():
            needs_zip64 = array.nbytes > _ZIP64_MIN_BYTES
            with archive.open(ZipInfo(name), "w", force_zip64=needs_zip64) as member:
                npy_format.write_array(member, array, version=(1, 0), allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the estimator that `save` or `milcore fit` wrote to `path`.

    Raises:
        InputError: If the file is damaged, is not a model file, or has a newer format.
        PluginError: If a plugin that the model requires is not installed.
        TooLargeError: If the file's JSON document exceeds the size limit.
    """
    path = Path(path)
    with translate_read_errors(path, Exception), path.open("rb") as file:
        if file.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
            raise InputError(f"{path} is not a milcore model file")
        try:
            archive = ZipFile(file)
        except Exception:
            raise InputError(f"{path} is truncated or damaged; copy it again") from None
        _check_archive(path, archive, os.fstat(file.fileno()).st_size)
        document = _read_document(path, archive)
        check_required_packages(path, migrate_packages(document))
        return _decode_model(path, archive, document)


def _check_archive(path: Path, archive: ZipFile, file_size: int) -> None:
    """Reject an archive that is no model, or that could allocate more memory than its size."""
    if _DOCUMENT_NAME not in archive.namelist():
        raise InputError(f"{path} is not a milcore model file: it contains no {_DOCUMENT_NAME}")
    members = archive.infolist()
    if any(member.compress_type != ZIP_STORED for member in members):
        raise InputError(f"{path} has compressed members, but milcore model files have none")
    declared_size = sum(max(member.file_size, member.compress_size) for member in members)
    if declared_size > file_size:
        raise InputError(
            f"{path} is damaged: it has {file_size:,} bytes but declares {declared_size:,}"
        )
    _check_document_size(archive.getinfo(_DOCUMENT_NAME).file_size, f"cannot load {path}")


def _check_document_size(byte_count: int, message_prefix: str) -> None:
    if byte_count > _MAX_DOCUMENT_BYTES:
        raise TooLargeError(
            f"{message_prefix}: {_DOCUMENT_NAME} has {byte_count:,} bytes, which exceeds the "
            f"limit of {_MAX_DOCUMENT_BYTES // 2**20} MiB"
        )


def _read_document(path: Path, archive: ZipFile) -> JSONObject:
    document = json.loads(archive.read(_DOCUMENT_NAME))
    if not isinstance(document, dict) or document.get("format") != _FORMAT_NAME:
        raise InputError(f"{path} is not a milcore model file")
    version = document["version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version!r}, from {document.get('written_by')}; milcore "
            f"{__version__} reads versions up to {FORMAT_VERSION}, so upgrade to a newer release"
        )
    return document


def _decode_model(path: Path, archive: ZipFile, document: JSONObject) -> BaseEstimator:
    decoder = Decoder(partial(_read_array, archive), document["version"])
    try:
        model = decoder.decode_estimator(document["model"])
        for estimator in decoder.estimators:
            check_model_state(estimator)
    except (PluginError, TooLargeError):
        raise
    except MilcoreError as error:
        raise InputError(f"{path} is not a usable model: {error}") from None
    except LookupError as error:
        raise InputError(f"{path} is not a usable model: an entry is missing ({error})") from None
    return model


def _read_array(archive: ZipFile, name: str) -> NDArray[np.generic]:
    """Read the `.npy` member `name`, after checking its header against the member's size."""
    with archive.open(name) as member:
        npy_format.read_magic(member)
        shape, _, dtype = npy_format.read_array_header_1_0(member)
        if dtype.kind not in ARRAY_DTYPE_KINDS or dtype.itemsize == 0:
            raise InputError(f"{name} has the unsupported dtype {dtype}")
        actual_size = archive.getinfo(name).file_size - member.tell()
        declared_size = math.prod(shape) * dtype.itemsize
        if declared_size != actual_size:
            raise InputError(
                f"{name} has {actual_size:,} bytes of data but declares {declared_size:,}"
            )
        member.seek(0)
        return npy_format.read_array(member, allow_pickle=False)
