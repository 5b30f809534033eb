"""Deciding which values or colours of a mask are lesion."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from keras_ovary.data.masks.contours import fill_holes
from keras_ovary.data.readers.images import is_grey
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.errors import Refusal

MAX_LABELS = 8
"""A mask with more values than this may be one lesion with a soft edge."""
MIN_SOFT_AMPLITUDE = 64
"""Integers that stay below this are labels, which lossy compression cannot preserve."""
SOFT_EDGE_PIXELS = 5
SOFT_TOLERANCE = 0.2
LABEL_TOLERANCE = 0.25
MIN_COPY_CORRELATION, MIN_LOSSY_COPY_CORRELATION = 0.99, 0.9
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_VIRIDIS_ZERO = "#440154"


class MaskValues(NamedTuple):
    """The parsed values of --mask-value."""

    numbers: list[tuple[float, ...]]
    """A label as one number, or a colour as three."""
    names: list[str]
    """Segment names, case-folded."""
    texts: set[str]
    """All values, case-folded, since a name may look like a number."""


def fold_label(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()


def parse_mask_values(texts: Sequence[str]) -> MaskValues:
    values = MaskValues([], [], set(map(fold_label, texts)))
    for text in map(str.strip, texts):
        if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
            values.numbers.append(tuple(bytes.fromhex(text[1:])))
        elif re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
            values.numbers.append((float(text),))
        else:
            values.names.append(fold_label(text))
    return values


def find_lesion(
    path: Path, pixels: np.ndarray, scan_pixels: np.ndarray, requested: Sequence[tuple[float, ...]], is_lossy: bool
) -> np.ndarray:
    """The bool lesion of a mask's `pixels`, which are aligned with `scan_pixels`."""
    if pixels.dtype.kind == "f":
        pixels, requested = _round_labels(np.nan_to_num(pixels), requested)
    if is_lossy and 0 < pixels.max() < MIN_SOFT_AMPLITUDE:
        raise Refusal(
            f"{path} is a lossy image with values from 0 to {pixels.max()}. JPEG cannot hold a mask of 0 and 1 or "
            "other small labels: the edge is lost. Save the original mask as PNG."
        )
    # Channels come first, so that each step below runs over whole planes.
    planes = pixels[None] if pixels.ndim == 3 else np.moveaxis(pixels[..., :1] if is_grey(pixels) else pixels, -1, 0)
    tolerance = 255 * SOFT_TOLERANCE if is_lossy else 0
    if requested:
        # Messages print six significant digits, which must select a floating-point value.
        precision = 1e-5 if pixels.dtype.kind == "f" else 0
        matches = [_compute_distance(planes, value) <= tolerance + precision * abs(value[0]) for value in requested]
        return np.asarray(np.any(matches, axis=0))
    background = _find_background(path, planes, tolerance)
    lesion = np.logical_or.reduce([plane != value for plane, value in zip(planes, background, strict=True)])
    painted = np.array([plane[lesion] for plane in planes])
    if (painted == painted[:, :1]).all():
        return np.asarray(lesion)
    values, counts = _count_values(painted)
    is_continuous = is_lossy or len(values) > MAX_LABELS
    if (cutout := _find_cutout(path, planes, lesion, scan_pixels, is_continuous, is_lossy)) is not None:
        return cutout
    if is_continuous and (painted.dtype.kind == "f" or painted.max() >= MIN_SOFT_AMPLITUDE):
        contrast = np.abs(planes - background.astype(np.float32)[:, None, None, None]) if background.any() else planes
        if (thresholded := _threshold_soft_edge(contrast)) is not None:
            return thresholded
    values = values[np.argsort(-counts, kind="stable")]
    names = [
        _format_value(value) for value in values[:1000] if np.abs(value - background.astype(float)).max() > tolerance
    ]
    raise Refusal(
        f"{path} has several values besides the background: {format_examples(names, MAX_LABELS)}. Say which count as "
        f"lesion, with --mask-value '{names[0] if names else 1}' once for each, or save the mask with one value."
    )


def _round_labels(
    pixels: np.ndarray, requested: Sequence[tuple[float, ...]]
) -> tuple[np.ndarray, Sequence[tuple[float, ...]]]:
    """Restore integer labels that a scale factor in the header has shifted, such as 3 stored as 3.0118."""
    values = np.union1d(pixels[pixels != 0], pixels.min())
    labels, first_indices, label_indices = np.unique(np.rint(values), return_index=True, return_inverse=True)
    # Distinct values that round to one integer, such as 0.1 and 0.2, are labels or probabilities of their own.
    spread = (values - values[first_indices][label_indices]).max()
    if not labels.any() or spread > 0.02 or np.abs(values - np.rint(values)).max() > LABEL_TOLERANCE:
        return pixels, requested
    is_near_label = [np.allclose(value, np.rint(value), 0, LABEL_TOLERANCE) for value in requested]
    rounded = [
        tuple(np.rint(value)) if is_near else value for value, is_near in zip(requested, is_near_label, strict=True)
    ]
    return np.rint(pixels), rounded


