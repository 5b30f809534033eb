"""The scans among the files of one uploaded case."""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_ovary.data.readers import dicom
from keras_ovary.data.readers.dispatch import report_decoding_errors
from keras_ovary.data.readers.volumes import is_volume_file
from keras_ovary.data.sample import UNREADABLE, Sample
from keras_ovary.data.tables.cohort import build_unlabelled_row
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.directories import ScanFile, find_scans, format_relative_path, read_dicom_patient
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal
from keras_ovary.inference.loop import load_or_mark_unreadable

MAX_SCANS = 32
MAX_CASE_FRAMES = 1_500
MAX_CASE_VOXELS = 400_000_000


class CaseFiles:
    """A directory's scans as `rows`, and the names of its other files as `unused_files`."""

    def __init__(self, directory: Path) -> None:
        scans, _ = find_scans(directory)
        if not scans:
            raise Refusal(
                "None of the files is a scan. Give images, DICOM files, or NIfTI, NRRD or MHA volumes. "
                "A file whose name ends in mask or seg counts as a scan's outline."
            )
        if len(scans) > MAX_SCANS:
            raise Refusal(f"There are {len(scans):,} scans, and the limit is {MAX_SCANS}. Give one case's scans.")
        files = [_list_files(scan) for scan in scans]
        _require_one_patient([path for paths in files for path in paths], directory)
        self.rows = [
            replace(build_unlabelled_row(scan, format_relative_path(paths[0], directory)), case="case")
            for scan, paths in zip(scans, files, strict=True)
        ]
        used = {path for scan, paths in zip(scans, files, strict=True) for path in (*paths, *scan.masks)}
        used |= {path.with_suffix(end) for path in used if is_volume_file(path) for end in (".raw", ".zraw", ".raw.gz")}
        unused = [path for path in sorted(directory.rglob("[!.]*")) if path.is_file() and path not in used]
        self.unused_files = [format_relative_path(path, directory) for path in unused]
        self.duplicates: dict[str, str] = {}
        """From the name of each repeated scan to that of the first with its pixels. `load_sample` fills it."""
        self._directory = directory
        self._names_by_digest: dict[bytes, str] = {}
        self._errors: list[str] = []
        self._frame_count = self._voxel_count = 0

    def load_sample(self, row: Row) -> Sample | None:
        """None for a scan with the pixels of an earlier one. A damaged file has the status "unreadable"."""
        sample = load_or_mark_unreadable(row)
        if sample.status == UNREADABLE:
            sample.reason = remove_directory(sample.reason, self._directory)
            self._errors.append(sample.reason)
            return sample
        self._frame_count += len(sample.frames)
        self._voxel_count += sample.source_frames[..., 0].size
        if self._frame_count > MAX_CASE_FRAMES or self._voxel_count > MAX_CASE_VOXELS:
            raise Refusal(
                f"With {row.name}, the case exceeds the limit of {MAX_CASE_FRAMES:,} slices or {MAX_CASE_VOXELS:,} "
                "voxels. Give fewer scans, or use `keras-ovary predict`."
            )
        digest = hashlib.sha256(np.ascontiguousarray(sample.source_frames).data).digest()
        if (first_name := self._names_by_digest.setdefault(digest, row.name)) != row.name:
            self.duplicates[row.name] = first_name
            return None
        return sample

    def require_readable_scan(self) -> None:
        if not self._names_by_digest:
            raise Refusal(*self._errors)


def remove_directory(message: str, directory: Path) -> str:
    """The message with paths relative to the upload's temporary `directory`."""
    return re.sub(re.escape(str(directory)) + r"([/\\])?", lambda match: "" if match[1] else "The upload", message)


def _list_files(scan: ScanFile) -> list[Path]:
    if not scan.path.is_dir():
        return [scan.path]
    paths = []
    for path in filter(dicom.is_dicom, dicom.list_visible_files(scan.path)):
        # `find_scans` lists a file with a damaged header as a scan of its own, which is then reported.
        with suppress(Refusal), report_decoding_errors(path):
            header = dicom.read_header(path)
            if dicom.is_slice(header) and scan.series in (None, dicom.get_series_uid(header)):
                paths.append(path)
    return paths


def _require_one_patient(paths: list[Path], directory: Path) -> None:
    examples = {
        patient: format_relative_path(path, directory)
        for path in reversed(paths)
        if (patient := read_dicom_patient(path))
    }
    if len(examples) > 1:
        raise Refusal(
            f"The DICOM files belong to {len(examples)} patients: {format_examples(sorted(examples.values()))} "
            "differ in their patient id. Give one patient's files at a time."
        )
