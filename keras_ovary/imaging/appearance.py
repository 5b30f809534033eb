"""Features that identify a frame's modality and are robust to the scanner and the file format.

Ultrasound resolves finer along its beams than across them, so speckle lies in short streaks at right angles to the
beams: horizontal under a linear probe, in arcs under a curved one. Photographs and MRI have no such orientation.

Stored guards hold ranges of these features by key. A changed definition needs a new key.
"""

import cv2
import numpy as np

from keras_ovary.imaging.pixels import resize_image, to_grey, to_uint8
from keras_ovary.imaging.scan_area import find_scan_area

WORKING_SIZE = 176
SAMPLED_FRAME_COUNT = 3
# Grey levels between the 1st and the 99th percentile of a image.
MIN_CONTRAST = 10
# Fractions of that contrast.
TISSUE_THRESHOLD = 0.06
NOISE_THRESHOLD = 0.15
# Half the image's height over the distance from its middle to where the beams meet: 0 for a linear probe, 1 for
# an apex on the top edge, and negative where the display is turned over. Any deeper apex would fit a skull too.
_FAN_CURVATURES = np.linspace(-1.1, 1.1, 23, dtype=np.float32)[:, None]
_APEX_SHIFTS = (-0.12, 0.0, 0.12)

Appearance = dict[str, float]


