from pathlib import Path
from typing import Literal

import click

from keras_ovary.cli.options import PATH, add_cohort_options
from keras_ovary.data.tables.options import TableOptions


@click.command("features")
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="FILE.csv", help="The CSV file to write.")
@click.option(
    "--masks",
    type=click.Choice(["expert", "auto"]),
    help="Whose outline to measure. Default: a row's mask where it has one, else the automatic outline.",
)
@add_cohort_options
def command(data: Path, out: Path, masks: Literal["expert", "auto"] | None, options: TableOptions) -> None:
    """Write each lesion's texture and shape features."""
    from keras_ovary.commands.features import extract_features
    from keras_ovary.data.sample import OK, UNREADABLE
    from keras_ovary.errors import raise_if_errors

    table = extract_features(data, out, masks=masks, options=options)
    click.echo(f"Measured {(table['status'] == OK).sum()} of {len(table)} scans: {out}")
    raise_if_errors(table["reason"][table["status"] == UNREADABLE])
