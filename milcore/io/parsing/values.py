"""Parse the text of a cell as a number, a measurement, a label or a missing value."""

import datetime
import re
from collections.abc import Callable, Iterable, Sequence
from math import nan
from typing import NamedTuple, TypeAlias

from milcore.data.categories import normalize_text
from milcore.io.text import NUMBER_PATTERN, is_number
from milcore.utils import InputError, Option

CellValue: TypeAlias = int | float | str | None

MOLAR_EXPONENTS = {"M": 0, "mM": -3, "uM": -6, "nM": -9, "pM": -12, "fM": -15}  # Base 10.

_BOOLEAN_WORDS = {"true": 1, "yes": 1, "positive": 1, "false": 0, "no": 0, "negative": 0}
_RELATIONS = {
    **dict.fromkeys(("=", "==", "~"), "="),
    **dict.fromkeys(("<", "<=", "<<", "≤"), "<"),
    **dict.fromkeys((">", ">=", ">>", "≥"), ">"),
}
_MAX_EXACT_INTEGER = 2**53  # Beyond this, float64 merges adjacent integers.
_MAX_MEASUREMENT_LENGTH = 60  # Characters; this bounds the backtracking of _MEASUREMENT.

# How R, pandas, spreadsheets, SQL, SAS and the GDC write a missing value.
_MISSING_CODES = {"", "?", "NA", "na", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "NaT"}
_MISSING_CODES |= {".", "--", "'--", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
_CASE_INSENSITIVE_MISSING_CODES = {"n/a", "#n/a", "n.a.", "#na"}
# TCGA puts these in brackets; the GDC and cBioPortal do not.
_MISSING_PHRASES = {"unknown", "missing", "pending", "discrepancy", "tbd", "unk", "no data"}
_MISSING_PHRASES |= {"not available", "not applicable", "not reported", "not evaluated"}
_MISSING_PHRASES |= {"not known", "not assessed", "not tested", "not done", "not determined"}
_MISSING_PHRASES |= {"not recorded", "not performed", "not allowed to collect"}
# Missing in a numeric column only; in a text column these may be classes.
_NUMERIC_MISSING_CODES = {"na", "nan", "null", "none", "nd", "n.d.", "nt", "-", "\N{EN DASH}", "—"}

_UNIT_PATTERN = (
    r"[munpf]?M|(?i:[munpf]m|cm|mm2|[munp]?mol/l|[munpk]?g(?:[/.][mud]?[lg](?:-1)?|/kg)?|%"
    r"|k(?:cal|j)/mol|(?:year|yr|month|mo|week|wk|day|hour|min)s?)"
)
# Groups: relation, digits, unit.
_MEASUREMENT = re.compile(
    rf"([<>=~≤≥]{{0,2}})\s*([+-]?[.,]?[0-9][0-9.,'\s]*?(?:[eE][+-]?[0-9]+)?)\s*({_UNIT_PATTERN})?"
)
# In 1,234 or 1.234 the mark may separate decimals or thousands.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# Groups: integer digits, thousands separator, decimals.
_GROUPED_NUMBER = re.compile(
    r"([+-]?[1-9][0-9]{0,2}([.,'\s])[0-9]{3}(?:\2[0-9]{3})*)(?!\2)([.,][0-9]+)?"
)
_ASCII_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{MICRO SIGN}": "u", "μ": "u"})

is_date = re.compile(
    r"([0-9]{4}([-/.])[0-9]{1,2}\2[0-9]{1,2}|[0-9]{1,2}([-/.])([0-9]{1,2}|[A-Za-z]{3})\3"
    r"([0-9]{2}){1,2})([T ][0-9:.+Z]+)?"
).fullmatch
# Like `is_number`, but the decimal mark may also be a comma.
is_decimal = re.compile(NUMBER_PATTERN.replace(r"\.", "[.,]")).fullmatch


class Measurement(NamedTuple):
    """`>10 nM` has the relation ">", the digits "10" and the unit "nM". Absent fields are ""."""

    relation: str
    digits: str
    unit: str


def format_cell(value: object) -> str:
    """Convert a typed cell, such as a workbook's, to text without loss."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
        value = int(value)
    return "" if value is None else str(value).strip()


def is_missing(text: str) -> bool:
    """Return True if a cell is empty or contains a standard code for a missing value."""
    lowercase = text.lower()
    phrase = lowercase.strip("[]").replace("_", " ")
    return (
        text in _MISSING_CODES
        or lowercase in _CASE_INSENSITIVE_MISSING_CODES
        or phrase in _MISSING_PHRASES
    )


def matches_any_value(text: str, values: Sequence[str]) -> bool:
    """Return True if `text` equals one of `values`, as normalized text, a number or a boolean."""
    parsed = parse_value(normalize_text(text), booleans=True)
    return any(parsed == parse_value(normalize_text(value), booleans=True) for value in values)


def find_missing_values(texts: Sequence[str], missing_codes: Sequence[str] = ()) -> set[str]:
    """Return the cells of a column that denote a missing value, including `missing_codes`."""
    non_numbers = [text for text in texts if not is_number(text)]
    missing = set(filter(is_missing, non_numbers))
    if missing_codes:
        missing.update(text for text in texts if matches_any_value(text, missing_codes))
    ambiguous = {text for text in non_numbers if text.lower() in _NUMERIC_MISSING_CODES}
    remaining = set(texts) - missing - ambiguous
    if ambiguous and remaining and all(map(parse_measurement, remaining)):
        return missing | ambiguous
    return missing


def is_unit(text: str) -> bool:
    return bool(re.fullmatch(_UNIT_PATTERN, text.translate(_ASCII_SIGNS)))


def parse_relation(text: str) -> str | None:
    """Return "<", "=" or ">" if the cell contains only a relation, which ChEMBL quotes."""
    return _RELATIONS.get(text.strip("'\" "))


def parse_measurement(text: str) -> Measurement | None:
    """Parse a number with an optional leading relation and trailing unit; None for other text."""
    if len(text) >= _MAX_MEASUREMENT_LENGTH:
        return None
    match = _MEASUREMENT.fullmatch(text.translate(_ASCII_SIGNS))
    if match is None or (match[1] and match[1] not in _RELATIONS) or is_date(text):
        return None
    return Measurement(_RELATIONS.get(match[1], ""), match[2], match[3] or "")


def parse_number(text: str) -> float:
    """Parse a number that has a decimal point. True and false are 1 and 0; other text is NaN."""
    if is_number(text):
        return float(text)
    text = text.translate(_ASCII_SIGNS)
    if is_number(text):
        return float(text)
    return {"true": 1, "false": 0}.get(text.lower(), nan)


def parse_value(text: str, *, booleans: bool = False) -> CellValue:
    """Return the number in a cell, None if it is empty, or else its text.

    With `booleans`, words such as yes and no are 1 and 0. Integers too large for a float stay text.
    """
    if text in ("", "?"):
        return None
    digits = text.translate(_ASCII_SIGNS)
    if is_number(digits):
        number = float(digits)
        if abs(number) < _MAX_EXACT_INTEGER:
            return int(number) if number.is_integer() else number
    return _BOOLEAN_WORDS.get(text.lower(), text) if booleans else text


def detect_decimal_mark(
    texts: Iterable[str], default_mark: str, format_location: Callable[[str], object]
) -> str:
    """Return the decimal mark, "." or ",", that the cells `texts` use.

    Args:
        default_mark: The decimal mark of the file, or "" if that is unknown.
        format_location: Returns the location of a cell's text, for the error message.

    Raises:
        InputError: If a mark could separate either decimals or thousands.
    """
    text_by_digits = {}
    for text in texts:
        if measurement := parse_measurement(text):
            text_by_digits[measurement.digits] = text
    with_comma = [digits for digits in text_by_digits if "," in digits and is_decimal(digits)]
    with_point = [digits for digits in text_by_digits if "." in digits and is_number(digits)]
    mark = "." if len(with_point) > len(with_comma) else ","
    majority = with_point if mark == "." else with_comma
    if not majority:
        return default_mark or "."

    unexplained = with_comma if mark == "." else with_point
    if mark != default_mark and all(map(_AMBIGUOUS_NUMBER.fullmatch, majority)):
        unexplained = majority
    for digits in filter(_AMBIGUOUS_NUMBER.fullmatch, unexplained):
        ambiguous_mark = "," if "," in digits else "."
        other_mark = "." if "," in digits else ","
        raise InputError(
            f"{format_location(text_by_digits[digits])}: the {ambiguous_mark!r} in {digits!r} "
            "may mark decimals or thousands; pass ",
            Option("decimal", ambiguous_mark),
            " for decimals, or ",
            Option("decimal", other_mark),
            " for thousands",
        )
    return mark


def normalize_number(text: str, decimal_mark: str) -> str:
    """Rewrite the number in a cell, if any, with a decimal point and no thousands separators."""
    if decimal_mark == "." and is_number(text):
        return text
    measurement = parse_measurement(text)
    if measurement is None:
        return text
    digits = measurement.digits
    grouped = _GROUPED_NUMBER.fullmatch(digits)
    # 1,234 has a thousands separator only if the decimal mark is a point.
    if grouped and not (_AMBIGUOUS_NUMBER.fullmatch(digits) and decimal_mark == grouped[2]):
        digits = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    digits = digits.replace(",", ".")
    if not is_number(digits) or digits == measurement.digits:
        return text
    return f"{measurement.relation}{digits} {measurement.unit}".strip()


def is_nominal(declared_values: Sequence[str]) -> bool:
    """Return True unless the values that a header declares are booleans or distinct numbers."""
    if all(value.lower() in ("true", "false") for value in declared_values):
        return False
    if not all(map(is_number, declared_values)):
        return True
    return len(set(map(float, declared_values))) < len(declared_values)
