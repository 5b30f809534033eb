"""Stated error rates, and the scores that they rest on."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

import keras_ovary as ko
from keras_ovary.data.tables.rows import Row
from keras_ovary.pipeline.pipeline import ModelMetadata
from keras_ovary.study import fitting
from keras_ovary.study.splits import Patients

CLASSES = ("benign", "malignant")
METADATA = ModelMetadata(recipe="", title="", profile="", synthetic=True, phantoms="", scaling="")


@ko.register("tests.linear")
@dataclass(frozen=True)
class LinearStep(ko.Step):
    name: str
    weights: np.ndarray

    def transform_sample(self, sample, runtime):
        sample.logits[self.name] = np.array([[0.0, np.r_[sample.frames.ravel(), 1] @ self.weights]])


@dataclass(frozen=True)
class LeastSquares(ko.Part):
    """With 12 features it overfits a small cohort, so in-sample scores would break the rate."""

    cost: str = "low"

    def fit_fold(self, job):
        features = [np.r_[job.source.load(index).frames.ravel(), 1] for index in job.train]
        targets = [4 * job.get_label(index) - 2 for index in job.train]
        return LinearStep(job.part_name, np.linalg.lstsq(features, targets)[0])

    def describe_method(self):
        return "Least squares."


@dataclass(frozen=True)
class Unchanged(ko.Part):
    outputs = ("frames",)

    def fit_fold(self, job):
        return ()

    def describe_method(self):
        return ""


@pytest.fixture(autouse=True)
def omit_guard(monkeypatch):
    monkeypatch.setattr(fitting, "AppearanceGuard", Unchanged)
    monkeypatch.setattr("keras_ovary.inference.loop.track_progress", lambda items, *_: items)
    monkeypatch.setattr("keras_ovary.inference.loop.map_parallel", lambda function, items, *_: map(function, items))


def draw_features(labels, rng):
    return rng.normal(size=(len(labels), 12)) + 0.5 * labels[:, None]


def fit_cohort(study, malignant_count, benign_count, seed, tmp_path):
    labels = np.repeat([1, 0], [malignant_count, benign_count])
    features = draw_features(labels, np.random.default_rng(seed))
    rows = {
        index: Row(name=str(index), image=None, case=str(index), label=CLASSES[label])
        for index, label in enumerate(labels)
    }
    source = SimpleNamespace(
        rows=rows,
        groups=list(rows),
        runtime=ko.Runtime(None),
        load=lambda index: ko.Sample(row=rows[index], source_frames=features[index].reshape(1, 1, -1, 1)),
    )
    partition = Patients(rows, list(rows), seed).build_final_partition()
    job = ko.Job(
        name="final", seed=seed, classes=CLASSES, train=partition.train, validation=partition.validation,
        source=source, model_cache=None, directory=tmp_path,
    )  # fmt: skip
    return fitting.fit_study(study, job, "malignant", METADATA).pipeline


def decide_new_cases(pipeline, label):
    features = draw_features(np.full(200, label), np.random.default_rng(99))
    logits = np.c_[np.zeros(200), np.c_[features, np.ones(200)] @ pipeline.steps[0].weights]
    return [pipeline.rule.decide(values) for values in next(iter(pipeline.combiner.calibrations.values()))(logits)]


@pytest.mark.parametrize(
    ("cost", "counts"), [("low", (12, 30)), ("high", (12, 30)), ("low", (25, 25)), ("low", (60, 90))]
)
def test_conformal_keeps_error_rate_of_each_class(cost, counts, tmp_path):
    study = ko.Study(classify=LeastSquares(cost), decide=ko.Conformal(error=0.1), split=ko.CrossValidation())
    pipelines = [fit_cohort(study, *counts, seed, tmp_path) for seed in range(25)]
    for label in 0, 1:
        decisions = np.array([decide_new_cases(pipeline, label) for pipeline in pipelines])
        error_rates = (decisions == 1 - label).mean(axis=1)
        assert error_rates.mean() <= 0.1 + 2 * error_rates.std() / np.sqrt(len(pipelines))
        assert (decisions == label).mean() > 0.15, "small cohorts still get decisions"


def test_class_with_too_few_patients_is_never_ruled_out(tmp_path):
    study = ko.Study(classify=LeastSquares(), decide=ko.Conformal(error=0.1), split=ko.CrossValidation())
    pipeline = fit_cohort(study, 8, 40, 0, tmp_path)
    assert 0 not in decide_new_cases(pipeline, label=0)
    assert "malignant is never ruled out: an error rate of 10% needs 9" in pipeline.metadata.caveats[0]


def test_sensitivity_threshold_rests_on_all_training_patients(tmp_path):
    study = ko.Study(classify=LeastSquares("high"), decide=ko.Decision(sensitivity=0.95), split=ko.CrossValidation())
    pipelines = [fit_cohort(study, 40, 60, seed, tmp_path) for seed in range(15)]
    assert 0.94 <= np.mean([decide_new_cases(pipeline, label=1) for pipeline in pipelines]) < 0.99


@ko.register("tests.memorised_rows")
@dataclass(frozen=True)
class MemorisedRows(ko.Step):
    names: tuple

    def transform_sample(self, sample, runtime):
        sample.set_mask(np.ones(sample.frames.shape[:3], bool))
        sample.arrays["was_trained_on"] = np.array(sample.row.name in self.names)


@dataclass(frozen=True)
class MemorisingLocator(Unchanged):
    outputs = ("mask", "arrays")
    cost = "high"

    def fit_fold(self, job):
        return MemorisedRows(tuple(map(str, job.train)))


@ko.register("tests.reports_training")
@dataclass(frozen=True)
class ReportsTraining(ko.Step):
    names: tuple

    def transform_sample(self, sample, runtime):
        was_trained_on = sample.arrays["was_trained_on"] or sample.row.name in self.names
        sample.logits["reporter"] = np.array([[0.0, 9.0 * was_trained_on]])


@dataclass(frozen=True)
class Reporter(LeastSquares):
    def fit_fold(self, job):
        return ReportsTraining(tuple(map(str, job.train)))


@ko.register("tests.fixed_probabilities")
@dataclass(frozen=True)
class FixedProbabilities(ko.Step):
    probabilities: np.ndarray
    case_count: int

    def transform_case(self, case):
        case.probabilities = self.probabilities


@dataclass(frozen=True)
class HighestScore(Unchanged):
    inputs = outputs = ("probabilities",)

    def fit_fold(self, job):
        highest = max(case.probabilities[1] for case in job.out_of_fold_cases)
        return FixedProbabilities(np.array([1 - highest, highest]), len(job.out_of_fold_cases))


@pytest.mark.parametrize("cost", ["low", "high"])
def test_combining_part_gets_every_case_from_fits_that_never_saw_it(cost, tmp_path):
    study = ko.Study(locate=MemorisingLocator(), classify=Reporter(cost), combine=[HighestScore()], split=None)
    pipeline = fit_cohort(study, 12, 18, 0, tmp_path)
    assert (pipeline.case_steps[0].case_count, pipeline.case_steps[0].probabilities[1]) == (30, 0.5)
    sample = ko.Sample(row=Row(name="0", image=None, case="0"), source_frames=np.zeros((1, 1, 12, 1)))
    replace(pipeline, steps=(MemorisedRows(("0",)), pipeline.steps[-1])).transform_sample(sample, ko.Runtime(None))
    assert (
        pipeline.combiner.combine_scans([sample.result])[1] > 0.5 == pipeline.predict_probabilities([sample.result])[1]
    )
