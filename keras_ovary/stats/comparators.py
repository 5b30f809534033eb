"""Parsing a column of labels, numbers or ordinal grades, such as `expert`, `birads>=4b` or `ca125>35 -> malignant`."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from keras_ovary.data.clinical.columns import parse_grade
from keras_ovary.data.tables.columns import MISSING as MISSING_WORDS
from keras_ovary.data.tables.columns import NO, YES, format_examples, parse_numbers
from keras_ovary.data.tables.labels import find_malignant_class, is_positive_class_reversed
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal
from keras_ovary.stats import directions
from keras_ovary.stats.clinical import scales
from keras_ovary.stats.predictions import INCONCLUSIVE, MISSING, Predictions, to_strings

DEFAULT_THRESHOLD = "0.5"
BLANKS = MISSING_WORDS | {"-", "–", "?"}
INCONCLUSIVE_WORDS = {"inconclusive", "indeterminate", "uncertain", "equivocal"}
RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}

_SPEC = re.compile(
    r"(?P<column>.*?)\s*(?:(?P<relation>[<>]=?)\s*(?P<cut_off>.*?))?\s*(?:->\s*(?P<target>.+))?", re.DOTALL
)
_UNDECIDED_CODES = dict.fromkeys(BLANKS, MISSING) | dict.fromkeys(INCONCLUSIVE_WORDS, INCONCLUSIVE)


@dataclass(frozen=True)
class ColumnSpec:
    """`COLUMN[RELATION CUT_OFF][-> TARGET]`, in lower case."""

    column: str
    relation: str = ""
    cut_off: str = ""
    target: str = ""
    """The class that the condition indicates or, without a condition, that high values and yes indicate."""
    heading: str = ""
    """The table's own heading, if `--column` mapped it to `column`."""
    direction_hint: str = ""
    """How the user can state `target`, if not with the arrow."""

    @property
    def name(self) -> str:
        return f"{self.column}{self.relation}{self.cut_off}"


@dataclass(frozen=True, kw_only=True)
class ParsedColumn:
    spec: ColumnSpec
    """With any default cut-off filled in."""
    predicted_labels: np.ndarray
    values: np.ndarray | None = None
    """NaN where unrated; None for a column of labels."""
    high_class: int = 1
    """The index of the class that high `values` indicate."""
    is_probability: bool = False
    is_graded: bool = False
    scale: scales.Scale | None = None
    is_direction_certain: bool = True

    @property
    def has_predicted_labels(self) -> bool:
        return self.values is None or bool(self.spec.relation)

    def to_predictions(self, cases: Predictions) -> Predictions:
        """Predictions for `cases`, whose truth must not contradict an assumed direction."""
        self.check_direction(cases.truth, cases.classes)
        if self.values is None:
            scores = np.full((len(cases), len(cases.classes)), np.nan)
        else:
            scores = np.where(np.arange(2) == self.high_class, self.values[:, None], 1 - self.values[:, None])
        return replace(
            cases,
            predicted_labels=self.predicted_labels,
            scores=scores,
            is_probability=self.is_probability,
            has_predicted_labels=self.has_predicted_labels,
            has_scores=self.values is not None,
        )

    def check_direction(self, truth: np.ndarray, classes: Sequence[str]) -> None:
        if self.is_direction_certain:
            return
        scores = (
            np.where(self.predicted_labels < 0, np.nan, self.predicted_labels == self.high_class)
            if self.values is None
            else self.values
        )
        if (auc := directions.find_inverted_auc(truth == self.high_class, scores)) is not None:
            raise Refusal(
                f"The column {self.spec.column!r} appears to be inverted: as read, its AUC is {auc:.3f}. "
                + _format_direction_hint(self.spec, classes)
            )


def parse_spec(text: str) -> ColumnSpec:
    match = _SPEC.fullmatch(text.strip().lower().replace("≥", ">=").replace("≤", "<="))
    assert match is not None
    return ColumnSpec(*(normalize_name(part) for part in match.groups("")))


def get_column_name(spec: str) -> str:
    """The lower-case heading that a comparator reads: `birads` for "BIRADS >= 4b"."""
    return parse_spec(spec).column


def find_comparator_errors(
    spec: str,
    values: Sequence[str],
    classes: Sequence[str],
    positive: str | None,
    labels: Mapping[str, str] | None = None,
    true_labels: Sequence[str | None] | None = None,
) -> list[str]:
    """Why a column cannot serve as a comparator; empty if it can. `true_labels` has one label for each value."""
    try:
        index = None if positive is None else list(classes).index(positive)
        parsed = parse_column(parse_spec(spec), pd.Series(list(values), dtype=object), classes, index, labels or {})
        if true_labels is not None:
            parsed.check_direction(pd.Index(classes).get_indexer(list(true_labels)), classes)
    except Refusal as refusal:
        return list(refusal.faults)
    return []


def lacks_cut_off(spec: str, values: Sequence[str], classes: Sequence[str], positive: str | None) -> bool:
    """Whether a column is a valid comparator that gives scores but no predicted labels."""
    try:
        index = None if positive is None else list(classes).index(positive)
        return not parse_column(parse_spec(spec), pd.Series(values), classes, index, {}).has_predicted_labels
    except Refusal:
        return False


