"""Readers' answers from one or more tables, joined to the key that resolves their pseudonyms."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from keras_ovary.commands.inputs.unused_options import reject_unused_labels
from keras_ovary.data.tables.columns import (
    MISSING,
    TableInput,
    apply_options,
    format_examples,
    get_source,
    read_table,
    require_columns,
)
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.parsing import add_standard_columns
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors

TableInputs: TypeAlias = str | Path | pd.DataFrame | Sequence[str | Path | pd.DataFrame]


@dataclass(frozen=True)
class PseudonymKey:
    rows: pd.DataFrame
    """One row for each upper-case `code`."""
    source: Path


def read_key(table: TableInput, file_name: str, columns: Sequence[str]) -> PseudonymKey:
    """`table` is the key, or the run directory that holds it under `file_name`."""
    if isinstance(table, str | os.PathLike) and Path(table).is_dir():
        table = Path(table, file_name)
    rows, source = read_table(table), get_source(table)
    require_columns(rows, ["code", *columns], source)
    rows["code"] = rows["code"].str.upper()
    if duplicates := list(rows["code"][rows["code"].duplicated()]):
        raise Refusal(f"{source} repeats the codes {format_examples(duplicates)}. Use the key as the run wrote it.")
    return PseudonymKey(rows, source)


def read_answers(
    tables: TableInputs, columns: Sequence[str], key: PseudonymKey | None, options: TableOptions
) -> tuple[pd.DataFrame, str]:
    """All rows as text, indexed by their location, and the name of their source for messages."""
    inputs = [tables] if isinstance(tables, str | os.PathLike | pd.DataFrame) else list(tables)
    if not inputs:
        raise Refusal("No table was given. Name at least one.")
    if key and (overridden := set(map(normalize_name, options.columns)) & set(key.rows) - {"code"}):
        raise Refusal(f"--column cannot map {format_examples(sorted(overridden))}, which {key.source} supplies.")
    sources = {
        str(get_source(table)) + f" {number}" * (isinstance(table, pd.DataFrame) and len(inputs) > 1): table
        for number, table in enumerate(inputs, 1)
    }
    frames = []
    errors: list[str] = []
    for source, table in sources.items():
        with collect_errors(errors):
            rows = read_table(table, replace(options, where=(), labels={}), expected=columns)
            if key:
                rows = _join_key(rows, source, key)
            elif "code" in rows and "case" not in rows:
                raise Refusal(f"{source} holds pseudonyms in place of cases. Give the run directory with --key.")
            require_columns(rows, columns, source)
            frames.append(rows if len(sources) == 1 else rows.set_axis([f"{line} of {source}" for line in rows.index]))
    raise_if_errors(errors)
    source = next(iter(sources)) if len(sources) == 1 else "the answers"
    rows = add_standard_columns(pd.concat(frames).fillna(""), TableOptions())
    if "truth" in rows:
        reject_unused_labels(rows, "truth", options, source)
    return apply_options(rows, TableOptions(where=options.where), source), source


def find_empty_cells(
    table: pd.DataFrame, id_columns: Sequence[str], value_columns: Sequence[str], source: str | Path
) -> list[str]:
    """NA may be somebody's initials, so it counts as missing only in `value_columns`."""
    return [
        f"{source}, line {line}: {column} is missing. Fill it in, or exclude the row with --where."
        for column in (*id_columns, *value_columns)
        for line, cell in table[column].items()
        if not cell or (column in value_columns and cell.lower() in MISSING)
    ]


def find_conflicts(table: pd.DataFrame, key_columns: Sequence[str], column: str, source: str) -> list[str]:
    """One error for each value of `key_columns`, such as a case, whose rows differ in `column`."""
    distinct = table.drop_duplicates([*key_columns, column])
    conflicts = distinct[distinct.duplicated(list(key_columns), keep=False)]
    return [
        f"{source}: {', '.join(f'{name} {value}' for name, value in zip(key_columns, values, strict=True))} has "
        f"{column} {' and '.join(f'{cell!r} (line {line})' for line, cell in rows[column].head(3).items())}. "
        "Keep the correct one."
        for values, rows in conflicts.groupby(list(key_columns))
    ]


def unify_spelling(cells: pd.Series) -> pd.Series:
    """Names that differ only in letter case or spaces, all spelled as the first."""
    return cells.groupby(cells.map(normalize_name)).transform("first")


def _join_key(table: pd.DataFrame, source: str, key: PseudonymKey) -> pd.DataFrame:
    require_columns(table, ["code"], source)
    raise_if_errors(find_empty_cells(table, ["code"], [], source))
    codes = table["code"].str.upper()
    if unknown := list(codes[~codes.isin(key.rows["code"])]):
        raise Refusal(
            f"{source} has codes that {key.source} lacks: {format_examples(map(repr, unknown), 3)}. "
            "Give --key the run that wrote this page, and leave the codes as they were saved."
        )
    return table.assign(**key.rows.set_index("code", drop=False).loc[codes].set_axis(table.index))
