"""From the cells of a cohort table to its rows."""

from __future__ import annotations

import difflib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_ovary.data.tables.cases import assign_cases
from keras_ovary.data.tables.columns import MISSING, format_examples, parse_flags, parse_numbers, require_columns
from keras_ovary.data.tables.directories import SERIES_MARK
from keras_ovary.data.tables.exclusions import get_shareable_reason, parse_exclusion
from keras_ovary.data.tables.identity import is_placeholder_id
from keras_ovary.data.tables.labels import find_similar_labels
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors
from keras_ovary.imaging.boxes import Box

if TYPE_CHECKING:
    import pandas as pd

SPLITS = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "validation": "validation", "val": "validation", "valid": "validation",
}  # fmt: skip
MIN_SPACING_MM, MAX_SPACING_MM = 0.02, 10.0
_STANDARD_COLUMNS = (
    "image", "label", "patient", "case", "mask", "second_mask", "box", "roi", "split", "excluded", "sequence",
    "spacing_mm", "doppler", "calipers", "centre", "subtype", "reference", "laterality",
)  # fmt: skip
# Other usual headings of optional columns, without punctuation. Ignoring one would go unnoticed.
_COLUMN_SYNONYMS = {
    "patientid": "patient", "center": "centre", "spacingmm": "spacing_mm", "secondmask": "second_mask",
    "exclude": "excluded", "callipers": "calipers", "side": "laterality",
}  # fmt: skip


def parse_cohort(table: pd.DataFrame, source: Path, options: TableOptions, labelled: bool) -> Cohort:
    """`table` is text, with `options` already applied. `source` is its file, or the directory that it lists."""
    require_columns(table, ["image", "label"] if labelled or options.labels else ["image"], source)
    table = add_standard_columns(table, options)
    left_out = Counter(table.attrs.get("left_out", {}))
    errors: list[str] = []
    if "excluded" in table:
        exclusions = table["excluded"].map(parse_exclusion)
        errors += [
            f"{source}, line {line}: excluded is {cell!r}, which is ambiguous. Write yes, no or a reason in words."
            for line, cell in table["excluded"][exclusions.isna()].items()
        ]
        is_excluded = exclusions.eq(True)
        if is_excluded.all():
            raise Refusal(f"Every row of {source} is excluded. Empty the column `excluded` for the rows to use.")
        left_out.update(map(get_shareable_reason, table["excluded"][is_excluded]))
        table = table[~is_excluded]

    def parse_column(parse: Callable[..., Any], column: str) -> Any:
        if column in table:
            with collect_errors(errors):
                return parse(table, column, source)
        return [None] * len(table)

    typed_values = zip(
        parse_column(parse_spacings, "spacing_mm"),
        parse_column(parse_flags, "doppler"),
        parse_column(parse_flags, "calipers"),
        strict=True,
    )
    resolver, base_directory = PathResolver(), Path(options.image_folder or source.parent)
    is_directory, rows = source.is_dir(), []
    for (line, cells), (spacing, doppler, calipers) in zip(table.to_dict("index").items(), typed_values, strict=True):
        location = "" if is_directory else f"{source}, line {line}"
        row_errors = []
        if not cells["image"]:
            row_errors.append("the image is empty. Name the scan's file, or delete the row.")
        else:
            row = _parse_row(cells, location, lambda text: resolver.resolve(base_directory, text), row_errors)
            rows.append(replace(row, spacing_mm=spacing, doppler=doppler, calipers=calipers))
        errors += [f"{location or source}: {error}" for error in row_errors]
    # In class directories, a patient may have a lesion in each of two classes.
    cohort = Cohort(
        source=source, rows=assign_cases(rows, split_by_label=is_directory), options=options, left_out=dict(left_out)
    )
    if labelled:
        errors += _find_missing_values(cohort.rows, source) + find_similar_labels(cohort.classes, options, source)
    return replace(cohort, faults=tuple(errors))


def add_standard_columns(table: pd.DataFrame, options: TableOptions) -> pd.DataFrame:
    """Copy columns from their synonyms, and reject a `--column` that misspells a standard name."""
    raise_if_errors(
        f"--column {name}={heading} would have no effect. Did you mean --column {matches[0]}={heading}?"
        for name, heading in options.columns.items()
        if normalize_name(name) not in _STANDARD_COLUMNS
        and not _get_standard_name(normalize_name(name))
        and (matches := difflib.get_close_matches(normalize_name(name), _STANDARD_COLUMNS, n=1, cutoff=0.8))
    )
    headings = {_get_standard_name(heading): heading for heading in table}
    return table.assign(**{name: table[heading] for name, heading in headings.items() if name and name not in table})


