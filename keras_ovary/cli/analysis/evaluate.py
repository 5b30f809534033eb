from pathlib import Path
from typing import Any

import click

from keras_ovary.cli.options import PATH, add_table_options, by_option, margin_option, parse_list


@click.command("evaluate")
@click.argument("table", type=PATH)
@click.option("--truth", metavar="COLUMN", default="label", show_default=True, help="The diagnosis.")
@click.option(
    "--score",
    metavar="COLUMN",
    multiple=True,
    help="Probabilities, other numbers, grades or labels. Repeat it for one column per class. Default: the p_ columns.",
)
@click.option(
    "--compare", metavar="COLUMN", multiple=True, help="A comparator: expert, 'birads>=4b' or 'ca125>35 -> malignant'."
)
@click.option("--threshold", metavar="VALUE", help="The score's cut-off. Default for probabilities: 0.5.")
@click.option("--inconclusive", type=(float, float), metavar="LOW HIGH", help="Leave scores in this band inconclusive.")
@click.option("--prevalence", type=float, metavar="FRACTION", help="Also give PPV and NPV at this prevalence.")
@margin_option
@click.option(
    "--clinical", metavar="COLUMNS", multiple=True, callback=parse_list, help="Test what the score adds to age,ca125."
)
@by_option
@click.option(
    "--describe", metavar="COLUMNS", multiple=True, callback=parse_list, help="Patient characteristics: age,ca125."
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@click.option("--out", type=PATH, metavar="DIR", help="Write report.html, with its tables and figures, here.")
@add_table_options
def command(table: Path, as_json: bool, **arguments: Any) -> None:
    """Score a table of predictions, with intervals and paired tests.

    TABLE is a CSV or Excel file with one row per case, such as a run's predictions.csv. Rows that share a value in
    its patient column are treated as one cluster.
    """
    from keras_ovary.commands.evaluate import evaluate
    from keras_ovary.files import format_json
    from keras_ovary.reporting.text.terminal import format_metrics

    metrics = evaluate(table, **arguments)
    click.echo(format_json(metrics) if as_json else format_metrics(metrics), nl=False)
