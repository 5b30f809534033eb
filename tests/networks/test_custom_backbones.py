"""A user's Keras model as a backbone: its graph, preprocessing, weights, Grad-CAM and storage."""

import json
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import applications, layers, ops

import keras_ovary as ko
from keras_ovary.errors import Refusal
from keras_ovary.networks.build import build, list_blocks, load_backbone_weights
from keras_ovary.study.methods import describe_departures

SIZE = 16
IMAGES = np.random.default_rng(0).uniform(0, 255, (2, SIZE, SIZE, 3)).astype("float32")
REDUCTIONS = layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D, layers.Flatten
to_numpy = ops.convert_to_numpy


def build_sequential():
    convolutions = layers.Conv2D(4, 3, 2, name="a.b"), layers.BatchNormalization(), layers.ReLU(), layers.Conv2D(6, 3)
    return keras.Sequential([layers.Rescaling(1 / 255), *convolutions, layers.GlobalAveragePooling2D()])


def build_nested(input_shape):
    """With a frozen nested model, a residual connection, a raw operation, a shared layer and adapted statistics."""
    stem = keras.Sequential([keras.Input(input_shape), layers.Conv2D(4, 3, 2), layers.BatchNormalization()])
    stem.trainable = False
    normalisation, shared = layers.Normalization(), layers.Conv2D(4, 1)
    normalisation.adapt(IMAGES)
    x = stem(normalisation(images := keras.Input(input_shape)), training=False)
    x = ops.relu(x + layers.Conv2D(4, 3, padding="same")(x))
    return keras.Model(images, layers.Conv2D(5, 1)(shared(shared(x))))


def build_with_head(input_shape, reduction):
    x = layers.Conv2D(4, 3, 2, activation="relu", name="last_map")((images := keras.Input(input_shape)) / 255)
    return keras.Model(images, layers.Dense(6, "tanh")(layers.Dropout(0.5)(reduction()(x))))


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.normalisation, self.second = (
            layers.Conv2D(3, 3),
            layers.BatchNormalization(),
            layers.Conv2D(4, 3),
        )

    def build(self, input_shape):
        self.call(keras.KerasTensor(input_shape))

    def call(self, images):
        return self.second(self.normalisation(self.first(images)))

    def get_config(self):
        return {}


def build_custom_network(function, size=SIZE, seed=0, **settings):
    plan = ko.Transfer(function, size=size, **settings).build_plan(2)
    model = build(plan.config, seed=seed)
    load_backbone_weights(model, plan.config, plan.backbone, plan.weights, seed)
    return model


def compute_output(model, layer, images=IMAGES):
    return to_numpy(keras.Model(model.input, model.get_layer(layer).output)(images))


@pytest.mark.parametrize(
    ("function", "kernels_per_block"), [(build_sequential, [1, 1]), (build_nested, [1, 1, 2]), (Subclassed, [2])]
)
def test_rebuilt_backbone_keeps_weights_and_splits_at_cut_points(function, kernels_per_block):
    original = ko.Backbone(function).construct(SIZE, "own", seed=5)
    model = build_custom_network(function, seed=5)
    expected = to_numpy(original(compute_output(model, "standardise")))
    expected = expected.mean(axis=(1, 2)) if expected.ndim == 4 else expected
    np.testing.assert_allclose(compute_output(model, "pooled"), expected, atol=1e-5)
    blocks = list_blocks(model)
    assert [sum(w.ndim == 4 for layer in block.layers for w in layer.weights) for block in blocks] == kernels_per_block
    for block in blocks[:-1]:
        features = keras.Model(model.input, block.output)(IMAGES)
        logits = keras.Model(block.output, model.output["logits"])(features)
        np.testing.assert_allclose(to_numpy(logits), to_numpy(model(IMAGES)["logits"]), atol=1e-6)


def test_config_is_independent_of_generated_names_and_addresses():
    configs = [ko.Transfer(partial(build_nested), size=SIZE).build_plan(2).config for _ in range(2)]
    assert configs[0] == configs[1]


def test_weights_none_discards_the_functions_weights():
    def build_constant():
        model = keras.Sequential([keras.Input((SIZE, SIZE, 3)), layers.Conv2D(2, 1, use_bias=False)])
        model.set_weights([np.ones((1, 1, 3, 2))])
        return model

    kernels = [build_custom_network(build_constant, weights=weights).get_weights()[2] for weights in (None, "none")]
    assert (kernels[0] == 1).all() and np.abs(kernels[1]).max() != 1 and np.ptp(kernels[1]) > 0


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_heat_under_a_users_head_equals_grad_cam_from_true_gradients(reduction):
    model = build_custom_network(partial(build_with_head, reduction=reduction), hidden=5)
    last_map = next(layer for layer in model.layers if isinstance(layer, layers.Conv2D)).output
    features = tf.constant(keras.Model(model.input, last_map)(IMAGES))
    with tf.GradientTape() as tape:
        tape.watch(features)
        logits = keras.Model(last_map, model.output["logits"])(features)
        margin = (logits[:, 1] - logits[:, 0]) / 2
    expected = np.einsum("nhwc,nc->nhw", features, np.mean(tape.gradient(margin, features), axis=(1, 2)))
    heat = to_numpy(model(IMAGES)["heat"])
    np.testing.assert_allclose(heat[..., 1] - heat[..., 0], expected, atol=0.03 * np.abs(expected).max())


APPLICATIONS = [name for name in dir(applications) if name[0].isupper()]


