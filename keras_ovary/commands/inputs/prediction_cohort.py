"""The inputs of `predict`, as a cohort that has all that the model reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from keras_ovary.data.checks.leakage import find_label_errors
from keras_ovary.data.tables.cohort import ScanInput, read_inputs
from keras_ovary.data.tables.merging import apply_merges
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.imaging.boxes import Box
from keras_ovary.inference.tables import find_reserved_columns
from keras_ovary.pipeline.clinical import resolve_clinical_cells
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline, find_missing_inputs
from keras_ovary.progress import log_message


def read_prediction_cohort(
    pipeline: Pipeline,
    inputs: ScanInput | Sequence[ScanInput],
    options: TableOptions | None,
    box: Sequence[int] | None,
    values: Mapping[str, str | float],
) -> Cohort:
    metadata = pipeline.metadata
    cohort = apply_merges(read_inputs(inputs, options, find_annotations=metadata.needs_annotation), metadata.merge)
    rows = cohort.rows if box is None else _apply_box(metadata, cohort.rows, box)
    rows = _apply_values(metadata, rows, values) if values else rows
    errors = *cohort.faults, *find_label_errors(rows), *find_reserved_columns(cohort.options.keep, pipeline.classes)
    raise_if_errors([*errors, *find_missing_inputs(metadata.needs, rows)])
    rows = resolve_clinical_cells(metadata.clinical, rows)
    case_cells = {row.case: row.cells for row in rows}.values()
    raise_if_errors(
        error
        for column in metadata.clinical
        for error in column.find_mismatches([cells.get(column.name, "") for cells in case_cells])
    )
    if (case_count := len({row.case for row in rows})) < len(rows):
        log_message(f"{len(rows)} scans form {case_count} cases, by the table's `case` or else the patient's id.")
    # A sheet often gives a case's label on its first row only.
    labels = {row.case: row.label for row in rows if row.label}
    return replace(cohort, rows=tuple(replace(row, label=labels.get(row.case)) for row in rows))


def _apply_box(metadata: ModelMetadata, rows: Sequence[Row], box: Sequence[int]) -> tuple[Row, ...]:
    if "box" not in metadata.needs:
        raise Refusal("This model takes no box: it reads the whole scan. Leave out --box.")
    if len(box) != 4 or min(box[:2]) < 0 or min(box[2:]) < 1:
        raise Refusal(f"A box is x y width height in pixels, with a width and height of at least 1; got {box}.")
    if len(rows) > 1:
        raise Refusal(f"--box marks one scan, but there are {len(rows)}. Give a table with a `box` column.")
    return (replace(rows[0], box=Box(*box)),)


def _apply_values(metadata: ModelMetadata, rows: Sequence[Row], values: Mapping[str, str | float]) -> tuple[Row, ...]:
    if (case_count := len({row.case for row in rows})) > 1:
        raise Refusal(f"--value describes one case, but there are {case_count}. Give a table with those columns.")
    names = [column.name for column in metadata.clinical]
    cells = {normalize_name(name): "" if value is None else str(value).strip() for name, value in values.items()}
    errors = [
        f"--value {name}: the model takes {', '.join(names) or 'no clinical column'}."
        for name in cells
        if name not in names
    ]
    errors += [
        f"--value {name}: the table has that column too. Leave one out." for name in cells if name in rows[0].cells
    ]
    raise_if_errors(errors)
    return tuple(replace(row, cells={**row.cells, **cells}) for row in rows)
