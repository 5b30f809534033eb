import base64
import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from sklearn.metrics import f1_score, roc_auc_score

from keras_ovary.files import format_json, write_text
from keras_ovary.reporting.narrative import format_summary
from keras_ovary.reporting.run_report import compute_run_metrics, write_report
from keras_ovary.stats.outlines import score_outlines

MINIMAL = {"members": {}, "rules": {}, "outlines": {}, "features": None, "history": None, "uncalibrated": None}


@pytest.fixture(scope="module")
def report(make_record, tmp_path_factory):
    record, directory = make_record(), tmp_path_factory.mktemp("run")
    return record, write_report(record, directory), directory


def iterate_estimates(value):
    if isinstance(value, dict) and "low" in value:
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iterate_estimates(item)


def assert_estimates_are_valid(metrics):
    figures = list(iterate_estimates(json.loads(format_json(metrics))))
    assert len(figures) > 10
    for figure in figures:
        assert figure["why"] if figure["low"] is None else figure["low"] <= figure["high"]


def test_headline_matches_scikit_learn_and_counts_unscored_cases(report):
    record, metrics, _ = report
    scored = record.cases.dropna()
    assert metrics["auc"]["value"] == pytest.approx(roc_auc_score(scored["label"], scored["p_malignant"]))
    correct_count = (scored["decision"] == scored["label"]).sum()
    assert (metrics["accuracy"]["n"], metrics["accuracy"]["total"]) == (correct_count, 118)
    assert (metrics["worst_case"]["accuracy"]["n"], metrics["worst_case"]["accuracy"]["total"]) == (correct_count, 120)
    assert metrics["auc_worst_case"]["value"] < metrics["auc"]["value"]
    assert "2 of 120 cases have no score (no lesion: 2)" in format_summary(metrics)
    curve = metrics["roc"]
    assert np.trapezoid(curve["sensitivity"], curve["false_positive_rate"]) == pytest.approx(
        metrics["auc"]["value"], abs=1e-4
    )
    assert_estimates_are_valid(metrics)


def test_files_match_the_metrics(report):
    _, metrics, directory = report
    assert json.loads((directory / "metrics.json").read_text()) == metrics
    first = pd.read_csv(directory / "tables/performance.csv").iloc[0]
    assert first["Sensitivity low"] == pytest.approx(metrics["all_cases"]["sensitivity"]["low"])
    figure_names = {path.stem for path in (directory / "figures").iterdir()}
    assert {
        "roc",
        "confusion",
        "reliability",
        "decision_curve",
        "inconclusive",
        "features",
        "learning_1",
        "flow",
    } < figure_names
    assert format_summary(json.loads((directory / "metrics.json").read_text())) == format_summary(metrics)


def test_files_contain_no_id_or_path_and_page_is_self_contained(report):
    directory = report[2]
    page = (directory / "report.html").read_text()
    embedded = [base64.b64decode(code).decode() for code in re.findall(r"base64,([^\"]+)", page)]
    assert len(embedded) == len(list((directory / "figures").iterdir()))
    for text in [*embedded, *(path.read_text() for path in directory.rglob("*.*"))]:
        assert "secret" not in text.lower()
    assert all(target.startswith(("data:", "#")) for target in re.findall(r'(?:src|href)="([^"]*)', page))


def test_methods_and_checklists_describe_only_computed_results(report, make_record):
    full, minimal = report[1], compute_run_metrics(make_record(compare=[], prevalence=None, **MINIMAL))
    for words in "paired DeLong", "McNemar", "Bayes", "Dice":
        assert words in full["statistical_methods"] and words not in minimal["statistical_methods"]
    assert [len(items) for items in full["checklists"].values()] == [44, 52, 34]
    answers = {item["item"]: item["answer"] for item in full["checklists"]["CLAIM 2024"]}
    assert "keras 3.16" in answers["23"] and answers["33"] is None and answers["44"] is None


def test_members_are_matched_by_case_and_may_lack_some(make_record):
    record = make_record(**MINIMAL)
    metrics = compute_run_metrics(replace(record, members={"same": record.cases[::-1], "half": record.cases[60:]}))
    assert metrics["members"]["same"]["auc"] == metrics["auc"]
    half = metrics["members"]["half"]
    assert (half["cases"], half["missing"], half["against_model"]["auc"]["cases"]) == (60, 60, 59)


def test_balance_test_counts_each_patient_once(report):
    record, metrics, _ = report
    patients = record.cohort.drop_duplicates("patient")
    expected = chi2_contingency(pd.crosstab(patients["label"], patients["part"])).pvalue
    assert metrics["characteristics"]["by_part"]["columns"]["label"]["p"] == pytest.approx(expected)


