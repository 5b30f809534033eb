"""An expert's mask, in any supported format, as the lesion on its scan's own grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from PIL import Image

from keras_ovary.data.masks import annotations as annotation_files
from keras_ovary.data.masks import references, segments, structures
from keras_ovary.data.masks.alignment import align_mask, find_stored_order
from keras_ovary.data.masks.contours import fill_contours
from keras_ovary.data.masks.selection import Label
from keras_ovary.data.masks.values import MaskValues, find_lesion, parse_mask_values
from keras_ovary.data.readers import dicom
from keras_ovary.data.readers.dicom_scans import read_scan_headers
from keras_ovary.data.readers.dispatch import read_scan
from keras_ovary.data.readers.images import IMAGE_SUFFIXES, get_display_pixels, is_grey, is_lossy_image, read_image
from keras_ovary.data.readers.integrity import report_decoding_errors
from keras_ovary.data.readers.scan import Scan
from keras_ovary.data.readers.volumes import decode_volume, is_volume_file, open_volume
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal

if TYPE_CHECKING:
    from pydicom import Dataset


class MaskFile(NamedTuple):
    """A decoded mask. It is read before its scan, since it decides which frames of a clip are decoded."""

    marked_frames: list[int]
    find_lesion: Callable[[Scan], np.ndarray]
    """Returns the bool lesion, with the frames, rows and columns of the scan's `pixels`."""


def read_mask_file(path: Path, row: Row, mask_values: Sequence[str] = ()) -> MaskFile:
    """A mask of `row`'s scan. `mask_values` are the labels, colours or segment names that count as lesion."""
    with report_decoding_errors(path):
        mask_file = _read_mask_file(path, row, parse_mask_values(mask_values))

    def find_lesion_or_report(scan: Scan) -> np.ndarray:
        # Shapes are decoded only once the scan's size is known.
        with report_decoding_errors(path):
            return mask_file.find_lesion(scan)

    return mask_file._replace(find_lesion=find_lesion_or_report)


def read_labels(path: Path) -> list[Label] | None:
    """The named segments of a mask file, without decoding pixels. None if its format has no names."""
    with report_decoding_errors(path):
        if annotation_files.has_annotation_suffix(path):
            return annotation_files.open_annotations(path).labels
        if path.suffix.lower() in (".nrrd", ".nhdr") and segments.has_slicer_segments(reader := open_volume(path)):
            return list(segments.list_slicer_labels(reader).values())
        if (header := _read_dicom_header(path)) is None:
            return None
        if references.is_structure_set(header):
            return list(structures.list_structures(path, header))
        return list(segments.list_seg_labels(header).values()) if references.is_segmentation(header) else None


def _read_mask_file(path: Path, row: Row, values: MaskValues) -> MaskFile:
    if annotation_files.has_annotation_suffix(path):
        return _read_shapes(path, row, values)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        if values.names and not values.numbers:
            raise Refusal(
                f"{path} has no named segments, so --mask-value takes a number or a colour such as #ff0000; "
                f"got {values.names[0]!r}."
            )
        use_palette_index = any(len(value) == 1 for value in values.numbers)
        mask = read_image(path, decode=lambda image: _get_painted_pixels(image, use_palette_index))
        return _build_mask_file(path, mask, values, is_lossy_image(path))
    if is_volume_file(path):
        if segments.has_slicer_segments(reader := open_volume(path)):
            return _build_mask_file(path, segments.read_slicer_segments(path, reader, values), values)
        return _build_mask_file(path, decode_volume(path, reader), values)
    header = _read_dicom_header(path)
    if header is not None and (references.is_structure_set(header) or references.is_segmentation(header)):
        return _read_dicom_object(path, header, row, values)
    return _build_mask_file(path, read_scan(path), values)


def _read_dicom_header(path: Path) -> Dataset | None:
    return dicom.read_header(path) if path.is_file() and dicom.is_dicom(path) else None


def _read_shapes(path: Path, row: Row, values: MaskValues) -> MaskFile:
    file = annotation_files.open_annotations(path)
    image, labels = annotation_files.find_annotated_image(file, row.image), file.select_labels(values)
    shapes = [shape for shape in image.shapes if shape.label.has_area and shape.label in labels]
    marked_frames = [shape.frame for shape in shapes if shape.frame is not None]

    def draw_lesion(scan: Scan) -> np.ndarray:
        annotation_files.require_embedded_scan(file, image, row.image, scan)
        order = annotation_files.find_stack_order(path, row.image, row.series, scan) if marked_frames else [0]
        return annotation_files.draw_shapes(path, image, shapes, scan, order)

    return MaskFile(marked_frames, draw_lesion)


def _read_dicom_object(path: Path, header: Dataset, row: Row, values: MaskValues) -> MaskFile:
    is_structure_set = references.is_structure_set(header)
    contours = structures.read_structures(path, header, values) if is_structure_set else []
    frames = [] if is_structure_set else segments.read_seg_frames(path, header, values)

    def build_lesion_mask(scan: Scan) -> np.ndarray:
        uids = references.get_scan_uids(read_scan_headers(row.image, row.series))
        references.require_same_scan(path, references.get_referenced_uids(header), uids, scan.affine is not None)
        if is_structure_set:
            return structures.rasterize_structures(path, contours, scan)
        return segments.align_seg_frames(path, frames, scan, uids.instances)

    return MaskFile([frame.source_frame for frame in frames if frame.source_frame is not None], build_lesion_mask)


def _build_mask_file(path: Path, mask: Scan, values: MaskValues, is_lossy: bool = False) -> MaskFile:
    def find_aligned_lesion(scan: Scan) -> np.ndarray:
        pixels = align_mask(path, mask, scan)
        if pixels.dtype == bool:
            return pixels
        # Contours and soft edges lie in the plane that a viewer shows, which need not be the stored one.
        view = scan.find_display_reorientation()
        pixels = view.apply(pixels)
        lesion = find_lesion(path, pixels, view.apply(scan.pixels), values.numbers, is_lossy)
        return view.undo(fill_contours(path, lesion, pixels))

    frames = mask.pixels if mask.affine is None else find_stored_order(mask.pixels, mask.affine).apply(mask.pixels)
    marked_frames = [index for index, frame in enumerate(frames) if (frame != frame[0, 0]).any()]
    return MaskFile(marked_frames, find_aligned_lesion)


def _get_painted_pixels(image: Image.Image, use_palette_index: bool) -> np.ndarray:
    """As displayed, with transparent pixels as background. Black paint shows only in its alpha or palette index."""
    pixels = get_display_pixels(image)
    if image.mode == "P" and (not pixels.any() or (use_palette_index and not is_grey(pixels))):
        return np.asarray(image)
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        # Some tools leave alpha at zero throughout; then only an unpainted layer is background.
        if not alpha.all() and (alpha.any() or (pixels == pixels[0, 0]).all()):
            pixels = cv2.bitwise_and(pixels, pixels, mask=alpha)
            return pixels if pixels.any() else alpha
    return pixels
