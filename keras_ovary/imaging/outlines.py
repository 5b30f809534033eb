"""Construction and post-processing of binary masks."""

import cv2
import numpy as np

from keras_ovary.imaging.boxes import Box


def inscribed_ellipse(box: Box, rows: int, columns: int) -> np.ndarray:
    """(rows, columns) bool: the pixels whose centres lie in the ellipse that touches the box's sides."""
    if box.width <= 0 or box.height <= 0:
        return np.zeros((rows, columns), bool)
    y = (2 * (np.arange(rows) - box.y) + 1) / box.height - 1
    x = (2 * (np.arange(columns) - box.x) + 1) / box.width - 1
    return y[:, None] ** 2 + x**2 <= 1


def finish_outline(probability: np.ndarray, window: int = 15) -> np.ndarray:
    """(rows, columns) bool: threshold at 0.5, fill holes, smooth with a Gaussian window, and threshold again.

    The window spans two standard deviations on each side, as in MATLAB's imgaussfilt.
    """
    if window < 1 or window % 2 == 0:
        raise ValueError(f"`window` must be an odd number of pixels; got {window}.")
    mask = (probability > 0.5).astype(np.uint8)
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    filled = cv2.drawContours(mask, contours, -1, 1, cv2.FILLED).astype(np.float32)
    smooth = cv2.GaussianBlur(filled, (window, window), (window - 1) / 4, borderType=cv2.BORDER_REPLICATE)
    return np.asarray(smooth > 0.5)


def largest_component(stack: np.ndarray) -> np.ndarray:
    """The largest connected component of a 2D or 3D mask, as bool.

    Pixels join by edge or corner within a slice, and between slices where they lie over one another.
    """
    planes = np.ascontiguousarray(stack, bool).reshape(-1, *stack.shape[-2:])
    labels = np.zeros(planes.shape, np.int32)
    component_count = 0
    for index in np.flatnonzero(planes.any(axis=(1, 2))):
        count, plane_labels = cv2.connectedComponents(planes[index].view(np.uint8))
        labels[index] = (plane_labels + component_count) * planes[index]
        component_count += count - 1
    if component_count <= 1:
        return planes.reshape(stack.shape).copy()
    overlapping = planes[:-1] & planes[1:]
    groups = _merge_labels(component_count + 1, labels[:-1][overlapping], labels[1:][overlapping])
    largest = np.bincount(groups[labels[planes]]).argmax()
    return np.asarray((groups == largest)[labels].reshape(stack.shape))


def _merge_labels(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` labels, the lowest label connected to it. SciPy has this, but is slow to import."""
    groups = np.arange(count)
    while (is_unmerged := groups[first] != groups[second]).any():
        first, second = first[is_unmerged], second[is_unmerged]
        ends = np.sort([groups[first], groups[second]], axis=0)
        np.minimum.at(groups, ends[1], ends[0])
        while (groups != groups[groups]).any():
            groups = groups[groups]
    return groups
