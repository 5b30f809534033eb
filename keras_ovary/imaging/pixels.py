"""Conversions of one frame: (rows, columns, 1 or 3 channels), valued 0 to 255."""

import cv2
import numpy as np


def to_uint8(frame: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(frame) if frame.dtype == np.uint8 else np.rint(frame.clip(0, 255)).astype(np.uint8)


def to_grey(frame: np.ndarray) -> np.ndarray:
    """(rows, columns) uint8, by the BT.601 weights."""
    frame = to_uint8(frame)
    return frame[..., 0] if frame.shape[-1] == 1 else np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))


def to_rgb(frame: np.ndarray) -> np.ndarray:
    """Three channels, of the same type."""
    return frame if frame.shape[-1] == 3 else np.repeat(frame, 3, axis=-1)


def resize_image(frame: np.ndarray, rows: int, columns: int, nearest: bool = False) -> np.ndarray:
    """By area when shrinking and bilinearly when enlarging, unless `nearest`. Keeps any channel axis."""
    smooth = cv2.INTER_AREA if rows < frame.shape[0] and columns < frame.shape[1] else cv2.INTER_LINEAR
    method = cv2.INTER_NEAREST_EXACT if nearest else smooth
    result = cv2.resize(np.ascontiguousarray(frame), (columns, rows), interpolation=method)
    return np.asarray(result).reshape(rows, columns, *frame.shape[2:])
