"""Separating the scan from the scanner's interface: border, banners, text and colour bars.

Tissue is a broad area of speckle. A border is black, a banner is flat, and text and bars are thin.
"""

import cv2
import numpy as np

from keras_ovary.imaging.boxes import Box, find_bounding_box
from keras_ovary.imaging.pixels import resize_image, to_grey, to_uint8

WORKING_SIZE = 512
# Grey levels above the screen's black.
MIN_ECHO_LEVEL = 5
DIM_ECHO_LEVEL = 20
ANNOTATION_LEVEL = 45
# Contrast of a text stroke against its background: on black, and on anything else.
MIN_STROKE_CONTRAST_ON_BLACK = 35
MIN_STROKE_CONTRAST = 100
# A fraction of the scan's box.
MAX_MISSED_TISSUE_FRACTION = 0.1


def find_scan_area(frame: np.ndarray) -> Box:
    """The box around the scanned tissue; the whole frame where there is nothing to crop, or no tissue."""
    grey = _downscale_grey(frame)
    return _rescale_box(_segment_frame(grey)[0], grey.shape, frame.shape)


def hide_surroundings(frame: np.ndarray) -> np.ndarray:
    """A copy of the same size, black outside the scan area and over any annotations in the corners beside a sector.

    Text over the tissue is left to `burnt_in_text.remove_text`.
    """
    grey = _downscale_grey(frame)
    box, sector, bright = _segment_frame(grey)
    # Sharp, bright speckle is misclassified as text. If much was excluded, keep all large bright regions.
    speckle = _find_tissue(bright)
    if np.count_nonzero(speckle > sector) > MAX_MISSED_TISSUE_FRACTION * box.width * box.height:
        sector = _compute_hull(speckle | sector)
    # Faint tissue beyond the hull is kept. Blue text is dim in grey, but not in its own channel.
    brightest = np.maximum.reduce(cv2.split(resize_image(to_uint8(frame), *grey.shape)))
    contrast = cv2.morphologyEx(brightest, cv2.MORPH_TOPHAT, _make_kernel(9))
    annotations = (contrast > MIN_STROKE_CONTRAST_ON_BLACK) & (sector == 0)
    hidden = cv2.dilate(annotations.view(np.uint8), _make_kernel(9)) & (sector == 0)
    window = _rescale_box(box, grey.shape, frame.shape).slices
    result = np.zeros_like(frame)
    result[window] = frame[window]
    result[resize_image(hidden, frame.shape[0], frame.shape[1], nearest=True) > 0] = 0
    return result


def _downscale_grey(frame: np.ndarray) -> np.ndarray:
    grey = to_grey(frame)
    scale = WORKING_SIZE / max(grey.shape)
    if scale >= 1:
        return grey
    size = [max(round(size * scale), 1) for size in grey.shape[::-1]]
    return np.asarray(cv2.resize(grey, size, interpolation=cv2.INTER_LINEAR))


def _segment_frame(grey: np.ndarray) -> tuple[Box, np.ndarray, np.ndarray]:
    """The scan's box, the hull of its tissue, and the mask of bright, textured pixels, text included."""
    echo = grey - np.minimum(grey, _estimate_black_level(grey))
    flat = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((1, 13), np.uint8)) == 0
    flat = cv2.dilate(cv2.erode(flat.view(np.uint8), np.ones((2, 1), np.uint8)), np.ones((3, 13), np.uint8))
    textured = ((echo > MIN_ECHO_LEVEL) & (flat == 0)).view(np.uint8)
    first, last = _measure_banner_height(echo), len(echo) - _measure_banner_height(echo[::-1])
    textured[:first] = textured[last:] = 0
    tissue, bright = _find_tissue(textured & ~_detect_strokes(echo)), textured & (echo > DIM_ECHO_LEVEL)
    box = find_bounding_box(tissue)
    if box is None or box.width * box.height < 0.04 * grey.size:
        return Box(0, 0, *grey.shape[::-1]), np.ones_like(grey), bright
    rows, columns = box.slices
    top, bottom = _extend_span(echo[:, columns], textured[:, columns], rows, shadowed=True)
    left, right = _extend_span(echo[rows].T, textured[rows].T, columns, shadowed=False)
    top, bottom = max(top, first), min(bottom, last)
    return Box(left, top, right - left, bottom - top), _compute_hull(tissue), bright


