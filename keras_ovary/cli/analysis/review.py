from pathlib import Path

import click

from keras_ovary import files
from keras_ovary.cli.options import PATH, add_table_options
from keras_ovary.data.tables.options import TableOptions


@click.command("review")
@click.argument("scores", type=PATH, nargs=-1, required=True)
@click.option("--key", type=PATH, required=True, help="The run directory or its review-key.csv.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@add_table_options
def command(scores: tuple[Path, ...], key: Path, as_json: bool, options: TableOptions) -> None:
    """Test physicians' scores of heat maps against the model's confidence.

    SCORES are the files saved from a run's review/heat-maps.html.
    """
    from keras_ovary.commands.review import review
    from keras_ovary.reporting.text.readers import format_review

    result = review(scores, key=key, options=options)
    click.echo(files.format_json(result) if as_json else format_review(result), nl=False)
