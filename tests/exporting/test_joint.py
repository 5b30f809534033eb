from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_ovary.data.sample import Sample, SampleResult
from keras_ovary.data.tables.rows import Row
from keras_ovary.exporting.agreement import QUANTIZED_LIMITS, measure_agreement
from keras_ovary.exporting.graph import build_single_graph, get_input_view
from keras_ovary.exporting.quantizing import Form, Quantizer, quantize_dynamic
from keras_ovary.exporting.second_pass import find_window
from keras_ovary.exporting.trial import TrialResult
from keras_ovary.inference.litert import LiteExecutor
from keras_ovary.networks.build import build
from keras_ovary.networks.conversion import convert_function, convert_network
from keras_ovary.pipeline.combine import Calibration, Combiner
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.estimators import Linear, RadialBasis, Scaler
from keras_ovary.pipeline.joint import ProbeClassifier, TwoPassOutline
from keras_ovary.pipeline.pipeline import ModelMetadata, Pipeline
from keras_ovary.pipeline.step import Runtime
from keras_ovary.pipeline.view import View

SIZE = 32
SCALER, LINEAR = Scaler(np.array([0.2, 0.3]), np.array([0.5, 0.1])), Linear(np.array([[2, 0], [0.5, 1]]), np.ones(2))
PIPELINE = Pipeline(
    metadata=ModelMetadata(recipe="", title="", profile="", synthetic=True, phantoms="ovary", scaling=""),
    classes=("a", "b"),
    steps=(
        TwoPassOutline("net", View(SIZE, orientations=2), View(SIZE, "lesion", 0.25, orientations=2), True),
        ProbeClassifier("linear", SCALER, LINEAR),
        ProbeClassifier("radial", SCALER, RadialBasis(np.eye(2), 0.1, LINEAR)),
    ),
    combiner=Combiner(("linear", "radial"), {"linear": Calibration(0.8, (0.1, 0.0))}),
    rule=Rule(1),
    networks={},
)


def segment_bright_pixels(image):
    """Its features tell how much of the top half is bright, so they show any error in the crop."""
    fraction = tf.reduce_mean(image[:, : SIZE // 2], axis=(1, 2, 3)) / 255
    return {
        "features": tf.stack([fraction, fraction * fraction], 1),
        "mask": (image[..., :1] - 128) / 20,
        "cells": image * 2,
    }


@pytest.fixture(scope="module")
def runners(tmp_path_factory):
    path = tmp_path_factory.mktemp("joint") / "net.tflite"
    path.write_bytes(convert_function(segment_bright_pixels, {"image": (1, SIZE, SIZE, 3)}))
    graph = Interpreter(
        model_content=build_single_graph(PIPELINE, get_input_view(PIPELINE), {"net": path.read_bytes()})
    )
    assert not [op for op in graph._get_ops_details() if op["op_name"].startswith("Flex")]
    return graph.get_signature_runner(), Runtime(LiteExecutor({"net": path}))


@pytest.mark.parametrize(
    "lesions",
    [[], [((20, 30), (9, 6))], [((58, 8), (12, 14))], [((40, 40), (18, 13)), ((7, 7), (4, 4))]],
    ids=["none", "small", "at the edge", "beside a speck"],
)
def test_graph_matches_two_pass_pipeline(runners, lesions):
    image = np.full((2 * SIZE, 2 * SIZE, 3), 20, np.uint8)
    for centre, axes in lesions:
        cv2.ellipse(image, centre, axes, 20, 0, 360, (230,) * 3, -1)
    runner, runtime = runners
    sample = Sample(row=Row(name="", image=Path(), case=""), source_frames=image[None])
    PIPELINE.transform_sample(sample, runtime)
    actual = runner(image=image[None].astype(np.float32), aspect=np.ones(1, np.float32))
    np.testing.assert_allclose(actual["probabilities"][0], PIPELINE.combiner.combine_frames(sample.result), atol=0.005)
    assert sample.mask.any() == bool(lesions)
    assert np.count_nonzero(actual["mask"][..., 0] != sample.mask) <= 0.02 * sample.mask.sum()


@pytest.mark.parametrize(("moved_count", "passes"), [(1, True), (2, False)])
def test_moved_outlines_are_reported_and_limited_by_count(moved_count, passes):
    def make_result(number, is_moved):
        logits = dict.fromkeys(PIPELINE.combiner.members, np.array([[0.0, 3.0 * is_moved]]))
        sample_result = SampleResult(Row(name="", image=Path(), case=str(number)), "ok", logits)
        return TrialResult(
            sample_result=sample_result,
            mask=np.uint8([15, 240])[[is_moved]],
            expert_mask=None,
            networks=frozenset(),
            seconds=0,
        )

    before, after = ([make_result(number, int(number < count)) for number in range(50)] for count in (0, moved_count))
    actual = measure_agreement(PIPELINE, before, after)
    assert (len(actual.jumps), actual.largest_change) == (moved_count, 0)
    assert min(actual.jumps) > 0.4
    assert any("another region" in violation for violation in QUANTIZED_LIMITS.find_violations(actual)) != passes


def test_window_margin_accounts_for_aspect_ratio():
    mask = np.zeros((1, 64, 64, 1), np.float32)
    mask[0, 20:36, 24:32] = 1
    assert find_window(tf.constant(mask), 0.25, tf.constant(2.0)).numpy().tolist() == [[16, 40], [22, 34]]


def test_quantized_transformer_preserves_features_and_mask(tmp_path):
    config = {
        "kind": "joint",
        "encoder": "dinov2_small",
        "variant": "hub",
        "size": 56,
        "reads": [1],
        "pools": [1],
    }
    model, rng = build(config), np.random.default_rng(0)
    convert_network(model, "tflite", tmp_path / "float32.tflite")
    content = (tmp_path / "float32.tflite").read_bytes()
    images = np.stack([cv2.resize(coarse, (56, 56)) for coarse in rng.uniform(0, 255, (20, 6, 6, 3))]).astype("f")
    quantize = Quantizer(content, images[:16])
    for precision in "dynamic", "int8", "int8 weights":
        assert (tmp_path / f"{precision}.tflite").write_bytes(quantize(Form(precision))) < 0.35 * len(content)
    assert quantize_dynamic(content, images[:16]) == (tmp_path / "dynamic.tflite").read_bytes()
    networks = LiteExecutor({path.stem: path for path in tmp_path.iterdir()})
    for precision in "dynamic", "int8", "int8 weights":
        for output in "features", "mask":
            actual, expected = (networks(name, images[16:])[output] for name in (precision, "float32"))
            assert 0 < np.std(actual - expected) < 0.1 * np.std(expected)
