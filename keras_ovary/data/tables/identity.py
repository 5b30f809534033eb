"""The one rule for when two ids may be the same patient."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

EXCEL_DIGITS = 15
MIN_ZEROED_DIGITS = 4
"""Digits past Excel's precision that must be zero, over all ids, before chance is ruled out."""

_ZERO_FRACTION = re.compile(r"^(\d+)[.,]0+$")
_LEADING_ZEROS = re.compile(r"(?<![\d.,])0+(?=\d)")
_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?e\+\d\d", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"(anon|anonym(ous|e|o)?|anonymi[sz](ed|iert)|de?identified|deid|redacted|removed|unknown|unbekannt|none|null"
    r"|notavailable|missing|empty|dummy|default|x{4,})(patient)?(id)?|(no)?patient(id)?|noid|"
)


def normalize_id(text: str) -> str:
    """The key under which two spellings may be the same patient. It is for comparison, never for display.

    It ignores letter case, Unicode form, invisible characters, outer and repeated spaces, the leading zeros of each
    number, and the `.0` of an integer that was stored as a float.

    >>> normalize_id(" AB007 "), normalize_id("007.0")
    ('ab7', '7')
    """
    return _LEADING_ZEROS.sub("", fold_id(text))


def fold_id(text: str) -> str:
    """As `normalize_id`, but with the leading zeros."""
    if not text.isascii():
        text = "".join(char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")
    return _ZERO_FRACTION.sub(r"\1", " ".join(text.casefold().split()))


def is_placeholder_id(text: str) -> bool:
    """Whether `text` is empty, or a constant that anonymisers write for every patient, such as ANONYMOUS."""
    return bool(_PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", text.casefold())))


def find_ambiguous_ids(ids: Iterable[str | None], source: str | Path) -> list[str]:
    """Error messages for ids with several spellings and for ids that a spreadsheet rounded. Empty ids are skipped."""
    distinct_ids = [text for text in dict.fromkeys(ids) if text]
    spellings = defaultdict(list)
    for text in distinct_ids:
        spellings[normalize_id(text)].append(text)
    errors = [
        f"{source}: the ids {' and '.join(map(repr, group))} are ambiguous: they differ only in letter case, leading "
        "zeros, spaces or number format. Use one spelling if they are the same, or distinct ids if they are not."
        for group in spellings.values()
        if len(group) > 1
    ]
    if rounded_ids := _find_rounded_ids(distinct_ids):
        errors.append(
            f"{source}: a spreadsheet has rounded ids such as {rounded_ids[0]!r}, so their last digits are lost and "
            "different patients may share one. Export the ids again, with the column formatted as text."
        )
    return errors


def _find_rounded_ids(ids: list[str]) -> list[str]:
    """Excel writes a long number as 1.23457E+15, or replaces the digits after the 15th with zeros."""
    if scientific_ids := [text for text in ids if _SCIENTIFIC_NOTATION.fullmatch(text)]:
        return scientific_ids
    long_ids = [text for text in ids if text.isdecimal() and len(text.lstrip("0")) > EXCEL_DIGITS]
    excess_digits = "".join(text.lstrip("0")[EXCEL_DIGITS:] for text in long_ids)
    return long_ids if len(excess_digits) >= MIN_ZEROED_DIGITS and not excess_digits.strip("0") else []
