"""How well a predicted outline matches an expert's."""

import math

import cv2
import numpy as np

from keras_ovary.imaging.boxes import find_bounding_box


def overlap(predicted: np.ndarray, expert: np.ndarray, slice_ratio: float = 1.0) -> dict[str, float]:
    """Measures for two (frames, rows, columns) masks. Several frames are one volume.

    `intersection` and `union` count pixels. Distances run between the centres of boundary pixels, in pixels;
    slices lie `slice_ratio` pixels apart. `hd95` is the larger of the two directions' 95th percentiles. `r_hd_d` is
    the mean of the two directions' mean distances, over the diameter of the circle (or sphere) as large as the
    expert's outline.

    If just one mask is empty, Dice is 0 and distances are infinite; `missed` says that it was the prediction.
    Two empty masks agree perfectly.
    """
    if predicted.shape != expert.shape or expert.ndim != 3:
        raise ValueError(
            f"Masks must have one (frames, rows, columns) shape; got {predicted.shape} and {expert.shape}."
        )
    predicted, expert = np.asarray(predicted, bool), np.asarray(expert, bool)
    predicted_count, expert_count, intersection = (
        int(np.count_nonzero(mask)) for mask in (predicted, expert, predicted & expert)
    )
    union = predicted_count + expert_count - intersection
    hd95 = r_hd_d = math.inf if union else 0.0
    if predicted_count and expert_count:
        directions = _compute_boundary_distances(predicted, expert, slice_ratio)
        diameter = (
            math.sqrt(4 * expert_count / math.pi)
            if len(expert) == 1
            else math.cbrt(6 * expert_count * slice_ratio / math.pi)
        )
        hd95 = max(float(np.percentile(distances, 95)) for distances in directions)
        r_hd_d = sum(float(distances.mean()) for distances in directions) / 2 / diameter
    return {
        "dice": 2 * intersection / (predicted_count + expert_count) if union else 1.0,
        "iou": intersection / union if union else 1.0,
        "intersection": intersection,
        "union": union,
        "hd95": hd95,
        "r_hd_d": r_hd_d,
        "missed": expert_count > 0 and predicted_count == 0,
    }


def _compute_boundary_distances(first: np.ndarray, second: np.ndarray, slice_ratio: float) -> list[np.ndarray]:
    box = find_bounding_box((first | second).any(axis=0))
    assert box is not None
    first, second = _find_boundary(first[:, *box.slices]), _find_boundary(second[:, *box.slices])
    return [_compute_distances(first, second, slice_ratio), _compute_distances(second, first, slice_ratio)]


def _find_boundary(mask: np.ndarray) -> np.ndarray:
    """Pixels with a face to the outside. A single frame has no faces above and below."""
    padded = np.pad(mask, 1)
    interior = padded[1:-1, :-2, 1:-1] & padded[1:-1, 2:, 1:-1] & padded[1:-1, 1:-1, :-2] & padded[1:-1, 1:-1, 2:]
    if len(mask) > 1:
        interior &= padded[:-2, 1:-1, 1:-1] & padded[2:, 1:-1, 1:-1]
    return np.asarray(mask & ~interior)


def _compute_distances(source: np.ndarray, target: np.ndarray, slice_ratio: float) -> np.ndarray:
    """From each pixel of `source` to the nearest of `target`: exact within each slice, then the best over slices."""
    slices, rows, columns = np.unravel_index(np.flatnonzero(source), source.shape)
    nearest = np.full(len(slices), np.inf)
    for index in np.flatnonzero(target.any(axis=(1, 2))):
        in_plane = cv2.distanceTransform((~target[index]).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        # Squared distances are integers. Rounding removes a last digit that varies from call to call.
        squares = np.rint(in_plane[rows, columns].astype(float) ** 2)
        nearest = np.minimum(nearest, squares + ((slices - index) * slice_ratio) ** 2)
    return np.sqrt(nearest)
