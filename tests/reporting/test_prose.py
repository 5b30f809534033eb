from dataclasses import replace

import pytest
from bs4 import BeautifulSoup

from keras_ovary.reporting import document
from keras_ovary.reporting.figures.canvas import Plot
from keras_ovary.reporting.manuscript.references import REFERENCES
from keras_ovary.reporting.narrative import list_statistical_methods
from keras_ovary.reporting.prose import findings
from keras_ovary.reporting.prose.methods import build_methods
from keras_ovary.reporting.prose.passages import join_sentences
from keras_ovary.reporting.prose.results import build_results
from keras_ovary.reporting.run_report import compute_run_metrics

MINIMAL = {"members": {}, "rules": {}, "outlines": {}, "features": None, "history": None, "uncalibrated": None}


@pytest.fixture(scope="module")
def metrics(make_record):
    return compute_run_metrics(make_record(count=60, design="5-fold cross-validation, by patient", **MINIMAL))


def get_texts(passages):
    return {passage.title: " ".join(passage.texts) for passage in passages}


@pytest.mark.parametrize(
    "correct_count, low, expected",
    [(90, 0.83, "lay above this baseline"), (75, 0.66, "do not show"), (70, 0.6, "no more accurate")],
)
def test_baseline_verdict_follows_the_interval(correct_count, low, expected):
    accuracy = {"value": correct_count / 100, "low": low, "high": 0.95, "n": correct_count, "total": 100}
    metrics = {"cases": 100, "class_counts": {"a": 30, "b": 70}, "accuracy": {}, "worst_case": {"accuracy": accuracy}}
    text = join_sentences(list(findings.describe_baseline(metrics)))
    assert "calling every case b would be correct in 70.0 % (70/100)" in text and expected in text


@pytest.mark.parametrize(
    "low, high, expected", [(0.6, 0.9, "is better than chance (0.5)"), (0.45, 0.9, "do not show"), (0.1, 0.4, "worse")]
)
def test_precision_verdict_follows_the_interval(low, high, expected):
    assert expected in next(findings.describe_precision({"auc": {"low": low, "high": high}})).text


@pytest.mark.parametrize(
    "difference, p, expected", [(0.1, 0.01, "higher than"), (-0.1, 0.01, "lower than"), (0.1, 0.2, "not significantly")]
)
def test_auc_comparison_states_its_direction(difference, p, expected):
    test = {"value": difference, "low": difference - 0.05, "high": difference + 0.05, "p": p, "cases": 9}
    metrics = {"cases": 10, "comparators": {"birads>=4b": {"against_model": {"auc": test}}}}
    text = findings.describe_auc_difference(metrics, "birads>=4b").text
    assert expected in text and "BI-RADS ≥ 4b" in text and "9 of 10 cases" in text


def test_net_benefit_range_is_the_longest_above_both_defaults():
    curve = {
        "threshold": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6],
        "model": [0.5, 0.3, 0.3, 0.2, 0.1, -0.1],
        "all": [0.4, 0.3, 0.2, 0.0, -0.2, -0.5],
    }
    assert "from 30 % to 50 %" in next(findings.describe_net_benefit({"decision_curve": curve})).text


def test_methods_state_folds_split_and_counts(metrics):
    texts = get_texts(build_methods(metrics))
    assert "60 cases from 50 patients, with 120 images" in texts["Study design and participants"]
    assert "5-fold cross-validation, with the data divided by patient" in texts["Training and validation"]
    assert "The 5 folds held 10 to 20 cases each" in texts["Training and validation"]
    holdout = metrics | {"flow": metrics["flow"] | {"parts": {"train": 40, "validation": 8, "test": 12}}}
    assert "training set held 40 cases, the validation set held 8" in str(get_texts(build_methods(holdout)))


def test_page_leads_with_the_summary_and_its_cells_copy_as_one_line(metrics, tmp_path, monkeypatch):
    monkeypatch.setattr(Plot, "svg", "<svg/>")
    document.write_document(metrics, tmp_path)
    page = BeautifulSoup((tmp_path / "report.html").read_text(), "html.parser")
    assert page.h2.text == "How far to trust this result"
    for text in "60 cases from 50 patients", "95 % CI", "calling every case", "BI-RADS ≥ 4b", "Two scans are copies.":
        assert text in page.dl.text
    rate = metrics["all_cases"]["sensitivity"]
    value, low, high = (f"{100 * rate[key]:.1f}" for key in ("value", "low", "high"))
    assert f"{value} % ({low}–{high}; {rate['n']}/{rate['total']})" in [cell.text for cell in page.find_all("td")]


def test_clinical_sentences_appear_once_and_their_references_exist(metrics):
    results = get_texts(build_results(metrics))
    assert " ".join(results.values()).count("At the sensitivity of BI-RADS") == 1
    assert "At the sensitivity of BI-RADS" in results["Comparisons"]
    keys = {key for sentence in list_statistical_methods(metrics) for key in sentence.references}
    assert {"rubin1981", "riley2021"} <= keys <= REFERENCES.keys()


def test_statistical_methods_name_the_version_that_ran(make_record):
    record = replace(make_record(count=20, **MINIMAL), versions={"keras-ovary": "0.0.7"})
    assert compute_run_metrics(record)["statistical_methods"].endswith("The software was keras-ovary 0.0.7.")
