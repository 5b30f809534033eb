"""A reader study's ratings as scores for the positive class, with their threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from keras_ovary.commands.inputs.score_columns import parse_mapped_spec
from keras_ovary.data.tables.columns import format_examples
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.stats.clinical import scales
from keras_ovary.stats.comparators import parse_column

FIVE_POINT_SCALE = {1, 2, 3, 4, 5}


@dataclass(frozen=True)
class Ratings:
    scores: np.ndarray
    """One per row, higher for the positive class."""
    min_positive_score: float | None
    threshold: float | str | None
    """On the raters' own scale; ratings from here up are called `direction`."""
    direction: str


def parse_ratings(
    table: pd.DataFrame,
    classes: Sequence[str],
    positive: int,
    threshold: float | str | None,
    direction: str | None,
    options: TableOptions,
    source: str,
) -> Ratings:
    """Without `threshold`, only a named scale such as BI-RADS has one."""
    hint = f"State which class high ratings indicate, with --direction {' or '.join(classes)}."
    spec = replace(parse_mapped_spec("rating", options), target=normalize_name(direction or ""), direction_hint=hint)
    if threshold is not None:
        spec = replace(spec, relation=">=", cut_off=normalize_name(str(threshold)))
    try:
        parsed = parse_column(spec, table["rating"], classes, positive, options.labels, default_threshold=None)
        parsed.check_direction(table["truth"].map(classes.index).to_numpy(), classes)
    except Refusal as refusal:
        raise Refusal(*(f"{source}: {error}" for error in refusal.faults)) from None
    is_unrated = parsed.predicted_labels < 0 if parsed.values is None else np.isnan(parsed.values)
    raise_if_errors(
        f"{source}, line {line}: the rating {row['rating']!r} states no level of suspicion, and every reader must rate "
        f"every case. Complete it, or exclude the case with --where 'case!={row['case']}'."
        for line, row in table[is_unrated].iterrows()
    )
    if parsed.values is None:
        return Ratings((parsed.predicted_labels == positive).astype(float), 1, 1, classes[positive])
    scores = parsed.values if parsed.high_class == positive else -parsed.values
    if not parsed.has_predicted_labels:
        if parsed.scale and parsed.scale.categories:
            return parse_ratings(table, classes, positive, parsed.scale.threshold, direction, options, source)
        _reject_unnamed_categories(set(parsed.values), source)
        return Ratings(scores, None, None, classes[parsed.high_class])
    if len(set(parsed.predicted_labels)) < 2:
        raise Refusal(
            f"The threshold {parsed.spec.cut_off} gives every rating in {source} the same call. Give --threshold the "
            f"lowest rating that counts as {classes[parsed.high_class]}."
        )
    cut_off = parsed.spec.cut_off.replace(",", ".")
    reported = cut_off if cut_off.strip("0123456789.-") else float(cut_off)
    return Ratings(scores, scores[parsed.predicted_labels == positive].min(), reported, classes[parsed.high_class])


def _reject_unnamed_categories(values: set[float], source: str) -> None:
    """On BI-RADS, 0 is not the lowest rating, so even the AUC depends on which scale this is."""
    if values <= set(scales.BI_RADS.categories) and values != FIVE_POINT_SCALE:
        raise Refusal(
            f"{source}: the ratings {format_examples((f'{value:g}' for value in sorted(values)), 7)} may be BI-RADS or "
            "O-RADS categories. If so, head their column birads or orads and give --column rating=HEADING. For "
            "another scale, give --threshold the lowest rating that counts as positive."
        )
