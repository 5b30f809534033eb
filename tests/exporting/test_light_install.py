"""The install of docs/edge.md, in a new virtual environment."""

import configparser
import io
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from uv import find_uv_bin

import keras_ovary as ko

ROOT = Path(__file__).parents[2]
REQUIREMENTS = ROOT / "requirements-edge.txt"


@pytest.fixture(scope="module")
def run_in_light_install(tmp_path_factory):
    """Run a program of that environment."""
    directory = tmp_path_factory.mktemp("light")
    # Building leaves files beside the source, so it gets a copy.
    source = directory / "source"
    for name in "keras_ovary", "recipes", "saved_models":
        shutil.copytree(ROOT / name, source / name)
    for name in "pyproject.toml", "setup.cfg", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", directory / "venv"]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory / "venv"], check=True)
    subprocess.run([*install, "--requirement", REQUIREMENTS], check=True)
    subprocess.run([*install, "--no-deps", source], check=True)
    shutil.rmtree(source)
    return lambda program, *arguments: subprocess.run(
        [directory / "venv/bin" / program, *arguments], cwd=directory, capture_output=True, text=True
    )


def test_edge_requirements_are_a_subset_of_install_requires():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    requirements = {line for line in REQUIREMENTS.read_text().splitlines() if line and not line.startswith("#")}
    assert requirements < set(setup["options"]["install_requires"].split())


def test_export_predicts_from_scan_to_decision_without_tensorflow(
    run_in_light_install, tiny_run, phantom_table, tmp_path
):
    for package in "tensorflow", "keras", "sklearn", "matplotlib":
        assert "No module named" in run_in_light_install("python", "-c", f"import {package}").stderr
    export = ko.export(tiny_run.model, "tflite", tmp_path / "export")
    result = run_in_light_install("keras-ovary", "predict", export.folder, phantom_table, "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    actual, expected = pd.read_csv(io.StringIO(result.stdout)), ko.predict(tiny_run.model, phantom_table).cases
    columns = ["case", "p_malignant", "decision", "status"]
    pd.testing.assert_frame_equal(actual[columns], expected[columns], atol=1e-4)
    assert len(list(tmp_path.glob("out/masks/*.png"))) == len(pd.read_csv(tmp_path / "out/images.csv")) == 24
    assert "report needs the full install" in result.stderr


def test_missing_package_error_names_full_install(run_in_light_install, tiny_run):
    for arguments in ["run", "abus_ii3"], ["export", tiny_run.model, "--format", "tflite", "--out", "export"]:
        result = run_in_light_install("keras-ovary", *arguments)
        assert (result.returncode, "Traceback" in result.stderr) == (1, False)
        assert "pip install ." in result.stderr


def test_packaged_model_is_installed(run_in_light_install, shared):
    result = run_in_light_install(
        "keras-ovary", "predict", "breast_ultrasound", shared / "data/breast-us/images/case002.png"
    )
    assert pd.read_csv(io.StringIO(result.stdout))["status"].tolist() == ["ok"], result.stderr
