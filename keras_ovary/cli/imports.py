"""The option that registers a user's own steps before a model is loaded."""

import runpy
from importlib import import_module
from pathlib import Path

import click

from keras_ovary.errors import Refusal


def _import_modules(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> None:
    for name in names:
        if Path(name).is_file():
            runpy.run_path(name)
            continue
        try:
            import_module(name)
        except (ImportError, TypeError, ValueError) as error:
            raise Refusal(f"--import {name} is neither a file nor an installed module ({error}).") from error


import_option = click.option(
    "--import",
    multiple=True,
    metavar="FILE|MODULE",
    expose_value=False,
    callback=_import_modules,
    help="Run this Python code first, such as the recipe that defines the model's own steps.",
)
