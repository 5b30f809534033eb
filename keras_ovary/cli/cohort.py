from pathlib import Path

import click

from keras_ovary.cli.options import PATH, add_table_options
from keras_ovary.data.tables.options import TableOptions


@click.command("cohort")
@click.argument("directory", type=PATH)
@click.option("--sheet", type=PATH, metavar="TABLE", help="A CSV or Excel sheet with a row for each patient or file.")
@click.option("--match", metavar="COLUMN", help="The sheet's column of patient ids or file names.")
@click.option("--id-from", metavar="SOURCE", help="Where the scans' ids are, such as dicom, directory-1 or stem.")
@click.option("--out", type=PATH, required=True, metavar="FILE.csv", help="The table to write.")
@add_table_options
def command(
    directory: Path, sheet: Path | None, match: str | None, id_from: str | None, out: Path, options: TableOptions
) -> None:
    """Build the cohort table from a directory of scans and a sheet.

    DIRECTORY holds DICOM files, or a subdirectory for each patient. A page of thumbnails is written beside the table.
    """
    from keras_ovary.commands.cohort import build_cohort

    click.echo(build_cohort(directory, out=out, sheet=sheet, match=match, id_from=id_from, options=options))
