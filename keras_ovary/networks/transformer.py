"""The layers of a vision transformer. Tokens are (N, 1 + patches, width), led by the class token."""

from typing import Any

import keras
from keras import KerasTensor, layers, ops


def apply_transformer_block(x: KerasTensor, head_count: int, epsilon: float, block: str, dtype: str) -> KerasTensor:
    def identify(part: str) -> dict[str, str]:
        return {"name": f"{block}.{part}", "dtype": dtype}

    width = x.shape[-1]
    branch = layers.LayerNormalization(epsilon=epsilon, **identify("norm1"))(x)
    branch = Attend(head_count, **identify("attend"))(TokenDense(3 * width, **identify("qkv"))(branch))
    x = ScaledSum(width, **identify("layer_scale1"))([x, TokenDense(width, **identify("projection"))(branch)])
    branch = layers.LayerNormalization(epsilon=epsilon, **identify("norm2"))(x)
    branch = TokenDense(width, **identify("fc2"))(TokenDense(4 * width, "gelu", **identify("fc1"))(branch))
    return ScaledSum(width, **identify("layer_scale2"))([x, branch])


def reshape_to_map(tokens: KerasTensor, name: str, dtype: str) -> KerasTensor:
    grid_size = round((tokens.shape[1] - 1) ** 0.5)
    x = layers.Cropping1D((1, 0), name=f"{name}_patches", dtype=dtype)(tokens)
    return layers.Reshape((grid_size, grid_size, tokens.shape[-1]), name=name, dtype=dtype)(x)


class TokenDense(layers.Dense):
    """All tokens go through one matrix product; TensorFlow would otherwise form a kernel gradient for each image."""

    def call(self, inputs: KerasTensor) -> KerasTensor:
        flat = super().call(ops.reshape(inputs, (-1, inputs.shape[-1])))
        return ops.reshape(flat, (-1, inputs.shape[1], self.units))


class Attend(layers.Layer):
    """Multi-head attention, from each token's concatenated query, key and value."""

    def __init__(self, head_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.head_count = head_count

    def call(self, qkv: KerasTensor) -> KerasTensor:
        token_count, width = qkv.shape[1], qkv.shape[2] // 3
        head_width = width // self.head_count
        heads = ops.transpose(ops.reshape(qkv, (-1, token_count, 3 * self.head_count, head_width)), (0, 2, 1, 3))
        query, key, value = ops.split(heads, 3, axis=1)
        attention = ops.softmax(ops.matmul(query * head_width**-0.5, ops.swapaxes(key, 2, 3)))
        return ops.reshape(ops.swapaxes(ops.matmul(attention, value), 1, 2), (-1, token_count, width))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:2], input_shape[2] // 3)


class ScaledSum(layers.Layer):
    """A residual connection whose branch is scaled per channel."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale_initializer = keras.initializers.Constant(0.1)
        self.scale = self.add_weight((width,), self.scale_initializer, name="scale")

    def call(self, inputs: list[KerasTensor]) -> KerasTensor:
        return inputs[0] + inputs[1] * self.scale

    def compute_output_shape(self, input_shape: list[tuple]) -> tuple:
        return input_shape[0]


class Positions(layers.Layer):
    """Flattens a map of patches into tokens and adds each one's position. The class token is its position alone."""

    def build(self, input_shape: tuple) -> None:
        self.positions_initializer = keras.initializers.RandomNormal(stddev=0.02, seed=0)
        shape = self.compute_output_shape(input_shape)[1:]
        self.positions = self.add_weight(shape, self.positions_initializer, name="positions")

    def call(self, patches: KerasTensor) -> KerasTensor:
        tokens = ops.reshape(patches, (-1, self.positions.shape[0] - 1, patches.shape[-1]))
        return ops.pad(tokens, ((0, 0), (1, 0), (0, 0))) + self.positions

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], 1 + input_shape[1] * input_shape[2], input_shape[3]