def test_features_are_ranked_and_constant_feature_has_a_reason(report):
    record, metrics, _ = report
    (name, best), *_, (_, flat) = metrics["features"].items()
    aucs = {
        column: roc_auc_score(record.features["label"], values)
        for column, values in record.features.filter(like="texture").items()
    }
    assert name == max(aucs, key=aucs.get) and best["auc"]["value"] == pytest.approx(aucs[name])
    assert flat["auc"]["value"] is None and "one value" in flat["auc"]["why"]


def test_bias_test_detects_a_score_shift(make_record):
    record = make_record(**MINIMAL)
    shifted = record.images["p_malignant"] ** np.where(record.images["doppler"] == "yes", 0.2, 1)
    bias = compute_run_metrics(replace(record, images=record.images.assign(p_malignant=shifted)))["bias"]
    assert bias["doppler"]["with"] == (record.images["doppler"] == "yes").sum()
    assert bias["doppler"]["classes"]["benign"]["p"] < 0.001 < bias["calipers"]["classes"]["benign"]["p"]


def test_a_miss_improves_no_outline_score(report):
    table = report[0].outlines["Ellipse"]
    worst = table["dice"] < table["dice"].quantile(0.1)
    missed = table.assign(missed=worst, hd95=table["hd95"].mask(worst), r_hd_d=table["r_hd_d"].mask(worst, 0))
    before, after, all_missed = score_outlines({"a": table, "b": missed, "c": table.assign(missed=True)}).values()
    assert after["dice"]["mean"]["value"] == pytest.approx(table["dice"].mask(worst, 0).mean())
    assert after["iou"]["pooled"]["value"] < before["iou"]["pooled"]["value"]
    assert (
        after["r_hd_d"]["median"]["value"]
        == before["r_hd_d"]["median"]["value"]
        == pytest.approx(table["r_hd_d"].median())
    )
    assert "infinite" in after["hd95"]["mean"]["why"] and all_missed["hd95"]["median"]["value"] is None
    assert after["missed"]["n"] == worst.sum() and set(after["sequences"]) == {"t1", "flair"}


def test_multiclass_report_escapes_class_names(make_record, tmp_path):
    classes = ("$x_$", "<script>x", "=1+1")
    record = make_record(classes, 90, synthetic=True, **MINIMAL)
    metrics = write_report(record, tmp_path)
    scored = record.cases.dropna()
    expected = roc_auc_score(scored["label"], scored.filter(regex="^p_"), multi_class="ovr")
    assert metrics["auc"]["value"] == pytest.approx(expected)
    by_fold = [
        f1_score(fold["label"], fold["decision"], average=None) for _, fold in record.images.dropna().groupby("fold")
    ]
    actual = [row["f1"]["value"] for row in metrics["per_image"]["over_folds"]["classes"].values()]
    assert actual == pytest.approx(np.mean(by_fold, axis=0))
    page = (tmp_path / "report.html").read_text()
    assert "<script>x" not in page and "&lt;script&gt;x" in page and "SYNTHETIC" in page
    assert "\n'=1+1," in (tmp_path / "tables/classes.csv").read_text()
    assert_estimates_are_valid(metrics)


def test_external_validation_that_lacks_a_class(make_record, tmp_path):
    record = make_record(count=40, design="external validation", **MINIMAL)
    benign = {name: getattr(record, name).query("label == 'benign'") for name in ("cases", "images", "cohort")}
    write_text(tmp_path / "figures/mine.svg", "the user's own")
    metrics = write_report(replace(record, **benign), tmp_path)
    assert (tmp_path / "figures/mine.svg").read_text() == "the user's own"
    assert metrics["auc"]["value"] is None and "all are benign" in metrics["auc"]["why"]
    assert metrics["sensitivity"]["value"] is None and metrics["specificity"]["value"] > 0.5
    assert "No case is malignant" in (tmp_path / "report.html").read_text()
    assert_estimates_are_valid(metrics)


def test_report_without_any_scored_case(make_record, tmp_path):
    record = make_record(count=8, **MINIMAL)
    empty_result = {"p_benign": np.nan, "p_malignant": np.nan, "decision": "inconclusive", "status": "declined"}
    metrics = write_report(
        replace(record, cases=record.cases.assign(**empty_result), images=record.images.assign(**empty_result)),
        tmp_path,
    )
    assert metrics["accuracy"]["value"] is None and metrics["inconclusive"]["value"] == 1
    assert_estimates_are_valid(metrics)
