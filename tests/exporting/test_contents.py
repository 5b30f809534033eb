"""What an export holds: every step, a checksum for every file, and the training record."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from PIL import Image

import keras_ovary as ko
from keras_ovary.data.cache import pack_json, save_arrays
from keras_ovary.data.checks.duplicates import compute_signature
from keras_ovary.data.loading import load_sample
from keras_ovary.exporting.graph import find_obstacles
from keras_ovary.pipeline.prepare import ScanAreaCrop
from keras_ovary.pipeline.storage import load_pipeline, save_pipeline


@ko.register("export_test.invert")
@dataclass(frozen=True)
class Invert(ko.Step):
    def transform_sample(self, sample, runtime):
        sample.frames = 255 - sample.frames


@ko.register("export_test.marker_prior")
@dataclass(frozen=True)
class MarkerPrior(ko.Step):
    def transform_case(self, case):
        weights = case.probabilities * [1, float(case.results[0].row.cells["ca125"])]
        case.probabilities = weights / weights.sum()


@pytest.fixture(scope="module")
def joint_model(released_directory, store_variant):
    """Its outline step classifies every scan."""
    _, outline, *other_steps = load_pipeline(released_directory / "format-2-joint").pipeline.steps
    return store_variant(
        released_directory / "format-2-joint", steps=(replace(outline, has_normal_class=True), *other_steps)
    )


@pytest.fixture
def table(released_directory):
    return pd.DataFrame(
        {"image": sorted(map(str, (released_directory / "format-2-joint/images").iterdir())), "ca125": [2, 9]}
    )


def test_each_unrepresentable_step_is_named(joint_model):
    pipeline = load_pipeline(joint_model).pipeline
    assert find_obstacles(pipeline) == find_obstacles(replace(pipeline, steps=(ScanAreaCrop(), *pipeline.steps))) == []
    for changes, expected in [
        ({"steps": (*pipeline.steps, Invert())}, "Invert ('export_test.invert') has no TFLite operators"),
        ({"steps": (*pipeline.steps, ScanAreaCrop())}, "ScanAreaCrop changes the pixels after"),
        ({"case_steps": (MarkerPrior(),)}, "case step MarkerPrior"),
        ({"rule": replace(pipeline.rule, majority=True)}, "vote"),
    ]:
        (obstacle,) = find_obstacles(replace(pipeline, **changes))
        assert expected in obstacle


def test_user_steps_and_columns_export_as_a_directory_only(joint_model, store_variant, table, tmp_path):
    pipeline = load_pipeline(joint_model).pipeline
    metadata = replace(pipeline.metadata, needs=("ca125",))
    model = store_variant(
        joint_model, metadata=metadata, steps=(Invert(), *pipeline.steps), case_steps=(MarkerPrior(),)
    )
    with pytest.raises(ko.Refusal, match=r"phantoms lack: ca125. Give --data"):
        ko.export(model, "tflite", tmp_path / "out")
    export = ko.export(model, "tflite", tmp_path / "out", data=table)
    assert export.single_file is None and not (export.folder / "single-file").exists()
    assert "export_test.invert" in str(export) and "export_test.marker_prior" in str(export)
    assert "<th>changed decisions</th><td>0 of 2 " in export._repr_html_()
    assert "<b>" not in replace(export, notes=("<b>",))._repr_html_()
    table.to_csv(tmp_path / "table.csv", index=False)
    arguments = ["predict", export.folder, tmp_path / "table.csv", "--out", tmp_path / "predicted"]
    subprocess.run([sys.executable, "-m", "keras_ovary", *arguments, "--import", __file__], check=True)
    actual = pd.read_csv(tmp_path / "predicted/predictions.csv")["p_malignant"]
    np.testing.assert_allclose(actual, ko.predict(model, table).cases["p_malignant"], atol=1e-4)
    assert not np.allclose(actual, ko.predict(joint_model, table).cases["p_malignant"], atol=1e-3)


@pytest.mark.parametrize(("form", "expected_name"), [("tflite", "model.tflite"), ("savedmodel", "saved_model.pb")])
def test_flipped_byte_in_any_file_is_reported(joint_model, table, cli, tmp_path, form, expected_name):
    directory = ko.export(joint_model, form, tmp_path / "out", data=table).folder
    paths = [path for path in directory.rglob("*") if path.is_file() and path.suffix != ".md"]
    assert {expected_name, "export.json"} < {path.name for path in paths}
    for path in paths:
        content = path.read_bytes()
        damaged = bytearray(content)
        damaged[len(content) // 2] ^= 1
        path.write_bytes(damaged)
        result = cli("predict", directory, table["image"][0])
        assert (result.exit_code, f"{path} is damaged" in result.stderr) == (1, True)
        path.write_bytes(content)
    shutil.rmtree(directory / "single-file", ignore_errors=True)
    assert cli("predict", directory, table["image"][0]).exit_code == 0


def test_unlisted_tflite_file_is_converted_again(released_directory, store_variant, tmp_path):
    stored = load_pipeline(store_variant(released_directory / "format-1-unet"))
    stored.get_network_path("outline", "tflite").unlink()
    save_pipeline(stored.pipeline, stored.directory, "keras")
    stored.get_network_path("outline", "tflite").write_bytes(b"truncated")
    assert ko.export(stored.directory, "tflite", tmp_path / "out").agreement.changed_decisions == 0


def test_training_record_of_a_released_run_is_exported(released_directory, tmp_path):
    run = shutil.copytree(released_directory / "format-1-graph-cut", tmp_path / "run")
    first_row, _ = ko.read_cohort(run / "scans.csv", labelled=False).rows
    signatures = np.asarray(compute_signature(load_sample(first_row)))[None, :1296].copy()  # The length in 0.2.0.
    save_arrays(run / "trained-on.safetensors", {"signatures": signatures, "names": pack_json([first_row.name])})
    export = ko.export(run / "model", "tflite", tmp_path / "out", data=run / "scans.csv")
    assert list(ko.predict(export.folder, run / "scans.csv").trained_on) == [first_row.name]
    assert "GraphCutOutline has no TFLite operators" in str(export)


def test_single_file_is_checked_by_frame_where_frames_are_pooled_by_peak(network_model, store_variant, table, tmp_path):
    combiner = replace(load_pipeline(network_model).pipeline.combiner, peak_class=1)
    pixels = np.asarray(Image.open(table["image"][0]).convert("L"))
    sitk.WriteImage(sitk.GetImageFromArray(np.stack([pixels, 255 - pixels, pixels // 4])), tmp_path / "volume.nii")
    export = ko.export(
        store_variant(network_model, combiner=combiner), "tflite", tmp_path / "out", data=tmp_path / "volume.nii"
    )
    assert export.single_file.largest_change < 1e-4
    assert json.loads((export.folder / "single-file/model.json").read_text())["frames"]["label"] == "malignant"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--format", "tflite", "--where", "centre=a"], "--where cannot apply"),
        (["--format", "tflite", "--data", "scans.csv", "--positive", "benign"], "--positive cannot apply"),
        (["--format", "tflite", "--quantize", "dynamic"], "has no network"),
        (["--format", "savedmodel", "--single-file"], "has no single file"),
    ],
)
def test_inapplicable_option_is_rejected(released_directory, cli, tmp_path, arguments, expected):
    result = cli("export", released_directory / "format-1-graph-cut", "--out", tmp_path / "out", *arguments)
    assert (result.exit_code, expected in result.stderr) == (1, True)
