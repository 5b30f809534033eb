"""Recognising the predictions.csv and images.csv that `run` and `predict` write."""

from pathlib import Path

import pandas as pd

from keras_ovary.data.sample import DECLINED, INCONCLUSIVE, NO_LESION, OK, UNREADABLE
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal
from keras_ovary.files import read_json

FILE_NAMES = ("predictions.csv", "images.csv")


def is_run_table(rows: pd.DataFrame) -> bool:
    """Whether `decision` is a model's. Users' own tables have columns of that name too."""
    classes = {column[2:] for column in rows if column.startswith("p_")}
    return (
        {"case", "decision", "status"} <= set(rows)
        and len(classes) > 1
        and not {OK, NO_LESION, DECLINED, UNREADABLE}.isdisjoint(rows["status"])
        and set(rows["decision"].map(normalize_name)) <= {*classes, INCONCLUSIVE, ""}
    )


def read_positive_class(rows: pd.DataFrame, source: Path) -> str | None:
    """The positive class that the table states, or else the one recorded beside a run's table."""
    if "positive_class" in rows:
        # The column is absent, and so empty in concatenated tables, where the class is malignant.
        names = sorted({normalize_name(cell) or "malignant" for cell in rows["positive_class"]})
        if len(names) > 1:
            raise Refusal(f"{source} mixes the positive classes {format_examples(names)}. Choose one with --positive.")
        return names[0]
    if source.name not in FILE_NAMES or not is_run_table(rows):
        return None
    for path in filter(Path.is_file, (source.with_name("run.json"), source.with_name("metrics.json"))):
        try:
            return normalize_name(read_json(path)["positive"] or "") or None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Refusal(f"The positive class cannot be read from {path}. State it with --positive.") from error
    return None
