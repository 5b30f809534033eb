"""Opening the files of 2D drawing tools, and drawing their shapes on a scan."""

import re
import threading
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_ovary import files
from keras_ovary.data import limits
from keras_ovary.data.masks import coco, imagej, labelme, via
from keras_ovary.data.masks.alignment import make_size_error
from keras_ovary.data.masks.raster import OutsideImageError
from keras_ovary.data.masks.shapes import AnnotatedImage, AnnotationFile, Shape
from keras_ovary.data.readers.dicom_scans import read_scan_headers
from keras_ovary.data.readers.images import apply_exif_orientation
from keras_ovary.data.readers.integrity import report_decoding_errors
from keras_ovary.data.readers.scaling import scale_pixels
from keras_ovary.data.readers.scan import Scan
from keras_ovary.errors import Refusal

ANNOTATION_SUFFIXES = (".json", ".csv", ".roi", ".zip")
MIN_CORRELATION_SAME_NAME, MIN_CORRELATION_OTHER_NAME = 0.8, 0.98
"""Between a scan and the copy that LabelMe embeds, which may be a JPEG."""
_MAX_CACHED_BYTES = 2 * limits.MAX_ANNOTATION_BYTES
_SNIFFED_BYTES = 1 << 16
_SIGNATURES = {
    ".json": re.compile(rb'"(shapes|imagePath|annotations|file_name|supercategory|regions|_via_settings)"\s*:'),
    ".csv": re.compile(rb"\A.*region_shape_attributes"),
}

_cache: dict[tuple[Path, int, int], AnnotationFile | tuple[str, ...]] = {}
_cache_lock = threading.Lock()


class NotAnnotationError(Refusal):
    """A well-formed file holds something other than outlines."""


def has_annotation_suffix(path: Path) -> bool:
    return path.suffix.lower() in ANNOTATION_SUFFIXES


def is_annotation_file(path: Path) -> bool:
    """Tells outlines, even damaged ones, from the sidecars, tables and archives that also lie beside scans."""
    if not has_annotation_suffix(path):
        return False
    with path.open("rb") as file:
        prefix = file.read(_SNIFFED_BYTES)
    if (suffix := path.suffix.lower()) == ".zip":
        try:
            with zipfile.ZipFile(path) as archive:
                return bool(imagej.list_roi_members(archive))
        except zipfile.BadZipFile:
            return b".roi" in prefix[:256]
    if suffix in _SIGNATURES and not _SIGNATURES[suffix].search(prefix):
        return False
    try:
        open_annotations(path)
    except Refusal as refusal:
        return not isinstance(refusal, NotAnnotationError)
    return True


def open_annotations(path: Path) -> AnnotationFile:
    """A file for many images is parsed once, however many rows and threads ask for it, and even if it is damaged."""
    with report_decoding_errors(path), _cache_lock:
        status = path.stat()
        limits.require_annotation_size(path, status.st_size)
        if (result := _cache.get(key := (path.absolute(), status.st_mtime_ns, status.st_size))) is None:
            try:
                with report_decoding_errors(path):
                    result = _parse_file(path.absolute())
            except NotAnnotationError:
                raise
            except Refusal as refusal:
                result = refusal.faults
            if isinstance(result, tuple) or len(result.images) > 1:
                while sum(size for _, _, size in _cache) + status.st_size > _MAX_CACHED_BYTES:
                    del _cache[next(iter(_cache))]
                _cache[key] = result
    if isinstance(result, tuple):
        raise Refusal(*result)
    return result


def find_annotated_image(annotations: AnnotationFile, scan_path: Path) -> AnnotatedImage:
    """An image that has no name, or that is embedded, is compared with the scan when it is drawn."""
    if len(annotations.images) == 1 and (annotations.images[0].embedded or not annotations.images[0].name):
        return annotations.images[0]
    return annotations.find_image(scan_path)


