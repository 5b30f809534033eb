"""Subgroups by bands of a number or a grade, such as `age>=50` or `age>=40,60`."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from keras_ovary.data.clinical.columns import parse_grade
from keras_ovary.data.tables.columns import parse_numbers
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal
from keras_ovary.stats.clinical import scales
from keras_ovary.stats.comparators import BLANKS, ColumnSpec

_CENSORED = re.compile(r"(?P<relation>[<>]=?|[≤≥])?\s*(?P<number>.*)", re.DOTALL)
_DIRECTIONS = {"<": -np.inf, ">": np.inf}


def assign_bands(spec: ColumnSpec, cells: Sequence[str]) -> tuple[list[str], list[str]]:
    """The name of each cell's band, empty where it has no value, and all names in ascending order.

    With `>=` and `<`, a cut-off belongs to the band above it; with `>` and `<=`, to the band below it.
    """
    cells = ["" if cell in BLANKS else cell for cell in map(normalize_name, cells)]
    texts = [text.strip() for text in spec.cut_off.split(",")]
    is_closed_below = spec.relation in (">=", "<")
    if any(re.search("[a-z]", text) for text in [*cells, *texts]) and scales.parse_grades(cells) is not None:
        lows, highs, cut_offs = _parse_grades(cells, texts, is_closed_below)
    else:
        (lows, highs), cut_offs = _parse_ranges(spec.column, cells), list(map(_parse_number, texts))
    if not np.isfinite(cut_offs).all() or any(low >= high for low, high in pairwise(cut_offs)):
        raise Refusal(
            f"--by {spec.name!r} needs ascending cut-offs with decimal points, separated by commas, such as "
            f"'{spec.column}>=40,62.5'."
        )
    first, last = (np.searchsorted(cut_offs, limit, "right" if is_closed_below else "left") for limit in (lows, highs))
    if ambiguous_cells := [cell for cell, differs in zip(cells, first != last, strict=True) if differs]:
        raise Refusal(
            f"--by {spec.name!r}: the cell {ambiguous_cells[0]!r} may lie on either side of a cut-off. Move the "
            "cut-off, or correct the cell."
        )
    below, above = ("<", "≥") if is_closed_below else ("≤", ">")
    inner_names = [f"{low} to < {high}" if is_closed_below else f"> {low} to {high}" for low, high in pairwise(texts)]
    names = [f"{below} {texts[0]}", *inner_names, f"{above} {texts[-1]}"]
    return [names[index] if cell else "" for cell, index in zip(cells, first, strict=True)], names


def _parse_number(text: str) -> float:
    return float(text) if re.fullmatch(r"-?(\d*\.)?\d+", text) else np.nan


def _parse_ranges(column: str, cells: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value that each cell allows. They differ for a cell such as "<5"."""
    matches = [_CENSORED.match(cell) for cell in cells]
    relations, numbers = ([(match and match[part]) or "" for match in matches] for part in ("relation", "number"))
    try:
        values = parse_numbers(pd.DataFrame({column: numbers}), column, "")
    except Refusal as refusal:
        # These line numbers are not the file's; the cell's text locates it.
        raise Refusal(*dict.fromkeys(f"A cell of {error.split(': ', 1)[1]}" for error in refusal.faults)) from None
    values = np.nextafter(values, [_DIRECTIONS.get(*pair) for pair in zip(relations, values, strict=True)])
    is_upper_limit, is_lower_limit = (np.isin(relations, signs) for signs in (("<", "<=", "≤"), (">", ">=", "≥")))
    return np.where(is_upper_limit, -np.inf, values), np.where(is_lower_limit, np.inf, values)


def _parse_grades(
    cells: list[str], texts: list[str], is_closed_below: bool
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """As `_parse_ranges`, with the cut-offs. A whole grade includes its letters: a plain 4 may be 4a or 4c."""
    grades = np.array([parse_grade(cell) for cell in cells], float)
    cut_offs = np.array([parse_grade(text) for text in texts], float)
    cut_offs += 0.9 * ((cut_offs % 1 == 0) & (not is_closed_below))
    return grades, grades + 0.5 * (grades % 1 == 0), cut_offs.tolist()
