from pathlib import Path
from typing import Any

import click

from keras_ovary.cli.imports import import_option
from keras_ovary.cli.options import PATH, add_cohort_options, add_report_options, by_option, margin_option, parse_pairs
from keras_ovary.errors import raise_if_errors


@click.command()
@click.argument("model", type=PATH)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, help="A new directory for the tables and masks, and with labels a validation report.")
@click.option("--box", type=int, nargs=4, metavar="X Y WIDTH HEIGHT", help="The box round one scan's lesion.")
@click.option(
    "--value",
    "values",
    metavar="COLUMN=VALUE",
    multiple=True,
    callback=parse_pairs,
    help="A clinical value of one case.",
)
@click.option(
    "--mask-format",
    default="image",
    metavar="FORMAT",
    help="Of the outlines: image (default), labelme, seg.nrrd or dicom-seg.",
)
@click.option("--explain", is_flag=True, help="Also write heat maps, a gallery, and a linear model's contributions.")
@import_option
@add_report_options
@by_option
@margin_option
@add_cohort_options
def command(model: Path, inputs: tuple[Path, ...], out: Path | None, **arguments: Any) -> None:
    """Predict scans with a model or an export.

    INPUT is a table, a directory or scan files. Each case's row is printed as CSV. The exit status is 1 if any scan
    could not be read; the others are still predicted.
    """
    from keras_ovary.commands.predict import predict
    from keras_ovary.progress import log_message

    prediction = predict(model, inputs, out=out, **arguments)
    click.echo(prediction.case_table.to_csv(), nl=False)
    if prediction.metrics and out:
        from keras_ovary.reporting.narrative import format_summary

        log_message(f"{format_summary(prediction.metrics)}\n\nReport: {out / 'report.html'}")
    raise_if_errors(prediction.errors)
