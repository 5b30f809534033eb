"""Which rows are one patient, and which are one case."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from keras_ovary.data.readers import dicom
from keras_ovary.data.readers.images import IMAGE_SUFFIXES
from keras_ovary.data.readers.integrity import report_decoding_errors
from keras_ovary.data.readers.volumes import VOLUME_SUFFIXES
from keras_ovary.data.tables.identity import is_placeholder_id
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal

_LATERALITIES = dict.fromkeys(("l", "lt", "left", "links"), "L") | dict.fromkeys(("r", "rt", "right", "rechts"), "R")


class DicomIdentity(NamedTuple):
    """Each field is empty where the file does not state it."""

    patient: str = ""
    study: str = ""
    laterality: str = ""


def read_dicom_identity(path: Path, series: str | None = None) -> DicomIdentity:
    """Of a DICOM file or series directory. A damaged file is reported later, when its pixels are read."""
    if path.name.lower().endswith((*IMAGE_SUFFIXES, *VOLUME_SUFFIXES)):
        return DicomIdentity()
    file_paths = []
    with suppress(OSError):
        file_paths = dicom.list_visible_files(path) if path.is_dir() else [path]
    for file_path in file_paths:
        with suppress(Refusal, OSError), report_decoding_errors(file_path):
            header = dicom.read_header(file_path) if dicom.is_dicom(file_path) else None
            if header is not None and series in (None, dicom.get_series_uid(header)):
                groups = header.get("SharedFunctionalGroupsSequence") or []
                anatomy = [item for group in groups for item in group.get("FrameAnatomySequence") or []]
                values = [header.get("ImageLaterality"), header.get("Laterality")]
                values += [item.get("FrameLaterality") for item in anatomy]
                return DicomIdentity(
                    patient=str(header.get("PatientID") or "").strip(),
                    study=str(header.get("StudyInstanceUID") or ""),
                    laterality=next((str(value) for value in values if value in ("L", "R")), ""),
                )
    return DicomIdentity()


def parse_laterality(cells: Mapping[str, str]) -> str:
    """L or R, from a row's column `laterality`; empty for any other value."""
    return _LATERALITIES.get(cells.get("laterality", "").lower(), "")


def assign_cases(rows: Sequence[Row], *, split_by_label: bool = False) -> tuple[Row, ...]:
    """Complete `patient` and `case`, which hold what a table states or are empty.

    A patient's rows are one case, except that left and right are two. Where only DICOM names the patient, each study
    is a case, since an anonymiser may have given everyone the same id. A recognised placeholder is no patient id.
    """
    rows = [replace(row, patient=None) if row.patient and is_placeholder_id(row.patient) else row for row in rows]
    # Lesion 1 of one patient is not lesion 1 of another, so a name that recurs makes all names PATIENT/CASE.
    patients_by_case: dict[str, set[str | None]] = defaultdict(set)
    study_names: dict[tuple[str, str], str] = {}
    study_numbers: dict[str, dict[str, int]] = defaultdict(dict)
    keys = []
    for index, row in enumerate(rows):
        identity = DicomIdentity() if row.patient and row.case else read_dicom_identity(row.image, row.series)
        patient = row.patient or (None if is_placeholder_id(identity.patient) else identity.patient)
        study = identity.study if identity.patient and not row.patient else ""
        name = patient or (study_names.setdefault((identity.patient, study), row.name) if study else row.name)
        numbers = study_numbers[name]
        qualifiers = [
            (row.label or "") if split_by_label else "",
            f"study{numbers.setdefault(study, len(numbers) + 1)}" if study else "",
            identity.laterality or parse_laterality(row.cells),
        ]
        keys.append([] if row.case else [name, *qualifiers])
        patients_by_case[row.case or name].add(patient)
        rows[index] = replace(row, patient=patient)
    is_recurring = any(len(patients) > 1 for patients in patients_by_case.values())
    default_names = iter(_join_distinct_parts([key for key in keys if key]))

    def get_case(row: Row) -> str:
        if not row.case:
            return next(default_names)
        return f"{row.patient}/{row.case}" if is_recurring and row.patient else row.case

    return tuple(replace(row, case=get_case(row)) for row in rows)


def _join_distinct_parts(keys: Sequence[Sequence[str]]) -> list[str]:
    """Append each part of a key to its name only where keys of that name differ in the part."""
    if not keys:
        return []
    names, *qualifier_columns = map(list, zip(*keys, strict=True))
    for parts in qualifier_columns:
        values = defaultdict(set)
        for name, part in zip(names, parts, strict=True):
            if part:
                values[name].add(part)
        names = [
            f"{name}/{part}" if part and len(values[name]) > 1 else name
            for name, part in zip(names, parts, strict=True)
        ]
    return names