def _find_background(path: Path, planes: np.ndarray, tolerance: float) -> np.ndarray:
    """Zero, or in a mask without zeros the colour of most of its border."""
    sides = [planes[:, :, 0], planes[:, :, -1], planes[..., 0], planes[..., -1]]
    border = np.concatenate(sides, axis=-1)[:, None]
    colour = np.quantile(border.reshape(len(planes), -1), 0.5, axis=1, method="lower")
    zero = np.zeros_like(colour)
    if np.abs(colour).max() <= tolerance or (_compute_distance(border, colour) <= tolerance).mean() <= 0.5:
        return zero
    if (_compute_distance(planes, [0]) <= tolerance).any():
        raise Refusal(
            f"{path} is non-zero along most of its border, so it looks inverted. If the lesion is black, give "
            "--mask-value 0; otherwise give the lesion's own value."
        )
    is_uniform = (_compute_distance(planes, colour) <= tolerance).all()
    # A uniform mask covers the whole image, unless it is Matplotlib's rendering of an empty one.
    return zero if is_uniform and _format_value(colour) != _VIRIDIS_ZERO else np.asarray(colour)


def _find_cutout(
    path: Path, planes: np.ndarray, lesion: np.ndarray, scan_pixels: np.ndarray, is_continuous: bool, is_lossy: bool
) -> np.ndarray | None:
    """The lesion of a mask that is the scan with zero outside it; None for any other mask."""
    brightness = _compute_brightness(planes)
    scan = scan_pixels if scan_pixels.ndim == 3 else _compute_brightness(np.moveaxis(scan_pixels, -1, 0))
    if not is_continuous:
        is_copy = np.allclose(brightness[lesion], scan[lesion], atol=1e-3)
    else:
        # The edge of a bright lesion's soft mask correlates with the scan too, so only the interior is compared.
        interior = _erode_frames(brightness > 8 if is_lossy else lesion, 2 * SOFT_EDGE_PIXELS - 1)
        inside, scan_inside = brightness[interior], scan[interior]
        min_correlation = MIN_LOSSY_COPY_CORRELATION if is_lossy else MIN_COPY_CORRELATION
        is_varied = inside.size > 1 and inside.std() > 0 and scan_inside.std() > 0
        is_copy = np.allclose(brightness[lesion], scan[lesion], atol=1) or (
            is_varied and np.corrcoef(inside, scan_inside)[0, 1] > min_correlation
        )
    if not is_copy:
        return None
    if is_lossy or not scan[~lesion].any():
        raise Refusal(
            f"{path} holds the scan's own grey values and no exact lesion edge. Save a mask of 0 and 255 as PNG."
        )
    # A pixel of the lesion that is zero in the scan is zero in the mask too.
    return np.asarray(lesion | (np.array([fill_holes(frame) for frame in lesion]) & (scan == 0)))


def _threshold_soft_edge(planes: np.ndarray) -> np.ndarray | None:
    """Threshold a soft or ringing edge at half height. None if an area wider than an edge has a third value."""
    # JPEG stores brightness at full resolution and colour at half.
    brightness = _compute_brightness(planes)
    is_bright = brightness > brightness.max() / 2
    colour = np.median(planes[:, is_bright], axis=1)
    distance = np.minimum(_compute_distance(planes, colour), _compute_distance(planes, [0]))
    if _erode_frames(distance > SOFT_TOLERANCE * colour.max(), SOFT_EDGE_PIXELS).any():
        return None
    return np.asarray(brightness >= np.median(brightness[is_bright]) / 2)


def _erode_frames(frames: np.ndarray, kernel_size: int) -> np.ndarray:
    kernel = np.ones((kernel_size, kernel_size), np.uint8)
    return np.array([cv2.erode(frame.astype(np.uint8), kernel) for frame in frames]).view(bool)


def _count_values(painted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values or colours, one per row, and their counts."""
    codes = painted[0] if len(painted) == 1 else [2**32, 2**16, 1] @ painted.astype(np.int64)
    _, first_indices, counts = np.unique(codes, return_index=True, return_counts=True)
    return painted[:, first_indices].T, counts


def _compute_brightness(planes: np.ndarray) -> np.ndarray:
    return np.asarray(planes[0] if len(planes) == 1 else np.tensordot(_LUMA, planes, 1))


def _compute_distance(planes: np.ndarray, value: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(planes - np.array(value, np.float32).reshape(-1, 1, 1, 1)).max(axis=0))


def _format_value(value: np.ndarray) -> str:
    return f"{value[0]:g}" if len(value) == 1 else f"#{value.astype(np.uint8).tobytes().hex()}"
