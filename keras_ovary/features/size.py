"""The size of a sample's largest lesion in millimetres."""

import math

import cv2
import numpy as np

from keras_ovary.data.sample import Sample
from keras_ovary.features.lesion import select_largest_lesions
from keras_ovary.imaging.components import find_solid_tissue
from keras_ovary.imaging.pixels import to_grey

DIAMETER, AREA, VOLUME, SOLID_DIAMETER = SIZE_COLUMNS = (
    "size_diameter_mm",
    "size_area_mm2",
    "size_volume_mm3",
    "size_solid_diameter_mm",
)


def measure_size(sample: Sample) -> dict[str, float]:
    """The values of `SIZE_COLUMNS` for `sample.mask`, with NaN for each that the scan's spacing does not determine.

    The area is that of the largest frame, and so is the solid diameter, which a volume lacks: it is defined for B-mode.
    """
    sizes = dict.fromkeys(SIZE_COLUMNS, math.nan)
    if sample.spacing_mm is None or sample.mask is None or not sample.mask.any():
        return sizes
    lesion = select_largest_lesions(sample.mask, sample.is_volume)[0]
    areas = np.count_nonzero(lesion, axis=(1, 2)) * math.prod(sample.spacing_mm)
    marked = np.flatnonzero(areas)
    sizes |= {DIAMETER: _measure_diameter(sample, lesion), AREA: areas.max()}
    if sample.is_volume and sample.slice_spacing_mm and len(marked) > 1:
        # Interpolation fills the gaps of a lesion that is outlined on every nth slice.
        sizes[VOLUME] = (
            np.interp(range(marked[0], marked[-1] + 1), marked, areas[marked]).sum() * sample.slice_spacing_mm
        )
    if not sample.is_volume:
        index = areas.argmax()
        solid = find_solid_tissue(to_grey(sample.frames[index]), lesion[index], sample.spacing_mm)
        if solid is not None:
            sizes[SOLID_DIAMETER] = _measure_diameter(sample, select_largest_lesions(solid[None], False)[0])
    return {name: round(float(value), 2) for name, value in sizes.items()}


def _measure_diameter(sample: Sample, mask: np.ndarray) -> float:
    """The greatest distance between two points of the boundary: in 3D for a volume, else within one frame."""
    spacing = np.asarray(sample.spacing_mm)
    hulls = {index: _find_hull(frame) for index, frame in enumerate(mask) if frame.any()}
    if not sample.is_volume or len(hulls) <= 1:
        return max((_find_greatest_distance(_add_edges(hull) * spacing) for hull in hulls.values()), default=0.0)
    if not sample.slice_spacing_mm:
        return math.nan
    from scipy.spatial import ConvexHull

    centres = np.vstack([np.insert(hull, 0, index, axis=1) for index, hull in hulls.items()])
    points = _add_edges(centres) * [sample.slice_spacing_mm, *spacing]
    return _find_greatest_distance(points[ConvexHull(points).vertices])


def _find_hull(mask: np.ndarray) -> np.ndarray:
    """The (row, column) of each vertex of the convex hull."""
    return cv2.convexHull(cv2.findNonZero(mask.astype(np.uint8))).reshape(-1, 2)[:, ::-1]


def _add_edges(centres: np.ndarray) -> np.ndarray:
    """The midpoints of the pixels' edges. Centres would understate a diameter, and corners would overstate it."""
    offsets = np.eye(centres.shape[1]) / 2
    return np.vstack([centres + offset for offset in (*offsets, *-offsets)])


def _find_greatest_distance(points: np.ndarray) -> float:
    return math.sqrt(max(np.square(points - point).sum(axis=1).max() for point in points))
