"""Options that several commands share."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from keras_ovary.data.tables.options import TableOptions
from keras_ovary.errors import Refusal

PATH = click.Path(path_type=Path)


def parse_pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Turn a repeated NAME=VALUE option into a dictionary."""
    mapping: dict[str, str] = {}
    for text in values:
        name, separator, value = map(str.strip, text.partition("="))
        if not separator:
            raise Refusal(f"{option.opts[0]} takes {option.metavar}, but got {text!r}.")
        if mapping.setdefault(name, value) != value:
            raise Refusal(f"{option.opts[0]} sets {name!r} to both {mapping[name]!r} and {value!r}. Remove one.")
    return mapping


def parse_list(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """Flatten an option that may be repeated or separated by commas."""
    return tuple(item.strip() for value in values for item in value.split(",") if item.strip())


def parse_subgroups(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """As `parse_list`, except that a number or grade after a cut-off is a further cut-off: "centre,age>=40,60"."""
    specs: list[str] = []
    for value in values:
        for index, item in enumerate(parse_list(context, option, (value,))):
            if index and re.search("[<>≤≥]", specs[-1]) and re.fullmatch(r"-?[\d.]+[a-e]?|[iv]+[a-e]?", item.lower()):
                specs[-1] += f",{item}"
            else:
                specs.append(item)
    return tuple(specs)


def _make_pairs_option(flag: str, name: str, metavar: str, help: str) -> Callable[..., Any]:
    return click.option(flag, name, metavar=metavar, multiple=True, callback=parse_pairs, help=help)


_TABLE_OPTIONS = (
    _make_pairs_option("--column", "columns", "NAME=HEADING", "Read the column NAME from your HEADING."),
    click.option("--where", multiple=True, metavar="COLUMN=VALUE", help="Select rows; != leaves them out."),
    _make_pairs_option("--label", "labels", "LABEL=CLASS", "Count LABEL as CLASS."),
    click.option("--keep", multiple=True, metavar="COLUMN", help="Carry a column into the results."),
    click.option("--positive", metavar="LABEL", help="The positive class."),
    click.option("--worksheet", "worksheets", multiple=True, metavar="NAME", help="Read this Excel worksheet."),
)
_SCAN_OPTIONS = (
    click.option("--image-folder", type=PATH, help="What the table's paths are relative to."),
    click.option("--mask-value", "mask_values", multiple=True, help="The value, #rrggbb or name of a mask's lesion."),
    click.option("--one-image-per-patient", is_flag=True, help="State that no patient has two rows."),
)


def _add_options(decorators: tuple[Callable[..., Any], ...], function: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in TableOptions.__dataclass_fields__ if name in arguments}
        function(options=TableOptions(**values), **arguments)

    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(decorators), command)


def add_table_options(function: Callable[..., None]) -> Callable[..., None]:
    """For a command that reads a table; it receives `options`."""
    return _add_options(_TABLE_OPTIONS, function)


def add_cohort_options(function: Callable[..., None]) -> Callable[..., None]:
    """For a command that reads a table of scans; it receives `options`."""
    return _add_options(_TABLE_OPTIONS + _SCAN_OPTIONS, function)


settings_option = _make_pairs_option("--set", "settings", "NAME=VALUE", "A setting of the recipe.")
by_option = click.option(
    "--by", metavar="COLUMNS", multiple=True, callback=parse_subgroups, help="Subgroups: menopause or 'age>=40,60'."
)
margin_option = click.option(
    "--margin",
    type=float,
    metavar="FRACTION",
    help="The non-inferiority margin of specificity against a comparator. Default: 0.05.",
)


def add_report_options(function: Callable[..., None]) -> Callable[..., None]:
    """For a command that writes a report on a labelled table."""
    for option in (
        click.option("--prevalence", type=float, help="Also give PPV and NPV at this prevalence."),
        click.option(
            "--describe", multiple=True, callback=parse_list, metavar="COLUMNS", help="Patient characteristics."
        ),
        click.option("--compare", multiple=True, metavar="COLUMN", help="Test against a column, such as 'birads>=4b'."),
    ):
        function = option(function)
    return function
