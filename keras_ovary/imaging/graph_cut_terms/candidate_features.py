"""Features by which candidate outlines are ranked. Images run from 0 (black) to about 1."""

import cv2
import numpy as np

from keras_ovary.imaging.graph_cut_terms.candidates import (
    RAY_DIRECTIONS,
    compress_tone,
    compute_areas,
    fit_ellipses,
    sample_image,
    scale_paths,
)
from keras_ovary.imaging.graph_cut_terms.seeds import blur_image

BANDS = np.array([0.15, 0.4, 0.62, 0.85, 1.15, 1.4, 1.8], np.float32)
"""Where a candidate is sampled, as multiples of its outline: four bands inside and three outside."""
_ABOVE, _BELOW = RAY_DIRECTIONS.imag < -0.6, RAY_DIRECTIONS.imag > 0.6
_SECTORS = _ABOVE, ~_ABOVE & ~_BELOW, _BELOW
TYPICAL_AREA = 800


def compute_candidate_features(
    image: np.ndarray, edges: np.ndarray, reference: complex, paths: np.ndarray
) -> np.ndarray:
    """(candidates, features): position, shape, intensity, edge strength and surroundings."""
    features = (
        _compute_geometry_features(paths, image.shape, reference)
        + _compute_intensity_features(image, paths)
        + _compute_boundary_features(image, edges, paths)
    )
    return np.stack(features + _compute_context_features(image, paths), axis=1)


def _compute_geometry_features(paths: np.ndarray, shape: tuple[int, ...], reference: complex) -> list[np.ndarray]:
    rows, columns = shape
    centres, area = paths.mean(axis=1), compute_areas(paths)
    size, depth, top = np.log(area / TYPICAL_AREA), centres.imag / rows, paths.imag.min(axis=1) / rows
    flatness = np.log((paths.real.std(axis=1) + 0.5) / (paths.imag.std(axis=1) + 0.5))
    lateral_offset = np.abs(centres.real / columns - 0.5)
    on_border = (paths.real < 1) | (paths.real > columns - 2) | (paths.imag < 1) | (paths.imag > rows - 2)
    return [
        size, size**2, depth, depth**2, top, np.exp(-top / 0.05), lateral_offset, lateral_offset**2,
        flatness, flatness**2,
        np.abs(centres - reference),
        on_border.mean(axis=1),
        np.abs(paths - fit_ellipses(paths)).mean(axis=1) / np.sqrt(area),
    ]  # fmt: skip


def _compute_intensity_features(image: np.ndarray, paths: np.ndarray) -> list[np.ndarray]:
    points = scale_paths(paths, BANDS)
    tone = compress_tone(blur_image(image, 0.8))
    bands = sample_image(tone, points)
    inside, rim = bands[:, :4], bands[:, 4:6]
    level, deviation = inside.mean(axis=(1, 2)), inside.std(axis=(1, 2))
    contrast = rim.mean(axis=(1, 2)) - level
    separation = contrast / (deviation + rim.std(axis=(1, 2)) + 0.02)
    by_ray = np.sort(rim.mean(axis=1) - level[:, None], axis=1)
    fine_texture = sample_image(blur_image(np.abs(compress_tone(image) - tone), 1.0), points)
    layering = np.abs(cv2.Sobel(tone, cv2.CV_32F, 0, 1)) - np.abs(cv2.Sobel(tone, cv2.CV_32F, 1, 0))
    layers = sample_image(blur_image(layering, 1.0), points)
    row_contrast = sample_image(tone - tone.mean(axis=1, keepdims=True), points[:, :4]).mean(axis=(1, 2))
    return [
        level, level**2, deviation, np.log(deviation + 0.01),
        separation, separation * np.log(compute_areas(paths) / TYPICAL_AREA),
        row_contrast, by_ray[:, 2], by_ray[:, 8], by_ray[:, 16],
        inside[:, 3].mean(axis=1) - level, inside[:, 0].mean(axis=1) - level,
        inside[..., _ABOVE].mean(axis=(1, 2)) - level, inside[..., _BELOW].mean(axis=(1, 2)) - level,
        *(bands[:, band, sector].mean(axis=1) - level for band in (4, 6) for sector in _SECTORS),
        *(texture[:, part].mean(axis=(1, 2)) for texture in (fine_texture, layers) for part in (slice(3), slice(5, 7))),
    ]  # fmt: skip


def _compute_boundary_features(image: np.ndarray, edges: np.ndarray, paths: np.ndarray) -> list[np.ndarray]:
    tangents = np.roll(paths, -1, axis=1) - np.roll(paths, 1, axis=1)
    normals = -1j * tangents / (np.abs(tangents) + 1e-3)
    features = [
        sample_image(edges, paths).mean(axis=1),
        sample_image(edges, scale_paths(paths, BANDS[:3])).mean(axis=(1, 2)),
    ]
    for scale in (1.0, 2.5):
        tone = compress_tone(blur_image(image, scale))
        gradient_x, gradient_y = (
            sample_image(cv2.Sobel(tone, cv2.CV_32F, *order), paths) for order in ((1, 0), (0, 1))
        )
        outward = gradient_x * normals.real + gradient_y * normals.imag
        alignment = outward / (np.hypot(gradient_x, gradient_y) + 0.02)
        features += [outward.mean(axis=1), np.sort(outward, axis=1)[:, 6]]
        features += [alignment[:, sector].mean(axis=1) for sector in _SECTORS]
    return features


def _compute_context_features(image: np.ndarray, paths: np.ndarray) -> list[np.ndarray]:
    """The tissue above and below, and how slanted, layered or bright it is in and around the candidate."""
    tone = compress_tone(blur_image(image, 1.5))
    above = np.cumsum(tone, axis=0) / np.arange(1, len(tone) + 1, dtype=np.float32)[:, None]
    energy = np.cumsum(image**2, axis=0)
    gradient_x, gradient_y = (cv2.Sobel(tone, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    total = blur_image(gradient_x**2 + gradient_y**2, 3) + 0.003
    layered = blur_image(gradient_y**2 - gradient_x**2, 3) / total
    slanted = np.abs(blur_image(2 * gradient_y * gradient_x, 3)) / total
    ridges = np.maximum(blur_image(tone, 3, 0.5) - blur_image(tone, 3, 3), 0)
    rank = (np.argsort(np.argsort(tone, axis=None)).reshape(tone.shape) / tone.size).astype(np.float32)
    energy_fraction = blur_image(energy / (energy[-1] + 1e-3), 4)
    points = scale_paths(paths, BANDS)
    features = []
    for layer in (above, energy_fraction, layered, slanted, np.log(total), ridges, rank):
        bands = sample_image(layer, points)
        features += [bands[:, :3].mean(axis=(1, 2)), *(bands[:, 4:6, sector].mean(axis=(1, 2)) for sector in _SECTORS)]
    return features
