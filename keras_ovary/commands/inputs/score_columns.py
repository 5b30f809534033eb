"""Finding the classes and the model's predictions in the table that `evaluate` reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_ovary.commands.inputs.run_tables import is_run_table, read_positive_class
from keras_ovary.data.clinical.columns import ClinicalColumn, infer_column
from keras_ovary.data.tables.columns import MISSING as MISSING_WORDS
from keras_ovary.data.tables.columns import format_examples, merge_labels, parse_numbers
from keras_ovary.data.tables.labels import find_similar_labels, resolve_positive_class
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors
from keras_ovary.progress import log_message
from keras_ovary.stats.comparators import ColumnSpec, parse_column, parse_spec
from keras_ovary.stats.predictions import INCONCLUSIVE, MISSING, Predictions, get_patient_codes

MAX_CLASSES = 50
# Wide enough for probabilities that were rounded to two decimals.
SUM_TOLERANCE_PER_CLASS = 0.006
OPPOSITE_LABELS = {"benign": "malignant", "0": "1", "no": "yes", "false": "true", "negative": "positive"}


@dataclass(frozen=True)
class ScoreColumns:
    """Where the model's output is."""

    spec: ColumnSpec | None
    """The column that a single `--score` names."""
    by_class: Mapping[str, Sequence[str]]
    """For each class, the columns whose sum is its probability; empty if `spec` stands alone."""

    def get_named_class(self, merges: Mapping[str, str]) -> str | None:
        """The class of a single `--score` such as p_benign."""
        is_named = self.spec is not None and self.spec.column.startswith("p_")
        return merge_labels([self.spec.column[2:]], merges)[0] if self.spec and is_named else None


def parse_mapped_spec(text: str, options: TableOptions) -> ColumnSpec:
    """A spec that keeps the table's own heading, which may name a scale such as BI-RADS."""
    spec = parse_spec(text)
    headings = {normalize_name(name): normalize_name(heading) for name, heading in options.columns.items()}
    return replace(spec, heading=headings.get(spec.column, ""))


def read_cases(
    rows: pd.DataFrame, labels: pd.Series, scores: Sequence[str], options: TableOptions, source: Path
) -> tuple[Predictions, ScoreColumns]:
    """The truth, with no predictions yet, and the columns that hold the predictions."""
    raise_if_errors(
        f"{source}, line {line}: the diagnosis is missing. Fill it in, or exclude such rows with "
        f"--where '{labels.name}!={label}'."
        for line, label in labels.items()
        if label in MISSING_WORDS
    )
    observed = sorted(set(labels))
    if len(observed) > MAX_CLASSES:
        raise Refusal(
            f"{source} has {len(observed)} diagnoses, and the limit is {MAX_CLASSES}. Is --truth the right column?"
        )
    raise_if_errors(find_similar_labels(observed, options, source))
    columns = _find_score_columns(rows, observed, scores, options, source)
    classes = sorted(columns.by_class) or _add_opposite_class(observed, options.positive)
    if len(classes) < 2:
        raise Refusal(f"Every diagnosis in {source} is {classes[0]!r}. Name the positive class with --positive LABEL.")
    if len(classes) > 2 and options.positive is not None:
        raise Refusal(
            f"--positive needs two classes, but {source} has {format_examples(classes)}. Merge them with "
            "--label LABEL=CLASS."
        )
    cases = Predictions(
        classes=classes,
        positive=classes.index(_resolve_positive(rows, classes, columns, options, source))
        if len(classes) == 2
        else None,
        truth=np.array([classes.index(label) for label in labels]),
        patients=get_patient_codes(rows),
        predicted_labels=np.full(len(rows), MISSING),
        scores=np.full((len(rows), len(classes)), np.nan),
    )
    return cases, columns


