"""The default roles of ARFF attributes, by the conventions of Weka, Mulan and MEKA."""

import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from milcore.io.column_roles import ColumnRoles
from milcore.io.formats.arff_syntax import ArffHeader
from milcore.io.log import ReadLog
from milcore.io.options import LABELS_FILE_OPTION, RoleOptions
from milcore.io.text import (
    format_quoted_list,
    load_text,
    normalize_column_name,
    quote_value,
    strip_compression_suffix,
)
from milcore.utils import InputError, Option, translate_read_errors

# MEKA's option -C follows a colon. Weka's filters append their options too, without spaces.
_MEKA_LABEL_COUNT = re.compile(r"""(?::.*?(?=-C\s)|[\s:'"])-[Cc][\s=]*(-?[0-9]{1,6})""")
_MAX_RELATION_LENGTH = 1000  # Characters; this bounds the backtracking of the pattern above.
_MAX_LABEL_LIST_BYTES = 2**24  # A larger XML file in the directory is not a label list.


def get_default_roles(
    path: Path, header: ArffHeader, role_options: RoleOptions, log: ReadLog
) -> ColumnRoles:
    """By Weka's convention, the bag id is the first attribute and the class is the last."""
    candidates = header.outer_indices
    roles = {}
    has_only_class = len(candidates) == 1 and _is_class_name(header.names[candidates[0]])
    if header.inner_indices is not None and header.inner_indices.start and not has_only_class:
        roles["bag"] = candidates[:1]
        candidates = candidates[1:]

    has_user_labels = "label" in role_options.columns
    declared_labels = _find_declared_labels(path, header, candidates, role_options, log)
    if declared_labels is not None:
        # Declared labels that the user did not select must not become features.
        roles["ignore" if has_user_labels else "label"] = declared_labels
        return roles

    is_binary = [
        sorted(header.declared_values.get(index, ())) == ["0", "1"] for index in candidates
    ]
    may_be_multilabel = is_binary[-2:] == [True, True] or (
        is_binary[:2] == [True, True] and not is_binary[-1]
    )
    if may_be_multilabel and not (has_user_labels or role_options.is_prediction):
        last_name = header.names[candidates[-1]]
        if not _is_class_name(last_name):
            log.warn_assumption(
                f"only the last attribute, {quote_value(last_name)}, is read as a label; "
                "if there are several, specify each with ",
                Option("label"),
                ", or pass Mulan's XML list with ",
                LABELS_FILE_OPTION,
            )
    roles["label"] = candidates[-1:]
    return roles


def _is_class_name(name: str) -> bool:
    return normalize_column_name(name) in ("class", "label")


def _find_declared_labels(
    path: Path, header: ArffHeader, candidates: list[int], role_options: RoleOptions, log: ReadLog
) -> list[int] | None:
    """Return the labels that Mulan's XML file lists or that MEKA's option counts, if any."""
    if xml_path := _find_label_list(path, role_options):
        label_names = _read_label_list(xml_path)
        absent_names = label_names.difference(header.names)
        if absent_names and not role_options.is_prediction:
            raise InputError(
                f"{xml_path} lists {quote_value(min(absent_names))}, which {path} lacks"
            )
    elif match := _MEKA_LABEL_COUNT.search(header.relation[:_MAX_RELATION_LENGTH]):
        count = int(match[1])
        return candidates[:count] if count >= 0 else candidates[count:]
    elif role_options.is_prediction:
        return None
    else:
        label_names = _read_shared_label_list(path, set(header.names), log)
    return [index for index, name in enumerate(header.names) if name in label_names] or None


def _find_label_list(path: Path, role_options: RoleOptions) -> Path | None:
    """Return the user's XML file, or else one that is named like the data file."""
    if len(role_options.label_list_paths) > 1:
        raise InputError("one XML file lists all labels; pass ", LABELS_FILE_OPTION, " once")
    if role_options.label_list_paths:
        return role_options.label_list_paths[0]
    stem = strip_compression_suffix(path).stem
    for name in (stem, re.sub(r"[-_.](?:train|test)$", "", stem)):
        xml_path = path.with_name(f"{name}.xml")
        if xml_path.is_file():
            return xml_path
    return None


def _read_shared_label_list(path: Path, attribute_names: set[str], log: ReadLog) -> set[str]:
    """Mulan ships one list for several files, such as Corel5k.xml for Corel5k-test-sparse.arff."""
    file_name_by_labels = {}
    for xml_path in sorted(path.parent.glob("*.[xX][mM][lL]")):
        with suppress(InputError, OSError):  # Unrelated XML files are ignored.
            if xml_path.stat().st_size < _MAX_LABEL_LIST_BYTES:
                names = _read_label_list(xml_path)
                if names <= attribute_names:
                    file_name_by_labels[frozenset(names)] = xml_path.name
    if not file_name_by_labels:
        return set()
    if len(file_name_by_labels) > 1:
        file_names = format_quoted_list(file_name_by_labels.values())
        raise InputError(
            f"{file_names} each list labels of {path}; choose one with ", LABELS_FILE_OPTION
        )
    label_names, file_name = file_name_by_labels.popitem()
    log.warn_assumption(f"its labels are the {len(label_names)} that {file_name} lists")
    return set(label_names)


def _read_label_list(path: Path) -> set[str]:
    text = load_text(path).decode()
    if "<!ENTITY" in text:
        raise InputError(f"{path} declares XML entities, which are not allowed in a label list")
    with translate_read_errors(path, ElementTree.ParseError):
        elements = ElementTree.fromstring(text.lstrip()).iterfind(".//{*}label")
    names = {element.get("name", "").strip() for element in elements}
    if not names:
        raise InputError(f'{path} has no <label name="..."> elements')
    return names
