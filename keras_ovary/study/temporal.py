"""A split by date."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import ClassVar

from keras_ovary.data.clinical.columns import is_missing
from keras_ovary.data.dates import parse_dates
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal
from keras_ovary.study.splits import INNER_VALIDATION, TEST, Partition, Patients


@dataclass(frozen=True)
class TemporalSplit:
    """Earlier patients train, and later ones test. The stored model is the one that was tested.

    A patient's latest scan decides the side, so no training scan is later than the cut-off.

    Parameters
    ----------
    column : str
        The heading of the scans' dates. Shared files state only the month of the cut-off.
    test : float
        The approximate fraction of the patients to test, where there is no `cutoff`.
    cutoff : str, optional
        The first month to test, such as "2024-03", or a year.
    test_only : mapping of str to str
        Patients with another value in these columns are never tested. Those after the cut-off are not used.

    Examples
    --------
    >>> ko.TemporalSplit("scan date", cutoff="2024-03").describe()
    'a split by date'
    """

    is_stratified: ClassVar = False
    title: ClassVar = "a split by date"
    column: str
    test: float = 0.25
    cutoff: str | None = None
    test_only: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 < self.test < 1:
            raise Refusal(f"`test` must lie between 0 and 1, such as 0.25; got {self.test}.")
        if self.cutoff is not None and not re.fullmatch(r"[12]\d{3}(-(0[1-9]|1[0-2]))?", self.cutoff):
            raise Refusal(f"The cut-off of a split by date must be a month such as 2024-03; got {self.cutoff!r}.")

    def build_partitions(self, patients: Patients) -> list[Partition]:
        latest_dates = self._find_latest_dates(patients)
        cutoff = self._select_cutoff(sorted(latest_dates.values()))
        earlier = [index for index in patients.rows if latest_dates[patients.groups[index]] < cutoff]
        test = sorted(set(patients.split_testable(self.test_only)[0]) - set(earlier))
        for period, indices in (("before", earlier), ("after", test)):
            if len(labels := {str(patients.rows[index].label) for index in indices}) < 2:
                content = f"only the class {labels.pop()!r}" if labels else "no patient"
                raise Refusal(
                    f"The period {period} the cut-off in {cutoff:%Y-%m} has {content}. "
                    f"Choose another month with --split-by-date '{self.column}>=YYYY-MM', or split at random."
                )
        partition = patients.build_partition(TEST, earlier, test, INNER_VALIDATION)
        return [replace(partition, cutoff_month=f"{cutoff:%Y-%m}")]

    def describe(self) -> str:
        return self.title

    def _find_latest_dates(self, patients: Patients) -> dict[int, date]:
        column, rows = normalize_name(self.column), patients.rows
        if not any(column in row.cells for row in rows.values()):
            headings = ", ".join(dict.fromkeys(heading for row in rows.values() for heading in row.cells))
            raise Refusal(f"The split is by the date in {self.column!r}, but the table has only: {headings}.")
        # A sheet often gives a case's date on its first row only.
        stated = {index for index, row in rows.items() if not is_missing(row.cells[column].lower())}
        dated_cases = {rows[index].case for index in stated}
        indices = [index for index, row in rows.items() if index in stated or row.case not in dated_cases]
        cells, locations = zip(
            *((rows[i].cells[column], rows[i].location or rows[i].name) for i in indices), strict=True
        )
        dated_indices = sorted(zip(parse_dates(column, cells, locations), indices, strict=True))
        return {patients.groups[index]: day for day, index in dated_indices}

    def _select_cutoff(self, dates: Sequence[date]) -> date:
        """`dates` are sorted. Patients of one day stay on one side."""
        if self.cutoff:
            return date.fromisoformat(f"{self.cutoff}-01-01"[:10])
        if dates[0] == dates[-1]:
            raise Refusal(f"All patients have the same date in {self.column!r}, so none is later. Split at random.")
        return min(sorted(set(dates))[1:], key=lambda day: abs(1 - bisect_left(dates, day) / len(dates) - self.test))
