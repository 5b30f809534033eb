"""`keras-ovary cohort`: build the cohort table from a hospital's export."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd

from keras_ovary import files
from keras_ovary.data.checks.cohort import detect_doppler, map_samples
from keras_ovary.data.readers.volumes import is_volume_file
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.cases import assign_cases
from keras_ovary.data.tables.cohort import build_unlabelled_row, require_scans
from keras_ovary.data.tables.columns import TableInput
from keras_ovary.data.tables.directories import (
    ScanFile,
    describe_orphan_mask,
    find_assignment_errors,
    format_relative_path,
    get_stem,
)
from keras_ovary.data.tables.exclusions import NOT_IN_SHEET, UNREADABLE, parse_exclusion
from keras_ovary.data.tables.identity import find_ambiguous_ids, is_placeholder_id
from keras_ovary.data.tables.joining import MASK_COLUMNS, Join, join_sheet
from keras_ovary.data.tables.matching import get_default_patients, list_id_sources, select_id_source
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.outlines import find_outline_errors
from keras_ovary.data.tables.parsing import MAX_SPACING_MM, MIN_SPACING_MM
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.progress import track_progress
from keras_ovary.reporting.scans.thumbnails import encode_thumbnail, render_thumbnail_page

_COLUMNS = ("image", "mask", "label", "patient", "case", "sequence", "spacing_mm", "doppler", "excluded")
_ALWAYS_WRITTEN = ("image", "label", "patient", "excluded")


@dataclass(frozen=True, kw_only=True)
class BuiltCohort:
    """What `build_cohort` wrote. `str()` gives the command's summary.

    Attributes
    ----------
    table : pandas.DataFrame
        The cohort table, as text.
    path, page : pathlib.Path
        The CSV file and the page of thumbnails.
    ids_from : str
        The path component or DICOM tag that held the ids.
    scans_not_in_sheet : list of str
        Images that are in the table, marked as excluded.
    ids_without_scans : list of str
        Ids of the sheet that matched no scan.
    attachment_count : int
        The number of files that are no rows, because the sheet names them as masks or in another column.
    problems : list of str
        Unreadable scans, masks without a scan, and labels that could not be assigned.
    """

    table: pd.DataFrame
    path: Path
    page: Path
    ids_from: str
    scans_not_in_sheet: list[str]
    ids_without_scans: list[str]
    attachment_count: int
    problems: list[str]

    def __str__(self) -> str:
        patient_count = len(set(self.table["patient"]) - {""})
        lines = [f"Wrote {self.path}. Scans: {len(self.table)}. Patients: {patient_count}."]
        lines += [f"Ids are from {self.ids_from}."] if patient_count else ["Fill in the column `patient`."]
        if self.attachment_count:
            lines.append(f"Files skipped as masks or attachments of other rows: {self.attachment_count}.")
        for title, items in (
            ("Scans with no row in the sheet, marked as excluded", self.scans_not_in_sheet),
            ("Rows of the sheet with no scan", self.ids_without_scans),
            ("Problems", self.problems),
        ):
            lines += [f"{title}: {len(items)}", *(f"- {item}" for item in items)] if items else []
        if not any(self.table["label"]):
            lines.append("Fill in the column `label`, or take it from a sheet with --column label=HEADING.")
        return "\n".join([*lines, f"Open {self.page} to review the scans and exclude some."])


def build_cohort(
    folder: str | Path,
    *,
    out: str | Path,
    sheet: TableInput | None = None,
    match: str | None = None,
    id_from: str | None = None,
    options: TableOptions | None = None,
) -> BuiltCohort:
    """Write a cohort table with one row for each scan in a directory, and a page of thumbnails beside it.

    Parameters
    ----------
    folder : path
        The directory of scans, which is searched at any depth.
    out : path
        The CSV file to write. It must not exist.
    sheet : path or pandas.DataFrame, optional
        A table with one row for each patient, side or file. Its columns are copied to the matching scans.
    match : str, optional
        The sheet's column of ids. Required with `sheet`.
    id_from : str, optional
        Where the scans' ids are: "dicom", "directory-N" for depth N, "path", "file", "stem", "first-underscore" or
        "last-underscore". Needed only where the sheet fits several.
    options : TableOptions, optional
        How to read `sheet`.

    Returns
    -------
    BuiltCohort
        The table, its files, and the scans and ids that did not match.

    Examples
    --------
    >>> from pathlib import Path
    >>> from keras_ovary.study.phantoms import write_phantoms
    >>> _ = write_phantoms("breast", Path("export"), patients=4, seed=0)
    >>> names = sorted(path.name for path in Path("export/images").iterdir())
    >>> sheet = pd.DataFrame({"File": names, "label": "benign"})
    >>> built = ko.build_cohort("export/images", out="cohort.csv", sheet=sheet, match="File")
    >>> built.ids_from, set(built.table["label"]), built.ids_without_scans
    ('the file names', {'benign'}, [])
    """
    directory, out, options = Path(folder), Path(out), options or TableOptions()
    _validate_arguments(directory, out, sheet is not None, match, options)
    page_path = out.with_suffix(".html")
    with files.reserve_output_file(out), files.reserve_output_file(page_path):
        scans, orphan_masks = require_scans(directory)
        if sheet is not None and match:
            join = join_sheet(scans, directory, sheet, match, options, id_from)
        else:
            join = _identify_scans(scans, directory, id_from)
        # A mask that the sheet names replaces the one that was found.
        scans_to_check = [scan for scan, record in zip(join.scans, join.records, strict=True) if "mask" not in record]
        errors = find_assignment_errors([replace(scan, masks=scan.masks[:1]) for scan in scans_to_check])
        raise_if_errors(
            errors + find_outline_errors([build_unlabelled_row(scan, scan.path.name) for scan in scans_to_check])
        )
        table, thumbnails, read_errors = _build_table(join, directory, out.parent)
        files.write_text(page_path, render_thumbnail_page(table, thumbnails, out.name))
        files.write_csv(out, table)
    used_masks = {Path(record[name]).resolve() for record in join.records for name in MASK_COLUMNS if name in record}
    mask_problems = [describe_orphan_mask(path) for path in orphan_masks if path.resolve() not in used_masks]
    mask_problems += [
        f"{scan.path} has several masks, and the table names only one." for scan in scans_to_check if scan.masks[1:]
    ]
    return BuiltCohort(
        table=table,
        path=out,
        page=page_path,
        ids_from=join.id_source,
        scans_not_in_sheet=table["image"][table["excluded"] == NOT_IN_SHEET].tolist(),
        ids_without_scans=join.ids_without_scans,
        attachment_count=len(scans) - len(join.scans),
        problems=[*join.problems, *mask_problems, *read_errors],
    )


def _validate_arguments(directory: Path, out: Path, has_sheet: bool, match: str | None, options: TableOptions) -> None:
    conditions = {
        f"{directory} is not a directory. Give the directory that holds the scans.": not directory.is_dir(),
        f"--out is {out}, but the table is CSV. Give a name that ends in .csv.": out.suffix.lower() != ".csv",
        "--sheet and --match go together: the sheet, and its column of patient ids.": has_sheet != bool(match),
    }
    errors = [message for message, is_violated in conditions.items() if is_violated]
    errors += options.find_inapplicable(
        ["positive", "image_folder", "mask_values", "one_image_per_patient"],
        "it belongs to the commands that read the new table, such as `check`",
    )
    if not has_sheet:
        errors += options.find_inapplicable(["columns", "where", "labels", "keep", "worksheets"], "there is no --sheet")
    raise_if_errors(errors)


def _identify_scans(scans: list[ScanFile], directory: Path, id_from: str | None) -> Join:
    """Without a sheet. The cases are written out where they differ from the patients, as for several studies."""
    source = select_id_source(list_id_sources(scans, directory), id_from) if id_from else get_default_patients(scans)
    # `assign_cases` separates studies only where the patient is left to DICOM.
    rows = assign_cases(
        [
            Row(name="", image=scan.path, series=scan.series, case="", patient=None if value == scan.patient else value)
            for scan, value in zip(scans, source.values, strict=True)
        ]
    )
    records = [
        {"patient": value, "case": row.case if row.patient and row.case != value else ""}
        for row, value in zip(rows, ("" if is_placeholder_id(text) else text for text in source.values), strict=True)
    ]
    problems = find_ambiguous_ids(source.values, directory)
    return Join(scans=scans, records=records, id_source=source.description, ids_without_scans=[], problems=problems)


def _build_table(
    join: Join, directory: Path, output_directory: Path
) -> tuple[pd.DataFrame, list[str | None], list[str]]:
    """The table, a thumbnail for each row, and the errors of unreadable scans."""
    # Masks are left to `check`, which takes --mask-value.
    rows = tuple(build_unlabelled_row(replace(scan, masks=()), scan.path.name) for scan in join.scans)
    results = map_samples(Cohort(source=directory, rows=rows), partial(_measure_sample, scan_count=len(rows)))
    records, thumbnails = [], []
    errors: list[str] = []
    for scan, sequence, sheet_cells, result in zip(
        join.scans,
        _get_sequences(join.scans),
        join.records,
        track_progress(results, "Reading scans", len(rows)),
        strict=True,
    ):
        measured_cells, thumbnail = ({}, None) if isinstance(result, Refusal) else result
        record = dict.fromkeys(_COLUMNS, "") | {"mask": str(scan.masks[0]) if scan.masks else "", "sequence": sequence}
        record |= measured_cells | sheet_cells | {"image": scan.format_name(output_directory)}
        record |= {
            name: format_relative_path(Path(record[name]), output_directory)
            for name in MASK_COLUMNS
            if record.get(name)
        }
        if isinstance(result, Refusal):
            errors += result.faults
            record["excluded"] = record["excluded"] if parse_exclusion(record["excluded"]) else UNREADABLE
        records.append(record)
        thumbnails.append(thumbnail)
    table = pd.DataFrame(records, dtype=str).fillna("")
    return table[[name for name in table if name in _ALWAYS_WRITTEN or any(table[name])]], thumbnails, errors


def _measure_sample(sample: Sample, scan_count: int) -> tuple[dict[str, str], str | None]:
    cells = {"doppler": {True: "yes", False: "no", None: ""}[detect_doppler(sample)]}
    spacing = sample.spacing_mm
    if spacing and math.isclose(*spacing, rel_tol=1e-3) and MIN_SPACING_MM <= spacing[0] <= MAX_SPACING_MM:
        cells["spacing_mm"] = f"{spacing[0]:.6g}"
    return cells, encode_thumbnail(sample, scan_count)


def _get_sequences(scans: Sequence[ScanFile]) -> list[str]:
    """DICOM's series description, or the suffix of a volume's stem, such as P1_t2, where other volumes share it."""
    suffixes = [get_stem(scan.path).rpartition("_")[2] if is_volume_file(scan.path) else "" for scan in scans]
    counts = Counter(suffixes)
    return [
        scan.sequence or (suffix if counts[suffix] > 1 and not suffix.isdigit() else "")
        for scan, suffix in zip(scans, suffixes, strict=True)
    ]
