"""DICOM RT Structure Sets: closed contours in patient coordinates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_ovary.data import limits
from keras_ovary.data.masks.raster import Size, fill_polygons, parse_points
from keras_ovary.data.masks.selection import Label, select_labels
from keras_ovary.data.masks.values import MaskValues
from keras_ovary.data.readers.geometry import describe_grid
from keras_ovary.data.readers.scan import Scan
from keras_ovary.errors import Refusal

if TYPE_CHECKING:
    from pydicom import Dataset

SLICE_TOLERANCE = 0.25
"""How far a contour may lie from a slice's plane, as a fraction of the slice spacing."""
_EDGE_TOLERANCE_PIXELS = 0.02
_CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_UNDEFINED_LENGTH = 0xFFFFFFFF

Structure = list[np.ndarray]
"""The closed contours of one ROI, each (points, 3) in millimetres."""


def list_structures(path: Path, header: Dataset) -> dict[Label, list[Dataset]]:
    """Each ROI with its closed contours. Call it before other elements of `header` are accessed."""
    from pydicom.dataelem import RawDataElement

    limits.require_annotation_size(path, path.stat().st_size)
    # pydicom accepts an element that is shorter than its stated length.
    is_truncated = any(
        len(element.value or b"") < element.length != _UNDEFINED_LENGTH
        for element in header.elements()
        if isinstance(element, RawDataElement)
    )
    if is_truncated or "ROIContourSequence" not in header:
        raise EOFError("it is truncated: its contours are incomplete")
    contours: dict[int, list[Dataset]] = defaultdict(list)
    for item in header.ROIContourSequence:
        contours[int(item.ReferencedROINumber)] += item.get("ContourSequence") or []
    structures = {}
    for roi in header.StructureSetROISequence:
        items = contours[number := int(roi.ROINumber)]
        closed = [item for item in items if item.ContourGeometricType in _CLOSED_TYPES]
        # An ROI without any contour may be the lesion's, so another ROI is not the sole choice.
        structures[Label(str(roi.get("ROIName") or number), number, has_area=bool(closed) or not items)] = closed
    return structures


def read_structures(path: Path, header: Dataset, values: MaskValues) -> list[Structure]:
    """The selected ROIs."""
    structures = list_structures(path, header)
    return [list(map(_parse_contour, structures[label])) for label in select_labels(path, structures, values)]


def rasterize_structures(path: Path, structures: Sequence[Structure], scan: Scan) -> np.ndarray:
    """The voxels whose centres lie in or on a contour. A contour inside another of the same ROI is a hole."""
    if scan.affine is None:
        raise Refusal(
            f"{path} holds contours in patient coordinates, but its scan states no position. "
            "Give the DICOM series on which they were drawn."
        )
    lesion = np.zeros(scan.pixels.shape[:3], bool)
    for contours in structures:
        polygons: dict[int, dict[bytes, np.ndarray]] = defaultdict(dict)
        for contour in contours:
            index, points = _project_contour(path, contour, scan)
            polygons[index][points.tobytes()] = points  # A repeated contour is no hole.
        for index, distinct in polygons.items():
            lesion[index] |= _fill_with_edges(list(distinct.values()), lesion.shape[1:])
    return lesion


def _parse_contour(item: Dataset) -> np.ndarray:
    # pydicom would build an object for each of many thousand numbers.
    data = item.get_item("ContourData").value
    points = np.array(data.rstrip(b" \0").split(b"\\") if isinstance(data, bytes) else data, float).reshape(-1, 3)
    if len(points) != int(item.get("NumberOfContourPoints") or len(points)):
        raise EOFError(f"a contour has {len(points)} of its {item.NumberOfContourPoints} points")
    return points


def _project_contour(path: Path, contour: np.ndarray, scan: Scan) -> tuple[int, np.ndarray]:
    """The slice index, and the points as x and y from the slice's corner."""
    # For DICOM, the last affine has the slices at their stated positions.
    for affine in reversed(scan.get_affines()):
        voxels = np.linalg.solve(affine[:3, :3], (contour - affine[:3, 3]).T).T
        centre = (voxels.min(axis=0) + voxels.max(axis=0)) / 2 + 0.5
        is_inside = ((centre >= 0) & (centre < scan.pixels.shape[:3])).all()
        if is_inside and np.abs(voxels[:, 0] - int(centre[0])).max() <= SLICE_TOLERANCE:
            return int(centre[0]), parse_points(voxels[:, [2, 1]] + 0.5)
    position = ", ".join(f"{value:g}" for value in contour[0])
    raise Refusal(
        f"{path} has a contour at ({position}) mm that lies on no slice of its scan, which has "
        f"{describe_grid(affine, scan.pixels.shape)}. Give the whole series on which it was drawn."
    )


def _fill_with_edges(polygons: Sequence[np.ndarray], size: Size) -> np.ndarray:
    """Tools that trace a mask run the contour through the centres of its edge pixels, which must stay inside."""
    shifts = _EDGE_TOLERANCE_PIXELS * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    inside = np.logical_or.reduce([fill_polygons([polygon + shift for polygon in polygons], size) for shift in shifts])
    vertices = np.concatenate(polygons) - 0.5
    pixels = np.rint(vertices).astype(int)
    is_on_centre = (np.abs(vertices - pixels) <= _EDGE_TOLERANCE_PIXELS) & (pixels >= 0) & (pixels < size[::-1])
    columns, rows = pixels[is_on_centre.all(axis=1)].T
    inside[rows, columns] = True
    return np.asarray(inside)