def _compute_hull(tissue: np.ndarray) -> np.ndarray:
    """Convex, so that it includes cysts and shadows."""
    contours = cv2.findContours(tissue, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return np.asarray(cv2.fillConvexPoly(np.zeros_like(tissue), cv2.convexHull(np.concatenate(contours)), 1))


def _estimate_black_level(grey: np.ndarray) -> int:
    """The darkest common grey level: video capture, for one, puts black at 16."""
    counts = np.bincount(grey[::3, ::3].ravel())
    return int(np.argmax(counts[:33] > 0.05 * counts.sum()))


def _measure_banner_height(echo: np.ndarray) -> int:
    """The rows taken by a filled banner at the top: each is largely of one level."""
    rows = echo[: len(echo) // 4 + 1, ::2].astype(np.int16)
    middle = rows.shape[1] // 2
    levels = np.partition(rows, middle, axis=1)[:, middle]
    uniformity = (np.abs(rows - levels[:, None]) <= 4).mean(axis=1)
    # JPEG ringing affects the rows next to text, so uniformity is averaged over 15 rows.
    is_uniform = np.minimum.accumulate(cv2.blur(uniformity[:, None], (1, 15))[:, 0]) > 0.25
    # A shadow is as dim as some banners and nearly as even, but not exactly so.
    filled = (levels > DIM_ECHO_LEVEL) | ((levels > MIN_ECHO_LEVEL) & ((rows == levels[:, None]).mean(axis=1) > 0.7))
    banner_rows = np.flatnonzero(is_uniform & filled & (uniformity > 0.7))
    if len(banner_rows) < 6:
        return 0
    # The banner's last line of text may lie below its last clear row.
    depth = int(banner_rows[-1]) + 1
    differences = np.abs(echo[depth:, ::2].astype(np.int16) - levels[depth - 1])
    text_row_count = int(np.cumprod((differences[: len(rows) - depth] <= 4).mean(axis=1) > 0.4).sum())
    # Deep tissue can be as even as a banner, but does not end in a step.
    return depth + text_row_count if differences[text_row_count : text_row_count + 8].mean(axis=1).max() > 12 else 0


def _detect_strokes(echo: np.ndarray) -> np.ndarray:
    """A dilated mask of thin vertical strokes, which letters have and the layers of tissue do not."""
    background = cv2.morphologyEx(echo, cv2.MORPH_OPEN, np.ones((1, 5), np.uint8))
    contrast = echo - background
    strokes = (contrast > MIN_STROKE_CONTRAST) | (
        (contrast > MIN_STROKE_CONTRAST_ON_BLACK) & (background < 2 * MIN_ECHO_LEVEL)
    )
    return np.asarray(cv2.dilate(strokes.view(np.uint8), _make_kernel(5)))


def _find_tissue(textured: np.ndarray) -> np.ndarray:
    """The large connected regions of `textured` pixels."""
    size = max(textured.shape)
    dense = cv2.blur(textured * np.uint8(255), (5, 5)) > 215
    opened = cv2.morphologyEx(dense.view(np.uint8), cv2.MORPH_OPEN, _make_kernel(max(size // 32, 7) | 1))
    contours = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    areas = [cv2.contourArea(contour) for contour in contours]
    large = [contour for contour, area in zip(contours, areas, strict=True) if area >= 0.025 * max(areas)]
    tissue = cv2.drawContours(np.zeros_like(textured), large, -1, 1, cv2.FILLED)
    # Reconstruct the edge and the corners of a sector, which smoothing and opening eroded.
    for _ in range(size // 64 + 2):
        tissue |= cv2.dilate(tissue, _make_kernel(3)) & textured
    return np.asarray(tissue)


def _extend_span(echo: np.ndarray, textured: np.ndarray, span: slice, shadowed: bool) -> tuple[int, int]:
    """A span of rows, lengthened at both ends over rows that belong to the scan."""
    size = len(echo)
    return size - _find_span_end(echo[::-1], textured[::-1], size - span.start, False), _find_span_end(
        echo, textured, span.stop, shadowed
    )


def _find_span_end(echo: np.ndarray, textured: np.ndarray, end: int, shadowed: bool) -> int:
    while end < len(echo) and textured[end].mean() > 0.8:
        end += 1
    if (echo[max(end - 4, 0) : end] > DIM_ECHO_LEVEL).mean() >= 0.02:
        return end
    # A border starts abruptly, but this tissue fades out. It extends to the next annotation or to pure black,
    # and a shadow extends through pure black too.
    stops = echo[end:].max(axis=1, initial=0) > ANNOTATION_LEVEL
    if not shadowed:
        stops |= (echo[end:] > 0).mean(axis=1) < 0.05
    return end + max(int(stops.argmax()) - 2, 0) if stops.any() else len(echo)


def _rescale_box(box: Box, shape: tuple[int, ...], full_shape: tuple[int, ...]) -> Box:
    scale = np.array(full_shape[1::-1] * 2) / (shape[1::-1] * 2)
    left, top, right, bottom = np.rint(scale * (box.x, box.y, box.x + box.width, box.y + box.height)).astype(int)
    return Box(int(left), int(top), int(right - left), int(bottom - top))


def _make_kernel(size: int) -> np.ndarray:
    return np.ones((size, size), np.uint8)
