import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from keras_ovary.files import read_json, write_json
from keras_ovary.reporting import study_tables
from keras_ovary.reporting.figures.score_plots import _get_operating_points
from keras_ovary.reporting.headline import build_figures, count_decisions
from keras_ovary.reporting.narrative import format_summary
from keras_ovary.reporting.run_report import compute_run_metrics
from keras_ovary.runs.results import Run

MINIMAL = {
    "members": {}, "rules": {}, "outlines": {}, "features": None, "history": None, "uncalibrated": None,
    "compare": [], "describe": [], "per_image": False,
}  # fmt: skip
RELEASED_RUN = Path(__file__).parents[1] / "pipeline/released/format-2-joint"


def test_headline_counts_inconclusive_and_unreadable_cases(make_record):
    record = make_record(count=30, **MINIMAL)
    risks = np.array([0.9] * 2 + [0.5] * 12 + [np.nan] + [0.1] * 14 + [0.95])
    cases = record.cases.assign(
        label=["malignant"] * 15 + ["benign"] * 15,
        decision=["malignant"] * 2 + ["inconclusive"] * 13 + ["benign"] * 14 + ["malignant"],
        status=np.where(np.isnan(risks), "unreadable", "ok"),
        reason="Zelda.png is truncated",
        p_malignant=risks,
        p_benign=1 - risks,
    )
    metrics = compute_run_metrics(replace(record, cases=cases))
    summary, figures = format_summary(metrics), build_figures(metrics)
    assert "called malignant 2/15, inconclusive 13/15, called benign 0/15" in summary
    assert "called malignant 1/15, inconclusive 0/15, called benign 14/15" in summary
    assert [figures[name].counts for name in ("Sensitivity", "Specificity", "Accuracy")] == ["2/15", "14/15", "16/30"]
    assert figures["AUC, all cases"].numbers["value"] == pytest.approx(14 * 14 / 15**2)
    assert "unreadable: 1" in summary and "100.0 %" not in summary and "Zelda" not in str(metrics)
    np.testing.assert_allclose(_get_operating_points(metrics), [(1 / 15, 2 / 15), (1 / 15, 1)])


def test_headline_of_many_classes_counts_every_case(make_record):
    record = make_record(("a", "b", "c"), 62, **MINIMAL)
    metrics, cases = compute_run_metrics(record), record.cases
    for name, counts in count_decisions(metrics).items():
        decisions = cases.loc[cases["label"] == name, "decision"]
        assert [count.n for count in counts[:2]] == [(decisions == name).sum(), (decisions == "inconclusive").sum()]
        assert sum(count.n for count in counts) == counts[0].total == len(decisions)
    expected = (cases["decision"] == cases["label"]).groupby(cases["label"]).mean().mean()
    assert metrics["inconclusive"]["n"] == 2
    assert build_figures(metrics)["Mean sensitivity"].numbers["value"] == pytest.approx(expected)


def test_only_shortcut_notes_stand_beside_the_headline(make_record):
    notes = ["Shortcut: the centre predicts the label.", "Clips: 3."]
    summary = format_summary(compute_run_metrics(make_record(count=20, notes=notes, **MINIMAL)))
    assert [note in summary for note in notes] == [True, False]


def test_second_reading_is_not_credited_to_the_model(make_record):
    record = make_record(count=20)
    reader_scores, model_scores = record.outlines.values()
    metrics = compute_run_metrics(replace(record, **MINIMAL | {"outlines": {"second reading": reader_scores}}))
    assert "Dice" not in format_summary(metrics)
    assert study_tables.build_outline_table(metrics).rows[0][0] == "Agreement between readers (second reading)"
    outlines = {"second reading": reader_scores, "U-Net": model_scores}
    metrics = compute_run_metrics(replace(record, **MINIMAL | {"outlines": outlines}))
    assert build_figures(metrics)["Median Dice"].numbers["value"] == pytest.approx(model_scores["dice"].median())


def test_released_run_prints_the_current_headline():
    text = str(Run(RELEASED_RUN))
    assert "called malignant 8/11, inconclusive 2/11, called benign 1/11" in text
    assert "8/9" not in text and "leave them out" not in text


def test_notebook_display_is_escaped(tmp_path):
    shutil.copy(RELEASED_RUN / "run.json", tmp_path)
    write_json(tmp_path / "metrics.json", read_json(RELEASED_RUN / "metrics.json") | {"title": "<script>x"})
    html = Run(tmp_path)._repr_html_()
    assert "<strong>8/11</strong>" in html and "&lt;script&gt;x" in html and "<script>" not in html
