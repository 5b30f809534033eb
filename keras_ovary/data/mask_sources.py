"""The column in which `annotate` records where each mask came from."""

from collections import Counter
from collections.abc import Iterable

from keras_ovary.data.tables.rows import Row

SOURCE_COLUMN = "mask_source"
GIVEN, PROPOSED, ACCEPTED, CORRECTED, DRAWN, MARKED_EMPTY = (
    "given", "proposed", "accepted", "corrected", "drawn", "no_lesion",
)  # fmt: skip
MASK_SOURCES = {
    PROPOSED: "proposed by a model and never reviewed",
    ACCEPTED: "proposed by a model and accepted unchanged",
    CORRECTED: "corrected or redrawn from a box",
    DRAWN: "drawn without a model",
    MARKED_EMPTY: "marked as showing no lesion",
    GIVEN: "given in the original table",
}


def describe_mask_sources(rows: Iterable[Row]) -> list[str]:
    """A caveat for the report, if a model had a part in any mask. It holds only fixed phrases and counts."""
    counts = Counter(row.cells.get(SOURCE_COLUMN, "").lower() for row in rows if row.mask)
    if not counts.keys() & {PROPOSED, ACCEPTED, CORRECTED}:
        return []
    parts = ", ".join(f"{counts[source]} {phrase}" for source, phrase in MASK_SOURCES.items() if counts[source])
    return [
        f"Origin of the {counts.total()} reference masks: {parts}. A Dice score against masks that began as a "
        "model's outlines is inflated, most of all against those that were not changed."
    ]
