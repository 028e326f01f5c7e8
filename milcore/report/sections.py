"""Blocks that both reports contain: the opening, the exclusions, and versions and checksums."""

import hashlib
import os
import platform
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from milcore import __version__
from milcore.inference import BagModel, ModelAdapter
from milcore.linalg import BoolArray
from milcore.report.blocks import Table, Text
from milcore.report.descriptions import describe_unfamiliar_bags
from milcore.report.formatting import capitalize_first
from milcore.report.methods import Exclusions
from milcore.utils import compute_file_checksum, format_count, format_list

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "pandas", "numba", "matplotlib")
# Hashing a larger input would take longer than rendering the report.
_MAX_HASHED_BYTES = 2**29
_MAX_LISTED_ID_COUNT = 500


def iter_opening_blocks(verdict: str, warnings: Iterable[str]) -> Iterator[Text]:
    """Yield the verdict, and each distinct warning."""
    yield Text(verdict, "verdict")
    for warning in dict.fromkeys(warnings):
        yield Text(_format_sentence(warning), "warning")


def iter_unfamiliar_blocks(model: BagModel, flags: BoolArray | None) -> Iterator[Text]:
    """For a model of bags, yield a paragraph on the out-of-distribution bags."""
    can_detect = flags is not None or hasattr(model, "unfamiliar")
    if can_detect and ModelAdapter(model).takes_bags:
        text, is_alarming = describe_unfamiliar_bags(flags)
        yield Text(_format_sentence(text), "warning" if is_alarming else "plain")


def iter_exclusion_blocks(exclusions: Exclusions) -> Iterator[Table]:
    """Yield a table of the excluded ids, if there are any."""
    rows = [
        (f"{reason} ({len(ids):,})", format_list(ids, _MAX_LISTED_ID_COUNT))
        for reason, ids in exclusions.items()
    ]
    if rows:
        yield Table(rows, "Left out")


def iter_reproducibility_blocks(
    inputs: Iterable[str | os.PathLike[str]], command: str | None, seed: int | None = None
) -> Iterator[Table | Text]:
    """Yield the seed, the versions and the checksums of `inputs`, and then `command`."""
    versions = [f"milcore {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {metadata.version(name)}" for name in _LIBRARIES]
    rows: list[tuple[str, object]] = [] if seed is None else [("seed", seed)]
    rows.append(("versions", ", ".join(versions)))
    rows += [(str(path), _describe_checksum(Path(path))) for path in inputs]
    yield Table(rows, "To repeat this")
    if command:
        yield Text(command, "command")


def _describe_checksum(path: Path) -> str:
    """For a directory, hash the lines that `sha256sum` prints for its files, sorted by name."""
    if path.is_file():
        files = [path]
    elif path.is_dir():
        files = sorted(child for child in path.rglob("*") if child.is_file())
    else:
        return "no checksum, as it is not a file"
    file_count = format_count(len(files), "file")
    total_bytes = sum(file.stat().st_size for file in files)
    if total_bytes > _MAX_HASHED_BYTES:
        subject = f"the names and sizes only, of {file_count} ({total_bytes / 1e9:.1f} GB)"
        lines = [f"{file.stat().st_size}  {file.name}\n" for file in files]
    elif path.is_dir():
        subject = f"the checksums of {file_count}"
        lines = [
            f"{compute_file_checksum(file)}  {file.relative_to(path).as_posix()}\n"
            for file in files
        ]
    else:
        return f"SHA-256 {compute_file_checksum(path)}"
    digest = hashlib.sha256(os.fsencode("".join(lines))).hexdigest()
    return f"SHA-256 of {subject}: {digest}"


def _format_sentence(text: str) -> str:
    """Add a period, and capitalize `text` if it starts with a lowercase word."""
    first_word = text.partition(" ")[0]
    if first_word.isalpha() and first_word.islower():
        text = capitalize_first(text)
    return text if text.endswith((".", "?")) else f"{text}."
