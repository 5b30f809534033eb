"""Classification heads. They compute in float32, whatever the backbone does."""

import keras
from keras import KerasTensor, layers, tree

from keras_ovary.networks.backbones.base import Graph
from keras_ovary.networks.layers import Heat, NumericalHeat, SpatialSoftmax, resize

GATE_WIDTH = 64
GRID_CELL = 2


def build_classifier(graph: Graph, classes: int, hidden: int, dropout: float) -> dict[str, KerasTensor]:
    feature_map = graph.feature_maps[-1]
    if graph.pooled is None:
        pooled = layers.GlobalAveragePooling2D(name="pooled", dtype="float32")(feature_map)
        return _build_dense_head([feature_map], pooled, classes, hidden, dropout)
    pooled = layers.Identity(name="pooled", dtype="float32")(graph.pooled)
    logits = _build_dense_head([feature_map], pooled, classes, hidden, dropout)["logits"]
    # Global pooling commutes with a channel's shift, and shifting the vector costs less than shifting the map.
    _, *tail = keras.Model(feature_map, logits).operations
    is_pooling = isinstance(tail[0], layers.GlobalAveragePooling2D | layers.GlobalMaxPooling2D)
    has_one_reader = sum(any(x is feature_map for x in tree.flatten(operation.input)) for operation in tail) == 1
    head_input = tail[0].output if is_pooling and has_one_reader else feature_map
    heat = NumericalHeat(keras.Model(head_input, logits), name="heat", dtype="float32")
    return {"logits": logits, "heat": heat(feature_map, head_input, logits)}


def build_attention_classifier(stages: list[KerasTensor], classes: int, dtype: str) -> dict[str, KerasTensor]:
    """Gates on a ResNet's stages 2 and 3, steered by stage 4, as in the skin study.

    One dense layer over the three pooled vectors is the sum of a dense layer on each.
    """
    *gated, deepest = stages[-3:]
    signal = layers.MaxPooling2D(GRID_CELL, padding="same", name="grid_pool", dtype=dtype)(deepest)
    maps, gates = [], []
    for number, features in enumerate(gated, 2):
        attention = _build_gate(features, signal, f"gate{number}", dtype)
        maps.append(layers.Multiply(name=f"gate{number}_attended", dtype="float32")([features, attention]))
        gates.append(resize(attention, gated[0].shape[1], f"gate{number}_shown", "float32"))
    maps.append(deepest)
    means = [
        layers.GlobalAveragePooling2D(name=f"pooled{number}", dtype="float32")(features)
        for number, features in enumerate(maps, 2)
    ]
    pooled = layers.Concatenate(name="pooled", dtype="float32")(means)
    return _build_dense_head(maps, pooled, classes, hidden=0, dropout=0.0) | {
        "attention": layers.Concatenate(name="attention", dtype="float32")(gates)
    }


def _build_gate(features: KerasTensor, signal: KerasTensor, name: str, dtype: str) -> KerasTensor:
    """The additive gate of Schlemper et al. 2019, with a softmax over positions. It starts out uniform."""
    local = layers.Conv2D(GATE_WIDTH, 1, use_bias=False, name=f"{name}_local", dtype=dtype)(features)
    signal = layers.Conv2D(GATE_WIDTH, 1, name=f"{name}_signal", dtype=dtype)(signal)
    signal = resize(signal, features.shape[1], f"{name}_up", dtype)
    x = layers.ReLU(name=f"{name}_relu", dtype=dtype)(layers.Add(name=f"{name}_add", dtype=dtype)([local, signal]))
    x = layers.Conv2D(1, 1, use_bias=False, kernel_initializer="zeros", name=f"{name}_score", dtype="float32")(x)
    return SpatialSoftmax(name=f"{name}_softmax", dtype="float32")(x)


def _build_dense_head(
    maps: list[KerasTensor], pooled: KerasTensor, classes: int, hidden: int, dropout: float
) -> dict[str, KerasTensor]:
    first = layers.Dense(hidden, "relu", name="hidden", dtype="float32") if hidden else None
    last = layers.Dense(classes, name="logits", dtype="float32")
    outputs = [] if first is None else [first(pooled)]
    logits = last(layers.Dropout(dropout, name="dropout", dtype="float32")(outputs[0] if outputs else pooled))
    return {"logits": logits, "heat": Heat(first, last, name="heat", dtype="float32")(maps, [*outputs, logits])}
