from pathlib import Path

import click

from keras_ovary.cli.options import PATH


@click.command("compare")
@click.argument("runs", metavar="RUN RUN...", nargs=-1, type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
def command(runs: tuple[Path, ...], as_json: bool) -> None:
    """Set runs on the same cases side by side, with paired tests.

    Each RUN is the directory of a finished run. The tests are corrected for the number of pairs.
    """
    from keras_ovary.commands.compare import compare
    from keras_ovary.files import format_json
    from keras_ovary.reporting.text.comparison import format_comparison

    comparison = compare(runs)
    click.echo(format_json(comparison) if as_json else format_comparison(comparison), nl=False)
