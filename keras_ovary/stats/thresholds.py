"""Decision thresholds that keep a stated error rate, by conformal prediction (Vovk 2012)."""

import math

import numpy as np


def find_error_threshold(scores: np.ndarray, groups: np.ndarray, error_rate: float) -> float:
    """The highest value that a new case of one class is expected to score below with at most `error_rate`.

    `scores` are that class's held-out probabilities, and `groups` their patients. A new patient ranks below the k-th
    lowest of m others with probability k / (m + 1). A patient's cases together count once. With fewer patients than
    `count_required_patients`, no positive value keeps the rate, and the result is 0.
    """
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(scores)
    weights = 1 / counts[codes][order]
    error_bounds = (1 + np.cumsum(weights) - weights) / (len(counts) + 1)
    return float(np.max(scores[order][error_bounds <= error_rate + 1e-9], initial=0.0))


def count_required_patients(error_rate: float) -> int:
    """The fewest patients of a class with which any threshold keeps `error_rate`: 19 for 0.05."""
    # 1 / (1 - 0.9) is slightly above 10 in floating point.
    return max(1, math.ceil(round(1 / error_rate, 9)) - 1)
