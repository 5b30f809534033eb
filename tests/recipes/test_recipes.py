"""Every built-in recipe, end to end on its own phantoms."""

import json

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import keras_ovary as ko
from keras_ovary.study.recipe import Recipe

SETTINGS = {
    "abus_ii3": {"folds": 2},
    "ovary_joint": {"folds": 2},
    "ovry_dx": {"expert": "expert"},
    "mri_bot_eoc": {"level": 3},
    "skin_attention": {"folds": 2, "baseline": True},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    return lambda name: ko.run(name, out=directory / name, settings=SETTINGS.get(name))


@pytest.mark.parametrize("name", ko.list_recipes())
def test_both_exports_predict_as_model_does_and_are_marked_synthetic(name, runs, tmp_path):
    run = runs(name)
    assert "synthetic" in run.report.read_text().lower()
    assert "SYNTHETIC" in (run.model / "model-card.md").read_text()
    table = run.folder / "phantoms/cohort.csv"
    options = ko.TableOptions(where=[f"patient={run.predictions['patient'][0]}"])
    expected = ko.predict(run.model, table, options=options).cases
    assert list(expected["model"]) == ["synthetic"]
    for form in ("tflite", "savedmodel"):
        export = ko.export(run.model, form, tmp_path / form)
        assert export.agreement.largest_change < 1e-3
        pd.testing.assert_frame_equal(ko.predict(export.folder, table, options=options).cases, expected, atol=1e-3)
    for file in (tmp_path / "tflite").rglob("*.tflite"):
        operators = {details["op_name"] for details in Interpreter(str(file))._get_ops_details()}
        assert "CONV_2D" in operators
        assert not [operator for operator in operators if operator.startswith("Flex")]


@pytest.mark.parametrize("name", ["ovry_dx", "adnexal_components", "mri_bot_eoc"])
def test_predict_repeats_what_run_scored(name, runs):
    run = runs(name)
    repeated = (
        ko.predict(run.model, run.folder / "phantoms/cohort.csv").cases.set_index("case").loc[run.predictions["case"]]
    )
    np.testing.assert_allclose(repeated["p_malignant"], run.predictions["p_malignant"], atol=0.01)


def test_ii3_follows_majority_and_reports_its_members(runs):
    assert set(runs("abus_ii3").metrics["members"]) == {"svm", "logistic", "inception"}
    assert json.loads((runs("abus_ii3").model / "pipeline.json").read_text())["pipeline"]["rule"]["majority"]


def test_ovry_dx_averages_images_and_hands_inconclusive_cases_to_expert(runs):
    run = runs("ovry_dx")
    cases, images = run.predictions.set_index("case"), pd.read_csv(run.folder / "images.csv", dtype={"case": str})
    np.testing.assert_allclose(images.groupby("case")["p_malignant"].mean()[cases.index], cases["p_malignant"])
    cohort = pd.read_csv(run.folder / "phantoms/cohort.csv", dtype=str).groupby("patient").first().loc[cases["patient"]]
    selected = np.where(cases["p_malignant"] > 0.5, "malignant", "benign")
    has_malignant_scan = images.groupby("case")["p_malignant"].max()[cases.index] > 0.6
    is_inconclusive = cases["p_malignant"].between(0.4, 0.6) | (has_malignant_scan & (selected == "benign"))
    assert list(cases["decision"]) == list(np.where(is_inconclusive, cohort["expert"], selected))
    assert set(cohort["reference"]) == {"histology"}
    assert list(run.metrics["rules"]) == ["Dx1", "Dx2", "Dx2 + expert"]


def test_adnexal_outlines_stand_beside_ellipse_and_their_parts_fill_them(runs):
    run = runs("adnexal_components")
    assert len(run.metrics["outlines"]) == 4
    assert run.metrics["outlines"]["U-Net"]["dice"]["median"]["value"] > 0.85
    assert "whole_lesion" in run.metrics["members"]
    image = pd.read_csv(run.folder / "images.csv").iloc[0]
    mask, parts = (np.array(Image.open(run.folder / image[name])) for name in ("predicted_mask", "predicted_parts"))
    assert np.array_equal(mask > 0, parts > 0)
    assert set(parts.flat) == {0, 1, 2}


def test_box_model_needs_box_and_stays_near_it(runs, cli, tmp_path):
    run = runs("adnexal_components")
    scan = next(run.folder.glob("phantoms/images/*"))
    assert "no box" in cli("predict", run.model, scan).stderr
    assert cli("predict", run.model, scan, "--box", 50, 60, 50, 40, "--out", tmp_path / "out").exit_code == 0
    rows, columns = np.nonzero(np.array(Image.open(next(tmp_path.glob("out/masks/*")))))
    assert 55 <= rows.min() <= rows.max() <= 105
    assert 45 <= columns.min() <= columns.max() <= 105


def test_mri_masks_lie_over_their_volumes_and_every_fusion_is_reported(runs):
    run = runs("mri_bot_eoc")
    image = pd.read_csv(run.folder / "images.csv").iloc[0]
    scan, mask = (
        sitk.ReadImage(run.folder / "phantoms" / image["image"]),
        sitk.ReadImage(run.folder / image["predicted_mask"]),
    )
    for geometry in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(mask, geometry)() == pytest.approx(getattr(scan, geometry)(), abs=1e-4)
    assert set(run.metrics["members"]) == {"t1c + t2", "t1c", "t2"}
    assert {"U-Net++", "U-Net++ at level 4", "second reading"} <= set(run.metrics["outlines"])


def test_attention_study_saves_its_policy_and_explains_scan(runs, tmp_path):
    run = runs("skin_attention")
    assert len(json.loads((run.model / "augmentation-policy.json").read_text())["attention"]) == 5
    assert "Augmentation policy" in run.report.read_text()
    assert "resnet18" in run.metrics["members"]
    assert [path.name for path in run.model.glob("networks/*.h5")] == ["attention.weights.h5"]
    assert (run.folder / "review/heat-maps.html").exists()
    ko.predict(run.model, next(run.folder.glob("phantoms/images/*")), out=tmp_path / "out", explain=True)
    assert {path.parent.name for path in tmp_path.glob("out/*/*.png")} == {"heat", "attention"}


def test_ovry_dx_paper_profile_is_published_protocol():
    members = Recipe.load("ovry_dx").study(ko.Profile("paper")).members.values()
    assert [(m.backbone, m.size, m.hidden, m.dropout, m.schedule.stages[0].rate) for m in members] == [
        ("vgg16", 224, 1024, 0.2, 0.002),
        ("resnet50", 224, 1024, 0.5, 0.02),
        ("mobilenet", 224, 512, 0.5, 0.02),
    ]
    assert {(m.weights, m.views, m.schedule.stages[1].by, m.schedule.batch_norm) for m in members} == {
        ("keras", None, "layer", "moving")
    }


def test_joint_recipe_outlines_parts_abstains_and_declines(runs, tmp_path):
    run = runs("ovary_joint")
    assert run.metrics["auc"]["value"] > 0.7
    assert list(run.metrics["rules"]) == ["the most probable class", "with abstention"]
    assert run.images["predicted_parts"].str.startswith("parts/").any()
    Image.fromarray(np.full((200, 300), 90, np.uint8)).save(tmp_path / "blank.png")
    scans = [tmp_path / "blank.png", next(run.folder.glob("phantoms/images/*"))]
    actual = ko.predict(run.model, scans, out=tmp_path / "out", explain=True)
    assert list(actual.cases["status"]) == ["declined", "ok"]
    assert len(list(tmp_path.glob("out/heat/*.png"))) == 1
