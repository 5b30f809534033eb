"""Writing a predicted outline in the format of an annotation tool."""

import base64
import io
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from keras_ovary import files
from keras_ovary.data.loading import restore_scan_layout, write_mask
from keras_ovary.data.masks.labelme import draw_labelme_points
from keras_ovary.data.masks.seg_writing import find_source_error, write_dicom_seg
from keras_ovary.data.readers import dicom
from keras_ovary.data.readers.images import IMAGE_SUFFIXES, count_image_frames
from keras_ovary.data.readers.integrity import report_decoding_errors
from keras_ovary.data.readers.volumes import is_volume_file, write_volume
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal, raise_if_errors

MASK_FORMATS = ("image", "labelme", "seg.nrrd", "dicom-seg")
NOTICE = "Automatic outline by keras-ovary. For research use only."
_SUFFIXES = {"labelme": ".json", "seg.nrrd": ".seg.nrrd", "dicom-seg": ".dcm"}
_SLICER_COLOURS = ("0.9 0.6 0", "0.35 0.7 0.9", "0 0.6 0.5", "0.8 0.6 0.7")


def write_outline(labels: np.ndarray, sample: Sample, stem: Path, format: str = "image") -> Path:
    """Write `labels`, of the shape of `sample.source_frames`, to `stem` plus the suffix of `format`.

    A bool outline is named "lesion". The segments of integer labels are named by their values.
    """
    if format == "image":
        return write_mask(labels, sample.layout, stem)
    raise_if_errors(find_format_errors(format, [sample.row]))
    voxels, path = restore_scan_layout(labels, sample.layout), stem.with_name(stem.name + _SUFFIXES[format])
    values = range(1, max(int(voxels.max()), 1) + 1)
    names = {value: "lesion" if labels.dtype == bool else str(value) for value in values}
    with files.write_atomically(path) as temporary_path:
        if format == "labelme":
            temporary_path.write_text(files.format_json(_build_labelme(voxels[0], names, sample)), encoding="utf-8")
        elif format == "seg.nrrd":
            write_volume(temporary_path, voxels, _get_affine(sample), _build_slicer_metadata(voxels.shape, names))
        else:
            write_dicom_seg(temporary_path, voxels, names, sample.row, NOTICE)
    return path


def find_format_errors(format: str, rows: Sequence[Row]) -> list[str]:
    """Why outlines of these rows cannot be written as `format`. Only headers are read."""
    if format not in MASK_FORMATS:
        return [f"--mask-format must be one of {', '.join(MASK_FORMATS)}; got {format!r}."]
    if format == "dicom-seg" and not find_spec("highdicom"):
        return [
            "--mask-format dicom-seg needs the extra `dicom-seg`. "
            "Run `pip install '.[dicom-seg]'` in keras-ovary's source directory."
        ]
    if not (find_cause := {"labelme": _find_labelme_error, "dicom-seg": find_source_error}.get(format)):
        return []
    errors = []
    for row in rows:
        try:
            cause = find_cause(row)
        except Refusal:  # The scan is reported as unreadable when it is decoded.
            continue
        if cause:
            errors.append(f"--mask-format {format} cannot apply: {row.name} {cause}. Use seg.nrrd or image.")
    return errors


def _find_labelme_error(row: Row) -> str | None:
    if row.scan is not None:
        is_image = row.scan.frame_count == 1 and not row.scan.is_volume
    elif row.image.is_dir() or is_volume_file(row.image):
        is_image = False
    else:
        with report_decoding_errors(row.image):
            header = dicom.read_header(row.image) if dicom.is_dicom(row.image) else None
            is_image = (count_image_frames(row.image) if header is None else dicom.get_frame_count(header)) == 1
    return None if is_image else "is a clip or a volume, and LabelMe holds one image"


def _build_labelme(frame: np.ndarray, names: Mapping[int, str], sample: Sample) -> dict[str, Any]:
    shapes = []
    for value, name in names.items():
        _, components, statistics, _ = cv2.connectedComponentsWithStats((frame == value).astype(np.uint8))
        for number, (x, y, width, height, _) in enumerate(statistics[1:], 1):
            geometry = _trace_component(components[y : y + height, x : x + width] == number, (x, y))
            shapes.append({"label": name, **geometry, "group_id": None, "description": NOTICE, "flags": {}})
    image = sample.row.image
    return {
        "version": "5.4.1",
        "flags": {"automatic": True, "research use only": True},
        "shapes": shapes,
        # Absolute, since the output directory is moved into place after it is written.
        "imagePath": image.absolute().as_posix() if sample.row.scan is None else sample.row.name,
        # LabelMe cannot open DICOM files.
        "imageData": None if image.suffix.lower() in IMAGE_SUFFIXES else _encode_png(sample.source_frames[0]),
        "imageHeight": frame.shape[0],
        "imageWidth": frame.shape[1],
    }


def _trace_component(component: np.ndarray, origin: tuple[int, int]) -> dict[str, Any]:
    """A polygon, which users can edit, if LabelMe draws it back exactly; else a bitmap, as for a ring."""
    pixels = component.astype(np.uint8)
    points = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][0][:, 0]
    if len(points) > 2 and np.array_equal(draw_labelme_points("polygon", points, component.shape), component):
        return {"shape_type": "polygon", "points": (points + origin).astype(float), "mask": None}
    corners = np.array([origin, np.add(origin, component.shape[::-1]) - 1], float)
    return {"shape_type": "mask", "points": corners, "mask": _encode_png(pixels[..., None] * 255)}


def _encode_png(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray((pixels[..., 0] if pixels.shape[2] == 1 else pixels).astype(np.uint8)).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _get_affine(sample: Sample) -> np.ndarray:
    """A scan without a position lies at the origin, with the spacing that its file states."""
    if "affine" in sample.layout:
        return np.array(sample.layout["affine"])
    spacing = (None if sample.row.spacing_mm else sample.spacing_mm) or (1.0, 1.0)
    return np.diag([spacing[1], spacing[0], sample.slice_spacing_mm or 1.0, 1.0])[:, [2, 1, 0, 3]]


def _build_slicer_metadata(shape: Sequence[int], names: Mapping[int, str]) -> dict[str, str]:
    metadata = {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for index, (value, name) in enumerate(names.items()):
        fields = {
            "ID": f"Segment_{value}",
            "Name": name,
            "NameAutoGenerated": "0",
            "LabelValue": str(value),
            "Layer": "0",
            "Color": _SLICER_COLOURS[index % len(_SLICER_COLOURS)],
            "ColorAutoGenerated": "0",
            "Extent": " ".join(f"0 {size - 1}" for size in reversed(shape)),
            "Tags": f"Segmentation.Status:inprogress|Description:{NOTICE}|",
        }
        metadata |= {f"Segment{index}_{key}": text for key, text in fields.items()}
    return metadata
