"""Lesion positions: a reference point from the breast's layers, and seeds around it (after Xian et al. 2015)."""

import cv2
import numpy as np

RADII = (4.2, 5.8, 8.0, 11.0, 15.0, 20.5, 28.0, 37.0, 48.0)
"""In pixels of a image whose area is about 160 x 160."""
ELONGATIONS = (0.8, 1.2, 1.8, 2.6, 3.6)
SEEDS_PER_SIZE = 14


def blur_image(image: np.ndarray, size_x: float, size_y: float | None = None) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), size_x, sigmaY=size_y or size_x)


def find_reference_point(image: np.ndarray) -> complex:
    """As x + iy: the centre of the dark tissue that lies between the skin and the deep shadow."""
    darkness = np.maximum(1 - image / max(image.mean(), 1e-6), 0) ** 2 + 1e-6
    ys, xs = (np.arange(length) for length in image.shape)
    x, y = (len(xs) - 1) / 2, (len(ys) - 1) * 0.35
    for _ in range(6):
        weights = darkness * np.outer(_make_window(ys, y), _make_window(xs, x))
        x, y = weights.sum(axis=0) @ xs / weights.sum(), weights.sum(axis=1) @ ys / weights.sum()
    return complex(x, y)


def _make_window(positions: np.ndarray, centre: float) -> np.ndarray:
    """A parabola about the centre that reaches zero at the nearer border."""
    half_width = min(centre, positions[-1] - centre) + 1
    return np.maximum(1 - ((positions - centre) / half_width) ** 2, 0)


def find_seed_ellipses(image: np.ndarray, reference: complex) -> np.ndarray:
    """(seeds, 4): x, y, half width and half height of spots darker than their surroundings.

    For each size and elongation, every uphill path on the map of such darkness ends on a peak. The highest are kept,
    with a preference for those near the reference point.
    """
    seeds = []
    for radius in RADII:
        for elongation in ELONGATIONS:
            size_x, size_y = radius * elongation**0.5, radius / elongation**0.5
            core = blur_image(image, 0.55 * size_x, 0.55 * size_y)
            darkness = (blur_image(core, 0.7 * size_x, 0.7 * size_y) - core) / (core + 0.3)
            ys, xs = np.nonzero(darkness == cv2.dilate(darkness, np.ones((3, 3), np.uint8)))
            proximity = 1 / (1 + (np.abs(xs + 1j * ys - reference) / 80) ** 2)
            best = np.argsort(-darkness[ys, xs] * proximity, kind="stable")[:SEEDS_PER_SIZE]
            seeds += [(xs[index], ys[index], size_x, size_y) for index in best]
    return np.array(seeds, np.float32)
