"""Spacing, scan area and slice order from DICOM headers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_ovary.data.readers.dicom import get_frame_value
from keras_ovary.errors import Refusal
from keras_ovary.imaging.boxes import Box

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_GAP_VARIATION = 0.1
_CENTIMETRES, _TWO_DIMENSIONAL = 3, 1


class Stack(NamedTuple):
    order: list[int]
    affine: np.ndarray
    """With the slices stacked along their normal, as NIfTI and ITK require."""
    sheared_affine: np.ndarray
    """With the slices at their stated positions. It differs from `affine` under gantry tilt."""


def get_spacing(header: Dataset, index: int = 0) -> tuple[float, float] | None:
    """Millimetres between rows and between columns. None if not stated, or if ultrasound regions differ in scale."""
    if spacings := [_get_region_spacing(region) for region in _get_calibrated_regions(header)]:
        return spacings[0] if np.allclose(spacings, spacings[0], rtol=0.01) else None
    spacing = get_frame_value(header, index, "PixelMeasuresSequence", "PixelSpacing")
    return (float(spacing[0]), float(spacing[1])) if spacing and min(spacing) > 0 else None


def is_calibrated(header: Dataset) -> bool:
    """False if a region exceeds the image, or if the spacing is the 1 mm that converters write as a placeholder."""
    if regions := _get_calibrated_regions(header):
        return not any(
            (region.get("RegionLocationMaxX1") or 0) > header.Columns
            or (region.get("RegionLocationMaxY1") or 0) > header.Rows
            for region in regions
        )
    return get_spacing(header) != (1, 1) or header.get("Modality") not in (None, "", "US", "OT", "SC")


def get_pixel_aspect_ratio(header: Dataset) -> float:
    """A pixel's height divided by its width."""
    regions = _get_calibrated_regions(header)
    sizes = _get_region_spacing(regions[0]) if regions else header.get("PixelAspectRatio")
    sizes = sizes or header.get("ImagerPixelSpacing")
    return float(sizes[0] / sizes[1]) if np.size(sizes) == 2 and min(sizes) > 0 else 1.0


def get_slice_spacing(header: Dataset) -> float | None:
    spacing = get_frame_value(header, 0, "PixelMeasuresSequence", "SpacingBetweenSlices")
    return abs(float(spacing)) if spacing else None


def get_scan_area(header: Dataset) -> Box | None:
    """The bounding box of all 2D regions. None if it exceeds the image, which was then resized after acquisition."""
    keywords = [f"RegionLocation{end}" for end in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
    regions = [item for item in _get_calibrated_regions(header) if item.get("RegionSpatialFormat") == _TWO_DIMENSIONAL]
    corners = np.array([[region.get(keyword) for keyword in keywords] for region in regions], float)
    if not regions or np.isnan(corners).any():
        return None
    left, top, right, bottom = map(int, (*corners.min(axis=0)[:2], *corners.max(axis=0)[2:]))
    if not (0 <= left < right <= header.Columns and 0 <= top < bottom <= header.Rows):
        return None
    return Box(left, top, right - left + 1, bottom - top + 1).clip_to(header.Rows, header.Columns)


def stack_planes(path: Path, planes: Sequence[tuple[Any, Any]], spacing: tuple[float, float] | None) -> Stack:
    """Order (position, orientation) pairs along their normal. Rejects those that form no regular grid."""
    positions, orientations = (np.array(values, float) for values in zip(*planes, strict=True))
    if np.ptp(orientations, axis=0).max() > 0.01:
        raise Refusal(f"{path} holds slices that are not parallel. Remove the localiser, or leave the series out.")
    along_row, along_column = orientations[0].reshape(2, 3)
    normal = np.cross(along_row, along_column)
    if abs(np.linalg.norm(normal) - 1) > 0.05:
        raise Refusal(f"{path} has the invalid image orientation {orientations[0].tolist()}. Export it again.")
    order = np.argsort(positions @ normal)
    steps = np.diff(positions[order], axis=0) if len(order) > 1 else normal[None]
    gaps = steps @ normal
    if gaps.min() < 1e-3:
        raise Refusal(f"{path} has several slices at one position. Export each echo, phase or b-value on its own.")
    if np.ptp(gaps) > MAX_GAP_VARIATION * gaps.mean():
        raise Refusal(
            f"{path} has gaps from {gaps.min():.3g} to {gaps.max():.3g} mm between its slices, so some are missing. "
            "Export the whole series again."
        )
    row_spacing, column_spacing = spacing or (1.0, 1.0)
    affines = np.stack([np.eye(4)] * 2)
    for affine, step in zip(affines, (normal * gaps.mean(), steps.mean(axis=0)), strict=True):
        affine[:3] = np.transpose([step, along_column * row_spacing, along_row * column_spacing, positions[order[0]]])
    return Stack(order.tolist(), *affines)


def _get_calibrated_regions(header: Dataset) -> list[Dataset]:
    """The ultrasound regions measured in centimetres: the 2D ones, if there are any."""
    regions = [
        region
        for region in header.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
        and region.get("PhysicalDeltaX")
        and region.get("PhysicalDeltaY")
    ]
    return [region for region in regions if region.get("RegionSpatialFormat") == _TWO_DIMENSIONAL] or regions


def _get_region_spacing(region: Dataset) -> tuple[float, float]:
    return 10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX)
