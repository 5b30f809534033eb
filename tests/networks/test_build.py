import keras
import numpy as np
import pytest
from keras import ops

import keras_ovary as ko
from keras_ovary.errors import Refusal
from keras_ovary.networks.build import build, copy_by_name, list_blocks, reinitialise, set_standardisation

CLASSIFIER = {"kind": "classifier", "backbone": "resnet18", "variant": "hub", "size": 64}
CLASSIFIER |= {"classes": 3, "hidden": 16, "dropout": 0.5}
ATTENTION = {"kind": "attention", "backbone": "resnet18", "variant": "hub", "size": 64, "classes": 2}
UNET = {"kind": "unet", "encoder": None, "size": 64, "width": 2}
NESTED = UNET | {"kind": "unet_plus_plus", "depth": 4, "variant": "hub"}
IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 64, 64, 3)).astype("float32")
to_numpy = ops.convert_to_numpy


@pytest.fixture(scope="module")
def shared_model():
    return build(CLASSIFIER)


@pytest.fixture
def model(shared_model):
    reinitialise(shared_model, 0)
    return shared_model


def compute_gradient(function, x):
    x = ops.convert_to_tensor(x)
    if keras.backend.backend() == "jax":
        import jax

        return to_numpy(jax.grad(function)(x))
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(x)
        value = function(x)
    return to_numpy(tape.gradient(value, x))


def randomise(layer):
    rng = np.random.default_rng(1)
    layer.set_weights([rng.normal(0, 0.2, weights.shape) for weights in layer.get_weights()])


@pytest.mark.parametrize("hidden", [0, 16])
def test_heat_equals_grad_cam_from_true_gradients(hidden):
    model = build(CLASSIFIER | {"hidden": hidden})
    randomise(model.get_layer("hidden" if hidden else "logits"))
    last = list_blocks(model)[-1].output
    features, heat = map(to_numpy, keras.Model(model.input, [last, model.output["heat"]])(IMAGES))
    head = keras.Model(last, model.output["logits"])
    assert heat.max() > 0
    for direction, actual in zip(np.eye(3, dtype="float32") - 1 / 3, np.moveaxis(heat, -1, 0), strict=True):
        weights = compute_gradient(lambda x, direction=direction: ops.sum(head(x) * direction), features).mean(
            axis=(1, 2)
        )
        np.testing.assert_allclose(actual, np.einsum("nhwc,nc->nhw", features, weights).clip(0), atol=1e-5)


def test_attention_heat_sums_to_logit_margin_and_gates_average_one():
    model = build(ATTENTION)
    for gate in ("gate2_score", "gate3_score"):
        randomise(model.get_layer(gate))
    outputs = keras.tree.map_structure(to_numpy, model(IMAGES))
    signed = outputs["heat"][..., 0] - outputs["heat"][..., 1]
    margin = outputs["logits"][:, 0] - outputs["logits"].mean(axis=1)
    np.testing.assert_allclose(signed.sum(axis=(1, 2)), margin, atol=1e-4)
    np.testing.assert_allclose(outputs["attention"].mean(axis=(1, 2)), 1, atol=1e-4)
    assert outputs["attention"].min() >= 0
    assert outputs["attention"].std(axis=(1, 2)).min() > 0.01


def test_classifier_submodels_exclude_heat_layer(model):
    pooled = model.get_layer("pooled").output
    head = keras.Model(pooled, model.output["logits"])
    np.testing.assert_array_equal(
        to_numpy(head(keras.Model(model.input, pooled)(IMAGES))), to_numpy(model(IMAGES)["logits"])
    )
    assert "heat" not in {layer.name for layer in keras.Model(model.input, model.output["logits"]).layers}
    assert model.get_layer("heat").weights == []
    assert len(keras.Model(model.input, model.output["heat"]).weights) == len(model.weights)


def test_standardisation_changes_inside_a_traced_graph(model):
    first = keras.Model(model.input, model.get_layer("standardise").output)
    first.predict_on_batch(IMAGES)
    set_standardisation(model, [10, 20, 30], [2, 4, 0])
    np.testing.assert_allclose(first.predict_on_batch(IMAGES), (IMAGES - [10, 20, 30]) / [2, 4, 1], atol=1e-4)
    assert first.trainable_weights == []


