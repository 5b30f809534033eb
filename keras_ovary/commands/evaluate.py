"""Statistics on a user's own table of predictions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from keras_ovary import files
from keras_ovary.commands.inputs.run_tables import is_run_table
from keras_ovary.commands.inputs.score_columns import parse_mapped_spec, read_cases, read_clinical_cells, read_model
from keras_ovary.commands.inputs.unused_options import reject_unused_labels, reject_unused_options
from keras_ovary.data.clinical.model_names import CLINICAL, COMBINED, IMAGE
from keras_ovary.data.tables.columns import TableInput, apply_options, get_source, merge_labels, parse_flags, read_table
from keras_ovary.data.tables.exclusions import get_shareable_reason, parse_exclusion
from keras_ovary.data.tables.identity import find_ambiguous_ids
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.parsing import add_standard_columns
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors
from keras_ovary.progress import log_message
from keras_ovary.reporting import assembly
from keras_ovary.reporting.clinical.added_value import assess_added_value
from keras_ovary.reporting.clinical.options import MARGIN_WITHOUT_PREDICTED_LABELS, find_margin_errors
from keras_ovary.reporting.clinical.subgroups import find_subgroup_errors, score_requested_subgroups
from keras_ovary.reporting.privacy import find_identifier_columns
from keras_ovary.stats.clinical.added_value import cross_validate_models
from keras_ovary.stats.comparators import get_column_name, parse_column
from keras_ovary.stats.evaluation import evaluate_predictions
from keras_ovary.stats.predictions import Predictions
from keras_ovary.stats.subgroups import CASE_GROUPS, MARKS

OPTIONAL_COLUMNS = ("patient", "case", "decision", "status", "fold", "excluded", *CASE_GROUPS, *MARKS)
TRAINED_ON = "the model was trained on the patient"


class _DisplayedMetrics(dict[str, Any]):
    def _repr_html_(self) -> str:
        from keras_ovary.reporting.text.terminal import format_metrics

        return f"<pre>{escape(format_metrics(self))}</pre>"


def evaluate(
    table: TableInput,
    truth: str = "label",
    score: str | Sequence[str] = (),
    *,
    compare: str | Sequence[str] = (),
    threshold: float | str | None = None,
    inconclusive: tuple[float, float] | None = None,
    prevalence: float | None = None,
    margin: float | None = None,
    clinical: str | Sequence[str] = (),
    by: str | Sequence[str] = (),
    describe: str | Sequence[str] = (),
    out: str | Path | None = None,
    options: TableOptions | None = None,
) -> dict[str, Any]:
    """Score a table of predictions, with 95 % intervals and paired tests.

    Parameters
    ----------
    table : str, Path or DataFrame
        One row per case. Rows with the same `patient` form a cluster.
    truth : str
        The column of diagnoses.
    score : str or sequence of str
        A column of probabilities, other numbers, grades or labels, or one column of probabilities per class. By
        default the `p_<class>` columns.
    compare : str or sequence of str
        Comparator columns, each with an optional cut-off and direction: "birads>=4b", "ca125>35 -> malignant".
    threshold : float or str, optional
        The lowest score that is called as the class that the score indicates; 0.5 for probabilities by default.
    inconclusive : (float, float), optional
        The inclusive range of scores that count as inconclusive.
    prevalence : float, optional
        A fraction between 0 and 1 at which PPV and NPV are also given.
    margin : float, optional
        The non-inferiority margin of specificity at a comparator's sensitivity, as a fraction; 0.05 by default.
    clinical : str or sequence of str
        Columns of clinical variables, to test what the score adds to them. A column `fold` with several values marks
        the score as cross-validated.
    by : str or sequence of str
        Subgroups: columns of categories, or of numbers with cut-offs such as "age>=50" or "age>=40,60".
    describe : str or sequence of str
        Columns of patient characteristics.
    out : str or Path, optional
        A new or empty directory for report.html, metrics.json, tables and figures.
    options : TableOptions, optional
        Its `columns`, `where`, `labels` and `positive` apply.

    Returns
    -------
    dict
        The content of metrics.json. Each estimate is a dict of `value`, `low` and `high`; rates are fractions.
        A notebook displays the summary and the main tables.

    Examples
    --------
    >>> table = pd.DataFrame({"label": ["benign", "benign", "malignant", "malignant"], "risk": [0.1, 0.6, 0.4, 0.9]})
    >>> metrics = ko.evaluate(table, score="risk")
    >>> metrics["auc"]["value"], metrics["sensitivity"]["n"], metrics["sensitivity"]["total"]
    (0.75, 1, 2)
    """
    options, source, truth = options or TableOptions(), get_source(table), normalize_name(truth)
    scores, specs = _to_list(score), _to_list(compare)
    by, describe, clinical = (
        list(dict.fromkeys(map(normalize_name, _to_list(columns)))) for columns in (by, describe, clinical)
    )
    with nullcontext() if out is None else files.create_output_directory(Path(out)) as directory:
        named_columns = [*map(get_column_name, [*scores, *specs, *by]), *describe, *clinical]
        rows, left_out = _read_rows(table, truth, named_columns, options)
        labels = pd.Series(merge_labels(rows[truth], options.labels), index=rows.index, name=truth)
        cases, columns = read_cases(rows, labels, scores, options, source)

        errors = [
            *_find_id_errors(rows, source),
            *_find_column_errors(rows, by, describe, clinical, options),
            *_find_prevalence_errors(cases, prevalence),
            *find_margin_errors(margin, specs, cases.positive),
        ]
        with collect_errors(errors):
            clinical_cells = read_clinical_cells(rows, clinical, [truth, *map(get_column_name, scores)], source)
        comparators: dict[str, Predictions] = {}
        with _collect_source_errors(source, errors):
            model, rule = read_model(rows, cases, columns, threshold, inconclusive, options, source)
        for spec in (parse_mapped_spec(text, options) for text in specs):
            with _collect_source_errors(source, errors):
                parsed = parse_column(spec, rows[spec.column], cases.classes, cases.positive, options.labels)
                comparators[parsed.spec.name] = parsed.to_predictions(cases)
        for mark in rows.columns.intersection(MARKS):
            with _collect_source_errors(source, errors):
                parse_flags(rows, mark, source)
        raise_if_errors(errors)
        if prevalence is not None and not any(method.has_predicted_labels for method in [model, *comparators.values()]):
            raise Refusal(
                "--prevalence needs predicted labels, but the score has no cut-off. Give one with --threshold."
            )
        has_predicted_labels = any(comparator.has_predicted_labels for comparator in comparators.values())
        if margin is not None and not (model.has_scores and has_predicted_labels):
            raise Refusal(MARGIN_WITHOUT_PREDICTED_LABELS)
        if clinical and not model.has_scores:
            raise Refusal("--clinical needs a score of probabilities, numbers or grades, but --score holds labels.")

        results = evaluate_predictions(model, {}, {}, comparators, prevalence, margin)
        if clinical:
            clinical_model, combined_model = cross_validate_models(model, clinical_cells)
            models = {CLINICAL: clinical_model, IMAGE: model, COMBINED: combined_model}
            results["added_value"] = assess_added_value(models, rows, clinical, is_refitted=True)
        metrics = assembly.complete_metrics({
            "title": "Diagnostic accuracy",
            "design": rule,
            "steps": [
                f"Predictions were read from a table ({rule}) and scored against its column {truth}.",
                *_log_assumptions(rows, model, results),
            ],
            "synthetic": "model" in rows and "synthetic" in set(rows["model"]),
            **results,
            "statuses": assembly.count_statuses(rows),
            "subgroups": assembly.compute_subgroup_scores(model, rows, [*CASE_GROUPS, *MARKS], "case")
            | score_requested_subgroups(model, rows, by),
            "bias": assembly.compute_mark_tests(model, rows),
            "characteristics": {"by_label": assembly.describe_columns(rows.assign(label=labels), "label", describe)},
            "flow": {"unit": "row", "kept": len(rows), "left_out": left_out, "parts": {}},
        })  # fmt: skip
        if directory is not None:
            from keras_ovary.reporting.document import write_document

            write_document(metrics, directory)
    if out is not None:
        log_message(f"The report is {Path(out) / 'report.html'}")
    return _DisplayedMetrics(metrics)


def _to_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _read_rows(
    table: TableInput, truth: str, columns: list[str], options: TableOptions
) -> tuple[pd.DataFrame, dict[str, int]]:
    """The rows to score, and the number left out for each reason."""
    source, required = get_source(table), [truth, *columns]
    mapping = {normalize_name(name): heading for name, heading in options.columns.items()}
    used_columns = [*required, *OPTIONAL_COLUMNS, *(name for name in mapping if name.startswith("p_"))]
    reject_unused_options("evaluate", options, used_fields=("labels", "positive"), used_columns=used_columns)
    # Mapping each required column to itself helps to find the header, and reports all absent ones at once.
    rows = read_table(table, replace(options, columns={name: name for name in required} | mapping, where=(), labels={}))
    reject_unused_labels(rows, truth, options, source)
    rows = apply_options(add_standard_columns(rows, TableOptions()), TableOptions(where=options.where), source)
    reasons = rows.get("excluded", pd.Series("", rows.index))
    exclusions = reasons.map(parse_exclusion)
    raise_if_errors(
        f"{source}, line {line}: excluded is {cell!r}, which is ambiguous. Write yes, no or a reason in words."
        for line, cell in reasons[exclusions.isna()].items()
    )
    is_excluded = exclusions.eq(True)
    if is_excluded.all():
        raise Refusal(f"Every row of {source} is excluded. Empty the column `excluded` for the rows to score.")
    left_out = rows.attrs["left_out"] | Counter(map(get_shareable_reason, reasons[is_excluded]))
    rows = rows[~is_excluded]
    if "trained_on" in rows and is_run_table(rows):
        is_trained_on = rows["case"].isin(rows["case"][rows["trained_on"] != ""])
        if is_trained_on.all():
            raise Refusal(f"The model was trained on every case of {source}, as `trained_on` shows. Predict others.")
        if row_count := int(is_trained_on.sum()):
            log_message(f"Not scored, {row_count} of {len(rows)} rows: {TRAINED_ON}.")
            return rows[~is_trained_on], left_out | {TRAINED_ON: row_count}
    return rows, left_out


def _find_id_errors(rows: pd.DataFrame, source: Path) -> Iterator[str]:
    patients = rows.get("patient", pd.Series(dtype=str))
    yield from find_ambiguous_ids(patients, source)
    # For a scan without ids, a run writes no patient and names the case after the file.
    if is_run_table(rows):
        return
    if not patients.any():
        yield from find_ambiguous_ids(rows.get("case", ()), source)
        return
    for line in patients.index[patients == ""]:
        yield f"{source}, line {line}: the patient is missing, though other rows have one. Fill it in."


def _find_column_errors(
    rows: pd.DataFrame, by: list[str], describe: list[str], clinical: list[str], options: TableOptions
) -> Iterator[str]:
    identifiers = find_identifier_columns(options)
    for option, specs in {"--by": by, "--describe": describe, "--clinical": clinical}.items():
        for spec in specs:
            column = get_column_name(spec) if option == "--by" else spec
            if column in identifiers:
                yield f"The column {column!r} could identify patients in the report. Remove it from {option}."
            elif not rows[column].any():
                yield f"The column {column!r} is empty. Remove it from {option}."
            elif option == "--by":
                yield from find_subgroup_errors(spec, rows)


def _find_prevalence_errors(cases: Predictions, prevalence: float | None) -> Iterator[str]:
    if prevalence is not None and not 0 < prevalence < 1:
        yield f"--prevalence must lie between 0 and 1, such as 0.1 for 10 %, but is {prevalence:g}."
    if prevalence is not None and cases.positive is None:
        yield "--prevalence needs two classes. Merge classes with --label LABEL=CLASS, or remove it."


def _log_assumptions(rows: pd.DataFrame, model: Predictions, results: dict[str, Any]) -> list[str]:
    """Return the sentences that belong in Methods too."""
    sentences = []
    if "patient" not in rows or not rows["patient"].any():
        sentences.append("The table names no patients, so its cases counted as independent.")
        log_message(f"{sentences[-1]} If a patient has several, give --column patient=HEADING.")
    if note := results["calibration"].get("note"):
        sentences.append(note)
        log_message(note)
    if results.get("added_value", {}).get("cross_validated") is False:
        sentences.append("The table names no folds, so the score counted as fitted on other patients.")
        log_message(f"{sentences[-1]} If it was cross-validated on these, give --column fold=HEADING.")
    if not model.has_predicted_labels:
        log_message("The score is not a probability. For sensitivity and specificity, give --threshold.")
    return sentences


@contextmanager
def _collect_source_errors(source: Path, errors: list[str]) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        errors += [error if error.startswith(str(source)) else f"{source}: {error}" for error in refusal.faults]
