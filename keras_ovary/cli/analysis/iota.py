from pathlib import Path

import click

from keras_ovary.cli.options import PATH, add_table_options
from keras_ovary.data.tables.options import TableOptions


@click.command("iota")
@click.argument("table", type=PATH)
@click.option("--out", type=PATH, required=True, help="The CSV file to write: your columns, then the results.")
@add_table_options
def command(table: Path, out: Path, options: TableOptions) -> None:
    """Apply the IOTA Simple Rules, their risk, ADNEX, LR2 and RMI I to a table of findings.

    The Simple Rules need the yes-or-no columns B1 to B5 and M1 to M5, and their risk also oncology_centre.

    ADNEX needs age, lesion_mm, solid_mm, more_than_10_locules, papillations, shadows, ascites and oncology_centre,
    and uses ca125 where it is filled.

    LR2 needs age, ascites, papillary_flow, solid_mm, irregular_wall and shadows.

    RMI I needs multilocular, solid_areas (or solid_mm), metastases, ascites, bilateral, postmenopausal and ca125.
    """
    from keras_ovary.commands.iota import iota

    click.echo(f"Wrote {len(iota(table, out, options=options))} rows to {out}.")
