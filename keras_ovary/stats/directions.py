"""Which of two classes a column's high values indicate."""

import re
from collections.abc import Sequence

import numpy as np

from keras_ovary.data.tables.columns import NO, YES
from keras_ovary.data.tables.labels import find_malignant_class, get_polarity
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.stats.auc import count_wins

# One-sided P < 0.001, so that a merely uninformative column passes.
MIN_Z_SCORE = -3.09


def find_named_class(heading: str, classes: Sequence[str]) -> int | None:
    """The index of the class that a heading such as `adnex_benign` or `risk of malignancy` names."""
    malignant, polarity = find_malignant_class(classes), get_polarity(heading)
    if polarity and malignant is not None:
        return malignant if polarity > 0 else 1 - malignant
    matches = [
        index
        for index, name in enumerate(map(normalize_name, classes))
        if len(name) > 2 and name not in YES | NO and re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", heading)
    ]
    return matches[0] if len(matches) == 1 else None


def find_inverted_auc(is_positive: np.ndarray, scores: np.ndarray) -> float | None:
    """The AUC if it is significantly below 0.5, by the normal approximation to the Mann-Whitney test."""
    is_positive, scores = is_positive[~np.isnan(scores)], scores[~np.isnan(scores)]
    pair_count = int(is_positive.sum()) * int((~is_positive).sum())
    if not pair_count:
        return None
    auc = float(count_wins(is_positive, scores)[is_positive].sum() / pair_count)
    return auc if (auc - 0.5) / np.sqrt((len(scores) + 1) / (12 * pair_count)) < MIN_Z_SCORE else None
