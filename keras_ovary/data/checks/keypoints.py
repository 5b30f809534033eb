"""Keypoints of a scan's tissue: positions with 64-bit descriptors that survive re-encoding, resizing and cropping.

Models store these keypoints, so a change to their definition needs a new version of the training record.
"""

import cv2
import numpy as np

KEYPOINT = np.dtype([("x", "u1"), ("y", "u1"), ("descriptor", "<u8")])
"""A descriptor holds the signs of a band-pass image's mixed derivative at 8 x 8 points; 0 marks an unused entry."""
BLOB_COUNT, GRID_SIZE = 128, 4
IMAGE_SIZE = 256
BASE_SIGMA, LAYERS_PER_OCTAVE, OCTAVE_COUNT = 1.3, 3, 3
SAMPLE_SPACING = 1.8
"""Between a descriptor's points, in units of its blob's sigma."""
MIN_BLOB_TISSUE, MIN_GRID_TISSUE = 0.85, 0.5
"""The fraction of a descriptor's square that must be tissue."""

_ROW_OFFSETS, _COLUMN_OFFSETS = np.indices((9, 9)).reshape(2, 81) - 4


def detect_blobs(grey: np.ndarray) -> np.ndarray:
    """(BLOB_COUNT,) keypoints at difference-of-Gaussian extrema (Lowe 2004), most prominent first.

    Positions are pixels of the tissue's bounding box, resized to IMAGE_SIZE on its longer side.
    """
    image = _resize_longer_side(_crop_to_tissue(grey))
    tissue = cv2.integral(_segment_tissue(image))
    level, octaves = cv2.GaussianBlur(image.astype(np.float32), (0, 0), BASE_SIGMA), []
    for octave in range(OCTAVE_COUNT):
        levels = np.empty((LAYERS_PER_OCTAVE + 3, *level.shape), np.float32)
        levels[0] = level
        for layer in range(LAYERS_PER_OCTAVE + 2):
            sigma = BASE_SIGMA * 2 ** (layer / LAYERS_PER_OCTAVE) * np.sqrt(2 ** (2 / LAYERS_PER_OCTAVE) - 1)
            cv2.GaussianBlur(levels[layer], (0, 0), sigma, dst=levels[layer + 1])
        octaves += _describe_extrema(np.diff(levels, axis=0), 2**octave, tissue)
        level = levels[LAYERS_PER_OCTAVE, ::2, ::2]
    keypoints, prominence = (np.concatenate(parts) for parts in zip(*octaves, strict=True))
    selected = keypoints[np.argsort(-prominence, kind="stable")[:BLOB_COUNT]]
    return np.concatenate([selected, np.zeros(BLOB_COUNT - len(selected), KEYPOINT)])


def sample_grid(grey: np.ndarray) -> np.ndarray:
    """(GRID_SIZE ** 2,) keypoints at fixed fractions of the frame, which survive a change of its aspect ratio."""
    size, sigma, spacing, stride = IMAGE_SIZE // 2, 1.5, 3.5, 16
    image = _resize(grey, size, size)
    band = cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma)
    band -= cv2.GaussianBlur(band, (0, 0), sigma)
    centres = (size - 1) / 2 + stride * (np.arange(GRID_SIZE) - (GRID_SIZE - 1) / 2)
    x, y = (axis.ravel() for axis in np.meshgrid(centres, centres))
    spacings = np.full(len(x), spacing)
    keypoints = _build_keypoints(2 * x, 2 * y, _compute_descriptors(band, x, y, spacings))
    keypoints[_measure_tissue(cv2.integral(_segment_tissue(image)), x, y, spacings) < MIN_GRID_TISSUE] = 0
    return keypoints


def orient_keypoints(keypoints: np.ndarray, orientation: int) -> np.ndarray:
    """The keypoints of the image after one of its 8 flips and quarter turns; 0 is the identity."""
    x, y = keypoints["x"], keypoints["y"]
    rows = np.ascontiguousarray(keypoints["descriptor"])[..., None].view(np.uint8)
    bits = np.unpackbits(rows, axis=-1).reshape(*keypoints.shape, 8, 8)
    if orientation & 1:
        x, bits = 255 - x, 1 - bits[..., ::-1]
    if orientation & 2:
        y, bits = 255 - y, 1 - bits[..., ::-1, :]
    if orientation & 4:
        x, y, bits = y, x, bits.swapaxes(-1, -2)
    descriptors = np.packbits(bits).view("<u8").reshape(keypoints.shape)
    return _build_keypoints(x, y, descriptors * (keypoints["descriptor"] != 0))


