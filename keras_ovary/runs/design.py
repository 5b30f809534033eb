"""Setting a study against a cohort: everything that can be rejected, decided or foreseen before training."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from keras_ovary.data.checks.cohort import Findings
from keras_ovary.data.checks.label_leaks import describe_label_leaks
from keras_ovary.data.clinical.columns import MIN_CATEGORY_PATIENTS, ClinicalColumn
from keras_ovary.data.sample import INCONCLUSIVE, Arrays
from keras_ovary.data.tables.labels import resolve_positive_class
from keras_ovary.data.tables.merging import resolve_merges
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.errors import Refusal, collect_errors, raise_if_errors
from keras_ovary.inference.tables import find_reserved_columns, get_case_cells
from keras_ovary.inference.training_record import build_training_record
from keras_ovary.pipeline.pipeline import find_missing_inputs
from keras_ovary.reporting.record_builder import ReportOptions, find_column_errors
from keras_ovary.runs.clinical import read_clinical_columns
from keras_ovary.stats.comparators import get_column_name
from keras_ovary.stats.thresholds import count_required_patients
from keras_ovary.study.splits import GivenSplit, Partition, Patients
from keras_ovary.study.study import Study
from keras_ovary.training.examples import derive_seed

MIN_CASES_TO_CALIBRATE = 5


@dataclass(frozen=True, kw_only=True)
class Design:
    study: Study
    rows: Mapping[int, Row]
    """Those that take part, by their index in the cohort."""
    options: TableOptions
    groups: Sequence[int]
    classes: tuple[str, ...]
    positive: str | None
    partitions: Sequence[Partition]
    left_out: Mapping[str, int]
    notes: Sequence[str]
    training_record: Arrays
    """Of the rows that the stored model is fitted on."""
    clinical_columns: Mapping[str, ClinicalColumn] = field(default_factory=dict)
    further_repeats: Sequence[Sequence[Partition]] = ()
    """The tested partitions of each repeat after the first."""
    shared_merges: Mapping[str, str] = field(default_factory=dict)
    """The merges of labels that the model and the report may name."""

    @property
    def all_partitions(self) -> list[Partition]:
        return [*self.partitions, *(partition for repeat in self.further_repeats for partition in repeat)]

    @property
    def is_split_by_image(self) -> bool:
        return not any(row.patient for row in self.rows.values())

    @property
    def case_counts(self) -> Counter[str]:
        """By class."""
        return count_cases(self.rows, list(self.rows))

    @property
    def split_names(self) -> dict[int, str]:
        """Each row's fold, or its set in the one split."""
        first, *others = self.partitions
        if not others:
            return {index: name for name in ("train", "validation", "test") for index in getattr(first, name)}
        folds = {index: f"fold {partition.name}" for partition in self.partitions for index in partition.test}
        return dict.fromkeys(self.rows, "train") | folds


def find_part_errors(study: Study, class_count: int) -> list[str]:
    errors: list[str] = []
    for part in study.parts.values():
        with collect_errors(errors):
            part.validate(max(class_count, 2))
    return errors


