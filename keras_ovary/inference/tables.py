"""Predictions as the tables that users and the report read."""

from __future__ import annotations

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_ovary.data.tables.rows import Row
from keras_ovary.features.size import SIZE_COLUMNS
from keras_ovary.files import escape_cell, write_text
from keras_ovary.inference.predictions import PredictionTables
from keras_ovary.pipeline.pipeline import Pipeline, Record
from keras_ovary.stats.predictions import CLASS_SEPARATOR

if TYPE_CHECKING:
    import pandas as pd

Rows = Mapping[int, Row]
OWN_COLUMNS = (
    "fold", "decision", "status", "reason", "model", "organ", "dice", "predicted_mask", "predicted_parts", "part",
    "images", "positive_class", "trained_on", "possible_classes", *SIZE_COLUMNS,
)  # fmt: skip


@dataclass(frozen=True)
class Table:
    """Columns of equal length. Importing pandas takes longer than predicting a scan, so it waits for `to_dataframe`."""

    columns: dict[str, list[Any]]

    @classmethod
    def from_records(cls, records: Sequence[Record], names: Sequence[str]) -> Table:
        return cls({name: [record[name] for record in records] for name in names})

    def to_dataframe(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.columns)

    def to_csv(self) -> str:
        text = io.StringIO()
        lines = [self.columns, *zip(*self.columns.values(), strict=True)]
        csv.writer(text, lineterminator="\n").writerows(map(_format_cell, line) for line in lines)
        return text.getvalue()


def find_reserved_columns(columns: Iterable[str], classes: Iterable[str] = ()) -> list[str]:
    """A user's column must not be taken for one of the results', which include the probability of each of `classes`."""
    reserved_names = {*OWN_COLUMNS, *(f"p_{name}" for name in classes)}
    return [
        f"The column {column!r} has the name of a column of the results. Rename it in the table."
        for column in columns
        if column.strip().lower() in reserved_names
    ]


def get_case_cells(rows: Iterable[Row], column: str) -> dict[str, list[str]]:
    """The distinct values that each case's rows have in a column."""
    values: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        if cell := row.cells.get(column.strip().lower(), ""):
            values[row.case].setdefault(cell.lower(), cell)
    return {case: list(cells.values()) for case, cells in values.items()}


def add_case_columns(table: pd.DataFrame, rows: Rows, columns: Iterable[str]) -> pd.DataFrame:
    for column in columns:
        if column.lower() not in table:
            table[column] = _join_case_cells(table["case"], rows, column)
    return table


def build_case_table(
    cases: Sequence[Record], classes: Sequence[str], rows: Rows, columns: Iterable[str] = ()
) -> pd.DataFrame:
    return _tabulate_cases(cases, classes, rows, columns).to_dataframe()


def build_image_table(images: Sequence[Record], classes: Sequence[str], rows: Rows) -> pd.DataFrame:
    return _tabulate_images(images, classes, rows, ()).to_dataframe()


def build_user_tables(
    predictions: PredictionTables, pipeline: Pipeline, rows: Rows, keep: Sequence[str], positive: str | None
) -> tuple[Table, Table]:
    """predictions.csv and images.csv."""
    tables = (
        _tabulate_cases(predictions.cases, pipeline.classes, rows, keep),
        _tabulate_images(predictions.images, pipeline.classes, rows, keep),
    )
    if all(SIZE_COLUMNS[0] in image for image in predictions.images):
        _add_sizes(*tables, predictions.images)
    constants = {"organ": pipeline.metadata.organ, "model": "synthetic" * pipeline.metadata.synthetic}
    constants["positive_class"] = "" if positive in (None, "malignant") else str(positive)
    for table in tables:
        table.columns.update({name: [value] * len(table.columns["case"]) for name, value in constants.items() if value})
    return tables


def write_tables(cases: Table, images: Table, directory: Path) -> None:
    write_text(directory / "predictions.csv", cases.to_csv())
    write_text(directory / "images.csv", images.to_csv())


def _add_sizes(cases: Table, images: Table, records: Sequence[Record]) -> None:
    """A case has the largest value among its scans."""
    for name in SIZE_COLUMNS:
        images.columns[name] = [record[name] for record in records]
        measured = sorted((record[name], record["case"]) for record in records if not math.isnan(record[name]))
        largest = {case: value for value, case in measured}
        cases.columns[name] = [largest.get(case, math.nan) for case in cases.columns["case"]]


def _tabulate_cases(cases: Sequence[Record], classes: Sequence[str], rows: Rows, keep: Iterable[str]) -> Table:
    names = ["case", "patient", "fold", "label", *(f"p_{name}" for name in classes), "decision", "status"]
    columns = _select_columns(cases, names)
    return Table(
        columns | {name: _join_case_cells(columns["case"], rows, name) for name in keep if name.lower() not in columns}
    )


def _tabulate_images(images: Sequence[Record], classes: Sequence[str], rows: Rows, keep: Iterable[str]) -> Table:
    names = ["image", "case", *(f"p_{name}" for name in classes), "predicted_mask"]
    names += [name for name in ("predicted_parts", "dice") if any(name in image for image in images)]
    columns = _select_columns(images, [*names, "patient", "fold", "label", "decision", "status"])
    kept_columns = {
        name: [rows[image["row"]].cells.get(name.strip().lower(), "") for image in images]
        for name in keep
        if name.lower() not in columns
    }
    return Table(columns | kept_columns)


def _select_columns(records: Sequence[Record], names: Sequence[str]) -> dict[str, list[Any]]:
    """Then any reasons and possible classes. JSON has no NaN, so a stored record holds None instead."""
    names = [*names, *["reason"] * any(record.get("reason") for record in records)]
    columns = {name: [math.nan if record.get(name) is None else record[name] for record in records] for name in names}
    if any("possible_classes" in record for record in records):
        columns["possible_classes"] = [CLASS_SEPARATOR.join(record.get("possible_classes", ())) for record in records]
    return columns


def _join_case_cells(cases: Iterable[str], rows: Rows, column: str) -> list[str]:
    cells = get_case_cells(rows.values(), column)
    return ["; ".join(cells.get(case, ())) for case in cases]


def _format_cell(value: Any) -> Any:
    return "" if isinstance(value, float) and math.isnan(value) else escape_cell(value)
