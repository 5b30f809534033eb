import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_ovary as ko
from keras_ovary import files
from keras_ovary.reporting.text.terminal import format_metrics

B, M, U = "benign", "malignant", "inconclusive"


@pytest.fixture(scope="module")
def ovry():
    """150 cases with the counts of Christiansen et al. 2021, Table 2, for Dx1, Dx2 and the expert."""
    groups = [
        (66, M, 0.9, M), (1, M, 0.1, M), (1, M, 0.1, B), (5, M, 0.55, M), (1, M, 0.55, B), (1, M, 0.45, M),
        (58, B, 0.1, B), (1, B, 0.1, M), (4, B, 0.9, M), (6, B, 0.45, B), (2, B, 0.55, B), (4, B, 0.55, M),
    ]  # fmt: skip
    return pd.DataFrame([row for count, *row in groups for _ in range(count)], columns=["Histology", "Risk", "SA"])


@pytest.fixture
def write_table(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return tmp_path / "table.csv"

    return write


def format_counts(row):
    return [f"{row[rate]['n']}/{row[rate]['total']}" for rate in ("sensitivity", "specificity", "accuracy")]


def test_performance_rows_match_published_table(ovry):
    assert format_counts(ko.evaluate(ovry, "Histology", "Risk")) == ["72/75", "65/75", "137/150"]
    dx2 = ko.evaluate(ovry, "Histology", "Risk", compare="SA", inconclusive=(0.4, 0.6))
    assert {row["handling"]: format_counts(row) for row in dx2["performance"] if row["name"] == "Model"} == {
        "conclusive cases only": ["66/68", "59/63", "125/131"],
        "inconclusive counted as malignant": ["73/75", "59/75", "132/150"],
        "inconclusive settled by sa": ["72/75", "67/75", "139/150"],
        "worst case: inconclusive counted as wrong": ["66/75", "59/75", "125/150"],
    }
    assert [test["cases"] for test in dx2["paired_tests"]] == [131, 150, 150]
    fraction = dx2["inconclusive"]
    assert (fraction["value"], fraction["low"], fraction["high"]) == pytest.approx((0.127, 0.073, 0.18), abs=0.008)


def test_curves_match_manual_calculation(ovry):
    metrics = ko.evaluate(ovry, "Histology", "Risk", compare="SA")
    benefit = metrics["decision_curve"]
    index = benefit["threshold"].index(0.2)
    assert (benefit["model"][index], benefit["all"][index]) == pytest.approx(((73 - 16 / 4) / 150, 0.5 - 0.5 / 4))
    assert metrics["abstention_curve"]["inconclusive"] == pytest.approx([0, 19 / 150])
    assert metrics["abstention_curve"]["accuracy"] == pytest.approx([137 / 150, 125 / 131])


def test_the_command_reproduces_procs_paired_test(cli, shared):
    options = "--truth", "outcome", "--positive", "Poor", "--score", "wfns", "--compare", "s100b", "--json"
    metrics = json.loads(cli("evaluate", shared / "reference/delong/asah.csv", *options).stdout)
    assert metrics["comparators"]["s100b"]["against_model"]["auc"]["p"] == pytest.approx(0.0271757822291882)
    assert metrics["sensitivity"]["value"] is None and "cut-off" in metrics["sensitivity"]["why"]


def test_birads_report_is_written_and_never_overwritten(cli, shared, tmp_path):
    command = (
        "evaluate",
        shared / "data/breast-us/manifest.csv",
        "--score",
        "birads",
        "--threshold",
        "4b",
        "--out",
        tmp_path,
    )
    assert "AUC          0.930" in cli(*command).stdout
    page = (tmp_path / "report.html").read_text()
    assert "97/98" in page and "manifest" not in page and "case001" not in page
    assert "never overwritten" in cli(*command).stderr


def test_a_runs_predictions_keep_their_decisions_and_failed_cases(write_table):
    path = write_table(
        "case,patient,label,p_benign,p_malignant,decision,status\n"
        f"1,a,{B},0.9,0.1,{B},ok\n2,a,{B},0.7,0.3,{M},ok\n3,b,{M},0.45,0.55,{U},ok\n"
        f"4,c,{M},0.2,0.8,{M},ok\n5,d,{M},,,{U},no_lesion\n"
    )
    metrics = ko.evaluate(path)
    assert (metrics["patients"], metrics["confusion"]) == (4, [[1, 1, 0], [0, 1, 2]])
    assert ko.evaluate(path, score="p_malignant") == metrics
    assert ko.evaluate(path, threshold=0.5)["confusion"] == [[2, 0, 0], [0, 2, 1]]
    assert (metrics["auc"]["value"], metrics["auc_worst_case"]["value"]) == pytest.approx((1, 2 / 3))
    benign_positive = ko.evaluate(path, score="p_benign")
    assert (benign_positive["positive"], benign_positive["auc"]["value"]) == (B, 1)


def test_many_classes_can_be_scored_or_merged(write_table):
    path = write_table(
        "label,p_benign,p_borderline,p_malignant\n"
        f"{B},0.8,0.1,0.1\n{B},0.4,0.3,0.3\nborderline,0.3,0.2,0.5\n{M},0.1,0.2,0.7\n"
    )
    assert ko.evaluate(path)["per_class"]["classes"]["borderline"]["sensitivity"]["value"] == 0
    merged = ko.evaluate(path, options=ko.TableOptions(labels={"borderline": M}))
    assert merged["confusion"] == [[1, 1, 0], [0, 2, 0]]


def test_a_comparator_is_tested_only_where_it_has_a_value(ovry):
    metrics = ko.evaluate(ovry.assign(SA=ovry["SA"].mask(ovry.index < 10)), "Histology", "Risk", compare="SA")
    assert metrics["comparators"]["sa"]["missing"] == 10
    assert "140 of 150 cases" in format_metrics(metrics)


def test_a_spreadsheets_export_reads_like_the_clean_table(ovry, write_table):
    export = "\ufeffResults 2024;;\r\n" + ovry.to_csv(index=False, sep=";", decimal=",").replace(B, "Benign ", 3)
    assert ko.evaluate(write_table(export), "histology", "risk") == ko.evaluate(ovry, "Histology", "Risk")


def test_one_diagnosis_gives_no_auc(write_table):
    metrics = ko.evaluate(write_table(f"label,risk\n{B},0.2\n{B},0.7\n"), score="risk")
    assert (metrics["auc"]["value"], metrics["specificity"]["value"]) == (None, 0.5)


@pytest.mark.parametrize(
    ("table", "options", "causes"),
    [
        ("label,s\n1,0.2\n2,0.7", "--score s", ["--positive"]),
        ("label,s\nyes,0.2\n,0.7", "--score s", ["line 3", "--where 'label!='"]),
        ("label,s\nyes,0.2\nno,0.7", "--score risk --compare sa", ["'risk'", "'sa'"]),
        ("label,s\nyes,0.2\nno,0.7", "", ["--score"]),
        (
            "label,s,sa\nyes,high,1\nno,0.7,maybe",
            "--score s --compare sa --prevalence 10",
            ["'high'", "'maybe'", "10 %"],
        ),
        ("label,s\na,0.2\nb,0.7\nc,0.1", "--score s", ["--label"]),
        ("label,p_yes,p_no\nyes,0.9,0.9\nno,0.1,0.9", "", ["line 2", "add up to 1"]),
        ("label,s\nyes,0.9\nno,0.1", "--score s --positive no", ["'s -> yes'"]),
        ("label,s,patient\nyes,0.9,ab030\nno,0.1,AB030", "--score s", ["'ab030' and 'AB030'"]),
        ("dx,s\nyes,0.9\nno,0.1", "--truth dx --score s --label yess=yes", ["'yess'"]),
        ("label,s\nbenign,0.1\nmalignant,0.9\nmalignant.,0.8", "--score s", ["may be one class"]),
        ("label,s,case\nyes,0.9,007\nno,0.1,7", "--score s", ["'007' and '7'"]),
        ("label,s,patient\nyes,0.9,a\nno,0.1,", "--score s", ["line 3: the patient is missing"]),
        ("label,s,mrn\nyes,0.9,1\nno,0.1,2", "--score s --column patient=MRN --describe MRN", ["identify patients"]),
        ("label,s,mrn\nyes,0.9,1\nno,0.1,2", "--score s --column patients=MRN --keep s", ["patients=MRN", "--keep"]),
        ("label,s\nyes,9\nno,3", "--score s --prevalence 0.1", ["--prevalence needs predicted labels"]),
        ("label,s,site\nyes,9,\nno,3,", "--score s --by site", ["'site' is empty"]),
        ("label,s,patient\nyes,0.9,a\nno,0.1,b", "--score s --by patient", ["identify patients"]),
    ],
)
def test_errors_name_every_cause(cli, write_table, table, options, causes):
    result = cli("evaluate", write_table(table), *options.split())
    assert result.exit_code == 1
    assert [cause for cause in causes if cause not in result.stderr] == []


@pytest.fixture
def run_table():
    risks = np.array([0.1, 0.2, 0.7, 0.8, 0.9])
    columns = {"case": list("abcde"), "label": [B, B, B, M, M], "p_benign": 1 - risks, "p_malignant": risks}
    return pd.DataFrame(columns | {"decision": [B, B, M, M, M], "status": "ok", "birads": ["2", "3", "4a", "4c", "5"]})


@pytest.mark.parametrize("record", ["positive_class", "run.json", "metrics.json"])
def test_positive_class_defaults_to_that_of_the_run(run_table, tmp_path, record):
    if record == "positive_class":
        run_table[record] = B
    else:
        files.write_json(tmp_path / record, {"positive": B})
    run_table.to_csv(path := tmp_path / "predictions.csv", index=False)
    assert format_counts(ko.evaluate(path))[:2] == ["2/3", "2/2"]
    assert format_counts(ko.evaluate(path, options=ko.TableOptions(positive=M)))[:2] == ["2/2", "2/3"]


@pytest.mark.parametrize(("score", "positive"), [((), B), ("p_benign", None), ("p_malignant", B), ("p_benign", M)])
def test_positive_class_inverts_neither_score_nor_birads(run_table, score, positive):
    metrics = ko.evaluate(run_table, score=score, compare="birads>=4b", options=ko.TableOptions(positive=positive))
    birads = metrics["comparators"]["birads>=4b"]
    assert metrics["positive"] == (positive or B)
    assert (metrics["auc"]["value"], birads["auc"]["value"], birads["accuracy"]["value"]) == (1, 1, 1)


def test_threshold_and_band_apply_to_the_named_score(run_table):
    options = ko.TableOptions(positive=B)
    metrics = ko.evaluate(run_table, score="p_malignant", inconclusive=(0.15, 0.75), options=options)
    assert metrics["confusion"] == [[1, 0, 2], [0, 2, 0]]


def test_mapped_heading_identifies_the_scale(run_table):
    table = run_table.assign(birads=[1, 2, 0, 4, 5])
    metrics = ko.evaluate(table, compare="reader", options=ko.TableOptions(columns={"reader": "BIRADS"}))
    assert (metrics["comparators"]["reader"]["missing"], metrics["comparators"]["reader"]["auc"]["value"]) == (1, 1)


@pytest.mark.parametrize("decisions", [["no", "no", "no", "yes", "yes"], [B, B, B, M, M]])
def test_users_decision_column_is_ignored_unless_mapped(run_table, decisions):
    table = run_table.assign(decision=decisions, status="alive")
    assert ko.evaluate(table)["accuracy"]["n"] == ko.evaluate(table, score="p_malignant")["accuracy"]["n"] == 4
    assert ko.evaluate(table, options=ko.TableOptions(columns={"decision": "decision"}))["accuracy"]["n"] == 5


def test_rounded_risks_give_the_calibration_slope_of_exact_risks():
    generator = np.random.default_rng(0)
    risks = 1 / (1 + np.exp(-generator.normal(0, 3.5, 600)))
    table = pd.DataFrame({"label": generator.random(600) < risks, "exact": risks, "rounded": risks.round(2)})
    exact, rounded = (ko.evaluate(table, score=name)["calibration"] for name in ("exact", "rounded"))
    assert rounded["slope"]["value"] == pytest.approx(exact["slope"]["value"], abs=0.05)
    assert "by 0.005" in rounded["note"] and "note" not in exact


def test_shared_files_hold_no_ids_or_rare_text(ovry, tmp_path):
    numbers = 7_351_901 + 37 * ovry.index
    notes = ["Zofia Quill's sister", *["screening"] * 149]
    table = ovry.assign(MRN=numbers, hospital=numbers, note=notes, subtype=notes, reference=notes)
    options = ko.TableOptions(columns={"patient": "MRN"})
    ko.evaluate(table, "Histology", "Risk", by="note", describe=["note", "hospital"], out=tmp_path, options=options)
    text = " ".join(
        path.read_text().lower() for path in tmp_path.rglob("*") if path.suffix in (".json", ".csv", ".html")
    )
    assert "screening" in text and "quill" not in text and not re.search(r"(?<![\d.])735\d{4}", text)


def test_cohort_columns_have_the_same_meaning_as_in_a_run(run_table):
    table = run_table.assign(**{"Patient ID": list("aabbc"), "Excluded": ["", "none", "Zofia withdrew", "-", "no"]})
    metrics = ko.evaluate(table)
    assert (metrics["cases"], metrics["patients"], metrics["flow"]["left_out"]) == (4, 3, {"excluded": 1})


def test_concurrent_writer_is_rejected_before_the_table_is_read(tmp_path):
    with files.create_output_directory(tmp_path / "out"), pytest.raises(ko.Refusal, match="Another process"):
        ko.evaluate(tmp_path / "absent.csv", out=tmp_path / "out")


@settings(max_examples=25)
@given(st.lists(st.tuples(
    st.sampled_from([B, M]), st.sampled_from([0, 0.3, 0.5, 0.8, 1, np.nan]), st.sampled_from("abcd"),
    st.sampled_from([B, M, U, ""]),
), max_size=12))  # fmt: skip
def test_every_row_is_scored_regardless_of_order(rows):
    table = pd.DataFrame([(B, 0.3, "a", B), *rows], columns=["label", "risk", "patient", "expert"])
    forward, backward = (
        ko.evaluate(ordered, score="risk", compare="expert", prevalence=0.2) for ordered in (table, table[::-1])
    )
    assert np.sum(forward["confusion"]) == len(table)
    assert format_metrics(forward) == format_metrics(backward) and "nan" not in format_metrics(forward).split()


def test_the_command_loads_neither_keras_nor_matplotlib(ovry, write_table):
    script = "import sys, keras_ovary as ko; ko.evaluate(sys.argv[1], 'histology', 'risk'); print(*sys.modules)"
    command = [sys.executable, "-c", script, write_table(ovry.to_csv())]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {"keras", "tensorflow", "matplotlib", "sklearn", "scipy.stats", "scipy.optimize"}.isdisjoint(loaded)


def test_described_marker_with_detection_limits_has_quartiles():
    markers = ["<5", *map(str, range(10, 200, 10)), "> 1000"]
    table = pd.DataFrame({"label": [B] * 21 + [M] * 21, "risk": [0.2] * 21 + [0.8] * 21, "ca125": markers * 2})
    summary = ko.evaluate(table, score="risk", describe="ca125")["characteristics"]["by_label"]["columns"]["ca125"]
    assert summary["groups"][M] == {"quartiles": [50, 100, 150], "missing": 0}
