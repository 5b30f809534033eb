"""The scans in a directory, each with its masks."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from keras_ovary import files
from keras_ovary.data import limits
from keras_ovary.data.masks import references
from keras_ovary.data.masks.annotations import has_annotation_suffix, is_annotation_file, open_annotations
from keras_ovary.data.readers import dicom
from keras_ovary.data.readers.dispatch import VIDEO_SUFFIXES
from keras_ovary.data.readers.images import IMAGE_SUFFIXES
from keras_ovary.data.readers.integrity import report_decoding_errors
from keras_ovary.data.readers.volumes import VOLUME_SUFFIXES, is_volume_file
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.outlines import OutlineIndex
from keras_ovary.errors import Refusal

if TYPE_CHECKING:
    from pydicom import Dataset

SERIES_MARK = "#"
MASK_DIRECTORY_NAMES = ("mask", "masks")
_OUTLINE_DIRECTORY_NAMES = (*MASK_DIRECTORY_NAMES, "annotations", "labels", "roi", "rois")
# Videos are listed so that they are reported as unsupported, and not skipped silently.
_SUFFIXES = (*IMAGE_SUFFIXES, *VOLUME_SUFFIXES, *dicom.DICOM_SUFFIXES, *VIDEO_SUFFIXES)
_MASK_NAME = re.compile(r"(?:(.*)[_\-. ])?(?:mask|seg|segmentation)(?:_\d+)?")
# Also the names that 3D Slicer and ImageJ propose: Segmentation.seg.nrrd and RoiSet.zip.
_OUTLINE_SUFFIX = re.compile(r"(?:(?:^|[_\-. ])(?:mask|seg|segmentation|roiset|rois?)(?:_\d+)?)+$")


@dataclass(frozen=True)
class ScanFile:
    path: Path
    series: str | None = None
    """Set where `path` is a directory with several series."""
    patient: str = ""
    """DICOM's patient id."""
    sequence: str = ""
    """DICOM's description of a series of slices."""
    masks: tuple[Path, ...] = ()
    uids: references.Uids = field(default_factory=references.Uids, repr=False)

    def format_name(self, base: Path) -> str:
        """The `image` cell of a table in the directory `base`."""
        return format_relative_path(self.path, base) + (f"{SERIES_MARK}{self.series}" if self.series else "")


def format_relative_path(path: Path, base: Path) -> str:
    try:
        return Path(os.path.relpath(path, base)).as_posix()
    except ValueError:  # Windows has no relative path between drives.
        return path.absolute().as_posix()


def find_scans(directory: Path) -> tuple[list[ScanFile], list[Path]]:
    """The scans at any depth, in the order of their paths, and the masks that belong to none of them."""
    scans: list[ScanFile] = []
    masks: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    annotation_paths: list[Path] = []
    referenced_uids: dict[Path, references.Uids] = {}
    for parent in _walk_directories(directory, set()):
        is_mask_directory = parent != directory and parent.name.lower() in MASK_DIRECTORY_NAMES
        paths, candidates = dicom.list_visible_files(parent), []
        annotation_paths += filter(is_annotation_file, paths)
        for path in filter(_is_scan_file, paths):
            header, match = _try_read_header(path), _MASK_NAME.fullmatch(get_stem(path))
            if (uids := _get_referenced_uids(header)) is not None:
                referenced_uids[path] = uids
            if match or is_mask_directory:
                masks[parent, _get_scan_stem(path) if match else get_stem(path)].append(path)
            elif header is None or dicom.is_scan(header):
                candidates.append(_describe_file(path, header))
        scans += _group_series(parent, candidates)
        limits.require_at_most(
            directory, len(scans), limits.MAX_ROWS, "scans or more", "Give one of its subdirectories."
        )
    # A mask image is preferred to the annotation from which it was exported.
    annotations = defaultdict(list)
    for path in filter(_is_for_one_image, annotation_paths):
        annotations[path.parent, _get_scan_stem(path)].append(path)
    scans = _assign_named_masks(_assign_named_masks(scans, masks), annotations)
    named = {path for scan in scans for path in scan.masks}
    index = OutlineIndex(
        (path for path in annotation_paths if path not in named),
        {path: uids for path, uids in referenced_uids.items() if path not in named},
    )
    outlines = [index.find_outlines(scan.path, scan.uids) for scan in scans]
    scans = [replace(scan, masks=scan.masks or paths) for scan, paths in zip(scans, outlines, strict=True)]
    superseded = _assign_named_masks([replace(scan, masks=()) for scan in scans], annotations)
    used = named.union(*outlines, *(scan.masks for scan in superseded))
    return scans, [path for path in chain(*masks.values(), annotation_paths) if path not in used]


def read_dicom_patient(path: Path, series: str | None = None) -> str:
    """The patient id of a DICOM file or series directory; empty for anything else."""
    if path.name.lower().endswith((*IMAGE_SUFFIXES, *VOLUME_SUFFIXES)):
        return ""
    headers = filter(None, map(_try_read_header, dicom.list_visible_files(path) if path.is_dir() else [path]))
    return next((_get_patient_id(header) for header in headers if series in (None, dicom.get_series_uid(header))), "")


def get_stem(path: Path) -> str:
    """In lower case. A name without a known suffix, such as a DICOM UID, is kept whole."""
    name = path.name.lower()
    return next((name.removesuffix(suffix) for suffix in _SUFFIXES if name.endswith(suffix)), name)


def _get_scan_stem(mask_path: Path) -> str:
    """The stem of the scan after which a mask is named; empty for a generic name."""
    return _OUTLINE_SUFFIX.sub("", mask_path.stem.lower() if has_annotation_suffix(mask_path) else get_stem(mask_path))


