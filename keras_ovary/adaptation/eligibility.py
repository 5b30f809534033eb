"""Which of a site's scans a model can be adapted on, and whether they suffice."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from keras_ovary.adaptation.site import SiteCase, SiteScan
from keras_ovary.data.checks.duplicates import get_pixel_digests
from keras_ovary.data.checks.leakage import assign_fold_groups, find_design_errors, format_rows
from keras_ovary.data.sample import DECLINED, UNREADABLE, Arrays
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.inference.training_record import find_overlap
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.reporting.cells import format_count
from keras_ovary.reporting.validation import NORMAL, find_unknown_labels
from keras_ovary.stats.auc import estimate_auc

MIN_CASES, MIN_GROUPS, MIN_CLASS_GROUPS = 30, 15, 5


def select_rows(pipeline: Pipeline, cohort: Cohort) -> Cohort:
    """The labelled rows outside a test split, without any mask that the model does not read. Needs no pixels."""
    errors = [*find_unknown_labels(cohort, pipeline.classes), *find_design_errors(cohort)]
    if not (errors or cohort.options.one_image_per_patient or any(row.patient for row in cohort.rows)):
        errors.append(
            f"{cohort.source} names no patients, so cross-validation could fit and test on views of one patient. "
            "Add a column `patient`, or state --one-image-per-patient if that is so."
        )
    raise_if_errors(errors)
    groups = assign_fold_groups(cohort.rows, (), ())
    test_groups = {group for row, group in zip(cohort.rows, groups, strict=True) if row.split == "test"}
    rows, left_out = [], Counter(cohort.left_out)
    for row, group in zip(cohort.rows, groups, strict=True):
        if group in test_groups:
            left_out["in the table's test split"] += 1
        elif row.label not in pipeline.classes:
            left_out[f"labelled {NORMAL}, which is not a class of the model" if row.label else "no label"] += 1
        elif pipeline.metadata.needs_annotation:
            rows.append(row)
        else:
            rows.append(replace(row, mask=None, extra_masks=(), second_mask=None))
    cohort = replace(cohort, rows=tuple(rows), left_out=dict(left_out))
    _require_enough_cases(cohort, rows, assign_fold_groups(rows, (), ()), cohort.left_out)
    return cohort


def select_cases(
    pipeline: Pipeline, cohort: Cohort, cases: Sequence[SiteCase], record: Arrays | None
) -> tuple[list[SiteCase], dict[str, int]]:
    """The cases of patients that the model was not trained on, and the number of scans left out, by reason."""
    scans = [scan for case in cases for scan in case.scans]
    raise_if_errors([
        *(scan.result.reason for scan in scans if scan.result.status == UNREADABLE),
        *_find_label_conflicts([scan for scan in scans if scan.result.status != UNREADABLE]),
    ])  # fmt: skip
    _require_familiar_scans(pipeline, cohort, scans)
    left_out = Counter(cohort.left_out)
    if record:
        signatures, patient_ids = np.array([scan.signature for scan in scans]), [s.result.row.patient for s in scans]
        scan_groups = [case.group for case in cases for _ in case.scans]
        reasons = {scan_groups[index]: text for index, text in find_overlap(record, signatures, patient_ids).items()}
        left_out.update(f"the model was trained on the patient: {reasons[g]}" for g in scan_groups if g in reasons)
        cases = [case for case in cases if case.group not in reasons]
    probabilities = {index: pipeline.predict_probabilities(case.results) for index, case in enumerate(cases)}
    scored = {index: values for index, values in probabilities.items() if values is not None}
    unscored_count = sum(len(case.scans) for index, case in enumerate(cases) if index not in scored)
    scored_cases = [cases[index] for index in scored]
    _require_enough_cases(
        cohort,
        [case.results[0].row for case in scored_cases],
        [case.group for case in scored_cases],
        left_out + Counter({"declined, or no lesion found": unscored_count}),
    )
    _require_plausible_labels(pipeline, cohort, scored_cases, np.array(list(scored.values())))
    return list(cases), dict(left_out)


def format_left_out(left_out: Mapping[str, int]) -> str:
    reasons = [f"{format_count(count, 'scan')} ({reason})" for reason, count in left_out.items() if count]
    return f"Left out: {'; '.join(reasons)}." if reasons else ""


def _require_enough_cases(
    cohort: Cohort, rows: Sequence[Row], groups: Sequence[int], left_out: Mapping[str, int]
) -> None:
    case_count, group_count = len({row.case for row in rows}), len(set(groups))
    class_counts = Counter(label for label, _ in sorted(set(zip((row.label for row in rows), groups, strict=True))))
    if case_count < MIN_CASES or group_count < MIN_GROUPS:
        error = (
            f"Adapting needs {MIN_CASES} labelled cases of at least {MIN_GROUPS} patients, but {cohort.source} has "
            f"{format_count(case_count, 'usable case')} of {format_count(group_count, 'patient')}. Add cases with a "
            "`label`; patients who share a scan count as one."
        )
    elif sum(count >= MIN_CLASS_GROUPS for count in class_counts.values()) < 2:
        counts = ", ".join(f"{count} {label}" for label, count in class_counts.items())
        error = (
            f"Adapting needs two classes with {MIN_CLASS_GROUPS} patients each, but {cohort.source} has only {counts}. "
            "Add patients of another class."
        )
    else:
        return
    raise Refusal(f"{error} {format_left_out(left_out)}".strip())


def _find_label_conflicts(scans: Sequence[SiteScan]) -> Iterator[str]:
    rows, indices_by_digest = [scan.result.row for scan in scans], defaultdict(list)
    for index, scan in enumerate(scans):
        indices_by_digest[get_pixel_digests(scan.signature[None])[0]].append(index)
    for indices in indices_by_digest.values():
        if len({rows[index].label for index in indices}) > 1:
            yield f"Identical scans have different labels: {format_rows(rows, indices)}. Correct or exclude a row."


def _require_familiar_scans(pipeline: Pipeline, cohort: Cohort, scans: Sequence[SiteScan]) -> None:
    """The guard is never adapted: labels such as benign and malignant cannot show that the organ is the same."""
    reasons = Counter(scan.result.reason for scan in scans if scan.result.status == DECLINED)
    if 2 * reasons.total() > len(scans):
        organ = f" It is for scans of one organ: {pipeline.metadata.organ}." * bool(pipeline.metadata.organ)
        raise Refusal(
            f"The model declines {reasons.total()} of the {len(scans)} scans of {cohort.source}, so it cannot be "
            f"adapted to them.{organ} {reasons.most_common(1)[0][0]} For another organ, probe or modality, train a "
            "model with `keras-ovary run`. Otherwise give the scans as the scanner saved them, one pane in each file."
        )


def _require_plausible_labels(
    pipeline: Pipeline, cohort: Cohort, cases: Sequence[SiteCase], probabilities: np.ndarray
) -> None:
    """A head would learn swapped labels, and cross-validation would report that as a gain."""
    if (positive := pipeline.rule.positive) is None:
        return
    labels, groups = np.array([(case.label, case.group) for case in cases]).T
    auc = estimate_auc(labels == positive, probabilities[:, positive], groups)
    if (auc["value"] if auc["high"] is None else auc["high"]) < 0.5:
        raise Refusal(
            f"The model's AUC on {cohort.source} is {auc['value']:.2f}, significantly below chance, so the labels "
            f"{' and '.join(pipeline.classes)} may be swapped. Check them and any --label. If they are right, the "
            "model does not suit these scans: train one with `keras-ovary run`."
        )
