"""DINOv2-small (Oquab et al. 2023): a vision transformer that reads patches of 14 pixels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from safetensors.numpy import load_file

from keras_ovary.networks.backbones.base import NetworkConfig
from keras_ovary.networks.backbones.built_in import BuiltInBackbone
from keras_ovary.networks.backbones.files import HubFile

if TYPE_CHECKING:
    from keras import KerasTensor, Layer

PATCH_SIZE, WIDTH, HEAD_COUNT, BLOCK_COUNT, EPSILON = 14, 384, 6, 12, 1e-6
_CHECKSUM = "sha256:ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
_MODULES = {"projection": "attention.output.dense", "fc1": "mlp.fc1", "fc2": "mlp.fc2"}


class DinoV2(BuiltInBackbone):
    has_batch_norm = False

    def build_blocks(self, x: KerasTensor, config: NetworkConfig, dtype: str) -> list[KerasTensor]:
        from keras import layers

        from keras_ovary.networks.transformer import Positions, apply_transformer_block, reshape_to_map

        x = layers.Conv2D(WIDTH, PATCH_SIZE, PATCH_SIZE, name="stem.patches", dtype=dtype)(x)
        tokens = [Positions(name="stem.positions", dtype=dtype)(x)]
        for number in range(BLOCK_COUNT):
            tokens.append(apply_transformer_block(tokens[-1], HEAD_COUNT, EPSILON, f"block{number}", dtype))
        maps = [reshape_to_map(x, f"map{number}", dtype) for number, x in enumerate(tokens)]
        if config["kind"] == "classifier":  # It reads the class token, as a map of one cell.
            x = layers.Cropping1D((0, tokens[-1].shape[1] - 1), name="top.class_token", dtype=dtype)(tokens[-1])
            x = layers.LayerNormalization(epsilon=EPSILON, name="top.layernorm", dtype=dtype)(x)
            maps.append(layers.Reshape((1, 1, WIDTH), name="top.cell", dtype=dtype)(x))
        return maps

    def read_weights(self, layers: Sequence[Layer], variant: str, path: Path) -> None:
        tensors = load_file(path)

        def join_modules(*modules: str) -> list[np.ndarray]:
            return [np.concatenate([tensors[f"{name}.{part}"] for name in modules]).T for part in ("weight", "bias")]

        for layer in layers:
            block, _, part = layer.name.partition(".")
            prefix = f"encoder.layer.{block.removeprefix('block')}." if block.startswith("block") else ""
            if part == "patches":
                kernel, bias = join_modules("embeddings.patch_embeddings.projection")
                layer.set_weights([kernel.swapaxes(0, 1), bias])
            elif part == "positions":
                layer.set_weights([_resize_positions(tensors, grid_size=layer.input.shape[1])])
            elif part == "qkv":
                modules = (f"{prefix}attention.attention.{name}" for name in ("query", "key", "value"))
                layer.set_weights(join_modules(*modules))
            elif part.startswith("layer_scale"):
                layer.set_weights([tensors[f"{prefix}{part}.lambda1"]])
            else:
                layer.set_weights(join_modules(prefix + _MODULES.get(part, part)))

    def find_config_errors(self, config: NetworkConfig) -> Iterator[str]:
        yield from super().find_config_errors(config)
        if (size := config["size"]) >= self.min_size and size % PATCH_SIZE:
            next_size = size + -size % PATCH_SIZE
            yield f"{self.title} needs a size that is a multiple of {PATCH_SIZE}, not {size}. Use {next_size}."


def _resize_positions(tensors: dict[str, np.ndarray], grid_size: int) -> np.ndarray:
    """With OpenCV, whose bicubic kernel is the one that DINOv2 was trained with."""
    first, grid = np.split(tensors["embeddings.position_embeddings"][0], [1])
    planes = grid.T.reshape(WIDTH, -1, round(len(grid) ** 0.5))
    resized = [cv2.resize(plane, (grid_size, grid_size), interpolation=cv2.INTER_CUBIC) for plane in planes]
    return np.concatenate([first + tensors["embeddings.cls_token"][0], np.stack(resized, axis=-1).reshape(-1, WIDTH)])


BACKBONES = [
    DinoV2(
        name="dinov2_small",
        title="DINOv2-small",
        files={"hub": HubFile("facebook/dinov2-small", _CHECKSUM)},
        read_blocks=(8, 10, 12),
        pool_blocks=(4, 5, 6, 8),  # The middle blocks separate textures best, and stay frozen.
        min_size=2 * PATCH_SIZE,
    )
]
