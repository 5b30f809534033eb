"""Texture inside a lesion: grey-level co-occurrence (Haralick et al. 1973) and first-order statistics."""

from collections.abc import Sequence

import cv2
import numpy as np

from keras_ovary.features.lesion import get_lesion_box

DIRECTIONS = {0: (0, 1), 45: (-1, 1), 90: (-1, 0), 135: (-1, -1)}
"""Degrees anticlockwise from the right-hand neighbour, as (row, column) steps."""


def compute_texture_features(
    grey: np.ndarray, mask: np.ndarray, distances: Sequence[int] = (1, 2, 3), levels: int = 32
) -> dict[str, float]:
    """Four co-occurrence measures per distance and direction, then mean, variance and entropy: 51 by default.

    `grey` is (rows, columns) uint8 and `mask` is bool, of the same size. The `levels` equal bins span 0 to 255.
    """
    if grey.dtype != np.uint8 or grey.shape != mask.shape:
        raise ValueError(f"`grey` must be uint8 of the mask's size, {mask.shape}; got {grey.dtype} {grey.shape}.")
    if not 2 <= levels <= 256 or min(distances, default=0) < 1:
        raise ValueError(f"`levels` must be 2 to 256 and `distances` at least 1; got {levels} and {distances}.")
    box = get_lesion_box(mask).slices
    grey, inside = grey[box], np.ascontiguousarray(mask[box], dtype=bool).view(np.uint8)
    counts = count_co_occurrences(grey, inside, distances, levels)
    offsets = [f"d{distance}_{degrees}" for distance in distances for degrees in DIRECTIONS]
    features = {
        f"texture_{name}_{offset}": value
        for name, values in _compute_glcm_features(counts).items()
        for offset, value in zip(offsets, values.tolist(), strict=True)
    }
    return features | _compute_first_order_features(grey, inside, levels)


def count_co_occurrences(grey: np.ndarray, inside: np.ndarray, distances: Sequence[int], levels: int) -> np.ndarray:
    """Symmetric counts of pixel pairs that lie wholly inside, as (distances x directions, levels, levels)."""
    counts = np.zeros((len(distances) * len(DIRECTIONS), levels, levels))
    steps = [
        (distance * row_step, distance * column_step)
        for distance in distances
        for row_step, column_step in DIRECTIONS.values()
    ]
    for matrix, step in zip(counts, steps, strict=True):
        first, second = zip(*map(_get_overlap_slices, step, grey.shape), strict=True)
        is_pair_inside = inside[first] & inside[second]
        if is_pair_inside.size:
            matrix[:] = cv2.calcHist(
                [grey[first], grey[second]], [0, 1], is_pair_inside, [levels, levels], [0, 256, 0, 256]
            )
    return counts + counts.transpose(0, 2, 1)


def _get_overlap_slices(step: int, length: int) -> tuple[slice, slice]:
    """Along one axis: the pixels that have a neighbour `step` away, and those neighbours."""
    low, high = slice(0, max(length - abs(step), 0)), slice(abs(step), length)
    return (low, high) if step >= 0 else (high, low)


def _compute_glcm_features(counts: np.ndarray) -> dict[str, np.ndarray]:
    # A lesion too thin to hold a pair counts as uniform, like one of a single grey level.
    counts[~counts.any(axis=(1, 2)), 0, 0] = 1
    joint = counts / counts.sum(axis=(1, 2), keepdims=True)
    level = np.arange(joint.shape[1], dtype=float)
    level_difference = np.abs(level[:, None] - level).ravel()
    marginal, flat = joint.sum(axis=1), joint.reshape(len(joint), -1)
    variance = (marginal * (level - (marginal @ level)[:, None]) ** 2).sum(axis=1)
    contrast = flat @ level_difference**2
    return {
        "contrast": contrast,
        # In a symmetric matrix, contrast is twice the variance minus twice the covariance.
        "correlation": 1 - contrast / np.where(variance > 0, 2 * variance, 1),
        "energy": (flat * flat).sum(axis=1),
        "homogeneity": flat @ (1 / (1 + level_difference)),
    }


def _compute_first_order_features(grey: np.ndarray, inside: np.ndarray, levels: int) -> dict[str, float]:
    values = np.arange(256)
    fractions = cv2.calcHist([grey], [0], inside, [256], [0, 256]).ravel().astype(float)
    fractions /= fractions.sum()
    mean = fractions @ values
    binned = np.bincount(values * levels // 256, fractions)
    binned = binned[binned > 0]
    return {
        "texture_mean": float(mean),
        "texture_variance": float(fractions @ (values - mean) ** 2),
        "texture_entropy": float(binned @ np.log2(1 / binned)),
    }
