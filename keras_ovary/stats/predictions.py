"""The predictions of a model, a rule or a reader for each case, with the truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

INCONCLUSIVE = -1
MISSING = -2
CLASS_SEPARATOR = "; "
"""Between the names in a cell of `possible_classes`."""


@dataclass(frozen=True, kw_only=True)
class Predictions:
    classes: Sequence[str]
    positive: int | None
    """An index into `classes`; None with more than two."""
    truth: np.ndarray
    """Class indices."""
    patients: np.ndarray
    """One integer per patient."""
    predicted_labels: np.ndarray
    """Class indices, INCONCLUSIVE, or MISSING where the case was not rated."""
    scores: np.ndarray
    """(cases, classes), higher for the likelier class; NaN where there are none."""
    is_probability: bool = True
    has_predicted_labels: bool = True
    """False for a score without a cut-off."""
    has_scores: bool = True
    """False for a column of labels."""

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def is_scored(self) -> np.ndarray:
        return ~np.isnan(self.scores).any(axis=1)

    @property
    def is_conclusive(self) -> np.ndarray:
        return self.predicted_labels >= 0

    @property
    def is_inconclusive(self) -> np.ndarray:
        """Inconclusive cases or, for a score without a cut-off, those that lack a score."""
        return self.predicted_labels == INCONCLUSIVE if self.has_predicted_labels else ~self.is_scored

    @property
    def is_correct(self) -> np.ndarray:
        return self.predicted_labels == self.truth

    def select(self, rows: np.ndarray) -> Predictions:
        arrays = {name: getattr(self, name)[rows] for name in ("truth", "patients", "predicted_labels", "scores")}
        return replace(self, **arrays)

    def resolve_inconclusive(self, by: np.ndarray | int) -> Predictions:
        """A copy whose inconclusive predictions are replaced by those of `by`."""
        return replace(
            self,
            predicted_labels=np.where(
                (self.predicted_labels == INCONCLUSIVE) & (np.asarray(by) >= 0), by, self.predicted_labels
            ),
        )


def parse_predictions(table: pd.DataFrame, classes: Sequence[str], positive: str | None) -> Predictions:
    """Read a table with the columns of `predictions.csv`, whose labels are all among `classes`."""
    index = {name: number for number, name in enumerate(classes)}
    return Predictions(
        classes=list(classes),
        positive=None if positive is None else index[positive],
        truth=np.array([index[label] for label in table["label"]], int),
        patients=get_patient_codes(table),
        predicted_labels=np.array([index.get(decision, INCONCLUSIVE) for decision in table["decision"]], int),
        scores=table[[f"p_{name}" for name in classes]].to_numpy(float, na_value=np.nan),
    )


def get_patient_codes(table: pd.DataFrame) -> np.ndarray:
    """An integer for each row's patient. A row without one is grouped by its case, or else is its own cluster."""
    keys = [f"row {row:09}" for row in range(len(table))]
    for column in "case", "patient":
        if column in table:
            keys = [
                f"{column} {name}" if name else key for name, key in zip(to_strings(table[column]), keys, strict=True)
            ]
    return np.unique(np.array(keys, object), return_inverse=True)[1]


def count_patients(table: pd.DataFrame) -> int | None:
    """None where the table names no patient."""
    return (
        len(np.unique(get_patient_codes(table))) if "patient" in table and any(to_strings(table["patient"])) else None
    )


def to_strings(column: pd.Series) -> list[str]:
    """A column as text without outer spaces, empty where a value is missing."""
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return ["" if missing else str(value).strip() for value, missing in cells]
