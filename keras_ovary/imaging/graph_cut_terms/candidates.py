"""Rough outlines grown from seeds.

A candidate is a closed path of RAY_COUNT points, as complex x + iy, that is star-shaped about its mean.
"""

import cv2
import numpy as np

from keras_ovary.imaging.graph_cut_terms.seeds import blur_image

RAY_COUNT = 32
RAY_DIRECTIONS = np.exp(2j * np.pi * np.arange(RAY_COUNT) / RAY_COUNT).astype(np.complex64)
RADIAL_SCALES = np.geomspace(0.55, 1.8, 21, dtype=np.float32)
"""Where a boundary is sought, as multiples of the starting ellipse."""
BEND_COST = 0.18


def compress_tone(image: np.ndarray) -> np.ndarray:
    """Square-root tone curve, which expands the dark range where a lesion's margin lies."""
    return np.sqrt(image + 0.02)


def sample_image(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A float32 image's values at complex points of any shape; the border repeats outward."""
    coordinates = np.ascontiguousarray(points, np.complex64).view(np.float32).reshape(len(points), -1, 2)
    return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).reshape(points.shape)


def scale_paths(paths: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(candidates, factors, RAY_COUNT): each path enlarged about its mean."""
    centres = paths.mean(axis=1)[:, None, None]
    return centres + (paths[:, None] - centres) * factors[:, None]


def compute_areas(paths: np.ndarray) -> np.ndarray:
    return compute_wedge_areas(paths).sum(axis=1)


def compute_wedge_areas(paths: np.ndarray) -> np.ndarray:
    """(candidates, RAY_COUNT): the area of each ray's sector."""
    offsets = paths - paths.mean(axis=1, keepdims=True)
    return np.abs((offsets.conj() * (np.roll(offsets, -1, axis=1) - np.roll(offsets, 1, axis=1))).imag) / 4 + 1e-3


def grow_candidates(image: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Two candidates per seed ellipse: the best boundary near it, and the best near the ellipse that fits that one."""
    x, y, radius_x, radius_y = seeds.T[..., None]
    smooth = compress_tone(blur_image(image, 0.9))
    first = _find_best_boundary(
        smooth, x + 1j * y + radius_x * RAY_DIRECTIONS.real + 1j * radius_y * RAY_DIRECTIONS.imag
    )
    paths = np.concatenate([first, _find_best_boundary(smooth, fit_ellipses(first))])
    rows, columns = image.shape
    return (paths.real.clip(0, columns - 1) + 1j * paths.imag.clip(0, rows - 1)).astype(np.complex64)


def fit_ellipses(paths: np.ndarray) -> np.ndarray:
    """Each path's mean and first harmonic."""
    forward, backward = (
        (paths * phase).mean(axis=1, keepdims=True) for phase in (RAY_DIRECTIONS.conj(), RAY_DIRECTIONS)
    )
    return paths.mean(axis=1, keepdims=True) + forward * RAY_DIRECTIONS + backward * RAY_DIRECTIONS.conj()


def _find_best_boundary(image: np.ndarray, ellipses: np.ndarray) -> np.ndarray:
    """The closed path with the steepest outward brightening, by dynamic programming from both directions."""
    profiles = sample_image(image, scale_paths(ellipses, RADIAL_SCALES)).transpose(2, 1, 0)
    gain = np.ascontiguousarray(profiles[:, 2:] - profiles[:, :-2])
    gain /= gain.std(axis=(0, 1)) + 1e-6
    # Compressed, so that one bright echo cannot drag the path far.
    gain = np.tanh(gain / 2) * 2
    step = (_accumulate_scores(gain) + _accumulate_scores(gain[::-1])[::-1] - gain).argmax(axis=1).T
    centres = ellipses.mean(axis=1, keepdims=True)
    return centres + (ellipses - centres) * RADIAL_SCALES[1:-1][step]


def _accumulate_scores(gain: np.ndarray) -> np.ndarray:
    """For (rays, scales, candidates): the best total of a path up to each point, with half a turn of warm-up."""
    totals, best = np.empty_like(gain), np.zeros_like(gain[0])
    for ray in range(-RAY_COUNT // 2, RAY_COUNT):
        for cost in (BEND_COST, 3 * BEND_COST):
            moved = best - cost
            np.maximum(best[1:], moved[:-1], out=best[1:])
            np.maximum(best[:-1], moved[1:], out=best[:-1])
        best += gain[ray]
        totals[ray] = best
    return totals


def estimate_dice(paths: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each candidate's Dice score against a mask, estimated on ten rings of equal area."""
    rings = np.sqrt((np.arange(10, dtype=np.float32) + 0.5) / 10)
    covered = sample_image(mask.astype(np.float32), scale_paths(paths, rings)).mean(axis=1)
    return 2 * (covered * compute_wedge_areas(paths)).sum(axis=1) / (compute_areas(paths) + np.count_nonzero(mask))
