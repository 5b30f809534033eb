"""Multi-reader multi-case analysis: Obuchowski and Rockette's model with Hillis's degrees of freedom.

Hillis 2007, doi:10.1002/sim.2532. Every reader rates every case in every modality.
"""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from keras_ovary.stats.auc import compare_paired_aucs, count_wins, estimate_auc
from keras_ovary.stats.estimates import Estimate, make_estimate, make_untested

# Variances below this are rounding errors of an exact zero.
NO_VARIANCE = 1e-15


def fit_obuchowski_rockette(values: np.ndarray, covariance: np.ndarray) -> dict[str, Any]:
    """Test whether the modalities differ, from each reading's score and the scores' covariance over cases.

    `values` is (modalities, readers), at least 2 by 2; `covariance` is that of `values.ravel()`.
    Differences are the earlier modality minus the later, in the order of `itertools.combinations`.
    Intervals are 95 %.
    """
    t, r = values.shape
    means, reader_means = values.mean(axis=1), values.mean(axis=0)
    ms_t, ms_r = r * means.var(ddof=1), t * reader_means.var(ddof=1)
    df_tr = (t - 1) * (r - 1)
    ms_tr = np.sum((values - means[:, None] - reader_means + values.mean()) ** 2) / df_tr

    modality, reader = np.indices((t, r)).reshape(2, -1)
    same_modality, same_reader = np.equal.outer(modality, modality), np.equal.outer(reader, reader)
    var_error = covariance[same_modality & same_reader].mean()
    cov1 = covariance[~same_modality & same_reader].mean()
    cov2 = covariance[same_modality & ~same_reader].mean()
    cov3 = covariance[~same_modality & ~same_reader].mean()
    excess_covariance = max(cov2 - cov3, 0)

    random_denominator = ms_tr + r * excess_covariance
    modality_cov2 = [covariance[np.outer(modality == i, modality == i) & ~same_reader].mean() for i in range(t)]
    return {
        "reader_values": values,
        "modality_means": means,
        **{"ms_t": ms_t, "ms_r": ms_r, "ms_tr": ms_tr},
        **{"var_error": var_error, "cov1": cov1, "cov2": cov2, "cov3": cov3},
        "random_readers_random_cases": _test_modalities(
            values, random_denominator, _compute_hillis_df(random_denominator, ms_tr, df_tr)
        ),
        "fixed_readers": _test_modalities(values, var_error - cov1 + (r - 1) * excess_covariance, np.inf),
        "fixed_cases": _test_modalities(values, ms_tr, df_tr),
        "single_modality": [_estimate_modality(row, cov) for row, cov in zip(values, modality_cov2, strict=True)],
    }


def compute_jackknife_covariance(leave_one_out: np.ndarray) -> np.ndarray:
    """From (readings, units) scores, each computed without one unit."""
    return np.asarray(np.cov(leave_one_out, bias=True) * (leave_one_out.shape[1] - 1))


def compute_delong_covariance(truth: np.ndarray, ratings: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Of the AUCs of (readings, cases) ratings, from var(a - b) = var(a) + var(b) - 2 cov(a, b)."""
    variances = np.array([estimate_auc(truth, row, units).get("variance", 0) for row in ratings])
    difference_variances = np.zeros((len(ratings), len(ratings)))
    for i, j in combinations(range(len(ratings)), 2):
        difference_variances[i, j] = compare_paired_aucs(truth, ratings[i], ratings[j], units).get("variance", 0)
    return np.asarray((variances[:, None] + variances - difference_variances - difference_variances.T) / 2)


def compute_leave_one_out_means(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each row's mean of (readings, cases) values without each unit, such as a patient, in turn."""
    index = np.unique(units, return_inverse=True)[1]
    sums = np.array([np.bincount(index, row) for row in values])
    return np.asarray((sums.sum(axis=1, keepdims=True) - sums) / (len(index) - np.bincount(index)))


def compute_leave_one_out_aucs(truth: np.ndarray, ratings: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each row's AUC of (readings, cases) ratings without each unit in turn, by subtracting the unit's pairs."""
    index = np.unique(units, return_inverse=True)[1]
    positives, negatives = np.bincount(index, truth), np.bincount(index, ~truth)
    pairs = (positives.sum() - positives) * (negatives.sum() - negatives)
    in_earlier_units = positives * (negatives.cumsum() - negatives)

    def compute_row(row: np.ndarray) -> np.ndarray:
        by_unit = np.bincount(index, count_wins(truth, row))
        # Ordered by unit first, a positive outranks every negative of the earlier units and the lower ones of its own.
        unit_first = index * len(row) + np.unique(row, return_inverse=True)[1]
        within = np.bincount(index, truth * count_wins(truth, unit_first)) - in_earlier_units
        # Every pair is counted twice, once for each of its cases.
        return np.asarray((by_unit.sum() / 2 - by_unit + within) / pairs)

    return np.array([compute_row(row) for row in ratings])


def _compute_hillis_df(denominator: float, mean_square: float, df: int) -> float:
    return denominator**2 * df / mean_square**2 if mean_square > NO_VARIANCE else np.inf


def _test_modalities(values: np.ndarray, denominator: float, df2: float) -> dict[str, Any]:
    """An F test, which at infinite `df2` is a chi-square test."""
    if denominator < NO_VARIANCE:
        return make_untested("the difference between the modalities does not vary")
    t, r = values.shape
    means = values.mean(axis=1)
    f, se = r * means.var(ddof=1) / denominator, np.sqrt(2 * denominator / r)
    if np.isinf(df2):
        test = {"chi2": (t - 1) * f, "df": t - 1, "p": stats.chi2.sf((t - 1) * f, t - 1)}
    else:
        test = {"F": f, "df1": t - 1, "df2": df2, "p": stats.f.sf(f, t - 1, df2)}
    differences = [
        make_estimate(difference, *stats.t.interval(0.95, df2, difference, se))
        | {"p": 2 * stats.t.sf(abs(difference) / se, df2)}
        for difference in (first - second for first, second in combinations(means, 2))
    ]
    return {**test, "se": se, "differences": differences}


def _estimate_modality(values: np.ndarray, cov2: float) -> Estimate:
    r, ms_r = len(values), values.var(ddof=1)
    denominator = ms_r + r * max(cov2, 0)
    if denominator < NO_VARIANCE:
        return make_estimate(
            values.mean(), np.nan, np.nan, "no interval: the score varies with neither reader nor case"
        )
    se, df = np.sqrt(denominator / r), _compute_hillis_df(denominator, ms_r, r - 1)
    low, high = np.clip(stats.t.interval(0.95, df, values.mean(), se), 0, 1)
    return make_estimate(values.mean(), low, high) | {"se": se, "df": df, "cov2": cov2}
