import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import keras_ovary as ko
from keras_ovary.exporting import exporter, selection
from keras_ovary.exporting.agreement import QUANTIZED_LIMITS
from keras_ovary.networks.executors import create_executor, create_keras_executor
from keras_ovary.pipeline.storage import load_pipeline, save_pipeline

UNET_MODEL = Path(__file__).parents[1] / "pipeline/released/format-1-unet/model"


def predict_probabilities(model, table):
    return ko.predict(model, table).cases["p_malignant"]


def get_precisions(export):
    return {network.precision for network in export.networks.values()}


@pytest.fixture(scope="module")
def unguarded_model(network_model, store_variant):
    crop, _, *members = load_pipeline(network_model).pipeline.steps
    return store_variant(network_model, steps=(crop, *members))


@pytest.mark.parametrize(("quantize", "fraction"), [("float16", 0.52), ("dynamic", 0.3), ("int8", 0.3)])
def test_each_form_is_smaller_and_reports_its_probability_change(
    unguarded_model, phantom_table, tmp_path, quantize, fraction
):
    export = ko.export(
        unguarded_model, "tflite", tmp_path / "out", quantize=quantize, data=phantom_table, single_file=False
    )
    assert get_precisions(export) == {quantize}
    assert export.bytes < fraction * (unguarded_model / "networks/resnet.tflite").stat().st_size
    change = (
        predict_probabilities(export.folder, phantom_table) - predict_probabilities(unguarded_model, phantom_table)
    ).abs()
    assert 0 < change.min() <= export.agreement.largest_change <= change.max() + 1e-5 < QUANTIZED_LIMITS.largest_change
    record = json.loads((export.folder / "export.json").read_text())
    assert (record["largest_change"], record["dice_change"]) == (export.agreement.largest_change, None)
    assert record["milliseconds"] > 0
    assert str(tmp_path) not in json.dumps(record)


def test_auto_quantises_and_verifies_on_other_patients_though_the_guard_declines_them(
    network_model, phantom_table, tmp_path, monkeypatch
):
    monkeypatch.setitem(selection.CANDIDATE_FORMS, "auto", selection.CANDIDATE_FORMS["auto"][-3:])
    assert set(ko.predict(network_model, phantom_table).cases["status"]) == {"declined"}
    export = ko.export(network_model, "tflite", tmp_path / "out", data=phantom_table, single_file=False)
    assert "float32" not in get_precisions(export)
    assert (export.chosen_on, export.agreement.compared) == (12, 12)
    assert export.agreement.largest_change > 0


def test_auto_stays_float32_without_other_patients(network_model, edited_table, tmp_path, cli):
    table = edited_table(lambda table, directory: table.update({"patient": ["one"] * len(table)}))
    for name, data in {"none": [], "one": ["--data", table]}.items():
        result = cli("export", network_model, "--format", "tflite", "--out", tmp_path / name, "--no-single-file", *data)
        assert "stay float32" in result.stdout
        assert "resnet: float32" in result.stdout


def test_exceeded_limit_makes_auto_fall_back_and_named_form_fail(unguarded_model, phantom_table, tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "QUANTIZED_LIMITS", replace(QUANTIZED_LIMITS, largest_change=1e-9))
    monkeypatch.setitem(selection.CANDIDATE_FORMS, "auto", selection.CANDIDATE_FORMS["auto"][-2:])
    with pytest.raises(ko.Refusal, match="changes a probability"):
        ko.export(unguarded_model, "tflite", tmp_path / "out", quantize="float16", data=phantom_table)
    assert not list(tmp_path.iterdir())
    export = ko.export(unguarded_model, "tflite", tmp_path / "out", data=phantom_table, single_file=False)
    assert get_precisions(export) == {"float32"}
    assert "more precise forms were used" in str(export)


def test_scans_without_a_lesion_verify_no_classifier(tiny_run, edited_table, tmp_path):
    def clear_images(table, directory):
        for name in table["image"]:
            Image.new("L", Image.open(directory / name).size).save(directory / name)

    table = edited_table(clear_images)
    export = ko.export(tiny_run.model, "tflite", tmp_path / "auto", data=table)
    assert (get_precisions(export), export.agreement.compared, export.single_file) == ({"float32"}, 0, None)
    with pytest.raises(ko.Refusal, match="cannot be verified"):
        ko.export(tiny_run.model, "tflite", tmp_path / "half", quantize="float16", data=table)