def require_embedded_scan(annotations: AnnotationFile, image: AnnotatedImage, scan_path: Path, scan: Scan) -> None:
    """An embedded image identifies its scan better than a name does."""
    if not image.embedded:
        return
    embedded = labelme.decode_embedded_image(annotations.path, image.embedded)
    if embedded.shape != scan.pixels.shape[1:3]:
        raise make_size_error(annotations.path, (1, *embedded.shape), (1, *scan.pixels.shape[1:3]))
    frame = scale_pixels(scan.pixels[:1], scan)[0]
    brightness = frame[..., 0] if frame.shape[2] == 1 else frame @ np.array([0.299, 0.587, 0.114], np.float32)
    is_named = bool(annotations.find_candidates(scan_path))
    if np.ptp(embedded) and np.ptp(brightness):
        correlation = np.corrcoef(embedded.ravel(), brightness.ravel())[0, 1]
        is_same = correlation >= (MIN_CORRELATION_SAME_NAME if is_named else MIN_CORRELATION_OTHER_NAME)
    else:
        is_same = is_named
    if not is_same:
        raise Refusal(
            f"{annotations.path} belongs to another image: the one that it embeds, {image.name}, differs from "
            f"{scan_path}. Give the scan's own outline."
        )


def draw_shapes(
    path: Path, image: AnnotatedImage, shapes: Sequence[Shape], scan: Scan, stack_order: Sequence[int]
) -> np.ndarray:
    """The union of `shapes`, with the shape of `scan.pixels`, whose frames have the indices `stack_order` in a tool."""
    size = scan.pixels.shape[1:3]
    stored_size = apply_exif_orientation(np.broadcast_to(0, (1, *size)), scan.exif_orientation).shape[1:]
    if image.size not in (None, size, stored_size):
        raise make_size_error(path, (1, *(image.size or ())), (1, *size))
    is_stored = image.ignores_exif or image.size not in (None, size)
    lesion = np.zeros((len(scan.pixels), *(stored_size if is_stored else size)), bool)
    limit = min(limits.MAX_SHAPES, limits.MAX_DRAWN_PIXELS // lesion[0].size)
    limits.require_at_most(path, len(shapes), limit, "outlines on one scan", "Remove those that are not lesion.")
    positions = {index: position for position, index in enumerate(stack_order)}
    for shape in shapes:
        if shape.frame is None and scan.frame_count > 1:
            raise Refusal(
                f"{path} does not say on which of its scan's {scan.frame_count} frames '{shape.label.name}' lies. "
                "Outline clips and volumes in 3D Slicer or ITK-SNAP, or add each slice's ROI to ImageJ's ROI Manager."
            )
        if (shape.frame or 0) not in positions:
            raise Refusal(
                f"{path} has an outline on frame {(shape.frame or 0) + 1}, but its scan has {scan.frame_count}. "
                "Give the scan on which it was drawn."
            )
        try:
            lesion[positions[shape.frame or 0]] |= shape.draw(lesion.shape[1:])
        except OutsideImageError as error:
            raise Refusal(
                f"{path}: '{shape.label.name}' {error}, outside its scan of {size[1]} x {size[0]} pixels. "
                "Give the scan on which it was drawn, at its original size."
            ) from error
    return apply_exif_orientation(lesion, scan.exif_orientation) if is_stored else lesion


def find_stack_order(path: Path, scan_path: Path, series: str | None, scan: Scan) -> list[int]:
    """The index of each frame in ImageJ, which stacks a file in stored order and a DICOM series by instance number."""
    if not scan_path.is_dir():
        return scan.get_frame_indices()
    numbers = [header.get("InstanceNumber") for header in read_scan_headers(scan_path, series)]
    if len(set(numbers) - {None}) < scan.frame_count:
        raise Refusal(
            f"{path} places outlines by stack position, but the slices of {scan_path} have no distinct instance "
            "numbers that give their order. Save the outlines as DICOM SEG, RTSTRUCT, NIfTI or NRRD."
        )
    return np.argsort(np.argsort(np.array(numbers, int))).tolist()


def _parse_file(path: Path) -> AnnotationFile:
    if (suffix := path.suffix.lower()) in (".roi", ".zip"):
        return imagej.read_imagej(path)
    try:
        if suffix == ".csv":
            return via.parse_via(path, via.read_via_csv(path))
        if isinstance(content := files.read_json(path), dict):
            if isinstance(content.get("shapes"), list):
                return labelme.parse_labelme(path, content)
            if {"images", "annotations"} <= content.keys():
                return coco.parse_coco(path, content)
            if entries := via.get_via_entries(content):
                return via.parse_via(path, entries)
    except KeyError as error:
        raise ValueError(f"it lacks the field {error}") from error
    raise NotAnnotationError(
        f"{path} is not a LabelMe, COCO, VIA 1 or VIA 2 file. Export the outlines as one of these."
    )
