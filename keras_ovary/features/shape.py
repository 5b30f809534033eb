"""The 13 shape features of the II3 study, independent of the scanner's pixel size. docs/features.md defines each."""

import math

import cv2
import numpy as np

from keras_ovary.features.lesion import get_lesion_box

NORMALIZED_SIZE = 128
"""Every lesion is resized to this longer side, so that its outline has the same detail at any magnification."""
POINT_COUNT = 256
MIN_LOBE_DEPTH = 0.03
"""The minimum rise or fall of the normalised radial length that makes a lobe."""


def compute_shape_features(mask: np.ndarray) -> dict[str, float]:
    """Features I to XIII of a (rows, columns) bool mask's largest component, with its holes filled."""
    region, contour = _normalize_size(mask)
    moments = cv2.moments(region, binaryImage=True)
    points = _resample_contour(contour)
    perimeter = cv2.arcLength(points.astype(np.float32), closed=True)
    radii = np.abs(points @ [1, 1j] - complex(moments["m10"], moments["m01"]) / moments["m00"])
    radii /= radii.max()
    mean = radii.mean()
    fractions = np.bincount(np.minimum(radii * 100, 99).astype(int)) / POINT_COUNT
    fractions = fractions[fractions > 0]
    spectrum = np.abs(np.fft.rfft(radii - mean))
    angle, ellipse_perimeter = _fit_ellipse(moments)
    _, _, width, height = cv2.boundingRect(contour)
    features = {
        "roundness": perimeter**2 / max(cv2.contourArea(points.astype(np.float32)), 1),
        "height_to_width": height / width,
        "radial_mean": mean,
        "radial_deviation": radii.std(),
        "radial_entropy": fractions @ np.log10(1 / fractions),
        "area_ratio": np.maximum(radii - mean, 0).mean() / mean,
        "radial_ratio": radii.min(),
        "lobulation": _count_extrema(radii),
        # The mean keeps the divisor away from zero for a circle, whose spectrum is empty.
        "spiculation": spectrum[5:].sum() / (spectrum[:5].sum() + 0.1 * radii.sum()),
        "roughness": np.abs(radii - np.roll(radii, 1)).sum(),
        "orientation": angle,
        "elliptic_circumference": perimeter / ellipse_perimeter,
        "elliptic_skeleton": _measure_skeleton(region) / ellipse_perimeter,
    }
    return {f"shape_{name}": float(value) for name, value in features.items()}


def _find_largest_contour(binary: np.ndarray) -> np.ndarray:
    contours, _ = cv2.findContours(binary, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return max(contours, key=lambda contour: cv2.contourArea(contour) + len(contour) / 2)


def _fill_contour(contour: np.ndarray) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(contour)
    return cv2.drawContours(np.zeros((height, width), np.uint8), [contour], 0, 255, cv2.FILLED, offset=(-x, -y))


def _normalize_size(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest component at the standard size, cropped tight, and its contour in the crop's coordinates."""
    component = _fill_contour(
        _find_largest_contour(np.ascontiguousarray(mask[get_lesion_box(mask).slices], dtype=bool).view(np.uint8))
    )
    scale = NORMALIZED_SIZE / max(component.shape)
    size = [max(round(length * scale), 2) for length in component.shape[::-1]]
    # Area averaging is slow and only a thin line needs it; bilinear sampling could miss one.
    component = cv2.resize(component, size, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)
    contour = _find_largest_contour((component > component.max() // 2).view(np.uint8))
    return _fill_contour(contour), contour - contour.min(axis=0)


def _resample_contour(contour: np.ndarray) -> np.ndarray:
    """(POINT_COUNT, 2) as x and y, with the pixels' staircase smoothed away."""
    path = contour[:, 0] @ [1, 1j]
    path = np.fft.ifft(np.fft.fft(path) * np.exp(-2 * (np.pi * 1.5 * np.fft.fftfreq(len(path))) ** 2))
    path = np.append(path, path[0])
    arc_lengths = np.append(0, np.abs(np.diff(path)).cumsum())
    points = np.interp(np.arange(POINT_COUNT) * arc_lengths[-1] / POINT_COUNT, arc_lengths, path)
    return points.view(float).reshape(POINT_COUNT, 2)


def _fit_ellipse(moments: dict[str, float]) -> tuple[float, float]:
    """Of the ellipse with the same second moments: the major axis's angle to the horizontal, and the perimeter."""
    x_variance, y_variance, covariance = (moments[name] / moments["m00"] for name in ("mu20", "mu02", "mu11"))
    mean_variance, spread = (
        (x_variance + y_variance) / 2 + 1 / 12,
        math.hypot((x_variance - y_variance) / 2, covariance),
    )
    major_radius, minor_radius = 2 * math.sqrt(mean_variance + spread), 2 * math.sqrt(mean_variance - spread)
    ramanujan_perimeter = math.pi * (
        3 * (major_radius + minor_radius)
        - math.sqrt((3 * major_radius + minor_radius) * (major_radius + 3 * minor_radius))
    )
    return abs(math.atan2(2 * covariance, x_variance - y_variance)) / 2, ramanujan_perimeter


def _count_extrema(radii: np.ndarray) -> int:
    """Maxima plus minima along the outline, ignoring changes below MIN_LOBE_DEPTH."""
    start = int(radii.argmax())
    extremum_count, direction, extremum = 0, -1, radii[start]
    for radius in radii[start:].tolist() + radii[: start + 1].tolist():
        if (radius - extremum) * direction > 0:
            extremum = radius
        elif abs(radius - extremum) > MIN_LOBE_DEPTH:
            extremum_count, direction, extremum = extremum_count + 1, -direction, radius
    # The maximum at which the traversal starts and ends is not yet counted.
    return extremum_count + 1 if extremum_count else 0


def _measure_skeleton(region: np.ndarray) -> float:
    """Pixels on the ridges of the distance to the boundary."""
    padded = cv2.copyMakeBorder(region, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    depth = cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_5)
    double_depth = 2 * depth[1:-1, 1:-1]
    curvature = np.maximum(
        double_depth - depth[:-2, 1:-1] - depth[2:, 1:-1], double_depth - depth[1:-1, :-2] - depth[1:-1, 2:]
    )
    # A sharp ridge has a total curvature of 2, over one or two pixels. Boundary steps add curvature only near the rim.
    return float(curvature[(curvature > 0.6) & (double_depth > 6)].sum() / 2)
