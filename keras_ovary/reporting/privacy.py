"""What a file meant for sharing may contain.

Allowed are counts, the product's own text, class names, pseudonyms, quartiles of measurements, and categories that
several patients share. Every value of the user's table passes through this module on its way to the metrics, from
which all shared files are made.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.data.tables.identity import normalize_id
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Row
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.reporting.record import RunRecord
from keras_ovary.stats.clinical.characteristics import parse_measurements
from keras_ovary.stats.predictions import count_patients, get_patient_codes, to_strings
from keras_ovary.stats.subgroups import OTHER

MIN_CATEGORY_PATIENTS = 3
MIN_QUARTILE_PATIENTS = 5
"""From five values on, no quartile depends on the lowest or the highest."""
MIN_CATEGORY_ROWS, MAX_PLAIN_CATEGORIES = 10, 6
"""Without patient ids, a few rows may be one patient's views, so a column with many values needs more rows for each."""
MIN_SERIAL_NUMBERS = 20
WITHHELD = "withheld"
CENTRES_TABLE = "Centres held out"
IDENTIFIER_COLUMNS = frozenset(
    {"patient", "case", "image", "mask", "second_mask", "proposed_mask", "predicted_mask", "predicted_parts"}
)

_PATIENT_HEADINGS = frozenset({"patient id", "patient_id", "patient-id", "patientid"})
_IDENTIFIER_HEADING = re.compile(
    r"\b(u?id|pid|mrn|ssn|nhs|accession|phone|zip|postcode|dob|yob|born|date|birth ?(date|day|year)|of birth"
    r"|(patient|case|record|hospital|study) ?(id|no|nr|number))\b"
)
_PATH = re.compile(
    r"(?!.*[<>])(.*\\|(.*[\s=('\"\[])?(~|\.{0,2}|[a-z]:)/[\w.]|\S*/\S*/\S*[_\d]|\S+/$"
    r"|.*\w\.(png|jpe?g|bmp|tiff?|dcm|nii|gz|nrrd|mh[ad]|avi|mp4|csv|xlsx?|pdf|json|h5|keras|safetensors)\b)",
    re.IGNORECASE | re.DOTALL,
)
_DATE = re.compile(r"\b(\d{4}([-./])\d\d?\2\d\d?|\d\d?([-./])\w{1,3}\3\d{2,4}|\d\d?\.? [^\W\d]{3,9} \d{4})(?!\d)")
_LONG_NUMBER = re.compile(r"(?<![\d.,])\d{5,}")


def find_identifier_columns(options: TableOptions) -> set[str]:
    """The normalised headings that hold ids or paths: the product's own, and all that `--column` makes equal to one."""
    mapping = {normalize_name(name): normalize_name(heading) for name, heading in options.columns.items()}
    headings = {*IDENTIFIER_COLUMNS, *_PATIENT_HEADINGS}
    headings |= {heading for name, heading in mapping.items() if name in headings}
    return headings | {name for name, heading in mapping.items() if heading in headings}


def is_identifier_column(heading: str, rows: Sequence[Row]) -> bool:
    """Whether `heading` is a column of ids or paths, or has the same cell as one in every row."""
    return heading in IDENTIFIER_COLUMNS or any(
        all(row.cells.get(heading) == row.cells.get(column, False) for row in rows) for column in IDENTIFIER_COLUMNS
    )


def pool_rare_values(table: pd.DataFrame, column: str, pseudonyms: Collection[str] = ()) -> list[str]:
    """The cells of `column`, with `OTHER` for each that is neither a shared category nor one of `pseudonyms`."""
    cells = to_strings(table[column])
    min_count = MIN_CATEGORY_PATIENTS
    if count_patients(table) is None and len({cell.casefold() for cell in cells}) > MAX_PLAIN_CATEGORIES:
        min_count = MIN_CATEGORY_ROWS
    categories = _find_categories(cells, get_patient_codes(table).tolist(), min_count)
    return [cell if not cell or cell in pseudonyms or cell.casefold() in categories else OTHER for cell in cells]


def redact_column(table: pd.DataFrame, column: str) -> np.ndarray | list[str] | None:
    """A described column as float measurements or as shared categories; None if it has neither."""
    values = parse_measurements(to_strings(table[column]))
    if values is not None and not _holds_numeric_ids(table, column, values):
        return values
    cells = pool_rare_values(table, column)
    return None if set(cells) - {""} == {OTHER} else cells


def find_private_values(rows: Collection[Row], classes: Iterable[str]) -> frozenset[str]:
    """The search keys of the cells that no shared text may quote: all but class names and shared categories."""
    patients = [row.patient or row.case for row in rows]
    private_values, public_values = {*patients, *(row.case for row in rows)}, set(classes)
    for heading in {heading for row in rows for heading in row.cells}:
        cells = [row.cells.get(heading, "") for row in rows]
        private_values.update(cells)
        if heading not in IDENTIFIER_COLUMNS:
            public_values |= _find_categories(cells, patients, MIN_CATEGORY_PATIENTS)
    # A short number or a single letter matches the product's own text by chance.
    distinctive_values = (
        value for value in private_values if _LONG_NUMBER.search(value) or re.search(r"[^\W\d]\w\w|\w[^\W\d]\w", value)
    )
    return frozenset(map(_make_search_key, distinctive_values)) - set(map(_make_search_key, public_values))


def assign_sequence_pseudonyms(rows: Collection[Row]) -> dict[str, str]:
    """A pseudonym for each sequence name that is not a shared category."""
    names = [row.sequence or "" for row in rows]
    categories = _find_categories(names, [row.patient or row.case for row in rows], MIN_CATEGORY_PATIENTS)
    rare_names = [name for name in dict.fromkeys(names) if name and name.casefold() not in categories]
    return {name: f"sequence {number}" for number, name in enumerate(rare_names, 1)}