def read_model(
    rows: pd.DataFrame,
    cases: Predictions,
    columns: ScoreColumns,
    threshold: float | str | None,
    band: tuple[float, float] | None,
    options: TableOptions,
    source: Path,
) -> tuple[Predictions, str]:
    """The model's predictions, and a description of its decision rule. An empty cell is inconclusive."""
    has_custom_rule = threshold is not None or band is not None
    if cases.positive is None and has_custom_rule:
        raise Refusal("--threshold and --inconclusive need two classes. Merge classes with --label LABEL=CLASS.")
    if band is not None and not band[0] <= band[1]:
        raise Refusal(f"--inconclusive takes the lower limit first, but got {band[0]:g} and {band[1]:g}.")
    is_decision_mapped = "decision" in map(normalize_name, options.columns)
    if is_decision_mapped and has_custom_rule:
        raise Refusal("--threshold and --inconclusive replace the mapped column `decision`. Give one or the other.")

    if columns.spec and not columns.by_class:
        model, rule = _read_score(rows[columns.spec.column], cases, columns.spec, threshold, band, options.labels)
    elif cases.positive is None:
        scores = _parse_probabilities(rows, cases.classes, columns.by_class, source)
        predicted_labels = np.where(np.isnan(scores).any(axis=1), INCONCLUSIVE, scores.argmax(axis=1))
        model, rule = replace(cases, predicted_labels=predicted_labels, scores=scores), "calls by the likeliest class"
    else:
        name = columns.get_named_class(options.labels) or cases.classes[cases.positive]
        risks = _parse_probabilities(rows, cases.classes, columns.by_class, source)[:, cases.classes.index(name)]
        model, rule = _read_score(pd.Series(risks), cases, ColumnSpec(f"p_{name}"), threshold, band, {})

    if is_decision_mapped or (columns.by_class and not has_custom_rule and is_run_table(rows)):
        decisions = parse_column(
            ColumnSpec("decision"), rows["decision"], cases.classes, cases.positive, options.labels
        )
        if decisions.values is not None:
            raise Refusal("The column `decision` holds numbers, but must hold labels. Name a score with --score.")
        model = replace(
            model, predicted_labels=decisions.to_predictions(cases).predicted_labels, has_predicted_labels=True
        )
        rule = "the table's probabilities and decisions"
    elif columns.by_class and not has_custom_rule and "decision" in rows:
        log_message(
            "The predicted labels come from the scores. If `decision` is the model's, give --column decision=decision."
        )
    return replace(
        model, predicted_labels=np.where(model.predicted_labels == MISSING, INCONCLUSIVE, model.predicted_labels)
    ), rule


def read_clinical_cells(
    rows: pd.DataFrame, names: Sequence[str], used_columns: Sequence[str], source: Path
) -> dict[ClinicalColumn, list[str]]:
    """The cells of each column of `--clinical`. `used_columns` hold the diagnosis and the score."""
    errors = [
        f"--clinical names the column {name!r}, which is the diagnosis or the score. Remove it."
        for name in names
        if name in used_columns
    ]
    cells, locations = {}, [f"{source}, line {line}" for line in rows.index]
    for name in names:
        with collect_errors(errors):
            column = infer_column(name, rows[name].tolist(), get_patient_codes(rows).tolist(), locations)
            cells[column] = rows[name].tolist()
    raise_if_errors(errors)
    return cells


def _find_score_columns(
    rows: pd.DataFrame, observed: list[str], scores: Sequence[str], options: TableOptions, source: Path
) -> ScoreColumns:
    """One p_ column selects all of them, where the table has one for every class."""
    prefixed = [column for column in rows if column.startswith("p_")]
    candidates = [normalize_name(score) for score in scores] if len(scores) > 1 else prefixed
    if unknown := [column for column in candidates if column not in rows]:
        raise Refusal(f"Several --score columns take no cut-off or direction; got {unknown[0]!r}. Use --threshold.")
    by_class: dict[str, list[str]] = {}
    for column in candidates:
        matches = [
            name
            for name in [*observed, *map(normalize_name, options.labels)]
            if column == name or column.endswith((f"_{name}", f" {name}"))
        ]
        name = column.removeprefix("p_") if column.startswith("p_") or not matches else max(matches, key=len)
        by_class.setdefault(merge_labels([name], options.labels)[0], []).append(column)
    is_complete = len(by_class) > 1 and set(observed) <= set(by_class)
    if len(scores) == 1:
        has_all_classes = is_complete and (len(by_class) == len(observed) or is_run_table(rows))
        is_class_column = has_all_classes and normalize_name(scores[0]) in prefixed
        return ScoreColumns(parse_mapped_spec(scores[0], options), by_class if is_class_column else {})
    if not is_complete:
        raise Refusal(
            f"{source} needs a column of probabilities for each of {format_examples(observed)}, named like "
            f"p_{observed[0]}, but has {format_examples(candidates) or 'none'}. Name the model's column with "
            "--score COLUMN."
        )
    return ScoreColumns(None, by_class)


