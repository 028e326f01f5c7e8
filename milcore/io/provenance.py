"""How features were computed. Features that were computed differently are not comparable."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from milcore.utils import InputError, Option

_FIELD_DESCRIPTIONS = {
    "encoder": "encoders",
    "magnification": "magnifications",
    "patch_pixels": "patch sizes in pixels",
    "patch_micrometers": "patch sizes in micrometers",
    "pca_loadings": "PCA loadings",
}
# STAMP 1 writes its version before the extractor's name, and STAMP 2.0 a hash of its code after it.
_STAMP_AFFIXES = re.compile(r"^STAMP-extract-[^_]*_|-[0-9a-fA-F]{5,}$")
_HASH_LENGTH = 16  # Hexadecimal digits; enough to make an accidental collision negligible.


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What the files record about their features. A field that is not recorded is None.

    Attributes:
        encoder: The name of the feature extractor.
        magnification: The magnification of the patches, such as "20" for 20x.
        patch_pixels: The side length of a patch at that magnification.
        patch_micrometers: The side length of a patch on the slide.
        pca_loadings: A hash of the loadings from which an AnnData embedding was computed.
    """

    encoder: str | None = None
    magnification: str | None = None
    patch_pixels: str | None = None
    patch_micrometers: str | None = None
    pca_loadings: str | None = None

    @classmethod
    def from_options(cls, provenance: Mapping[str, object] | None, encoder: str | None) -> Self:
        """Parse the read options `provenance` and `encoder`."""
        values = {name: str(value) for name, value in (provenance or {}).items()}
        for name in values.keys() - _FIELD_DESCRIPTIONS.keys():
            raise InputError(
                Option("provenance"),
                f" has no field {name!r}; use one of {', '.join(_FIELD_DESCRIPTIONS)}",
            )
        if encoder:
            values["encoder"] = strip_stamp_affixes(encoder)
        return cls(**values)

    def to_dict(self) -> dict[str, str]:
        """Return the recorded fields, as the value of the read option `provenance`."""
        return {name: value for name, value in asdict(self).items() if value}


def merge_provenance(
    provenance_by_path: Mapping[Path, Provenance], expected: Provenance, allow_mismatch: bool
) -> Provenance:
    """Return the first recorded value of each field among the files.

    Raises:
        InputError: If two files, or a file and `expected`, record different values of a field,
            unless `allow_mismatch` is True.
    """
    records = [("the model was trained on", expected)]
    records += [(f"{path} has", record) for path, record in provenance_by_path.items()]
    merged = {}
    for field in fields(Provenance):
        descriptions: dict[str, str] = {}
        for origin, record in records:
            value = getattr(record, field.name)
            if value:
                descriptions.setdefault(_normalize_value(field.name, value), f"{origin} {value!r}")
        if len(descriptions) > 1 and not allow_mismatch:
            first, second, *_ = descriptions.values()
            raise _make_mismatch_error(field.name, first, second)
        file_values = (getattr(record, field.name) for record in provenance_by_path.values())
        merged[field.name] = next(filter(None, file_values), None)
    return Provenance(**merged)


def strip_stamp_affixes(extractor: str) -> str:
    return _STAMP_AFFIXES.sub("", extractor)


def format_recorded_number(value: float) -> str | None:
    """Return a number as the text of a field, which is equal for 20 and 20.0, or None for NaN."""
    return None if np.isnan(value) else f"{value:g}"


def hash_loadings(loadings: ArrayLike, gene_names: ArrayLike) -> str:
    """Hash loadings of shape (n_genes, n_components).

    The hash does not depend on the order of the genes, on genes that the PCA did not use, or on
    whether the loadings are stored in single or double precision.
    """
    matrix = np.asarray(loadings, "<f4")[np.argsort(np.asarray(gene_names, str), kind="stable")]
    used_rows = matrix[matrix.any(axis=1)]
    return hashlib.sha256(used_rows.tobytes()).hexdigest()[:_HASH_LENGTH]


def _normalize_value(field_name: str, value: str) -> str:
    """Tools spell one encoder differently, as in uni_v1 and UNI-v1."""
    return re.sub(r"[\W_]", "", value).lower() if field_name == "encoder" else value


def _make_mismatch_error(field_name: str, first: str, second: str) -> InputError:
    remedy = "extract all features with the same settings"
    if field_name == "pca_loadings":
        remedy = "project all cells with the same loadings, and store those in varm"
    return InputError(
        f"the features are from different {_FIELD_DESCRIPTIONS[field_name]}: {first}, and "
        f"{second}; {remedy}, or if the features are comparable, pass ",
        Option("any_encoder", True),
    )
