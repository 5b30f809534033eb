"""The report on a labelled table that a stored model has predicted."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_ovary.data.checks.leakage import get_patient_key
from keras_ovary.data.checks.shortcuts import describe_shortcuts
from keras_ovary.data.sample import DECLINED
from keras_ovary.data.tables.labels import resolve_positive_class
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors
from keras_ovary.inference.predictions import PredictionTables
from keras_ovary.inference.tables import Rows
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.progress import log_message
from keras_ovary.reporting.cells import format_count, format_list
from keras_ovary.reporting.record_builder import ReportOptions, build_record
from keras_ovary.reporting.run_report import write_report
from keras_ovary.reporting.score_tables import Metrics

NORMAL = "normal"
"""The label of a scan without a lesion. It cannot be a misspelt class, so omitting its rows omits no lesion."""


class ExternalValidation:
    """Checks the labels and options on construction, before any scan is predicted."""

    def __init__(
        self,
        pipeline: Pipeline,
        cohort: Cohort,
        compare: tuple[str, ...],
        describe: tuple[str, ...],
        prevalence: float | None,
        by: tuple[str, ...] = (),
        margin: float | None = None,
    ) -> None:
        self.pipeline, self.cohort, self.positive = pipeline, cohort, pipeline.positive
        self.options = ReportOptions(compare=compare, describe=describe, prevalence=prevalence, by=by, margin=margin)
        errors = list(find_unknown_labels(cohort, pipeline.classes))
        with collect_errors(errors):
            self.positive = _resolve_positive(pipeline, cohort.options.positive)
        errors += self.options.find_errors(cohort.rows, pipeline.classes, self.positive, pipeline.metadata.merge)
        raise_if_errors(errors)

    def write(
        self, predictions: PredictionTables, trained_on: dict[int, str] | None, directory: Path
    ) -> Metrics | None:
        """Write the report and return its metrics, or None if no case can be scored.

        `trained_on` has the index of each row that overlaps the training data, or is None if the model has no record
        of that data. No case of such a row's patient is scored.
        """
        rows, left_out, caveats = self._select_rows(predictions, trained_on or {})
        declined_count = sum(image["status"] == DECLINED for image in predictions.images if image["row"] in rows)
        if 2 * declined_count > len(rows):
            caveats.insert(
                0,
                f"The model declined {declined_count} of {len(rows)} labelled scans, so it does not suit this data. "
                "images.csv gives the reasons.",
            )
        if declined_count == len(rows):
            log_message(" ".join([*caveats, "There is nothing to score, and no report."]))
            return None
        if trained_on is None:
            caveats.append(
                "This model has no record of its training data, so these patients may be among them. "
                "The validation is external only if they are not."
            )
        record = build_record(
            predictions.select({row.case for row in rows.values()}),
            self.pipeline,
            rows,
            dict.fromkeys(rows, "test"),
            self.options,
            seed=0,
            settings={},
            design="external validation",
            positive=self.positive,
            left_out=left_out,
            caveats=[*caveats, *self.pipeline.metadata.caveats],
            notes=_describe_shortcuts(list(rows.values())),
        )
        return write_report(record, directory)

    def _select_rows(
        self, predictions: PredictionTables, trained_on: dict[int, str]
    ) -> tuple[Rows, dict[str, int], list[str]]:
        """The rows to score, the number of other scans by reason, and a caveat for each reason."""
        overlapping_patients = {get_patient_key(self.cohort.rows[index]) for index in trained_on}
        overlapping_cases = {row.case for row in self.cohort.rows if get_patient_key(row) in overlapping_patients}
        normal_reason = f"labelled {NORMAL}, which is not a class of the model"
        rows, omitted_rows = {}, defaultdict(list)
        for index, row in enumerate(self.cohort.rows):
            if row.case in overlapping_cases:
                omitted_rows["the model was trained on the patient"].append(row)
            elif row.label not in self.pipeline.classes:
                omitted_rows[normal_reason if row.label else "no label"].append(row)
            else:
                rows[index] = row
        case_count, caveats = len({row.case for row in self.cohort.rows}), []
        for reason, members in omitted_rows.items():
            cases = {row.case for row in members}
            caveat = f"Not scored, {len(cases)} of {case_count} cases ({format_count(len(members), 'scan')}): {reason}."
            if reason == normal_reason:
                decisions = Counter(case["decision"] for case in predictions.cases if case["case"] in cases)
                counts = (f"{decision} {count}/{len(cases)}" for decision, count in sorted(decisions.items()))
                caveat += f" Their decisions: {', '.join(counts)}."
            caveats.append(caveat)
        left_out = {**self.cohort.left_out, **{reason: len(members) for reason, members in omitted_rows.items()}}
        return rows, left_out, caveats


def find_unknown_labels(cohort: Cohort, classes: Sequence[str]) -> Iterator[str]:
    rows_by_label = defaultdict(list)
    for row in cohort.rows:
        if row.label and row.label not in (*classes, NORMAL):
            rows_by_label[row.label].append(row)
    for label, rows in rows_by_label.items():
        yield (
            f"{rows[0].location or cohort.source}: the label {label!r} ({format_count(len(rows), 'scan')}) is not a "
            f"class of the model, which has {format_list(classes)}. Correct it, map it with --label '{label}=CLASS', "
            f"or omit its rows with --where 'label!={label}'."
        )


def _resolve_positive(pipeline: Pipeline, requested_class: str | None) -> str | None:
    if requested_class is None:
        return pipeline.positive
    if pipeline.positive is None:
        raise Refusal(f"--positive needs two classes, but the model has {format_list(pipeline.classes)}. Remove it.")
    return resolve_positive_class(pipeline.classes, requested_class)


def _describe_shortcuts(rows: Sequence[Row]) -> list[str]:
    traits: dict[str, Sequence[Hashable]] = {
        "Doppler": [row.doppler for row in rows],
        "the presence of calipers": [row.calipers for row in rows],
        "the centre": [row.cells.get("centre", "").lower() or None for row in rows],
    }
    patients = np.unique([get_patient_key(row) for row in rows], return_inverse=True)[1]
    return describe_shortcuts(rows, patients.tolist(), traits)
