"""A user's table as text, and its columns as numbers or flags."""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np

from keras_ovary.data import limits
from keras_ovary.data.tables.identity import normalize_id
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.sheets import DATAFRAME_SOURCE, Line, normalize_name, read_blocks, read_dataframe_lines
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.progress import log_message

if TYPE_CHECKING:
    import pandas as pd

TableInput: TypeAlias = "str | Path | pd.DataFrame"

NOT_SELECTED = "not selected by --where"
MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "nan", "<na>", "null", "?", "missing", "not available"})
YES = frozenset({"yes", "y", "true", "t", "1", "1.0", "1,0", "x", "positive", "present"})
NO = frozenset({"no", "n", "false", "f", "0", "0.0", "0,0", "negative", "absent"})


def _compile_number_pattern(decimal_mark: str, separator: str) -> re.Pattern[str]:
    integer = rf"(\d+|[1-9]\d{{0,2}}([{separator} '’]\d{{3}})+)"
    return re.compile(rf"[+-]?({integer}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)(e[+-]?\d{{1,3}})?", re.ASCII)


NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


def is_dataframe(value: object) -> TypeGuard[pd.DataFrame]:
    """Does not import pandas, which `predict` must start without."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def get_source(table: TableInput) -> Path:
    """The path that names `table` in messages."""
    if isinstance(table, str | os.PathLike):
        return Path(table)
    if not is_dataframe(table):
        raise Refusal(f"Expected a path or a pandas DataFrame; got {type(table).__name__}.")
    return DATAFRAME_SOURCE


def read_table(table: TableInput, options: TableOptions | None = None, *, expected: Sequence[str] = ()) -> pd.DataFrame:
    """Every cell as stripped text, under lower-case headings, indexed by its line in the file.

    The rows of a DataFrame are numbered from 1, and its whole floats are written as integers.
    `expected` headings help to tell the header from a title.
    `attrs["left_out"]` counts the rows that `--where` removed.
    """
    import pandas as pd

    path, options = get_source(table), options or TableOptions()
    headings = set(map(normalize_name, [*expected, *options.columns.values()]))
    if is_dataframe(table):
        raise_if_errors(options.find_inapplicable(["worksheets"], "the table is a DataFrame"))
        blocks = [read_dataframe_lines(table)]
    else:
        blocks = read_blocks(path, headings, options.worksheets)
    parts = [_build_dataframe(path, header, lines) for header, *lines in blocks]
    limits.require_at_most(path, sum(map(len, parts)), limits.MAX_ROWS, "rows", "Select fewer worksheets.")
    return apply_options(pd.concat(parts).fillna(""), options, path)


def apply_options(table: pd.DataFrame, options: TableOptions, source: str | Path) -> pd.DataFrame:
    """Map columns, select rows by the table's own values, and then merge labels."""
    require_columns(table, options.columns.values(), source)
    table = table.assign(
        **{normalize_name(name): table[normalize_name(heading)] for name, heading in options.columns.items()}
    )
    require_columns(table, options.keep, source)
    selected = _select_rows(table, options.where, source)
    if "label" in selected:
        _require_mapped_labels(table, options.labels, source)
        selected = selected.assign(label=merge_labels(selected["label"], options.labels))
    selected.attrs["left_out"] = {NOT_SELECTED: len(table) - len(selected)} if len(selected) < len(table) else {}
    return selected


def merge_labels(cells: Iterable[str], merges: Mapping[str, str]) -> list[str]:
    """Lower-case labels, each replaced by the class that `--label` gives it."""
    classes = {normalize_name(label): normalize_name(name) for label, name in merges.items()}
    return [classes.get(label, label) for label in map(normalize_name, cells)]


def require_columns(table: pd.DataFrame, names: Iterable[str], source: str | Path) -> None:
    def format_error(name: str) -> str:
        matches = difflib.get_close_matches(normalize_name(name), list(table.columns), n=1, cutoff=0.5)
        return (
            f"{source} has no column {name!r}; its headings are {format_examples(table.columns, 40)}. "
            f"Correct the name, or map one of yours with --column {name}={matches[0] if matches else 'HEADING'}."
        )

    raise_if_errors(format_error(name) for name in names if normalize_name(name) not in table)


def parse_numbers(table: pd.DataFrame, column: str, source: str | Path) -> np.ndarray:
    """Floats, with NaN where a cell is empty or NA. The column as a whole decides what a comma means."""
    require_columns(table, [column], source)
    cells = {line: normalize_name(cell).replace("−", "-") for line, cell in table[normalize_name(column)].items()}
    non_empty = {line: cell for line, cell in cells.items() if cell not in MISSING}
    valid_marks = {
        line: {mark for mark in NUMBER_PATTERNS if NUMBER_PATTERNS[mark].fullmatch(cell)}
        for line, cell in non_empty.items()
    }
    certain_marks = {mark for marks in valid_marks.values() if len(marks) == 1 for mark in marks}
    has_thousands = any("," in cell and "." in cell for cell in non_empty.values())
    values, errors = dict.fromkeys(cells, np.nan), []
    for line, cell in non_empty.items():
        # A cell such as 1,234 fits either decimal mark.
        is_ambiguous = len(valid_marks[line]) == 2 and ("," in cell or "." in cell)
        marks = (certain_marks or {"."}) if is_ambiguous else valid_marks[line]
        context = f"{source}, line {line}: {column} is {table.at[line, normalize_name(column)]!r}"
        if is_ambiguous and (len(marks) == 2 or not (max(marks) in cell or has_thousands)):
            errors.append(f"{context}, which may hold decimals or thousands. Write it as 1234 or as 1.2340.")
        elif marks and np.isfinite(value := to_float(cell, max(marks))):
            values[line] = value
        else:
            errors.append(f"{context}, which is not a number. Write a plain number, or leave the cell empty.")
    raise_if_errors(errors)
    return np.array(list(values.values()), float)