def read_column(
    spec: str, table: pd.DataFrame, cases: Predictions, labels: Mapping[str, str]
) -> tuple[str, Predictions]:
    """A column's predictions for the same cases, under a name that states any cut-off. `labels` merges classes."""
    parsed = parse_column(parse_spec(spec), table[get_column_name(spec)], cases.classes, cases.positive, labels)
    return parsed.spec.name, parsed.to_predictions(cases)


def parse_column(
    spec: ColumnSpec,
    column: pd.Series,
    classes: Sequence[str],
    positive: int | None,
    labels: Mapping[str, str],
    default_threshold: str | None = DEFAULT_THRESHOLD,
) -> ParsedColumn:
    """Parse labels, yes/no flags, grades or numbers. `default_threshold` is for probabilities of no known scale."""
    cells = [normalize_name(value) for value in to_strings(column)]
    if set(cells) <= BLANKS:
        raise Refusal(f"The column {spec.column!r} is empty. Fill it in, or name another column.")
    codes = _get_class_codes(classes, labels)
    if spec.target and (positive is None or spec.target not in codes):
        raise Refusal(
            f"The direction of {spec.column!r} must name one of two classes, but is {spec.target!r}; the classes are "
            f"{format_examples(classes)}."
        )
    if not spec.relation and (parsed := _parse_labels(spec, cells, codes, classes, positive)):
        return parsed
    rated_cells = ["" if cell in _UNDECIDED_CODES else cell for cell in cells]
    invalid = [cell for cell in dict.fromkeys(rated_cells) if cell and not _is_ordinal(cell)]
    if positive is None or invalid or not any(rated_cells):
        unknown = [cell for cell in invalid or dict.fromkeys(rated_cells) if cell and cell not in codes]
        raise Refusal(_format_invalid_cells(spec.column, unknown, classes, positive))

    scale = scales.find_scale(f"{spec.column} {spec.heading}", rated_cells)
    values, is_graded = _parse_values(spec.column, rated_cells, scale)
    in_unit_range = not is_graded and not ((values < 0) | (values > 1)).any()
    high_class, is_certain = _resolve_direction(spec, codes, classes, positive, scale, in_unit_range)
    is_probability = in_unit_range and not spec.relation.startswith("<")
    if is_probability and not spec.relation and (threshold := _get_risk_threshold(spec, scale, default_threshold)):
        spec = replace(spec, relation=">=", cut_off=threshold)
    elif scale and scale.is_index and not spec.relation and scale.threshold:
        spec = replace(spec, relation=">=", cut_off=scale.threshold)
    rated_labels: np.ndarray | int = INCONCLUSIVE
    if spec.relation:
        is_met = RELATIONS[spec.relation](values, _parse_cut_off(spec, values, is_graded, in_unit_range))
        rated_labels = np.where(is_met == spec.relation.startswith(">"), high_class, 1 - high_class)
    return ParsedColumn(
        spec=spec,
        predicted_labels=np.where(
            np.isnan(values), [_UNDECIDED_CODES.get(cell, MISSING) for cell in cells], rated_labels
        ),
        values=scales.merge_partial_letters(values) if is_graded else values,
        high_class=high_class,
        is_probability=is_probability,
        is_graded=is_graded,
        scale=scale,
        is_direction_certain=is_certain,
    )


def _normalize_code(text: str) -> str:
    """A numeric column with gaps is often saved as 1.0 and 2.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", normalize_name(text))


def _get_class_codes(classes: Sequence[str], labels: Mapping[str, str]) -> dict[str, int]:
    """The class index of each class name, and of each label that `--label` merges into one."""
    codes = {_normalize_code(name): index for index, name in enumerate(classes)}
    merges = {_normalize_code(label): _normalize_code(name) for label, name in labels.items()}
    return codes | {label: codes[name] for label, name in merges.items() if name in codes}


def _parse_labels(
    spec: ColumnSpec, cells: list[str], codes: Mapping[str, int], classes: Sequence[str], positive: int | None
) -> ParsedColumn | None:
    """The whole column uses one coding: the table's labels, or else yes/no. None if neither fits."""
    cells = list(map(_normalize_code, cells))
    names = {name: index for name, index in codes.items() if not name.isdigit()}
    vocabulary = _UNDECIDED_CODES | dict(codes)
    has_numbers = any(cell.isdigit() for cell in cells)
    if set(cells) <= vocabulary.keys() and not (spec.target and has_numbers):
        if spec.target:
            raise Refusal(f"The column {spec.column!r} holds class names, so it takes no direction. Remove it.")
        predicted_labels = np.array([vocabulary[cell] for cell in cells])
        return ParsedColumn(
            spec=spec, predicted_labels=predicted_labels, is_direction_certain=positive is None or not has_numbers
        )
    if positive is None or not set(cells) <= {*_UNDECIDED_CODES, *names, *YES, *NO}:
        return None
    yes_class, is_certain = _resolve_direction(spec, codes, classes, positive, None, in_unit_range=True)
    vocabulary = _UNDECIDED_CODES | dict.fromkeys(YES, yes_class) | dict.fromkeys(NO, 1 - yes_class) | names
    return ParsedColumn(
        spec=spec, predicted_labels=np.array([vocabulary[cell] for cell in cells]), is_direction_certain=is_certain
    )


