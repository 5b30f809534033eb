"""Scores within subgroups, and tests of whether marks on a scan shift the model's output."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_ovary.stats.auc import run_mann_whitney_test
from keras_ovary.stats.predictions import Predictions
from keras_ovary.stats.scores import compute_auc, compute_rates, make_worst_case

CASE_GROUPS = ("centre", "subtype", "reference")
MARKS = ("doppler", "calipers")
MAX_LEVELS = 30
NOT_STATED, OTHER = "not stated", "other"


def assign_levels(values: Sequence[str]) -> np.ndarray:
    """Each row's group. Letter case is ignored, and the rarest groups past the limit are pooled."""
    spellings: dict[str, str] = {}
    for value, _ in Counter(sorted(values)).most_common():
        spellings.setdefault(value.casefold(), value or NOT_STATED)
    labels = [spellings[value.casefold()] for value in values]
    common_labels = dict(Counter(sorted(labels)).most_common(MAX_LEVELS))
    return np.array([name if name in common_labels else OTHER for name in labels], object)


def score_subgroups(model: Predictions, values: Sequence[str]) -> dict[str, Any]:
    groups = assign_levels(values)
    parts = {name: model.select(groups == name) for name in sorted(set(groups), key=get_level_sort_key)}
    return {
        name: {
            "cases": len(part),
            "inconclusive": int(part.is_inconclusive.sum()),
            "auc": compute_auc(part),
            **compute_rates(part),
        }
        | (
            {"worst_case": compute_rates(make_worst_case(part))}
            if part.has_predicted_labels and part.is_inconclusive.any()
            else {}
        )
        for name, part in parts.items()
    }


def get_level_sort_key(level: str) -> tuple[bool, str]:
    return level in (NOT_STATED, OTHER), level.casefold()


def compute_bias_tests(model: Predictions, values: Sequence[str]) -> dict[str, Any]:
    """Within each true class, the score of scans marked yes against those marked no.

    The score is that of the positive class or, with more than two classes, of the true one. Testing within classes
    keeps a mark that only correlates with the diagnosis from looking like bias.
    """
    marks = np.array(values, object)
    marked, unmarked = marks == "yes", marks == "no"
    tests = {}
    for index in np.unique(model.truth):
        scores = model.scores[:, index if model.positive is None else model.positive]
        rows = (model.truth == index) & model.is_scored & (marked | unmarked)
        scores_by_group = {"with": scores[rows & marked], "without": scores[rows & unmarked]}
        tests[model.classes[index]] = {
            **{
                group: {"n": len(group_scores), "median": float(np.median(group_scores)) if len(group_scores) else None}
                for group, group_scores in scores_by_group.items()
            },
            **run_mann_whitney_test(marked[rows], scores[rows], model.patients[rows]),
        }
    return {"with": int(marked.sum()), "without": int(unmarked.sum()), "total": len(model), "classes": tests}
