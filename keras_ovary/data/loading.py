"""From a row to its sample, and from a predicted outline back to a file that matches the input."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_ovary import files
from keras_ovary.data import limits
from keras_ovary.data.masks.reading import MaskFile, read_mask_file
from keras_ovary.data.readers.dispatch import decode_scan
from keras_ovary.data.readers.geometry import Reorientation
from keras_ovary.data.readers.scaling import SCALING_RULE as SCALING_RULE
from keras_ovary.data.readers.scaling import scale_pixels
from keras_ovary.data.readers.scan import FrameSelector, Scan, sample_frame_indices
from keras_ovary.data.readers.volumes import write_volume
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors

MIN_CLIP_FRAMES = 8
MAX_FRAME_STRIDE = 10
CLIP_RULE = (
    f"At least {MIN_CLIP_FRAMES} evenly spaced frames of a clip are used, at most {MAX_FRAME_STRIDE} apart, "
    "and every frame that its mask marks."
)


def load_sample(row: Row, options: TableOptions | None = None) -> Sample:
    """Decode a row's scan and masks. Volumes come in the radiologist's view, however they were stored."""
    try:
        return _build_sample(row, options or TableOptions())
    except Refusal as refusal:
        raise Refusal(*(f"{row.location}: {error}" if row.location else error for error in refusal.faults)) from refusal


def write_mask(labels: np.ndarray, layout: Mapping[str, Any], stem: Path) -> Path:
    """Write (frames, rows, columns) labels as STEM.png for an image, else as STEM.nii.gz.

    Each frame of a clip gets the labels of the nearest sampled frame.
    """
    if layout.get("kind", "picture") == "picture":
        path = stem.with_name(f"{stem.name}.png")
        image = Image.fromarray(labels[0].astype(np.uint8) * np.uint8(255 if labels.dtype == bool else 1))
        with files.write_atomically(path) as temporary_path:
            image.save(temporary_path)
        return path
    path = stem.with_name(f"{stem.name}.nii.gz")
    affine = np.array(layout["affine"]) if "affine" in layout else None
    with files.write_atomically(path) as temporary_path:
        write_volume(temporary_path, restore_scan_layout(labels, layout), affine)
    return path


def restore_scan_layout(labels: np.ndarray, layout: Mapping[str, Any]) -> np.ndarray:
    """A sample's `labels` as uint8, with every frame of the scan and in the axis order of `Scan.pixels`."""
    if layout.get("kind") == "clip":
        labels = select_nearest_frames(labels, layout, range(layout["frames"]))
    return Reorientation(*layout.get("turn", ())).undo(labels).astype(np.uint8)


def select_nearest_frames(labels: np.ndarray, layout: Mapping[str, Any], frame_indices: Sequence[int]) -> np.ndarray:
    """For each of a clip's `frame_indices`, the frame of `labels` that was loaded nearest to it."""
    indices = np.array(layout.get("frame_indices") or sample_frame_indices(layout["frames"], len(labels)))
    return labels[np.searchsorted((indices[:-1] + indices[1:]) / 2, frame_indices, side="right")]


def drop_annotated_frames(sample: Sample) -> Sample:
    """A newly loaded clip without the frames that were loaded only because a mask marks them.

    Those frames would lead a pipeline that takes no mask to the lesion. Any other sample is returned as it is.
    """
    if not (annotated := set(sample.layout.get("annotated_indices", ()))):
        return sample
    indices = sample.layout["frame_indices"]
    positions = [position for position, index in enumerate(indices) if index not in annotated]
    sampled = replace(
        sample,
        source_frames=sample.source_frames[positions],
        source_mask=None if sample.source_mask is None else sample.source_mask[positions],
        source_second_mask=None if sample.source_second_mask is None else sample.source_second_mask[positions],
        layout={**sample.layout, "frame_indices": [indices[p] for p in positions], "annotated_indices": []},
    )
    sampled.cache_key = f"{sample.cache_key}|sampled"
    return sampled


def select_clip_frames(frame_count: int, pixel_count: int, marked_frames: Sequence[int] = ()) -> list[int]:
    """The frames of `CLIP_RULE`. The stride grows only where they would exceed the voxel limit."""
    marked = {index for index in marked_frames if 0 <= index < frame_count}
    return sorted(marked.union(_sample_clip_frames(frame_count, pixel_count, len(marked))))


def _sample_clip_frames(frame_count: int, pixel_count: int, marked_count: int) -> list[int]:
    affordable_count = limits.MAX_VOXELS // max(pixel_count, 1) - marked_count
    sampled_count = max(MIN_CLIP_FRAMES, min(math.ceil(frame_count / MAX_FRAME_STRIDE), affordable_count))
    return sample_frame_indices(frame_count, sampled_count)