def parse_flags(table: pd.DataFrame, column: str, source: str | Path) -> list[bool | None]:
    """Yes or no, with None where a cell is empty or NA."""
    require_columns(table, [column], source)
    cells = table[normalize_name(column)]
    raise_if_errors(
        f"{source}, line {line}: {column} is {cell!r}. Write yes or no, or leave the cell empty."
        for line, cell in cells.items()
        if not any(cell.lower() in words for words in (YES, NO, MISSING))
    )
    return [None if cell.lower() in MISSING else cell.lower() in YES for cell in cells]


def format_examples(items: Iterable[object], max_count: int = 6) -> str:
    """The first `max_count` items, for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count} more" if len(texts) > max_count else "")


def to_float(cell: str, decimal_mark: str) -> float:
    return float(re.sub(rf"[^\de+\-{decimal_mark}]", "", cell).replace(",", "."))


def _build_dataframe(path: Path, header: Line, lines: Sequence[Line]) -> pd.DataFrame:
    import pandas as pd

    names = [normalize_name(cell) for cell in header.cells]
    # Concatenated tables repeat their header.
    lines = [line for line in lines if [cell.lower() for cell in line.cells] != [cell.lower() for cell in header.cells]]
    if not lines:
        raise Refusal(f"{path} has headings but no rows. Add one row for each scan or case.")
    errors = [
        f"{path}, line {line.number}: there are {len(line.cells)} cells under {len(names)} headings. "
        "Give every column a heading, and put quotation marks round a cell that holds the delimiter."
        for line in lines
        if any(line.cells[len(names) :])
    ]
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(names):
        cells = [line.cells[index] if index < len(line.cells) else "" for line in lines]
        if name in columns:
            pairs = list(zip(columns[name], cells, strict=True))
            if any(first and second and first.lower() != second.lower() for first, second in pairs):
                errors.append(f"{path} has two columns headed {name!r}, with different values. Rename one of them.")
            cells = [first or second for first, second in pairs]
        if name:
            columns[name] = cells
    raise_if_errors(errors)
    return pd.DataFrame(columns, index=[line.number for line in lines], dtype=str)


def _select_rows(table: pd.DataFrame, conditions: Sequence[str], source: str | Path) -> pd.DataFrame:
    """Several = on one column are alternatives; all other conditions must hold together."""
    values_by_test: dict[tuple[str, bool], set[str]] = {}
    for condition in conditions:
        if not (parts := re.fullmatch(r"([^<>]+?)(!=|==?)(.*)", condition)):
            raise Refusal(f"--where takes COLUMN=VALUE or COLUMN!=VALUE, but got {condition!r}.")
        values_by_test.setdefault((normalize_name(parts[1]), parts[2] != "!="), set()).add(normalize_name(parts[3]))
    require_columns(table, [column for column, _ in values_by_test], source)
    is_selected, errors = np.ones(len(table), bool), []
    for (column, is_equality), values in values_by_test.items():
        cells = table[column].map(normalize_name)
        errors += _find_misspellings(values, set(cells), f"{source} has {column}", "--where")
        is_selected &= cells.isin(values).to_numpy() == is_equality
    raise_if_errors(errors)
    if not is_selected.any():
        raise Refusal(f"No row of {source} meets --where {', '.join(conditions)}. Correct or remove a condition.")
    return table[is_selected]


def _require_mapped_labels(table: pd.DataFrame, merges: Mapping[str, str], source: str | Path) -> None:
    """A `--label` may be for another column, such as a reader's, or for a class that a fully mapped table lacks."""
    labels, mapped = set(map(normalize_name, table["label"])) - MISSING, set(map(normalize_name, merges))
    if mapped - labels and labels - mapped:
        values = {normalize_name(cell) for column in table for cell in table[column].unique()}
        raise_if_errors(_find_misspellings(mapped - values, labels - mapped, f"{source} has the label", "--label"))


def _find_misspellings(values: set[str], present: set[str], subject: str, option: str) -> list[str]:
    """A misspelled value would silently miss its rows. Any other absent value is harmless, as in a reused command."""
    errors = []
    for value in sorted(values - present - {""}):
        similar = [
            cell for cell in present - values if cell and (value in cell or normalize_id(cell) == normalize_id(value))
        ]
        if similar := similar or difflib.get_close_matches(value, present - values, cutoff=0.75):
            errors.append(
                f"No row of {subject} {value!r}, but some have {format_examples(sorted(similar))}. "
                f"Correct or remove that {option}."
            )
        else:
            log_message(
                f"{option}: no row of {subject} {value!r}; the values are {format_examples(sorted(present), 12)}."
            )
    return errors