@pytest.mark.parametrize("name", APPLICATIONS)
def test_application_gets_its_own_preprocessing(name):
    constructor = getattr(applications, name)
    scaling = ko.Backbone(constructor).get_scaling(None)
    actual = ((IMAGES - scaling.mean) / scaling.std)[..., :: -1 if scaling.bgr else 1]
    module = constructor.__module__.rpartition(".")[2]
    np.testing.assert_allclose(actual, getattr(applications, module).preprocess_input(IMAGES.copy()), atol=1e-3)


def build_as_keras_guide(input_shape):
    """Augmentation and preprocess_input round a frozen base, under a head of its own."""
    base = keras.Sequential([keras.Input(input_shape), layers.Conv2D(3, 3, bias_initializer="random_normal")])
    x = applications.resnet.preprocess_input(layers.RandomFlip()(images := keras.Input(input_shape)))
    return keras.Model(images, layers.Dense(4)(layers.GlobalAveragePooling2D()(base(x, training=False))))


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [
        (build_sequential, IMAGES),
        (build_as_keras_guide, IMAGES),
        (Subclassed, IMAGES),
        (lambda: keras.Sequential([layers.Conv2D(2, 3)]), IMAGES / 127.5 - 1),
        (ko.Backbone(build_sequential, "unit"), IMAGES / 255),
        (ko.Backbone(build_sequential, lambda images: images[..., ::-1] - [1, 2, 3]), IMAGES[..., ::-1] - [1, 2, 3]),
    ],
)
def test_function_gets_declared_or_evident_preprocessing(backbone, expected):
    np.testing.assert_allclose(compute_output(build_custom_network(backbone), "standardise"), expected, atol=1e-3)


def test_validate_accepts_model_in_style_of_keras_guide():
    ko.Transfer(build_as_keras_guide, size=SIZE).validate(2)


def test_departures_name_a_users_backbone():
    classifiers = (ko.Average(network=ko.Transfer(ko.Backbone(function))) for function in (build_nested, Subclassed))
    studies = [ko.Study(classify=classifier, split=ko.CrossValidation(2)) for classifier in classifiers]
    assert "build_nested" in describe_departures(*studies)[-1]


def test_fetch_weights_rejects_two_backbones_of_one_name(tmp_path):
    def study(profile):
        first, second = (ko.Transfer(partial(build_with_head, reduction=layer), SIZE) for layer in REDUCTIONS[:2])
        return ko.Study(classify=ko.Average(first=first, second=second), split=ko.CrossValidation(2))

    with pytest.raises(Refusal, match="Two backbones are named build_with_head"):
        ko.fetch_weights(study, tmp_path)


def test_weights_directory_replaces_the_function(tmp_path):
    calls = []

    def download(input_shape):
        calls.append(1)
        return build_nested(input_shape)

    expected = compute_output(build_custom_network(download), "pooled")
    path = ko.Backbone(download).copy_weights(SIZE, "own", tmp_path)
    calls.clear()
    assert ko.Backbone(download).copy_weights(SIZE, "own", tmp_path) == path
    np.testing.assert_allclose(
        compute_output(build_custom_network(download, weights=str(tmp_path)), "pooled"), expected
    )
    assert not calls


class Unregistered(layers.Layer):
    def call(self, x):
        return 2 * x


@keras.saving.register_keras_serializable("tests")
class NeedsFlex(layers.Layer):
    def call(self, x):
        return tf.math.bessel_i0e(x)


@keras.saving.register_keras_serializable("tests")
class IncompleteConfig(layers.Layer):
    def __init__(self, gain=1.0, **kwargs):
        super().__init__(**kwargs)
        self.gain = gain

    def call(self, x):
        return self.gain * x

    def get_config(self):
        return {"name": self.name}


def append_to_convolution(create_layer):
    return lambda: keras.Sequential([layers.Conv2D(2, 3), create_layer()])


def build_trained():
    return keras.Sequential([layers.Conv2D(2, 3, bias_initializer="random_normal")])


@pytest.mark.parametrize(
    ("backbone", "settings", "message"),
    [
        (append_to_convolution(lambda: layers.Lambda(lambda x: x + 1)), {}, "Replace a Lambda"),
        (append_to_convolution(Unregistered), {}, "Could not locate class 'Unregistered'.*register_keras_serializable"),
        (append_to_convolution(NeedsFlex), {}, "cannot be exported to TFLite: .* BesselI0e"),
        (append_to_convolution(lambda: IncompleteConfig(3.0)), {}, "gives other outputs"),
        (append_to_convolution(lambda: layers.Reshape((-1, 2))), {}, "Grad-CAM needs a feature map"),
        (build_trained, {}, "preprocessing is unknown"),
        (ko.Backbone(build_trained, preprocessing=np.sqrt), {}, r"must be \(pixel - mean\) / std"),
        (lambda: build_nested((8, 8, 3)), {}, r"no model for inputs of shape \(16, 16, 3\)"),
        (lambda: None, {}, "returned NoneType"),
        (build_sequential, {"weights": "hub"}, "has no weights=hub"),
        (build_sequential, {"standardise": "slice"}, "expects pixels in 0 to 255"),
        (build_sequential, {"attention": True}, "reads 3 stages"),
    ],
)
def test_validate_rejects_backbone_before_training(backbone, settings, message):
    with pytest.raises(Refusal, match=message):
        ko.Transfer(backbone, size=SIZE, **settings).validate(2)


def test_stored_graph_is_loaded_in_safe_mode():
    config = ko.Transfer(build_sequential, size=SIZE).build_plan(2).config
    graph = json.loads(config["graph"])
    entry = next(entry for entry in graph["config"]["layers"] if entry["class_name"] == "ReLU")
    entry |= keras.saving.serialize_keras_object(layers.Lambda(lambda x: x, name=entry["name"]))
    with pytest.raises(Refusal, match="cannot be rebuilt without code"):
        build(config | {"graph": json.dumps(graph)})
