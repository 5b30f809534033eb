import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from keras_ovary.exporting import exporter
from keras_ovary.files import compute_checksum
from keras_ovary.pipeline.classify import NetworkClassifier
from keras_ovary.pipeline.combine import Calibration, Combiner
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.guard import Guard
from keras_ovary.pipeline.pipeline import ModelMetadata
from keras_ovary.pipeline.prepare import ScanAreaCrop
from keras_ovary.pipeline.storage import load_pipeline, save_pipeline
from keras_ovary.pipeline.view import View

METADATA = ModelMetadata(
    recipe="test", title="Test", profile="smoke", synthetic=True, phantoms="breast", scaling="As stored."
)


@pytest.fixture(scope="session")
def executor_cache():
    return {}


@pytest.fixture(autouse=True)
def reuse_keras_executors(monkeypatch, executor_cache):
    """Building a Keras network takes longer than the rest of a small export."""
    create_executor = exporter.create_keras_executor

    def get_executor(stored):
        if (
            key := tuple(compute_checksum(stored.get_network_path(name)) for name in stored.pipeline.networks)
        ) not in executor_cache:
            executor_cache[key] = create_executor(stored)
        return executor_cache[key]

    monkeypatch.setattr(exporter, "create_keras_executor", get_executor)


@pytest.fixture(scope="session")
def released_directory():
    return Path(__file__).parents[1] / "pipeline/released"


@pytest.fixture(scope="session")
def store_variant(tmp_path_factory):
    """Store another pipeline with a stored model's networks."""

    def save_variant(model, **changes):
        stored, directory = load_pipeline(model), tmp_path_factory.mktemp("variant")
        if stored.pipeline.networks:
            shutil.copytree(stored.directory / "networks", directory / "networks")
        return save_pipeline(replace(stored.pipeline, **changes), directory, "keras").directory

    return save_variant


@pytest.fixture(scope="session")
def network_model(tiny_run, store_variant):
    """Two members on the tiny run's network, behind a guard that declines everything."""
    steps = (
        ScanAreaCrop(),
        Guard(("grain",), *np.array([[1e6], [2e6], [1.0]])),
        NetworkClassifier("resnet", "augmented", View(32, nearest=True, orientations=4)),
        NetworkClassifier("resnet", "plain", View(32, nearest=True)),
    )
    calibrations = {"augmented": Calibration(0.7, (0.2, -0.3)), "plain": Calibration(2.0)}
    combiner = Combiner(("augmented", "plain"), calibrations)
    return store_variant(
        tiny_run.model, metadata=METADATA, steps=steps, combiner=combiner, rule=Rule(1, band=(0.4, 0.6))
    )
