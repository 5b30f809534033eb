"""The input of `annotate` as text cells, and the table that it writes."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pandas as pd

from keras_ovary import files
from keras_ovary.data.mask_sources import MASK_SOURCES, SOURCE_COLUMN
from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.data.tables.columns import MISSING, format_examples, read_table
from keras_ovary.data.tables.directories import SERIES_MARK, format_relative_path
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.parsing import PathResolver, add_standard_columns
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.data.tables.sheets import normalize_name, read_blocks
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.progress import log_message

TABLE_NAME, PROPOSAL_COLUMN = "cohort.csv", "proposed_mask"
SCAN_ID_DIGITS = 10
_PATH_COLUMNS = ("image", "mask", "second_mask")


@dataclass(frozen=True)
class InputTable:
    rows: dict[str, Row]
    """The scans to outline, by scan id."""
    cells: pd.DataFrame
    """Excluded rows too, with paths relative to the output directory. A scan's index is its id."""
    headings: Mapping[str, str]
    """The user's spelling of each normalized heading."""


def read_input_table(source: Path, options: TableOptions, output_directory: Path) -> InputTable:
    """`output_directory` must be resolved."""
    headings: dict[str, str] = {}
    if source.is_dir():
        cohort = _read_directory(source, options)
        rows, cells = _assign_scan_ids(cohort.rows), _list_directory_cells(cohort, output_directory)
        cells.index = pd.Index(list(rows))
    else:
        cohort = read_cohort(source, options, labelled=False)
        raise_if_errors(cohort.faults)
        rows = _assign_scan_ids(cohort.rows)
        cells, headings = _read_cells(source, options, output_directory)
        scan_ids = {row.location: scan_id for scan_id, row in rows.items()}
        cells.index = pd.Index([scan_ids.get(f"{source}, line {line}", f"line {line}") for line in cells.index])
    if not any(row.image.exists() for row in cohort.rows):
        raise Refusal(
            f"No scan of {source} exists, such as {cohort.rows[0].image}. "
            "Correct the paths, or give the files' directory with --image-folder."
        )
    for scan_id, row in rows.items():
        series_suffix = f"{SERIES_MARK}{row.series}" if row.series else ""
        cells.at[scan_id, "image"] = _format_path(row.image, output_directory) + series_suffix
    paths = [source, *(path for row in rows.values() for path in (row.image, row.mask, row.second_mask) if path)]
    raise_if_errors(
        f"The input {path} is inside the output directory {output_directory}, where it could be overwritten. "
        "To resume, repeat the first command; otherwise give another --out."
        for path in [path for path in paths if path.resolve().is_relative_to(output_directory)][:1]
    )
    return InputTable(rows, cells, headings)


def write_output_table(
    table: InputTable, changes: Mapping[str, Mapping[str, str]], path: Path, checksum_path: Path
) -> None:
    """`changes` has the cells to replace, by scan id. A file at `path` that the user has edited is renamed first."""
    cells = table.cells.copy()
    for column in "mask", SOURCE_COLUMN, PROPOSAL_COLUMN, "excluded":
        values = {scan_id: row[column] for scan_id, row in changes.items() if column in row}
        if values or column in ("mask", SOURCE_COLUMN):
            previous = cells[column].tolist() if column in cells else [""] * len(cells)
            cells[column] = [values.get(index, cell) for index, cell in zip(cells.index, previous, strict=True)]
    content = files.format_csv(cells.rename(columns=table.headings)).encode()
    checksums = [files.compute_checksum(path)] if path.exists() else []
    if checksums and checksums[0] not in (files.read_json(checksum_path) if checksum_path.exists() else ()):
        names = (path.with_stem(f"{path.stem}-edited-{number}") for number in count(1))
        backup_path = path.rename(next(name for name in names if not name.exists()))
        log_message(f"{path} was edited by another program. That version is now {backup_path}.")
    # Both checksums are valid until the rename, so a kill between the two writes is no edit.
    files.write_json(checksum_path, [*checksums, hashlib.sha256(content).hexdigest()])
    with files.write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _read_directory(directory: Path, options: TableOptions) -> Cohort:
    """As for `run`, subdirectories are classes, provided that there are several and that they hold every scan."""
    cohort = read_cohort(directory, TableOptions(mask_values=options.mask_values), labelled=False)
    raise_if_errors(cohort.faults)
    components = [row.image.relative_to(directory).parts for row in cohort.rows]
    has_classes = min(map(len, components)) > 1 and len({parts[0] for parts in components}) > 1
    if has_classes or options != cohort.options:
        cohort = read_cohort(directory, options, labelled=has_classes)
    if has_classes:
        log_message(f"The subdirectories fill the column `label`: {format_examples(cohort.classes)}.")
    # These concern training, such as a missing patient id, and do not prevent outlining.
    for error in cohort.faults:
        log_message(error)
    return cohort


