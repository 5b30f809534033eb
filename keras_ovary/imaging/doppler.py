"""Finding Doppler colour in an ultrasound frame, and inpainting it.

Flow is drawn as solid patches of pure red or blue. Calipers and text are thin and of one hue, and a tint covers the
whole scan.
"""

import cv2
import numpy as np

from keras_ovary.imaging.pixels import resize_image, to_grey, to_uint8
from keras_ovary.imaging.scan_area import find_scan_area

# Sizes in pixels hold for a frame whose longer side is at most this; larger frames are shrunk to it.
WORKING_SIZE = 512
MIN_CORE_PIXELS = 6
# Saturations, out of 255: of a patch's core, and of its fringe.
CORE_SATURATION = 165
FRINGE_SATURATION = 90


def doppler_mask(frame: np.ndarray) -> np.ndarray:
    """(rows, columns) bool: Doppler colour inside the scan area."""
    if frame.shape[-1] == 1:
        return np.zeros(frame.shape[:2], bool)
    rows, columns = frame.shape[:2]
    scale = min(WORKING_SIZE / max(rows, columns), 1)
    resized = resize_image(to_uint8(frame), max(round(rows * scale), 1), max(round(columns * scale), 1))
    return resize_image(_detect_flow(resized), rows, columns, nearest=True) > 0


def has_doppler(frame: np.ndarray) -> bool:
    """Whether the scan shows Doppler colour. A sampling box with no flow in it does not count."""
    return bool(doppler_mask(frame).any())


def inpaint_doppler(frame: np.ndarray) -> np.ndarray:
    """Fill flow from the tissue around it (Telea 2004). A frame with no flow is returned as it is."""
    flow = doppler_mask(frame)
    if not flow.any():
        return frame
    # Compression smears colour a little beyond the patch, and that must not be what fills it.
    hole = cv2.dilate(flow.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    filled = cv2.inpaint(to_uint8(frame), hole, 3, cv2.INPAINT_TELEA)
    result = frame.copy()
    result[hole > 0] = filled[hole > 0]
    return result


def _detect_flow(frame: np.ndarray) -> np.ndarray:
    hue, saturation, value = cv2.split(cv2.cvtColor(frame, cv2.COLOR_RGB2HSV))
    untinted = ~_detect_tint(hue, saturation, value)
    # Compression thickens the colour of a letter or a caliper, but its strokes remain in the brightness.
    grey = to_grey(frame)
    ridges = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, _make_kernel(3, 3))
    strokes = ridges > 15
    # Dark colour is compression noise, unless it lies on brighter tissue away from annotations, as slow flow does.
    on_tissue = (value > 25) & (value < cv2.blur(grey, (15, 15))) & (cv2.dilate(ridges, _make_kernel(7, 7)) < 50)
    coloured = ((saturation > FRINGE_SATURATION) & ((value > 45) | on_tissue) & untinted).view(np.uint8)
    red_or_blue = (hue < 20) | (hue > 95)
    core = coloured & red_or_blue & (saturation > CORE_SATURATION) & ((value > 60) | on_tissue)
    if np.count_nonzero(core) < MIN_CORE_PIXELS:
        return np.zeros_like(core)
    inside = np.zeros_like(core)
    inside[find_scan_area(frame).slices] = 1
    edges = cv2.morphologyEx(coloured, cv2.MORPH_GRADIENT, _make_kernel(3, 3))
    coloured &= inside & ~_detect_captions(coloured, hue, strokes, edges)
    core &= ~_detect_calipers(coloured, hue, value, edges)

    components = _Components(cv2.morphologyEx(coloured, cv2.MORPH_OPEN, _make_kernel(3, 3)))
    is_flow = components.mean(red_or_blue) > 0.25
    is_annotation = (components.mean(strokes) > 0.15) & components.has_uniform_hue(hue, coloured)
    if not (is_flow & ~is_annotation & (components.sum(core) >= MIN_CORE_PIXELS)).any():
        return np.zeros_like(core)
    # Once flow is confirmed, less saturated and smaller components count too, as do pixels near them.
    near = cv2.dilate(components.build_mask(is_flow), _make_kernel(17, 17)) & inside
    # The fastest flow is nearly white, in the middle of a patch.
    pale = (value > 200) & (saturation > 20) & untinted
    return np.asarray(
        cv2.morphologyEx(((coloured | pale) & near) | (coloured & core), cv2.MORPH_CLOSE, _make_kernel(7, 7))
    )


