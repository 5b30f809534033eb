from dataclasses import asdict
from pathlib import Path

import click

from keras_ovary.cli.options import PATH, add_cohort_options, parse_list
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.files import format_json


@click.command("check")
@click.argument("data", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "--clinical", multiple=True, callback=parse_list, metavar="COLUMNS", help="Read these columns as `run` would."
)
@add_cohort_options
def command(data: Path, as_json: bool, clinical: tuple[str, ...], options: TableOptions) -> None:
    """List a cohort's errors, duplicates and shortcuts.

    DATA is a table, or a directory with a subdirectory for each class. The exit status is 1 if there are errors.
    """
    from keras_ovary.commands.check import check

    result = check(data, options, clinical=clinical)
    click.echo(format_json(asdict(result)) if as_json else f"{result}\n", nl=False)
    if result.faults:
        raise click.ClickException(f"{data} cannot be trained on until its errors are corrected.")
