"""Rejecting the table options that a command would otherwise ignore."""

from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd

from keras_ovary.data.tables.columns import apply_options, format_examples
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import raise_if_errors


def reject_unused_options(
    command: str, options: TableOptions, *, used_fields: Collection[str], used_columns: Iterable[str]
) -> None:
    """`used_fields` are the fields of `options` that `command` applies, besides those that select cells."""
    unused_fields = [name for name in vars(options) if name not in ("columns", "where", "worksheets", *used_fields)]
    errors = options.find_inapplicable(unused_fields, f"`{command}` does not use it")
    selectors = [normalize_name(condition.partition("=")[0].removesuffix("!")) for condition in options.where]
    columns = list(dict.fromkeys([*used_columns, *selectors, *map(normalize_name, options.keep)]))
    errors += [
        f"--column {name}={heading} maps a column that `{command}` does not read; it reads "
        f"{format_examples(columns, 25)}. Correct the name, or remove the option."
        for name, heading in options.columns.items()
        if normalize_name(name) not in columns
    ]
    raise_if_errors(errors)


def reject_unused_labels(rows: pd.DataFrame, truth: str, options: TableOptions, source: str | Path) -> None:
    """Apply the check of `--label` that `apply_options` makes on `label` to the column `truth`, before `--where`."""
    apply_options(
        rows.assign(label=rows[truth], former_label=rows.get("label", "")), TableOptions(labels=options.labels), source
    )
