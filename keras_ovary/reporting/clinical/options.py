"""The checks of `--margin` that a run and `evaluate` share."""

from collections.abc import Iterator, Sequence

MAX_MARGIN = 0.5
MARGIN_WITHOUT_PREDICTED_LABELS = (
    "--margin needs a score, and a comparator with predicted labels or a cut-off such as 'birads>=4b'."
)


def find_margin_errors(margin: float | None, compare: Sequence[str], positive: object) -> Iterator[str]:
    if margin is None:
        return
    if not 0 < margin < MAX_MARGIN:
        yield f"--margin must lie between 0 and {MAX_MARGIN}, such as 0.05 for 5 percentage points, but is {margin:g}."
    if not compare:
        yield "--margin applies to a comparison. Name the comparator with --compare, or remove --margin."
    elif positive is None:
        yield "--margin needs two classes. Merge classes with --label LABEL=CLASS, or remove it."