def _resize(grey: np.ndarray, width: int, height: int) -> np.ndarray:
    method = cv2.INTER_AREA if width <= grey.shape[1] and height <= grey.shape[0] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(grey, (width, height), interpolation=method))


def _resize_longer_side(grey: np.ndarray) -> np.ndarray:
    height, width = (max(round(size * IMAGE_SIZE / max(grey.shape)), 1) for size in grey.shape)
    return _resize(grey, width, height)


def _segment_tissue(image: np.ndarray) -> np.ndarray:
    """1 on broad textured areas. Text, scales and borders, which a scanner's images share, lie on flat background."""
    kernel = np.ones((3, 3), np.uint8)
    minimum = cv2.erode(image, kernel)
    is_textured = (cv2.dilate(image, kernel) > minimum) & (minimum > int(image.min()) + 2)
    is_textured = cv2.medianBlur(is_textured.view(np.uint8), 3)
    return np.asarray(cv2.morphologyEx(is_textured, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8)))


def _crop_to_tissue(grey: np.ndarray) -> np.ndarray:
    tissue = _segment_tissue(_resize_longer_side(grey))
    x, y, width, height = (round(value * max(grey.shape) / IMAGE_SIZE) for value in cv2.boundingRect(tissue))
    cropped = grey[y : y + height, x : x + width]
    return cropped if cropped.size else grey


def _measure_tissue(integral: np.ndarray, x: np.ndarray, y: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The fraction of each descriptor's square that lies on the tissue mask, which is passed as an integral image."""
    radius = 4 * spacing
    left, right = np.rint([x - radius, x + radius + 1]).clip(0, integral.shape[1] - 1).astype(int)
    top, bottom = np.rint([y - radius, y + radius + 1]).clip(0, integral.shape[0] - 1).astype(int)
    area = integral[bottom, right] - integral[bottom, left] - integral[top, right] + integral[top, left]
    return np.asarray(area / (2 * radius + 1) ** 2)


def _describe_extrema(bands: np.ndarray, stride: int, tissue: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Keypoints and their prominence, for each inner layer of one octave's (layers, rows, columns) band-pass images."""
    magnitudes, layers = np.abs(bands), []
    maxima = [cv2.dilate(magnitude, np.ones((3, 3), np.uint8)) for magnitude in magnitudes]
    for layer in range(1, LAYERS_PER_OCTAVE + 1):
        is_extremum = (magnitudes[layer] == maxima[layer]) & (
            magnitudes[layer] > np.maximum(maxima[layer - 1], maxima[layer + 1])
        )
        is_extremum[[0, -1]] = is_extremum[:, [0, -1]] = False
        indices = np.flatnonzero(is_extremum) + layer * is_extremum.size
        peak = magnitudes.take(indices)
        # The vertex of a parabola along each axis refines the layer, row and column.
        steps = np.array([[is_extremum.size], [is_extremum.shape[1]], [1]])
        before, after = magnitudes.take(indices - steps), magnitudes.take(indices + steps)
        shifts = (after - before) / (2 * (2 * peak - before - after) + 1e-6)
        exact_layer, y, x = np.unravel_index(indices, bands.shape) + shifts
        spacing = SAMPLE_SPACING * BASE_SIGMA * 2 ** (exact_layer / LAYERS_PER_OCTAVE)
        is_kept = _measure_tissue(tissue, stride * x, stride * y, stride * spacing) >= MIN_BLOB_TISSUE
        x, y, spacing = x[is_kept], y[is_kept], spacing[is_kept]
        keypoints = _build_keypoints(stride * x, stride * y, _compute_descriptors(bands[layer], x, y, spacing))
        # Prominence grows with size, so a crop selects the blobs that its original selected.
        layers.append((keypoints, peak[is_kept] * stride * spacing))
    return layers


def _compute_descriptors(band: np.ndarray, x: np.ndarray, y: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    if not len(x):
        return np.zeros(0, "<u8")
    columns = (x[:, None] + spacing[:, None] * _COLUMN_OFFSETS).astype(np.float32)
    rows = (y[:, None] + spacing[:, None] * _ROW_OFFSETS).astype(np.float32)
    samples = cv2.remap(band, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    # The mixed difference ignores horizontal and vertical stripes, such as the tissue layers that all scans have.
    return np.packbits(np.diff(np.diff(samples.reshape(-1, 9, 9), axis=1), axis=2) > 0).view("<u8")


def _build_keypoints(x: np.ndarray, y: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    keypoints = np.empty(descriptors.shape, KEYPOINT)
    keypoints["x"], keypoints["y"], keypoints["descriptor"] = np.rint(x), np.rint(y), descriptors
    return keypoints
