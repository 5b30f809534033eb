"""The centres of a cohort, and what keeps them from being held out one at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from keras_ovary.data.tables.columns import MISSING, format_examples
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.stats.subgroups import MAX_LEVELS


def group_by_centre(rows: Mapping[int, Row]) -> dict[str, list[int]]:
    """Each centre's rows, in the order and spelling of the report's subgroups."""
    cells = {index: row.cells.get("centre", "") for index, row in rows.items()}
    if all(cell.lower() in MISSING for cell in cells.values()):
        raise Refusal(
            "Splitting by centre needs a table with a column `centre`, and there is none or it is empty. "
            "Add it, or name yours with --column centre=HEADING."
        )
    raise_if_errors(
        f"{rows[index].location}: {rows[index].name} has no centre, and the split is by centre. Fill it in."
        for index, cell in cells.items()
        if cell.lower() in MISSING
    )
    members = defaultdict(list)
    for index, cell in cells.items():
        members[cell.casefold()].append(index)
    return {
        Counter(sorted(cells[i] for i in indices)).most_common(1)[0][0]: indices
        for _, indices in sorted(members.items())
    }


def find_centre_errors(
    centres: Mapping[str, Sequence[int]], rows: Mapping[int, Row], groups: Sequence[int]
) -> Iterator[str]:
    if not 2 <= len(centres) <= MAX_LEVELS:
        fix = "Add another centre's patients, or split by patient" if len(centres) < 2 else "Join the smallest ones"
        names = format_examples(map(repr, centres))
        yield f"Splitting by centre needs 2 to {MAX_LEVELS} centres, but `centre` holds {names}. {fix}."
        return
    centres_by_group: dict[int, dict[str, Row]] = defaultdict(dict)
    centres_by_class: dict[str | None, set[str]] = defaultdict(set)
    for centre, indices in centres.items():
        for index in indices:
            centres_by_group[groups[index]].setdefault(centre, rows[index])
            centres_by_class[rows[index].label].add(centre)
    for rows_by_centre in centres_by_group.values():
        if len(rows_by_centre) > 1:
            locations = format_examples(f"{centre!r} ({row.location})" for centre, row in rows_by_centre.items())
            if len(ids := {row.patient or row.case for row in rows_by_centre.values()}) == 1:
                yield (
                    f"Patient {ids.pop()!r} is in several centres: {locations}. A patient has one centre. "
                    "If each centre numbers its own patients, put the centre's name before each number."
                )
            else:
                yield f"Patients who share an image are in several centres: {locations}. Exclude one."
    for label, class_centres in centres_by_class.items():
        if len(class_centres) == 1:
            yield (
                f"Only the centre {class_centres.pop()!r} has the class {label!r}, so no model could learn it while "
                f"that centre is held out. Merge the class with --label, or leave it out with --where label!={label}."
            )
