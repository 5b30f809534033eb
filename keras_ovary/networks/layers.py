"""The layers that Keras lacks, and the convolution unit that the architectures share.

Weight files address a layer by its class's name and its position in the graph, so neither may change.
"""

import math
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from keras_ovary.networks.backbones.base import Scaling

# PyTorch's settings: the hub weights were trained with them, and the statistics settle within a small cohort's epoch.
BATCH_NORM = {"momentum": 0.9, "epsilon": 1e-5}
KERNEL_INITIALIZER = "he_uniform"


def convolve(x: KerasTensor, filters: int, kernel: int, name: str, dtype: str, stride: int = 1) -> KerasTensor:
    """A convolution without bias. Padding is symmetric, which Keras's "same" is not at stride 2."""
    padding = "same" if stride == 1 else "valid"
    if stride > 1 and kernel > 1:
        x = layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad", dtype=dtype)(x)
    return layers.Conv2D(
        filters, kernel, stride, padding, use_bias=False, kernel_initializer=KERNEL_INITIALIZER, name=name, dtype=dtype
    )(x)


def normalise_and_rectify(x: KerasTensor, name: str, dtype: str) -> KerasTensor:
    x = layers.BatchNormalization(**BATCH_NORM, name=f"{name}_bn", dtype=dtype)(x)
    return layers.ReLU(name=f"{name}_relu", dtype=dtype)(x)


def resize(x: KerasTensor, size: int, name: str, dtype: str) -> KerasTensor:
    return layers.Resizing(size, size, "bilinear", name=name, dtype=dtype)(x)


def create_input(size: int, scaling: Scaling) -> tuple[KerasTensor, KerasTensor]:
    """A network's input, and its standardised form."""
    images = keras.Input((size, size, 3), dtype="float32", name="images")
    return images, Standardise(**asdict(scaling), name="standardise", dtype="float32")(images)


def list_sublayers(layer: layers.Layer) -> list[layers.Layer]:
    """The layer and all that it contains, in order of creation. Keras has a public accessor only for a model's."""
    children = layer._flatten_layers(include_self=False, recursive=False)
    return list(dict.fromkeys([layer, *(sublayer for child in children for sublayer in list_sublayers(child))]))


class Standardise(layers.Layer):
    """(pixel - mean) / std per RGB channel. Both are weights, so a fold can set its own without a new trace."""

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...], bgr: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bgr = bgr
        self.mean_initializer = keras.initializers.Constant(tuple(mean))
        self.std_initializer = keras.initializers.Constant(tuple(std))
        self.mean = self.add_weight((3,), self.mean_initializer, trainable=False, name="mean")
        self.std = self.add_weight((3,), self.std_initializer, trainable=False, name="std")

    def call(self, images: KerasTensor) -> KerasTensor:
        images = (images - self.mean) / self.std
        return ops.flip(images, axis=-1) if self.bgr else images

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape


class SpatialSoftmax(layers.Layer):
    """Softmax over the positions of a (N, h, w, 1) map, scaled to a mean of 1."""

    def call(self, scores: KerasTensor) -> KerasTensor:
        _, height, width, _ = scores.shape
        weights = ops.softmax(ops.reshape(scores, (-1, height * width)))
        return ops.reshape(weights * (height * width), (-1, height, width, 1))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape


class Heat(layers.Layer):
    """Grad-CAM (Selvaraju et al. 2017) of each class's logit minus the mean logit, without a backward pass.

    The head is piecewise linear in the maps' spatial means, so its gradient is a product of the dense kernels over the
    active hidden units. Several maps, in the order in which the head reads them, are summed on the first one's grid.
    """

    def __init__(self, hidden: layers.Dense | None, logits: layers.Dense, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Keras does not look inside a namespace. Otherwise freezing or reinitialising this layer would reach the head.
        self.head = SimpleNamespace(hidden=hidden, logits=logits)

    def call(self, maps: list[KerasTensor], head_outputs: list[KerasTensor]) -> KerasTensor:
        """`head_outputs` are those of the dense layers. Taking all of them keeps their kernels in any sub-model."""
        gradient = ops.convert_to_tensor(self.head.logits.kernel)
        gradient = ops.expand_dims(gradient - ops.mean(gradient, axis=1, keepdims=True), 0)
        if self.head.hidden is not None:
            is_active = ops.expand_dims(ops.cast(head_outputs[0] > 0, gradient.dtype), -1)
            by_class = ops.matmul(ops.swapaxes(gradient * is_active, 1, 2), ops.transpose(self.head.hidden.kernel))
            gradient = ops.swapaxes(by_class, 1, 2)
        grid, classes = maps[0].shape[1:3], gradient.shape[-1]
        total, start = 0, 0
        for features in maps:
            _, height, width, channels = features.shape
            heat = ops.matmul(
                ops.reshape(features, (-1, height * width, channels)), gradient[:, start : start + channels]
            )
            total += ops.image.resize(ops.reshape(heat, (-1, height, width, classes)), grid)
            start += channels
        return ops.relu(total / (grid[0] * grid[1]))

    def compute_output_spec(self, maps: list[KerasTensor], head_outputs: list[KerasTensor]) -> KerasTensor:
        return KerasTensor((*maps[0].shape[:3], head_outputs[-1].shape[-1]), self.compute_dtype)


class NumericalHeat(layers.Layer):
    """As `Heat`, under any head that starts from the map, or from its global average or maximum.

    Grad-CAM weighs a channel by its mean gradient, which is the logits' derivative for a shift of that whole channel.
    A finite difference gives it without a backward pass, which TFLite could not run.
    """

    STEP = 0.01

    def __init__(self, head: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.head = SimpleNamespace(model=head)

    def call(self, feature_map: KerasTensor, head_input: KerasTensor, logits: KerasTensor) -> KerasTensor:
        (_, height, width, channels), shape = feature_map.shape, head_input.shape[1:]
        rows = ops.reshape(head_input, (-1, 1, math.prod(shape[:-1]), channels))
        step = self.STEP * ops.mean(ops.abs(rows), (2, 3), keepdims=True) + 1e-6
        shifted = ops.reshape(rows + step * ops.expand_dims(ops.eye(channels), 1), (-1, *shape))
        shifted_logits = ops.reshape(self.head.model(shifted, training=False), (-1, channels, logits.shape[-1]))
        gradient = (shifted_logits - ops.expand_dims(logits, 1)) / step[:, 0]
        gradient -= ops.mean(gradient, axis=-1, keepdims=True)
        heat = ops.matmul(ops.reshape(feature_map, (-1, height * width, channels)), gradient)
        return ops.relu(ops.reshape(heat, (-1, height, width, logits.shape[-1])) / (height * width))

    def compute_output_spec(
        self, feature_map: KerasTensor, head_input: KerasTensor, logits: KerasTensor
    ) -> KerasTensor:
        return KerasTensor((*feature_map.shape[:3], logits.shape[-1]), self.compute_dtype)
