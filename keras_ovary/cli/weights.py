from typing import Any

import click

from keras_ovary.cli.options import PATH, settings_option


@click.command()
@click.argument("recipe")
@click.option("--out", required=True, type=PATH, help="The output directory. Use it as --set weights=DIRECTORY.")
@click.option("--profile", default="fast", show_default=True, metavar="paper|fast|smoke")
@settings_option
def command(**arguments: Any) -> None:
    """Fetch a recipe's weights for a machine with no network."""
    from keras_ovary.commands.recipes import fetch_weights

    for file in fetch_weights(**arguments):
        click.echo(file)