def measure_appearance(frames: np.ndarray) -> Appearance:
    """The median over a few frames of a image, clip or volume, skipping low-contrast ones. Empty if it is blank."""
    deviations = frames[:, ::4, ::4].std(axis=(1, 2, 3)) if len(frames) > 1 else np.ones(1)
    high_contrast = np.flatnonzero(deviations >= deviations.max() / 2)
    indices = {
        high_contrast[len(high_contrast) * step // (SAMPLED_FRAME_COUNT + 1)]
        for step in range(1, SAMPLED_FRAME_COUNT + 1)
    }
    frame_features = [features for index in indices if (features := compute_frame_features(frames[index]))]
    return (
        {name: float(np.median([features[name] for features in frame_features])) for name in frame_features[0]}
        if frame_features
        else {}
    )


def compute_frame_features(frame: np.ndarray) -> Appearance:
    """The features of the scan area in (rows, columns, 1 or 3) pixels. Empty if it is blank."""
    image = _crop_and_resize(to_uint8(frame))
    grey = to_grey(image).astype(np.float32)
    darkest, brightest = np.percentile(grey[::2, ::2], (1, 99)).tolist()
    if brightest - darkest < MIN_CONTRAST:
        return {}
    grey = ((grey - darkest) / (brightest - darkest)).clip(0, 1.2)
    smoothed = _blur(grey, 1.5)
    # The field's own edge is no part of the tissue.
    tissue = cv2.erode((smoothed > TISSUE_THRESHOLD).view(np.uint8), np.ones((7, 7), np.uint8), borderValue=(0,)) > 0
    if not tissue[::4, ::4].any():
        tissue[:] = True
    # The root evens out the speckle of bright and of dark tissue.
    echo = np.sqrt(grey + 0.02)
    return {
        **_measure_orientation(echo, tissue),
        **_measure_detail(echo, tissue),
        "ruling": _measure_row_coherence(echo),
        "pallor": float(np.median(grey[::2, ::2][tissue[::2, ::2]])),
        "corners": _measure_corner_foreground(smoothed > NOISE_THRESHOLD),
        "colour": _measure_residual_chroma(image[::4, ::4][tissue[::4, ::4]]),
    }


def _crop_and_resize(frame: np.ndarray) -> np.ndarray:
    """The scan area, in its own proportions, with about the same number of pixels whatever it came with."""
    area = frame[find_scan_area(frame).slices]
    scale = WORKING_SIZE / np.sqrt(area.shape[0] * area.shape[1])
    rows, columns = (int(np.clip(length * scale, 32, 4 * WORKING_SIZE)) for length in area.shape[:2])
    return resize_image(area, rows, columns)


def _measure_orientation(echo: np.ndarray, tissue: np.ndarray) -> Appearance:
    """Speckle orientation. Patches are normalised by contrast, so text and outlines have little weight."""
    gradient_x, gradient_y = cv2.Scharr(echo, -1, 1, 0, scale=1 / 32), cv2.Scharr(echo, -1, 0, 1, scale=1 / 32)
    energy = _blur(gradient_x**2 + gradient_y**2, 2) + 1e-5
    sampled = tissue[::4, ::4]
    # The cosine and sine of twice the gradient's angle from the vertical, shortened where a patch has no one direction.
    cosine, sine = (
        cv2.blur(step / energy, (5, 5))[::4, ::4][sampled]
        for step in (gradient_y**2 - gradient_x**2, 2 * gradient_x * gradient_y)
    )
    y, x = (
        ((4 * index - size / 2) / WORKING_SIZE).astype(np.float32)
        for index, size in zip(np.nonzero(sampled), echo.shape, strict=True)
    )

    def compute_agreement(angles: np.ndarray) -> np.ndarray:
        return np.asarray((cosine * np.cos(2 * angles) + sine * np.sin(2 * angles)).mean(axis=-1))

    curvatures = _FAN_CURVATURES * 2 * WORKING_SIZE / len(echo)
    fits = np.max(
        [compute_agreement(np.arctan2((x - shift) * curvatures, 1 + y * curvatures)) for shift in _APEX_SHIFTS], axis=0
    )
    # In radians, half a side from the middle beam. Near ties are averaged, so that noise cannot flip the result.
    opening = np.average(np.arctan(np.abs(curvatures[:, 0]) / 2), weights=np.exp((fits - fits.max()) / 0.005))
    low_energy, high_energy = np.percentile(energy[::4, ::4][sampled], (10, 90))
    return {
        # Compressed, since the presence of an orientation matters more than its strength.
        "grain": float(np.arcsinh(fits.max() / 0.1)),
        # Without a dominant orientation the best-fitting curvature is random.
        "fan": float(opening * np.clip(fits.max() / 0.1 - 0.5, 0, 1)),
        "rings": float(compute_agreement(np.arctan2(x - x.mean(), y - y.mean()))),
        "streaks": float(np.hypot(cosine, sine).mean()),
        "patchiness": float(np.log2(high_energy / low_energy) / 2),
    }


def _measure_detail(echo: np.ndarray, tissue: np.ndarray) -> Appearance:
    """Log2 ratios: the finest detail over the next coarser, and its root mean square over its median."""
    smoothed = _blur(echo, 1)
    fine, coarse = (
        np.abs(band[::2, ::2][tissue[::2, ::2]]) + 1e-3 for band in (echo - smoothed, smoothed - _blur(echo, 2.5))
    )
    median_fine = np.median(fine)
    return {
        "fineness": float(np.log2(median_fine / np.median(coarse))),
        "edges": float(np.log2(np.sqrt((fine**2).mean()) / median_fine)),
    }


def _measure_row_coherence(echo: np.ndarray) -> float:
    """The fraction of the vertical gradient energy that is constant along a row, as in printed text."""
    row_differences = np.diff(cv2.blur(echo, (9, 1))[:, ::4], axis=0) + 1e-6
    # The median keeps one straight edge, such as the skin line, from deciding.
    return float(np.median(row_differences.mean(axis=1) ** 2 / (row_differences**2).mean(axis=1)))


def _measure_corner_foreground(foreground: np.ndarray) -> float:
    """The fraction of the four corners that is foreground: none around a head, and all of a photograph."""
    rows, columns = (np.r_[: size // 10, -(size // 10) : 0] for size in foreground.shape)
    return float(foreground[np.ix_(rows, columns)].mean())


def _measure_residual_chroma(pixels: np.ndarray) -> float:
    """The median colour, in grey levels, that brightness does not explain. Neither a tint nor a vessel has any."""
    brightness = pixels.mean(axis=1, keepdims=True)
    chroma, powers = pixels - brightness, (brightness / 255) ** np.arange(1, 4)
    tint = powers @ np.linalg.lstsq(powers, chroma, rcond=None)[0]
    return float(np.median(np.linalg.norm(chroma - tint, axis=1)))


def _blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma))