def test_reinitialise_equals_fresh_build(model):
    new_network = build(CLASSIFIER, seed=7)
    set_standardisation(model, 1, 2)
    model(IMAGES, training=True)
    reinitialise(model, 7)
    assert all(map(np.array_equal, model.get_weights(), new_network.get_weights()))
    first, second = (to_numpy(model(IMAGES, training=True)["logits"]) for _ in range(2))
    np.testing.assert_array_equal(first, to_numpy(new_network(IMAGES, training=True)["logits"]))
    assert not np.array_equal(first, second)


def test_reinitialise_depends_on_seed_and_layer_name(model):
    kernels = [model.get_layer(name).get_weights()[0] for name in ("layer1_0.conv1", "layer1_0.conv2")]
    assert not np.array_equal(*kernels)
    masks = []
    for seed in (1, 1, 2):
        reinitialise(model, seed)
        masks.append(to_numpy(model.get_layer("dropout")(np.ones((4, 16), "float32"), training=True)))
    assert np.array_equal(masks[0], masks[1]) and not np.array_equal(masks[0], masks[2])


@pytest.mark.parametrize("encoder", [None, "resnet18"])
def test_pruned_model_keeps_lower_levels(encoder):
    config = NESTED | {"encoder": encoder}
    whole, pruned = build(config, seed=1), build(config | {"level": 2}, seed=2)
    copy_by_name(whole, pruned)
    full, short = (keras.tree.map_structure(to_numpy, network(IMAGES)) for network in (whole, pruned))
    np.testing.assert_allclose(full["mask"], full["levels"][..., 3:], atol=1e-5)
    np.testing.assert_allclose(short["mask"], full["levels"][..., 1:2], atol=1e-5)
    np.testing.assert_allclose(short["levels"], full["levels"][..., :2], atol=1e-5)
    assert pruned.count_params() < whole.count_params() / 10
    with pytest.raises(ValueError, match="No such layer"):
        copy_by_name(pruned, whole)


def test_published_unet_has_expected_parameter_count():
    # Two classes in place of our one logit give the well-known 31,031,810 for RGB input.
    assert sum(int(np.prod(w.shape)) for w in build(UNET | {"width": 64}).trainable_weights) + 65 == 31_031_810


def test_segmenter_fits_training_masks():
    network = build(NESTED | {"size": 16, "depth": 2, "width": 4})
    targets = np.random.default_rng(0).integers(0, 2, (8, 4, 4, 1)).repeat(4, 1).repeat(4, 2).astype("float32")
    images = 60 + 100 * targets.repeat(3, -1)
    trainer = keras.Model(network.input, network.output["levels"])
    trainer.compile(keras.optimizers.Adam(0.03), ko.Tversky(0.7, 0.3).create_function(None), jit_compile=False)
    for _ in range(60):
        trainer.train_on_batch(images, targets)
    assert np.mean((to_numpy(network(images)["mask"]) > 0) == targets) > 0.95


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"kind": "transformer"}, "upgrade keras-ovary"),
        (CLASSIFIER | {"backbone": "resnet19"}, "Choose one of: inception_v3"),
        (CLASSIFIER | {"backbone": "inception_v3"}, "at least 75 pixels, not 64"),
        (CLASSIFIER | {"variant": "keras"}, "variant hub, not 'keras'"),
        (CLASSIFIER | {"classes": 1, "size": 64.5}, "2 errors"),
        (CLASSIFIER | {"dropout": 50}, "below 1, not 50"),
        (ATTENTION | {"backbone": "vgg16"}, "reads 3 stages of its backbone, and VGG16 declares 0"),
        (UNET | {"size": 100}, "multiple of 16, not 100. Use 112"),
        (NESTED | {"encoder": "resnet18_half"}, "reads 5 stages .* declares 3. Choose one of: resnet18, resnet34"),
        (NESTED | {"depth": 5}, "at most 4"),
        (NESTED | {"level": 0}, "level from 1 to 4, not 0"),
    ],
)
def test_build_rejects_invalid_config(config, message):
    with pytest.raises(Refusal, match=message):
        build(config)
