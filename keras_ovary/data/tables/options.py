"""How to read a user's table: the options that every command shares."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_FLAGS = {"columns": "--column", "labels": "--label", "mask_values": "--mask-value", "worksheets": "--worksheet"}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table. Each field is a command-line option, and one that cannot apply is an error.

    Parameters
    ----------
    columns : mapping of str to str
        From a standard column name, such as "image", to the table's heading.
    where : sequence of str
        Conditions that select rows, such as "centre=A" or "label!=normal". Several `=` on a column are alternatives.
    labels : mapping of str to str
        From a label to the class that it counts as. Applied after `where`.
    keep : sequence of str
        Columns to copy into the results.
    positive : str, optional
        The positive class.
    worksheets : sequence of str
        The worksheets of an Excel file to read as one table.
    image_folder : path, optional
        The directory that the table's paths are relative to. By default that of the table's file, or the working
        directory for a DataFrame.
    mask_values : sequence of str
        The values, "#rrggbb" colours or label names that count as lesion, for masks with several.
    one_image_per_patient : bool
        States that no patient has two rows, so that training needs no patient ids.

    Examples
    --------
    >>> table = pd.DataFrame({"File": ["a.png", "b.png"], "label": ["borderline", "normal"]})
    >>> labels = {"borderline": "malignant"}
    >>> options = ko.TableOptions(columns={"image": "File"}, where=["label!=normal"], labels=labels)
    >>> [(row.name, row.label) for row in ko.read_cohort(table, options).rows]
    [('a.png', 'malignant')]
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    where: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    keep: Sequence[str] = ()
    positive: str | None = None
    worksheets: Sequence[str] = ()
    image_folder: str | Path | None = None
    mask_values: Sequence[str] = ()
    one_image_per_patient: bool = False

    def __post_init__(self) -> None:
        for name in ("where", "keep", "worksheets", "mask_values"):
            if isinstance(value := getattr(self, name), str):  # One value, not a sequence of characters.
                object.__setattr__(self, name, (value,))

    def find_inapplicable(self, field_names: Iterable[str], reason: str) -> list[str]:
        """An error message for each of these fields that is set."""
        flags = (_FLAGS.get(name, f"--{name.replace('_', '-')}") for name in field_names if getattr(self, name))
        return [f"{flag} cannot apply: {reason}. Remove the option." for flag in flags]