def _resolve_direction(
    spec: ColumnSpec,
    codes: Mapping[str, int],
    classes: Sequence[str],
    positive: int,
    scale: scales.Scale | None,
    in_unit_range: bool,
) -> tuple[int, bool]:
    """The class that high values indicate, and whether that is certain rather than conventional."""
    is_descending = spec.relation.startswith("<")
    if spec.target:
        return codes[spec.target] ^ is_descending, True
    if spec.column.startswith("p_") and spec.column[2:] in codes:
        return codes[spec.column[2:]], True
    named_class = directions.find_named_class(f"{spec.column} {spec.heading}", classes)
    if named_class is not None and in_unit_range and (scale or not is_descending):
        return named_class, False
    if scale and (malignant := find_malignant_class(classes)) is not None:
        return malignant, True
    if is_positive_class_reversed(classes, positive):
        raise Refusal(
            f"The positive class is {classes[positive]}, so the direction of the column {spec.column!r} is ambiguous. "
            + _format_direction_hint(spec, classes)
        )
    return positive ^ (is_descending and not scale), False


def _format_direction_hint(spec: ColumnSpec, classes: Sequence[str]) -> str:
    subject = "the condition indicates" if spec.relation else "high values, 1 or yes indicate"
    choices = " or ".join(f"'{spec.name} -> {name}'" for name in classes)
    return spec.direction_hint or f"State which class {subject}: {choices}."


def _is_ordinal(cell: str) -> bool:
    return bool(re.search(r"\d", cell)) or parse_grade(cell) is not None


def _parse_values(column: str, cells: list[str], scale: scales.Scale | None) -> tuple[np.ndarray, bool]:
    """The cells as numbers, and whether they are grades."""
    has_categories = scale is not None and bool(scale.categories)
    has_letters = any(re.search("[a-z]", cell) for cell in cells)
    values = scales.parse_grades(cells) if has_categories or has_letters else None
    is_graded = values is not None
    if values is None:
        try:
            values = parse_numbers(pd.DataFrame({column: cells}), column, "")
        except Refusal as refusal:
            # These line numbers are not the file's; the cell's text locates it.
            raise Refusal(*dict.fromkeys(f"A cell of {error.split(': ', 1)[1]}" for error in refusal.faults)) from None
    if scale and has_categories and (is_graded or np.nanmax(values) > 1):
        values = scales.mask_unrated(column, values, scale)
    return values, is_graded


def _get_risk_threshold(spec: ColumnSpec, scale: scales.Scale | None, default: str | None) -> str | None:
    if scale is None or scale.categories:
        return default
    if scale.threshold is None:
        raise Refusal(
            f"The column {spec.column!r} holds {scale.name} risks, which have no standard cut-off. State one, as in "
            f"'{spec.column}>=0.2', or with --threshold."
        )
    return scale.threshold


def _parse_cut_off(spec: ColumnSpec, values: np.ndarray, is_graded: bool, in_unit_range: bool) -> float:
    if is_graded and (grade := parse_grade(spec.cut_off)) is not None:
        if grade % 1 and (values == int(grade)).any():
            raise Refusal(
                f"The column {spec.column!r} holds a plain {int(grade)}, which may lie on either side of "
                f"{spec.cut_off}. Add the letters to those cells, or cut at a whole grade."
            )
        # A whole grade includes its letters: 4c is not above 4.
        return grade + 0.9 * (not grade % 1 and spec.relation in (">", "<="))
    try:
        cut_off = float(spec.cut_off.replace(",", "."))
    except ValueError:
        cut_off = np.nan
    if not np.isfinite(cut_off):
        expected = "a grade, such as 4b" if is_graded else "a plain number"
        raise Refusal(f"The cut-off of the column {spec.column!r} must be {expected}; got {spec.cut_off!r}.")
    if in_unit_range and not 0 <= cut_off <= 1:
        raise Refusal(
            f"The column {spec.column!r} runs from 0 to 1, so a cut-off of {spec.cut_off} gives every case the same "
            "call. Give a cut-off in that range."
        )
    return cut_off


def _format_invalid_cells(column: str, cells: list[str], classes: Sequence[str], positive: int | None) -> str:
    if not cells:
        return f"The column {column!r} holds labels, and a cut-off needs numbers or grades. Give the column alone."
    examples = format_examples(map(repr, cells))
    if positive is None:
        return (
            f"The diagnoses form {len(classes)} classes ({format_examples(map(repr, classes), 10)}), so the column "
            f"{column!r} must name those, but it holds {examples}. Correct it or, if there should be two classes, "
            "correct the diagnoses or merge them with --label LABEL=CLASS."
        )
    return (
        f"The column {column!r} holds {examples}, but must hold numbers, grades such as 4a, or labels "
        f"({', '.join(classes)}, yes, no, inconclusive). Correct those cells, or empty them if they are unknown."
    )