def _build_sample(row: Row, options: TableOptions) -> Sample:
    errors: list[str] = []
    mask_files, second_mask_files = (
        _read_mask_files(paths, row, options.mask_values, errors)
        for paths in ((row.mask, *row.extra_masks), [row.second_mask])
    )
    marked_frames = [index for mask_file in (*mask_files, *second_mask_files) for index in mask_file.marked_frames]
    try:
        scan = _get_scan(row, partial(select_clip_frames, marked_frames=marked_frames))
    except Refusal as refusal:
        raise Refusal(*refusal.faults, *errors) from refusal
    reorientation = scan.find_display_reorientation()
    spacing, slice_spacing = (scan.spacing_mm, scan.slice_spacing_mm) if scan.is_calibrated else (None, None)
    if scan.affine is not None and scan.is_volume and spacing:
        steps = np.linalg.norm(scan.affine[:3, list(reorientation.order)], axis=0).tolist()
        slice_spacing, spacing = steps[0], (steps[1], steps[2])

    def merge_lesions(parts: Sequence[MaskFile]) -> np.ndarray | None:
        lesions = []
        with collect_errors(errors):
            lesions = [part.find_lesion(scan) for part in parts]
        return np.ascontiguousarray(reorientation.apply(np.logical_or.reduce(lesions))) if lesions else None

    mask, second_mask = merge_lesions(mask_files), merge_lesions(second_mask_files)
    frames = scale_pixels(reorientation.apply(scan.pixels), scan)
    raise_if_errors([*errors, *_find_box_errors(row, *frames.shape[1:3])])
    if spacing is None and row.spacing_mm:
        spacing = (row.spacing_mm * scan.pixel_aspect_ratio, row.spacing_mm)
    return Sample(
        row=row,
        source_frames=frames,
        source_mask=mask,
        source_second_mask=second_mask,
        is_volume=scan.is_volume,
        spacing_mm=spacing,
        slice_spacing_mm=slice_spacing,
        region=scan.region,
        layout={"pixel_aspect_ratio": scan.pixel_aspect_ratio, **_build_layout(scan, reorientation, marked_frames)},
    )


def _read_mask_files(
    paths: Sequence[Path | None], row: Row, mask_values: Sequence[str], errors: list[str]
) -> list[MaskFile]:
    mask_files = []
    for path in filter(None, paths):
        with collect_errors(errors):
            mask_files.append(read_mask_file(path, row, mask_values))
    return mask_files


def _get_scan(row: Row, select_frames: FrameSelector) -> Scan:
    if (scan := row.scan) is None:
        return decode_scan(row.image, row.series, select_frames)
    frame_count, rows, columns = scan.pixels.shape[:3]
    # A clip that `read_scan` has sampled already is used as it is.
    if not scan.is_volume and frame_count == scan.frame_count > 1:
        indices = select_frames(frame_count, rows * columns)
        scan = replace(scan, pixels=scan.pixels[indices], frame_indices=tuple(indices))
    limits.require_scan_size(row.image, frame_count, rows, columns, len(scan.pixels))
    return scan


def _find_box_errors(row: Row, rows: int, columns: int) -> list[str]:
    """A box may overshoot by the one pixel that rounding adds."""
    return [
        f"{name} {' '.join(map(str, box))} reaches outside {row.image}, which is {columns} x {rows} pixels. "
        "Give it as x y width height, in the pixels of this file."
        for name, box in (("box", row.box), ("roi", row.roi))
        if box and not (0 <= box.x < columns >= box.x + box.width - 1 and 0 <= box.y < rows >= box.y + box.height - 1)
    ]


def _build_layout(scan: Scan, reorientation: Reorientation, marked_frames: Sequence[int]) -> dict[str, Any]:
    if scan.is_volume and scan.affine is not None:
        return {"kind": "volume", "affine": scan.affine.tolist(), "turn": [list(part) for part in reorientation]}
    if scan.is_volume:
        return {"kind": "volume"}
    if scan.frame_count > 1:
        indices = scan.get_frame_indices()
        marked = set(indices).intersection(marked_frames)
        sampled = set(_sample_clip_frames(scan.frame_count, math.prod(scan.pixels.shape[1:3]), len(marked)))
        # The frames of a clip that the caller has sampled do not depend on its mask.
        annotated = sorted(marked - sampled) if set(indices) == marked | sampled else []
        return {"kind": "clip", "frames": scan.frame_count, "frame_indices": indices, "annotated_indices": annotated}
    return {"kind": "picture"} | ({} if scan.affine is None else {"affine": scan.affine.tolist()})
