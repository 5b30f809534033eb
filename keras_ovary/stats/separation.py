"""How well each feature alone separates the classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.stats.auc import ONE_CLASS, estimate_auc, run_mann_whitney_test
from keras_ovary.stats.estimates import make_undefined, make_untested
from keras_ovary.stats.predictions import get_patient_codes

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def assess_feature_separation(table: pd.DataFrame, classes: Sequence[str], positive: str | None) -> dict[str, Any]:
    """By feature, strongest first: the AUC in its better direction, and Mann-Whitney `p` with its adjusted `q`.

    With more than two classes a feature is judged on the class that it best separates from the rest, and `p` is
    multiplied by the number of classes tried.
    """
    from scipy.stats import false_discovery_control

    labels, patients = table["label"].to_numpy(str), get_patient_codes(table)
    class_masks = {name: labels == name for name in classes}
    features = {
        name: _test_feature(table[name].to_numpy(float), class_masks, positive, patients)
        for name in table.columns.difference(["label", "patient"], sort=False)
    }
    if tested := [feature for feature in features.values() if feature["p"] is not None]:
        for feature, q in zip(tested, false_discovery_control([result["p"] for result in tested]), strict=True):
            feature["q"] = float(q)
    return dict(sorted(features.items(), key=lambda item: -(item[1]["auc"]["value"] or 0)))


def _test_feature(
    values: np.ndarray, class_masks: dict[str, np.ndarray], positive: str | None, patients: np.ndarray
) -> dict[str, Any]:
    is_finite = np.isfinite(values)
    values, patients = values[is_finite], patients[is_finite]
    class_masks = {name: rows[is_finite] for name, rows in class_masks.items() if rows[is_finite].any()}
    if len(class_masks) < 2 or np.ptp(values) == 0:
        reason = ONE_CLASS if len(class_masks) < 2 else "the feature has one value throughout"
        return {"auc": make_undefined(reason), **make_untested(reason)}
    aucs = {
        name: estimate_auc(class_masks[name], values, patients)["value"]
        for name in ([positive] if positive else class_masks)
    }
    best_class = max(aucs, key=lambda name: abs(aucs[name] - 0.5))
    is_higher = aucs[best_class] >= 0.5
    test = run_mann_whitney_test(class_masks[best_class], values, patients)
    return {
        "auc": estimate_auc(class_masks[best_class], values if is_higher else -values, patients),
        "class": best_class,
        "direction": "higher" if is_higher else "lower",
        **(test if test["p"] is None else {"p": min(1.0, test["p"] * len(aucs))}),
        "quantiles": {name: np.quantile(values[rows], QUANTILES).tolist() for name, rows in class_masks.items()},
    }
