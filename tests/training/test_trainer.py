"""Which weights and statistics each stage changes, and that neither sharing nor resuming changes a result."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers

import keras_ovary as ko
from keras_ovary.errors import Refusal
from keras_ovary.training import trainer
from keras_ovary.training.examples import Examples, derive_seed
from keras_ovary.training.frozen import FrozenCache
from keras_ovary.training.model_cache import ModelCache
from keras_ovary.training.traced import TracedNetwork
from keras_ovary.training.trainer import Trainer

HEAD = {"hidden", "logits"}


def build_pretrained():
    """Frozen, with Keras's momentum of 0.99, and with the statistics of inputs in 0 to 255."""
    stem = keras.Sequential([layers.Conv2D(4, 3, 2), layers.BatchNormalization(), layers.ReLU()])
    model = keras.Sequential([keras.Input((32, 32, 3)), stem, layers.Conv2D(4, 3, 2), layers.BatchNormalization()])
    rng = np.random.default_rng(0)
    model.set_weights(
        [rng.normal(0, 0.3, w.shape) if w.ndim > 1 else rng.uniform(1, 2, w.shape) for w in model.weights]
    )
    for layer in stem.layers[1], model.layers[-1]:
        layer.moving_variance.assign(np.full(4, 3000))
    model.trainable = False
    return model


PRETRAINED = ko.Backbone(build_pretrained, preprocessing="caffe")


def make_examples(first=0, count=8):
    def draw(key, rng):
        image = np.random.default_rng(key).uniform(0, 150, (32, 32, 3)) + 100 * (key % 2)
        return image + (0 if rng is None else rng.uniform(0, 5)), None

    keys = list(range(first, first + count))
    return Examples(keys, draw, np.array(keys) % 2, np.ones(count))


def make_plan(*stages, backbone=PRETRAINED, weights=None, views=None, standardise="pretrained", batch=4, **settings):
    schedule = ko.Schedule(*stages, batch=batch, **settings)
    part = ko.Transfer(backbone, 32, weights, 4, 0.5, views=views, standardise=standardise, schedule=schedule)
    return part.build_plan(2)


def make_network(*stages, **settings):
    return TracedNetwork(make_plan(*stages, **settings))


def make_resnet(*stages, **settings):
    return make_network(*stages, backbone="resnet18_half", weights="none", **settings)


def get_weights(network):
    return {(layer.name, weight.name): weight.numpy() for layer in network.model.layers for weight in layer.weights}


def train(network, directory, seed=0, first=0):
    checkpoint = directory / f"{seed}"
    history = Trainer(network, seed, checkpoint, "test").train(make_examples(first), make_examples(50), directory / "c")
    checkpoint.unlink()
    return history


def find_changed_layers(before, after):
    """The layers whose weights differ, and those whose moving statistics do."""
    keys = [key for key in before if not np.array_equal(before[key], after[key])]
    return tuple({layer for layer, weight in keys if weight.startswith("moving") == moving} for moving in (False, True))


def record_changes_by_phase(network, directory, monkeypatch):
    changes, run_phase = {}, Trainer._run_phase

    def record(self, phase, training, validation, state):
        before = get_weights(network)
        state.best_loss = np.inf
        run_phase(self, phase, training, validation, state)
        changes[phase.name] = find_changed_layers(before, get_weights(network))

    monkeypatch.setattr(Trainer, "_run_phase", record)
    train(network, directory)
    return changes


def get_batch_norm_names(network):
    return {layer.name for layer in network.batch_norms}


def test_layers_unfreeze_one_by_one(tmp_path, monkeypatch):
    network = make_resnet(ko.Head(0.02, 1), ko.Unfreeze(0.01, 1, blocks=1, by="layer"), optimizer="nesterov")
    last, changes = HEAD | {"layer2_1.conv2", "layer2_1.bn2"}, record_changes_by_phase(network, tmp_path, monkeypatch)
    assert {phase: trained for phase, (trained, _) in changes.items()} == {
        "head": HEAD,
        "down to layer2_1.conv2": last,
        "down to layer2_1.conv1": last | {"layer2_1.conv1", "layer2_1.bn1"},
    }


def test_users_frozen_nested_model_unfreezes_layer_by_layer(tmp_path, monkeypatch):
    network = make_network(ko.Unfreeze(0.01, 1, by="layer"))
    first, second = ({layer.name for layer in block.layers if layer.weights} for block in network.blocks)
    changes = record_changes_by_phase(network, tmp_path, monkeypatch).values()
    assert [trained for trained, _ in changes] == [HEAD | second, HEAD | first | second]


