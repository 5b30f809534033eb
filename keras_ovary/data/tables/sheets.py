"""The cells of a CSV file, an Excel file or a DataFrame, as text, from the header down."""

from __future__ import annotations

import csv
import io
import re
import statistics
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from keras_ovary.data import limits
from keras_ovary.data.tables.workbooks import FORMAT_ADVICE, SIZE_ADVICE, format_value, map_worksheets
from keras_ovary.errors import Refusal
from keras_ovary.files import unescape_cell

if TYPE_CHECKING:
    import pandas as pd

DATAFRAME_SOURCE = Path("<DataFrame>")
"""The placeholder path of a DataFrame in messages. Its parent is the working directory."""
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *EXCEL_SUFFIXES, *UNSUPPORTED_SUFFIXES)
ENCODINGS = ("utf-8", "windows-1252")
"""Of files without a byte order mark."""
SAMPLE_LINE_COUNT = 200
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f")) | dict.fromkeys(map(ord, "\xa0\u202f"), " ")
_FULL_WIDTH = {0xFEE0 + code: code for code in range(0x21, 0x7F)}


class Line(NamedTuple):
    number: int | str
    """Text such as "7 of 2024" where several worksheets are read."""
    cells: list[str]


def normalize_name(text: str) -> str:
    """The canonical spelling of a heading or a label."""
    return " ".join(_clean_cell(text).translate(_FULL_WIDTH).lower().split())


def read_blocks(path: Path, expected: Collection[str], worksheets: Sequence[str]) -> list[list[Line]]:
    """For a text file or each selected worksheet, the header and the non-blank lines below it.

    The first line that holds an `expected` heading is the header.
    """
    if not path.is_file():
        raise Refusal(f"{path} is not a file. Give the path of a CSV or Excel table.")
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise Refusal(f"{path} is in an unsupported spreadsheet format. {FORMAT_ADVICE}")
    limits.require_at_most(path, path.stat().st_size, limits.MAX_TABLE_BYTES, "bytes", SIZE_ADVICE)
    if zipfile.is_zipfile(path):
        sheets = map_worksheets(path, lambda rows: _collect_lines(path, enumerate(rows, 1)))
    elif worksheets:
        raise Refusal(f"--worksheet applies to Excel files, but {path} is a text table. Remove the option.")
    else:
        sheets = {"": _read_text_lines(path)}
    blocks = {name: lines[_find_header(lines, expected) :] for name, lines in sheets.items() if lines}
    if not blocks:
        raise Refusal(f"{path} is empty. A table needs a line of headings and a row below it.")
    names = _select_worksheets(path, blocks, worksheets) if worksheets else [_find_worksheet(path, blocks, expected)]
    if len(names) == 1:
        return [blocks[names[0]]]
    return [[Line(f"{number} of {name}", cells) for number, cells in blocks[name]] for name in names]


def read_dataframe_lines(table: pd.DataFrame) -> list[Line]:
    """The header and the non-blank rows, numbered from 1. A named index counts as a column."""
    limits.require_at_most(DATAFRAME_SOURCE, len(table), limits.MAX_ROWS, "rows", SIZE_ADVICE)
    limits.require_at_most(DATAFRAME_SOURCE, table.size, limits.MAX_CELLS, "cells", SIZE_ADVICE)
    if index_names := [name for name in table.index.names if name is not None and name not in table.columns]:
        table = table.reset_index(index_names)
    columns = [
        ["" if is_na else format_value(value) for value, is_na in zip(column.array, column.isna(), strict=True)]
        for _, column in table.items()
    ]
    header = Line(0, [_clean_cell(str(name)) for name in table.columns])
    return [header, *_collect_lines(DATAFRAME_SOURCE, enumerate(zip(*columns, strict=True), 1))]


def _select_worksheets(path: Path, available: Collection[str], requested: Sequence[str]) -> list[str]:
    names = {normalize_name(name): name for name in available}
    if unknown := [name for name in requested if normalize_name(name) not in names]:
        raise Refusal(
            f"--worksheet is {unknown[0]!r}, but the visible, non-empty worksheets of {path} are {[*available]}."
        )
    return list(dict.fromkeys(names[normalize_name(name)] for name in requested))


