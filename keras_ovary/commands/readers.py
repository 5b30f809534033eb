"""Analyse a reader study."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary import files
from keras_ovary.commands.inputs.answers import (
    TableInputs,
    find_conflicts,
    find_empty_cells,
    read_answers,
    read_key,
    unify_spelling,
)
from keras_ovary.commands.inputs.ratings import Ratings, parse_ratings
from keras_ovary.commands.inputs.unused_options import reject_unused_options
from keras_ovary.data.tables.columns import TableInput, format_examples, merge_labels
from keras_ovary.data.tables.identity import find_ambiguous_ids
from keras_ovary.data.tables.labels import resolve_positive_class
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.reporting.scans.blinded import READING_KEY
from keras_ovary.stats.readers.groups import analyse_readings
from keras_ovary.stats.readers.readings import Readings

REQUIRED_COLUMNS = ("reader", "modality", "case", "truth", "rating")
OPTIONAL_COLUMNS = ("group", "patient")
MAX_DISTINCT_VALUES = {"reader": 200, "modality": 10, "group": 10}
# The unaided modality is listed first.
BASELINE_PREFIXES = ("unaided", "without", "before")
READING_SHEET_THRESHOLD = 3


def readers(
    tables: TableInputs,
    *,
    key: TableInput | None = None,
    threshold: float | str | None = None,
    direction: str | None = None,
    covariance: str = "jackknife",
    roc: str | Path | None = None,
    options: TableOptions | None = None,
) -> dict[str, Any]:
    """Compare modalities, such as unaided and aided, in which the same readers rated the same cases.

    Parameters
    ----------
    tables : str, Path, DataFrame, or a sequence of them
        One row per rating, with the columns reader, modality, case, truth and rating, and optionally group and
        patient. Or the files that a run's reading sheets save.
    key : str, Path or DataFrame, optional
        For reading sheets: the run directory, or its reading-key.csv.
    threshold : float or str, optional
        The lowest rating that is called as `direction`, such as 3 or "4b". By default 3 for reading sheets and 4 for
        BI-RADS and O-RADS. Other scales have no default, and give only the AUC.
    direction : str, optional
        The class that high ratings indicate. Required where the positive class is the benign one.
    covariance : {"jackknife", "delong"}
        How the covariance of AUCs is estimated.
    roc : str or Path, optional
        A new SVG file for the macro-average ROC curves.
    options : TableOptions, optional
        Its `columns`, `where`, `labels` and `positive` apply.

    Returns
    -------
    dict
        The design, scores `by_reader`, summaries and tests for `all_readers` and for `groups`, and tests
        `between_groups`. Rates are fractions, and differences are the earlier modality minus the later.

    Examples
    --------
    >>> rows = [(reader, "unaided", case, case % 2, case + 1) for reader in "AB" for case in range(4)]
    >>> table = pd.DataFrame(rows, columns=["reader", "modality", "case", "truth", "rating"])
    >>> ko.readers(table, threshold=3)["by_reader"]["A"]["unaided"]["auc"]["value"]
    0.75
    """
    options = options or TableOptions()
    used_columns = [*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, *["code"] * (key is not None)]
    reject_unused_options("readers", options, used_fields=("labels", "positive"), used_columns=used_columns)
    if covariance not in ("jackknife", "delong"):
        raise Refusal(f"`covariance` must be jackknife or delong; got {covariance!r}.")
    if roc is not None and Path(roc).suffix.lower() != ".svg":
        raise Refusal(f"--roc is {roc}, but the curves are written as SVG. End the name in .svg.")
    if key is not None:
        if direction is not None:
            raise Refusal("--direction does not apply with --key: the reading sheets fix the scale. Remove it.")
        # The key's truth is 1 for the class that the sheets' high ratings indicate.
        threshold, direction = READING_SHEET_THRESHOLD if threshold is None else threshold, "1"
    with nullcontext() if roc is None else files.reserve_output_file(Path(roc)):
        pseudonyms = None if key is None else read_key(key, READING_KEY, ("modality", "case", "truth"))
        table, source = read_answers(tables, REQUIRED_COLUMNS, pseudonyms, options)
        table = _validate_design(table, source, options)
        classes, positive = sorted(set(table["truth"])), _resolve_positive(table, source, options)
        ratings = parse_ratings(table, classes, classes.index(positive), threshold, direction, options, source)
        study = _build_readings(table, ratings, positive)
        result = {
            "modalities": study.modalities,
            "reader_groups": dict(zip(study.readers, study.groups, strict=True)),
            "cases": len(study.truth),
            "positive_cases": int(study.truth.sum()),
            "patients": len(np.unique(study.patients)),
            "positive": positive,
            "threshold": ratings.threshold,
            "direction": ratings.direction,
            "covariance": covariance,
        } | analyse_readings(study, covariance)
        if roc is not None:
            from keras_ovary.reporting.figures.reader_curves import plot_reader_curves

            files.write_text(Path(roc), plot_reader_curves(result).svg)
    return result


def _validate_design(table: pd.DataFrame, source: str, options: TableOptions) -> pd.DataFrame:
    """Return exactly one row for each reader, modality and case."""
    optional = [name for name in OPTIONAL_COLUMNS if name in table and table[name].any()]
    raise_if_errors(find_empty_cells(table, ["reader", "modality", "case", *optional], ["truth", "rating"], source))
    defaults = {"group": "", "patient": table["case"]}
    table = table.assign(**{name: default for name, default in defaults.items() if name not in optional})
    raise_if_errors([*find_ambiguous_ids(table["case"], source), *find_ambiguous_ids(table["patient"], source)])
    table = table.assign(
        **{name: unify_spelling(table[name]) for name in (*MAX_DISTINCT_VALUES, "rating")},
        truth=merge_labels(table["truth"], options.labels),
    )
    raise_if_errors(
        f"{source}: {name} has {table[name].nunique()} distinct values, and the limit is {limit}. Check that column."
        for name, limit in MAX_DISTINCT_VALUES.items()
        if table[name].nunique() > limit
    )
    raise_if_errors(
        [
            *find_conflicts(table, ["case"], "truth", source),
            *find_conflicts(table, ["case"], "patient", source),
            *find_conflicts(table, ["reader"], "group", source),
            *find_conflicts(table, ["reader", "modality", "case"], "rating", source),
            *_find_missing_ratings(table, source),
        ]
    )
    return table.drop_duplicates(["reader", "modality", "case"])


def _find_missing_ratings(table: pd.DataFrame, source: str) -> list[str]:
    cases = set(table["case"])
    rated_cases = {pair: set(rows) for pair, rows in table.groupby(["reader", "modality"])["case"]}
    return [
        f"{source}: reader {reader} has not rated {len(missing)} of {len(cases)} cases in modality {modality} "
        f"({format_examples(sorted(missing), 3)}). Every reader must rate every case in every modality, under one "
        "name. Complete the reading, or exclude the reader or the cases with --where."
        for reader in table["reader"].unique()
        for modality in table["modality"].unique()
        if (missing := cases - rated_cases.get((reader, modality), set()))
    ]


def _resolve_positive(table: pd.DataFrame, source: str, options: TableOptions) -> str:
    patient_counts = table.groupby("truth")["patient"].nunique()
    if len(patient_counts) != 2 or patient_counts.min() < 2:
        counts = format_examples(f"{name} ({count})" for name, count in patient_counts.items())
        raise Refusal(
            f"{source}: truth must have two classes of at least two patients each, but has {counts}. Add cases, or "
            "merge classes with --label."
        )
    return resolve_positive_class(patient_counts.index, options.positive)


def _build_readings(table: pd.DataFrame, ratings: Ratings, positive: str) -> Readings:
    modalities = sorted(
        set(table["modality"]), key=lambda name: (not name.lower().startswith(BASELINE_PREFIXES), *_get_sort_key(name))
    )
    names = sorted(set(table["reader"]), key=_get_sort_key)
    grid = table.assign(rating=ratings.scores).pivot(index=["modality", "reader"], columns="case", values="rating")
    grid = grid.reindex(pd.MultiIndex.from_product([modalities, names]))
    cases = table.groupby("case").first().loc[grid.columns]
    return Readings(
        modalities=modalities,
        readers=names,
        groups=list(table.groupby("reader")["group"].first()[names]),
        ratings=grid.to_numpy().reshape(len(modalities), len(names), -1),
        truth=(cases["truth"] == positive).to_numpy(),
        patients=pd.factorize(cases["patient"])[0],
        threshold=ratings.min_positive_score,
    )


def _get_sort_key(name: str) -> tuple[int, str]:
    """Sorts 2 before 10."""
    return len(name) if name.isdigit() else 0, name.lower()
