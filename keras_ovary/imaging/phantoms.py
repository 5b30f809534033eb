"""Drawing synthetic scans. They test a study end to end and have no clinical meaning.

A lesion's `severity` runs from 0 (typically benign) to 1 (typically malignant).
"""

from dataclasses import dataclass

import cv2
import numpy as np

from keras_ovary.imaging.pixels import to_rgb, to_uint8

SKIN_TUMOURS = ("epidermal_cyst", "lipoma", "pilomatricoma")
MRI_SHAPE = (8, 48, 48)
_FLOW_COLOURS = ((215, 40, 20), (25, 80, 225), (240, 130, 20))


@dataclass(frozen=True)
class Lesion:
    """A lobed ellipse, in pixels and radians."""

    x: float
    y: float
    half_width: float
    half_height: float
    tilt: float
    roughness: float

    def draw_mask(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
        harmonics = np.array([2, 3, 5, 7, 10, 13])
        amplitudes = rng.uniform(0.5, 1, 6) * np.r_[0.04, 0.04, np.full(4, 0.11 * self.roughness)]
        radii = 1 + amplitudes @ np.sin(np.outer(harmonics, angles) + rng.uniform(0, 2 * np.pi, (6, 1)))
        points = radii * (self.half_width * np.cos(angles) + 1j * self.half_height * np.sin(angles))
        points = points * np.exp(1j * self.tilt) + complex(self.x, self.y)
        corners = np.rint(np.c_[points.real, points.imag]).astype(np.int32)
        return np.asarray(cv2.fillPoly(np.zeros(shape, np.uint8), [corners], 1), bool)


def draw_breast(severity: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A linear-probe frame and its mask. Severe lesions are taller and spiculated, and cast a shadow."""
    shape = (144, 160)
    size = rng.uniform(19, 29)
    x, y, tilt = rng.uniform((48, 48, -0.3), (112, 78, 0.3))
    mask = Lesion(x, y, size * (1.2 - 0.25 * severity), size * (0.65 + 0.3 * severity), tilt, severity).draw_mask(
        shape, rng
    )
    tissue = _draw_layered_tissue(shape, rng) * _compute_posterior_gain(mask, 1.25 - 0.7 * severity)
    inside = rng.uniform(22, 42) * (1 + (0.1 + 0.3 * severity) * _sample_smooth_noise(shape, (24, 24), rng))
    return _add_speckle(_blend(tissue, inside, mask, 0.8 + severity), rng), mask


def draw_ovary(severity: float, size: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One view of a mass of that radius in a sector under a banner. Severe masses are more solid."""
    shape = (144, 176)
    x, y, aspect, tilt = rng.uniform((76, 80, 0.75, -1), (100, 92, 1, 1))
    mask = Lesion(x, y, size, size * aspect, tilt, 0.1 + 0.35 * severity).draw_mask(shape, rng)
    solid_noise = _sample_smooth_noise(shape, (12, 14), rng)
    solid = mask & (solid_noise > np.quantile(solid_noise[mask], 0.94 - 0.62 * severity))
    tissue = (
        rng.uniform(85, 115)
        * (1 + 0.2 * _sample_smooth_noise(shape, (14, 10), rng))
        * _compute_posterior_gain(mask, 1.25)
    )
    wall = cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8))
    echo = _blend(_blend(tissue, 1.6 * tissue, wall, 0.8), rng.uniform(14, 26), mask, 0.8)
    frame = _add_speckle(_blend(echo, rng.uniform(65, 95), solid, 0.9), rng)
    sector = cv2.ellipse(np.zeros(shape, np.uint8), (88, 10), (126, 126), 90, -41, 41, 1, cv2.FILLED)
    frame[cv2.circle(sector, (88, 10), 16, 0, cv2.FILLED) == 0] = 0
    frame[:13] = 40
    cv2.putText(frame, "SYNTHETIC", (4, 10), cv2.FONT_HERSHEY_PLAIN, 0.7, 230)
    return frame, mask


