import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import keras_ovary as ko
from keras_ovary.cli import main
from keras_ovary.errors import Refusal
from keras_ovary.files import compute_checksum, format_json, read_json, write_json
from keras_ovary.reporting.figures.canvas import Plot
from keras_ovary.reporting.manuscript import writer
from keras_ovary.reporting.scans.blinded import write_reading_sheets
from keras_ovary.reporting.scans.gallery import ScanPreview
from keras_ovary.runs.stored.examples import load_examples
from keras_ovary.runs.stored.metrics import load_metrics

RELEASED = Path(__file__).parents[1] / "pipeline/released"


@pytest.fixture(autouse=True)
def skip_drawing(monkeypatch):
    """Figures are slow to draw, and tests/report covers them."""
    monkeypatch.setattr(Plot, "svg", "<svg/>")
    monkeypatch.setattr(writer, "write_figure", lambda *_: cv2.imencode(".png", np.zeros((2, 9), np.uint8))[1])


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RELEASED / "format-2-joint", tmp_path / "run")


def write_validation(run, name, /, **changes):
    metrics = read_json(run / "metrics.json") | {"design": "external validation"}
    write_json(run.parent / name / "metrics.json", metrics | changes)
    return run.parent / name


def list_checksums(directory):
    return {path: compute_checksum(path) for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", sorted(path.name for path in RELEASED.iterdir()))
def test_released_run_gives_the_stored_figures(name, tmp_path):
    result = ko.report(RELEASED / name, out=tmp_path / "out")
    auc = f"{read_json(RELEASED / name / 'metrics.json')['auc']['value']:.3f}"
    assert f"The AUC was {auc}" in result.html.read_text() and auc in result.model_card.read_text()
    assert "leave them out" not in result.html.read_text() + format_json(result.metrics)


def test_report_imports_no_keras(run):
    script = (
        "import sys, keras_ovary.reporting.manuscript.writer, keras_ovary.runs.stored.examples;"
        "keras_ovary.reporting.figures.canvas.Plot.svg = ''; keras_ovary.report(sys.argv[1]);"
        "assert not {'keras', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, run], check=True)


def test_no_file_is_replaced(run):
    (run / "report.html").write_text("edited")
    assert ko.report(run).html == run / "report/report.html"
    before = list_checksums(run)
    assert ko.report(ko.Run(run)).html == run / "report-2/report.html"
    for options in {"out": run}, {"manuscript": run / "report"}, {"manuscript": run / "new", "out": run / "report"}:
        with pytest.raises(Refusal):
            ko.report(run, **options)
    assert list_checksums(run).items() >= before.items() and not (run / "new").exists()


def test_validations_stand_beside_development(run, tmp_path):
    auc = read_json(run / "metrics.json")["auc"] | {"value": 0.612}
    arguments = ["report", run, "--manuscript", tmp_path / "paper"]
    arguments += ["--external", write_validation(run, "Zelda"), "--external", write_validation(run, "b", auc=auc)]
    assert CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    table = pd.read_csv(tmp_path / "paper/report/tables/cohorts.csv", index_col=0)
    assert table["External validation 2"]["AUC"] == 0.612 != table["Development"]["AUC"]
    for name in "report/model-card.md", "report/report.html", "manuscript.tex":
        text = (tmp_path / "paper" / name).read_text()
        assert "External validation 2" in text and "0.612" in text
        assert "Zelda" not in text and "not itself been tested" not in text


@pytest.mark.parametrize(
    "changes, expected",
    [
        ({"title": "Another"}, "another model: its title"),
        ({"steps": ["A forest was fitted."]}, "another model: its Methods"),
        ({"design": "5-fold cross-validation, by patient"}, "not an external validation"),
        ({"positive": "benign"}, "positive class 'benign'"),
    ],
)
def test_validation_of_another_model_is_rejected(run, changes, expected):
    with pytest.raises(Refusal, match=expected):
        ko.report(run, external=write_validation(run, "outside", **changes))
    assert not (run / "report").exists()


def test_repeated_validation_and_other_fingerprint_are_rejected(run):
    with pytest.raises(Refusal, match="repeats"):
        ko.report(run, external=[write_validation(run, "a"), write_validation(run, "b")])
    metrics = read_json(run / "metrics.json")
    write_json(run / "metrics.json", metrics | {"run": metrics["run"] | {"model_fingerprint": "a"}})
    with pytest.raises(Refusal, match="fingerprint"):
        ko.report(run, external=write_validation(run, "c", run=metrics["run"] | {"model_fingerprint": "b"}))


@pytest.mark.parametrize("content, expected", [("{", "not valid JSON"), ("[]", "does not hold the metrics")])
def test_damaged_metrics_are_rejected(run, content, expected):
    (run / "metrics.json").write_text(content)
    with pytest.raises(Refusal, match=expected):
        ko.report(run)


def test_unfinished_run_is_rejected(run):
    write_json(run / "run.json", read_json(run / "run.json") | {"status": "training"})
    with pytest.raises(Refusal, match="unfinished"):
        ko.report(run)


def test_legacy_metrics_lose_private_text_and_count_every_case(run):
    metrics = read_json(run / "metrics.json")
    scores = {name: metrics[name] for name in ("auc", "sensitivity", "specificity", "accuracy", "ppv", "npv")}
    levels = {
        "histology": {"cases": 20, "inconclusive": 4, **scores},
        "Zelda": {"cases": 2, "inconclusive": 0, **scores},
    }
    metrics["subgroups"] = {"reference": {"unit": "case", "levels": levels}}

    def describe_numbers(*quartiles):
        groups = {name: {"quartiles": quartiles, "missing": 0} for name in metrics["classes"]}
        return {"kind": "numeric", "groups": groups, "p": 0.5}

    counts = {"cyst": {"benign": 9, "malignant": 9}, "Yolanda": {"benign": 1, "malignant": 0}}
    metrics["characteristics"]["by_label"]["columns"] = {
        "age": describe_numbers(41, 52.5, 60),
        "mrn": describe_numbers(771, 772, 773),
        "visit": describe_numbers(8812345.5, 8812399, 8812411.25),
        "note": {"kind": "categorical", "counts": counts | {"/scans/a.png": {"benign": 1, "malignant": 2}}, "p": 0.5},
    }
    metrics["run"]["settings"] = {"folds": 5, "skip": "phantom002", "weights": "/home/Xena/w.h5"}
    metrics["flow"]["left_out"] = {"sister of Zelda": 1, "poor quality": 2}
    metrics["tables"]["Centres held out"] = {"columns": ["fold", "centre"], "rows": [["1", "Zelda"]]}
    write_json(run / "metrics.json", metrics)

    upgraded = load_metrics(run)
    text = format_json(upgraded)
    assert [word for word in ("Zelda", "Yolanda", "Xena", "phantom002", "8812399", "/scans") if word in text] == []
    columns, levels = upgraded["characteristics"]["by_label"]["columns"], upgraded["subgroups"]["reference"]["levels"]
    assert columns["age"]["groups"]["benign"]["quartiles"] == [41, 52.5, 60] and columns["mrn"]["kind"] == "withheld"
    assert columns["note"]["counts"] == {"cyst": counts["cyst"], "other": {"benign": 2, "malignant": 2}}
    assert {name: row["cases"] for name, row in levels.items()} == {"histology": 20, "other": 2}
    assert levels["histology"]["worst_case"]["accuracy"]["value"] == metrics["accuracy"]["n"] / 20
    assert levels["histology"]["worst_case"]["sensitivity"]["value"] is None
    assert upgraded["flow"]["left_out"] == {"withheld": 1, "poor quality": 2}
    assert (upgraded["all_cases"]["sensitivity"]["n"], upgraded["all_cases"]["sensitivity"]["total"]) == (8, 11)


def draw_scan_with_text(grey):
    pixels = np.full((200, 260, 3), grey, np.uint8)
    return cv2.putText(pixels, "SMITH 4711", (40, 60), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA)


def test_examples_are_the_median_case_of_each_outcome_without_text(tmp_path):
    classes, risks = ["benign", "malignant"], [0.1, 0.3, 0.2, 0.7, 0.9]
    cases = pd.DataFrame({"case": list("abcde"), "label": ["benign"] * 4 + ["malignant"], "p_malignant": risks})
    cases = cases.assign(decision=[classes[risk > 0.5] for risk in risks], status="ok")
    cases.to_csv(tmp_path / "predictions.csv", index=False)
    previews = [
        ScanPreview(case, case, label, decision, "ok", {}, {}, draw_scan_with_text(round(100 * risk)))
        for case, label, risk, decision, _ in cases.itertuples(index=False)
    ]
    write_reading_sheets(previews, tmp_path, classes=classes, positive="malignant", seed=0, synthetic=False)
    examples = load_examples(tmp_path, {"classes": classes, "positive": "malignant"})
    outcomes = [(example.label, example.decision, example.probability) for example in examples]
    assert outcomes == [("benign", "benign", 0.2), ("malignant", "malignant", 0.9), ("benign", "malignant", 0.7)]
    assert [example.pixels.mean() for example in examples] == pytest.approx([20, 90, 70], abs=2)
    assert max(example.pixels.max() for example in examples) < 140