def design_study(
    study: Study,
    cohort: Cohort,
    findings: Findings,
    report_options: ReportOptions,
    seed: int,
    errors: list[str],
    repeat_count: int = 1,
    source_labels: Sequence[str] = (),
) -> Design:
    """Raises `Refusal` with every error, those in `errors` included. `source_labels` are the rows' before --label."""
    classes, positive, partitions, further_repeats = cohort.classes, None, [], []
    clinical_columns: dict[str, ClinicalColumn] = {}
    errors = [*errors, *findings.errors, *find_part_errors(study, len(classes))]
    rows = {index: row for index, row in enumerate(cohort.rows) if index not in findings.dropped and row.label}
    merges = resolve_merges(study.merge, cohort.options)
    errors += find_missing_inputs(study.required_columns, rows.values())
    with collect_errors(errors):
        names = study.list_clinical_columns(include_comparators=True)
        clinical_columns, resolved_rows = read_clinical_columns(names, list(rows.values()), cohort.options)
        rows = dict(zip(rows, resolved_rows, strict=True))
    with collect_errors(errors):
        positive = _resolve_positive(study, classes, cohort.options.positive)
        errors += replace(report_options, clinical=()).find_errors(list(rows.values()), classes, positive, merges)
    if study.decide.column:
        errors += _find_second_stage_errors(study.decide.column, list(rows.values()), classes, merges)
    if "box" in study.required_columns and "box" in findings.leaking_columns:
        errors.append(
            f"`box` is filled for {findings.leaking_columns['box']} scans, so its presence reveals the label. "
            "Fill it for every row or for none."
        )
    if study.per_sequence and cohort.source.is_dir():
        errors.append(
            f"This study needs a table that names each volume's sequence, but {cohort.source} is a directory. "
            "Make one with `keras-ovary cohort`, and check its `sequence` column."
        )
    reported_columns = map(get_column_name, [*report_options.compare, *report_options.by])
    errors += find_reserved_columns([*cohort.options.keep, *study.clinical, *reported_columns], classes)
    if any(row.split for row in rows.values()):
        if not study.split.is_stratified:  # The column replaces a random split, but must not pass for another.
            errors.append(
                f"The study uses {study.split.describe()}, but the table has a split of its own. "
                "Rename or remove its `split` column, or choose a random split."
            )
        study = replace(study, split=GivenSplit())
    if repeat_count > 1 and not study.split.is_stratified:
        errors.append(f"--repeats draws random splits, but the study uses {study.split.describe()}. Remove the option.")
    with collect_errors(errors):
        partitions = study.split.build_partitions(Patients(rows, findings.groups, seed))
        for repeat in range(2, repeat_count + 1):
            drawn = study.split.build_partitions(Patients(rows, findings.groups, derive_seed(seed, "repeat", repeat)))
            further_repeats.append(
                [replace(one, name=f"{one.name}-repeat{repeat}", repeat=repeat) for one in drawn if one.test]
            )
    for partition in (*partitions, *(partition for repeat in further_repeats for partition in repeat)):
        errors += _find_partition_errors(study, partition, rows, classes, findings.has_lesion)
        if positive and study.decide.sensitivity:
            fitted_rows = partition.train + partition.validation
            patient_count = len({findings.groups[index] for index in fitted_rows if rows[index].label == positive})
            if patient_count < (required_count := count_required_patients(1 - study.decide.sensitivity)):
                errors.append(
                    f"A threshold for a sensitivity of {study.decide.sensitivity:g} needs {required_count} {positive} "
                    f"patients to train on, and a fold has {patient_count}. Lower the target, or add patients."
                )
    raise_if_errors(errors)
    input_columns = [*clinical_columns, *study.required_columns]
    notes = [*findings.notes, *describe_label_leaks(list(rows.values()), input_columns, are_inputs=True)]
    assigned = {index for one in partitions for index in (*one.train, *one.validation, *one.test)}
    unassigned = Counter({"after the cut-off, and not to be tested": len(rows) - len(assigned)})
    rows = {index: row for index, row in rows.items() if index in assigned}
    for label in classes if study.decide.get_error_rate(len(classes)) is None else ():
        if (count := min(count_cases(rows, one.validation)[label] for one in partitions)) < MIN_CASES_TO_CALIBRATE:
            notes.append(
                f"Inner validation has too few cases of the class {label} to calibrate well: as few as {count}."
            )
    fitted_indices = [*partitions[-1].train, *partitions[-1].validation]
    patient_ids = [rows[index].patient or "" for index in fitted_indices]
    return Design(
        study=study,
        rows=rows,
        options=cohort.options,
        groups=findings.groups,
        classes=classes,
        positive=positive,
        partitions=partitions,
        left_out=dict(Counter(cohort.left_out) + Counter(findings.dropped.values()) + unassigned),
        notes=notes,
        training_record=build_training_record(findings.signatures[fitted_indices], patient_ids),
        clinical_columns=clinical_columns,
        further_repeats=further_repeats,
        shared_merges=_select_shared_merges(merges, study, cohort.rows, source_labels),
    )