def draw_skin(tumour: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One of `SKIN_TUMOURS` inside a black border: dark with enhancement, flat and streaked, or calcified."""
    shape = (96, 120)
    echo, aspect, posterior_gain, cells = {
        "epidermal_cyst": (40, 0.7, 1.35, (10, 10)),
        "lipoma": (80, 0.45, 1.0, (48, 5)),
        "pilomatricoma": (105, 0.7, 0.55, (36, 44)),
    }[tumour]
    x, y, size, tilt = rng.uniform((42, 32, 18, -0.2), (78, 46, 28, 0.2))
    mask = Lesion(x, y, size, size * (aspect + rng.uniform(-0.12, 0.12)), tilt, 0.1).draw_mask(shape, rng)
    tissue = _draw_layered_tissue(shape, rng) * _compute_posterior_gain(mask, posterior_gain + rng.normal(0, 0.15))
    inside = echo * rng.lognormal(0, 0.22) * (1 + 0.3 * _sample_smooth_noise(shape, cells, rng))
    top, left = rng.integers(6, 27, 2)
    border = ((top, 32 - top), (left, 32 - left))
    return np.pad(_add_speckle(_blend(tissue, inside, mask, 1), rng), (*border, (0, 0))), np.pad(mask, border)


def draw_mri(severity: float, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """int16 volumes by sequence, and two readings of the outline. Fluid is bright on t2, solid tissue on t1c."""
    slices, *plane = MRI_SHAPE
    shape = tuple(plane)
    x, y, z, size, tilt = rng.uniform((18, 18, 3, 7, -1), (30, 30, 4, 11, 1))
    mask, second_mask = np.zeros((2, *MRI_SHAPE), bool)
    for index in range(slices):
        radius = size * np.sqrt(max(1 - ((index - z) / 2.7) ** 2, 0))
        if radius > 2:
            mask[index] = Lesion(x, y, radius, 0.85 * radius, tilt, 0.5 * severity).draw_mask(shape, rng)
            second = Lesion(x, y, radius * rng.uniform(0.9, 1.1), 0.85 * radius, tilt, 0.2 * severity)
            second_mask[index] = second.draw_mask(shape, rng)
    solid_noise, organs = (
        np.stack([_sample_smooth_noise(shape, (9, 9), rng) for _ in range(slices)]) for _ in range(2)
    )
    solid = mask & (solid_noise > np.quantile(solid_noise[mask], 0.9 - 0.75 * severity))
    body = Lesion(23.5, 23.5, 22, 20, 0, 0).draw_mask(shape, rng)
    volumes = {}
    for sequence, (fluid, tissue) in {"t2": (900, 560), "t1c": (130, 800)}.items():
        signal = np.select([solid, mask], [tissue, fluid], body * (330 + 45 * organs)) * rng.uniform(0.7, 1.4)
        volumes[sequence] = np.abs(signal + rng.normal(0, 25, MRI_SHAPE)).astype(np.int16)
    return volumes, mask, second_mask


def draw_doppler(frame: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An RGB copy with a few vessels in the lesion."""
    frame = to_rgb(frame).copy()
    for y, x in rng.choice(np.argwhere(mask), rng.integers(2, 5)).tolist():
        axes = rng.integers((4, 3), (8, 5)).tolist()
        cv2.ellipse(frame, (x, y), axes, rng.uniform(0, 180), 0, 360, _FLOW_COLOURS[rng.integers(3)], cv2.FILLED)
    return frame


def draw_calipers(frame: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """An RGB copy with a yellow cross at each end of the lesion."""
    frame, points = to_rgb(frame).copy(), np.argwhere(mask)
    for y, x in points[[points[:, 1].argmin(), points[:, 1].argmax()]].tolist():
        cv2.drawMarker(frame, (x, y), (255, 255, 60), cv2.MARKER_CROSS, 6)
    return frame


def _sample_smooth_noise(shape: tuple[int, ...], cells: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of about unit standard deviation, with that many independent rows and columns."""
    return np.asarray(cv2.resize(rng.standard_normal(cells, np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC))


def _draw_layered_tissue(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    tissue = rng.uniform(105, 135) * (1 + 0.17 * _sample_smooth_noise(shape, (26, 6), rng))
    tissue[: rng.integers(4, 9)] *= 1.4
    return tissue


def _compute_posterior_gain(mask: np.ndarray, gain: float) -> np.ndarray:
    """The factor by which a lesion shadows or enhances what lies deeper."""
    path_length = np.cumsum(mask, axis=0, dtype=np.float32)
    return np.asarray(1 + (gain - 1) * cv2.blur(path_length, (5, 5)) / path_length.max())


def _blend(outside: np.ndarray, inside: np.ndarray | float, mask: np.ndarray, sigma: float) -> np.ndarray:
    return np.asarray(outside + (inside - outside) * cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sigma))


def _add_speckle(echo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A grey frame with speckle, wider than it is deep, that fades with depth."""
    rows, columns = echo.shape
    speckle = 1 + 0.2 * _sample_smooth_noise(echo.shape, (2 * rows // 3, 2 * columns // 5), rng)
    attenuation = np.exp(np.linspace(0, -rng.uniform(0.25, 0.5), rows, dtype=np.float32))
    return to_uint8(echo * speckle * attenuation[:, None])[..., None]
