"""A reader study as the II3 paper analyses it: scores by reader and experience, t-tests, chi-square, mean ROC."""

import warnings
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from keras_ovary.stats import scores
from keras_ovary.stats.estimates import Estimate, make_untested
from keras_ovary.stats.predictions import Predictions
from keras_ovary.stats.readers.mrmc import NO_VARIANCE
from keras_ovary.stats.readers.readings import NO_THRESHOLD, Readings, compare_modalities

MEASURES = ("accuracy", "sensitivity", "specificity", "ppv", "npv", "auc")


def analyse_readings(study: Readings, covariance: str) -> dict[str, Any]:
    """Scores by reader; summaries and tests for all readers and within each group; tests between groups."""
    by_reader = {
        reader: {name: _score_reading(study, study.ratings[m, r]) for m, name in enumerate(study.modalities)}
        for r, reader in enumerate(study.readers)
    }

    def get_measures(subset: Readings) -> dict[str, np.ndarray]:
        """(modalities, readers) of each measure, NaN where it is undefined."""
        cells = [[by_reader[reader][modality] for reader in subset.readers] for modality in subset.modalities]
        return {name: np.array([[cell[name]["value"] for cell in row] for row in cells], float) for name in MEASURES}

    names = sorted(set(study.groups))
    groups = {name: study.select_group(name) for name in names} if len(names) > 1 else {}
    between_groups = [
        {"groups": (first, second), "modality": modality}
        | _run_t_tests(
            stats.ttest_ind,
            _select_modality(get_measures(groups[first]), m),
            _select_modality(get_measures(groups[second]), m),
        )
        | _run_chi_square_test((groups[first], m), (groups[second], m))
        for first, second in combinations(groups, 2)
        for m, modality in enumerate(study.modalities)
    ]
    return {
        "by_reader": by_reader,
        "all_readers": _summarize_group(study, get_measures(study), covariance),
        "groups": {name: _summarize_group(group, get_measures(group), covariance) for name, group in groups.items()},
        "between_groups": between_groups,
    }


def compute_macro_average_roc(truth: np.ndarray, ratings: np.ndarray) -> dict[str, np.ndarray]:
    """The readers' mean sensitivity at each false-positive rate, from (readers, cases) ratings.

    Vertical steps are kept, so the area under it is exactly the readers' mean AUC.
    """
    from sklearn.metrics import roc_curve

    curves = [roc_curve(truth, row)[:2] for row in ratings]
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    # At a repeated x, interp takes the last point: the top of a step, or its bottom on the mirrored curve.
    lower_values = np.mean([np.interp(-grid, -x[::-1], y[::-1]) for x, y in curves], axis=0)
    upper_values = np.mean([np.interp(grid, x, y) for x, y in curves], axis=0)
    return {"false_positive_rate": grid.repeat(2), "sensitivity": np.column_stack([lower_values, upper_values]).ravel()}


def _score_reading(study: Readings, ratings: np.ndarray) -> dict[str, Estimate]:
    predictions = Predictions(
        classes=("negative", "positive"),
        positive=1,
        truth=study.truth.astype(int),
        patients=study.patients,
        predicted_labels=(ratings >= (np.inf if study.threshold is None else study.threshold)).astype(int),
        scores=np.column_stack([-ratings, ratings]),
        is_probability=False,
        has_predicted_labels=study.threshold is not None,
    )
    return scores.compute_rates(predictions) | {"auc": scores.compute_auc(predictions)}


def _summarize_group(study: Readings, measures: dict[str, np.ndarray], covariance: str) -> dict[str, Any]:
    modalities = list(enumerate(study.modalities))
    return {
        "readers": study.readers,
        "means": {
            modality: {name: _compute_mean_and_sd(row) for name, row in _select_modality(measures, m).items()}
            for m, modality in modalities
        },
        "roc": {modality: compute_macro_average_roc(study.truth, study.ratings[m]) for m, modality in modalities},
        "between_modalities": [
            {"modalities": (first, second)}
            | _run_t_tests(stats.ttest_rel, _select_modality(measures, i), _select_modality(measures, j))
            | _run_chi_square_test((study, i), (study, j))
            for (i, first), (j, second) in combinations(modalities, 2)
        ],
        "obuchowski_rockette": compare_modalities(study, measures["auc"], covariance),
    }


def _select_modality(measures: dict[str, np.ndarray], modality: int) -> dict[str, np.ndarray]:
    return {name: table[modality] for name, table in measures.items()}


def _compute_mean_and_sd(values: np.ndarray) -> dict[str, Any]:
    if np.isnan(values).any():
        return {"mean": None, "sd": None, "why": "undefined for a reader"}
    return {"mean": values.mean(), "sd": values.std(ddof=1) if len(values) > 1 else None}


def _run_t_tests(
    test: Callable[..., Any], first: dict[str, np.ndarray], second: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Student's test on the readers' scores, for each measure."""

    def run_test(a: np.ndarray, b: np.ndarray) -> dict[str, Any]:
        variance = (a - b).var() if test is stats.ttest_rel else a.var() + b.var()
        if np.isnan(variance):
            return make_untested("undefined for a reader")
        if variance < NO_VARIANCE:
            return make_untested("needs readers who differ")
        # SciPy warns where the readers of one group all score the same, though the test holds.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            result = test(a, b)
        return {"difference": a.mean() - b.mean(), "t": result.statistic, "df": result.df, "p": result.pvalue}

    return {"t_test": {name: run_test(first[name], second[name]) for name in MEASURES}}


def _run_chi_square_test(*samples: tuple[Readings, int]) -> dict[str, Any]:
    """Pearson's test on the correct and incorrect predictions of two sets of readers, each in one modality, pooled."""
    if samples[0][0].threshold is None:
        return {"chi_square": make_untested(NO_THRESHOLD)}
    counts = np.array([(study.is_correct[m].sum(), (~study.is_correct[m]).sum()) for study, m in samples])
    if not counts.sum(axis=0).all():
        return {"chi_square": make_untested("the predictions are all correct or all incorrect")}
    test = stats.chi2_contingency(counts, correction=False)
    return {"chi_square": {"right_and_wrong": counts, "chi2": test.statistic, "p": test.pvalue}}
