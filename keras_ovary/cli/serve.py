from pathlib import Path

import click

from keras_ovary.cli.imports import import_option
from keras_ovary.cli.options import PATH


@click.command()
@click.argument("model", type=PATH)
@click.option("--port", type=int, default=8000, show_default=True, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token.")
@click.option("--token", envvar="KERAS_OVARY_TOKEN", show_envvar=True, help="A secret that every user must give.")
@import_option
def command(model: Path, port: int, host: str, token: str | None) -> None:
    """Serve a model as a local web page and a JSON API.

    Drop in one case's scans to see the outline, the probabilities and the decision. No upload is kept.
    """
    from keras_ovary.web.server import serve

    serve(model, port=port, host=host, token=token)
