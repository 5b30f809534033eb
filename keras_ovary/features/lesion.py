"""Selecting the lesion that is measured, and resampling it to square pixels."""

import math

import cv2
import numpy as np

from keras_ovary.data.sample import Sample
from keras_ovary.imaging.boxes import Box, find_bounding_box

MIN_LESION_FRACTION = 0.02
"""A component below this fraction of the largest one is a stray mark, and is not counted as a lesion."""
SQUARE_PIXEL_TOLERANCE = 0.01
MAX_UPSAMPLING = 8
"""Resampling multiplies the pixel count by at most this, whatever spacing a header states."""
_GAP_KERNEL = np.ones((3, 3), np.uint8)


def get_lesion_box(mask: np.ndarray) -> Box:
    box = find_bounding_box(mask)
    if box is None:
        raise ValueError("`mask` is empty; features need at least one lesion pixel.")
    return box


def prepare_lesion(
    grey: np.ndarray, mask: np.ndarray, spacing_mm: tuple[float, float] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce a frame to its largest lesion, on square pixels. One lesion on square pixels is returned unchanged.

    `grey` is (rows, columns) uint8 and `mask` is bool. Only the ratio of `spacing_mm`, between rows and between
    columns, is used; `get_relative_spacing` gives it for a sample. Non-square pixels change the shape of the result.
    """
    mask = select_largest_lesion(mask)[0]
    if spacing_mm is None or math.isclose(*spacing_mm, rel_tol=SQUARE_PIXEL_TOLERANCE):
        return grey, mask
    scales = np.divide(spacing_mm, min(spacing_mm))
    scales /= math.sqrt(max(scales.max() / MAX_UPSAMPLING, 1))
    rows, columns = np.maximum(np.rint(scales * grey.shape), 1).astype(int).tolist()
    coverage = cv2.resize(mask.astype(np.float32), (columns, rows), interpolation=cv2.INTER_CUBIC)
    resampled_grey = cv2.resize(np.ascontiguousarray(grey), (columns, rows), interpolation=cv2.INTER_CUBIC)
    return resampled_grey, coverage > min(0.5, coverage.max() / 2)


def get_relative_spacing(sample: Sample) -> tuple[float, float]:
    """The spacing between rows and between columns, in any unit: a file may state only the ratio of the two."""
    return sample.spacing_mm or (sample.layout.get("pixel_aspect_ratio", 1.0), 1.0)


def select_largest_lesion(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """The largest lesion of a (rows, columns) bool mask, and the number of lesions.

    Components at most two pixels apart, as an erased caliper line leaves them, are joined into one lesion.
    """
    if (box := find_bounding_box(mask)) is None:
        return mask, 0
    cropped = np.pad(np.asarray(mask[box.slices], bool), 2).view(np.uint8)
    if cv2.connectedComponents(cropped)[0] == 2:
        return mask, 1
    labels = cv2.connectedComponents(cv2.morphologyEx(cropped, cv2.MORPH_CLOSE, _GAP_KERNEL))[1]
    joined, lesion_count = _select_largest_label(labels)
    unjoined = cropped & joined
    lesion = np.zeros(mask.shape, bool)
    lesion[box.slices] = (unjoined if cv2.connectedComponents(unjoined)[0] == 2 else joined)[2:-2, 2:-2]
    return lesion, lesion_count


def select_largest_lesions(mask: np.ndarray, is_volume: bool) -> tuple[np.ndarray, int]:
    """The largest lesion of a (frames, rows, columns) bool mask, and the number of lesions.

    A lesion moves between the frames of a clip, so each frame keeps its own largest. In a volume, lesions are connected
    in 3D. A lesion that is outlined only on every nth slice stays connected.
    """
    if not is_volume or (box := find_bounding_box(mask.max(axis=0))) is None:
        frames, lesion_counts = zip(*map(select_largest_lesion, mask), strict=True)
        return np.array(frames), max(lesion_counts)
    from scipy import ndimage

    marked = np.flatnonzero(mask.any(axis=(1, 2)))
    strides = np.diff(marked, append=marked[-1] + 1)
    # Empty slices are dropped, except one of each unusually long run, which separates the lesions on its two sides.
    index = (np.union1d(marked, marked[strides > 1.5 * np.median(strides)] + 1), *box.slices)
    dilated = np.stack([cv2.dilate(frame.astype(np.uint8), _GAP_KERNEL) for frame in mask[index]])
    lesion = np.zeros(mask.shape, bool)
    lesion[index], lesion_count = _select_largest_label(ndimage.label(dilated)[0] * mask[index])
    return lesion, lesion_count


def _select_largest_label(labels: np.ndarray) -> tuple[np.ndarray, int]:
    sizes = np.bincount(labels[labels > 0])
    return labels == sizes.argmax(), int((sizes >= MIN_LESION_FRACTION * sizes.max()).sum())
