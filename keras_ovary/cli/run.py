from pathlib import Path
from typing import Any

import click

from keras_ovary.cli.options import (
    PATH,
    add_cohort_options,
    add_report_options,
    by_option,
    margin_option,
    parse_list,
    settings_option,
)


@click.command()
@click.argument("recipe")
@click.option("--data", type=PATH, help="A cohort table, or a directory of class directories. Default: phantoms.")
@click.option("--out", type=PATH, help="The run directory. Default: runs/RECIPE-FINGERPRINT.")
@click.option("--profile", metavar="paper|fast|smoke", help="Default: paper with a GPU, else fast; smoke on phantoms.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--organ", default="", help="What the scans show, such as 'ovary'. The model states it.")
@click.option("--split-by-centre", is_flag=True, help="Test each centre on a model fitted on the others.")
@click.option(
    "--split-by-date", metavar="COLUMN", help="Test the latest patients, or from a month on: 'date>=2024-03'."
)
@click.option("--repeats", type=int, default=1, metavar="N", help="Repeat the random split, and report the spread.")
@click.option(
    "--clinical", multiple=True, callback=parse_list, metavar="COLUMNS", help="Combine the images with these columns."
)
@by_option
@margin_option
@click.option("--cluster", metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
@settings_option
@add_report_options
@add_cohort_options
def command(recipe: str, data: Path | None, **arguments: Any) -> None:
    """Run a study, and write its report and model.

    RECIPE is a file or a built-in recipe's name. The same command continues a run that was interrupted.
    """
    from keras_ovary.commands.run import run

    click.echo(run(recipe, data, **arguments))
