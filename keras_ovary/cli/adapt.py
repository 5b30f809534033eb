from pathlib import Path
from typing import Any

import click

from keras_ovary.cli.imports import import_option
from keras_ovary.cli.options import PATH, add_cohort_options


@click.command()
@click.argument("model", type=PATH)
@click.argument("table", type=PATH)
@click.option("--out", type=PATH, required=True, help="A new directory for the adapted model and its report.")
@click.option(
    "--error",
    type=float,
    metavar="FRACTION",
    help="Abstain so that at most this fraction of each class is decided wrongly. Default: the model's own rule.",
)
@import_option
@add_cohort_options
def command(model: Path, table: Path, out: Path, **arguments: Any) -> None:
    """Fit a model to a new site, from 30 or more labelled cases.

    TABLE is a table or a directory, and needs no masks. The calibration, the last layer and the thresholds are each
    changed only if that helps in cross-validation by patient.
    """
    from keras_ovary.commands.adapt import adapt

    adaptation = adapt(model, table, out, **arguments)
    click.echo(f"{adaptation}\n\nModel: {adaptation.model}\nReport: {adaptation.model / 'report.html'}")
