"""The graphs with their weights against timm's and transformers' outputs and against keras.applications itself."""

import h5py
import keras
import numpy as np
import pytest
from keras import applications

from keras_ovary.networks.backbones import BACKBONES
from keras_ovary.networks.build import build, list_blocks

APPLICATIONS = {
    "inception_v3": (applications.InceptionV3, applications.inception_v3),
    "vgg16": (applications.VGG16, applications.vgg16),
    "resnet50": (applications.ResNet50, applications.resnet),
    "mobilenet": (applications.MobileNet, applications.mobilenet),
    "mobilenet_v2": (applications.MobileNetV2, applications.mobilenet_v2),
}


def compute_features(backbone, variant, path, images, layer="pooled"):
    config = {"kind": "classifier", "backbone": backbone, "variant": variant, "size": images.shape[1]}
    config |= {"classes": 2, "hidden": 0, "dropout": 0.0}
    model = build(config)
    layers = [layer for block in list_blocks(model) for layer in block.layers if layer.weights]
    BACKBONES[backbone].read_weights(layers, variant, path)
    return keras.ops.convert_to_numpy(keras.Model(model.input, model.get_layer(layer).output)(images))


def write_legacy_h5(model, path):
    """The HDF5 layout of Keras 2, in which keras.applications' ImageNet files come."""
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = [layer.name for layer in model.layers]
        for layer in model.layers:
            group = file.create_group(layer.name)
            group.attrs["weight_names"] = [weight.name for weight in layer.weights]
            for weight in layer.weights:
                group[weight.name] = weight.numpy()


@pytest.mark.parametrize(
    "backbone", [name for name, entry in BACKBONES.items() if "hub" in entry.files and "half" not in name]
)
def test_hub_weights_give_the_reference_features(backbone, shared):
    """SE-ResNet-34 is held to ResNet34's features: its new gates must leave them as they are."""
    reference = np.load(shared / "reference/backbones/outputs.npz")
    size = 299 if backbone == "inception_v3" else 224
    images = reference[f"input_{size}"].reshape(1, size, size, 3).astype("float32")
    expected = reference[BACKBONES[backbone].files["hub"].repository.partition("/")[2]]
    actual = compute_features(backbone, "hub", BACKBONES[backbone].find_weights("hub"), images)[0]
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("backbone", [name for name, entry in BACKBONES.items() if "keras" in entry.files])
def test_keras_weights_give_the_applications_own_features(backbone, tmp_path):
    keras.utils.set_random_seed(0)
    constructor, module = APPLICATIONS[backbone]
    size = 2 * BACKBONES[backbone].min_size + 1  # Large enough for BatchNorm's statistics in the last block.
    images = np.random.default_rng(0).uniform(0, 255, (2, size, size, 3)).astype("float32")
    application = constructor(include_top=False, weights=None, input_shape=images.shape[1:], pooling="avg")
    for layer in application.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0  # Takes one batch's statistics, without which a random network's signal dies out.
    prepared = module.preprocess_input(images.copy())
    application(prepared, training=True)
    write_legacy_h5(application, tmp_path / "weights.h5")
    expected = keras.ops.convert_to_numpy(application(prepared))
    actual = compute_features(backbone, "keras", tmp_path / "weights.h5", images)
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected[0] - expected[1])


def test_half_resnet18_equals_second_stage_of_resnet18():
    images, path = np.random.default_rng(0).random((1, 32, 32, 3), "f") * 255, BACKBONES["resnet18"].find_weights("hub")
    stage = compute_features("resnet18", "hub", path, images, layer="layer2_1.out")
    np.testing.assert_allclose(
        compute_features("resnet18_half", "hub", path, images), stage.mean(axis=(1, 2)), atol=1e-5
    )
