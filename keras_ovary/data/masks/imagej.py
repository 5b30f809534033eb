"""ImageJ's .roi files and RoiSet .zip archives, parsed by roifile."""

import re
import zipfile
from collections import Counter
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from keras_ovary.data import limits
from keras_ovary.data.masks import raster
from keras_ovary.data.masks.selection import UNNAMED, Label
from keras_ovary.data.masks.shapes import AnnotatedImage, AnnotationFile, Shape
from keras_ovary.errors import Refusal

# The ROI Manager names an outline [SLICE-]Y-X, and appends a short counter to repeats.
_DEFAULT_NAME = re.compile(r"(?:(\d{4,})-)?\d{4,}-\d{4,}(?:-\d{1,3})?")
_AREA_TYPES = ("POLYGON", "RECT", "OVAL", "FREEHAND", "TRACED")
_OPEN_TYPES = ("LINE", "FREELINE", "POLYLINE", "ANGLE", "POINT", "NOROI")
_MOVE_TO, _CLOSE = 0, 4
_CURVE_STEPS = 16
_SECOND_HEADER_BYTES = 64
# ImageJ counts a pixel centre on a right edge as inside, and one on a left edge as outside.
_TIE_SHIFT = 1e-8


def list_roi_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [
        member
        for member in archive.infolist()
        if member.filename.lower().endswith(".roi") and not PurePosixPath(member.filename).name.startswith(".")
    ]


def read_imagej(path: Path) -> AnnotationFile:
    contents = _read_archive(path) if path.suffix.lower() == ".zip" else [(path.stem, path.read_bytes())]
    rois = [_parse_roi(name, content) for name, content in contents]
    frames = [_get_frame(path, roi) for roi in rois]
    area_counts = Counter(frame for roi, frame in zip(rois, frames, strict=True) if _has_area(roi))
    # One outline on each of several slices is one object, whatever names the ROI Manager gave them.
    is_one_object = max(area_counts.values(), default=0) == 1
    shapes, names = [], {roi.name for roi in rois}
    for roi, frame in zip(rois, frames, strict=True):
        label = Label(roi.name, has_area=_has_area(roi))
        if _DEFAULT_NAME.fullmatch(roi.name):
            label = label._replace(aliases=(UNNAMED,), is_part=is_one_object)
        elif is_one_object and (base_name := re.sub(r"-\d{1,3}$", "", roi.name)) in names:
            label = label._replace(name=base_name)
        shapes.append(Shape(label, partial(_draw_roi, roi), frame))
    return AnnotationFile(path, [AnnotatedImage("", shapes, ignores_exif=True)])


