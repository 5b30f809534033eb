"""Recognising DICOM files, and reading their headers."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_ovary.errors import Refusal

if TYPE_CHECKING:
    from pydicom import Dataset

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_UID_ROOT, _DEFLATED_UID = b"1.2.840.10008.", b"1.2.840.10008.1.2.1.99"
# The names of the SOP classes that hold scans contain one of these (PS3.6, table A-1).
_SCAN_CLASS_NAMES = ("Image Storage", "Volume Storage", "Parametric Map Storage")
_NON_SCAN_MODALITIES = ("SEG", "RTDOSE", "RTSTRUCT", "RTPLAN", "SR", "PR", "KO", "REG", "DOC")

# pydicom warns of harmless deviations from the standard, and its warnings quote tag values.
warnings.filterwarnings("ignore", module="pydicom")


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    prefix = _read_prefix(path)
    # Without a preamble, a file starts with group 2 or 8, whose first elements include a standard UID.
    return prefix[128:132] == b"DICM" or (prefix[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08") and _UID_ROOT in prefix)


def read_header(path: Path) -> Dataset:
    """Every element before the pixel data. A file without a preamble or file meta information is read too."""
    import pydicom
    from pydicom import uid

    if _DEFLATED_UID in _read_prefix(path):
        raise Refusal(f"{path} is deflated as a whole, which hides its size. Export it uncompressed or as JPEG.")
    with path.open("rb") as file:
        try:
            header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        except Exception as error:
            raise EOFError("its DICOM header is truncated or damaged") from error
    if "TransferSyntaxUID" not in header.file_meta:
        is_implicit, is_little_endian = header.original_encoding
        explicit_syntax = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit_syntax
    return header


def list_visible_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if path.is_file() and not path.name.startswith("."))


def get_class_name(header: Dataset) -> str:
    """The name of the SOP class; empty if it is private or not stated."""
    sop_class = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    return str(sop_class.name) if sop_class and sop_class.type == "SOP Class" else ""


def is_scan(header: Dataset) -> bool:
    """Whether the object should hold a scan, even if it is truncated. False for segmentations, doses and reports."""
    if class_name := get_class_name(header):
        return any(part in class_name for part in _SCAN_CLASS_NAMES)
    # A private class with an intact header but no image holds a vendor's raw data.
    return header.get("Modality") not in _NON_SCAN_MODALITIES and ("Rows" in header or not get_series_uid(header))


def is_slice(header: Dataset) -> bool:
    """Whether the file is part of a volume that spans several files, and not a scan of its own."""
    is_partial = get_frame_count(header) == 1 or "ConcatenationUID" in header
    return is_partial and "Rows" in header and is_scan(header) and not is_ultrasound(header) and all(get_plane(header))


def is_ultrasound(header: Dataset) -> bool:
    return header.get("Modality") == "US" or any(part in get_class_name(header) for part in ("Ultrasound", " US "))


def get_series_uid(header: Dataset) -> str:
    return str(header.get("SeriesInstanceUID", ""))


def get_frame_count(header: Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def get_frame_value(header: Dataset, index: int, group: str, keyword: str) -> Any:
    """An attribute of one frame: from its own functional groups, else the shared ones, else the top level."""
    frame_groups = (header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
    groups = [*frame_groups, *(header.get("SharedFunctionalGroupsSequence") or [])]
    return next((item[group][0].get(keyword) for item in groups if item.get(group)), header.get(keyword))


def get_plane(header: Dataset, index: int = 0, system: str = "Patient") -> tuple[Any, Any]:
    """A frame's position and orientation, in the "Patient" or the ultrasound "Volume" coordinate system."""
    infix = "" if system == "Patient" else system
    return (
        get_frame_value(header, index, f"PlanePosition{infix}Sequence", f"ImagePosition{system}"),
        get_frame_value(header, index, f"PlaneOrientation{infix}Sequence", f"ImageOrientation{system}"),
    )


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
