"""The area under the ROC curve. `truth` is boolean, and higher scores point to true.

Variances are DeLong's (1988) in Obuchowski's form for clustered data (1997), which is the same where every patient
has one row.
"""

import math
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtr

from keras_ovary.stats.estimates import Z_95, Estimate, make_estimate, make_undefined, make_untested
from keras_ovary.stats.resampling import Statistic, bootstrap, encode_patients

ONE_CLASS = "needs scored cases of both classes"
TOO_FEW_PATIENTS = "needs two patients of each class"


def estimate_auc(truth: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> Estimate:
    """The AUC with its `variance` and DeLong interval."""
    if truth.all() or not truth.any():
        return make_undefined(ONE_CLASS)
    auc, variance = _compute_mean_and_variance(truth, _compute_placements(truth, scores), patients)
    if not variance > 0:
        reason = "the scores separate the classes fully or are all alike" if variance == 0 else f"it {TOO_FEW_PATIENTS}"
        return make_estimate(auc, np.nan, np.nan, f"no interval: {reason}")
    margin = Z_95 * math.sqrt(variance)
    return make_estimate(auc, max(0, auc - margin), min(1, auc + margin)) | {"variance": variance}


def compare_paired_aucs(truth: np.ndarray, first: np.ndarray, second: np.ndarray, patients: np.ndarray) -> Estimate:
    """The first AUC minus the second, on the same rows, with `z` and the two-sided `p`."""
    if truth.all() or not truth.any():
        return make_undefined(ONE_CLASS) | make_untested(ONE_CLASS)
    difference, variance = _compute_mean_and_variance(
        truth, _compute_placements(truth, first) - _compute_placements(truth, second), patients
    )
    if not variance > 0:
        reason = "the difference does not vary between patients" if variance == 0 else TOO_FEW_PATIENTS
        return make_estimate(difference, np.nan, np.nan) | make_untested(reason)
    standard_error = math.sqrt(variance)
    test = {
        "variance": variance,
        "z": difference / standard_error,
        "p": float(2 * ndtr(-abs(difference) / standard_error)),
    }
    return make_estimate(difference, difference - Z_95 * standard_error, difference + Z_95 * standard_error) | test


def bootstrap_auc(truth: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> Estimate:
    """The AUC with a percentile interval from resampling patients."""
    if truth.all() or not truth.any():
        return make_undefined(ONE_CLASS)
    return bootstrap(make_weighted_auc(truth, scores), patients)[0]


def make_weighted_auc(truth: np.ndarray, scores: np.ndarray) -> Statistic:
    """The AUC as a function of row weights. The scores are sorted once, so each resample costs one running sum."""
    order = np.argsort(scores)
    positives, negatives = order[truth[order]], order[~truth[order]]
    below = np.searchsorted(scores[negatives], scores[positives], "left")
    not_above = np.searchsorted(scores[negatives], scores[positives], "right")

    def compute_auc(weights: np.ndarray) -> np.ndarray:
        cumulative_weights = np.zeros((len(weights), len(negatives) + 1))
        np.cumsum(weights.take(negatives, axis=1), axis=1, out=cumulative_weights[:, 1:])
        positive_weights = weights.take(positives, axis=1)
        win_counts = (
            np.vecdot(
                positive_weights, cumulative_weights.take(below, axis=1) + cumulative_weights.take(not_above, axis=1)
            )
            / 2
        )
        return win_counts / (positive_weights.sum(axis=1) * cumulative_weights[:, -1])

    return compute_auc


def run_mann_whitney_test(in_group: np.ndarray, values: np.ndarray, patients: np.ndarray) -> dict[str, Any]:
    """Whether values differ between a group and the rest, two-sided.

    U / (m n) is an AUC, so where patients have several rows it is tested against 0.5 with the clustered variance,
    on a t distribution set by the group with fewer patients.
    """
    if in_group.all() or not in_group.any():
        return make_untested("one of the two groups is empty")
    if values.min() == values.max():
        return make_untested("all values are alike")
    if len(np.unique(patients)) == len(patients):
        from scipy.stats import mannwhitneyu

        return {"p": float(mannwhitneyu(values[in_group], values[~in_group]).pvalue)}
    auc, variance = _compute_mean_and_variance(in_group, _compute_placements(in_group, values), patients)
    if not variance > 0:
        return make_untested("the groups do not overlap" if variance == 0 else "needs two patients in each group")
    smaller_group_size = min(len(np.unique(patients[in_class])) for in_class in (in_group, ~in_group))
    return {"p": float(2 * stdtr(smaller_group_size - 1, -abs(auc - 0.5) / math.sqrt(variance)))}


def count_wins(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each row, how many of the other class it is correctly ordered against; a tie counts half."""
    below = np.empty(len(truth))
    for in_class in truth, ~truth:
        opposite_scores = np.sort(scores[~in_class])
        below[in_class] = (
            opposite_scores.searchsorted(scores[in_class], "left")
            + opposite_scores.searchsorted(scores[in_class], "right")
        ) / 2
    return np.where(truth, below, truth.sum() - below)


def _compute_placements(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return count_wins(truth, scores) / np.where(truth, (~truth).sum(), truth.sum())


def _compute_mean_and_variance(truth: np.ndarray, placements: np.ndarray, patients: np.ndarray) -> tuple[float, float]:
    auc, codes = float(placements[truth].mean()), encode_patients(patients)
    cluster_count, variance, sums = int(codes.max()) + 1, 0.0, []
    for in_class in truth, ~truth:
        patient_count = np.count_nonzero(np.bincount(codes[in_class]))
        if patient_count < 2:
            return auc, np.nan
        sums.append(np.bincount(codes[in_class], placements[in_class] - auc, cluster_count) / in_class.sum())
        variance += patient_count / (patient_count - 1) * (sums[-1] @ sums[-1])
    variance += 2 * cluster_count / (cluster_count - 1) * (sums[0] @ sums[1])
    # Rounding error can turn a variance of zero into a tiny positive one.
    return auc, float(variance) if variance > 1e-24 else 0.0
