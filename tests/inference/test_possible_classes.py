"""The classes that are not ruled out, from the rule to the tables and the report."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.rows import Row
from keras_ovary.inference.predictions import PredictionCollector
from keras_ovary.inference.tables import build_user_tables
from keras_ovary.pipeline.combine import Combiner
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline
from keras_ovary.reporting.narrative import format_summary
from keras_ovary.reporting.record_builder import ReportOptions, build_record
from keras_ovary.reporting.run_report import compute_run_metrics

PIPELINE = Pipeline(
    metadata=ModelMetadata(recipe="", title="", profile="", synthetic=True, phantoms="", scaling=""),
    classes=("cyst", "malignant", "simple cyst"),
    steps=(),
    combiner=Combiner(("net",)),
    rule=Rule(floors=(0.2, 0.45, 0.2), critical_class=1),
    networks={},
)
# The case, its label, and the probabilities of one scan; None for a declined scan.
SCANS = [
    ("a", "cyst", [0.3, 0.1, 0.6]),
    ("b", "cyst", [0.1, 0.1, 0.8]),
    ("c", "malignant", [0.3, 0.4, 0.3]),
    ("d", "malignant", None),
    ("e", "malignant", [0.1, 0.8, 0.1]),
    *[("e", "malignant", [0.9, 0.05, 0.05])] * 2,
]


def predict_scans(pipeline):
    collector, rows = PredictionCollector(pipeline, "", None), {}
    for index, (case, label, probabilities) in enumerate(SCANS):
        rows[index] = Row(name=f"scan{index}", image=Path(), case=case, label=label)
        sample = Sample(row=rows[index], source_frames=np.zeros((1, 1, 1, 1), np.uint8))
        if probabilities is None:
            sample.status = "declined"
        else:
            sample.logits["net"] = np.log([probabilities[: len(pipeline.classes)]])
        collector.add_sample(index, sample)
    return collector.build_tables(), rows


def compute_metrics(pipeline):
    tables, rows = predict_scans(pipeline)
    fields = {"seed": 0, "settings": {}, "design": "external validation"}
    return compute_run_metrics(
        build_record(tables, pipeline, rows, dict.fromkeys(rows, "test"), ReportOptions(), **fields)
    )


def tabulate_predictions(pipeline):
    tables, rows = predict_scans(pipeline)
    return [table.columns for table in build_user_tables(tables, pipeline, rows, (), None)]


def test_tables_list_possible_classes_by_descending_probability():
    cases, images = tabulate_predictions(PIPELINE)
    expected = ["simple cyst; cyst", "simple cyst", "malignant; cyst; simple cyst", "", "cyst; malignant"]
    assert cases["possible_classes"] == expected
    assert cases["decision"] == ["inconclusive", "simple cyst", *["inconclusive"] * 3]
    assert images["possible_classes"][4:] == ["malignant", "cyst", "cyst"]


def test_two_class_tables_have_no_possible_classes():
    cases, _ = tabulate_predictions(replace(PIPELINE, classes=("cyst", "malignant"), rule=Rule(1)))
    assert "possible_classes" not in cases


def test_report_gives_coverage_over_all_cases_and_mean_size():
    metrics = compute_metrics(PIPELINE)
    sets = metrics["possible_classes"]
    assert (sets["coverage"]["n"], sets["coverage"]["total"]) == (3, 5)
    assert sets["mean_size"]["value"] == pytest.approx(2.0)
    assert "True class among the possible  60.0 %" in format_summary(metrics)


def test_rule_without_floors_ranks_every_class_and_reports_no_coverage():
    pipeline = replace(PIPELINE, rule=Rule())
    assert tabulate_predictions(pipeline)[0]["possible_classes"][0] == "simple cyst; cyst; malignant"
    assert "possible_classes" not in compute_metrics(pipeline)
