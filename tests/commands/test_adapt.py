"""`adapt`, from a table to a stored model. The model classifies by mean grey value, and has no network."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

import keras_ovary as ko
from keras_ovary.adaptation import selection
from keras_ovary.adaptation.site import group_site_cases, predict_site_scans
from keras_ovary.commands.adapt import _save_model
from keras_ovary.data.checks.duplicates import compute_signature
from keras_ovary.data.loading import load_sample
from keras_ovary.data.tables.cohort import read_inputs
from keras_ovary.inference.training_record import (
    build_training_record,
    extend_training_record,
    find_overlap,
    load_training_record,
)
from keras_ovary.pipeline.classify import FeatureClassifier
from keras_ovary.pipeline.combine import Combiner
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.estimators import Linear, Scaler
from keras_ovary.pipeline.guard import Guard
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline
from keras_ovary.pipeline.storage import load_pipeline, save_pipeline

RELEASED = Path(__file__).parents[1] / "pipeline/released"
TRAINING_COUNT, SCAN_COUNT = 2, 42


@ko.register("test.half_means")
@dataclass(frozen=True)
class HalfMeans(ko.FeatureSet):
    inputs = ()

    def measure_lesion(self, lesion):
        return {f"half_{index}": half.mean() for index, half in enumerate(np.array_split(lesion.grey, 2))}


PIPELINE = Pipeline(
    metadata=ModelMetadata(recipe="", title="Grey", profile="", synthetic=True, phantoms="breast", scaling=""),
    classes=("benign", "malignant"),
    steps=(
        FeatureClassifier(
            "grey", (HalfMeans(),), Scaler(np.full(2, 120), np.full(2, 10)), (Linear(np.eye(2)[:, :1], np.full(1, -2)),)
        ),
    ),
    combiner=Combiner(("grey",)),
    rule=Rule(1, floors=(0.4, 0.4), critical_class=1, error_rate=0.1),
    networks={},
)


@pytest.fixture(autouse=True)
def use_few_folds(monkeypatch):
    monkeypatch.setattr(selection, "SMALL_SITE_FOLDS", 4)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The label shows weakly in the upper half, which the model reads, and strongly in the lower half."""
    directory, random, rows = tmp_path_factory.mktemp("SECRET-site"), np.random.default_rng(0), []
    for index in range(SCAN_COUNT):
        means = 120 + random.normal(0, 6, 2) + (index % 2 - 0.5) * np.array([6, 30])
        cv2.imwrite(
            path := str(directory / f"SECRET-{index}.png"),
            random.normal(means.repeat(32)[:, None], 20, (64, 64)).astype(np.uint8),
        )
        rows.append({"image": path, "patient": f"SECRET-p{index}", "label": PIPELINE.classes[index % 2]})
    return pd.DataFrame(rows)


def compute_signatures(table):
    return np.array([compute_signature(load_sample(row)) for row in read_inputs([table], None).rows])


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    directory, training = tmp_path_factory.mktemp("SECRET-model"), table[:TRAINING_COUNT]
    save_pipeline(
        PIPELINE, directory, "keras", build_training_record(compute_signatures(training), training["patient"])
    )
    (directory / "model-card.md").write_text("# Grey\n\nTrained on data under CC BY 4.0.\n")
    return directory


