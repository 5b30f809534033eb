"""What a clinical column holds, and the value of each cell as people type it. No label is read here."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from keras_ovary.data.tables.columns import MISSING, NO, NUMBER_PATTERNS, YES, format_examples, to_float
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, raise_if_errors

NUMERIC, ORDINAL, CATEGORICAL = "numeric", "ordinal", "categorical"
OTHER = "other"
MIN_CATEGORY_PATIENTS = 3
"""A rarer category could identify a patient, so a model does not name it."""
MAX_CATEGORIES = 20
MAX_GRADE = 10
MIN_UNSEEN_CASES, MIN_UNSEEN_FRACTION = 5, 0.25
"""An unlisted category that reaches both is a frequent one in another spelling, and not a rare one."""
MIN_UNIT_RATIO = 5
"""A table whose median differs by this factor, and which hardly overlaps the training values, has another unit."""
MIN_RANGE_VALUES = 20
MIN_SERIAL_DATE = 10_000
"""A spreadsheet's serial number of a date in 1927. DICOM's dates, such as 20240131, are larger."""

_MISSING_PHRASE = re.compile(
    r"[-–—.?/]+|n[./]?[adkr]\.?|k\.? ?a\.?|unk(nown)?|unavailable|pending|no (data|result|value)|#\w+(/0)?[!?]"
    r"|not (done|known|measured|recorded|stated|reported|tested|assessed|performed|applicable|documented|given)"
)
_FLAGS = dict.fromkeys((*YES, "+", "pos", "ja", "oui"), 1.0) | dict.fromkeys((*NO, "neg", "nein", "non", "none"), 0.0)
_MINUS_SIGNS = ("-", "–")
_ROMAN_NUMERALS = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5, "vi": 6}
_GRADE = re.compile(
    r"(?:(?:[a-z]*[ -]?rads|figo|stage|grade|category|g)[ :-]*)*"
    r"(?P<number>\d{1,9}|iv|vi?|i{1,3})(?:[.,]0+)? ?(?:(?P<letter>[a-e])(?P<digit>(?<!e)[1-3])?)?"  # 1e3 is a number.
)
# By scale: its highest category, and those that state no level of suspicion. BI-RADS 6 follows a malignant biopsy.
_SCALES = {r"bi[ _-]?rads": (6, (0, 6)), r"(?<![a-z])o[ _-]?rads": (5, (0,))}
_MEASUREMENT = re.compile(
    r"(?P<bound>[<>≤≥]=?|[~≈])? ?(?P<number>[+-]?[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?(?:e[+-]?\d+)?)\+?"
    r" ?(?P<unit>(?:[^\W\d]|[%°/])[\w%/^.]*)?"
)
_UNITS = {
    **dict.fromkeys(("y", "yo", "yr", "yrs", "year", "years", "y/o"), "years"),
    **dict.fromkeys(("u/ml", "iu/ml", "ku/l", "kiu/l"), "u/ml"),
    **dict.fromkeys(("ng/ml", "ug/l", "µg/l", "μg/l"), "ng/ml"),
    **{unit: unit for unit in ("mm", "cm", "kg", "ml", "%", "days", "weeks", "months")},
}
# Units in which one quantity is commonly given, so that a plain number does not show which applies.
_LENGTH_UNITS, _DURATION_UNITS = ("mm", "cm"), ("days", "weeks", "months")
_ID_HEADING = re.compile(r"(^|[\W_])(u?id|mrn|accession|no|nr|number|file(name)?|path)\.?$|(patient|case|study)id$")
_DATE_HEADING = re.compile(r"date(?![a-z])|(?<![a-z])(dob|birthday)(?![a-z])")


@dataclass(frozen=True, kw_only=True)
class ClinicalColumn:
    """How a column's cells are read. It is inferred once from the whole cohort, so that all folds agree."""

    name: str
    """The lower-case heading."""
    kind: str
    """One of "numeric", "ordinal" and "categorical"."""
    categories: tuple[str, ...] = ()
    """Ordinal levels in ascending order, or categories by frequency. With "other", any unlisted value counts as it."""
    unit: str = ""
    decimal_mark: str = "."
    has_thousands: bool = False
    """The other mark separates thousands."""
    max_grade: int = MAX_GRADE
    unrated_grades: tuple[int, ...] = ()
    """Grades that count as missing."""
    minus_is_no: bool = False
    """The column holds + and -. In any other, a dash is a missing value."""
    codes: tuple[float, ...] = ()
    """Of a numeric column with two codes, such as 0 and 1. Any other value shows that a table is coded differently."""
    typical_range: tuple[float, ...] = ()
    """Of a measurement: its 5th, 50th and 95th percentile, to two digits. They only reveal a table in another unit."""

    @property
    def is_flag(self) -> bool:
        return self.kind == ORDINAL and self.categories == ("no", "yes")

    def parse_cell(self, cell: str) -> float | str | None:
        """A number, a grade (4b is 4.2, yes is 1) or a category; None for a missing value. "<5" counts as 5."""
        text = _normalize_cell(cell)
        if self.minus_is_no and text in _MINUS_SIGNS:
            return 0.0
        if is_missing(text):
            return None
        value: float | str | None
        if self.kind == NUMERIC:
            value = self._parse_measurement(text, cell)
            if self.codes and value not in self.codes:
                raise Refusal(
                    f"{self.name} is {cell!r}, but the model was trained on the codes {self.codes[0]:g} and "
                    f"{self.codes[1]:g} only. Recode the column as in training."
                )
            return value
        if self.is_flag:
            value = _FLAGS.get(text)
        elif self.kind == ORDINAL:
            value = parse_grade(text)
            if value is not None and int(value) in self.unrated_grades:
                return None
            value = None if value is None or int(value) > self.max_grade else value
        else:
            value = text if text in self.categories else OTHER if OTHER in self.categories else None
        if value is None:
            raise Refusal(
                f"{self.name} is {cell!r}, but its values are {format_examples(self.categories, MAX_CATEGORIES)}. "
                "Correct the cell, or leave it empty."
            )
        return value

    def find_errors(self, cells: Sequence[str], locations: Sequence[str] = ()) -> list[str]:
        """An error for each cell of a table that cannot be read. `locations` are the messages' prefixes."""
        column, errors = self, []
        if self.kind == NUMERIC and _list_decimal_marks(cells) - {self.decimal_mark}:
            column = replace(self, decimal_mark="", has_thousands=False)  # This table has another convention.
        for cell, location in zip(cells, locations or [""] * len(cells), strict=True):
            try:
                column.parse_cell(cell)
            except Refusal as refusal:
                errors.append(f"{location}: {refusal}" if location else str(refusal))
        return errors

    def find_mismatches(self, cells: Sequence[str]) -> list[str]:
        """Errors that only a whole table shows. `cells` has one readable cell for each case."""
        return self._find_unseen_categories(cells) + self._find_other_unit(cells)

    def _find_other_unit(self, cells: Sequence[str]) -> list[str]:
        values = [value for value in map(self.parse_cell, cells) if isinstance(value, float)]
        if not self.typical_range or len(values) < MIN_UNSEEN_CASES:
            return []
        low, median, high = self.typical_range
        lower_quartile, table_median, upper_quartile = statistics.quantiles(values, method="inclusive")
        is_smaller = upper_quartile < low and 0 < table_median * MIN_UNIT_RATIO <= median
        is_larger = lower_quartile > high and 0 < median * MIN_UNIT_RATIO <= table_median
        message = (
            f"{self.name} has the median {table_median:g}, but most training values lay between {low:g} and {high:g}. "
            "Convert the column to the unit of training."
        )
        return [message] * (is_smaller or is_larger)

    def _find_unseen_categories(self, cells: Sequence[str]) -> list[str]:
        """An error for each category that is too frequent to count as "other"."""
        texts = [text for text in map(_normalize_cell, cells) if not is_missing(text)]
        return [
            f"{self.name} is {text!r} in {count} of {len(texts)} cases, but the model's categories are "
            f"{format_examples(self.categories, MAX_CATEGORIES)}. Spell it as one of those."
            for text, count in Counter(texts).items()
            if self.kind == CATEGORICAL
            and text not in self.categories
            and count >= max(MIN_UNSEEN_CASES, MIN_UNSEEN_FRACTION * len(texts))
        ]

    def describe_cells(self, cells: Sequence[str]) -> str:
        """How the column is read, from one cell for each case."""
        values = [value for value in map(self.parse_cell, cells) if value is not None]
        levels = (" < " if self.kind == ORDINAL else ", ").join(self.categories)
        levels = levels or f"from {min(values):g} to {max(values):g} {self.unit}".strip()
        return f"{self.kind} ({levels}), missing for {len(cells) - len(values)} of {len(cells)} cases"

    def _parse_measurement(self, text: str, cell: str) -> float:
        match, subject = _MEASUREMENT.fullmatch(text), f"{self.name} is {cell!r}"
        marks = _list_valid_marks(match["number"]) if match else []
        unit = _get_unit(match) if match else ""
        is_unknown_unit = unit not in ("", self.unit, *_UNITS) and "/" not in unit
        if not match or not marks or is_unknown_unit or not math.isfinite(to_float(match["number"], marks[0])):
            raise Refusal(f"{subject}, which is not a number. Write a number such as 12.5 or <5, or leave it empty.")
        if unit and self.unit and unit != self.unit:
            raise Refusal(f"{subject}, but the column's unit is {self.unit}. Convert the value.")
        if not self.unit and unit in (*_LENGTH_UNITS, *_DURATION_UNITS):
            raise Refusal(f"{subject}, but the training data stated no unit. Write a plain number, in their unit.")
        if len(marks) == 2 and (used_marks := set(match["number"]) & set(marks)):
            if self.decimal_mark not in used_marks and not self.has_thousands:
                raise Refusal(f"{subject}, which may hold decimals or thousands. Write it as 1234 or as 1.2340.")
            marks = [self.decimal_mark]
        return to_float(match["number"], marks[0])


