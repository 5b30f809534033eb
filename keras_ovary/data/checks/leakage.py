"""Which rows must share a fold, or be dropped, so that no test patient reaches training."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.identity import normalize_id
from keras_ovary.data.tables.rows import Cohort, Row

_SPLIT_RANKS = {"train": 0, "validation": 1, "test": 2}
DROPPED_REASON = "copy of a held-out scan"


def group_indices(rows: Sequence[Row], key: Callable[[Row], Hashable]) -> dict[Hashable, list[int]]:
    """Row indices by key, leaving out rows whose key is None."""
    members = defaultdict(list)
    for index, row in enumerate(rows):
        if (value := key(row)) is not None:
            members[value].append(index)
    return members


def label_connected_components(count: int, links: Iterable[Sequence[int]]) -> list[int]:
    """For each item, the number of its connected component, by first appearance. A link joins all its items."""
    parents = list(range(count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for link in links:
        for node in link[1:]:
            parents[find_root(node)] = find_root(link[0])
    numbers: dict[int, int] = {}
    return [numbers.setdefault(find_root(node), len(numbers)) for node in range(count)]


def group_copies(count: int, pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    components = defaultdict(list)
    for index, number in enumerate(label_connected_components(count, pairs)):
        components[number].append(index)
    return [members for members in components.values() if len(members) > 1]


def find_dropped_copies(rows: Sequence[Row], copies: Sequence[Sequence[int]]) -> dict[int, str]:
    """Of copies in several splits, keep those in test, else those in validation."""
    dropped = {}
    for members in copies:
        ranks = {index: _SPLIT_RANKS[split] for index in members if (split := rows[index].split)}
        max_rank = max(ranks.values(), default=0)
        dropped.update({index: DROPPED_REASON for index, rank in ranks.items() if rank < max_rank})
    return dict(sorted(dropped.items()))


def assign_fold_groups(rows: Sequence[Row], copies: Sequence[Sequence[int]], dropped: Iterable[int]) -> list[int]:
    dropped_indices = set(dropped)
    kept_copies = [[index for index in members if index not in dropped_indices] for members in copies]
    return label_connected_components(len(rows), [*group_indices(rows, get_patient_key).values(), *kept_copies])


def find_label_errors(rows: Sequence[Row]) -> list[str]:
    errors = []
    for members in group_indices(rows, lambda row: row.case).values():
        if len(labels := {rows[index].label or "" for index in members} - {""}) > 1:
            errors.append(
                f"Case {rows[members[0]].case!r} has the labels {format_examples(sorted(labels))} "
                f"({format_rows(rows, members)}). "
                "A case has one diagnosis: correct the labels, or name each lesion in a column `case`."
            )
    return errors


def find_design_errors(cohort: Cohort) -> list[str]:
    """Errors that need no pixels."""
    rows, errors = cohort.rows, find_label_errors(cohort.rows)
    for members in group_indices(rows, get_patient_key).values():
        if len(splits := {rows[index].split or "" for index in members} - {""}) > 1:
            first = rows[members[0]]
            errors.append(
                f"{'Patient' if first.patient else 'Case'} {first.patient or first.case!r} is in "
                f"{' and '.join(sorted(splits))} ({format_rows(rows, members)}). "
                "Put all of a patient's rows in one split."
            )
    if not (cohort.options.one_image_per_patient or any(row.patient or row.split for row in rows)):
        errors.append(
            f"{cohort.source} names no patients and no split, so views of one patient could be both trained and tested "
            "on. Add a column `patient` (in class directories, a subdirectory for each patient), or state "
            "--one-image-per-patient if that is so."
        )
    return errors


def format_rows(rows: Sequence[Row], members: Iterable[int]) -> str:
    return format_examples(
        f"{row.name} at {row.location}" if row.location else row.name for row in (rows[index] for index in members)
    )


def get_patient_key(row: Row) -> str:
    """Ambiguous ids are an error of their own, and count as one patient here."""
    return f"patient {normalize_id(row.patient)}" if row.patient else f"case {row.case}"
