"""Runs that a release stored must open in every later one. Never regenerate these; add a directory per format."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_ovary as ko
from keras_ovary.networks.executors import create_executor, create_keras_executor
from keras_ovary.pipeline.storage import load_pipeline

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("name", sorted(path.name for path in RELEASED.iterdir()))
def test_stored_run_opens_and_predicts_as_it_did(name, tmp_path):
    directory = shutil.copytree(RELEASED / name, tmp_path / name)
    run, expected = ko.Run(directory), pd.read_csv(directory / "expected.csv")
    assert len(run.predictions) == run.metrics["cases"]
    assert "AUC" in str(run)
    cases = ko.predict(run.model, directory / "scans.csv").cases
    np.testing.assert_allclose(cases["p_malignant"], expected["p_malignant"], atol=5e-3)
    assert list(cases["decision"]) == list(expected["decision"])
    stored = load_pipeline(run.model)
    for network, config in stored.pipeline.networks.items():
        image = np.random.default_rng(0).uniform(0, 255, (1, config["size"], config["size"], 3)).astype("f")
        original, derived = (create(stored)(network, image) for create in (create_keras_executor, create_executor))
        key = "mask" if "mask" in original else "logits"
        np.testing.assert_allclose(original[key], derived[key], atol=1e-3)


def test_format_2_model_reads_only_its_own_runs_training_record(tmp_path):
    directory = shutil.copytree(RELEASED / "format-1-graph-cut", tmp_path / "run")
    shutil.copy(RELEASED / "format-2-transfer/trained-on.safetensors", directory)
    scans = RELEASED / "format-2-transfer/scans.csv"
    assert len(ko.predict(directory / "model", scans).trained_on) == 2
    assert not ko.predict(shutil.copytree(directory / "model", directory / "other-model"), scans).trained_on
