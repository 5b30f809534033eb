"""The contract of every network, for each backbone, variant and kind."""

import zlib

import keras
import numpy as np
import pytest

from keras_ovary.networks.backbones import BACKBONES
from keras_ovary.networks.build import build, list_blocks

CONFIGS = {
    f"{name}-{variant}": {"kind": "classifier", "backbone": name, "variant": variant, "size": backbone.min_size}
    | {"classes": 3, "hidden": 16, "dropout": 0.5}
    for name, backbone in BACKBONES.items()
    for variant in backbone.files
}
CONFIGS["attention"] = {"kind": "attention", "backbone": "resnet18", "variant": "hub", "size": 40, "classes": 3}
CONFIGS |= {
    f"joint-{name}": {"kind": "joint", "encoder": name, "variant": "hub", "size": size}
    | {"reads": [2, 3, 4], "pools": [1, 2]}
    for name, size in [("dinov2_small", 70), ("resnet18", 40)]
}
CONFIGS |= {
    f"{kind}-{encoder}": {"kind": kind, "encoder": encoder, "variant": "hub", "size": 48, "width": 4} | extra
    for kind, extra in [("unet", {}), ("unet_plus_plus", {"depth": 4})]
    for encoder in (None, "resnet18")
}
# A weights file finds its layers by class and order. If one of these changes, models that users have stored load
# wrongly or not at all: give the new architecture a new config key instead.
LAYOUTS = {
    "inception_v3-hub": 2190422657,
    "inception_v3-keras": 1637593314,
    "vgg16-hub": 178976402,
    "vgg16-keras": 178976402,
    "resnet18-hub": 1995412646,
    "resnet18_half-hub": 4097410256,
    "resnet34-hub": 3533083286,
    "se_resnet34-hub": 1913770129,
    "resnet50-hub": 3103512294,
    "resnet50-keras": 973889092,
    "mobilenet_v2-hub": 1461032138,
    "mobilenet_v2-keras": 1461032138,
    "mobilenet-keras": 3420886401,
    "dinov2_small-hub": 1496694982,
    "joint-dinov2_small": 3599508817,
    "joint-resnet18": 2520215856,
    "attention": 394921332,
    "unet-None": 3492106487,
    "unet-resnet18": 3658883223,
    "unet_plus_plus-None": 3465921006,
    "unet_plus_plus-resnet18": 4006545035,
}


def compute_layout_checksum(model):
    stored = [(type(layer).__name__, layer.name, [tuple(w.shape) for w in layer.weights]) for layer in model.layers]
    return zlib.crc32(repr([backbone for backbone in stored if backbone[2]]).encode())


def get_output_shapes(config):
    pooled = 128 if config.get("encoder") == "resnet18" else 768
    size = config["size"]
    return {
        "classifier": {"logits": (2, 3), "heat": (2, 1, 1, 3)},
        "attention": {"logits": (2, 3), "heat": (2, 5, 5, 3), "attention": (2, 5, 5, 2)},
        "joint": {"mask": (2, size, size, 1), "features": (2, 2 * pooled), "cells": (2, 5, 5, pooled + 2)},
        "unet": {"mask": (2, size, size, 1)},
        "unet_plus_plus": {"mask": (2, size, size, 1), "levels": (2, size, size, 4)},
    }[config["kind"]]


def predict(model, images):
    return keras.tree.map_structure(keras.ops.convert_to_numpy, model(images))


@pytest.mark.parametrize("name", CONFIGS)
def test_network_has_expected_outputs_layout_and_blocks(name, tmp_path):
    config = CONFIGS[name]
    images = np.random.default_rng(0).uniform(0, 255, (2, config["size"], config["size"], 3)).astype("float32")
    model = build(config, seed=1)
    outputs = predict(model, images)
    assert {key: value.shape for key, value in outputs.items()} == get_output_shapes(config)
    assert compute_layout_checksum(model) == LAYOUTS[name]

    mixed = build(config, seed=2, bfloat16=True)
    assert keras.config.dtype_policy().name == "float32"
    assert [layer.name for layer in mixed.layers] == [layer.name for layer in model.layers]
    assert any(layer.compute_dtype == "bfloat16" for layer in mixed.layers)
    model.save_weights(tmp_path / "model.weights.h5")
    mixed.load_weights(tmp_path / "model.weights.h5")
    (tmp_path / "model.weights.h5").unlink()
    assert all(map(np.array_equal, mixed.get_weights(), model.get_weights()))
    mixed_outputs = predict(mixed, images)
    assert {value.dtype.name for value in mixed_outputs.values()} == {"float32"}
    main = "mask" if "mask" in outputs else "logits"
    assert np.linalg.norm(mixed_outputs[main] - outputs[main]) < 0.1 * np.linalg.norm(outputs[main])

    source, blocks = model.get_layer("standardise").output, list_blocks(model)
    for block in blocks:
        available = {id(source), *(id(layer.output) for layer in block.layers)}
        inputs = keras.tree.flatten([layer.input for layer in block.layers])
        assert set(map(id, inputs)) == available - {id(block.output)}
        source = block.output
    if config["kind"] == "classifier":
        assert len(blocks) - BACKBONES[config["backbone"]].read_blocks[-1] in (1, 2)
        assert model.get_layer("pooled").input is source
