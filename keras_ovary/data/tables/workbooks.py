"""The cells of an Excel workbook, as the text that a user sees."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from keras_ovary.data import limits
from keras_ovary.errors import Refusal

T = TypeVar("T")

FORMAT_ADVICE = "Save it as .xlsx or as CSV UTF-8."
SIZE_ADVICE = "Split the table, or delete the rows and columns that you do not need."
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def map_worksheets(path: Path, convert: Callable[[Iterator[list[str]]], T]) -> dict[str, T]:
    """Apply `convert` to the rows of each visible worksheet, and return the results by worksheet name."""
    import openpyxl

    try:
        _require_size_limits(path)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            worksheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            return {sheet.title: convert(_iter_rows(sheet)) for sheet in worksheets if sheet.sheet_state == "visible"}
    except Refusal:
        raise
    except Exception as error:  # openpyxl propagates the exceptions of its XML and ZIP parsers.
        raise Refusal(f"{path} cannot be read as an Excel file ({error}). {FORMAT_ADVICE}") from error


def format_value(value: object) -> str:
    """A typed value as a user would type it. A float past 2**53 keeps its exponent, since its last digits are lost."""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**53:
        return str(int(value))
    if isinstance(value, tuple | list):
        return " ".join(map(format_value, value))
    return str(value)


def _require_size_limits(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".xml")]
        byte_count = sum(member.file_size for member in members)
        limits.require_at_most(path, byte_count, limits.MAX_TABLE_BYTES, "bytes when unpacked", SIZE_ADVICE)
        for member in members:
            row_count = archive.read(member).count(b"</row>") - 1
            limits.require_at_most(path, row_count, limits.MAX_ROWS, "rows", SIZE_ADVICE)


def _iter_rows(sheet: Any) -> Iterator[list[str]]:
    """A cell that is merged over several rows is repeated in each non-blank one, in the range's first column."""
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # Some programs state a wrong extent, which would truncate the table.
    ranges_by_first_row = defaultdict(list)
    # openpyxl exposes merged ranges only outside read-only mode, where it allocates an object for each of their cells.
    with sheet._get_source() as xml:
        for reference in _MERGED_RANGE.findall(xml.read()):
            first_column, first_row, _, last_row = range_boundaries(reference.decode())
            ranges_by_first_row[first_row].append((first_column - 1, last_row))
    open_ranges: dict[int, tuple[str, int]] = {}
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_format_cell(cell) for cell in row]
        if any(cells):
            open_ranges = {column: entry for column, entry in open_ranges.items() if entry[1] >= number}
            cells += [""] * (max(open_ranges, default=-1) + 1 - len(cells))
            for column, (text, _) in open_ranges.items():
                cells[column] = text
        for column, last_row in ranges_by_first_row.get(number, ()):
            if column < len(cells):
                open_ranges[column] = cells[column], last_row
        yield cells


def _format_cell(cell: Any) -> str:
    text = "" if cell.value is None else format_value(cell.value)
    # The id 007 is often the number 7 in the format 000.
    is_padded = type(cell.value) in (int, float) and text.isdigit() and re.fullmatch("0+", cell.number_format)
    return text.zfill(len(cell.number_format)) if is_padded else text
