"""Reading a cohort from a table, from class directories, or from loose files and arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from keras_ovary.data.masks.annotations import has_annotation_suffix, open_annotations
from keras_ovary.data.readers.images import IMAGE_SUFFIXES
from keras_ovary.data.readers.scan import Scan
from keras_ovary.data.readers.volumes import is_volume_file
from keras_ovary.data.tables.arrays import build_array_row
from keras_ovary.data.tables.cases import assign_cases
from keras_ovary.data.tables.columns import (
    TableInput,
    apply_options,
    format_examples,
    get_source,
    is_dataframe,
    read_table,
)
from keras_ovary.data.tables.directories import (
    ScanFile,
    describe_orphan_mask,
    find_assignment_errors,
    find_scans,
    format_relative_path,
)
from keras_ovary.data.tables.identity import find_ambiguous_ids, is_placeholder_id, normalize_id
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.outlines import find_outline_errors
from keras_ovary.data.tables.parsing import SPLITS, parse_cohort
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.data.tables.sheets import TABLE_SUFFIXES, normalize_name
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors

ScanInput: TypeAlias = "TableInput | np.ndarray | Scan"


def read_cohort(data: TableInput, options: TableOptions | None = None, *, labelled: bool = True) -> Cohort:
    """Read a table or a directory of scans, without decoding any pixels.

    Parameters
    ----------
    data : path or pandas.DataFrame
        A CSV or Excel table with one row for each scan, or a directory with one subdirectory for each class.
    options : TableOptions, optional
        How to map, select and relabel the rows.
    labelled : bool
        If False, labels are optional, and a directory's subdirectories are not classes.

    Returns
    -------
    Cohort
        `rows`, each with its `image`, `mask`, `label`, `patient` and `case`; the sorted `classes`; `left_out`, the
        number of omitted rows by reason; and `faults`, the error messages about single rows and values.

    Raises
    ------
    Refusal
        If the table as a whole cannot be read, or an option cannot apply to it.

    Examples
    --------
    >>> table = pd.DataFrame({"image": ["a.png", "b.png"], "label": ["Benign", "malignant"], "patient": ["007", 8]})
    >>> cohort = ko.read_cohort(table)
    >>> cohort.classes, [row.patient for row in cohort.rows], cohort.faults
    (('benign', 'malignant'), ['007', '8'], ())
    """
    source, options = get_source(data), options or TableOptions()
    if not is_dataframe(data) and not source.exists():
        raise Refusal(
            f"{source} does not exist. Give a CSV or Excel table, or a directory with a subdirectory for each class."
        )
    if not source.is_dir():
        return _validate_cohort(_read_cohort_table(data, options, labelled))
    return _validate_cohort(_read_class_directories(source, options)) if labelled else read_inputs(source, options)


def read_inputs(
    inputs: ScanInput | Sequence[ScanInput], options: TableOptions | None = None, *, find_annotations: bool = True
) -> Cohort:
    """Tables, directories, scan files, arrays and `Scan` objects as one cohort to predict. Only tables give labels.

    Without `find_annotations`, a directory's masks are images and volumes only. That is for callers that need no mask,
    which the structure sets in a hospital's export must not stop.
    """
    options = options or TableOptions()
    is_single = isinstance(inputs, str | Path | np.ndarray | Scan) or is_dataframe(inputs)
    items: list[Any] = [inputs] if is_single else list(inputs)  # type: ignore[arg-type]
    if not items:
        raise Refusal("There is no input. Give a table, a directory or scan files.")
    sources: dict[Path, Any] = {}
    for number, item in enumerate(items, 1):
        is_in_memory = isinstance(item, np.ndarray | Scan) or is_dataframe(item)
        sources[Path(f"<input {number}>") if is_in_memory else get_source(item)] = item if is_in_memory else None
    paths = [source for source, item in sources.items() if item is None]
    raise_if_errors(
        f"{path} does not exist. Give a table, a directory or scan files." for path in paths if not path.exists()
    )
    tables = {source for source, item in sources.items() if is_dataframe(item)}
    tables |= {path for path in paths if path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()}
    if others := [source for source in sources if source not in tables]:
        field_names = ["where"] if tables else ["columns", "where", "labels", "keep", "worksheets", "image_folder"]
        raise_if_errors(options.find_inapplicable(field_names, f"{others[0]} is not a table"))
    file_paths = [path for path in paths if path not in tables and not path.is_dir()]
    # Loose files of one patient are one case, so their cases are assigned together.
    file_rows = assign_cases(
        [Row(name=p.as_posix(), image=p, case="", cells={"image": p.as_posix()}) for p in file_paths]
    )
    rows_by_path = dict(zip(file_paths, file_rows, strict=True))
    parts = []
    for number, (source, item) in enumerate(sources.items(), 1):
        if source in tables:
            part = _read_cohort_table(source if item is None else item, options, labelled=False)
        elif item is not None:
            part = Cohort(source=source, rows=(build_array_row(item, f"array_{number}"),))
        elif source in rows_by_path:
            part = Cohort(source=source, rows=(rows_by_path[source],))
        else:
            part = _read_unlabelled_directory(source, find_annotations)
        parts.append(part)
    name_counts = Counter(name for part in parts for name in {row.name for row in part.rows})
    case_counts = Counter(case for part in parts for case in {row.case for row in part.rows})

    def qualify_names(row: Row, source: Path) -> Row:
        """Two tables or directories may use one name for different things."""
        if source in rows_by_path:
            return row
        name = f"{source.as_posix()}/{row.name}" if name_counts[row.name] > 1 else row.name
        case = f"{source.as_posix()}/{row.case}" if case_counts[row.case] > 1 else row.case
        return replace(row, name=name, case=case)

    cohort = Cohort(
        source=parts[0].source,
        rows=tuple(
            qualify_names(row, source) for source, part in zip(sources, parts, strict=True) for row in part.rows
        ),
        options=options,
        left_out=dict(sum((Counter(part.left_out) for part in parts), Counter())),
        faults=tuple(error for part in parts for error in part.faults),
    )
    return _validate_cohort(cohort)


def require_scans(directory: Path) -> tuple[list[ScanFile], list[Path]]:
    """As `find_scans`, but a directory without scans is an error."""
    scans, orphan_masks = find_scans(directory)
    if not scans:
        raise Refusal(f"{directory} holds no scans. Give a directory with images, DICOM files or volumes, or a table.")
    return scans, orphan_masks


def build_unlabelled_row(scan: ScanFile, name: str) -> Row:
    return Row(
        name=name,
        image=scan.path,
        series=scan.series,
        case=scan.patient or name,
        patient=scan.patient or None,
        mask=scan.masks[0] if scan.masks else None,
        extra_masks=scan.masks[1:],
        sequence=normalize_name(scan.sequence) or None,
        cells={"image": name},
    )


def _read_cohort_table(data: TableInput, options: TableOptions, labelled: bool) -> Cohort:
    return parse_cohort(read_table(data, options, expected=["image"]), get_source(data), options, labelled)


def _validate_cohort(cohort: Cohort) -> Cohort:
    """Add the errors that concern all rows together."""
    rows, source, options = cohort.rows, cohort.source, cohort.options
    errors = find_ambiguous_ids((row.patient for row in rows), source)
    errors = errors or find_ambiguous_ids((row.case for row in rows if row.cells.get("case")), source)
    if not any(row.mask or row.second_mask for row in rows):
        errors += options.find_inapplicable(["mask_values"], f"{source} has no masks")
    errors += find_outline_errors(rows, options.mask_values)
    row_counts = Counter(normalize_id(row.patient) for row in rows if row.patient)
    if repeated := next((row.patient for row in rows if row_counts[normalize_id(row.patient or "")] > 1), None):
        errors += options.find_inapplicable(["one_image_per_patient"], f"patient {repeated!r} has several rows")
    return replace(cohort, faults=(*cohort.faults, *errors))


def _is_pixel_mask(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES or is_volume_file(path)


def _read_unlabelled_directory(directory: Path, find_annotations: bool) -> Cohort:
    scans, orphan_masks = require_scans(directory)
    if not find_annotations:
        scans, orphan_masks = [replace(scan, masks=tuple(filter(_is_pixel_mask, scan.masks))) for scan in scans], []
    names = [scan.format_name(directory.parent if scan.path == directory else directory) for scan in scans]
    rows = assign_cases([replace(row, patient=None, case="") for row in map(build_unlabelled_row, scans, names)])
    errors = find_assignment_errors(scans)
    # A damaged file for many images matches no scan, which would then seem to have no mask.
    for path in filter(has_annotation_suffix, orphan_masks):
        with collect_errors(errors):
            open_annotations(path)
    return Cohort(source=directory, rows=rows, faults=tuple(errors))


def _read_class_directories(directory: Path, options: TableOptions) -> Cohort:
    """CLASS/[PATIENT/]SCAN, optionally under directories named train, validation and test."""
    import pandas as pd

    raise_if_errors(options.find_inapplicable(["worksheets", "image_folder"], f"{directory} is not a table"))
    scans, orphan_masks = require_scans(directory)
    components = [scan.path.relative_to(directory).parts for scan in scans]
    has_splits = all(len(names) > 2 and names[0].lower() in SPLITS for names in components)
    if unlabelled := [scan.path for scan, names in zip(scans, components, strict=True) if len(names) < 2]:
        tables = [path for path in sorted(directory.iterdir()) if path.suffix.lower() in TABLE_SUFFIXES]
        advice = f"or give a table such as {tables[0]}" if tables else "or build a table with `keras-ovary cohort`"
        raise Refusal(
            f"Some scans have no class: {format_examples(unlabelled, 3)}. "
            f"Put each in a subdirectory named by its class, {advice}."
        )
    records = []
    for scan, names in zip(scans, components, strict=True):
        label, *remainder = names[has_splits:]
        has_patient_directory = (len(remainder) > 1 or scan.path.is_dir()) and remainder[0].lower() not in (
            "image",
            "images",
        )
        dicom_id = "" if is_placeholder_id(scan.patient) else scan.patient
        record = {
            "image": scan.format_name(directory),
            "label": label,
            "patient": dicom_id or (remainder[0] if has_patient_directory else ""),
            "mask": format_relative_path(scan.masks[0], directory) if scan.masks else "",
            "sequence": scan.sequence,
        }
        records.append(record | ({"split": names[0]} if has_splits else {}))
    table = apply_options(pd.DataFrame(records, dtype=str), options, directory)
    cohort = parse_cohort(table, directory, replace(options, image_folder=directory), labelled=True)
    extra_masks = {scan.path: scan.masks[1:] for scan in scans}
    return replace(
        cohort,
        rows=tuple(replace(row, extra_masks=extra_masks.get(row.image, ())) for row in cohort.rows),
        faults=(
            *cohort.faults,
            *map(describe_orphan_mask, orphan_masks),
            *find_assignment_errors(scans),
        ),
    )