def _find_worksheet(path: Path, blocks: dict[str, list[Line]], expected: Collection[str]) -> str:
    """The one with most `expected` headings. Another with similar headings may be more rows or an old copy."""
    headings = {name: set(map(normalize_name, lines[0].cells)) - {""} for name, lines in blocks.items()}
    names = [name for name, lines in blocks.items() if len(lines) > 1] or list(blocks)
    matches = {name: len(headings[name].intersection(expected)) for name in names}
    # A data dictionary holds an expected heading too, in a narrower table.
    best = max(names, key=lambda name: (matches[name], len(headings[name]) if matches[name] else 0))
    similar = [
        name
        for name in names
        if name == best or 2 * len(headings[name] & headings[best]) > min(len(headings[name]), len(headings[best]))
    ]
    if len(similar) > 1:
        raise Refusal(
            f"{path} has similar headings on the worksheets {' and '.join(map(repr, similar))}. "
            f"Choose one with --worksheet {best!r}, or repeat that option to read several as one table."
        )
    return best


def _find_header(lines: Sequence[Line], expected: Collection[str]) -> int:
    sample = lines[:SAMPLE_LINE_COUNT]
    matches = [{normalize_name(cell) for cell in line.cells}.intersection(expected) for line in sample]
    if any(matches):
        index = next(index for index, names in enumerate(matches) if names)
        # In a header of several merged rows, the last has the columns' own headings.
        while index + 1 < len(matches) and matches[index] <= matches[index + 1]:
            index += 1
        return index
    # Titles fill fewer cells than the rows do. R and pandas leave the heading of their index empty.
    cell_counts = [sum(map(bool, line.cells)) for line in sample]
    median_count = statistics.median_high(cell_counts[len(cell_counts) // 2 :])
    return next(
        index
        for index, count in enumerate(cell_counts)
        if count + (count > 1 and not lines[index].cells[0]) >= median_count
    )


def _clean_cell(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    return unescape_cell(cell.strip())


def _collect_lines(path: Path, rows: Iterable[tuple[int, Sequence[str]]]) -> list[Line]:
    """Drop blank rows, and enforce the limits on cells and columns."""
    lines, cell_count = [], 0
    for number, row in rows:
        cell_count += len(row)
        limits.require_at_most(path, cell_count, limits.MAX_CELLS, "cells or more", SIZE_ADVICE)
        if any(cells := [_clean_cell(cell) for cell in row]):
            column_count = len(row) if len(row) <= limits.MAX_COLUMNS else sum(map(bool, cells))
            limits.require_at_most(path, column_count, limits.MAX_COLUMNS, "columns", SIZE_ADVICE)
            lines.append(Line(number, cells))
    return lines


def _read_text_lines(path: Path) -> list[Line]:
    from bs4.dammit import UnicodeDammit

    content = path.read_bytes()
    limits.require_at_most(path, max(map(content.count, b"\n\r")) - 1, limits.MAX_ROWS, "rows", SIZE_ADVICE)
    limits.require_at_most(path, max(map(content.count, b"\t;|,")), limits.MAX_CELLS, "cells or more", SIZE_ADVICE)
    decoded = UnicodeDammit(content, user_encodings=ENCODINGS)
    text = decoded.unicode_markup or ""
    is_supported = decoded.original_encoding in (*ENCODINGS, "utf-16le", "utf-16be")
    if content and (not is_supported or decoded.contains_replacement_characters or "\0" in text):
        raise Refusal(f"{path} is neither a complete Excel file nor text in a supported encoding. {FORMAT_ADVICE}")
    delimiter = _detect_delimiter(text)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1

    def iter_numbered_rows() -> Iterable[tuple[int, list[str]]]:
        nonlocal line_number
        for row in reader:
            yield line_number, row
            line_number = reader.line_num + 1

    try:
        return _collect_lines(path, iter_numbered_rows())
    except csv.Error as error:
        raise Refusal(f"{path}, line {line_number}: {error}. Look for an unbalanced quotation mark there.") from error


def _detect_delimiter(text: str) -> str:
    """The one that gives most lines the same cell count. The comma loses ties, since it also occurs within numbers."""
    unquoted = re.sub(r'"[^"]*"', "x", text[:100_000])
    sample = [line for line in unquoted.splitlines() if line.strip()][:SAMPLE_LINE_COUNT]

    def count_consistent_lines(delimiter: str) -> int:
        counts = Counter(line.count(delimiter) for line in sample if delimiter in line)
        return max(counts.values(), default=0) if 3 * counts.total() >= len(sample) else 0

    best = max("\t;|,", key=count_consistent_lines)
    return best if count_consistent_lines(best) else ","
