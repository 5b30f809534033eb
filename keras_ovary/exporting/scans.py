"""The scans for selecting an export's forms, and for verifying it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from keras_ovary.data.checks.leakage import assign_fold_groups
from keras_ovary.data.tables.cohort import read_inputs
from keras_ovary.data.tables.rows import Cohort, Row
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.study.phantoms import write_phantoms

MAX_SELECTION_SCANS, MAX_VERIFICATION_SCANS = 32, 64
MAX_SCANS_PER_PATIENT = 6


def create_phantom_cohort(pipeline: Pipeline, directory: Path, patient_count: int) -> Cohort:
    cohort = read_inputs([write_phantoms(pipeline.metadata.phantoms, directory, patients=patient_count, seed=1)])
    missing_values = {column.name: "" for column in pipeline.metadata.clinical}
    cohort = replace(cohort, rows=tuple(replace(row, cells={**row.cells, **missing_values}) for row in cohort.rows))
    if not (sequences := pipeline.combiner.sequences):
        return cohort
    # Every patient gets every sequence, so that each sequence's networks are reached.
    rows = [
        replace(row, sequence=name)
        for patient_rows in _group_by_patient(cohort.rows)
        for row, name in zip(cycle(patient_rows), sequences, strict=False)
    ]
    return replace(cohort, rows=tuple(rows))


def split_patients(cohort: Cohort, needs_selection: bool) -> tuple[Cohort, Cohort]:
    """A bounded selection set, empty unless `needs_selection`, and a verification set of other patients."""
    patients = _group_by_patient(cohort.rows)
    patients = [patients[index] for index in np.random.default_rng(0).permutation(len(patients))]
    selection, verification = (patients[1::2], patients[::2]) if needs_selection else ([], patients)
    return _take_scans(cohort, selection, MAX_SELECTION_SCANS), _take_scans(
        cohort, verification, MAX_VERIFICATION_SCANS
    )


def count_patients(rows: Sequence[Row]) -> int:
    return len(_group_by_patient(rows))


def _group_by_patient(rows: Sequence[Row]) -> list[list[Row]]:
    patients = defaultdict(list)
    for row, patient in zip(rows, assign_fold_groups(rows, (), ()), strict=True):
        patients[patient].append(row)
    return list(patients.values())


def _take_scans(cohort: Cohort, patients: Sequence[Sequence[Row]], max_count: int) -> Cohort:
    return replace(
        cohort, rows=tuple(row for patient_rows in patients for row in patient_rows[:MAX_SCANS_PER_PATIENT])[:max_count]
    )