def test_change_in_dice_is_that_of_the_written_masks(phantom_table, tmp_path):
    export = ko.export(UNET_MODEL, "tflite", tmp_path / "out", quantize="float16", data=phantom_table)
    before, after = (
        ko.predict(model, phantom_table, out=tmp_path / name).images["dice"].mean()
        for name, model in {"before": UNET_MODEL, "after": export.folder}.items()
    )
    assert export.agreement.dice_change == pytest.approx(after - before, abs=1e-4)
    assert export.agreement.outline_change is not None


def test_stale_conversion_fails_without_output(tiny_run, tmp_path):
    model = shutil.copytree(tiny_run.model, tmp_path / "model")
    stored = load_pipeline(model)
    network = create_keras_executor(stored).models["resnet"]
    network.get_layer("logits").bias.assign_add([0.5, -0.5])
    network.save_weights(model / "networks/resnet.weights.h5")
    save_pipeline(stored.pipeline, model, "keras")
    with pytest.raises(ko.Refusal, match="changes a probability"):
        ko.export(model, "tflite", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("form", "quantize", "cause"),
    [("onnx", "auto", "no export format"), ("tflite", "int4", "cannot be"), ("savedmodel", "int8", "always float32")],
)
def test_export_rejects_invalid_format_or_precision(tiny_run, tmp_path, form, quantize, cause):
    with pytest.raises(ko.Refusal, match=cause):
        ko.export(tiny_run.model, form, tmp_path / "out", quantize=quantize)


def test_single_file_and_its_description_suffice_for_an_app(network_model, unguarded_model, tmp_path):
    directory = ko.export(network_model, "tflite", tmp_path / "out", quantize="none").folder / "single-file"
    description = json.loads((directory / "model.json").read_text())
    assert description["rule"] == {
        "kind": "threshold",
        "positive": "malignant",
        "threshold": 0.5,
        "inconclusive": [0.4, 0.6],
    }
    assert (directory / "model.tflite").stat().st_size < 1.02 * (
        network_model / "networks/resnet.tflite"
    ).stat().st_size
    runner = Interpreter(str(directory / "model.tflite")).get_signature_runner(description["signature"])
    assert len(description["test_vectors"]) == 2
    for vector in description["test_vectors"]:
        pixels = np.fromfile(directory / vector["image"], np.uint8).reshape(description["inputs"]["image"]["shape"])
        actual = runner(image=pixels.astype(np.float32))["probabilities"][0]
        np.testing.assert_allclose(actual, vector["probabilities"], atol=1e-6)
        Image.fromarray(pixels[0]).save(tmp_path / "scan.png")
        pd.DataFrame({"image": ["scan.png"], "roi": "0 0 32 32"}).to_csv(tmp_path / "t.csv", index=False)
        case = ko.predict(unguarded_model, tmp_path / "t.csv").cases.iloc[0]
        np.testing.assert_allclose(actual, [case[f"p_{label}"] for label in description["labels"]], atol=1e-5)
        assert vector["decision"] == case["decision"]


def test_plain_tensorflow_serves_the_saved_model(tmp_path):
    export = ko.export(UNET_MODEL, "savedmodel", tmp_path / "out")
    size = load_pipeline(UNET_MODEL).pipeline.networks["outline"]["size"]
    images = np.random.default_rng(0).uniform(0, 255, (2, size, size, 3)).astype(np.float32)
    np.save(tmp_path / "images.npy", images)
    script = (
        "import sys; sys.modules['keras_ovary'] = None; import numpy as np, tensorflow as tf;"
        "model = tf.saved_model.load(sys.argv[1]);"
        "np.save('mask.npy', model.signatures['serving_default'](image=np.load('images.npy'))['mask'])"
    )
    subprocess.run([sys.executable, "-c", script, export.folder / "networks/outline"], cwd=tmp_path, check=True)
    expected = create_executor(load_pipeline(UNET_MODEL))("outline", images)["mask"]
    np.testing.assert_allclose(np.load(tmp_path / "mask.npy"), expected, atol=1e-3)