def infer_column(
    name: str, cells: Sequence[str], patients: Sequence[Hashable] | None = None, locations: Sequence[str] = ()
) -> ClinicalColumn:
    """Raises `Refusal` for each cell that does not fit the others. Without `patients`, each cell is a patient's."""
    name, texts = normalize_name(name), [_normalize_cell(cell) for cell in cells]
    owners: dict[str, set[Hashable]] = defaultdict(set)
    for text, patient in zip(texts, range(len(texts)) if patients is None else patients, strict=True):
        if not is_missing(text):
            owners[text].add(patient)
    counts = Counter({text: len(owners[text]) for text in sorted(owners)})
    column = (
        _infer_flags(name, counts)
        or _infer_grades(name, counts)
        or _infer_measurements(name, counts)
        or _infer_categories(name, counts)
    )
    raise_if_errors(column.find_errors(cells, locations))
    values = {column.parse_cell(text) for text in set(texts)} - {None}
    if len(values) < 2:
        raise Refusal(
            f"The column {name!r} has fewer than two distinct values, so it predicts nothing. "
            "An empty cell is a missing value: write no or 0 where that is meant."
        )
    if column.kind != NUMERIC:
        return column
    numbers = sorted(value for value in values if isinstance(value, float))
    patient_count = len({patient for patients_of_text in owners.values() for patient in patients_of_text})
    if is_id_column(name, len(numbers), patient_count) or (
        _DATE_HEADING.search(name) and numbers[0] >= MIN_SERIAL_DATE
    ):
        raise Refusal(
            f"The column {name!r} holds ids or dates, whose percentiles a model must not store. Remove it, or rename "
            "it if it is a measurement."
        )
    if len(numbers) >= MIN_RANGE_VALUES:
        cut_points = statistics.quantiles(
            (value for value in map(column.parse_cell, texts) if isinstance(value, float)), n=20
        )
        return replace(column, typical_range=tuple(float(f"{value:.2g}") for value in cut_points[::9]))
    return replace(column, codes=tuple(numbers)) if len(numbers) == 2 and set(numbers) <= {0, 1, 2} else column


