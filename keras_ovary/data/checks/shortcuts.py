"""Variables other than the lesion that predict the label."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from keras_ovary.data.tables.rows import Row

MIN_CRAMERS_V = 0.2
SIGNIFICANCE_LEVEL = 0.01
MIN_FRACTION_DIFFERENCE = 0.2
MIN_ROWS_PER_VALUE = 5


def describe_shortcuts(rows: Sequence[Row], groups: Sequence[int], traits: dict[str, Sequence[Hashable]]) -> list[str]:
    """A sentence, without any of its values, for each trait that predicts the label. Unknown values are None."""
    notes = []
    for name, values in traits.items():
        cramers_v, p = measure_association([row.label for row in rows], values, groups)
        if cramers_v >= MIN_CRAMERS_V and p < SIGNIFICANCE_LEVEL:
            notes.append(
                f"Shortcut: {name} predicts the label (Cramér's V {cramers_v:.2f}, p {_format_p_value(p)}). "
                "A model may learn that in place of the lesion."
            )
    return notes


def measure_association(
    labels: Sequence[str | None], values: Sequence[Hashable], groups: Sequence[int]
) -> tuple[float, float]:
    """Cramér's V and the chi-square test's p. A patient's rows of one label together count once."""
    from scipy.special import chdtrc

    observations = [
        item for item in zip(labels, values, groups, strict=True) if item[0] is not None and item[1] is not None
    ]
    row_counts = Counter((label, group) for label, _, group in observations)
    frequencies = Counter(value for _, value, _ in observations)
    classes: dict[str | None, int] = {}
    levels: dict[Hashable, int] = {}
    cells: dict[tuple[int, int], float] = {}
    for label, value, group in observations:
        level = value if frequencies[value] >= MIN_ROWS_PER_VALUE else None
        cell = classes.setdefault(label, len(classes)), levels.setdefault(level, len(levels))
        cells[cell] = cells.get(cell, 0) + 1 / row_counts[label, group]
    if min(len(classes), len(levels)) < 2:
        return 0.0, 1.0
    table = np.zeros((len(classes), len(levels)))
    table[tuple(zip(*cells, strict=True))] = list(cells.values())
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    chi_square = ((table - expected) ** 2 / expected).sum()
    cramers_v = np.sqrt(chi_square / table.sum() / (min(table.shape) - 1))
    return float(cramers_v), float(chdtrc((len(classes) - 1) * (len(levels) - 1), chi_square))


def bin_image_sizes(sizes: Sequence[tuple[int, int] | None]) -> list[Hashable]:
    """A size that many scans share is a class of its own; the others are classed by quartile of area."""
    frequencies = Counter(size for size in sizes if size)
    quartiles = np.quantile([rows * columns for rows, columns in frequencies.elements()] or [0], [0.25, 0.5, 0.75])
    min_count = max(MIN_ROWS_PER_VALUE, len(sizes) / 20)
    return [
        size if size is None or frequencies[size] >= min_count else int(np.searchsorted(quartiles, size[0] * size[1]))
        for size in sizes
    ]


def find_leaking_columns(rows: Sequence[Row]) -> dict[str, str]:
    """The input columns that are filled far more often for one class than for another, each with the counts."""
    totals = Counter(row.label for row in rows if row.label)
    columns = {}
    for column in ("roi", "box", "mask"):
        filled = Counter(row.label for row in rows if getattr(row, column) is not None)
        fractions = [filled[label] / total for label, total in totals.items()]
        if fractions and max(fractions) - min(fractions) >= MIN_FRACTION_DIFFERENCE:
            columns[column] = ", ".join(f"{filled[label]} of {totals[label]} {label}" for label in sorted(totals))
    return columns


def _format_p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"= {p:.3f}"
