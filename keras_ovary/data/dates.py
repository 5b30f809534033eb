"""A column of dates. The column as a whole decides the order of day and month."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

from keras_ovary.errors import Refusal, raise_if_errors

_TIME = re.compile(r"[ t,]+\d\d?:\d\d.*$")
_PLAIN_FORMATS = ("%Y %m %d", "%Y %m", "%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y", "%m %Y")
_ORDERED_FORMATS = {
    "day first": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "year first": ("%y %m %d",),
}


def parse_dates(column: str, cells: Sequence[str], locations: Sequence[str]) -> list[date]:
    """Raises `Refusal` for each cell that is no date, and where no cell settles an order such as that of 01/02/2024."""
    readings = {cell: _list_readings(cell) for cell in dict.fromkeys(cells)}
    first_locations = dict(zip(reversed(cells), reversed(locations), strict=True))
    raise_if_errors(
        f"{location}: {column} is {cell!r}, which is not a date. Write it as 2024-01-31, or leave the row out."
        + " A spreadsheet stores a date as such a number: format the column as dates."
        * (len(cell) == 5 and cell.isdigit())
        for cell, location in zip(cells, locations, strict=True)
        if not readings[cell]
    )
    if 0 < len(years := [cell for cell in readings if re.fullmatch(r"\d{4}", cell.strip())]) < len(readings):
        raise Refusal(
            f"{first_locations[years[0]]}: {column} is {years[0]!r}, a year alone, which cannot be ordered among the "
            "other cells' dates. Add its month, or leave the row out."
        )
    orders = set(_ORDERED_FORMATS)
    for cell, dates in readings.items():
        if not orders & set(dates):
            raise Refusal(
                f"{first_locations[cell]}: {column} is {cell!r}, which has the {' or '.join(dates)}, but earlier cells "
                f"have the {' or '.join(sorted(orders))}. Write all dates as 2024-01-31."
            )
        orders &= set(dates)
    for cell, dates in readings.items():
        if len(candidates := sorted({dates[order].isoformat() for order in orders})) > 1:
            raise Refusal(
                f"{first_locations[cell]}: {column} is {cell!r}, which may be {' or '.join(candidates)}, and no other "
                "cell settles that. Write the dates as 2024-01-31."
            )
    return [readings[cell][min(orders)] for cell in cells]


def _list_readings(cell: str) -> dict[str, date]:
    """The cell's date under each order that it fits. A month or a year counts as its first day."""
    text = _TIME.sub("", cell.strip().lower())
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)  # As in DICOM.
    words = " ".join(re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)))
    readings = {}
    for order, formats in _ORDERED_FORMATS.items():
        # A short year comes first only in imitation of ISO 8601.
        for pattern in (*_PLAIN_FORMATS, *(formats if order != "year first" or "-" in text else ())):
            with suppress(ValueError):
                readings[order] = datetime.strptime(words, pattern).date()
                break
    return readings
