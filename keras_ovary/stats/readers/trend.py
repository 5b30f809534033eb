"""Tests of trend in a quantity over ordinal grades."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats
from statsmodels.regression.linear_model import OLS

from keras_ovary.stats.estimates import make_estimate, make_untested


def run_linear_by_linear_test(first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """Mantel's test on two scores per subject: M2 = (n - 1) r^2, chi-square on one degree of freedom."""
    if not (np.ptp(first) and np.ptp(second)):
        return make_untested("one of the two has the same value throughout")
    r = np.corrcoef(first, second)[0, 1]
    z = r * np.sqrt(len(first) - 1)
    return {"r": r, "z": z, "m2": z**2, "p": stats.chi2.sf(z**2, 1)}


def run_anova(grades: np.ndarray, values: np.ndarray) -> dict[str, Any]:
    """One-way ANOVA of the values by grade, with Bonferroni pairs on its pooled variance.

    A pair's value is the higher grade's mean minus the lower's. Intervals hold jointly at 95 %.
    """
    groups = {grade: values[grades == grade] for grade in np.unique(grades).tolist()}
    if len(groups) < 2:
        return make_untested("only one grade was given")
    if not any(np.ptp(group) for group in groups.values()):
        return make_untested("nothing varies within any grade")
    df = len(values) - len(groups)
    pooled = sum(len(group) * group.var() for group in groups.values()) / df
    grade_pairs = list(combinations(groups, 2))
    pairs = []
    for low, high in grade_pairs:
        difference = groups[high].mean() - groups[low].mean()
        se = np.sqrt(pooled * (1 / len(groups[low]) + 1 / len(groups[high])))
        interval = stats.t.interval(1 - 0.05 / len(grade_pairs), df, difference, se)
        p = min(1.0, len(grade_pairs) * 2 * stats.t.sf(abs(difference) / se, df))
        pairs.append({"grades": (low, high), "p": p} | make_estimate(difference, *interval))
    test = stats.f_oneway(*groups.values())
    return {"F": test.statistic, "df1": len(groups) - 1, "df2": df, "p": test.pvalue, "bonferroni": pairs}


def fit_clustered_slope(grades: np.ndarray, values: np.ndarray, clusters: np.ndarray) -> dict[str, Any]:
    """The rise in value per grade, with a sandwich variance that allows correlation within a cluster."""
    names, index = np.unique(clusters, return_inverse=True)
    if len(names) < 3 or not (np.ptp(grades) and np.ptp(values)):
        return make_untested("it takes three clusters, and grades and values that vary")
    model = OLS(values, np.column_stack([np.ones(len(grades)), grades]))
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": index}, use_t=True)
    return make_estimate(fit.params[1], *fit.conf_int()[1]) | {"p": fit.pvalues[1], "clusters": len(names)}
