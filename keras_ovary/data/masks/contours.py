"""Masks that hold the line around the lesion and not its area."""

import math
from pathlib import Path

import cv2
import numpy as np

from keras_ovary.errors import Refusal
from keras_ovary.imaging.boxes import find_bounding_box

MAX_LINE_PIXELS = 6
MAX_LINE_FRACTION = 0.12
"""Of the enclosed radius. A ring wider than this and than `MAX_LINE_PIXELS` is a lesion with a hole."""
MIN_HOLE_AREA, MIN_HOLE_FRACTION = 30, 0.4
MIN_OPEN_CONTOUR_AREA = 400


def fill_contours(path: Path, lesion: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fill each thin closed line of (frames, rows, columns) `lesion`. Rejects a mask of open lines only.

    `labels` is the mask's pixels: a ring around another label, such as a rim around a necrotic core, stays a ring.
    """
    filled, open_flags = lesion.copy(), []
    for frame, frame_labels in zip(filled, labels, strict=True):
        if box := find_bounding_box(frame):
            frame[box.slices] = _fill_frame(frame[box.slices].astype(np.uint8), frame_labels, box.slices)
            open_flags.append(_is_open_contour(frame[box.slices].astype(np.uint8)))
    if open_flags and all(open_flags):
        raise Refusal(f"{path} holds a line that is not closed, so it encloses no lesion. Close or fill the outline.")
    return filled


def fill_holes(frame: np.ndarray) -> np.ndarray:
    contours = cv2.findContours(frame.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return np.asarray(cv2.drawContours(np.zeros(frame.shape, np.uint8), contours, -1, 1, cv2.FILLED) > 0)


def _fill_frame(binary: np.ndarray, labels: np.ndarray, slices: tuple[slice, slice]) -> np.ndarray:
    contours, hierarchy = cv2.findContours(binary, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for index in np.flatnonzero(hierarchy[0, :, 2] >= 0):
        x, y, width, height = cv2.boundingRect(contours[index])
        canvas = np.zeros((height, width), np.uint8)
        enclosed = cv2.drawContours(canvas, [contours[index]], 0, 1, cv2.FILLED, offset=(-x, -y)).view(bool)
        window = binary[y : y + height, x : x + width]
        hole = enclosed & (window == 0)
        area, hole_area = np.count_nonzero(enclosed), np.count_nonzero(hole)
        line_width = (area - hole_area) / cv2.arcLength(contours[index], closed=True)
        max_line_width = max(MAX_LINE_PIXELS, MAX_LINE_FRACTION * math.sqrt(area / math.pi))
        if hole_area < max(MIN_HOLE_AREA, MIN_HOLE_FRACTION * area) or line_width > max_line_width:
            continue
        hole_labels = labels[slices][y : y + height, x : x + width][hole]
        if (hole_labels == 0).mean() > 0.5 or (hole_labels == labels[0, 0]).mean() > 0.5:
            window[hole] = 1
    return binary


def _is_open_contour(binary: np.ndarray) -> bool:
    """Whether the marked pixels are thin lines that curve around a much larger area."""
    if np.count_nonzero(binary) < 40 or binary.size < 4 * np.count_nonzero(binary):
        return False
    area = np.count_nonzero(fill_holes(binary))
    hull_area = cv2.contourArea(cv2.convexHull(cv2.findNonZero(binary)))
    is_thin = not cv2.erode(np.pad(binary, 1), np.ones((5, 5), np.uint8)).any()
    return is_thin and hull_area >= max(MIN_OPEN_CONTOUR_AREA, 4 * area)
