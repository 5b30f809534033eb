"""A finished run, read back from its directory."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from keras_ovary.errors import Refusal
from keras_ovary.files import read_json
from keras_ovary.reporting.narrative import format_summary, render_summary
from keras_ovary.runs.directory import RunDirectory
from keras_ovary.runs.stored.metrics import read_text_table


@dataclass(frozen=True)
class Run:
    """A finished run, as `ko.run` returns it. Printing it, or displaying it in a notebook, gives its headline.

    Parameters
    ----------
    folder : str or pathlib.Path
        The run directory.

    Raises
    ------
    Refusal
        If `folder` is not the directory of a finished run.

    Examples
    --------
    >>> ko.Run("results")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    keras_ovary.errors.Refusal: ...
    >>> run = ko.Run("runs/abus_ii3")  # doctest: +SKIP
    >>> sensitivity = run.metrics["all_cases"]["sensitivity"]["value"]  # doctest: +SKIP
    """

    folder: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder))
        if RunDirectory(self.folder).read_index()["status"] != "finished":
            raise Refusal(f"The run in {self.folder} is unfinished. Run its command again to resume it.")

    @property
    def model(self) -> Path:
        """The stored model's directory, for `ko.predict` and `ko.export`."""
        return RunDirectory(self.folder).model

    @property
    def report(self) -> Path:
        """The path of report.html."""
        return self.folder / "report.html"

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. Rates are fractions from 0 to 1."""
        return dict(read_json(self.folder / "metrics.json"))

    @property
    def predictions(self) -> pd.DataFrame:
        """One row per held-out case. Each `p_<class>` is a probability, or NaN; the other columns are text."""
        return self._read_table("predictions.csv")

    @property
    def images(self) -> pd.DataFrame:
        """One row per held-out image, with the columns of `predictions`, and `dice` if an outline was scored."""
        return self._read_table("images.csv")

    @property
    def splits(self) -> pd.DataFrame:
        """One row per image of the cohort, with its fold or split in `part`."""
        return self._read_table("splits.csv")

    def _read_table(self, name: str) -> pd.DataFrame:
        table = read_text_table(self.folder / name)
        probability_columns = [f"p_{label}" for label in RunDirectory(self.folder).read_index()["classes"]]
        numeric_columns = table.columns.intersection([*probability_columns, "dice"])
        return table.assign(**{column: table[column].replace("", "nan").astype(float) for column in numeric_columns})

    def __str__(self) -> str:
        return f"{format_summary(self.metrics)}\n\nReport: {self.report}\nModel:  {self.model}"

    def _repr_html_(self) -> str:
        return render_summary("notebook.html", self.metrics, report=self.report, model=self.model)