def is_id_column(heading: str, value_count: int, patient_count: int) -> bool:
    """Whether a lower-case heading names an id or a path, and most patients have a value of their own."""
    return bool(_ID_HEADING.search(heading)) and value_count > patient_count / 2


def is_missing(text: str) -> bool:
    """`text` is in lower case."""
    return text in MISSING or bool(_MISSING_PHRASE.fullmatch(text))


def parse_grade(text: str) -> float | None:
    """4 as 4.0, 4a as 4.1, "stage iiic2" as 3.32; None if the lower-case `text` is not a grade."""
    if not (match := _GRADE.fullmatch(text)):
        return None
    number = _ROMAN_NUMERALS.get(match["number"]) or int(match["number"])
    return (100 * number + 10 * " abcde".index(match["letter"] or " ") + int(match["digit"] or 0)) / 100


def _format_grade(grade: float, is_roman: bool) -> str:
    number, letter, digit = int(grade), round(grade * 100) // 10 % 10, round(grade * 100) % 10
    numerals = {value: numeral for numeral, value in _ROMAN_NUMERALS.items() if is_roman}
    return f"{numerals.get(number, number)}{' abcde'[letter].strip()}{digit or ''}"


def _normalize_cell(cell: str) -> str:
    return normalize_name(cell).replace("−", "-").rstrip(".")


def _is_majority(texts: Sequence[str], counts: Counter[str]) -> bool:
    return 2 * sum(counts[text] for text in texts) > counts.total()


def _infer_flags(name: str, counts: Counter[str]) -> ClinicalColumn | None:
    """A third answer that several patients share, such as "equivocal", makes the column categorical."""
    flags = [text for text in counts if text in _FLAGS]
    others = [text for text in counts if text not in _FLAGS]
    has_word = any(not text[0].isdigit() for text in flags)
    has_both = len({_FLAGS[text] for text in flags}) == 2 or "+" in flags
    if not (has_word and has_both and _is_majority(flags, counts)):
        return None
    if any(counts[text] >= MIN_CATEGORY_PATIENTS for text in others):
        return None
    return ClinicalColumn(name=name, kind=ORDINAL, categories=("no", "yes"), minus_is_no="+" in flags)


