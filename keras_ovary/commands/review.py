"""Test physicians' scores of heat maps against the model's confidence."""

from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.commands.inputs.answers import (
    TableInputs,
    find_conflicts,
    find_empty_cells,
    read_answers,
    read_key,
    unify_spelling,
)
from keras_ovary.commands.inputs.unused_options import reject_unused_options
from keras_ovary.data.tables.columns import TableInput, parse_numbers
from keras_ovary.data.tables.identity import find_ambiguous_ids
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.errors import raise_if_errors
from keras_ovary.reporting.scans.blinded import REVIEW_KEY
from keras_ovary.stats.readers import trend

VALID_SCORES = (0, 1, 2)


def review(scores: TableInputs, *, key: TableInput, options: TableOptions | None = None) -> dict[str, Any]:
    """Test, for each reviewer, whether the model is more confident where its heat map matches better.

    Parameters
    ----------
    scores : str, Path, DataFrame, or a sequence of them
        What a run's review page saves: the columns reviewer, code and score (0, 1 or 2).
    key : str, Path or DataFrame
        The run directory, or its review-key.csv with the columns code, patient and confidence (0 to 1).
    options : TableOptions, optional
        Its `columns` and `where` apply.

    Returns
    -------
    dict
        The number of `maps`, and under `reviewers` each one's confidence by score and tests of trend.

    Examples
    --------
    >>> key = pd.DataFrame({"code": list("ABCD"), "patient": [1, 2, 3, 4], "confidence": [0.6, 0.7, 0.8, 0.9]})
    >>> scores = pd.DataFrame({"reviewer": "R", "code": list("ABCD"), "score": [0, 0, 2, 2]})
    >>> print(round(ko.review(scores, key=key)["reviewers"]["R"]["linear_by_linear"]["r"], 2))
    0.89
    """
    options = options or TableOptions()
    reject_unused_options("review", options, used_fields=(), used_columns=("reviewer", "code", "score"))
    pseudonyms = read_key(key, REVIEW_KEY, ("confidence", "patient"))
    maps, key_source = pseudonyms.rows, pseudonyms.source
    maps["confidence"] = parse_numbers(maps, "confidence", key_source).astype(str)
    raise_if_errors(
        find_empty_cells(maps, ["patient"], ["confidence"], key_source)
        + find_ambiguous_ids(maps["patient"], key_source)
    )
    table, source = read_answers(scores, ("reviewer", "score"), pseudonyms, options)
    raise_if_errors(find_empty_cells(table, ["reviewer"], ["score"], source))
    table = table.assign(reviewer=unify_spelling(table["reviewer"]), score=parse_numbers(table, "score", source))
    errors = [
        f"{source}, line {line}: score is {score:g}. Write 0 for no match, 1 for a partial or 2 for a full match."
        for line, score in table["score"].items()
        if score not in VALID_SCORES
    ]
    raise_if_errors([*errors, *find_conflicts(table, ["reviewer", "code"], "score", source)])
    by_reviewer = table.drop_duplicates(["reviewer", "code"]).sort_values("code").groupby("reviewer")
    return {"maps": len(maps), "reviewers": {str(name): _test_trend(rows) for name, rows in by_reviewer}}


def _test_trend(rows: pd.DataFrame) -> dict[str, Any]:
    scores, confidence = rows["score"].to_numpy(int), rows["confidence"].to_numpy(float)
    summary = pd.Series(confidence).groupby(scores).agg(maps="size", mean="mean", sd="std", median="median")
    patients = rows["patient"].to_numpy(str)
    result = {
        "scored": len(rows),
        "patients": len(np.unique(patients)),
        "confidence_by_score": summary.to_dict("index"),
        "linear_by_linear": trend.run_linear_by_linear_test(scores, confidence),
        "anova": trend.run_anova(scores, confidence),
    }
    if result["patients"] != len(rows):
        result["slope_by_patient"] = trend.fit_clustered_slope(scores, confidence, patients)
    return result
