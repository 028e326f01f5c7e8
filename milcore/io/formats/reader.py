"""The interface of a file format plugin."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from milcore.io.array_types import ObjectArray
from milcore.io.log import ReadLog
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.provenance import Provenance
from milcore.io.text import load_text, strip_compression_suffix
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.utils import InputError

_SIGNATURE_BYTES = 16  # Enough for the signature of every supported format.


@dataclass
class Source:
    """A file to read. `start` and `text` are cached, and `log` collects warnings about it."""

    path: Path
    encoding: str | None
    log: ReadLog

    @property
    def suffix(self) -> str:
        """The lowercase suffix, ignoring a compression suffix such as .gz."""
        return strip_compression_suffix(self.path).suffix.lower()

    @cached_property
    def start(self) -> bytes:
        """The first bytes; empty for a pipe, which can be read only once."""
        if not self.path.is_file():
            return b""
        with self.path.open("rb") as file:
            return file.read(_SIGNATURE_BYTES)

    @cached_property
    def text(self) -> bytes:
        """The decompressed contents, as UTF-8 with Unix line endings."""
        return load_text(self.path, self.encoding)

    def release_text(self) -> None:
        """Free the cached `text`, which is about as large as the features."""
        vars(self).pop("text", None)


@dataclass(frozen=True)
class Request:
    """The options that a `Reader` receives: those of the parse stage and the role stage."""

    parse: ParseOptions
    roles: RoleOptions


class Reader(ABC):
    """A file format. A plugin returns its readers from the hook `register_readers`.

    A file is passed to the reader that the option `format` names, or else to the first reader that
    matches its signature, its suffix or its content, in that order.

    Attributes:
        name, aliases: The values of `format` that select the reader.
        signatures, suffixes: The first bytes of its files, and their lowercase suffixes.
        one_bag: Whether each file contains one bag, so that `read` returns `Instances`.
        in_folders: Whether a directory may contain one table in this format per bag.
        takes_label_list: Whether `labels` may be an XML file, which is then passed in
            `request.roles.label_list_paths`.
    """

    name: str
    aliases: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    suffixes: tuple[str, ...] = ()
    one_bag = False
    in_folders = False
    takes_label_list = False

    def recognises(self, source: Source) -> bool:
        """Return True if a file with an unknown suffix is in this format."""
        return False

    @abstractmethod
    def read(self, source: Source, request: Request) -> object:
        """Return a pandas DataFrame with one row per instance, or with `one_bag`, `Instances`."""

    def read_bag(self, source: Source, request: Request) -> object:
        """Like `read`, for a file in a directory. Return None if it has no instances."""
        return self.read(source, request)


@dataclass(frozen=True)
class Instances:
    """The instances of one bag.

    Attributes:
        X: Shape (n_instances, n_features); an array, or rows that are read from disk on demand.
        coords: Shape (n_instances, n_axes); the top left corner of each patch.
        patch_size: The side length of a patch, in the unit of `coords`.
        coord_unit: "px" or "um"; "unknown" if the scale is ambiguous; None if it is not recorded.
        ids, lines: Each instance's id, and its line number in a text file.
        marks: 1, 0 or NaN for each instance.
        slide_size: The width and the height of the slide, in the unit of `coords`.
        centred: Whether the file stored patch centers, which were converted to corners.
        provenance: What the file records about the extraction of its features.
    """

    X: Any
    coords: AnyArray | None = None
    patch_size: float = np.nan
    coord_unit: str | None = None
    ids: ObjectArray | None = None
    lines: IntArray | None = None
    marks: FloatArray | None = None
    slide_size: tuple[float, float] = (np.nan, np.nan)
    centred: bool = False
    provenance: Provenance = field(default_factory=Provenance)


def import_optional(path: Path, module_name: str, extra_name: str) -> ModuleType:
    """Import a module needed to read `path`, or raise `InputError` with the extra to install."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        package_name = module_name.partition(".")[0]
        raise InputError(
            f"reading {path} needs {package_name}: pip install 'milcore[{extra_name}]'"
        ) from None