def _select_shared_merges(
    merges: Mapping[str, str], study: Study, rows: Sequence[Row], source_labels: Sequence[str]
) -> dict[str, str]:
    """The recipe's own, and those of values that several patients have. A rare label may be a name."""
    patients: dict[str, set[str]] = {label: set() for label in merges}
    for row, source_label in zip(rows, source_labels or [""] * len(rows), strict=True):
        for label in merges.keys() & {source_label, *map(str.lower, row.cells.values())}:
            patients[label].add(row.patient or row.case)
    return {
        label: name
        for label, name in merges.items()
        if label in study.merge or len(patients[label]) >= MIN_CATEGORY_PATIENTS
    }


def count_cases(rows: Mapping[int, Row], indices: Sequence[int]) -> Counter[str]:
    return Counter({rows[index].case: str(rows[index].label) for index in indices}.values())


def _resolve_positive(study: Study, classes: Sequence[str], requested_class: str | None) -> str | None:
    labels = ", ".join(classes) or "none"
    if INCONCLUSIVE in classes:
        raise Refusal(
            f"'{INCONCLUSIVE}' is a decision, not a diagnosis. Leave it out with --where label!={INCONCLUSIVE}."
        )
    if len(classes) < 2:
        raise Refusal(f"A study needs at least two classes, but the labels are: {labels}. Check the `label` column.")
    if len(classes) == 2:
        return resolve_positive_class(classes, requested_class, study.positive)
    if not study.any_classes:
        raise Refusal(
            f"This recipe tells two classes apart, but the labels are: {labels}. "
            "Merge them with --label LABEL=CLASS, or leave some out with --where label!=LABEL."
        )
    if requested_class or study.decide.sensitivity or study.decide.inconclusive:
        raise Refusal(
            f"A positive class or threshold needs two classes, but the labels are: {labels}. Merge them with --label."
        )
    return None


def _find_second_stage_errors(
    column: str, rows: Sequence[Row], classes: Sequence[str], merges: Mapping[str, str]
) -> Iterator[str]:
    yield from find_column_errors("The second stage", column, rows)
    labels = {cell.lower() for cells in get_case_cells(rows, column).values() for cell in cells}
    if unknown := sorted(labels - {*classes, *merges, INCONCLUSIVE}):
        yield f"The second stage's column {column!r} holds {unknown[0]!r}. Its values must be {' or '.join(classes)}."


def _find_partition_errors(
    study: Study,
    partition: Partition,
    rows: Mapping[int, Row],
    classes: Sequence[str],
    has_lesion: Sequence[bool | None],
) -> Iterator[str]:
    if partition.test and study.split.is_stratified:
        for label in set(classes) - set(count_cases(rows, partition.test)):
            yield f"The class {label!r} has too few patients to reach every test set. Add some."
    # An embedding exists without a lesion too.
    needs_lesions = any("embedding" not in locator.outputs for locator in study.locators) or any(
        "mask" in part.inputs for part in study.classifiers.values()
    )
    learns_outlines = any(locator.learns_from_masks for locator in study.locators)
    sequences = {row.sequence for row in rows.values() if row.sequence and study.per_sequence}
    for sequence in sorted(sequences) or (None,):
        train, validation = (
            [index for index in indices if sequence in (None, rows[index].sequence)]
            for indices in (partition.train, partition.validation)
        )
        scans = "scan" if sequence is None else f"{sequence} scan"
        fix = "Add patients" + (f", or leave that sequence out with --where sequence!={sequence}." if sequence else ".")
        usable = [index for index in train if has_lesion[index] is not False or not needs_lesions]
        for label in sorted(set(classes) - set(count_cases(rows, usable))):
            lesion = " with a lesion" * needs_lesions
            yield f"A training set would have no {scans}{lesion} of the class {label!r}. {fix}"
        if not validation:
            yield f"There are too few patients to set any {scans} aside for validation. {fix}"
        elif learns_outlines and not all(any(has_lesion[index] for index in one) for one in (train, validation)):
            yield (
                f"Outlines are learned, but a training or validation set has no {scans} whose mask marks a lesion. "
                "Fill in `mask` for more patients."
            )