def test_adapt_writes_model_that_predict_takes(cli, model, table, tmp_path):
    data = table.assign(split=["train"] * 36 + ["test"] * 6, mask="")
    data.to_csv(tmp_path / "site.csv", index=False)
    result = cli("adapt", model, tmp_path / "site.csv", "--out", out := tmp_path / "adapted")
    assert result.exit_code == 0, result.stderr
    metrics = json.loads((out / "adaptation.json").read_text())
    assert (metrics["cases"], metrics["changes"]) == (34, ["calibration", "heads", "thresholds"])
    assert sorted(metrics["left_out"].values()) == [TRAINING_COUNT, 6]
    assert all(sum(row) == 17 for stage in ("before", "after") for row in metrics[stage]["confusion"])
    assert metrics["after"]["auc"]["value"] > metrics["before"]["auc"]["value"] + 0.1
    card = (out / "model-card.md").read_text()
    assert all("34 cases of 34 patients" in text for text in (result.stdout, card, (out / "report.html").read_text()))
    assert "CC BY 4.0" in card
    assert not [path.name for path in out.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]

    prediction = ko.predict(out, data)
    assert len(prediction.trained_on) == 36
    held_out = prediction.cases[36:]
    assert list(held_out["p_malignant"] > 0.5) == list(held_out["label"] == "malignant")
    assert len(ko.predict(out, table[40:].assign(patient=["SECRET-p20", "new"])).trained_on) == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table[:29], "needs 30 labelled cases .* has 29 usable cases"),
        (lambda table: table[:31], r"has 29 usable cases.*2 scans \(the model was trained on the patient"),
        (lambda table: table.drop(columns="label"), r"has 0 usable cases.*42 scans \(no label"),
        (lambda table: table.assign(label="benign"), "two classes with 5 patients each, .* has only 42 benign"),
        (lambda table: table.replace({"malignant": "maligne"}), "'maligne' .* is not a class of the model"),
        (lambda table: table.drop(columns="patient"), "--one-image-per-patient"),
        (lambda table: table.assign(label=table["label"][::-1].to_numpy()), "may be swapped"),
        (lambda table: table.replace({table["image"][5]: table["image"][4]}), "different labels|twice|same"),
    ],
)
def test_adapt_rejects_unusable_table_and_writes_nothing(model, table, tmp_path, edit, message):
    with pytest.raises(ko.Refusal, match=message):
        ko.adapt(model, edit(table), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [".", "adapted", "networks/../adapted"])
def test_adapt_rejects_output_inside_model(model, table, name):
    with pytest.raises(ko.Refusal, match="never changed in place"):
        ko.adapt(model, table, model / name)


def test_adapt_rejects_inapplicable_options(model, table, tmp_path):
    with pytest.raises(ko.Refusal, match=r"(?s)--keep cannot.*--positive cannot.*--error must lie"):
        ko.adapt(model, table, tmp_path, options=ko.TableOptions(keep="age", positive="benign"), error=10)


def test_adapt_rejects_site_that_guard_declines(table, tmp_path):
    guard = Guard(("grain",), np.array([50.0]), np.array([60.0]), np.ones(1))
    save_pipeline(replace(PIPELINE, steps=(guard, *PIPELINE.steps)), tmp_path, "keras")
    with pytest.raises(ko.Refusal, match=r"declines 30 of the 30 scans.*speckle.*keras-ovary run"):
        ko.adapt(tmp_path, table[:30], tmp_path.with_name("declined"))


def test_copies_under_two_patients_share_a_group(model, table, tmp_path):
    copy = table[:1].assign(image=shutil.copy(table["image"][0], tmp_path), patient="other")
    scans = predict_site_scans(load_pipeline(model), ko.read_cohort(pd.concat([table[:2], copy])))
    assert [case.group for case in group_site_cases(scans, PIPELINE.classes)] == [0, 1, 0]


def test_format_2_model_is_stored_with_its_networks_and_both_records(table, tmp_path):
    source = load_pipeline(RELEASED / "format-2-transfer")
    record = extend_training_record(load_training_record(source), compute_signatures(table[:1]), ["new"])
    _save_model(source, source.pipeline, record, tmp_path)
    stored = load_pipeline(tmp_path)
    assert all(
        stored.get_network_path(name).read_bytes() == source.get_network_path(name).read_bytes()
        for name in source.pipeline.networks
    )
    signatures = np.vstack(
        [compute_signatures(RELEASED / "format-2-transfer/scans.csv"), compute_signatures(table[:2])]
    )
    assert list(find_overlap(load_training_record(stored), signatures, [None] * 4)) == [0, 1, 2]


def test_earlier_formats_keep_their_error_rate():
    assert load_pipeline(RELEASED / "format-2-joint").pipeline.rule.error_rate == 0.1
    assert load_pipeline(RELEASED / "format-1-unet").pipeline.rule.error_rate is None


def test_adapt_imports_no_keras():
    code = "import sys, keras_ovary.commands.adapt; assert not {'keras', 'tensorflow', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
