"""Clinical scales whose meaning is fixed, and ordinal grades such as 4b, IV or "BI-RADS 3"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_ovary.data.clinical.columns import parse_grade
from keras_ovary.errors import Refusal


@dataclass(frozen=True, kw_only=True)
class Scale:
    """A scale on which high values indicate malignancy."""

    name: str
    pattern: str
    """Matches the scale's name in a lower-case heading or cell."""
    threshold: str | None = None
    """The lowest value that conventionally counts as malignant."""
    categories: Sequence[int] = ()
    """Empty for a risk model."""
    unrated_categories: Sequence[int] = ()
    is_index: bool = False
    """Its values and `threshold` are neither risks nor categories."""


# Category 0 is an incomplete assessment. BI-RADS 6 is assigned after a malignant biopsy, so it is no prediction.
BI_RADS = Scale(name="BI-RADS", pattern=r"bi[ _-]?rads", threshold="4", categories=range(7), unrated_categories=(0, 6))
O_RADS = Scale(
    name="O-RADS", pattern=r"(?<![a-z])o[ _-]?rads", threshold="4", categories=range(6), unrated_categories=(0,)
)
SCALES = (
    BI_RADS,
    O_RADS,
    # A risk of 10 % is also where O-RADS 4 begins.
    Scale(name="ADNEX", pattern=r"(?<![a-z])adnex(?![a-z]|.(benign|borderline|stage|metastatic))", threshold="0.1"),
    Scale(name="LR2", pattern=r"(?<![a-z])lr[ _-]?2(?![a-z\d])", threshold="0.1"),
    # Later versions of the index have other cut-offs.
    Scale(
        name="RMI I",
        pattern=r"(?<![a-z])rmi([ _-]?[1i])?(?![a-z\d]|[ _-]([2-9]|i[iv]))",
        threshold="200",
        is_index=True,
    ),
    Scale(name="IOTA", pattern=r"simple.?rules?.?risk|(?<![a-z])(srr|iota|lr1|adnex)(?![a-z])"),
)


def find_scale(heading: str, cells: Sequence[str]) -> Scale | None:
    """The scale that the heading or a cell names. Categories 4a to 4c alone identify BI-RADS."""
    text = "\n".join([heading, *set(cells)])
    if scale := next((scale for scale in SCALES if re.search(scale.pattern, text)), None):
        return scale
    grades = parse_grades(cells)
    if grades is None or np.nanmax(grades) > max(BI_RADS.categories):
        return None
    lettered = set(grades[grades % 1 > 0])
    return BI_RADS if lettered and lettered <= {4.1, 4.2, 4.3} else None


def parse_grades(cells: Sequence[str]) -> np.ndarray | None:
    """NaN for an empty cell; None unless the other cells are all grades."""
    grades = {cell: parse_grade(cell) for cell in set(cells) if cell}
    return np.array([grades.get(cell, np.nan) for cell in cells]) if grades and None not in grades.values() else None


def mask_unrated(column: str, values: np.ndarray, scale: Scale) -> np.ndarray:
    """`values` with NaN for the categories that state no level of suspicion."""
    categories = np.floor(values)
    if invalid := sorted(set(categories[~np.isnan(values)]) - set(scale.categories)):
        raise Refusal(
            f"The column {column!r} holds {invalid[0]:g}, but {scale.name} categories run from 0 to "
            f"{max(scale.categories)}. Correct those cells, or empty them if the case was not rated."
        )
    return np.where(np.isin(categories, scale.unrated_categories), np.nan, values)


def merge_partial_letters(grades: np.ndarray) -> np.ndarray:
    """A plain 4 has no rank among 4a, 4b and 4c, so where it occurs they all count as 4."""
    return np.where(np.isin(np.floor(grades), grades), np.floor(grades), grades)
