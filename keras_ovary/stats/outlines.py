"""Summaries of how well outlines match the expert's, with intervals by patient."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_ovary.stats import resampling
from keras_ovary.stats.estimates import Estimate, make_undefined, make_untested
from keras_ovary.stats.predictions import get_patient_codes, to_strings
from keras_ovary.stats.proportions import estimate_proportion

SECOND_READING = "second reading"
"""The method name of a second expert's masks. Its scores are agreement between readers, not the model's."""
DICE_LEVELS = np.linspace(0, 1, 101)


def score_outlines(methods: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """Scores by method, and by sequence where there are several. Each later method is tested against the first."""
    names = sorted((name for name, table in methods.items() if len(table)), key=lambda name: name == SECOND_READING)
    tables = {name: _count_misses(methods[name]) for name in names}
    result: dict[str, Any] = {}
    for method, table in tables.items():
        sequences = np.array(to_strings(table["sequence"]) if "sequence" in table else [""] * len(table))
        by_sequence = {
            str(name): _summarize_outlines(table[sequences == name]) for name in np.unique(sequences) if name
        }
        reaches_level = table["dice"].to_numpy()[:, None] >= DICE_LEVELS
        curve = {"dice": DICE_LEVELS.round(2).tolist(), "share": reaches_level.mean(axis=0).tolist()}
        test = {"against_first": _compute_wilcoxon_test(next(iter(tables.values())), table)} if result else {}
        result[method] = _summarize_outlines(table) | {"sequences": by_sequence, "curve": curve} | test
    return result


def _count_misses(table: pd.DataFrame) -> pd.DataFrame:
    """An outline with Dice 0 is a miss. One that lies elsewhere keeps its distances; an empty one has none."""
    is_empty = table["missed"].to_numpy(bool)
    overlaps = {name: np.where(is_empty, 0, table[name].astype(float)) for name in ("dice", "iou", "intersection")}
    distances = {name: np.where(is_empty, np.inf, table[name].astype(float)) for name in ("hd95", "r_hd_d")}
    return table.assign(missed=overlaps["dice"] == 0, **overlaps, **distances)


def _summarize_outlines(table: pd.DataFrame) -> dict[str, Any]:
    patients, missed = get_patient_codes(table), table["missed"].to_numpy()
    pooled = resampling.make_ratio_statistic(table["intersection"].to_numpy(float), table["union"].to_numpy(float))
    result = {
        name: _estimate_mean_and_median(table[name].to_numpy(), patients) for name in ("dice", "iou", "r_hd_d", "hd95")
    }
    result["iou"]["pooled"] = resampling.bootstrap(pooled, patients)[0]
    counts = {"images": len(table), "patients": len(np.unique(patients))}
    return counts | result | {"missed": estimate_proportion(missed, patients)}


def _estimate_mean_and_median(values: np.ndarray, patients: np.ndarray) -> dict[str, Estimate]:
    if np.isnan(values).any():
        return {name: make_undefined("not measured for every outline") for name in ("mean", "median")}
    infinite = make_undefined("infinite, because an empty outline has no finite distance")
    return {
        name: resampling.bootstrap(statistic(values), patients)[0] if np.isfinite(point_estimate(values)) else infinite
        for name, statistic, point_estimate in (
            ("mean", resampling.make_mean_statistic, np.mean),
            ("median", resampling.make_median_statistic, np.median),
        )
    }


def _compute_wilcoxon_test(first: pd.DataFrame, other: pd.DataFrame) -> dict[str, Any]:
    """The signed-rank test on each patient's mean Dice."""
    from scipy.stats import wilcoxon

    def average_by_patient(table: pd.DataFrame) -> pd.Series:
        keys = [name or f"row {row}" for row, name in enumerate(to_strings(table["patient"]))]
        return table["dice"].groupby(np.array(keys)).mean()

    differences = (average_by_patient(other) - average_by_patient(first)).dropna()
    if not differences.any():
        return make_untested("no patient's Dice differs between the methods")
    # With method="auto", SciPy enumerates small samples with ties, which takes seconds.
    method = "exact" if len(differences) <= 50 else "asymptotic"
    return {"p": float(wilcoxon(differences[differences != 0], method=method).pvalue), "patients": len(differences)}
