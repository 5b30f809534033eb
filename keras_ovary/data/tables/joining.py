"""The cells that a sheet of diagnoses contributes to each scan of a directory."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from keras_ovary.data.readers.volumes import is_volume_file
from keras_ovary.data.tables.cases import parse_laterality, read_dicom_identity
from keras_ovary.data.tables.columns import (
    MISSING,
    NOT_SELECTED,
    TableInput,
    apply_options,
    format_examples,
    get_source,
    read_table,
    require_columns,
)
from keras_ovary.data.tables.directories import ScanFile
from keras_ovary.data.tables.exclusions import NOT_IN_SHEET
from keras_ovary.data.tables.identity import find_ambiguous_ids
from keras_ovary.data.tables.matching import get_default_patients, list_id_sources, match_ids
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.parsing import PathResolver, add_standard_columns, parse_spacings
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, raise_if_errors

MASK_COLUMNS = ("mask", "second_mask")

Record = dict[str, str]
RecordsById = dict[str, list[Record]]


@dataclass(frozen=True, kw_only=True)
class Join:
    scans: list[ScanFile]
    """Without the files that the sheet names as masks or attachments."""
    records: list[Record]
    """For each scan, its non-empty cells. Masks are paths from the working directory."""
    id_source: str
    ids_without_scans: list[str]
    problems: list[str]


def join_sheet(
    scans: Sequence[ScanFile],
    directory: Path,
    sheet: TableInput,
    match: str,
    options: TableOptions,
    id_from: str | None,
) -> Join:
    """Give each scan the row of `sheet` whose column `match` holds its id, and whose laterality fits."""
    source = get_source(sheet)
    selected_records, all_records = _read_records(sheet, match, options)
    ids_by_path = {_to_posix(text): text for text in all_records}
    result = match_ids(list_id_sources(scans, directory), ids_by_path, source, id_from)
    ids = [ids_by_path.get(text or "") for text in result.ids]
    is_per_patient = result.source.identifies_patients
    attachments = set() if is_per_patient else _list_cell_items(all_records)
    joined_records, problems = _assign_records(scans, ids, selected_records, all_records)
    masks = _resolve_masks(scans, joined_records, directory, source)
    mask_files = {path.resolve() for paths in masks for path in paths.values()}
    indices = [
        index
        for index, scan in enumerate(scans)
        if scan.path.resolve() not in mask_files and (ids[index] or normalize_name(scan.path.name) not in attachments)
    ]
    if not indices:
        raise Refusal(f"{source} names every matching file as a mask. Correct --match or --column mask.")
    raise_if_errors(_find_shared_masks([(scans[index], masks[index]) for index in indices], source))
    kept_scans = [scans[index] for index in indices]
    patients = get_default_patients(kept_scans).values
    if is_per_patient:
        patients = [ids[index] or result.source.values[index] for index in indices]
    return Join(
        scans=kept_scans,
        records=[
            {"patient": patient} | joined_records[index] | {name: str(path) for name, path in masks[index].items()}
            for index, patient in zip(indices, patients, strict=True)
        ],
        id_source=result.source.description,
        ids_without_scans=sorted(selected_records.keys() - {ids[index] for index in indices}),
        problems=list(dict.fromkeys(problems)),
    )


def _read_records(sheet: TableInput, match: str, options: TableOptions) -> tuple[RecordsById, RecordsById]:
    """The non-empty cells of the rows that `--where` selects, and of all rows, by id."""
    source, id_column = get_source(sheet), normalize_name(match)
    whole_table = read_table(sheet, replace(options, where=(), labels={}), expected=[match])
    require_columns(whole_table, [match, "label"] if options.labels else [match], source)
    table = add_standard_columns(apply_options(whole_table, replace(options, columns={}), source), options)
    if "spacing_mm" in table:
        parse_spacings(table, "spacing_mm", source)
    image_heading = {normalize_name(name): heading for name, heading in options.columns.items()}.get("image")
    if image_heading and normalize_name(image_heading) != id_column:
        raise Refusal(
            f"--column image={image_heading} cannot apply. To join by file name, give --match {image_heading}."
        )
    lines_by_id, selected_records, all_records = defaultdict(list), defaultdict(list), defaultdict(list)
    for line, cells in table.to_dict("index").items():
        sheet_id = cells[id_column]
        # The new table has a column `image` of its own.
        image = cells.pop("image", "")
        cells |= {"sheet_image": image} if image != sheet_id else {}
        record = {
            name: cell
            for name, cell in cells.items()
            if cell and not (name in MASK_COLUMNS and cell.lower() in MISSING)
        }
        lines_by_id[sheet_id].append(line)
        selected_records[sheet_id].append(record)
    for cells in whole_table.to_dict("records"):
        if sheet_id := cells.pop(id_column):
            all_records[sheet_id].append(cells)
    errors = find_ambiguous_ids(all_records, source)
    for sheet_id, lines in lines_by_id.items():
        if not sheet_id:
            errors.append(f"{source} has no {match} on line {format_examples(lines)}. Fill it in, or delete the row.")
        elif len(lines) > 1 and sorted(map(parse_laterality, selected_records[sheet_id])) != ["L", "R"]:
            errors.append(
                f"{source} has {match} {sheet_id!r} on lines {format_examples(lines)}. "
                "Keep one row for each patient, or one for each side with a column `laterality`."
            )
    raise_if_errors(errors)
    return dict(selected_records), dict(all_records)


def _assign_records(
    scans: Sequence[ScanFile], ids: Sequence[str | None], selected_records: RecordsById, all_records: RecordsById
) -> tuple[list[Record], list[str]]:
    """A record for each scan, and a message for each patient whose label cannot be assigned to a side."""
    lateralities = [read_dicom_identity(scan.path, scan.series).laterality for scan in scans]
    lateralities_by_id = defaultdict(set)
    for sheet_id, laterality in zip(ids, lateralities, strict=True):
        lateralities_by_id[sheet_id].add(laterality)
    assigned, problems = [], []
    for sheet_id, laterality in zip(ids, lateralities, strict=True):
        candidates = selected_records.get(sheet_id or "", [])
        records = [record for record in candidates if not laterality or parse_laterality(record) in ("", laterality)]
        if not records:
            is_deselected = sheet_id and len(candidates) < len(all_records[sheet_id])
            assigned.append({"excluded": NOT_SELECTED if is_deselected else NOT_IN_SHEET})
        elif len(records) > 1:
            problems.append(f"{sheet_id} has a row for each side, but a scan states no laterality. Fill in its label.")
            assigned.append(
                {name: cell for name, cell in records[0].items() if cell == records[1].get(name)} | {"label": ""}
            )
        elif lateralities_by_id[sheet_id] >= {"L", "R"} and not parse_laterality(records[0]) and "label" in records[0]:
            problems.append(
                f"{sheet_id} has scans of both sides but one label. Fill in their labels, or give the sheet a column "
                "`laterality` and a row for each side."
            )
            assigned.append(records[0] | {"label": ""})
        else:
            assigned.append(records[0])
    return assigned, problems


def _resolve_masks(
    scans: Sequence[ScanFile], records: Sequence[Record], directory: Path, source: Path
) -> list[dict[str, Path]]:
    """For each scan, the file that each mask column names. It must be the only file of that name."""
    resolver, errors = PathResolver(), []
    masks: list[dict[str, Path]] = [{} for _ in scans]
    for scan, record, paths in zip(scans, records, masks, strict=True):
        bases = {scan.path.parent, directory, directory / "masks", source.parent, *(mask.parent for mask in scan.masks)}
        for column in record.keys() & MASK_COLUMNS:
            candidates = sorted(resolver.resolve(base, record[column]) for base in bases)
            files = {path.resolve(): path for path in candidates if os.path.isfile(path)}  # noqa: PTH113
            if len(files) > 1:  # As for images/a.png and masks/a.png.
                files.pop(scan.path.resolve(), None)
            if len(files) == 1:
                [paths[column]] = files.values()
            else:
                errors.append(
                    f"{source}: {column} is {record[column]!r}, which names {len(files)} files beside the scan, in "
                    f"{directory} or beside the sheet. Give a path from {directory}, or rename the column."
                )
    raise_if_errors(errors)
    return masks


def _to_posix(text: str) -> str:
    return text.replace("\\", "/").removeprefix("./")


def _list_cell_items(records_by_id: RecordsById) -> set[str]:
    """What the cells name, without directories. A sheet of files lists their masks and attachments in other columns."""
    cells = {cell for records in records_by_id.values() for record in records for cell in record.values()}
    return {normalize_name(_to_posix(item).rpartition("/")[2]) for cell in cells for item in re.split("[&;,|]", cell)}


def _find_shared_masks(scans: Sequence[tuple[ScanFile, dict[str, Path]]], source: Path) -> list[str]:
    """One mask may serve a patient's volumes, but not several images."""
    images_by_mask = defaultdict(list)
    for scan, masks in scans:
        if not (scan.path.is_dir() or is_volume_file(scan.path)):
            # A COCO or VIA file describes many images.
            for mask in {path for path in masks.values() if path.suffix.lower() not in (".json", ".csv")}:
                images_by_mask[mask].append(scan.path)
    return [
        f"{source} gives the mask {mask} to {format_examples(images, 3)}. Use a sheet with one row for each image."
        for mask, images in images_by_mask.items()
        if len(images) > 1
    ]
