"""Drawing results on a scan. Each function takes (rows, columns, 3) uint8 RGB and returns a new image."""

import cv2
import numpy as np

from keras_ovary.imaging.components import ECHOGENICITY_GRADES, grade_echogenicity
from keras_ovary.imaging.pixels import to_grey

Colour = tuple[int, int, int]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
PREDICTED: Colour = (240, 228, 66)
EXPERT: Colour = (86, 180, 233)
GRADE_COLOURS: dict[str, Colour] = dict(
    zip(ECHOGENICITY_GRADES, [(0, 114, 178), (204, 121, 167), (0, 158, 115), (230, 159, 0)], strict=True)
)
# From half of a map's peak to the peak. Red is only ever evidence for the critical class, such as malignant.
CRITICAL_RAMP: tuple[Colour, Colour] = (255, 200, 60), (230, 0, 0)
NEUTRAL_RAMP: tuple[Colour, Colour] = (90, 230, 230), (0, 70, 255)

PART_OPACITY = 0.4
HEAT_OPACITY = 0.45
PIXELS_PER_LINE_WIDTH = 256


def draw_outline(rgb: np.ndarray, mask: np.ndarray, colour: Colour = PREDICTED) -> np.ndarray:
    """Colour the mask's inner boundary, also around holes and along the image's edge."""
    inside = (mask != 0).astype(np.uint8)
    width = max(1, round(max(inside.shape) / PIXELS_PER_LINE_WIDTH))
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    core = cv2.erode(inside, cross, iterations=width, borderType=cv2.BORDER_CONSTANT, borderValue=0)
    output = rgb.copy()
    output[np.nonzero(inside > core)] = colour
    return output


def draw_parts(rgb: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Tint each part of a mass by its echogenicity against the surrounding tissue."""
    return draw_grades(rgb, grade_echogenicity(to_grey(rgb), parts))


def draw_grades(rgb: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """Tint the labels of `grade_echogenicity` in `GRADE_COLOURS`."""
    palette = np.array([(0, 0, 0), *GRADE_COLOURS.values()], np.uint8)
    return _blend_colours(rgb, palette[grades], grades != 0, PART_OPACITY)


def draw_heat_map(rgb: np.ndarray, heat: np.ndarray, is_critical: bool = False) -> np.ndarray:
    """Tint where `heat`, valued 0 to 1, reaches a half: in red if it is for the critical class, else in blue."""
    palette = np.linspace(*(CRITICAL_RAMP if is_critical else NEUTRAL_RAMP), 256).astype(np.uint8)
    levels = ((2 * np.nan_to_num(heat) - 1).clip(0, 1) * 255).astype(np.uint8)
    return _blend_colours(rgb, cv2.applyColorMap(levels, palette[:, None]), heat >= 0.5, HEAT_OPACITY)


def _blend_colours(rgb: np.ndarray, colours: np.ndarray, mask: np.ndarray, opacity: float) -> np.ndarray:
    blend = cv2.addWeighted(rgb, 1 - opacity, colours, opacity, 0)
    return np.asarray(cv2.copyTo(blend, mask.astype(np.uint8), rgb.copy()))
