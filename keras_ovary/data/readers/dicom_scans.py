"""DICOM images, clips, volumes and series as scans. Only pixels and geometry leave in a `Scan`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_ovary.data import limits
from keras_ovary.data.readers import dicom
from keras_ovary.data.readers.dicom_geometry import (
    Stack,
    get_pixel_aspect_ratio,
    get_scan_area,
    get_slice_spacing,
    get_spacing,
    is_calibrated,
    stack_planes,
)
from keras_ovary.data.readers.dicom_pixels import join_frames, read_display_frames, require_pixel_data
from keras_ovary.data.readers.integrity import report_decoding_errors
from keras_ovary.data.readers.scan import FrameSelector, Scan
from keras_ovary.errors import Refusal

if TYPE_CHECKING:
    from pydicom import Dataset

VOLUME_MODALITIES = ("MR", "CT", "PT")


def read_dicom(path: Path, select_frames: FrameSelector) -> Scan:
    header = dicom.read_header(path)
    if not dicom.is_scan(header):
        kind = dicom.get_class_name(header).removesuffix(" Storage") or "non-image"
        raise Refusal(f"{path} is a DICOM {kind} object, not a scan. Give the images that it belongs to.")
    require_pixel_data(path)
    _reject_mosaic(path, header)
    frame_count = dicom.get_frame_count(header)
    limits.require_scan_size(path, frame_count, header.Rows, header.Columns, decoded_count=1)
    is_volume = frame_count > 1 and _is_volume(header)
    stack = _find_stack(path, header) if is_volume or dicom.is_slice(header) else None
    if stack:
        indices = stack.order
    else:
        indices = list(range(frame_count)) if is_volume else select_frames(frame_count, header.Rows * header.Columns)
    scan = _build_scan(join_frames([read_display_frames(path, header, indices)]), header, stack, is_volume)
    return replace(scan, frame_count=frame_count, frame_indices=tuple(indices))


def read_series(directory: Path, series: str | None = None) -> Scan:
    """The slices of one series, ordered along their normal regardless of file names and instance numbers."""
    headers = _read_slice_headers(directory, series)
    first = next(iter(headers.values()))
    _reject_mosaic(directory, first)
    frame_counts = {path: dicom.get_frame_count(header) for path, header in headers.items()}
    limits.require_scan_size(directory, sum(frame_counts.values()), first.Rows, first.Columns)
    grids = np.array([(head.Rows, head.Columns, *(get_spacing(head) or (1, 1))) for head in headers.values()])
    if not np.allclose(grids, grids[0], rtol=1e-3):
        raise Refusal(f"{directory} holds slices of different sizes or spacings. Remove the localiser or stray images.")
    planes = [dicom.get_plane(headers[path], index) for path, count in frame_counts.items() for index in range(count)]
    stack = stack_planes(directory, planes, get_spacing(first))
    parts = []
    for path, count in frame_counts.items():
        with report_decoding_errors(path):
            parts.append(read_display_frames(path, headers[path], range(count)))
    pixels = join_frames(parts)
    parts.clear()
    return _build_scan(pixels[stack.order], first, stack, is_volume=True)


def read_scan_headers(path: Path, series: str | None = None) -> list[Dataset]:
    """The header of a DICOM file, or those of a series in the order of `read_series`. Empty for other formats."""
    if not path.is_dir():
        return [dicom.read_header(path)] if path.is_file() and dicom.is_dicom(path) else []
    headers = list(_read_slice_headers(path, series).values())
    normal = np.cross(*np.reshape(np.array(dicom.get_plane(headers[0])[1], float), (2, 3)))
    return sorted(headers, key=lambda header: float(normal @ np.array(dicom.get_plane(header)[0], float)))


def find_frame_order(path: Path, header: Dataset) -> list[int]:
    """The index in a multi-frame file of each frame that `read_dicom` returns, if all are read."""
    frame_count = dicom.get_frame_count(header)
    stack = _find_stack(path, header) if frame_count > 1 and _is_volume(header) else None
    return stack.order if stack else list(range(frame_count))


def _read_slice_headers(directory: Path, series: str | None) -> dict[Path, Dataset]:
    slices = {}
    for path in filter(dicom.is_dicom, dicom.list_visible_files(directory)):
        with report_decoding_errors(path):
            header = dicom.read_header(path)
            if not dicom.is_scan(header) or not (series is None or series.startswith(dicom.get_series_uid(header))):
                continue
            # Skipping a file whose header is truncated could drop the first or last slice unnoticed.
            if not dicom.is_slice(header) or "BitsAllocated" not in header:
                require_pixel_data(path)
            elif series in (None, dicom.get_series_uid(header)):
                # A file that was copied within the directory is still one slice.
                slices[header.get("SOPInstanceUID") or path, str(dicom.get_plane(header)[0])] = (path, header)
    if (series_count := len({dicom.get_series_uid(header) for _, header in slices.values()})) != 1:
        raise Refusal(
            f"{directory} holds {series_count} DICOM series of slices, and a row needs exactly one. "
            "`keras-ovary cohort` writes a row for each image, clip and series in a directory."
        )
    return dict(slices.values())


def _is_volume(header: Dataset) -> bool:
    """Whether the frames of a multi-frame file differ in position, and not only in time."""
    if header.get("Modality") in VOLUME_MODALITIES or "Volume" in dicom.get_class_name(header):
        return True
    if str(header.get("DimensionOrganizationType")).startswith("3D") or "SliceLocationVector" in header:
        return True
    return bool(get_slice_spacing(header)) or any(
        len({str(position) for position, _ in _get_planes(header, system)}) > 1 for system in ("Patient", "Volume")
    )


def _get_planes(header: Dataset, system: str) -> list[tuple[Sequence[float], Sequence[float]]]:
    return [dicom.get_plane(header, index, system) for index in range(dicom.get_frame_count(header))]


def _find_stack(path: Path, header: Dataset) -> Stack | None:
    """None if the frames state no positions. A freehand or 4D ultrasound sweep has no grid, and keeps its order."""
    needs_grid = header.get("Modality") in VOLUME_MODALITIES and dicom.get_frame_count(header) > 1
    for system in ("Patient", "Volume"):
        planes = _get_planes(header, system)
        # A position at the top level of a multi-frame file is that of the first frame only.
        if all(map(all, planes)) and (len(planes) == 1 or "PerFrameFunctionalGroupsSequence" in header):
            with suppress(*(() if needs_grid else (Refusal,))):
                return stack_planes(path, planes, get_spacing(header))
    return None


def _build_scan(pixels: np.ndarray, header: Dataset, stack: Stack | None, is_volume: bool) -> Scan:
    slice_spacing = float(np.linalg.norm(stack.affine[:3, 0])) if stack else get_slice_spacing(header)
    return Scan(
        pixels=pixels,
        frame_count=len(pixels),
        is_volume=is_volume,
        is_ultrasound=dicom.is_ultrasound(header),
        spacing_mm=get_spacing(header),
        slice_spacing_mm=slice_spacing if is_volume and (stack or get_spacing(header)) else None,
        is_calibrated=is_calibrated(header),
        pixel_aspect_ratio=get_pixel_aspect_ratio(header),
        affine=stack.affine if stack else None,
        alternative_affines=(stack.sheared_affine,) if stack else (),
        region=get_scan_area(header),
    )


def _reject_mosaic(path: Path, header: Dataset) -> None:
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise Refusal(f"{path} tiles many slices in one image (ImageType MOSAIC). Convert it to NIfTI with dcm2niix.")