def parse_spacings(table: pd.DataFrame, column: str, source: Path) -> list[float | None]:
    """Millimetres per pixel. A value that no scanner produces shows that the column is in another unit."""
    values = parse_numbers(table[[column]].replace(r"(?i)(?<=\d)\s*mm$", "", regex=True), column, source)
    if (is_invalid := (values < MIN_SPACING_MM) | (values > MAX_SPACING_MM)).any():
        value = values[is_invalid][0]
        raise Refusal(
            f"{source}, line {format_examples(table.index[is_invalid], 3)}: {column} must be from {MIN_SPACING_MM:g} "
            f"to {MAX_SPACING_MM:g} mm per pixel; got {value:g}, at which the field of view of 500 pixels would be "
            f"{500 * value:.2g} mm. Convert the column to millimetres (centimetres times 10), or leave it empty."
        )
    return [value if value > 0 else None for value in values.tolist()]


def parse_box(text: str) -> Box:
    """From "x y width height", separated by spaces, commas or semicolons, and optionally in brackets."""
    content = text.strip("()[] ")
    parts = re.split(r"[\s;]+", content)
    parts = [part.strip(",").replace(",", ".") for part in parts] if len(parts) == 4 else re.split(r"[\s,;]+", content)
    try:
        box = Box(*(round(float(part)) for part in parts))
    except (TypeError, ValueError, OverflowError):
        box = None
    if box is None or min(box.width, box.height) < 1:
        raise Refusal(f"{text!r} is not a box. Write x y width height in pixels, such as 40 32 120 80.")
    return box


def _get_standard_name(heading: str) -> str | None:
    return _COLUMN_SYNONYMS.get(re.sub(r"[\W_]", "", heading))


def _parse_row(cells: Mapping[str, str], location: str, resolve_path: Callable[[str], Path], errors: list[str]) -> Row:
    def get_cell(column: str) -> str:
        """For columns in which R's NA cannot be a value."""
        return "" if cells.get(column, "").lower() in MISSING else cells[column]

    def parse_box_cell(column: str) -> Box | None:
        try:
            return parse_box(get_cell(column)) if get_cell(column) else None
        except Refusal as refusal:
            errors.append(f"{column} {refusal}")
            return None

    image, series = resolve_path(cells["image"]), None
    if SERIES_MARK in cells["image"] and not os.path.exists(image):  # noqa: PTH110
        directory, _, uid = cells["image"].rpartition(SERIES_MARK)
        if re.fullmatch(r"[\d.]+", uid):
            image, series = resolve_path(directory), uid
    if (split := get_cell("split").lower()) and split not in SPLITS:
        errors.append(f"split is {cells['split']!r}. Write train, validation or test.")
    case = cells.get("case", "")
    return Row(
        name=cells["image"],
        image=image,
        series=series,
        case="" if is_placeholder_id(case) else case,
        location=location,
        label=get_cell("label") or None,
        patient=cells.get("patient") or None,
        mask=resolve_path(get_cell("mask")) if get_cell("mask") else None,
        second_mask=resolve_path(get_cell("second_mask")) if get_cell("second_mask") else None,
        box=parse_box_cell("box"),
        roi=parse_box_cell("roi"),
        split=SPLITS.get(split),
        sequence=normalize_name(cells.get("sequence", "")) or None,
        cells=cells,
    )


def _find_missing_values(rows: Sequence[Row], source: Path) -> list[str]:
    """Training needs every label, and a patient or a split either for every row or for none."""
    errors = [
        f"{row.location or source}: {row.name} has no label. Fill it in, or give a reason in the column `excluded`."
        for row in rows
        if row.label is None
    ]
    if any(row.patient for row in rows):
        errors += [
            f"{row.location or source}: {row.name} has no patient, though other scans have one. Fill in its own id."
            for row in rows
            if not row.patient
        ]
    if any(row.split for row in rows):
        errors += [
            f"{row.location or source}: {row.name} has no split, though other rows have one. Fill it in."
            for row in rows
            if row.cells["split"].lower() in MISSING
        ]
    return errors


class PathResolver:
    """Resolves a path that was typed on another system, with its backslashes, letter case and Unicode form."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def resolve(self, base_directory: Path, text: str) -> Path:
        """The existing file, or else the path as it was typed."""
        path = base_directory / text.strip('"').replace("\\", "/")
        return self._find_existing(path) or path

    def _find_existing(self, path: Path) -> Path | None:
        # Unlike Path.exists, this returns False for a name that is too long or not allowed.
        if os.path.exists(path):  # noqa: PTH110
            return path
        parent = self._find_existing(path.parent) if path.parent != path else None
        if parent is None or not parent.is_dir():
            return None
        if parent not in self._listings:
            self._listings[parent] = defaultdict(list)
            for entry in parent.iterdir():
                self._listings[parent][_fold_case(entry.name)].append(entry)
        matches = self._listings[parent][_fold_case(path.name)]
        return matches[0] if len(matches) == 1 else None


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
