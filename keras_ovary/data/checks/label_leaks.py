"""Columns that give away the label, such as a histology, or a stage that only cancers have."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from keras_ovary.data.clinical.columns import MIN_CATEGORY_PATIENTS, infer_column, is_id_column, is_missing
from keras_ovary.data.tables.rows import Row
from keras_ovary.errors import Refusal

MIN_BALANCED_ACCURACY = 0.97
"""Above what a reader's score or a marker reaches."""
MIN_CLASS_PATIENTS, MIN_PATIENTS = 5, 16
"""With fewer, a column may separate the classes by chance."""
MIN_COVERAGE = 0.5
MAX_TESTED_WORDS = 50
# Other checks cover these columns, or they describe the diagnosis by definition.
_OWN_COLUMNS = ("image", "mask", "second_mask", "box", "roi", "patient", "case", "subtype")


def list_candidate_columns(rows: Sequence[Row], excluded: Collection[str]) -> list[str]:
    """Without ids and paths, which often follow the label, and which no model reads."""
    columns = {
        heading: [row.cells.get(heading, "") for row in rows]
        for heading in dict.fromkeys(heading for row in rows for heading in row.cells)
    }
    own_columns = [columns[heading] for heading in _OWN_COLUMNS if heading in columns]
    return [
        heading
        for heading, cells in columns.items()
        if heading not in excluded
        and cells not in own_columns
        and not is_id_column(heading, len(set(cells)), len({row.patient or row.case for row in rows}))
    ]


def describe_label_leaks(rows: Sequence[Row], columns: Iterable[str], are_inputs: bool) -> list[str]:
    """A sentence for each of `columns` that gives away a class. It holds no cell, so a report may show it."""
    consequence = (
        "The model reads it, so the results are too good unless it is known before the diagnosis."
        if are_inputs
        else "Do not use it as a clinical variable unless it is known before the diagnosis."
    )
    notes = []
    for column in (column for column in columns if column not in ("mask", "box", "sequence")):
        # Each patient counts once for each label, by a row that states a value if there is one.
        labelled_rows = sorted((row for row in rows if row.label), key=lambda row: bool(row.cells.get(column)))
        patients = {(row.patient or row.case, str(row.label)): row.cells.get(column, "") for row in labelled_rows}
        labels = np.array([label for _, label in patients])
        if cause := _find_cause(column, [cell.lower() for cell in patients.values()], labels):
            notes.append(f"Shortcut: the column {column!r} gives away the label, by {cause}. {consequence}")
    return notes


def _find_cause(column: str, cells: Sequence[str], labels: np.ndarray) -> str:
    classes = np.unique(labels)
    targets = [labels == label for label in (classes[:1] if len(classes) == 2 else classes)]
    causes = (
        cause
        for cause, scores in _list_scores(column, cells, targets)
        if any(_separates_classes(scores, is_member) for is_member in targets)
    )
    return next(causes, "")


def _list_scores(column: str, cells: Sequence[str], targets: Sequence[np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Ways to score each patient by the cell, with NaN for a patient that a way cannot score."""
    is_stated = np.array([not is_missing(cell) for cell in cells], bool)
    yield "whether it is filled", is_stated.astype(float)
    try:
        values = list(map(infer_column(column, cells).parse_cell, cells))
        if not any(isinstance(value, str) for value in values):
            yield "its values", np.array(values, float)
    except Refusal:
        pass  # Free text, or numbers with stray text. The tests below need no kind.
    _, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    for is_member in targets:
        # Only cells that several patients share, because any unique id or text would fit the label perfectly.
        fractions = (np.bincount(codes, is_member) / counts)[codes]
        yield "its values", np.where(is_stated & (counts[codes] >= MIN_CATEGORY_PATIENTS), fractions, np.nan)
    owners = defaultdict(list)
    for index, cell in enumerate(cells):
        for word in dict.fromkeys(re.findall(r"[^\W\d_]{3,}", cell)):
            owners[word].append(index)
    for word, _ in Counter({word: len(indices) for word, indices in owners.items()}).most_common(MAX_TESTED_WORDS):
        yield "a word in its text", np.where(is_stated, np.isin(np.arange(len(cells)), owners[word]), np.nan)


def _separates_classes(scores: np.ndarray, is_member: np.ndarray) -> bool:
    """Whether some threshold reaches `MIN_BALANCED_ACCURACY`, in either direction."""
    groups = [scores[is_member], scores[~is_member]]
    scored = [np.sort(group[~np.isnan(group)]) for group in groups]
    if sum(map(len, scored)) < MIN_PATIENTS or any(
        len(values) < max(MIN_CLASS_PATIENTS, MIN_COVERAGE * len(group))
        for values, group in zip(scored, groups, strict=True)
    ):
        return False
    members, others = (np.searchsorted(values, np.concatenate(scored), "right") / len(values) for values in scored)
    return bool((1 + np.abs(members - others).max()) / 2 >= MIN_BALANCED_ACCURACY)
