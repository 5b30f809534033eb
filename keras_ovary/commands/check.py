"""`keras-ovary check`: all errors and warnings of a cohort, before any training."""

from collections.abc import Sequence
from dataclasses import dataclass

from keras_ovary.data.checks.cohort import check_cohort
from keras_ovary.data.checks.label_leaks import describe_label_leaks, list_candidate_columns
from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.data.tables.columns import TableInput
from keras_ovary.data.tables.labels import resolve_positive_class
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.data.tables.rows import Row
from keras_ovary.data.tables.sheets import normalize_name
from keras_ovary.errors import Refusal, collect_errors
from keras_ovary.runs.clinical import list_label_headings, read_clinical_columns

DEFAULT_FOLD_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """The result of `check`. `str()` gives the command's summary.

    Attributes
    ----------
    total : dict
        The number of "scans", "cases" and "patients" among the selected rows, with or without errors.
    classes, splits : dict
        The same counts for each class and each split.
    left_out : dict
        The number of omitted rows, by reason.
    faults : list of str
        Errors, which prevent training.
    warnings : list of str
        Findings that do not. They may name files and patients.
    duplicates : list of list of str
        Each group of scans that show one image.
    dropped : list of str
        The scans that a run omits because a copy is held out.
    clinical : dict of str to str
        How each requested clinical column is read.
    """

    total: dict[str, int]
    classes: dict[str, dict[str, int]]
    splits: dict[str, dict[str, int]]
    left_out: dict[str, int]
    faults: list[str]
    warnings: list[str]
    duplicates: list[list[str]]
    dropped: list[str]
    clinical: dict[str, str]

    def __str__(self) -> str:
        counts = {"all": self.total, **self.classes, **{f"in {name}": row for name, row in self.splits.items()}}
        width = max(map(len, counts))
        lines = [" " * width + "".join(f"{unit:>10}" for unit in self.total)]
        lines += [name.ljust(width) + "".join(f"{n or '-':>10}" for n in row.values()) for name, row in counts.items()]
        lines += [f"Rows left out, {reason}: {count}" for reason, count in self.left_out.items()]
        lines += [f"Clinical column {name}: {description}" for name, description in self.clinical.items()]
        for title, items in (("Warnings", self.warnings), ("Errors", self.faults)):
            lines += ["", f"{title}: {len(items) or 'none'}", *(f"- {item}" for item in items)]
        return "\n".join(lines)


def check(data: TableInput, options: TableOptions | None = None, *, clinical: Sequence[str] = ()) -> CheckResult:
    """Read every scan and mask of a cohort once, and list errors, duplicates and shortcuts.

    Parameters
    ----------
    data : path or pandas.DataFrame
        A cohort table, or a directory with one subdirectory for each class.
    options : TableOptions, optional
        How to read it.
    clinical : sequence of str
        Columns to read as ``run(clinical=...)`` would. Every column is tested for giving away the label regardless.

    Returns
    -------
    CheckResult
        Counts, `faults` and `warnings`. Errors in single rows are returned, not raised.

    Examples
    --------
    >>> from pathlib import Path
    >>> from keras_ovary.study.phantoms import write_phantoms
    >>> result = ko.check(write_phantoms("breast", Path("phantoms"), patients=4, seed=0))
    >>> result.total["patients"], result.faults
    (4, [])
    """
    cohort = read_cohort(data, options)
    findings, rows = check_cohort(cohort), cohort.rows
    names = list(dict.fromkeys(map(normalize_name, [clinical] if isinstance(clinical, str) else clinical)))
    descriptions = {}
    with collect_errors(findings.errors):
        columns, resolved_rows = read_clinical_columns(names, rows, cohort.options)
        cases = {row.case: row.cells for row in resolved_rows}.values()
        descriptions = {name: columns[name].describe_cells([cells[name] for cells in cases]) for name in names}
    other_columns = list_candidate_columns(rows, {*names, *list_label_headings(cohort.options)})
    findings.warnings += describe_label_leaks(rows, list(descriptions), are_inputs=True)
    findings.warnings += describe_label_leaks(rows, other_columns, are_inputs=False)
    if cohort.options.positive is not None or len(cohort.classes) == 2:
        try:
            resolve_positive_class(cohort.classes, cohort.options.positive)
        except Refusal as refusal:  # Without --positive, a recipe may still have a class of its own.
            (findings.warnings if cohort.options.positive is None else findings.errors).extend(refusal.faults)
    if len(cohort.classes) == 1:
        findings.warnings.append(f"Every scan is {cohort.classes[0]}. Training a classifier needs two classes.")
    splits = [split for split in ("train", "validation", "test") if any(row.split == split for row in rows)]
    for label in cohort.classes:
        members = [index for index, row in enumerate(rows) if row.label == label]
        if missing_splits := [split for split in splits if all(rows[index].split != split for index in members)]:
            findings.warnings.append(f"The class {label} is missing from {' and '.join(missing_splits)}.")
        if not splits and (patient_count := len({findings.groups[index] for index in members})) < DEFAULT_FOLD_COUNT:
            findings.warnings.append(f"Patients with {label}: {patient_count}. A run cannot have more folds than that.")
    return CheckResult(
        total=_count_rows(rows),
        classes={label: _count_rows([row for row in rows if row.label == label]) for label in cohort.classes},
        splits={split: _count_rows([row for row in rows if row.split == split]) for split in splits},
        left_out=dict(cohort.left_out),
        faults=findings.errors,
        warnings=findings.warnings,
        duplicates=[[rows[index].name for index in members] for members in findings.copies],
        dropped=[rows[index].name for index in findings.dropped],
        clinical=descriptions,
    )


def _count_rows(rows: Sequence[Row]) -> dict[str, int]:
    patients = {row.patient for row in rows if row.patient}
    return {"scans": len(rows), "cases": len({row.case for row in rows}), "patients": len(patients)}
