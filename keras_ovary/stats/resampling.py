"""The bootstrap by patient, with all resamples vectorised."""

from collections.abc import Callable

import numpy as np

from keras_ovary.stats.estimates import Estimate, make_estimate

RESAMPLES = 2000
SEED = 0
# Few enough that one block of resamples stays in the processor's cache.
WEIGHTS_PER_BLOCK = 100_000

Statistic = Callable[[np.ndarray], np.ndarray]
"""From weights (resamples, rows), how often each row was drawn, to values (resamples,) or (resamples, outputs)."""


def encode_patients(patients: np.ndarray) -> np.ndarray:
    """The patients numbered from 0 without gaps."""
    return np.unique(patients, return_inverse=True)[1]


def bootstrap(statistic: Statistic, patients: np.ndarray) -> list[Estimate]:
    """Each output of a statistic with its percentile interval. Resamples in which an output is NaN do not count."""
    codes = encode_patients(patients)
    patient_count = int(codes.max()) + 1
    generator = np.random.default_rng(SEED)
    block_size = max(1, WEIGHTS_PER_BLOCK // len(codes))
    resampled = []
    with np.errstate(invalid="ignore", divide="ignore"):
        observed = np.ravel(statistic(np.ones((1, len(codes)))))
        for start in range(0, RESAMPLES, block_size):
            size = min(block_size, RESAMPLES - start)
            draws = (
                generator.integers(patient_count, size=(size, patient_count)) + patient_count * np.arange(size)[:, None]
            )
            draw_counts = np.bincount(draws.ravel(), minlength=size * patient_count).reshape(size, patient_count)
            resampled.append(statistic(draw_counts.astype(float).take(codes, axis=1)).reshape(size, -1))
    return [_compute_percentile_interval(*column) for column in zip(observed, np.concatenate(resampled).T, strict=True)]


def make_ratio_statistic(numerators: np.ndarray, denominators: np.ndarray) -> Statistic:
    return lambda weights: (weights @ numerators) / (weights @ denominators)


def make_mean_statistic(values: np.ndarray) -> Statistic:
    return make_ratio_statistic(values.astype(float), np.ones(len(values)))


def make_median_statistic(values: np.ndarray) -> Statistic:
    order = np.argsort(values)
    ascending = values[order]

    def compute_medians(weights: np.ndarray) -> np.ndarray:
        cumulative_weights = weights.take(order, axis=1).cumsum(axis=1)
        half = cumulative_weights[:, -1:] / 2
        return (
            ascending[(cumulative_weights < half).sum(axis=1)] + ascending[(cumulative_weights <= half).sum(axis=1)]
        ) / 2

    return compute_medians


def average_defined(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis, ignoring NaN."""
    return np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1)


def _compute_percentile_interval(value: float, resampled: np.ndarray) -> Estimate:
    defined = resampled[~np.isnan(resampled)]
    if not len(defined) or defined.min() == defined.max():
        return make_estimate(value, np.nan, np.nan, "no interval: every resample of the patients gives the same value")
    low, high = np.quantile(defined, [0.025, 0.975], method="inverted_cdf")
    return make_estimate(value, low, high, "no interval: its upper limit is infinite")