def _detect_captions(coloured: np.ndarray, hue: np.ndarray, strokes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Low, wide runs of one hue: lines of text, and the panels that they stand on."""
    runs = _Components(cv2.morphologyEx(coloured, cv2.MORPH_CLOSE, _make_kernel(1, 9)))
    has_strokes = (runs.mean(strokes) > 0.15) | ((runs.mean(edges) > 0.5) & (runs.width > 24) & (runs.height > 6))
    text = (runs.height < 24) & (runs.width > 2 * runs.height) & has_strokes
    panel = (runs.width > 4 * runs.height) & (runs.area > 0.7 * runs.width * runs.height)
    return runs.build_mask((text | panel) & runs.has_uniform_hue(hue, coloured))


def _detect_calipers(coloured: np.ndarray, hue: np.ndarray, value: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Crosses and lines of one hue. They are bright, whereas thin regions of slow flow are dark."""
    marks = _Components(coloured)
    sparse = (marks.width + marks.height > 18) & (marks.area < 0.6 * marks.width * marks.height)
    return marks.build_mask(
        sparse & (marks.mean(edges) > 0.55) & (marks.mean(value) > 90) & marks.has_uniform_hue(hue, coloured)
    )


def _detect_tint(hue: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The pixels whose colour is no more than the scan's own tint. Hue runs from 0 to 179."""
    foreground = value[::4, ::4] > 30
    hues, saturations = hue[::4, ::4][foreground], saturation[::4, ::4][foreground]
    # In a tinted scan even the palest tissue has colour, which is not so however much flow there is.
    if not foreground.any() or np.percentile(saturations, 20) < 30:
        return np.zeros(hue.shape, bool)
    is_similar_hue = np.abs((np.arange(256) - np.bincount(hues).argmax() + 90) % 180 - 90) < 15
    return np.asarray(is_similar_hue[hue] & (saturation < np.percentile(saturations, 75) + 60))


class _Components:
    """The connected components of a mask. Each attribute and statistic has one value per component."""

    def __init__(self, mask: np.ndarray) -> None:
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
        self.width, self.height, self.area = stats[1:, 2:].T
        self._shape, self._indices = mask.shape, np.flatnonzero(mask)
        self._labels = labels.take(self._indices) - 1

    def sum(self, pixels: np.ndarray) -> np.ndarray:
        return np.bincount(self._labels, pixels.take(self._indices), len(self.area))

    def mean(self, pixels: np.ndarray) -> np.ndarray:
        return np.asarray(self.sum(pixels) / self.area)

    def has_uniform_hue(self, hue: np.ndarray, coloured: np.ndarray) -> np.ndarray:
        """Whether the hues lie within about 12 degrees of their mean, unlike those of a velocity scale."""
        angles, weights = np.radians(2.0 * hue.take(self._indices)), coloured.take(self._indices)
        x, y = (np.bincount(self._labels, weights * function(angles), len(self.area)) for function in (np.cos, np.sin))
        return np.asarray(np.hypot(x, y) > np.cos(np.radians(12)) * self.sum(coloured))

    def build_mask(self, selected: np.ndarray) -> np.ndarray:
        mask = np.zeros(self._shape, np.uint8)
        mask.put(self._indices, selected[self._labels])
        return mask


def _make_kernel(rows: int, columns: int) -> np.ndarray:
    return np.ones((rows, columns), np.uint8)
