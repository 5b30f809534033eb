from pathlib import Path

import click

from keras_ovary.cli.options import PATH


@click.command("report")
@click.argument("run", type=PATH)
@click.option("--manuscript", type=PATH, metavar="DIR", help="Also write a manuscript, in Word and LaTeX.")
@click.option("--external", type=PATH, metavar="DIR", multiple=True, help="The --out of `predict` on a labelled table.")
@click.option("--out", type=PATH, metavar="DIR", help="For the report. Default: report/ in --manuscript, or in RUN.")
def command(run: Path, manuscript: Path | None, external: tuple[Path, ...], out: Path | None) -> None:
    """Rebuild a run's report, add external validations, or write a manuscript.

    RUN is a finished run, or the --out of `predict` or `evaluate`. Nothing is trained, and no file is replaced.
    """
    from keras_ovary.commands.report import report

    click.echo(report(run, out=out, external=external, manuscript=manuscript))
