"""Patient characteristics by group, with tests of balance."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.data.tables.columns import parse_numbers
from keras_ovary.errors import Refusal
from keras_ovary.stats.comparators import BLANKS
from keras_ovary.stats.estimates import make_untested
from keras_ovary.stats.predictions import count_patients, get_patient_codes, to_strings
from keras_ovary.stats.subgroups import NOT_STATED, assign_levels, get_level_sort_key

MIN_EXPECTED_COUNT = 5
PART_ORDER = ("train", "validation", "test")
ONE_GROUP = "needs two groups whose values vary"
MAX_GRADE_COUNT = 10
_BOUND = re.compile(r"^[<>≤≥]=?\s*")
_MISSING_PHRASE = re.compile(r"not? \D+|unknown|unavailable|missing|null|n\.?[adk]\.?")


def summarize_characteristics(
    cases: pd.DataFrame, by: str, columns: Sequence[str], min_patient_count: int = 1
) -> dict[str, Any]:
    """Each column within each group: quartiles and Kruskal-Wallis for numbers, counts and chi-square for the rest.

    Counts are of cases. Tests take each patient's first case alone, so that no patient counts twice. Columns of float
    dtype are numbers. A group with fewer than `min_patient_count` patients has no quartiles.
    """
    groups, patients = np.array(to_strings(cases[by]), object), get_patient_codes(cases)
    members = {name: groups == name for name in _sort_groups(groups)}
    is_first_case = ~pd.Series(patients).duplicated().to_numpy()

    def describe_column(column: pd.Series) -> dict[str, Any]:
        if pd.api.types.is_float_dtype(column):
            return _summarize_numbers(column.to_numpy(), members, patients, min_patient_count)
        return _summarize_categories(assign_levels(to_strings(column)), members, is_first_case)

    return {
        "groups": {
            name: {"cases": int(rows.sum()), "patients": count_patients(cases[rows])} for name, rows in members.items()
        },
        "columns": {column: describe_column(cases[column]) for column in columns},
    }


def _sort_groups(groups: Any) -> list[str]:
    """Training before test, and fold 2 before fold 10."""

    def get_sort_key(name: str) -> tuple[int, int, str]:
        part_index = PART_ORDER.index(name) if name in PART_ORDER else len(PART_ORDER)
        return part_index, len(name) if name[-1:].isdigit() else 0, name

    return sorted(set(groups), key=get_sort_key)


def parse_measurements(cells: Sequence[str]) -> np.ndarray | None:
    """The cells as numbers with NaN where none is stated; None for text, grades or a two-valued code.

    Among mostly numbers, a word such as "declined" states no value. Among a few distinct numbers it may be a further
    grade, as in 0, 1, 2, "many", so there only phrases such as "not available" count as missing. Among many distinct
    numbers, a bound such as "<5" counts as its limit, as in a clinical column.
    """
    stated_cells = [
        cell for cell in map(str.casefold, cells) if not (cell in BLANKS or _MISSING_PHRASE.fullmatch(cell))
    ]
    numeric_cells = [_BOUND.sub("", cell) if re.search(r"\d", cell) else "" for cell in cells]
    try:
        values = parse_numbers(pd.DataFrame({"cells": numeric_cells}), "cells", "")
    except Refusal:
        return None
    numbers = values[~np.isnan(values)]
    word_count = len(stated_cells) - len(numbers)
    may_be_grades = word_count or any(map(_BOUND.match, cells))
    is_numeric = len(np.unique(numbers)) > (MAX_GRADE_COUNT if may_be_grades else 2) and word_count < len(numbers)
    return values if is_numeric else None


def _summarize_numbers(
    values: np.ndarray, members: dict[str, np.ndarray], patients: np.ndarray, min_patient_count: int
) -> dict[str, Any]:
    from scipy.stats import kruskal

    is_known, is_first_case = ~np.isnan(values), ~pd.Series(patients).duplicated().to_numpy()
    groups = {
        name: {
            "quartiles": np.quantile(values[rows & is_known], [0.25, 0.5, 0.75]).tolist()
            if len(np.unique(patients[rows & is_known])) >= min_patient_count
            else None,
            "missing": int((rows & ~is_known).sum()),
        }
        for name, rows in members.items()
    }
    samples = [sample for rows in members.values() if len(sample := values[rows & is_known & is_first_case])]
    is_testable = len(samples) > 1 and np.ptp(np.concatenate(samples)) > 0
    test = {"p": float(kruskal(*samples).pvalue)} if is_testable else make_untested(ONE_GROUP)
    return {"kind": "numeric", "groups": groups, **test}


def _summarize_categories(
    values: np.ndarray, members: dict[str, np.ndarray], is_first_case: np.ndarray
) -> dict[str, Any]:
    from scipy.stats import chi2_contingency

    names = sorted(set(values), key=get_level_sort_key)
    counts = {level: {name: int((values[rows] == level).sum()) for name, rows in members.items()} for level in names}
    stated_levels = [level for level in names if level != NOT_STATED]
    contingency_table = np.array(
        [[(values[rows & is_first_case] == level).sum() for rows in members.values()] for level in stated_levels]
    )
    contingency_table = contingency_table.reshape(len(stated_levels), len(members))
    contingency_table = contingency_table[contingency_table.any(axis=1)][:, contingency_table.any(axis=0)]
    if min(contingency_table.shape) < 2:
        return {"kind": "categorical", "counts": counts, **make_untested(ONE_GROUP)}
    test = chi2_contingency(contingency_table, correction=False)
    is_sparse = test.expected_freq.min() < MIN_EXPECTED_COUNT
    caution = {"why": f"approximate: an expected count is below {MIN_EXPECTED_COUNT}"} if is_sparse else {}
    return {"kind": "categorical", "counts": counts, "p": float(test.pvalue), **caution}