def redact_record(record: RunRecord) -> tuple[RunRecord, set[str]]:
    """The record without private text in its settings, names and further tables, and the centres' pseudonyms."""
    sequence_pseudonyms = record.sequence_pseudonyms
    centre_pseudonyms = _assign_centre_pseudonyms(record)

    def redact_table(table: pd.DataFrame) -> pd.DataFrame:
        table = _rename_centres(_rename_sequences(table, sequence_pseudonyms), centre_pseudonyms)
        columns = [column for column in table if normalize_name(str(column)) not in IDENTIFIER_COLUMNS]
        return table[columns].astype(object).map(lambda cell: _redact_value(cell, record.private_values))

    redacted_record = replace(
        record,
        recipe=PurePath(record.recipe).stem,
        settings={
            name: WITHHELD if "/" in str(value) else _redact_value(value, record.private_values)
            for name, value in record.settings.items()
        },
        cases=_rename_centres(record.cases, centre_pseudonyms),
        members={_replace_sequences(name, sequence_pseudonyms): table for name, table in record.members.items()},
        outlines={method: _pool_sequences(table) for method, table in record.outlines.items()},
        history=None if record.history is None else _rename_sequences(record.history, sequence_pseudonyms),
        tables={title: redact_table(table) for title, table in record.tables.items()},
    )
    return redacted_record, set(centre_pseudonyms.values())


def _find_categories(cells: Sequence[str], patients: Sequence[object], min_count: int) -> set[str]:
    """The case-folded values that at least `min_count` patients share, except paths and dates."""
    patients_by_value = defaultdict(set)
    for cell, patient in zip(cells, patients, strict=True):
        patients_by_value[cell.casefold()].add(patient)
    return {
        value for value, owners in patients_by_value.items() if len(owners) >= min_count and not is_path_or_date(value)
    }


def is_path_or_date(text: str) -> bool:
    return bool(_PATH.match(text) or _DATE.search(text))


def _holds_numeric_ids(table: pd.DataFrame, column: str, values: np.ndarray) -> bool:
    """Whether numbers are ids or dates, of which a median would be one patient's own."""
    if _IDENTIFIER_HEADING.search(re.sub(r"[\W_]+", " ", column)):
        return True
    is_stated = ~np.isnan(values)
    cells = np.array(to_strings(table[column]))[is_stated]
    for id_column in table.columns.intersection(list(IDENTIFIER_COLUMNS)):
        ids = np.array(to_strings(table[id_column]))[is_stated]
        is_copy = [
            normalize_id(cell) in re.findall(r"\d+", normalize_id(text)) for cell, text in zip(cells, ids, strict=True)
        ]
        if np.mean(is_copy) > 0.5:
            return True
    numbers = pd.Series(values[is_stated]).groupby(get_patient_codes(table)[is_stated]).first()
    if (numbers % 1 != 0).any():
        return False
    # Laboratory counts such as 250000 are rounded; record numbers and dates such as 19560312 are not.
    is_long = ((numbers >= 10_000) & (numbers % 100 != 0)).mean() > 0.8
    is_serial = len(numbers) >= MIN_SERIAL_NUMBERS and numbers.is_unique and np.ptp(numbers) < 1.5 * len(numbers)
    return bool(is_long or is_serial or np.mean([bool(re.fullmatch(r"0\d\d+", cell)) for cell in cells]) > 0.5)


def _make_search_key(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _redact_value(value: Any, private_values: frozenset[str]) -> Any:
    """A number or text of a setting or a further table, unless it is a path or quotes a private value."""
    if pd.api.types.is_float(value) or pd.api.types.is_bool(value) or value is None:
        return value
    words = _make_search_key(str(value)).split()
    phrases = (" ".join(words[start:end]) for end in range(len(words) + 1) for start in range(end))
    if isinstance(value, PurePath) or is_path_or_date(str(value)) or not private_values.isdisjoint(phrases):
        return WITHHELD
    return value if pd.api.types.is_integer(value) else str(value)


def _assign_centre_pseudonyms(record: RunRecord) -> dict[str, str]:
    """A held-out centre has its own fold and result, so a small one is renamed instead of pooled."""
    if CENTRES_TABLE not in record.tables:
        return {}
    categories = {cell.casefold() for cell in pool_rare_values(record.cases, "centre")}
    return {
        centre.casefold(): f"centre of fold {fold}"
        for fold, centre in record.tables[CENTRES_TABLE][["fold", "centre"]].itertuples(index=False)
        if centre.casefold() not in categories
    }


def _rename_centres(table: pd.DataFrame, pseudonyms: Mapping[str, str]) -> pd.DataFrame:
    if "centre" not in table:
        return table
    return table.assign(centre=[pseudonyms.get(cell.casefold(), cell) for cell in to_strings(table["centre"])])


def _pool_sequences(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(sequence=pool_rare_values(table, "sequence")) if "sequence" in table else table


def _rename_sequences(table: pd.DataFrame, pseudonyms: Mapping[str, str]) -> pd.DataFrame:
    columns = table.columns.intersection(["sequence", "sequences", "network"])
    return table.assign(
        **{column: [_replace_sequences(cell, pseudonyms) for cell in to_strings(table[column])] for column in columns}
    )


def _replace_sequences(text: str, pseudonyms: Mapping[str, str]) -> str:
    """For the forms "t1", "t1 + flair" and "unet (t1)"."""
    if not pseudonyms:
        return text
    names = "|".join(map(re.escape, sorted(pseudonyms, key=len, reverse=True)))
    return re.sub(rf"(?:^|(?<=\()|(?<= \+ ))({names})(?=$|\)$| \+ )", lambda match: pseudonyms[match[1]], text)
