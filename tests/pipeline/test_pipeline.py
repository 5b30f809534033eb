"""From frames' logits to a case's decision."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import keras_ovary as ko
from keras_ovary.data.sample import SampleResult
from keras_ovary.data.tables.rows import Row
from keras_ovary.pipeline.combine import Calibration, Combiner
from keras_ovary.pipeline.decide import Rule, find_critical_class
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline
from keras_ovary.study.job import FitLog
from keras_ovary.study.parts.decision import CaseScores

JOB = SimpleNamespace(classes=("benign", "malignant"), log=FitLog(), add_record=lambda *_, **__: None)
PIPELINE = Pipeline(
    metadata=ModelMetadata(recipe="", title="", profile="", synthetic=True, phantoms="", scaling=""),
    classes=JOB.classes,
    steps=(),
    combiner=Combiner(("net",), peak_class=1),
    rule=Rule(1, critical_class=1),
    networks={},
)


def to_binary(probability):
    return np.array([1 - probability, probability])


def make_result(*frame_probabilities, sequence=None, status="ok", has_lesion=True):
    logits = {"net": np.log([to_binary(value) for value in frame_probabilities])} if frame_probabilities else {}
    return SampleResult(
        Row(name="", image=Path(), case="", sequence=sequence), status, logits, has_lesion and bool(logits)
    )


def fit_rule(decision, labels, probabilities):
    return decision.fit_rule(
        CaseScores(labels, np.c_[1 - probabilities, probabilities], np.arange(len(labels))), 1, JOB
    )


def test_majority_outvotes_one_confident_member():
    members = [to_binary(0.45), to_binary(0.45), to_binary(0.99)]
    assert Rule(1, majority=True).decide(np.mean(members, axis=0), members) == 0
    assert Rule(1).decide(np.mean(members, axis=0), members) == 1


@pytest.mark.parametrize(("probability", "expected"), [(0.39, 0), (0.4, None), (0.6, None), (0.61, 1)])
def test_dx2_abstains_from_0_4_to_0_6(probability, expected):
    assert fit_rule(ko.Decision(inconclusive=0.1), np.zeros(0), np.zeros(0)).decide(to_binary(probability)) == expected


def test_positive_class_may_come_first():
    assert [Rule(0, threshold=0.2).decide(to_binary(probability)) for probability in (0.7, 0.9)] == [0, 1]


def test_band_moves_with_sensitivity_threshold():
    labels, scores = np.arange(80) % 2, np.linspace(0.01, 0.7, 80)
    rule = fit_rule(ko.Decision(sensitivity=0.9, inconclusive=0.1), labels, scores)
    assert 0.9 <= np.mean(scores[labels == 1] >= rule.threshold) <= 0.95
    assert rule.band[0] < rule.threshold < rule.band[1] < 0.4


def test_binary_conformal_floors_form_band():
    rule = fit_rule(ko.Conformal(), np.repeat([0, 1], 9), np.r_[np.linspace(0.1, 0.7, 9), np.linspace(0.2, 0.9, 9)])
    assert rule.inconclusive_band == pytest.approx((0.2, 0.7))
    assert [rule.decide(to_binary(probability)) for probability in (0.19, 0.21, 0.69, 0.71)] == [0, None, None, 1]


def test_combiner_averages_slices_then_scans_then_present_sequences():
    results = [
        make_result(0.2, 0.4, 0.6, sequence="t2"),
        make_result(0.8, sequence="t2"),
        make_result(0.1, sequence="t1"),
    ]
    results += [make_result(sequence="dwi", status="no_lesion"), make_result(0.99, sequence="other")]
    assert Combiner(("net",), sequences=("t1", "t2", "dwi")).combine_scans(results)[1] == pytest.approx((0.6 + 0.1) / 2)
    assert Combiner(("net",), sequences=("dwi",)).combine_scans(results) is None


def test_calibration_maps_undecided_balanced_model_to_prevalence():
    assert Calibration(3.0, tuple(np.log([0.8, 0.2])))(np.zeros(2)) == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize(("frame_count", "lesion_count"), [(330, 30), (33, 1), (8, 1)])
def test_frames_without_lesion_do_not_dilute_it(frame_count, lesion_count):
    frames = np.full(frame_count, 0.1)
    frames[5 : 5 + lesion_count] = 0.9
    (case,) = PIPELINE.predict_cases([make_result(*frames)])
    assert (case["decision"], case["p_malignant"]) == ("malignant", pytest.approx(0.9))


def test_one_noisy_frame_does_not_decide_volume():
    assert PIPELINE.predict_cases([make_result(*[0.1] * 200, 0.9, *[0.1] * 129)])[0]["decision"] == "benign"


def test_scans_without_lesion_do_not_dilute_it():
    (case,) = PIPELINE.predict_cases([make_result(0.45), *[make_result(0.01, has_lesion=False)] * 4])
    assert case["p_malignant"] == pytest.approx(0.45)


@pytest.mark.parametrize("positive", [0, 1])
def test_case_with_one_malignant_scan_is_inconclusive(positive):
    pipeline = replace(PIPELINE, rule=Rule(positive, critical_class=1))
    (case,) = pipeline.predict_cases([make_result(0.8), *[make_result(0.1)] * 5])
    assert (case["decision"], case["reason"]) == ("inconclusive", "The scans disagree: 1 of 6 called malignant.")
    assert pipeline.predict_cases([make_result(0.9), make_result(0.4)])[0]["decision"] == "malignant"


@pytest.mark.parametrize(
    ("classes", "positive", "expected"),
    [
        (("benign", "malignant"), 0, 1),
        (("benign", "cancer"), 0, 1),
        (("benign", "borderline"), 0, 1),
        (("maligne", "non-maligne"), 1, 0),
        (("0", "1"), 0, 1),
        (("bot", "eoc"), 0, 0),
        (("benign", "carcinoma", "normal"), None, 1),
        (("cyst", "fibroma", "teratoma"), None, None),
    ],
)
def test_critical_class_follows_class_names(classes, positive, expected):
    assert find_critical_class(classes, positive) == expected


def test_case_with_unreadable_scan_is_not_called_benign():
    (case,) = PIPELINE.predict_cases([make_result(0.1), make_result(status="unreadable")])
    assert (case["decision"], case["reason"]) == ("inconclusive", "1 of 2 scans could not be read.")


@pytest.mark.parametrize(("needs", "expected"), [((), [0, 2]), (("mask",), [0, 1, 2])])
def test_frames_that_only_a_mask_selected_are_not_classified(needs, expected):
    class FrameReader(ko.Step):
        def transform_sample(self, sample, runtime):
            sample.logits["net"] = np.repeat(sample.frames[:, 0, 0], 2, axis=1)

    sample = ko.Sample(
        row=Row(name="", image=Path(), case=""),
        source_frames=np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1),
        layout={"frame_indices": [0, 4, 10], "annotated_indices": [4]},
    )
    pipeline = replace(PIPELINE, metadata=replace(PIPELINE.metadata, needs=needs), steps=(FrameReader(),))
    pipeline.transform_sample(sample, ko.Runtime(None))
    assert sample.logits["net"][:, 0].tolist() == expected
