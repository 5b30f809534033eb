from datetime import date

import pytest

import keras_ovary as ko
from keras_ovary.data.dates import parse_dates
from keras_ovary.data.tables.rows import Row
from keras_ovary.study.splits import Patients


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-01-31 14:05:00"],
        ["01/02/2024", "31/01/2024"],
        ["2/1/24", "1/31/24 9:30 AM"],
        ["1.2.2024", "31.1.2024"],
        ["20240201", "31-Jan-24"],
        ["1st February 2024", "Jan 31, 2024"],
    ],
)
def test_parse_dates_settles_order_by_column(cells):
    assert parse_dates("date", cells, ["line 2", "line 3"]) == [date(2024, 2, 1), date(2024, 1, 31)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "line 2: .* may be 2024-01-02 or 2024-02-01"),
        (["24-01-15", "23-05-16"], "line 2: .* may be 2015-01-24 or 2024-01-15"),
        (["31/01/2024", "01/31/2024"], "line 3: .* has the month first"),
        (["2024-01-31", "45321"], "line 3: .* not a date"),
        (["2024-01-31", ""], "line 3: .* not a date"),
        (["2024-06-30", "2024"], "line 3: .* a year alone"),
    ],
)
def test_parse_dates_rejects_ambiguous_cells(cells, message):
    with pytest.raises(ko.Refusal, match=message):
        parse_dates("date", cells, ["line 2", "line 3"])


@pytest.fixture
def patients():
    """One patient a month for two years. The first returns at the end."""
    dates = [f"{2022 + index // 12}-{index % 12 + 1:02d}-15" for index in range(24)] + ["2024-01-02"]
    rows = {
        index: Row(name="", image=None, case=str(index), label="ab"[index % 2], cells={"scan date": day})
        for index, day in enumerate(dates)
    }
    return Patients(rows, [*range(24), 0], seed=0)


@pytest.mark.parametrize(("cutoff", "month", "first_tested"), [(None, "2023-08", 19), ("2023", "2023-01", 12)])
def test_later_patients_are_tested(patients, cutoff, month, first_tested):
    (partition,) = ko.TemporalSplit("Scan date", cutoff=cutoff).build_partitions(patients)
    assert partition.test == (0, *range(first_tested, 25))
    assert sorted(partition.train + partition.validation) == list(range(1, first_tested))
    assert partition.cutoff_month == month


def test_period_with_one_class_is_rejected(patients):
    with pytest.raises(ko.Refusal, match="after the cut-off in 2024-01 has only the class 'a'"):
        ko.TemporalSplit("scan date", cutoff="2024-01").build_partitions(patients)
