from pathlib import Path
from typing import Any

import click

from keras_ovary import files
from keras_ovary.cli.options import PATH, add_table_options


@click.command("readers")
@click.argument("tables", type=PATH, nargs=-1, required=True)
@click.option("--key", type=PATH, help="The run directory or its reading-key.csv, for files saved from reading sheets.")
@click.option(
    "--threshold", metavar="RATING", help="The lowest suspicious rating. Default: 3 with --key, 4 for BI-RADS."
)
@click.option("--direction", metavar="CLASS", help="The class that high ratings indicate.")
@click.option("--covariance", type=click.Choice(["jackknife", "delong"]), default="jackknife", show_default=True)
@click.option("--roc", type=PATH, help="Draw the macro-average ROC curves into this SVG file.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@add_table_options
def command(tables: tuple[Path, ...], as_json: bool, **arguments: Any) -> None:
    """Analyse a reader study, such as unaided against aided reading.

    TABLES have one row per rating, with the columns reader, modality, case, truth and rating, and optionally group
    and patient. Or they are the files that a run's reading sheets save.
    """
    from keras_ovary.commands.readers import readers
    from keras_ovary.reporting.text.readers import format_reader_study

    result = readers(tables, **arguments)
    click.echo(files.format_json(result) if as_json else format_reader_study(result), nl=False)
