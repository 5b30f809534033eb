"""Which DICOM images a segmentation or a structure set refers to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from keras_ovary.data.readers import dicom
from keras_ovary.errors import Refusal

if TYPE_CHECKING:
    from pydicom import Dataset


class Uids(NamedTuple):
    instances: frozenset[str] = frozenset()
    series: frozenset[str] = frozenset()
    frames_of_reference: frozenset[str] = frozenset()


def is_structure_set(header: Dataset) -> bool:
    return header.get("Modality") == "RTSTRUCT" or "RT Structure Set" in dicom.get_class_name(header)


def is_segmentation(header: Dataset) -> bool:
    return header.get("Modality") == "SEG" or "Segmentation Storage" in dicom.get_class_name(header)


def get_scan_uids(headers: Sequence[Dataset]) -> Uids:
    keywords = ("SOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    return Uids(*(_collect_values(headers, keyword) for keyword in keywords))


def get_referenced_uids(header: Dataset) -> Uids:
    frames_of_reference = header.get("ReferencedFrameOfReferenceSequence") or []
    series = [
        *_walk_items([header], "ReferencedSeriesSequence"),
        *_walk_items(frames_of_reference, "RTReferencedStudySequence", "RTReferencedSeriesSequence"),
    ]
    images = [
        *_walk_items(series, "ReferencedInstanceSequence"),
        *_walk_items(series, "ContourImageSequence"),
        *_walk_items([header], "SourceImageSequence"),
        *_walk_items([header], "PerFrameFunctionalGroupsSequence", "DerivationImageSequence", "SourceImageSequence"),
        *_walk_items([header], "ROIContourSequence", "ContourSequence", "ContourImageSequence"),
    ]
    return Uids(
        _collect_values(images, "ReferencedSOPInstanceUID"),
        _collect_values(series, "SeriesInstanceUID"),
        _collect_values([header, *frames_of_reference], "FrameOfReferenceUID")
        | _collect_values(header.get("StructureSetROISequence") or [], "ReferencedFrameOfReferenceUID"),
    )


def require_same_scan(path: Path, referenced: Uids, scan_uids: Uids, has_position: bool) -> None:
    """With positions, any shared UID will do: one outline serves all series of its frame of reference.

    Without, the most specific UID that both state decides, since the images of an ultrasound series differ.
    """
    kinds = ("SOP instance", "series", "frame of reference")
    matches = {kind: bool(a & b) for kind, a, b in zip(kinds, referenced, scan_uids, strict=True) if a and b}
    if matches and not (any(matches.values()) if has_position else next(iter(matches.values()))):
        differing = " and ".join(kind for kind, is_match in matches.items() if not is_match)
        raise Refusal(
            f"{path} belongs to another scan: the {differing} UIDs that it refers to are not its scan's. "
            "Give the scan's own outline. If they were anonymised separately, anonymise them together."
        )


def _walk_items(items: Sequence[Dataset], keyword: str, *nested_keywords: str) -> Iterator[Dataset]:
    for item in items:
        children = item.get(keyword) or []
        yield from _walk_items(children, *nested_keywords) if nested_keywords else children


def _collect_values(items: Sequence[Dataset], keyword: str) -> frozenset[str]:
    return frozenset(str(value) for item in items if (value := item.get(keyword)))
