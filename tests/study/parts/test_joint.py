"""The joint network's two passes, learning from few masks, and the probe."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

import keras_ovary as ko
from keras_ovary.data.sample import Sample
from keras_ovary.data.tables.rows import Row
from keras_ovary.pipeline.classify import FeatureClassifier, NetworkClassifier
from keras_ovary.pipeline.estimators import Linear, Scaler
from keras_ovary.pipeline.joint import TwoPassOutline
from keras_ovary.pipeline.step import Runtime
from keras_ovary.pipeline.view import View
from keras_ovary.runs.design import find_part_errors
from keras_ovary.study.job import Job
from keras_ovary.study.phantoms import write_phantoms
from keras_ovary.training.probe import GAIN, ProbeSettings, fit_probe, select_probe_settings


def segment_bright_pixels(name, images):
    """A stand-in network whose features are the fraction of its input that is bright."""
    mask = (images[..., :1] - 128) / 8
    fraction = (mask > 0).mean(axis=(1, 2))
    return {"mask": mask, "features": fraction, "cells": images}


def outline_frame(frame, **choices):
    sample = Sample(row=Row(name="scan", image=None, case="1"), source_frames=frame[None, ..., None])
    step = TwoPassOutline("net", View(40, orientations=2), View(40, "lesion", 0.5, orientations=2), **choices)
    step.transform_sample(sample, Runtime(segment_bright_pixels))
    return sample


def test_second_pass_reads_crop_round_largest_outline():
    frame = np.zeros((200, 400), np.uint8)
    frame[80:120, 100:140] = 255
    lesion = frame > 0
    frame[10:20, 300:320] = 255
    sample = outline_frame(frame)
    assert np.count_nonzero(sample.mask[0] != lesion) < 0.02 * lesion.sum()
    whole, crop = (frame > 0).mean(), 1 / 4
    assert sample.embedding[0, 0] == pytest.approx((whole + crop) / 2, abs=0.01)


def test_scan_without_lesion_is_classified_only_by_model_that_has_normal_class():
    dark = np.zeros((60, 60), np.uint8)
    assert outline_frame(dark).status == "no_lesion"
    assert outline_frame(dark, has_normal_class=True).status == "ok"


def build_small_study(profile):
    network = ko.Joint(encoder="resnet18", size=64, epochs=8, reads=(1, 2, 3), views=2, augment=ko.Flip())
    return ko.Study(
        locate=network,
        classify=ko.Probe(),
        decide=ko.Conformal(),
        split=ko.Holdout(2, 1, 1),
        any_classes=True,
    )


def test_model_learns_from_table_with_few_masks_and_class_without_lesions(edited_table, tmp_path):
    def remove_masks(table, directory):
        for index in table.index[:6]:
            scan, mask = (np.array(Image.open(directory / table.loc[index, name])) for name in ("image", "mask"))
            scan[mask > 0] = np.roll(scan, scan.shape[1] // 2, axis=1)[mask > 0]
            Image.fromarray(scan).save(directory / table.loc[index, "image"])
            Image.fromarray(mask * 0).save(directory / table.loc[index, "mask"])
            table.loc[index, "label"] = "normal"
        table.loc[table.index[6::3], "mask"] = ""

    run = ko.run(build_small_study, edited_table(remove_masks), out=tmp_path / "run", profile="smoke")
    assert set(run.predictions["status"]) == {"ok"}
    assert set(run.predictions["label"]) == {"benign", "malignant", "normal"}
    assert run.metrics["outlines"]["joint network"]["dice"]["mean"]["value"] > 0.5
    assert pd.read_csv(run.folder / "images.csv")["predicted_parts"].notna().any()


def test_model_outlines_and_classifies_volumes(tmp_path):
    def build_volume_study(profile):
        network = ko.Joint(encoder="resnet18_half", size=32, epochs=4, views=1, orientations=1)
        return replace(build_small_study(profile), locate=network, per_sequence=True)

    table, options = write_phantoms("mri", tmp_path, patients=10, seed=0), ko.TableOptions(where=["sequence=t2"])
    run = ko.run(build_volume_study, table, out=tmp_path / "run", profile="smoke", options=options)
    assert run.metrics["outlines"]["joint network"]["dice"]["mean"]["value"] > 0.5
    predicted = ko.predict(run.model, table, options=options).cases.set_index("case").loc[run.predictions["case"]]
    np.testing.assert_allclose(predicted["p_malignant"], run.predictions["p_malignant"], atol=1e-3, equal_nan=False)


def test_classifiers_of_outline_find_no_lesion_in_scan_that_passed_as_normal():
    shape = FeatureClassifier("shape", (ko.Shape(),), Scaler(np.zeros(13), np.ones(13)), (Linear(np.ones((13, 1)), 0),))
    for step in shape, NetworkClassifier("net", "crop", View(40, "lesion")):
        sample = outline_frame(np.zeros((60, 60), np.uint8), has_normal_class=True)
        step.transform_sample(sample, Runtime(segment_bright_pixels))
        assert sample.status == "no_lesion"


def test_class_in_which_no_lesion_is_found_does_not_drop_out_of_probe():
    rows = {n: Row(name=str(n), image=None, case=str(n), label=("benign", "normal")[n % 2]) for n in range(8)}
    samples = {n: SimpleNamespace(status=("ok", "no_lesion")[n % 2], embedding=np.full((1, 2), n)) for n in rows}
    source = SimpleNamespace(rows=rows, groups=list(rows), runtime=Runtime(None), load=samples.get)
    job = Job(
        name="1", seed=0, classes=("benign", "normal"), train=(*rows,), validation=(), source=source, model_cache=0,
        directory=0,
    )  # fmt: skip
    with pytest.raises(ko.Refusal, match="class 'normal' has an outline"):
        ko.Probe().fit_fold(job)


def test_each_frame_of_clip_gets_its_own_outline():
    frames = np.zeros((3, 80, 80, 1), np.uint8)
    frames[:2, 5:40, 5:40], frames[2, 55:70, 55:70] = 255, 255
    for is_volumetric, expected in (False, [True] * 3), (True, [True, True, False]):
        sample = Sample(row=Row(name="clip", image=None, case="1"), source_frames=frames)
        step = TwoPassOutline("net", View(40), View(40, "lesion", 0.5), is_volumetric=is_volumetric)
        step.transform_sample(sample, Runtime(segment_bright_pixels))
        assert sample.mask.any(axis=(1, 2)).tolist() == expected


@pytest.mark.parametrize(
    ("emptied", "expected_error"),
    [("label != ''", "whose mask marks a lesion"), ("label == 'benign'", "class 'benign'")],
)
def test_empty_masks_that_leave_nothing_to_learn_are_rejected_before_training(
    edited_table, tmp_path, emptied, expected_error
):
    def clear_masks(table, directory):
        for name in table.query(emptied)["mask"]:
            Image.fromarray(np.array(Image.open(directory / name)) * 0).save(directory / name)

    def add_shape_comparator(profile):
        return replace(
            build_small_study(profile), beside={"shape": ko.Classical(ko.Radiomics(ko.Shape()), LogisticRegression())}
        )

    with pytest.raises(ko.Refusal, match=expected_error):
        ko.run(add_shape_comparator, edited_table(clear_masks), out=tmp_path / "run", profile="smoke")
    assert not (tmp_path / "run").exists()


def test_probe_needs_joint_network_that_reads_blocks_that_exist():
    network = ko.Joint(encoder="resnet18", size=64, epochs=1, reads=(4, 9))
    with pytest.raises(ko.Refusal, match="must be a Joint"):
        ko.Study(locate=ko.GivenMask(), classify=ko.Probe(), split=ko.CrossValidation())
    assert (
        "from 0 to 8"
        in find_part_errors(ko.Study(locate=network, classify=ko.Probe(), split=ko.CrossValidation()), 2)[0]
    )


def test_gaussian_probe_is_kernel_ridge_regression():
    rng = np.random.default_rng(0)
    features, labels, new = rng.normal(size=(60, 5)), np.arange(60) % 3, rng.normal(size=(9, 5))
    scaler, estimator = fit_probe(features, labels, 3, ProbeSettings(0.5, 0.1), seed=0)
    centred = GAIN * np.eye(3)[labels] - estimator.linear.bias
    expected = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.1).fit(scaler(features), centred).predict(scaler(new))
    np.testing.assert_allclose(estimator(scaler(new)), expected + estimator.linear.bias, atol=1e-3)


@pytest.mark.parametrize("gamma_factor", [0, 0.5])
def test_heat_map_uses_probes_gradient(gamma_factor):
    features = np.random.default_rng(0).normal(size=(30, 4))
    _, estimator = fit_probe(features, np.arange(30) % 3, 3, ProbeSettings(gamma_factor, 0.1), seed=0)
    differences = (estimator(features[0] + 1e-5 * np.eye(4)) - estimator(features[:1])) / 1e-5
    np.testing.assert_allclose(estimator.compute_gradient(features[0]), differences, atol=1e-3)


def test_probe_takes_kernel_where_no_line_divides_classes():
    features = np.random.default_rng(0).normal(size=(120, 2))
    assert select_probe_settings(features, np.int64(features.prod(axis=1) > 0), 2, np.arange(120), 0).gamma_factor > 0
