"""The examples without a network: each trains, resumes, is stored, and predicts in a new process."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_ovary as ko
from keras_ovary.runs.jobs import JobRunner

EXAMPLES = Path(__file__).parents[2] / "recipes/examples"


def run_command(*arguments):
    return subprocess.run([sys.executable, "-m", "keras_ovary", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("name", ["own_features.py", "own_part.py"])
def test_example_resumes_and_predicts_in_new_process(name, phantom_table, tmp_path, monkeypatch):
    arguments = {"recipe": EXAMPLES / name, "data": phantom_table, "profile": "smoke", "out": tmp_path / "run"}
    run_job, partition_names = JobRunner.run_job, []

    def interrupt_second_job(runner, partition):
        partition_names.append(partition.name)
        if len(partition_names) == 2:
            raise KeyboardInterrupt
        run_job(runner, partition)

    monkeypatch.setattr(JobRunner, "run_job", interrupt_second_job)
    with pytest.raises(KeyboardInterrupt):
        ko.run(**arguments)
    run = ko.run(**arguments)
    assert partition_names == ["1", "2", "2", "3", "final"]
    assert run.metrics["auc"]["value"] > 0.6

    unregistered = run_command("predict", run.model, phantom_table)
    assert (unregistered.returncode, f"--import {name}" in unregistered.stderr) == (1, True)
    cases = pd.read_csv(
        io.StringIO(run_command("predict", run.model, phantom_table, "--import", EXAMPLES / name).stdout)
    )
    np.testing.assert_allclose(cases["p_malignant"], ko.predict(run.model, phantom_table).cases["p_malignant"])
    assert str(EXAMPLES) not in (run.model / "pipeline.json").read_text()
