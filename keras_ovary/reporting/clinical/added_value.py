"""The entry `added_value` of the metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.data.clinical.columns import infer_column
from keras_ovary.data.clinical.encoding import fit_encoding
from keras_ovary.data.clinical.model_names import CLINICAL, IMAGE
from keras_ovary.errors import Refusal
from keras_ovary.reporting.clinical.regression import summarize_regression
from keras_ovary.stats.clinical.added_value import compare_models, run_added_value_tests
from keras_ovary.stats.estimates import make_untested
from keras_ovary.stats.pairwise import find_common_scored
from keras_ovary.stats.predictions import Predictions, get_patient_codes, to_strings


def assess_added_value(
    models: Mapping[str, Predictions], cases: pd.DataFrame, names: Sequence[str], *, is_refitted: bool = False
) -> dict[str, Any]:
    """The clinical, image and combined `models` on the cases that all three score.

    `cases` has the clinical columns `names`, and `fold` if the image score is cross-validated. `is_refitted` states
    that the clinical and combined models come from `cross_validate_models`.
    """
    is_scored = find_common_scored(models)
    result: dict[str, Any] = {"columns": list(names), "cases": int(is_scored.sum()), "total": len(cases)}
    models, cases = {name: model.select(is_scored) for name, model in models.items()}, cases[is_scored]
    if len(np.unique(models[IMAGE].truth)) < 2:
        return result | {"why": "the three models do not all score cases of two classes"}
    folds = to_strings(cases["fold"]) if "fold" in cases else [""] * len(cases)
    result |= compare_models(models) | {"refitted": is_refitted, "cross_validated": len(set(folds)) > 1}
    if models[IMAGE].positive is None:
        return result | _omit_regression("the regression is defined for two classes only")
    columns, terms = [], [np.empty((len(cases), 0))]
    for name in names:
        cells = to_strings(cases[name])
        if len(set(cells) - {""}) < 2:
            continue
        try:
            columns.append(infer_column(name, cells, get_patient_codes(cases).tolist()))
        except Refusal:  # Its message quotes cells, which a shared file must not hold.
            return result | _omit_regression(f"too few of these cases share the values of {name}")
        terms.append(fit_encoding(columns[-1], cells).encode(cells)[0])
    return result | {
        "tests": run_added_value_tests(models[IMAGE], np.hstack(terms), folds),
        "regression": summarize_regression(models[IMAGE], cases, columns),
        "parameters": 1 + sum(block.shape[1] for block in terms),
    }


def _omit_regression(why: str) -> dict[str, Any]:
    return {"tests": {name: make_untested(why) for name in (IMAGE, CLINICAL)}, "regression": {"why": why}}