def _list_directory_cells(cohort: Cohort, output_directory: Path) -> pd.DataFrame:
    records = [
        {
            "image": "",
            "label": row.label or "",
            "patient": row.patient or "",
            "case": row.case if row.patient else "",
            "sequence": row.sequence or "",
            "split": row.split or "",
            "mask": _format_path(row.mask, output_directory) if row.mask else "",
        }
        for row in cohort.rows
    ]
    cells = pd.DataFrame(records, dtype=str)
    return cells.drop(columns=[column for column in ("case", "sequence", "split") if not any(cells[column])])


def _read_cells(source: Path, options: TableOptions, output_directory: Path) -> tuple[pd.DataFrame, dict[str, str]]:
    cells = read_table(source, options, expected=["image"])
    if "second_mask" in (standard_cells := add_standard_columns(cells, options)):
        cells = cells.assign(second_mask=standard_cells["second_mask"])
    if "excluded" in standard_cells:
        cells = cells.assign(excluded=standard_cells["excluded"])
    raise_if_errors(
        f"{source} has a column {SOURCE_COLUMN!r} with the value {value!r}, but `annotate` writes one of "
        f"{', '.join(MASK_SOURCES)} there. Rename your column."
        for value in sorted(set(cells.get(SOURCE_COLUMN, ())) - {"", *MASK_SOURCES})[:1]
    )
    resolver, base_directory = PathResolver(), Path(options.image_folder or source.parent)
    for column in cells.columns.intersection([*_PATH_COLUMNS, PROPOSAL_COLUMN]):
        cells[column] = [
            cell if cell.lower() in MISSING else _format_path(resolver.resolve(base_directory, cell), output_directory)
            for cell in cells[column]
        ]
    blocks = read_blocks(source, {"image", *map(normalize_name, options.columns.values())}, options.worksheets)
    return cells, {normalize_name(heading): heading for header, *_ in blocks for heading in header.cells}


def _format_path(path: Path, output_directory: Path) -> str:
    # A `..` is followed physically, so symbolic links among the directories must be resolved.
    return format_relative_path(path.parent.resolve() / path.name, output_directory)


def _assign_scan_ids(rows: tuple[Row, ...]) -> dict[str, Row]:
    """An id survives added and reordered rows, and reveals neither the file's name nor its position in the table."""
    name_counts, occurrences, rows_by_id = Counter(row.name for row in rows), Counter[str](), {}
    for row in rows:
        lesion = (row.cells.get("case"), row.box, row.roi) if name_counts[row.name] > 1 else ()
        key = f"{row.name}|{row.cells.get('mask', '') if row.mask else ''}|{lesion}"
        while True:
            occurrences[key] += 1
            scan_id = hashlib.sha256(f"{key}|{occurrences[key]}".encode()).hexdigest()[:SCAN_ID_DIGITS]
            if scan_id not in rows_by_id:
                break
        rows_by_id[scan_id] = row
    return rows_by_id
