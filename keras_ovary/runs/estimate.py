"""How long a run will take, before it starts. Networks are timed on this machine; the rest is counted by the scan."""

from collections.abc import Sequence

import numpy as np

from keras_ovary.runs.jobs import JobRunner
from keras_ovary.study.out_of_fold import count_cross_fits
from keras_ovary.study.part import Workload
from keras_ovary.study.splits import Partition

# For each scan in each job; for each one that is tested, drawn and reported; and once.
READ_SECONDS, REPORT_SECONDS, FINISH_SECONDS = 0.01, 0.04, 8.0
SAMPLED_SCAN_COUNT = 20


def estimate_run_seconds(runner: JobRunner, pending: Sequence[Partition]) -> float:
    design, study, train = runner.design, runner.design.study, pending[0].train
    samples = [runner.source.load(index) for index in train[:: -(-len(train) // SAMPLED_SCAN_COUNT)]]
    lesion_frame_counts = [
        len(sample.frames) if sample.source_mask is None else sample.source_mask.any(axis=(1, 2)).sum()
        for sample in samples
    ]
    scan_count, test_count = len(design.rows), sum(len(partition.test) for partition in pending)
    cross_fit_count = count_cross_fits(study, runner.create_job(pending[0]))
    held_out_count = test_count + sum(len(one.validation) + len(one.train) * bool(cross_fit_count) for one in pending)
    seconds = FINISH_SECONDS + READ_SECONDS * scan_count * len(pending) + REPORT_SECONDS * test_count
    for name, part in study.parts.items():
        workload = Workload(
            name=name,
            model_cache=runner.model_cache,
            class_count=len(design.classes),
            # Together, n cross-fits read the training rows n - 1 times.
            fit_count=len(pending) * max(cross_fit_count, 1),
            training_scan_count=len(train),
            scan_count=scan_count,
            transformed_scan_count=held_out_count + len(train) * len(pending) * (part is study.locate),
            frames_per_scan=float(np.mean([len(sample.frames) for sample in samples])),
            lesion_frames_per_scan=float(np.mean(lesion_frame_counts)),
        )
        seconds += part.estimate_seconds(workload)
    return seconds
