"""The `keras-ovary` command."""

from importlib import import_module
from typing import Any

import click

from keras_ovary._version import __version__
from keras_ovary.errors import Refusal
from keras_ovary.install import explain_missing_packages

# Each module has a `command`, and defers its slow imports until it runs.
_MODULES = (
    "run", "recipes", "cohort", "annotate", "check", "predict", "adapt", "export", "features",
    "analysis.evaluate", "analysis.readers", "analysis.iota", "analysis.review", "analysis.compare", "analysis.report",
    "serve", "weights",
)  # fmt: skip
COMMANDS = {module.rpartition(".")[2]: module for module in _MODULES}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{COMMANDS[cmd_name]}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return explain_missing_packages(super().invoke)(ctx)
        except BrokenPipeError:
            raise
        except (Refusal, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="keras-ovary")
def main() -> None:
    """Reproduce published tumour studies on your own scans. Research software, not a medical device."""
