"""Finding and removing text that is burnt into a frame.

The whole bounding box of each line is replaced. Inpainting the strokes alone would leave their shapes readable.
"""

import cv2
import numpy as np

from keras_ovary.imaging.boxes import Box, find_bounding_box
from keras_ovary.imaging.pixels import resize_image, to_rgb, to_uint8
from keras_ovary.imaging.text_detector import OUTPUT_STRIDE, compute_text_logits

# Larger frames are downscaled for detection, which bounds time and memory.
MAX_DETECTION_SIZE = 1600
# Hysteresis: a region above LOW_LOGIT is text if at least MIN_SEED_CELLS of its cells exceed a seed logit.
# That logit is interpolated from the region's thickness in cells: small text scores low, but a thick region with a
# low score is anatomy, such as the ventricles in MRI.
LOW_LOGIT = 0.0
SEED_THICKNESSES = (3, 8)
SEED_LOGITS = (1.5, 3.5)
MIN_SEED_CELLS = 4
# Anatomy is grey, so a cell whose channels differ by more than this needs only the lower seed logit.
MAX_ANATOMY_CHROMA = 100
# A line continues through cells whose mean across the line exceeds this, which takes in low-contrast letters.
EXTENSION_LOGIT = -2.0
# Pixels added round a line, for anti-aliasing and JPEG ringing.
MARGIN = 3
# A region that fills less of its bounding box, such as two crossing lines, keeps its own shape.
MIN_BOX_FILL = 0.6
# Pixels round the mask from which the fill is interpolated.
CONTEXT = 16


def remove_text(frame: np.ndarray) -> np.ndarray:
    """A uint8 copy of a (rows, columns, 1 or 3) frame, with each text line replaced by a smooth fill."""
    return fill_masked(to_uint8(frame), find_text_mask(frame))


def find_text_mask(frame: np.ndarray) -> np.ndarray:
    """(rows, columns) bool: the padded bounding boxes of horizontal and vertical text lines."""
    rows, columns = frame.shape[:2]
    scale = min(MAX_DETECTION_SIZE / max(rows, columns), 1)
    rgb = to_rgb(resize_image(to_uint8(frame), max(round(rows * scale), 1), max(round(columns * scale), 1)))
    is_coloured = np.ptp(rgb[::OUTPUT_STRIDE, ::OUTPUT_STRIDE], axis=2) > MAX_ANATOMY_CHROMA
    cells = _select_text_cells(compute_text_logits(rgb), is_coloured)
    mask = cells.repeat(OUTPUT_STRIDE, axis=0).repeat(OUTPUT_STRIDE, axis=1)[: rgb.shape[0], : rgb.shape[1]]
    mask = cv2.dilate(mask, np.ones((2 * MARGIN + 1,) * 2, np.uint8))
    return resize_image(mask, rows, columns, nearest=True) > 0


def fill_masked(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A copy of a uint8 image in which `mask` is interpolated from the other pixels. No masked value is read."""
    filled = image.copy()
    if box := find_bounding_box(mask):
        padded_box = Box(box.x - CONTEXT, box.y - CONTEXT, box.width + 2 * CONTEXT, box.height + 2 * CONTEXT)
        window = padded_box.clip_to(*mask.shape).slices
        region, holes = np.atleast_3d(filled)[window], mask[window]
        weights = (~holes).astype(np.float32)[..., None]
        region[holes] = np.rint(_interpolate_pyramid(region * weights, weights)[holes])
    return filled


def _select_text_cells(logits: np.ndarray, is_coloured: np.ndarray) -> np.ndarray:
    count, labels, stats, _ = cv2.connectedComponentsWithStats((logits > LOW_LOGIT).view(np.uint8))
    thicknesses = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].min(axis=1)
    is_seed = logits > np.where(
        is_coloured, SEED_LOGITS[0], np.interp(thicknesses, SEED_THICKNESSES, SEED_LOGITS)[labels]
    )
    is_text = np.bincount(labels[is_seed], minlength=count) >= MIN_SEED_CELLS
    cells = is_text[labels].view(np.uint8)
    for x, y, width, height, area in stats[is_text]:
        if area < MIN_BOX_FILL * width * height:
            continue
        rows, columns = slice(y, y + height), slice(x, x + width)
        if width >= height:
            columns = _extend_line(logits[rows].mean(axis=0), columns, max_gap=height)
        else:
            rows = _extend_line(logits[:, columns].mean(axis=1), rows, max_gap=width)
        cells[rows, columns] = 1
    return np.asarray(cells)


def _extend_line(profile: np.ndarray, span: slice, max_gap: int) -> slice:
    """Grow `span` over the cells of `profile` above EXTENSION_LOGIT, across gaps of up to `max_gap` cells."""
    is_active = profile > EXTENSION_LOGIT
    is_active[span] = True
    indices = np.flatnonzero(is_active)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > max_gap + 1) + 1)
    return next(slice(run[0], run[-1] + 1) for run in runs if run[-1] >= span.start)


def _interpolate_pyramid(weighted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pull-push interpolation (Gortler et al. 1996) of values that are premultiplied by `weights`, 0 to 1."""
    rows, columns = weights.shape[:2]
    if rows == columns == 1:
        return np.asarray(weighted / np.maximum(weights, 1e-12))
    coarse_weighted, coarse_weights = (np.atleast_3d(cv2.pyrDown(array)) for array in (weighted, weights))
    # Cells that are at least half known count as known, so that the fill follows the nearest pixels.
    gain = 1 / np.maximum(coarse_weights, 0.5)
    coarse = _interpolate_pyramid(coarse_weighted * gain, coarse_weights * gain)
    return np.asarray(weighted + (1 - weights) * np.atleast_3d(cv2.pyrUp(coarse, dstsize=(columns, rows))))
