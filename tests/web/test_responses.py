"""The API gives what `predict` gives."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import keras_ovary as ko
from keras_ovary.commands.inputs import case_files
from keras_ovary.data.clinical.columns import ClinicalColumn
from keras_ovary.imaging.components import grade_echogenicity
from keras_ovary.pipeline.combine import Combiner
from keras_ovary.pipeline.step import SequenceStep
from keras_ovary.pipeline.storage import load_pipeline, save_pipeline
from keras_ovary.reporting.scans.overlays import draw_grades, draw_outline

BOX = [30, 28, 60, 50]


def assert_matches_row(body, row):
    assert (body["decision"], body["status"]) == (row["decision"], row["status"])
    assert body["status"] == "ok"
    assert body["probabilities"] == pytest.approx({name: row[f"p_{name}"] for name in ("benign", "malignant")})


def predict_table(model, tmp_path, *lines):
    (tmp_path / "case.csv").write_text("\n".join(lines))
    return ko.predict(model, tmp_path / "case.csv")


def get_errors(response, status=422):
    assert response.status_code == status, response.text
    return " ".join(response.json()["faults"])


def decode_image(text):
    return Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2])))


def test_several_images_form_one_case(automatic_server, models, scans, tmp_path):
    expected = predict_table(models.automatic, tmp_path, "image,case", *(f"{scan},one" for scan in scans))
    body = automatic_server.post([*scans, ("notes.txt", b"left side")]).json()
    assert_matches_row(body, expected.cases.iloc[0])
    for index, scan in enumerate(body["scans"]):
        assert_matches_row(scan, expected.images.iloc[index])
    assert body["unused_files"] == ["notes.txt"]
    same_names = automatic_server.post([("scan.png", scan.read_bytes()) for scan in scans]).json()
    assert_matches_row(same_names, expected.cases.iloc[0])


def test_box_is_the_prompt_and_the_masks_are_predicts_files(box_server, models, scans, tmp_path):
    expected = ko.predict(models.box, scans[1], box=BOX, out=tmp_path / "out")
    body = box_server.post(scans[1:], {scans[1].name: {"box": BOX}}).json()
    assert_matches_row(body, expected.cases.iloc[0])
    for kind, column in ("outline", "predicted_mask"), ("parts", "predicted_parts"):
        written = tmp_path / "out" / expected.images[column][0]
        assert base64.b64decode(body["scans"][0]["masks"][kind]["base64"]) == written.read_bytes()
    assert "Draw a box" in get_errors(box_server.post(scans[1:]))


def test_box_is_a_region_of_interest_for_other_models(automatic_server, models, scans, tmp_path):
    expected = predict_table(models.automatic, tmp_path, "image,roi", f"{scans[1]},10 12 100 90").cases.iloc[0]
    body = automatic_server.post(scans[1:], {scans[1].name: {"box": [10, 12, 100, 90]}}).json()
    assert_matches_row(body, expected)
    assert body["probabilities"] != automatic_server.post(scans[1:]).json()["probabilities"]


def test_mask_file_is_not_read_as_scan(box_server, models, scans):
    run = models.box.parent
    files = [
        (f"{directory}/{scans[1].name}", (run / directory / scans[1].name).read_bytes())
        for directory in ("images", "masks")
    ]
    body = box_server.post(files).json()
    assert len(body["scans"]) == 1
    assert_matches_row(body, ko.predict(models.box, run / "scans.csv").cases.iloc[1])


def test_layers_stack_to_the_reports_overlays(box_server, scans, pixels):
    scan = box_server.post(scans[1:], {scans[1].name: {"box": BOX}}, "diagnose?pictures=true").json()["scans"][0]
    for kind, overlay in ("outline", draw_outline), ("parts", draw_grades):
        layer = decode_image(scan["pictures"][kind][0])
        labels = np.asarray(decode_image(scan["masks"][kind]["base64"]))
        labels = grade_echogenicity(pixels, labels) if kind == "parts" else labels
        labels = np.asarray(Image.fromarray(labels).resize(layer.size, Image.Resampling.NEAREST))
        background = Image.new("RGBA", layer.size, (90, 120, 150))
        stacked = np.asarray(Image.alpha_composite(background, layer), int)[..., :3]
        assert labels.any()
        assert np.abs(stacked - overlay(np.asarray(background.convert("RGB")), labels)).max() <= 2


def test_dicom_series_and_clip_match_predict(box_server, models, pixels, write_dicom, tmp_path):
    series = [
        write_dicom(f"series/IM{n}", np.roll(pixels, z, 0), z, PixelSpacing=[1, 2]) for n, z in enumerate([8, 0, 4])
    ]
    clip = write_dicom("clip.dcm", np.stack([np.roll(pixels, shift, 1) for shift in range(9)]))
    shown = box_server.post([*series, clip], path="preview")
    assert "ID-0417" not in shown.text
    by_name = {scan["name"]: scan for scan in shown.json()["scans"]}
    assert {name: (scan["kind"], len(scan["pictures"]["scan"])) for name, scan in by_name.items()} == {
        "IM0": ("volume", 3),
        "clip.dcm": ("clip", 8),
    }
    assert decode_image(by_name["IM0"]["pictures"]["scan"][0]).size == (512, 256 * len(pixels) // pixels.shape[1])
    body = box_server.post([*series, clip], {"IM0": {"box": BOX}, "clip.dcm": {"leave_out": True}}).json()
    assert_matches_row(body, ko.predict(models.box, tmp_path / "series", box=BOX).cases.iloc[0])
    assert body["unused_files"] == []


@pytest.mark.parametrize("name", ["v.nii.gz", "v.nrrd", "v.mha", "v.mhd", "v.nhdr"])
def test_attached_and_detached_volumes_match_predict(box_server, models, pixels, tmp_path, name):
    sitk.WriteImage(sitk.GetImageFromArray(np.stack([pixels, pixels[::-1]])), tmp_path / name)
    body = box_server.post(sorted(tmp_path.iterdir()), {name: {"box": BOX}}).json()
    assert_matches_row(body, ko.predict(models.box, tmp_path / name, box=BOX).cases.iloc[0])
    assert body["unused_files"] == []


def test_two_headers_of_one_name_do_not_share_one_data_file(automatic_server, pixels, tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(pixels[None]), tmp_path / "v.mhd")
    assert "Two headers are named v.mhd" in get_errors(automatic_server.post(2 * sorted(tmp_path.iterdir())))


@pytest.mark.parametrize("heights", [(None, None), (0, 4)], ids=["images", "within one series"])
def test_diagnose_rejects_two_patients(automatic_server, pixels, write_dicom, heights):
    files = [write_dicom(f"{n}.dcm", pixels, z, PatientID=f"ID-{n}") for n, z in enumerate(heights)]
    message = get_errors(automatic_server.post(files))
    assert "2 patients: 0.dcm, 1.dcm" in message
    assert "ID-" not in message


def test_each_scan_needs_a_sequence_that_the_model_knows(start_server, models, scans, automatic_server):
    def restrict_to_t2(pipeline):
        steps = tuple(SequenceStep(sequence, step) for sequence in ("t1", "t2") for step in pipeline.steps)
        calibrations = {f"t2/{name}": scaling for name, scaling in pipeline.combiner.calibrations.items()}
        combiner = replace(pipeline.combiner, sequences=("t2",), calibrations=calibrations)
        return replace(
            pipeline, steps=steps, combiner=combiner, metadata=replace(pipeline.metadata, needs=("sequence",))
        )

    server, (first, second) = start_server(models.automatic, restrict_to_t2), (scan.name for scan in scans)
    assert get_errors(server.post(scans, {first: {"sequence": "dwi"}})).count("Choose its sequence") == 2
    body = server.post(scans, {first: {"sequence": "t1"}, second: {"sequence": " T2"}}).json()
    assert body["probabilities"] == automatic_server.post(scans[1:]).json()["probabilities"]
    unfused = server.post(scans[:1], {first: {"sequence": "t1"}}).json()
    assert (unfused["status"], unfused["decision"], unfused["probabilities"]) == ("declined", "inconclusive", None)
    assert "these sequences: t2" in unfused["reason"]


def test_only_the_peak_frame_and_scans_with_a_lesion_count(start_server, make_step, models, scans, pixels, write_dicom):
    def classify(sample, runtime):
        probabilities = np.array([0.9 if index == 6 else 0.1 for index in range(len(sample.frames))])
        sample.mask = np.full(sample.frames.shape[:3], len(sample.frames) > 1)
        sample.logits["net"] = np.log([1 - probabilities, probabilities]).T

    changes = {"steps": (make_step(classify),), "combiner": Combiner(("net",), peak_class=1)}
    server = start_server(models.automatic, lambda pipeline: replace(pipeline, **changes))
    body = server.post([write_dicom("clip.dcm", np.stack([pixels] * 8)), scans[0]]).json()
    assert body["probabilities"]["malignant"] == pytest.approx(0.9)
    assert [(scan["key_frame"], scan["counted"]) for scan in body["scans"]] == [(6, True), (0, False)]


def test_model_that_reads_table_columns_is_rejected_at_start(cli, models, tmp_path):
    pipeline = load_pipeline(models.automatic).pipeline
    save_pipeline(replace(pipeline, metadata=replace(pipeline.metadata, needs=("mask", "age"))), tmp_path, "keras")
    result = cli("serve", tmp_path, "--port", 0)
    assert (result.exit_code, "an upload lacks: age." in result.stderr) == (1, True)


def test_errors_name_damaged_files_without_server_paths(automatic_server, scans, temporary_directory):
    damaged = [("cut.png", scans[0].read_bytes()[:900]), ("empty.dcm", b"")]
    for response, status in (automatic_server.post(damaged), 422), (automatic_server.post([scans[0], *damaged]), 200):
        assert response.status_code == status
        assert "cut.png cannot be read" in response.text and "empty.dcm cannot be read" in response.text
        assert str(temporary_directory) not in response.text
    assert "None of the files" in get_errors(automatic_server.post([("cohort.csv", f"image\n{scans[0]}".encode())]))


@pytest.mark.parametrize("limit", ["MAX_SCANS", "MAX_CASE_FRAMES", "MAX_CASE_VOXELS"])
def test_preview_rejects_case_over_limit(automatic_server, scans, monkeypatch, limit):
    monkeypatch.setattr(case_files, limit, 1)
    assert "limit" in get_errors(automatic_server.post(scans, path="preview"))


@pytest.mark.parametrize("choice", [[], {"box": [1, 2, 3]}, {"box": [0, 0, 0, 5]}, {"box": "1234"}, {"boxes": None}])
def test_diagnose_rejects_malformed_choices(automatic_server, scans, choice):
    assert "must be JSON such as" in get_errors(automatic_server.post(scans[:1], {scans[0].name: choice}), 400)


def test_diagnose_rejects_tiny_box(automatic_server, box_server, scans):
    for server in automatic_server, box_server:
        assert "Draw a larger one" in get_errors(server.post(scans[:1], {scans[0].name: {"box": [40, 40, 2, 2]}}))


def test_diagnose_names_missing_and_unknown_clinical_values(serve_model, scans):
    server = serve_model(
        metadata={"clinical": tuple(ClinicalColumn(name=name, kind="numeric") for name in ("age", "ca125"))}
    )
    message = get_errors(server.post(scans[:1], clinical={"age": 54, "ca-125": 12}))
    assert "lacks ca125" in message and "no clinical value named ca-125" in message
    assert server.post(scans[:1], clinical={"Age": 54.5, "ca125": None}).json()["clinical"] == {
        "age": "54.5",
        "ca125": None,
    }
    assert "must be JSON" in get_errors(server.post(scans[:1], clinical={"age": [54]}), 400)


def test_diagnose_rejects_unknown_scan_name(automatic_server, scans):
    assert "No scan is named other.png" in get_errors(automatic_server.post(scans[:1], {"other.png": {"box": BOX}}))


@settings(max_examples=20)
@given(corner=st.tuples(*[st.integers(-2, 130)] * 2), size=st.tuples(*[st.integers(1, 40)] * 2))
def test_any_box_returns_200_or_422(automatic_server, box_server, scans, corner, size):
    for server in automatic_server, box_server:
        response = server.post(scans[:1], {scans[0].name: {"box": [*corner, *size]}}, "diagnose?pictures=true")
        assert response.status_code == 200 or re.search("reaches outside|pixels a side", get_errors(response))
