"""Splitting a mass into a darker and a brighter part, and grading those against the tissue around it."""

import cv2
import numpy as np

from keras_ovary.errors import Refusal
from keras_ovary.imaging.boxes import Box, find_bounding_box
from keras_ovary.imaging.fuzzy import compute_fuzzy_memberships

# Relative to each other, as the features' names have it. `grade_echogenicity` gives the clinical terms.
HYPOECHOIC, HYPERECHOIC = 1, 2
ECHOGENICITY_GRADES = ("markedly hypoechoic", "hypoechoic", "isoechoic", "hyperechoic")
# A region's mean grey level over that of the surrounding tissue, where one grade ends and the next begins.
GRADE_BOUNDARIES = (0.4, 0.8, 1.2)
MAX_BACKGROUND_LEVEL = 5
MIN_RING_WIDTH = 5
MAX_WINDOW = 255
# Speckle is averaged over cells of this size. IOTA counts a projection into a cyst from 3 mm.
SOLID_CELL_MM, MIN_SOLID_MM, MAX_WALL_MM = 0.6, 3.0, 3.0


def split_components(grey: np.ndarray, mask: np.ndarray, window: int = 9) -> np.ndarray:
    """(rows, columns) uint8: 0 outside the mask, 1 hypoechoic, 2 hyperechoic.

    Two fuzzy clusters of grey level, local entropy and local standard deviation; the darker one is hypoechoic.
    A mass of one grey level is all hypoechoic.
    """
    if window % 2 == 0 or not 3 <= window <= MAX_WINDOW:
        raise Refusal(f"`window` must be an odd number of pixels from 3 to {MAX_WINDOW}; got {window}. Try 9.")
    mask = np.asarray(mask, bool)
    labels = np.zeros(mask.shape, np.uint8)
    if mask.any():
        labels[mask] = np.where(
            compute_fuzzy_memberships(compute_echo_channels(grey, mask, window)) > 0.5, HYPERECHOIC, HYPOECHOIC
        )
    return labels


def grade_echogenicity(grey: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """(rows, columns) uint8: 0 outside the mass, else 1 plus an index of `ECHOGENICITY_GRADES`.

    Each connected region of `parts` is compared with the tissue around the mass. All is 0 if there is none.
    """
    grades = np.zeros(parts.shape, np.uint8)
    if (tissue_level := _measure_tissue_level(grey, parts > 0)) is None:
        return grades
    for part in parts == HYPOECHOIC, parts == HYPERECHOIC:
        regions = cv2.connectedComponents(part.view(np.uint8))[1][part]
        means = np.bincount(regions, grey[part]) / np.bincount(regions).clip(1)
        grades[part] = 1 + np.digitize(means / tissue_level, GRADE_BOUNDARIES)[regions]
    return grades


def find_solid_tissue(grey: np.ndarray, mask: np.ndarray, spacing_mm: tuple[float, float]) -> np.ndarray | None:
    """The pixels of a non-empty bool `mask` that are not markedly hypoechoic, without thin walls and septa.

    None if there is no tissue around the mass to compare with.
    """
    box, tissue_level = find_bounding_box(mask), _measure_tissue_level(grey, mask)
    if box is None or tissue_level is None:
        return None
    cell_mm, lesion = max(SOLID_CELL_MM, *spacing_mm), mask[box.slices]
    shape = np.rint(np.multiply(lesion.shape, spacing_mm) / cell_mm).clip(1).astype(int)
    excess = (grey[box.slices] - GRADE_BOUNDARIES[0] * tissue_level) * lesion
    size = shape[::-1].tolist()
    is_bright = cv2.resize(excess, size, interpolation=cv2.INTER_AREA) > 0
    depth = _measure_depth(cv2.resize(lesion.view(np.uint8), size, interpolation=cv2.INTER_AREA) > 0)
    # An outline includes the wall, so a solid region must be thick enough within the wall's inner side.
    radius = MIN_SOLID_MM / 2 / cell_mm
    wall_width = min(MAX_WALL_MM / cell_mm, depth.max() / 4)
    centres = _measure_depth(is_bright & (depth > wall_width)) > radius
    is_solid = is_bright & (cv2.distanceTransform((~centres).view(np.uint8), cv2.DIST_L2, 5) <= radius + wall_width)
    solid = np.zeros_like(mask)
    solid[box.slices] = lesion & (cv2.resize(is_solid.view(np.uint8), lesion.shape[::-1]) > 0)
    return solid


def _measure_depth(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]


def _measure_tissue_level(grey: np.ndarray, mask: np.ndarray) -> float | None:
    """The mean of a ring around the mass, half as wide as its radius. The black background is not tissue."""
    distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    ring_width = max(MIN_RING_WIDTH, np.sqrt(np.count_nonzero(mask) / np.pi) / 2)
    tissue = grey[~mask & (distances <= ring_width) & (grey > MAX_BACKGROUND_LEVEL)]
    return float(tissue.mean()) if tissue.size else None


def compute_echo_channels(grey: np.ndarray, mask: np.ndarray, window: int) -> np.ndarray:
    """(3, pixels of the mask): grey level, local entropy and local standard deviation, each scaled to 0 to 1."""
    box = find_bounding_box(mask)
    if box is None or grey.dtype != np.uint8 or grey.shape != mask.shape:
        raise ValueError(f"`grey` must be uint8 and match a non-empty `mask`; got {grey.dtype} {grey.shape}.")
    radius = window // 2
    padded_box = Box(box.x - radius, box.y - radius, box.width + 2 * radius, box.height + 2 * radius).clip_to(
        *mask.shape
    )
    grey, mask = grey[padded_box.slices], mask[padded_box.slices]
    maps = grey, compute_local_entropy(grey, window), compute_local_deviation(grey, window)
    channels = np.array([values[mask] for values in maps], np.float32)
    channels -= channels.min(axis=1, keepdims=True)
    # The floor keeps rounding noise in a constant channel from being stretched.
    return np.asarray(channels / channels.max(axis=1, keepdims=True).clip(1e-2))


def compute_local_entropy(grey: np.ndarray, window: int) -> np.ndarray:
    """The entropy in bits of the uint8 values in a square around each pixel, with mirrored edges."""
    size = window * window
    probabilities = np.arange(1, size + 1) / size
    terms = np.r_[0, -probabilities * np.log2(probabilities), np.zeros(max(255 - size, 0))].astype(np.float32)
    padded = np.pad(grey, window // 2, mode="symmetric")
    inner = (slice(window // 2, -(window // 2)),) * 2
    entropy = np.zeros(padded.shape, np.float32)
    depth = cv2.CV_8U if size < 256 else cv2.CV_32S
    for level in np.flatnonzero(np.bincount(grey.ravel())).tolist():
        counts = cv2.boxFilter((padded == level).view(np.uint8), depth, (window, window), normalize=False)
        entropy += cv2.LUT(counts, terms) if size < 256 else terms[counts]
    return entropy[inner]


def compute_local_deviation(grey: np.ndarray, window: int) -> np.ndarray:
    """The sample standard deviation in a square around each pixel, with mirrored edges."""
    size, values = window * window, grey.astype(np.float64)
    sums, squares = (
        cv2.boxFilter(power, -1, (window, window), normalize=False, borderType=cv2.BORDER_REFLECT)
        for power in (values, values * values)
    )
    return np.asarray(np.sqrt((size * squares - sums * sums) / (size * (size - 1))))
