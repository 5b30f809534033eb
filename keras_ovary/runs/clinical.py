"""A cohort's clinical columns, read and checked before training."""

from collections.abc import Iterable, Sequence

from keras_ovary.data.clinical.columns import ClinicalColumn, infer_column
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Row
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors
from keras_ovary.inference.tables import find_reserved_columns
from keras_ovary.pipeline.clinical import resolve_clinical_cells
from keras_ovary.reporting.privacy import is_identifier_column, is_path_or_date


def read_clinical_columns(
    names: Iterable[str], rows: Sequence[Row], options: TableOptions
) -> tuple[dict[str, ClinicalColumn], Sequence[Row]]:
    """Each column's kind, and `rows` with each case's values in all of its rows. Raises `Refusal` with every error."""
    columns, errors = {}, list[str]()
    headings = list(dict.fromkeys(heading for row in rows for heading in row.cells))
    patients, locations = [row.patient or row.case for row in rows], [row.location or row.name for row in rows]
    for name in names:
        with collect_errors(errors):
            if name not in headings:
                raise Refusal(f"There is no clinical column {name!r}; the table has only: {', '.join(headings)}.")
            if name in list_label_headings(options):
                raise Refusal(f"The column {name!r} is the label, so it cannot be a clinical variable. Remove it.")
            if is_identifier_column(name, rows):
                raise Refusal(f"The column {name!r} holds ids or paths, so it is no clinical variable. Remove it.")
            raise_if_errors(find_reserved_columns([name]))
            column = infer_column(name, [row.cells[name] for row in rows], patients, locations)
            if any(map(is_path_or_date, column.categories)):
                raise Refusal(f"The column {name!r} holds dates or paths, which a model must not store. Recode it.")
            columns[name], rows = column, resolve_clinical_cells([column], rows)
    raise_if_errors(errors)
    return columns, rows


def list_label_headings(options: TableOptions) -> set[str]:
    mapping = {normalize_name(name): normalize_name(heading) for name, heading in options.columns.items()}
    headings = {"label", mapping.get("label", "label")}
    return headings | {name for name, heading in mapping.items() if heading in headings}
