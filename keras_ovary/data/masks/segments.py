"""Masks with named segments, which may overlap: DICOM SEG and 3D Slicer's .seg.nrrd."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_ovary.data import limits
from keras_ovary.data.masks.alignment import align_mask, find_placement, make_grid_error, make_size_error
from keras_ovary.data.masks.selection import Label, select_labels
from keras_ovary.data.masks.values import MaskValues
from keras_ovary.data.readers import dicom
from keras_ovary.data.readers.dicom_geometry import get_spacing, stack_planes
from keras_ovary.data.readers.dicom_pixels import read_stored_frames, require_pixel_data
from keras_ovary.data.readers.scan import Scan
from keras_ovary.data.readers.volumes import decode_volume
from keras_ovary.errors import Refusal

if TYPE_CHECKING:
    from pydicom import Dataset


_DEFAULT_NAME = re.compile(r"Segment[_ ]?\d+(_\d+)?")


class SegFrame(NamedTuple):
    """One non-empty frame of a DICOM SEG object."""

    image: Scan
    source_frame: int | None
    """The index of the frame of a multi-frame scan that it refers to."""
    source_instance: str | None
    """The SOP instance UID of the image that it refers to."""


def has_slicer_segments(reader: Any) -> bool:
    return bool(reader.HasMetaDataKey("Segment0_Name"))


def list_slicer_labels(reader: Any) -> dict[int, Label]:
    """By the segment's index in the header."""
    matches = (re.fullmatch(r"Segment(\d+)_Name", key) for key in reader.GetMetaDataKeys())
    return {
        index: Label(reader.GetMetaData(f"Segment{index}_Name"), _get_slicer_number(reader, index, "LabelValue", 1))
        for index in sorted(int(match[1]) for match in matches if match)
    }


def list_seg_labels(header: Dataset) -> dict[int, Label]:
    """By segment number, without a label map's background."""
    return {
        item.SegmentNumber: Label(str(item.get("SegmentLabel") or item.SegmentNumber), item.SegmentNumber)
        for item in header.get("SegmentSequence") or ()
        if item.SegmentNumber
    }


def read_slicer_segments(path: Path, reader: Any, values: MaskValues) -> Scan:
    """The union of the selected segments, as a bool volume."""
    volume, labels = decode_volume(path, reader, has_layers=True), list_slicer_labels(reader)

    def extract_segment(index: int) -> np.ndarray:
        # Before version 4.11, each segment had its own layer and no label value.
        layer = volume.pixels[..., _get_slicer_number(reader, index, "Layer", index)]
        has_value = reader.HasMetaDataKey(f"Segment{index}_LabelValue")
        return np.asarray(layer == labels[index].number if has_value else layer != 0)

    lesion = np.zeros(volume.pixels.shape[:3], bool)
    non_empty = {index for index in labels if extract_segment(index).any()}
    for index in _select_segments(path, labels, non_empty, values):
        lesion |= extract_segment(index)
    return replace(volume, pixels=lesion)


def read_seg_frames(path: Path, header: Dataset, values: MaskValues) -> list[SegFrame]:
    """The frames of the selected segments of a binary, fractional or label map SEG object."""
    require_pixel_data(path)
    frame_count = dicom.get_frame_count(header)
    limits.require_scan_size(path, frame_count, header.Rows, header.Columns)
    pixels = read_stored_frames(path, header, range(frame_count))
    is_label_map = header.get("SegmentationType") == "LABELMAP"
    if not is_label_map:
        pixels = pixels >= (header.get("MaximumFractionalValue") or 1) / 2
    numbers_by_frame = [
        set(np.unique(frame).tolist()) - {0}
        if is_label_map
        else {_get_segment_number(header, index)}
        if frame.any()
        else set()
        for index, frame in enumerate(pixels)
    ]
    non_empty = set().union(*numbers_by_frame)
    labels = {number: Label(str(number), number) for number in sorted(non_empty)} | list_seg_labels(header)
    selected = _select_segments(path, labels, non_empty, values)
    return [
        _build_seg_frame(path, header, index, np.isin(frame, selected) if is_label_map else frame)
        for index, frame in enumerate(pixels)
        if numbers_by_frame[index].intersection(selected)
    ]


def align_seg_frames(path: Path, frames: Sequence[SegFrame], scan: Scan, instance_uids: Collection[str]) -> np.ndarray:
    """Put each frame where its position says, or else on the frame that it refers to."""
    lesion = np.zeros(scan.pixels.shape[:3], bool)
    positions = {frame_index: position for position, frame_index in enumerate(scan.get_frame_indices())}
    for image, source_frame, source_instance in frames:
        if image.affine is not None and scan.affine is not None:
            if not (placement := find_placement(image, scan)):
                raise make_grid_error(path, image, scan)
            lesion[placement[0]] |= placement[1]
        elif source_instance and len(instance_uids) == 1 and source_instance not in instance_uids:
            continue  # One object may hold the outlines of several images.
        elif scan.frame_count == 1:
            lesion |= align_mask(path, replace(image, affine=None), scan)
        elif source_frame not in positions:
            raise Refusal(
                f"{path} has a frame that refers to none of its scan's {scan.frame_count} frames, by position or by "
                "number. Export the segmentation from this scan again."
            )
        elif image.pixels.shape[1:] != lesion.shape[1:]:
            raise make_size_error(path, image.pixels.shape, (1, *lesion.shape[1:]))
        else:
            lesion[positions[source_frame]] |= image.pixels[0]
    return lesion


def _select_segments(
    path: Path, labels: Mapping[int, Label], non_empty: Container[int], values: MaskValues
) -> list[int]:
    """An empty segment that was never named is a leftover. One that was may be the lesion's, and needs a choice."""
    used = [label for key, label in labels.items() if key in non_empty or not _DEFAULT_NAME.fullmatch(label.name)]
    selected = select_labels(path, used, values) if non_empty else set()
    return [key for key, label in labels.items() if label in selected]


def _get_slicer_number(reader: Any, index: int, field: str, default: int) -> int:
    key = f"Segment{index}_{field}"
    return int(reader.GetMetaData(key)) if reader.HasMetaDataKey(key) else default


def _get_segment_number(header: Dataset, index: int) -> int:
    return int(dicom.get_frame_value(header, index, "SegmentIdentificationSequence", "ReferencedSegmentNumber") or 1)


def _build_seg_frame(path: Path, header: Dataset, index: int, pixels: np.ndarray) -> SegFrame:
    plane = dicom.get_plane(header, index)
    affine = stack_planes(path, [plane], get_spacing(header, index)).affine if all(plane) else None
    sources = dicom.get_frame_value(header, index, "DerivationImageSequence", "SourceImageSequence")
    frame_number = sources[0].get("ReferencedFrameNumber") if sources else None
    source_frame = frame_number - 1 if isinstance(frame_number, int) else None
    source_instance = sources[0].get("ReferencedSOPInstanceUID") if sources else None
    return SegFrame(Scan(pixels=pixels[None], frame_count=1, affine=affine), source_frame, source_instance)
