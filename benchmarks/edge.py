"""The networks of a `--quantize auto` export on a three-image case, against Keras and PyTorch.

Every runtime gets the same inputs and all the cores: the three images upright, as the published study reads them, and
then in all the orientations that this model reads. Last, the export's decisions are compared with the
original's on every case that was not used for selecting its forms.
Usage: python benchmarks/edge.py MODEL COHORT.csv PYTHON_WITH_TIMM EXPORT_DIRECTORY
An export that is already in that directory is used as it is. It must have been made with this table.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import keras_ovary as ko
from keras_ovary.data.sample import Arrays
from keras_ovary.data.tables.cohort import read_inputs
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.exporting.agreement import measure_agreement
from keras_ovary.exporting.scans import split_patients
from keras_ovary.exporting.trial import TrialResult, run_trial
from keras_ovary.networks.executors import create_executor, create_keras_executor
from keras_ovary.parallel import count_usable_cores
from keras_ovary.pipeline.step import NetworkExecutor
from keras_ovary.pipeline.storage import StoredModel, load_pipeline

REPEATS = 5


def measure_best_time(function: Callable[[], object]) -> np.ndarray:
    """The minimum wall and CPU milliseconds, after one warm-up call."""
    function()
    times = []
    for _ in range(REPEATS):
        wall, cpu = time.perf_counter(), time.process_time()
        function()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return 1000 * np.min(times, axis=0)


def predict_cohort(stored: StoredModel, executor: NetworkExecutor, cohort: Cohort) -> list[TrialResult]:
    return run_trial(stored.pipeline, executor, cohort, lambda key, compute: compute(), "Predicting")


def record_case_inputs(exported: StoredModel, executor: NetworkExecutor, cohort: Cohort) -> Arrays:
    """What the pipeline gives each network for three scans."""
    recorded = defaultdict(list)

    def run_and_record(name: str, images: np.ndarray) -> Arrays:
        recorded[name].append(images)
        return executor(name, images)

    predict_cohort(exported, run_and_record, replace(cohort, rows=cohort.rows[:3]))
    return {name: np.concatenate(batches) for name, batches in recorded.items()}


def time_pytorch(python: Path, configs: Mapping[str, Any], inputs: Arrays) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory) / "inputs.npz", allow_pickle=False, **inputs)
        script = Path(__file__).with_name("edge_torch.py")
        command = [python, script, Path(directory) / "inputs.npz", json.dumps(configs), count_usable_cores(), REPEATS]
        return json.loads(subprocess.check_output(list(map(str, command))))


def compare_timings(
    inputs: Arrays, lite_executor: NetworkExecutor, models: Mapping[str, Any], python: Path, configs: Mapping[str, Any]
) -> None:
    export_time = measure_best_time(lambda: [lite_executor(name, images) for name, images in inputs.items()])
    timings: dict[str, Any] = {
        "export": export_time,
        "Keras model.predict": measure_best_time(
            lambda: [models[name].predict(x, verbose=0) for name, x in inputs.items()]
        ),
        **time_pytorch(python, configs, inputs),
    }
    print(f"{sum(map(len, inputs.values()))} network inputs a case, on {count_usable_cores()} cores")
    for name, (wall, cpu) in timings.items():
        print(
            f"{name}: {wall:.0f} ms ({wall / export_time[0]:.2f}x), {cpu:.0f} ms of CPU ({cpu / export_time[1]:.2f}x)",
            flush=True,
        )


def main(model: Path, table: Path, python: Path, export_directory: Path) -> None:
    if not export_directory.exists():
        print(ko.export(model, "tflite", export_directory, data=table), end="\n\n", flush=True)
    stored, exported, cohort = load_pipeline(model), load_pipeline(export_directory), read_inputs([table])
    lite_executor, models = create_executor(exported), create_keras_executor(stored).models
    inputs = record_case_inputs(exported, lite_executor, cohort)
    upright = {name: images[:: len(images) // 3] for name, images in inputs.items()}
    for batches in upright, inputs:
        compare_timings(batches, lite_executor, models, python, stored.pipeline.networks)
    selection_patients = {row.patient or row.case for row in split_patients(cohort, needs_selection=True)[0].rows}
    held_out = replace(
        cohort, rows=tuple(row for row in cohort.rows if (row.patient or row.case) not in selection_patients)
    )
    agreement = measure_agreement(
        stored.pipeline,
        predict_cohort(stored, create_executor(stored), held_out),
        predict_cohort(exported, lite_executor, held_out),
    )
    unchanged_count = agreement.cases - agreement.changed_decisions
    print(
        f"The same decision on {unchanged_count} of {agreement.cases} cases not used for selection "
        f"({unchanged_count / agreement.cases:.1%}). "
        f"Probabilities change by {agreement.mean_change:.4f} on average and {agreement.largest_change:.4f} at most."
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
