"""A site's labelled cases after the one pass of predictions, without pixels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_ovary.adaptation.heads import compute_head_inputs
from keras_ovary.data.checks.duplicates import compute_signature, find_copies
from keras_ovary.data.checks.leakage import assign_fold_groups
from keras_ovary.data.sample import Arrays, Sample, SampleResult
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.inference.loop import load_or_mark_unreadable, run_steps
from keras_ovary.networks.executors import create_executor
from keras_ovary.parallel import count_scan_threads
from keras_ovary.pipeline.step import Runtime
from keras_ovary.pipeline.storage import StoredModel


class SiteScan(NamedTuple):
    result: SampleResult
    head_inputs: Arrays
    """See `compute_head_inputs`."""
    signature: np.ndarray


@dataclass(frozen=True)
class SiteCase:
    scans: tuple[SiteScan, ...]
    label: int
    """An index into the model's classes."""
    group: int
    """Shared by the cases of one patient, and by patients who have copies of one scan."""

    @property
    def results(self) -> list[SampleResult]:
        return [scan.result for scan in self.scans]


def predict_site_scans(stored: StoredModel, cohort: Cohort) -> list[SiteScan]:
    """One for each row, in order."""
    runtime, scans = Runtime(create_executor(stored, count_scan_threads())), {}

    def load_sample(index: int) -> Sample:
        return load_or_mark_unreadable(cohort.rows[index], cohort.options)

    def record_scan(index: int, sample: Sample) -> None:
        signature = compute_signature(sample)
        scans[index] = SiteScan(sample.result, compute_head_inputs(stored.pipeline, sample, runtime), signature)

    samples = run_steps([stored.pipeline], runtime, range(len(cohort.rows)), load_sample, "Predicting", record_scan)
    return [scans[index] for index, _ in samples]


def group_site_cases(scans: Sequence[SiteScan], classes: Sequence[str]) -> list[SiteCase]:
    """Every scan's label must be one of `classes`."""
    rows = [scan.result.row for scan in scans]
    groups = assign_fold_groups(rows, find_copies(np.array([scan.signature for scan in scans])), ())
    indices_by_case = defaultdict(list)
    for index, row in enumerate(rows):
        indices_by_case[row.case].append(index)
    return [
        SiteCase(
            tuple(scans[index] for index in indices), classes.index(str(rows[indices[0]].label)), groups[indices[0]]
        )
        for indices in indices_by_case.values()
    ]
