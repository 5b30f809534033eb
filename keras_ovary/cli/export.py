from typing import Any

import click

from keras_ovary.cli.imports import import_option
from keras_ovary.cli.options import PATH, add_cohort_options


@click.command()
@click.argument("model", type=PATH)
@click.option("--format", required=True, metavar="tflite|savedmodel")
@click.option("--out", required=True, type=PATH, help="A new directory.")
@click.option(
    "--quantize",
    default="auto",
    metavar="auto|none|float16|dynamic|int8",
    help="Default: auto, the fastest form of each network that keeps the results on --data.",
)
@click.option("--data", type=PATH, help="Scans to choose the forms on and check the export on. Default: phantoms.")
@click.option(
    "--single-file/--no-single-file",
    default=None,
    help="Add the model as one TFLite graph. Default: wherever that can represent every step.",
)
@import_option
@add_cohort_options
def command(**arguments: Any) -> None:
    """Export a model, checked against the original."""
    from keras_ovary.commands.export import export

    click.echo(export(**arguments))
