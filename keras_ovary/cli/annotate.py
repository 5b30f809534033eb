from pathlib import Path
from typing import Any

import click

from keras_ovary.cli.imports import import_option
from keras_ovary.cli.options import PATH, add_cohort_options


@click.command()
@click.argument("data", metavar="TABLE_OR_DIRECTORY", type=PATH)
@click.option("--out", type=PATH, help="The directory for the table and the masks. Default: NAME-annotations.")
@click.option("--model", type=PATH, default="breast_ultrasound", show_default=True, help="What proposes the outlines.")
@click.option("--port", type=int, default=8001, show_default=True, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token.")
@click.option("--token", envvar="KERAS_OVARY_TOKEN", show_envvar=True, help="A secret that every user must give.")
@add_cohort_options
@import_option
def command(data: Path, **arguments: Any) -> None:
    """Outline lesions on a local web page, starting from a model's proposals.

    Every action is saved at once, and the same command resumes. The result is a table for `run`.
    """
    from keras_ovary.web.annotation.command import annotate

    annotate(data, **arguments)