@keras.saving.register_keras_serializable("tests")
class SubclassedNetwork(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.stem = keras.Sequential([layers.Conv2D(3, 3, 2), layers.BatchNormalization(), layers.Dropout(0.1)])
        self.top = layers.Conv2D(4, 3, 2)

    def build(self, input_shape):
        self.call(keras.KerasTensor(input_shape))

    def call(self, images):
        return self.top(self.stem(images / 255))


def test_subclassed_model_unfreezes_layer_by_layer_without_cache():
    network = make_network(ko.Unfreeze(0.01, 1, by="layer"), backbone=SubclassedNetwork, views=2)
    models = (network.get_compiled_model(phase) for phase in network.phases)
    kernels = [[tuple(weight.shape) for weight in model.trainable_weights if weight.ndim == 4] for model in models]
    assert kernels == [[(3, 3, 3, 4)], [(3, 3, 3, 3), (3, 3, 3, 4)]]
    assert network.trunk is None and len(network.batch_norms) == 1


def test_held_batch_norm_keeps_pretrained_statistics(tmp_path):
    network = make_network(ko.Head(0.01, 1), ko.Unfreeze(0.01, 1, blocks=1), batch_norm="held", views=2)
    network.reset(0)
    before = get_weights(network)
    train(network, tmp_path)
    assert find_changed_layers(before, get_weights(network)) == (HEAD | {network.blocks[1].layers[0].name}, set())


def test_cached_layers_get_statistics_once_and_unfrozen_ones_keep_moving(tmp_path, monkeypatch):
    network = make_network(ko.Head(0.01, 1), ko.Unfreeze(0.01, 1, blocks=1, by="block"), views=2)
    network.reset(0)
    before = get_weights(network)
    changes = record_changes_by_phase(network, tmp_path, monkeypatch)
    assert changes["head"] == (HEAD, set())
    assert changes["top 1 blocks"][1] == {network.batch_norms[1].name}
    assert find_changed_layers(before, get_weights(network))[1] == get_batch_norm_names(network)


@pytest.mark.parametrize(
    ("stage", "settings"),
    [
        (ko.Head(0.02, 2), {"standardise": "training set", "patience": 10, "optimizer": "nesterov"}),
        (ko.Unfreeze(0.05, 2), {}),
        (ko.Unfreeze(0.05, 2), {"decay": ko.Cosine()}),
        (ko.Unfreeze(0.05, 2, blocks=1), {"standardise": "training set", "views": 1}),
        (ko.Head(0.02, 2), {"standardise": "training set", "batch_norm": "held"}),
        (ko.Head(0.02, 2), {"standardise": "slice", "batch_norm": "held", "views": 1}),
        (ko.Head(0.02, 2), {"weights": "none", "batch_norm": "held"}),
        (ko.Unfreeze(0.01, 2), {"backbone": "resnet18_half", "weights": "none"}),
    ],
)
def test_moving_statistics_match_the_data_at_every_validation(stage, settings, tmp_path, monkeypatch):
    network, images, errors = (
        make_network(stage, batch=8, **settings),
        make_examples().draw_batch(range(8), None)[0],
        [],
    )
    probe = keras.Model(network.model.input, [layer.input for layer in network.batch_norms])

    def measure_errors(*_):
        for layer, inputs in zip(network.batch_norms, probe(images), strict=True):
            inputs = np.asarray(inputs, float)
            mean, std = inputs.mean(axis=(0, 1, 2)), inputs.std(axis=(0, 1, 2))
            errors.append(np.abs([layer.moving_mean.numpy() - mean, layer.moving_variance.numpy() ** 0.5 - std]) / std)
        return 1 / len(errors), 0.5

    monkeypatch.setattr(Trainer, "evaluate", measure_errors)
    train(network, tmp_path)
    assert len(errors) == 2 * len(network.batch_norms)
    assert max(map(np.max, errors)) < 0.05


def test_earlier_job_changes_no_result(tmp_path):
    stages = ko.Head(epochs=2), ko.Unfreeze(0.001, 2, blocks=1)
    callbacks = [keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)]
    network = make_network(*stages, views=2, decay=ko.Cosine(), optimizer=keras.optimizers.Nadam(), callbacks=callbacks)
    history, weights = train(network, tmp_path), get_weights(network)
    train(network, tmp_path, seed=1, first=20)
    assert find_changed_layers(weights, get_weights(network))[0]
    assert train(network, tmp_path) == history
    assert find_changed_layers(weights, get_weights(network)) == (set(), set())


def test_unfreezing_stops_and_restores_best_epoch_without_improvement(tmp_path, monkeypatch):
    network = make_network(ko.Head(0.01, 9), ko.Unfreeze(0.01, 9, by="block"), views=1, patience=2)
    losses, snapshots = iter([0.9, 0.5, 0.6, 0.7, 0.8, 0.8]), []

    def evaluate(*_):
        snapshots.append(get_weights(network))
        return next(losses), 0.5

    monkeypatch.setattr(Trainer, "evaluate", evaluate)
    assert [epoch["stage"] for epoch in train(network, tmp_path)] == ["head"] * 4 + ["top 1 blocks"] * 2
    assert find_changed_layers(snapshots[1], get_weights(network)) == (set(), set())


