"""Writing an outline as a DICOM SEG object that refers to its scan."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_ovary._version import __version__
from keras_ovary.data.readers import dicom
from keras_ovary.data.readers.dicom_scans import find_frame_order, read_scan_headers
from keras_ovary.data.readers.integrity import report_decoding_errors
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal

_REQUIRED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
# DICOM lets these be empty, and anonymisers remove them; highdicom needs them present.
_TYPE_2_KEYWORDS = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime",
)  # fmt: skip
_DATE, _TIME = r"[12]\d{3}[01]\d[0-3]\d", r"(\d\d){1,3}(\.\d{1,6})?"
_SERIES_NUMBER = 9001


def find_source_error(row: Row) -> str | None:
    """Why no SEG object can refer to the row's scan, as a predicate of its name."""
    headers = []
    if row.scan is None:
        with report_decoding_errors(row.image):
            headers = read_scan_headers(row.image, row.series)
    if not headers:
        return "is not DICOM, and a SEG object must refer to DICOM images"
    if len(headers) > 1 and any(dicom.get_frame_count(header) > 1 for header in headers):
        return "is split over several multi-frame files"
    required = [*_REQUIRED_UIDS, *(["FrameOfReferenceUID"] if dicom.is_slice(headers[0]) else [])]
    missing = [keyword for keyword in required if not all(header.get(keyword) for header in headers)]
    return f"has no {missing[0]}, by which a SEG object refers to it" if missing else None


def write_dicom_seg(path: Path, voxels: np.ndarray, names: Mapping[int, str], row: Row, description: str) -> None:
    """`voxels` are in the order of `Scan.pixels`. The object joins its scan's study, so it has the patient's tags."""
    import highdicom
    from pydicom.sr.coding import Code
    from pydicom.uid import SecondaryCaptureImageStorage

    headers = read_scan_headers(row.image, row.series)
    if len(headers) == 1:
        voxels = voxels[np.argsort(find_frame_order(row.image, headers[0]))]
    for header in headers:
        _complete_header(header)
    source = headers[0]
    has_position = highdicom.spatial.get_image_coordinate_system(source) is not None
    is_clip = not has_position and len(voxels) > 1
    source_class = source.SOPClassUID
    if not has_position:
        # highdicom supports neither ultrasound's multi-frame nor retired classes. The class is restored below.
        source.SOPClassUID, source.NumberOfFrames = SecondaryCaptureImageStorage, 1
    algorithm = highdicom.AlgorithmIdentificationSequence(
        "keras-ovary", Code("123110", "DCM", "Artificial Intelligence"), __version__
    )
    segments = [
        highdicom.seg.SegmentDescription(
            segment_number=value,
            segment_label=name,
            segmented_property_category=Code("49755003", "SCT", "Morphologically Abnormal Structure"),
            segmented_property_type=Code("52988006", "SCT", "Lesion"),
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
        )
        for value, name in names.items()
    ]
    try:
        segmentation = highdicom.seg.Segmentation(
            source_images=headers,
            pixel_array=voxels[:1] if is_clip else voxels,
            segmentation_type="BINARY",
            segment_descriptions=segments,
            series_instance_uid=highdicom.UID(),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="keras-ovary",
            manufacturer_model_name="keras-ovary",
            software_versions=__version__,
            device_serial_number="0",
            content_label="RESEARCH_ONLY",
            content_description=description,
            specific_character_set="ISO_IR 192",
            series_description=description,
            omit_empty_frames=bool(voxels.any()) and not is_clip,
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Refusal(
            f"No SEG object can be derived from the tags of {row.image} ({error}). Use --mask-format seg.nrrd."
        ) from error
    if not has_position:
        for element in segmentation.iterall():
            if element.keyword == "ReferencedSOPClassUID" and element.value == SecondaryCaptureImageStorage:
                element.value = source_class
    if is_clip:
        _set_clip_frames(segmentation, voxels)
    segmentation.ContentQualification = "RESEARCH"
    segmentation.save_as(path, enforce_file_format=True)


def _complete_header(header: Any) -> None:
    """highdicom rejects the omissions and old notations that scanners and anonymisers leave."""
    header.decode()
    header.update({keyword: "" for keyword in _TYPE_2_KEYWORDS if keyword not in header})
    for keyword, pattern in (("StudyDate", _DATE), ("PatientBirthDate", _DATE), ("StudyTime", _TIME)):
        text = str(header.get(keyword) or "").replace("." if pattern == _DATE else ":", "")
        setattr(header, keyword, text if re.fullmatch(pattern, text) else "")
    header.PatientSex = header.PatientSex if header.PatientSex in ("M", "F", "O") else ""
    header.SliceThickness = header.get("SliceThickness") or 1


def _set_clip_frames(segmentation: Any, voxels: np.ndarray) -> None:
    """highdicom derives only one frame from a scan without positions, so its groups are repeated for each frame."""
    from pydicom.pixels import pack_bits

    templates = list(segmentation.PerFrameFunctionalGroupsSequence)
    keys = [(value, index) for value in range(1, len(templates) + 1) for index in range(len(voxels))]
    keys = [(value, index) for value, index in keys if (voxels[index] == value).any()] or keys[:1]
    dimension = copy.deepcopy(segmentation.DimensionIndexSequence[0])
    dimension.DimensionIndexPointer, dimension.FunctionalGroupPointer = "TemporalPositionIndex", "FrameContentSequence"
    dimension.DimensionDescriptionLabel = "Temporal Position Index"
    segmentation.DimensionIndexSequence = [segmentation.DimensionIndexSequence[0], dimension]
    segmentation.PerFrameFunctionalGroupsSequence = []
    for value, index in keys:
        groups = copy.deepcopy(templates[value - 1])
        groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber = index + 1
        groups.FrameContentSequence[0].TemporalPositionIndex = index + 1
        groups.FrameContentSequence[0].DimensionIndexValues = [value, index + 1]
        segmentation.PerFrameFunctionalGroupsSequence.append(groups)
    segmentation.NumberOfFrames = len(keys)
    segmentation.PixelData = pack_bits(np.array([voxels[index] == value for value, index in keys], np.uint8))
