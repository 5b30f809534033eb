from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.svm import SVC

import keras_ovary as ko

ONE_EPOCH = ko.Schedule(ko.Unfreeze(1e-2, 1), batch=8)
JOINT = ko.Joint(encoder="resnet18_half", size=32, epochs=3, views=1, orientations=1)
BUILT_IN_PARTS = [
    ko.CropToScan(),
    ko.InpaintDoppler(),
    ko.GivenMask(),
    ko.GraphCut(),
    ko.Classical(ko.Radiomics(ko.Components(), ko.Texture()), SVC()),
    ko.Classical(ko.Radiomics(ko.Shape()), GradientBoostingClassifier(n_estimators=3, subsample=0.8)),
    ko.Transfer("resnet18_half", size=16, weights="none", schedule=ONE_EPOCH),
    ko.UNet(size=16, width=2, schedule=ONE_EPOCH, from_box=True),
    JOINT,
]


@pytest.mark.parametrize("part", BUILT_IN_PARTS, ids=lambda part: type(part).__name__)
def test_built_in_part_conforms(part):
    assert ko.check_part(part) is None


def test_probe_conforms():
    assert ko.check_part(ko.Probe(), locate=JOINT) is None


@ko.register("tests.constant_logits")
@dataclass(frozen=True)
class ConstantLogits(ko.Step):
    name: str
    logits: np.ndarray
    writes_mask: bool = False

    def transform_sample(self, sample, runtime):
        sample.logits[self.name] = self.logits
        if self.writes_mask:
            sample.mask = ~sample.mask


@dataclass(frozen=True)
class Unregistered(ko.Step):
    pass


@dataclass(frozen=True)
class FunctionPart(ko.Part):
    function: object

    def fit_fold(self, job):
        return self.function(job.part_name)

    def describe_method(self):
        return "A function was fitted."


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda name: ConstantLogits(name, np.random.default_rng().random((1, 2))), "Two fits on one job differ"),
        (lambda name: ConstantLogits(name, np.zeros(2)), r"shape \(frames, classes\)"),
        (lambda name: ConstantLogits(name, np.zeros((1, 2)), writes_mask=True), "write 'mask'"),
        (lambda name: Unregistered(), "ko.register"),
    ],
)
def test_check_part_reports_violation(function, message):
    with pytest.raises(ko.Refusal, match=message):
        ko.check_part(FunctionPart(function))


def test_unregistered_step_is_rejected_before_training(phantom_table, tmp_path):
    class Annotated(FunctionPart):
        def fit_fold(self, job) -> Unregistered:
            pytest.fail("It was trained.")

    with pytest.raises(ko.Refusal, match="Unregistered cannot be stored"):
        ko.run(
            lambda profile: ko.Study(classify=Annotated(None), split=ko.Holdout(2, 1, 1)), phantom_table, out=tmp_path
        )