def test_cache_matches_network_output_and_computes_each_view_once(tmp_path):
    network, drawn_keys = make_resnet(ko.Unfreeze(0.01, 1, blocks=2), views=3, batch_norm="held"), []
    plain = make_examples()
    counted = replace(plain, draw=lambda key, rng: drawn_keys.append(key) or plain.draw(key, rng))
    for _ in range(2):
        cache = FrozenCache(network.trunk, tmp_path, "")
        cache.fill(counted, 3, "test")
    assert len(drawn_keys) == 8 * 3
    (phase,) = network.phases
    logits = network.get_compiled_model(phase)(cache.get_outputs(phase.source, plain, 3).draw_batch(range(8), None)[0])
    np.testing.assert_allclose(logits, network.model(plain.draw_batch(range(8), None)[0])["logits"], atol=0.03)


def test_fine_tuning_moves_lower_blocks_less(tmp_path):
    network = make_resnet(ko.FineTune(1e-2, 1, blocks=2, top=1e-3, taper=0.5), batch_norm="held", batch=8)
    network.reset(0)
    before = get_weights(network)
    train(network, tmp_path)
    # Adam's first step moves a weight by the rate itself.
    steps = {name: np.abs(weight - before[name]).max() for name, weight in get_weights(network).items()}
    rates = [steps[layer, "kernel"] for layer in ("logits", "layer2_1.conv2", "layer2_0.conv2", "layer1_1.conv2")]
    assert rates == pytest.approx([1e-2, 1e-3, 5e-4, 0], rel=0.05)


@pytest.mark.parametrize("rate", [0.03, keras.optimizers.schedules.ExponentialDecay(0.03, 1, 0.5)])
def test_keras_optimizer_keeps_its_learning_rate(rate, tmp_path):
    optimizer = keras.optimizers.Adam(rate)
    network = make_network(ko.Head(epochs=1), optimizer=optimizer, batch=8)
    network.reset(0)
    before = get_weights(network)["logits", "bias"]
    train(network, tmp_path)
    assert np.abs(get_weights(network)["logits", "bias"] - before).max() == pytest.approx(0.03, rel=0.02)
    assert not optimizer.built


def test_resuming_restores_optimizer_and_callback_state(tmp_path, monkeypatch):
    callbacks = [
        keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=0.05),
        keras.callbacks.EarlyStopping("val_accuracy", patience=4, restore_best_weights=True),
    ]
    network = make_network(ko.Unfreeze(epochs=9), optimizer=keras.optimizers.AdamW(0.02), callbacks=callbacks)
    losses, rates, train_epoch = [0.9, 0.5, 0.48, 0.47, 0.46, 0.45], [], Trainer._train_epoch

    def train_one_epoch_per_call(self, model, phase, training, state, *arguments):
        if is_interrupted and vars(self).setdefault("first_epoch", len(state.scores)) < len(state.scores):
            raise KeyboardInterrupt
        rates.append(float(model.optimizer.learning_rate))
        monkeypatch.setattr(self, "evaluate", lambda *_: (losses[len(state.scores)], min(len(state.scores), 1)))
        return train_epoch(self, model, phase, training, state, *arguments)

    monkeypatch.setattr(Trainer, "_train_epoch", train_one_epoch_per_call)
    monkeypatch.setattr(trainer, "MAX_UNSAVED_SECONDS", 0)
    is_interrupted = False
    history, weights = train(network, tmp_path), get_weights(network)
    assert rates == pytest.approx([0.02, 0.02, 0.02, 0.01, 0.005, 0.0025])
    is_interrupted = True
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            train(network, tmp_path)
    assert train(network, tmp_path) == history
    assert rates[6:] == rates[:6]
    assert find_changed_layers(weights, get_weights(network)) == (set(), set())
    assert (callbacks[0].wait, callbacks[1].best_weights) == (0, None)


@pytest.mark.parametrize("suffix", [".h5", ".history", ".checkpoint"])
def test_flipped_byte_is_detected_and_deleting_the_file_recovers(suffix, tmp_path):
    cache, plan, weights = ModelCache(tmp_path), make_plan(ko.Head(0.01, 1), views=1), tmp_path / "net.weights.h5"
    arguments, path = ("net", plan, make_examples(), make_examples(50), 0, weights), weights.with_suffix(suffix)
    if suffix == ".checkpoint":
        history = Trainer(cache.get_traced_network(plan), 0, path, "net").train(*arguments[2:4], tmp_path / "frozen")
    else:
        history = cache.train(*arguments)
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)
    with pytest.raises(Refusal, match=f"{path} is damaged.*checksum"):
        cache.train(*arguments)
    path.unlink()
    assert cache.train(*arguments) == history


def test_seed_is_independent_of_memory_addresses():
    functions = [lambda image: image for _ in range(2)]
    assert derive_seed(0, functions[0]) == derive_seed(0, functions[1]) != derive_seed(0, lambda image: -image)