def _is_for_one_image(path: Path) -> bool:
    """True for a damaged file too, so that its scan reports it."""
    with suppress(Refusal):
        return len(open_annotations(path).images) == 1
    return True


def _assign_named_masks(scans: Sequence[ScanFile], masks: Mapping[tuple[Path, str], list[Path]]) -> list[ScanFile]:
    """Give each scan without masks those of its name. `masks` is by directory and by `_get_scan_stem`."""
    mask_directories = defaultdict(list)
    for parent in sorted({parent for parent, _ in masks if parent.name.lower() in _OUTLINE_DIRECTORY_NAMES}):
        mask_directories[parent.parent].append(parent)
    scan_counts = Counter(parent for scan in scans for parent in (scan.path.parent, scan.path))

    def find_masks(scan: ScanFile) -> tuple[Path, ...]:
        parent, stem = scan.path.parent, get_stem(scan.path)
        keys = [(path, stem) for path in (parent, *mask_directories[parent], *mask_directories[parent.parent])]
        if is_volume_file(scan.path):  # One mask may serve a patient's sequences: P1_t1, P1_t2 and P1_mask.
            keys += [(parent, stem.rpartition("_")[0]), (parent, "")]
        keys += [(path, "") for path in (scan.path, parent) if scan_counts[path] == 1]
        return next((tuple(masks[key]) for key in keys if key in masks), ())

    return [replace(scan, masks=scan.masks or find_masks(scan)) for scan in scans]


def _get_referenced_uids(header: Dataset | None) -> references.Uids | None:
    """None unless the object is a segmentation or a structure set with intact references."""
    if header is not None and (references.is_segmentation(header) or references.is_structure_set(header)):
        with suppress(Exception):  # pydicom raises many types for a damaged sequence.
            return references.get_referenced_uids(header)
    return None


def describe_orphan_mask(path: Path) -> str:
    """Why a mask that `find_scans` found belongs to no scan."""
    if not has_annotation_suffix(path):
        return f"{path} is named as a mask, but no scan has its name. Rename it."
    try:
        open_annotations(path)
    except Refusal as refusal:
        return str(refusal)
    return f"{path} holds outlines, but it lists none of the scans, and no scan has its name. Rename or remove it."


def find_assignment_errors(scans: Sequence[ScanFile]) -> list[str]:
    """Scans with several outlines, which may be two readers', and masks whose name fits several images."""
    errors = [
        f"{scan.path} has outlines in several files: {format_examples(scan.masks, 3)}. "
        "Keep one, or name them in a table's columns `mask` and `second_mask`."
        for scan in scans
        # Numbered parts, such as a_mask_1.png, are joined.
        if scan.masks[1:] and not all(_MASK_NAME.fullmatch(get_stem(path)) for path in scan.masks)
    ]
    images_by_mask = defaultdict(list)
    for scan in scans:
        for path in () if scan.path.is_dir() or is_volume_file(scan.path) else scan.masks:
            if path.suffix.lower() in (*IMAGE_SUFFIXES, ".roi", ".zip"):  # These do not name their image.
                images_by_mask[path].append(scan.path)
    return errors + [
        f"{path} matches several scans: {format_examples(images, 3)}. Put each mask beside its scan."
        for path, images in images_by_mask.items()
        if len({image.parent for image in images}) > 1
    ]


def _walk_directories(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Symbolic links are followed, and each directory is visited once. The product's own outputs are skipped."""
    if (resolved := directory.resolve()) not in visited and not files.is_output_directory(directory):
        visited.add(resolved)
        yield directory
        for path in sorted(directory.iterdir()):
            if not path.name.startswith((".", "__MACOSX")) and path.is_dir():
                yield from _walk_directories(path, visited)


def _is_scan_file(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) or (path.name.upper() != "DICOMDIR" and dicom.is_dicom(path))


def _try_read_header(path: Path) -> Dataset | None:
    """None for other formats, and for a damaged file, which is reported when its pixels are read."""
    try:
        with report_decoding_errors(path):
            if not dicom.is_dicom(path):
                return None
            header = dicom.read_header(path)
            # pydicom parses an element on first access, which is when a damaged one raises.
            dicom.is_scan(header), dicom.is_slice(header), _get_patient_id(header), references.get_scan_uids([header])
            return header
    except Refusal:
        return None


def _get_patient_id(header: Dataset) -> str:
    return str(header.get("PatientID") or "").strip()


def _describe_file(path: Path, header: Dataset | None) -> ScanFile:
    """`series` is set for a slice."""
    if header is None:
        return ScanFile(path)
    scan = ScanFile(path, patient=_get_patient_id(header), uids=references.get_scan_uids([header]))
    if not dicom.is_slice(header):
        return scan
    return replace(scan, series=dicom.get_series_uid(header), sequence=str(header.get("SeriesDescription") or ""))


def _group_series(directory: Path, candidates: Sequence[ScanFile]) -> list[ScanFile]:
    """One entry for each image, clip and volume, and one for the slices of each series."""
    series: dict[str | None, list[ScanFile]] = defaultdict(list)
    for candidate in candidates:
        series[candidate.series].append(candidate)
    scans = series.pop(None, [])
    for uid, slices in series.items():
        instances = frozenset().union(*(file.uids.instances for file in slices))
        scan = replace(slices[0], series=None, uids=slices[0].uids._replace(instances=instances))
        scans.append(replace(scan, path=directory, series=uid if len(series) > 1 else None) if slices[1:] else scan)
    return scans
