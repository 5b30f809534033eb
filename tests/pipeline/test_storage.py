import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import keras_ovary as ko
from keras_ovary.pipeline.storage import load_pipeline, record_checksum, save_pipeline

RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def model(tmp_path):
    directory = shutil.copytree(RELEASED / "format-1-unet/model", tmp_path / "model")
    derived_path = (directory / "networks/outline.tflite").rename(tmp_path / "outline.tflite")
    stored = save_pipeline(load_pipeline(directory).pipeline, directory, "keras", {"values": np.arange(9)})
    record_checksum(stored, derived_path.rename(directory / "networks/outline.tflite"))
    return directory


@pytest.mark.parametrize(
    "name",
    [
        "pipeline.json",
        "arrays.safetensors",
        "training-record.safetensors",
        "networks/outline.weights.h5",
        "networks/outline.tflite",
    ],
)
def test_any_flipped_bit_is_reported_with_its_file(model, name):
    original, expected = (model / name).read_bytes(), load_pipeline(model).pipeline
    for position in np.random.default_rng(0).integers(len(original), size=25):
        damaged = bytearray(original)
        damaged[position] ^= 1
        (model / name).write_bytes(damaged)
        with pytest.raises(ko.Refusal, match=Path(name).name):
            load_pipeline(model)
    (model / name).write_bytes(original)
    assert load_pipeline(model).pipeline.rule == expected.rule


def test_damaged_model_exits_1(model, cli):
    index = json.loads((model / "pipeline.json").read_text())
    index["pipeline"]["rule"]["threshold"] = 0.9
    (model / "pipeline.json").write_text(json.dumps(index))
    result = cli("predict", model, RELEASED / "format-1-unet/scans.csv")
    assert (result.exit_code, "pipeline.json is damaged" in result.stderr, result.stdout) == (1, True, "")


def test_line_endings_of_index_do_not_matter(model):
    (model / "pipeline.json").write_bytes((model / "pipeline.json").read_bytes().replace(b"\n", b"\r\n"))
    assert load_pipeline(model).has_network("outline", "tflite")


def test_newer_format_is_rejected(model):
    (model / "pipeline.json").write_text('{"format_version": 99}')
    with pytest.raises(ko.Refusal, match="Upgrade keras-ovary"):
        load_pipeline(model)


def test_network_name_cannot_leave_model_directory(model):
    pipeline = load_pipeline(model).pipeline
    save_pipeline(replace(pipeline, networks={"../outline": pipeline.networks["outline"]}), model, "keras")
    with pytest.raises(ko.Refusal, match="unknown form or network"):
        load_pipeline(model)


def test_user_cannot_take_built_in_name():
    with pytest.raises(ko.Refusal, match="already registered"):
        ko.register("shape")(ko.Shape)
