"""Ids are exact strings. This module finds those that name a file, or that look identical."""

import os
import re
import unicodedata
from collections.abc import Collection

from milcore.utils import InputError

_EXTENSIONS_BY_MEDIUM = {
    "slide": "ome svs ndpi mrxs scn vms vmu vsi bif czi isyntax i2syntax qptiff svslide kfb sdpc "
    "tmap mds zif avs btf tf2 tf8 nd2 lif lsm oib oir ims",
    "image": "tif tiff png jpg jpeg jfif jp2 j2k jxl bmp gif webp avif heic heif pbm pgm ppm pnm "
    "tga exr dng cr2 nef svg pdf",
    "volume": "dcm dicom ima nii nrrd nhdr mha mhd mgh mgz mnc hdr img mrc",
    "audio": "wav wave flac mp3 mp2 ogg oga opus m4a m4b aac ac3 aif aiff aifc wma amr au snd caf "
    "ape wv w64 mka sph mid midi edf bdf",
    "video": "mp4 m4v avi mkv mov qt webm mpg mpeg wmv asf flv 3gp 3g2 ogv ts mts m2ts mxf vob",
    "molecule": "sdf mol mol2 pdb xyz",
    "data": "fcs h5ad h5 hdf5 zarr npy npz pkl pt pth tfrecord tfrecords txt csv tsv parquet gz",
}
_EXTENSION_PATTERN = "|".join(" ".join(_EXTENSIONS_BY_MEDIUM.values()).split())
# A suffix of element symbols, such as .SCN, is a component of a SMILES string.
_EXTENSIONS = re.compile(rf"(\.(?![BCNOPSFI]+$)(?i:{_EXTENSION_PATTERN}))+$")
_INVISIBLE_CATEGORIES = ("Cc", "Cf")  # Control and format characters, such as U+200B.
# Other code points without a glyph: the grapheme joiner, Hangul fillers and variation selectors.
_INVISIBLE_MARKS = re.compile("[\u034f\u115f\u1160\u3164\uffa0\ufe00-\ufe0f]")


def strip_extensions(name: str) -> str:
    """Return `name` without the extensions of media and data files, such as .ome.tiff."""
    return _EXTENSIONS.sub("", name)


def has_extension(name: str) -> bool:
    return "." in name and _EXTENSIONS.search(name) is not None


def decode_file_name(name: str) -> str:
    """Return `name` with an escape sequence for each byte that is not valid UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def check_visibly_distinct(ids: Collection[str], location: object) -> None:
    """Raise `InputError` if two of `ids` differ only in invisible characters or Unicode form."""
    all_characters = "".join(ids)
    if all_characters.isascii() and all_characters.isprintable():
        return
    id_by_visible_text: dict[str, str] = {}
    for item_id in ids:
        other_id = id_by_visible_text.setdefault(_get_visible_text(item_id), item_id)
        if other_id != item_id:
            raise InputError(
                f"{location}: the ids {other_id!a} and {item_id!a} differ only in invisible "
                "characters or in Unicode form; spell them identically, or rename one"
            )


def _get_visible_text(text: str) -> str:
    text = re.sub(r"\s", " ", _INVISIBLE_MARKS.sub("", text))
    characters = (
        character
        for character in text
        if unicodedata.category(character) not in _INVISIBLE_CATEGORIES
    )
    return unicodedata.normalize("NFC", "".join(characters)).strip()