def _read_archive(path: Path) -> list[tuple[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        if not (members := list_roi_members(archive)):
            raise Refusal(f"{path} holds no .roi files. Save the outlines from ImageJ's ROI Manager.")
        limits.require_at_most(path, len(members), limits.MAX_SHAPES, "outlines", "Save those of one scan.")
        limits.require_annotation_size(path, sum(member.file_size for member in members))
        contents = []
        for member in members:
            # With a size, no more is decompressed than the directory states.
            with archive.open(member) as file:
                contents.append((PurePosixPath(member.filename).stem, file.read(member.file_size)))
        return contents


def _parse_roi(file_stem: str, content: bytes) -> Any:
    from roifile import ImagejRoi

    # roifile skips a truncated second header, which holds the name and the stack position.
    if content.startswith(b"Iout") and (offset := int.from_bytes(content[60:64])):
        name_offset, name_length = (int.from_bytes(content[offset + start :][:4]) for start in (16, 20))
        if max(offset + _SECOND_HEADER_BYTES, name_offset + 2 * name_length) > len(content):
            raise EOFError("it is truncated")
    roi = ImagejRoi.frombytes(content)
    if roi.roitype.name not in (*_AREA_TYPES, *_OPEN_TYPES):
        raise ValueError(f"it has the unknown ROI type {roi.roitype.value}")
    roi.name = roi.name or file_stem
    return roi


def _has_area(roi: Any) -> bool:
    return roi.roitype.name in _AREA_TYPES and roi.subtype.name not in ("TEXT", "IMAGE")


def _get_frame(path: Path, roi: Any) -> int | None:
    if min(roi.z_position, roi.t_position) > 1:
        raise Refusal(
            f"{path}: {roi.name} lies on slice {roi.z_position} at time point {roi.t_position}, but a scan has only "
            "one of these axes. Draw it on a 3D stack."
        )
    name = _DEFAULT_NAME.fullmatch(roi.name)
    position = max(roi.z_position, roi.t_position) or roi.position or int((name and name[1]) or 0)
    return position - 1 if position > 0 else None


def _draw_roi(roi: Any, size: raster.Size) -> np.ndarray:
    from roifile import ROI_OPTIONS

    box = (roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top)
    left, top, width, height = (roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.subpixelrect else box
    corners = raster.get_box_corners(left, top, width, height)
    raster.require_inside(corners, size)
    if roi.composite:
        polygons = _flatten_path(roi.multi_coordinates)
    elif roi.roitype.name == "OVAL":
        return raster.fill_ellipse(corners.mean(axis=0), (width / 2, height / 2), size)
    elif roi.roitype.name == "RECT":
        polygons = [_round_corners(corners, np.minimum(roi.rounded_rect_arc_size, [width, height]) / 2)]
    else:
        points = raster.parse_points(roi.coordinates())
        polygons = [_fit_spline(points) if roi.options & ROI_OPTIONS.SPLINE_FIT and len(points) > 2 else points]
    return raster.fill_polygons([polygon + _TIE_SHIFT * np.array([1, 0]) for polygon in polygons], size)


def _round_corners(corners: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """`corners` run clockwise from the top left. Radii of zero leave them sharp."""
    centres = corners + radii * [[1, 1], [-1, 1], [-1, -1], [1, -1]]
    angles = (np.arange(2, 6)[:, None] + np.linspace(0, 1, _CURVE_STEPS)) * np.pi / 2
    return np.asarray(centres[:, None] + radii * np.stack([np.cos(angles), np.sin(angles)], axis=-1)).reshape(-1, 2)


def _fit_spline(knots: np.ndarray) -> np.ndarray:
    """The file of a spline-fitted polygon holds only its knots. They are spaced by the root of their distance."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([knots, knots[:1]])
    positions = np.cumsum([0, *np.linalg.norm(np.diff(closed, axis=0), axis=1).clip(1e-6) ** 0.5])
    spline = CubicSpline(positions, closed, bc_type="periodic")
    return raster.parse_points(spline(np.linspace(0, positions[-1], _CURVE_STEPS * len(knots))))


def _flatten_path(path_data: np.ndarray) -> list[np.ndarray]:
    """The polygons of a composite ROI's Java path. roifile's own conversion rejects Bezier segments."""
    polygons: list[list[np.ndarray]] = []
    index, steps = 0, np.linspace(0, 1, _CURVE_STEPS)[1:, None, None]
    while index < len(path_data):
        # The operations between _MOVE_TO and _CLOSE are Bezier segments of that degree.
        if (operation := int(path_data[index])) not in range(_CLOSE + 1):
            raise ValueError(f"its path has the unknown operation {operation}")
        point_count = {_MOVE_TO: 1, _CLOSE: 0}.get(operation, operation)
        points = path_data[index + 1 : index + 1 + 2 * point_count].reshape(point_count, 2)
        index += 1 + 2 * point_count
        if operation == _MOVE_TO:
            polygons.append([])
        if point_count > 1:
            curve = np.vstack([polygons[-1][-1], points])[None]
            for _ in range(point_count):
                curve = curve[:, :-1] * (1 - steps) + curve[:, 1:] * steps
            points = curve[:, 0]
        polygons[-1].extend(points)
    # The limit on the length holds for all parts together.
    raster.parse_points(np.concatenate(polygons))
    return [np.array(polygon, float) for polygon in polygons]
