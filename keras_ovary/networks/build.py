"""From a config to a functional model, and what training does to a model as a whole.

Every model takes float32 (N, size, size, 3) in 0..255 and returns a dict of float32 tensors.
"""

import zlib
from typing import NamedTuple

import keras
import numpy as np
from keras import KerasTensor, layers
from numpy.typing import ArrayLike

from keras_ovary.networks import classifiers, segmenters
from keras_ovary.networks.backbones.base import SYMMETRIC, BaseBackbone
from keras_ovary.networks.configs import NetworkConfig, get_architecture, get_level, validate_config
from keras_ovary.networks.joint import build_joint_heads
from keras_ovary.networks.layers import create_input

# In grey levels. It bounds the gain of a channel that was constant in training.
MIN_STD = 1.0


class Block(NamedTuple):
    """A backbone's layers in graph order. The next block reads nothing but `output`."""

    name: str
    layers: list[layers.Layer]
    output: KerasTensor


def build(config: NetworkConfig, *, seed: int = 0, bfloat16: bool = False) -> keras.Model:
    """A model with random weights. `bfloat16` changes the arithmetic only: weights and outputs stay float32."""
    validate_config(config)
    model = keras.Model(*_build_graph(config, "mixed_bfloat16" if bfloat16 else "float32"), name=config["kind"])
    reinitialise(model, seed)
    return model


def load_backbone_weights(
    model: keras.Model, config: NetworkConfig, backbone: BaseBackbone, weights: str, seed: int = 0
) -> None:
    members = [layer for block in list_blocks(model) for layer in block.layers if layer.weights]
    backbone.load_weights(members, config, weights, seed)


def set_standardisation(model: keras.Model, mean: ArrayLike, std: ArrayLike) -> None:
    """Standardise by a training set's mean and standard deviation, in RGB order and 0..255 units."""
    values = mean, np.maximum(std, MIN_STD)
    model.get_layer("standardise").set_weights([np.full(3, value, "float32") for value in values])


def set_mask_prior(model: keras.Model, lesion_fraction: float) -> None:
    """Initialise a segmenter to that probability of lesion. From one half, small lesions take many epochs."""
    fraction = min(max(lesion_fraction, 0.005), 0.995)
    for layer in model.layers:
        if layer.name.endswith("_logits"):
            layer.bias.assign([np.log(fraction / (1 - fraction))])


def reinitialise(model: keras.Model, seed: int) -> None:
    """Reset every random generator, and redraw every weight whose layer holds its initializer.

    The values depend on `seed` and the layer's name alone. "standardise" returns to the pretrained values.
    """
    for layer in model.layers:
        layer_seed, weights = zlib.crc32(f"{seed} {layer.name}".encode()) >> 1, layer.weights
        weight_ids = set(map(id, weights))
        for index, state in enumerate(variable for variable in layer.variables if id(variable) not in weight_ids):
            state.assign([layer_seed + index, 0])
        for weight in weights:
            is_depthwise = isinstance(layer, layers.DepthwiseConv2D) and weight.name == "kernel"
            initializer = getattr(layer, f"{'depthwise' if is_depthwise else weight.name}_initializer", None)
            if isinstance(initializer, keras.Initializer):
                if "seed" in (settings := initializer.get_config()):
                    initializer = type(initializer).from_config(settings | {"seed": layer_seed})
                weight.assign(initializer(weight.shape, weight.dtype))


def list_blocks(model: keras.Model) -> list[Block]:
    """The backbone's blocks, bottom to top. Empty for a network without a backbone."""
    members: dict[str, list[keras.Operation]] = {}
    for operation in model.operations:
        if "." in operation.name:
            members.setdefault(operation.name.partition(".")[0], []).append(operation)
    return [
        Block(name, [layer for layer in operations if isinstance(layer, layers.Layer)], operations[-1].output)
        for name, operations in members.items()
    ]


def copy_by_name(source: keras.Model, target: keras.Model) -> None:
    """Copy weights between layers of equal name, as from a U-Net++ to its pruned form."""
    for layer in target.layers:
        if layer.weights:
            layer.set_weights(source.get_layer(layer.name).get_weights())


def _build_graph(config: NetworkConfig, dtype: str) -> tuple[KerasTensor, dict[str, KerasTensor]]:
    kind, size, backbone = config["kind"], config["size"], get_architecture(config)
    if backbone is None:
        images, x = create_input(size, SYMMETRIC)
        if kind == "unet":
            return images, segmenters.build_unet(x, config["width"], dtype)
        return images, segmenters.build_unet_plus_plus(x, config["width"], get_level(config), dtype)
    graph = backbone.build_graph(config, dtype)
    stages = list({x.shape[1]: x for x in graph.feature_maps}.values())  # The last block at each resolution.
    if kind == "classifier":
        outputs = classifiers.build_classifier(graph, config["classes"], config["hidden"], config["dropout"])
    elif kind == "joint":
        read, pooled = ([graph.feature_maps[index] for index in config[key]] for key in ("reads", "pools"))
        outputs = build_joint_heads(read, pooled, size, dtype)
    elif kind == "attention":
        outputs = classifiers.build_attention_classifier(stages, config["classes"], dtype)
    elif kind == "unet":
        outputs = segmenters.build_light_unet(stages, size, config["width"], dtype)
    else:
        outputs = segmenters.build_light_unet_plus_plus(stages, size, config["width"], get_level(config), dtype)
    return graph.images, outputs