def _add_opposite_class(observed: list[str], positive: str | None) -> list[str]:
    """A table with one diagnosis is still a two-class problem."""
    if len(observed) > 1:
        return observed
    if positive is not None and normalize_name(positive) != observed[0]:
        return sorted([*observed, normalize_name(positive)])
    opposites = OPPOSITE_LABELS | {true: false for false, true in OPPOSITE_LABELS.items()}
    opposite = opposites.get(observed[0], positive and f"not {observed[0]}")
    return sorted([*observed, opposite]) if opposite else observed


def _resolve_positive(
    rows: pd.DataFrame, classes: list[str], columns: ScoreColumns, options: TableOptions, source: Path
) -> str:
    """`--positive`, else the class of a single score such as p_benign, else the run's, else the default."""
    if options.positive is not None:
        return resolve_positive_class(classes, options.positive)
    if (named_class := columns.get_named_class(options.labels)) is not None and named_class in classes:
        return named_class
    recorded = read_positive_class(rows, source)
    return resolve_positive_class(classes, None, recorded and merge_labels([recorded], options.labels)[0])


def _read_score(
    cells: pd.Series,
    cases: Predictions,
    spec: ColumnSpec,
    threshold: float | str | None,
    band: tuple[float, float] | None,
    merges: Mapping[str, str],
) -> tuple[Predictions, str]:
    """`threshold` and `band` apply to the column's own values, whichever class those indicate."""
    if band is not None and threshold is None:
        threshold = band[1]
    if threshold is not None:
        if spec.relation:
            raise Refusal(f"--score {spec.name} has a cut-off already. Remove --threshold and --inconclusive.")
        spec = replace(spec, relation=">=", cut_off=normalize_name(str(threshold)))
    if cases.positive is None and cells.str.fullmatch(r"\d*[.,]\d+").any():
        raise Refusal(
            f"One score cannot separate {len(cases.classes)} classes ({format_examples(cases.classes)}). Merge them "
            "with --label LABEL=CLASS, exclude some with --where, or give a --score for each class."
        )
    parsed = parse_column(spec, cells, cases.classes, cases.positive, merges)
    model = parsed.to_predictions(cases)
    rule = f"{'calls by' if model.has_predicted_labels else 'scores in'} {parsed.spec.name}"
    if band is None or parsed.values is None:
        return model, rule
    values = np.floor(parsed.values) if parsed.is_graded else parsed.values
    predicted_labels = np.where((band[0] <= values) & (values <= band[1]), INCONCLUSIVE, model.predicted_labels)
    return replace(model, predicted_labels=predicted_labels), f"{rule}, inconclusive from {band[0]:g} to {band[1]:g}"


def _parse_probabilities(
    rows: pd.DataFrame, classes: Sequence[str], columns: Mapping[str, Sequence[str]], source: Path
) -> np.ndarray:
    """(cases, classes) probabilities, NaN for a case that has none."""
    values = {column: parse_numbers(rows, column, source) for group in columns.values() for column in group}
    stacked = np.column_stack(list(values.values()))
    is_invalid = (stacked < 0).any(axis=1) | (abs(stacked.sum(axis=1) - 1) > SUM_TOLERANCE_PER_CLASS * len(values))
    is_invalid |= np.isnan(stacked).any(axis=1) & ~np.isnan(stacked).all(axis=1)
    raise_if_errors(
        f"{source}, line {line}: {format_examples(values)} must be probabilities that add up to 1. Correct them, or "
        "empty them all."
        for line in rows.index[is_invalid]
    )
    return np.column_stack([sum(values[column] for column in columns[name]) for name in classes]).clip(0, 1)
