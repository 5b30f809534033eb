"""Fuzzy c-means (Bezdek 1981) with two clusters and fuzziness 2."""

import numpy as np

MAX_ITERATIONS = 300
SUBSAMPLE_SIZE = 2048
TOLERANCE = 1e-4


def compute_fuzzy_memberships(points: np.ndarray) -> np.ndarray:
    """Each point's membership of the cluster that lies higher on the first channel, from 0 to 1.

    `points` is (channels, count), with values of about 0 to 1. The start is the split at the first channel's mean, so
    nothing is random. Points that cannot be split that way all get 0.
    """
    points = np.asarray(points, np.float32)
    is_upper = points[0] > points[0].mean()
    if is_upper.all() or not is_upper.any():
        return np.zeros(len(is_upper), np.float32)
    # With rows for 1 and the squared length, both steps of an iteration are one matrix product each.
    augmented = np.vstack([points, np.ones(len(is_upper), np.float32), np.einsum("ij,ij->j", points, points)])
    centres = _compute_centres(augmented, np.array([~is_upper, is_upper], np.float32))
    # Converging on a subsample first leaves few iterations on the full set.
    if len(is_upper) > 2 * SUBSAMPLE_SIZE:
        quasi_random = np.arange(SUBSAMPLE_SIZE) * 0.6180339887 % 1
        centres = _iterate_centres(augmented.take((quasi_random * len(is_upper)).astype(int), axis=1), centres)
    centres = _iterate_centres(augmented, centres)
    return np.asarray(_compute_memberships(augmented, centres)[int(centres[1, 0] >= centres[0, 0])])


def _iterate_centres(augmented: np.ndarray, centres: np.ndarray) -> np.ndarray:
    for _ in range(MAX_ITERATIONS):
        weights = _compute_memberships(augmented, centres)
        previous, centres = centres, _compute_centres(augmented, np.square(weights, out=weights))
        if np.abs(centres - previous).max() < TOLERANCE:
            break
    return centres


def _compute_memberships(augmented: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(2, count). A point's membership of one cluster is the other's fraction of its two squared distances."""
    terms = np.ones((2, len(augmented)), np.float32)
    terms[:, :-2] = -2 * centres[::-1]
    # The epsilon keeps a distance above zero despite rounding.
    terms[:, -2] = np.square(centres[::-1]).sum(axis=1) + 1e-6
    squared = terms @ augmented
    squared /= squared[0] + squared[1]
    return np.asarray(squared)


def _compute_centres(augmented: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = weights @ augmented[:-1].T
    return np.asarray(sums[:, :-1] / sums[:, -1:])
