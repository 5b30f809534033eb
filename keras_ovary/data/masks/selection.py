"""Deciding which named segments of a mask file are lesion."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from keras_ovary.data.masks.values import MaskValues, fold_label
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.errors import Refusal

UNNAMED = "unnamed"
MAX_LISTED_NAMES = 100


class Label(NamedTuple):
    name: str
    number: int | None = None
    """The label value, segment number or category id."""
    aliases: tuple[str, ...] = ()
    """Other names that select it, such as the values of a VIA region's further attributes."""
    has_area: bool = True
    """False for lines and points, which never need a choice."""
    is_part: bool = False
    """True if the name only numbers one slice of an unnamed object."""

    def get_keys(self) -> set[str]:
        return {fold_label(name) for name in (self.name, *self.aliases)}


def select_labels(path: Path, labels: Collection[Label], values: MaskValues) -> set[Label]:
    """Those of a file's `labels` that count as lesion. Only a sole name needs no --mask-value.

    A name that the file lacks selects nothing; `find_label_errors` judges that from the whole cohort.
    """
    if not values.texts:
        if len({frozenset(() if label.is_part else label.get_keys()) for label in labels if label.has_area}) > 1:
            raise Refusal(_format_choice_error(path, labels))
        return set(labels)
    by_name = {label for label in labels if label.get_keys() & values.texts}
    # A number that is also a name means the name.
    names = {key for label in by_name for key in label.get_keys()}
    by_number = {label for label in labels if (label.number,) in values.numbers and str(label.number) not in names}
    # Slicer's segments in different layers may share a label value.
    if len({label.number for label in by_number}) < len({(label.number, label.name) for label in by_number}):
        raise Refusal(_format_choice_error(path, labels))
    return by_name | by_number


def find_label_errors(labels_by_path: Mapping[Path, Collection[Label]], values: MaskValues) -> list[str]:
    """Names in --mask-value that no file has, and files that may spell the lesion's name differently.

    A file without a requested name is an empty mask only if each of its names is known to mean something else, because
    another file has it beside a requested one: "ovary" beside "lesion", but not "lession" or "GTV1".
    """
    errors, other_labels, unmatched = [], {}, {}
    matched_keys: set[str] = set()
    for path, labels in labels_by_path.items():
        try:
            selected = select_labels(path, labels, values)
        except Refusal:  # It is reported with its row.
            continue
        matched_keys.update(*(label.get_keys() for label in labels))
        remaining = {fold_label(label.name): label for label in labels if label.has_area and label not in selected}
        # An absent number is an absent label, as in a mask image.
        if selected or (not values.names and all(label.number is not None for label in labels)):
            other_labels.update(remaining)
        else:
            unmatched[path] = remaining
    requested = format_examples(map(repr, sorted(values.texts)))
    for path, remaining in unmatched.items():
        if remaining.keys() - other_labels.keys():
            errors.append(f"{_format_choice_error(path, labels_by_path[path])} It has none of {requested}.")
    if not errors and other_labels:
        errors += [
            f"No mask holds --mask-value {name!r}. The other labels are {_list_names(other_labels.values())}."
            for name in values.names
            if name not in matched_keys
        ]
    return errors


def _list_names(labels: Collection[Label]) -> str:
    names = [name for label in labels if label.has_area for name in (label.name, *label.aliases)]
    return format_examples((f"'{name}'" for name in dict.fromkeys(names) if name), MAX_LISTED_NAMES)


def _format_choice_error(path: Path, labels: Collection[Label]) -> str:
    return (
        f"{path} has the labels {_list_names(labels)}. Say which count as lesion, with --mask-value NAME once for each."
    )
