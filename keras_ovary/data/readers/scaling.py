"""Mapping a scan's values to the range 0 to 255."""

import numpy as np

from keras_ovary.data.readers.images import is_grey
from keras_ovary.data.readers.scan import Scan
from keras_ovary.imaging.pixels import to_uint8

LOW_RANGE_LIMIT = 64
MAX_OUTLIER_COUNT, MAX_OUTLIER_FRACTION = 128, 0.002
MIN_OUTLIER_GAP = 0.25
"""As a fraction of the range of the other values."""
SATURATED_VALUES = (32767, 65535)
SCALING_RULE = (
    f"8-bit images keep their values, unless all are below {LOW_RANGE_LIMIT} and are stretched to 255; deeper images "
    "and volumes are mapped linearly from their own lowest and highest value, without isolated outliers, to 0 and 255."
)


def scale_pixels(pixels: np.ndarray, scan: Scan) -> np.ndarray:
    """`scan`'s pixels, in any axis order, as (frames, rows, columns, 1 or 3): float32 for a volume, else uint8."""
    if pixels.ndim == 3:
        pixels = pixels[..., None]
    elif is_grey(pixels):
        pixels = pixels[..., :1]
    if pixels.dtype == np.uint8 and (scan.is_ultrasound or not scan.is_volume):
        highest = int(pixels.max())
        if highest < LOW_RANGE_LIMIT and np.ptp(pixels, axis=(1, 2)).any():
            pixels = to_uint8(np.arange(highest + 1) * 255 / highest)[pixels]
        return np.ascontiguousarray(pixels, np.float32 if scan.is_volume else np.uint8)
    values = pixels.astype(np.float32, order="C")
    if not (is_finite := np.isfinite(values)).all():
        values[~is_finite] = values[is_finite].min() if is_finite.any() else 0
    lowest, highest_value = find_value_range(values)
    values.clip(lowest, highest_value, out=values)
    values -= lowest
    values /= highest_value - lowest or 1
    values *= 255
    return values if scan.is_volume else to_uint8(values)


def find_value_range(frames: np.ndarray) -> tuple[float, float]:
    """The lowest and highest value, ignoring outliers: a few distant values, or a distant padding or saturation.

    Unlike a percentile, this leaves the range of a scan without outliers as it is, and so keeps a small bright lesion.
    """
    count = min(MAX_OUTLIER_COUNT, int(MAX_OUTLIER_FRACTION * frames.size)) + 1
    lowest_values, highest_values = -_find_largest(frames, count, sign=-1), _find_largest(frames, count, sign=1)
    lowest, highest = lowest_values[-1], highest_values[-1]
    if lowest >= highest:
        return float(lowest_values[0]), float(highest_values[0])
    if highest in SATURATED_VALUES and highest == highest_values[0]:
        next_highest = frames.max(where=frames < highest, initial=lowest)
        if highest - next_highest > next_highest - lowest > 0:
            return -_skip_outliers(-lowest_values, -next_highest), float(next_highest)
    if lowest < 0 and lowest == lowest_values[0]:
        next_lowest = frames.min(where=frames > lowest, initial=highest)
        if min(next_lowest, 0) - lowest > highest - next_lowest > 0:
            return float(min(next_lowest, 0)), _skip_outliers(highest_values, min(next_lowest, 0))
    return -_skip_outliers(-lowest_values, -highest), _skip_outliers(highest_values, lowest)


def _find_largest(frames: np.ndarray, count: int, sign: int) -> np.ndarray:
    """The `count` largest values of `sign * frames`, descending. One frame is copied at a time."""
    largest = np.empty(0, frames.dtype)
    for frame in frames.reshape(len(frames), -1):
        candidates = frame * sign
        if len(largest) == count:
            candidates = candidates[candidates > largest.min()]
        largest = np.concatenate([largest, candidates])
        if len(largest) > count:
            largest = np.partition(largest, -count)[-count:].copy()
    return np.sort(largest)[::-1]


def _skip_outliers(descending: np.ndarray, lowest: float) -> float:
    """The value under the lowest wide gap in `descending`, or its first value if it has no such gap."""
    gaps = np.flatnonzero(-np.diff(descending) > MIN_OUTLIER_GAP * (descending[1:] - lowest))
    return float(descending[gaps[-1] + 1 if gaps.size else 0])
