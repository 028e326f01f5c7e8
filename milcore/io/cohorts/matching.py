"""Match the ids in a table to names: exactly, or by path rules where an id names a file."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

from milcore.io.ids import has_extension, strip_extensions
from milcore.io.text import format_quoted_list, is_number, quote_value

# TCGA puts a UUID after the dot in a file name. A word there, like "relapse", is another sample.
_UUID = re.compile(r"(?=.*[0-9])[0-9a-f]{4,}(-[0-9a-f]+)*")
_DOUBLE_BOND_GEOMETRY = re.compile(r"[/\\].*=[CN\[].*[/\\]")  # As in the SMILES F/C=C/F.
_TOKEN_BOUNDARY = re.compile(r"[-_. /]|(?<=^tcga-..-....-[0-9]{2})")

# Indices into `_NameVariants`.
_CASEFOLDED_LEVEL = 2
_WITHOUT_UUID_LEVEL = 4
# Differences in directories and extensions are not reported: tables list a.svs for a.h5.
_MIN_INEXACT_LEVEL = _CASEFOLDED_LEVEL

# (normalization level, minus the number of matching directories); a smaller one is closer.
_Distance: TypeAlias = tuple[int, int]
_EXACT_DISTANCE = (-1, 0)
# (normalization level, normalized name, innermost directories, whether those are all).
_IndexKey: TypeAlias = tuple[int, str, tuple[str, ...], bool]


class _NameVariants(NamedTuple):
    """A name at increasing levels of normalization. `without_uuid` is "" if it has no UUID."""

    base_name: str
    without_extensions: str
    casefolded: str
    without_zeros: str
    without_uuid: str


@dataclass(frozen=True)
class Matches:
    """The result of `NameIndex.match`.

    Attributes:
        index_by_id: The index of the name that each uniquely matched id refers to.
        ambiguous: The candidate indices of each id without a unique match.
        inexact_ids: The matched ids that differ from their name in more than directory or
            extension.
    """

    index_by_id: dict[str, int]
    ambiguous: dict[str, list[int]]
    inexact_ids: list[str]


class NameIndex:
    """An index for looking up ids among `names`.

    An id matches an equal name. Path rules, which ignore directories, extensions, letter case,
    leading zeros and a UUID, apply only if the name is that of a file (`are_files`), or if the id
    or the name has a file extension.

    `aliases` are alternative names for the same files, in the same order.
    """

    def __init__(
        self, names: Sequence[str], aliases: Sequence[str] = (), *, are_files: bool = False
    ) -> None:
        self.names = names
        self.are_files = are_files
        self._indexed_names = [*enumerate(names), *enumerate(aliases)]
        self._indices_by_name: dict[str, list[int]] = defaultdict(list)
        for index, name in self._indexed_names:
            self._indices_by_name[name].append(index)

    @cached_property
    def _all_paths(self) -> dict[_IndexKey, list[int]]:
        return _index_paths(self._indexed_names)

    @cached_property
    def _file_paths(self) -> dict[_IndexKey, list[int]]:
        if self.are_files:
            return self._all_paths
        return _index_paths(item for item in self._indexed_names if has_extension(item[1]))

    @cached_property
    def has_numeric_names(self) -> bool:
        """True if a number could match a name or be its prefix."""
        file_names = (variant for _, variant, _, _ in self._file_paths)
        return any(name.lstrip("+-.")[:1].isdigit() for name in (*self.names, *file_names))

    def __contains__(self, item_id: object) -> bool:
        _, indices = self._find_closest(str(item_id))
        return bool(indices)

    def match(self, ids: Iterable[str]) -> Matches:
        """Match each id to its single closest name, unless another id is at least as close."""
        candidates_by_index: dict[int, list[tuple[_Distance, str]]] = defaultdict(list)
        matches = Matches({}, {}, [])
        for item_id in ids:
            distance, indices = self._find_closest(item_id)
            if len(indices) == 1:
                candidates_by_index[indices[0]].append((distance, item_id))
            elif indices:
                matches.ambiguous[item_id] = indices
        for index, candidates in candidates_by_index.items():
            (distance, item_id), *others = sorted(candidates)
            if others and others[0][0] == distance:
                matches.ambiguous.update({other_id: [index] for _, other_id in candidates})
                continue
            matches.index_by_id[item_id] = index
            if distance[0] >= _MIN_INEXACT_LEVEL:
                matches.inexact_ids.append(item_id)
        return matches

    def match_prefixes(self, ids: Iterable[str]) -> dict[str, list[int]]:
        """Map each id to the names that start with it at a token boundary or lie in its directory.

        A name is assigned to the longest such id.
        """
        id_by_casefolded = {item_id.casefold(): item_id for item_id in ids if item_id}
        indices_by_id = defaultdict(list)
        for index, name in enumerate(self.names):
            for prefix in _iter_prefixes(name.casefold()):
                if prefix in id_by_casefolded:
                    indices_by_id[id_by_casefolded[prefix]].append(index)
                    break
        return dict(indices_by_id)

    def explain_mismatch(self, item_id: str, matches: Matches, display_names: Sequence[str]) -> str:
        """Describe the ambiguous candidates of an unmatched id, or the nearest unmatched name."""
        candidates = [display_names[index] for index in matches.ambiguous.get(item_id, ())]
        if candidates:
            suffix = ", and so does another row" if len(candidates) == 1 else ""
            return f"it matches {format_quoted_list(candidates)}{suffix}"
        unmatched_indices = set(range(len(self.names))).difference(matches.index_by_id.values())
        index_by_name = {
            _make_variants(self.names[index]).casefolded: index
            for index in sorted(unmatched_indices)
        }
        query = _make_variants(item_id).casefolded
        nearest = difflib.get_close_matches(query, index_by_name, n=1, cutoff=0)
        if not nearest:
            return ""
        return f"the nearest is {quote_value(display_names[index_by_name[nearest[0]]])}"

    def _find_closest(self, item_id: str) -> tuple[_Distance, list[int]]:
        """Return the distance from `item_id` to the closest names, and their indices."""
        if item_id in self._indices_by_name:
            return _EXACT_DISTANCE, self._indices_by_name[item_id]
        paths = self._all_paths if has_extension(item_id) else self._file_paths
        if not paths:
            return (0, 0), []
        variants = _make_variants(item_id)
        directories = _split_directories(item_id)
        lookups = [
            *enumerate(variants[:_WITHOUT_UUID_LEVEL]),
            (_WITHOUT_UUID_LEVEL, variants.casefolded),  # Only the name has a UUID.
            (_CASEFOLDED_LEVEL, variants.without_uuid),  # Only the id has a UUID.
        ]
        for step, (level, variant) in enumerate(lookups):
            if not variant:
                continue
            for depth in reversed(range(len(directories) + 1)):
                for is_full_path in (True, False):
                    indices = paths.get((level, variant, directories[:depth], is_full_path))
                    if indices:
                        return (step, -depth), indices
        return (0, 0), []


@dataclass(frozen=True)
class SlideCatalog:
    """The slides to which the rows of a clinical table refer.

    Attributes:
        path: The directory or the table of instances that contains them.
        display_names, ids: The name of each slide in messages and in results.
        item_type: "file" for a directory, or "bag" for a table of instances.
        optional_indices: The slides that need no row.
    """

    path: Path
    name_index: NameIndex
    display_names: Sequence[str]
    ids: Sequence[str]
    item_type: str
    optional_indices: frozenset[int] = frozenset()


def _index_paths(indexed_names: Iterable[tuple[int, str]]) -> dict[_IndexKey, list[int]]:
    indices: dict[_IndexKey, list[int]] = defaultdict(list)
    for index, name in indexed_names:
        directories = _split_directories(name)
        for level, variant in enumerate(_make_variants(name)):
            indices[level, variant, directories, True].append(index)
            for depth in range(len(directories)):
                indices[level, variant, directories[:depth], False].append(index)
    return indices


def _split_path(name: str) -> list[str]:
    """Return the components of `name`. The slashes in a SMILES string separate no directories."""
    if _DOUBLE_BOND_GEOMETRY.search(name) and not has_extension(name):
        return [name]
    return re.split(r"[/\\]", name)


def _split_directories(name: str) -> tuple[str, ...]:
    """Return the case-folded directories of `name`, innermost first."""
    return tuple(directory.casefold() for directory in _split_path(name)[-2::-1])


def _iter_prefixes(name: str) -> Iterator[str]:
    """Yield the token prefixes of the file name, longest first, then with more directories."""
    components = name.split("/")
    for start in reversed(range(len(components))):
        subpath = "/".join(components[start:])
        boundaries = [match.start() for match in _TOKEN_BOUNDARY.finditer(subpath)]
        for end in reversed([*boundaries, len(subpath)]):
            yield subpath[:end]


def _make_variants(name: str) -> _NameVariants:
    base_name = _split_path(name)[-1]
    without_extensions = strip_extensions(base_name)
    casefolded = unicodedata.normalize("NFC", without_extensions).casefold().strip()
    integer = re.fullmatch(r"0*([0-9]+?)(?:[.,]0+)?", casefolded)
    without_zeros = integer[1] if integer else casefolded
    stem, _, suffix = casefolded.partition(".")
    has_uuid = _UUID.fullmatch(suffix) and not is_number(suffix)
    without_uuid = stem if has_uuid else ""
    return _NameVariants(base_name, without_extensions, casefolded, without_zeros, without_uuid)
