"""Formatting of estimates for text, HTML tables and CSV files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from keras_ovary.data.tables.columns import NOT_SELECTED
from keras_ovary.stats.estimates import Estimate

HEADINGS = {"auc": "AUC", "ppv": "PPV", "npv": "NPV", "f1": "F1"}
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    counts: str = ""
    why: str = ""
    """Becomes a footnote."""
    numbers: Mapping[str, Any] = field(default_factory=dict)
    """The unrounded parts, each a column of the CSV file."""

    def __str__(self) -> str:
        remarks = "; ".join(
            part for part in (self.interval and f"95 % CI {self.interval}", self.counts, self.why) if part
        )
        return f"{self.text} ({remarks})" if remarks else self.text

    @property
    def details(self) -> str:
        """What follows `text` in a table: the interval and n/N in parentheses. Empty without either."""
        parts = "; ".join(filter(None, (self.interval, self.counts)))
        return parts and f"({parts})"


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its file."""
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str | int]]
    note: str = ""
    collapsed: bool = False
    """Whether the page hides it until it is expanded."""

    @property
    def footnotes(self) -> list[str]:
        return list(dict.fromkeys(cell.why for row in self.rows for cell in row if isinstance(cell, Cell) and cell.why))

    def to_frame(self) -> pd.DataFrame:
        """The table with intervals, counts and reasons in columns of their own."""
        parts = []
        for index, column in enumerate(self.columns):
            part = pd.DataFrame([_get_csv_fields(row[index]) for row in self.rows], dtype=object)
            parts.append(part.rename(columns={key: f"{column} {key}".removesuffix(" value") for key in part}))
        return pd.concat(parts, axis=1)


def format_heading(name: str) -> str:
    return HEADINGS.get(name, capitalize_first(name.replace("_", " ")))


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_list(phrases: Iterable[str], conjunction: str = "and") -> str:
    items = list(phrases)
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)


def format_method_name(name: str) -> str:
    """A comparator's name as a paper prints it: "birads>=4b" becomes "BI-RADS ≥ 4b"."""
    name = re.sub(r"^(bi|o|ti|li|pi)[-_ ]?rads\b", lambda match: f"{match[1].upper()}-RADS", name, flags=re.IGNORECASE)
    return re.sub(r" ?([<>])= ?", lambda match: " ≥ " if match[1] == ">" else " ≤ ", name)


def format_exclusion_reason(reason: str) -> str:
    return "outside the selection criteria" if reason == NOT_SELECTED else reason


def format_decimal(figure: Estimate, digits: int = 3) -> Cell:
    is_partial = "n" in figure and figure["n"] < figure["total"]
    return _format_estimate(figure, 1, digits, "", f"on {figure['n']} of {figure['total']}" if is_partial else "")


def format_percent(figure: Estimate) -> Cell:
    return _format_estimate(figure, 100, 1, " %", f"{figure['n']}/{figure['total']}" if figure.get("total") else "")


def format_figure(name: str, figure: Estimate) -> Cell:
    return format_decimal(figure) if name in ("auc", "f1") else format_percent(figure)


def format_p_value(test: Mapping[str, Any], key: str = "p", counts: str = "") -> Cell:
    p = test.get(key)
    text = "not tested" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"
    details = {name: test[name] for name in ("cases", "only_first_right", "only_second_right") if name in test}
    return Cell(text, counts=counts, why=test.get("why", ""), numbers={"value": p, **details})


def format_p_clause(test: Mapping[str, Any]) -> str:
    """Such as "P = 0.043" or "P < 0.001", for a `test` that has a P."""
    text = format_p_value(test).text
    return f"P {text}" if text.startswith("<") else f"P = {text}"


def _format_estimate(figure: Estimate, scale: int, digits: int, unit: str, counts: str) -> Cell:
    def format_number(key: str) -> str:
        return f"{figure[key] * scale:z.{digits}f}".replace("-", "−")

    numbers = {key: figure[key] for key in ("value", "low", "high", *("n", "total") * ("n" in figure))}
    if figure["value"] is None:
        return Cell("undefined", why=figure["why"], numbers=numbers)
    if figure["low"] is None:
        return Cell(format_number("value") + unit, counts=counts, why=figure["why"], numbers=numbers)
    interval = format_number("low") + (" to " if figure["low"] < 0 else "–") + format_number("high")
    return Cell(format_number("value") + unit, interval, counts, numbers=numbers)


def _get_csv_fields(cell: Cell | str | int) -> dict[str, Any]:
    if not isinstance(cell, Cell):
        return {"value": cell}
    return dict(cell.numbers or {"value": cell.text}) | ({"note": cell.why} if cell.why else {})