def _infer_grades(name: str, counts: Counter[str]) -> ClinicalColumn | None:
    grades = {text: grade for text in counts if (grade := parse_grade(text)) is not None and grade < MAX_GRADE + 1}
    scales = [scale for pattern, scale in _SCALES.items() if re.search(pattern, "\n".join([name, *grades]))]
    spelled = [text for text in grades if re.search("[a-z]", text)]
    if not (scales or spelled) or not _is_majority(list(grades), counts):
        return None
    if {grade for grade in grades.values() if grade % 1} in ({4.1, 4.2, 4.3}, {4.1, 4.2}) and max(grades.values()) <= 6:
        scales += [] if any(re.search("[iv]", text) for text in spelled) else [_SCALES["bi[ _-]?rads"]]
    max_grade, unrated_grades = scales[0] if scales else (MAX_GRADE, ())
    is_roman = _is_majority([text for text in grades if not re.match(r"\D*\d", re.sub(r"[a-e]\d$", "", text))], counts)
    levels = sorted({grade for grade in grades.values() if int(grade) not in unrated_grades and grade < max_grade + 1})
    return ClinicalColumn(
        name=name,
        kind=ORDINAL,
        categories=tuple(_format_grade(level, is_roman) for level in levels),
        max_grade=max_grade,
        unrated_grades=unrated_grades,
    )


def _infer_measurements(name: str, counts: Counter[str]) -> ClinicalColumn | None:
    """Bounds alone, as in "<40", "40-59" and ">=60", are bands and so categories."""
    matches = {text: match for text in counts if (match := _MEASUREMENT.fullmatch(text))}
    numbers = [text for text, match in matches.items() if _list_valid_marks(match["number"])]
    exact_numbers = [text for text in numbers if not matches[text]["bound"] and not text.endswith("+")]
    is_varied = len(exact_numbers) > MAX_CATEGORIES
    if not is_varied and not (_is_majority(numbers, counts) and (exact_numbers or len(numbers) == len(counts) > 2)):
        return None
    units = Counter[str]()
    for text in numbers:
        units[_get_unit(matches[text])] += counts[text]
    heading_units = [word for word in re.split(r"[\W_]+", name) if word in _LENGTH_UNITS]
    # An unknown unit in one or two cells is a typing error, as in "4o".
    cell_units = [unit for unit, count in units.most_common() if unit and (count > 2 or unit in _UNITS or "/" in unit)]
    # Under the heading "size (mm)", a plain 20 is in mm even if another cell is "2 cm".
    cell_units = [unit for unit in cell_units if not (heading_units and unit in _LENGTH_UNITS)]
    marks = _list_decimal_marks(numbers)
    return ClinicalColumn(
        name=name,
        kind=NUMERIC,
        unit=next(iter(cell_units + heading_units), ""),
        decimal_mark="" if len(marks) == 2 else max(marks, default="."),
        has_thousands=len(marks) == 1 and any({".", ","} <= set(matches[text]["number"]) for text in numbers),
    )


def _infer_categories(name: str, counts: Counter[str]) -> ClinicalColumn:
    shared = [text for text, count in counts.most_common() if count >= MIN_CATEGORY_PATIENTS and text != OTHER]
    if counts and (len(shared) > MAX_CATEGORIES or not _is_majority([*shared, OTHER], counts)):
        raise Refusal(
            f"The column {name!r} holds ids, dates or free text: {len(counts)} distinct values, such as "
            f"{next(iter(counts))!r}. A clinical column holds numbers, grades, or up to {MAX_CATEGORIES} categories "
            f"that at least {MIN_CATEGORY_PATIENTS} patients share. Recode it."
        )
    return ClinicalColumn(name=name, kind=CATEGORICAL, categories=(*shared, *[OTHER] * (len(shared) < len(counts))))


def _get_unit(match: re.Match[str]) -> str:
    unit = match["unit"] or ""
    return _UNITS.get(unit, unit)


def _list_valid_marks(number: str) -> list[str]:
    return [mark for mark, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(number)]


def _list_decimal_marks(cells: Sequence[str]) -> set[str]:
    """The marks that some cell can only be read with."""
    matches = (_MEASUREMENT.fullmatch(_normalize_cell(cell)) for cell in set(cells))
    return {marks[0] for match in matches if match and len(marks := _list_valid_marks(match["number"])) == 1}
