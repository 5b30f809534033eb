"""The run directories are copies of a released run, with other predictions written into them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, ttest_rel
from sklearn.metrics import roc_auc_score

import keras_ovary as ko

RELEASED = Path(__file__).parents[1] / "pipeline/released/format-1-graph-cut"
TRUTH = np.arange(40) % 2 == 1


def sample_risks(seed, skill=1.0):
    return 1 / (1 + np.exp(-np.random.default_rng(seed).normal(skill * (2 * TRUTH - 1))))


@pytest.fixture
def write_run(tmp_path):
    def write(name, risk, truth=TRUTH, rows=slice(None), band=0.0, index=None, **columns):
        directory, labels = shutil.copytree(RELEASED, tmp_path / name), np.array(["benign", "malignant"])
        cases = [f"{number:03}" for number in range(len(truth))]
        decision = np.where(abs(risk - 0.5) >= band, labels[(risk > 0.5) * 1], "inconclusive")
        defaults = {"case": cases, "patient": cases, "pixels": cases, "label": labels[truth * 1]}
        defaults["image"] = [f"{case}.png" for case in cases]
        table = pd.DataFrame(defaults | {"p_benign": 1 - risk, "p_malignant": risk, "decision": decision} | columns)[
            rows
        ]
        table.to_csv(directory / "predictions.csv", index=False)
        table.to_csv(directory / "images.csv", index=False)
        table[["image", "case", "pixels"]].to_csv(directory / "splits.csv", index=False)
        metadata = json.loads((directory / "run.json").read_text()) | {"fingerprint": name} | (index or {})
        (directory / "run.json").write_text(json.dumps(metadata))
        return directory

    return write


def test_three_runs_give_procs_delong_tests_with_holms_correction(write_run, shared, cli):
    table = pd.read_csv(shared / "reference/delong/asah.csv")
    expected = json.loads((shared / "reference/delong/expected.json").read_text())["paired"]
    truth, markers = (table["outcome"] == "Poor").to_numpy(), ("ndka", "wfns", "s100b")
    runs = [write_run(name, table[name].rank().to_numpy() / 200, truth) for name in markers]
    comparison = json.loads(cli("compare", *runs, "--json").stdout)
    assert list(comparison["runs"]) == ["wfns", "s100b", "ndka"]
    close, wide, weak = (expected[pair]["p"] for pair in ("wfns-s100b", "wfns-ndka", "ndka-s100b"))
    assert [pair["auc"]["p"] for pair in comparison["pairs"]] == pytest.approx([close, wide, weak])
    assert [pair["auc"]["p_holm"] for pair in comparison["pairs"]] == pytest.approx([2 * close, 3 * wide, weak])
    text = " ".join(cli("compare", *runs).stdout.split())
    for sentence in ("is ahead of ndka", "do not show that it is better than s100b", "winner's score is optimistic"):
        assert sentence in text


def test_decisions_and_dice_are_tested_in_pairs_whatever_the_rows_order(write_run):
    good, poor, dice = sample_risks(0, 1.5), sample_risks(1, 0.3), np.random.default_rng(2).random((2, 40))
    runs = write_run("good", good, dice=dice[0]), write_run("poor", poor, rows=slice(None, None, -1), dice=dice[1])
    (pair,) = ko.compare(runs)["pairs"]
    differences = ((good > 0.5) == TRUTH) * 1 - ((poor > 0.5) == TRUTH)
    assert pair["accuracy"]["p"] == pytest.approx(binomtest((differences > 0).sum(), (differences != 0).sum()).pvalue)
    assert pair["dice"]["p"] == pytest.approx(ttest_rel(*dice).pvalue)


def test_a_patient_that_only_one_run_names_is_still_one_cluster(write_run):
    comparison = ko.compare(
        [write_run("a", sample_risks(0)), write_run("b", sample_risks(1), patient=np.arange(40) // 4)]
    )
    assert (comparison["cases"], comparison["patients"]) == (40, 10)


def test_abstaining_on_errors_improves_no_score(write_run):
    risk = sample_risks(0, 0.5)
    wrong = (risk > 0.5) != TRUTH
    comparison = ko.compare([write_run("plain", risk), write_run("shy", np.where(wrong, np.nan, risk))])
    complete, abstaining = comparison["runs"]["plain"], comparison["runs"]["shy"]
    assert (complete["auc"]["value"], complete["auc"]["n"]) == (abstaining["auc"]["value"], (~wrong).sum())
    assert (
        abstaining["auc_worst_case"]["value"]
        < complete["auc_worst_case"]["value"]
        == pytest.approx(roc_auc_score(TRUTH, risk))
    )
    assert (abstaining["unscored"], comparison["pairs"][0]["accuracy_worst_case"]["value"]) == (wrong.sum(), 0)


def test_runs_are_scored_on_the_cases_they_share_and_for_one_positive_class(write_run, cli):
    other = {"positive": "benign", "data_fingerprint": "other"}
    runs = (
        write_run("all", sample_risks(0)),
        write_run("some", sample_risks(1), rows=slice(10, 30), band=0.1, index=other),
    )
    comparison = ko.compare(runs)
    for name, seed in ("all", 0), ("some", 1):
        assert comparison["runs"][name]["auc"]["value"] == pytest.approx(
            roc_auc_score(TRUTH[10:30], sample_risks(seed)[10:30])
        )
    assert comparison["runs"]["some"]["sensitivity"]["n"] == (sample_risks(1)[11:30:2] >= 0.6).sum()
    text = " ".join(cli("compare", *runs).stdout.split())
    for sentence in ("20 cases that every run held out", "positive class is malignant", "data of some differ"):
        assert sentence in text


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"truth": ~TRUTH}, "different labels"),
        ({"pixels": np.arange(100, 140)}, "different scans behind the same case names"),
        ({"case": np.arange(100, 140)}, "No case was held out by every"),
        ({"index": {"status": "training"}}, "unfinished"),
        ({"index": {"classes": ["benign", "malignant", "normal"]}, "p_normal": 0.0}, "same --label"),
        ({"index": {"fingerprint": "a"}}, "are the same run"),
        ({"label": "cyst"}, "was edited"),
        ({"patient": ["ab1", "AB1"] * 20}, "'ab1' and 'AB1'"),
        ({"case": [*(f"{number:03}" for number in range(39)), "39"]}, "'039' and '39'"),
    ],
)
def test_compare_rejects_unpairable_runs(second, cause, write_run, cli):
    result = cli("compare", write_run("a", sample_risks(0)), write_run("b", sample_risks(0), **second))
    assert (result.exit_code, result.stdout, cause in result.stderr) == (1, "", True)


def test_headline_counts_every_case_of_each_class(write_run, cli):
    cautious = np.where(TRUTH, 0.55, 0.1)
    cautious[[0, 1, 3]] = 0.9
    text = " ".join(cli("compare", write_run("a", cautious, band=0.1), write_run("b", sample_risks(1))).stdout.split())
    assert "Truth Called malignant Inconclusive Called benign" in text
    assert "a malignant 2/20 (10.0 %) 18/20 (90.0 %) 0/20 (0.0 %) a benign 1/20 (5.0 %) 0/20 (0.0 %) 19/20" in text
    assert "100.0 %" not in text


def test_compare_rejects_a_single_run():
    with pytest.raises(ko.Refusal, match="at least two"):
        ko.compare(str(RELEASED))


def test_cases_of_one_class_are_not_ranked(write_run, cli):
    result = cli("compare", write_run("a", sample_risks(0)), write_run("b", sample_risks(1), rows=slice(0, None, 2)))
    assert "not ranked" in result.stdout


def test_expert_mask_is_reported_without_importing_keras(write_run):
    mask_run = write_run("helped", sample_risks(0, 2))
    index = json.loads((mask_run / "model/pipeline.json").read_text())
    index["pipeline"]["about"]["needs"] = ["mask"]
    (mask_run / "model/pipeline.json").write_text(json.dumps(index))
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "keras_ovary",
        "compare",
        write_run("own", sample_risks(1)),
        mask_run,
    ]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "helped was given the lesion's mask" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"numpy", "keras", "tensorflow", "sklearn"} == {"numpy"}
