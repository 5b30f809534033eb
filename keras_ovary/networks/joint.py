"""The joint network's heads: a light outline decoder, and features pooled under that outline."""

from keras import KerasTensor, layers, ops

from keras_ovary.networks.layers import resize

DECODER_WIDTH = 96
# In cells. Where nothing is outlined, what is pooled fades to zero.
MIN_AREA = 0.25


def build_joint_heads(
    read: list[KerasTensor], pooled: list[KerasTensor], size: int, dtype: str
) -> dict[str, KerasTensor]:
    """The decoder takes the encoder's maps `read`, on the middle one's grid. The maps `pooled` give `features`.

    `cells` holds those maps before pooling and then the two regions' weights, from which a heat map is drawn.
    """
    grid_size = read[len(read) // 2].shape[1]
    x = _concatenate_maps(read, grid_size, "read", dtype)
    x = layers.Conv2D(DECODER_WIDTH, 1, activation="relu", name="decoder_narrow", dtype=dtype)(x)
    for number, width in enumerate((DECODER_WIDTH, DECODER_WIDTH // 3), 1):
        x = layers.Conv2D(width, 3, padding="same", activation="relu", name=f"decoder_conv{number}", dtype=dtype)(x)
        x = layers.Conv2DTranspose(width // 2, 2, 2, activation="relu", name=f"decoder_up{number}", dtype=dtype)(x)
    outline = layers.Conv2D(1, 3, padding="same", name="mask_logits", dtype="float32")(x)
    regions = Regions(grid_size, name="regions", dtype="float32")(outline)
    cells = _concatenate_maps(pooled, grid_size, "pooled", dtype)
    return {
        "mask": resize(outline, size, "mask", "float32"),
        "features": Pool(name="features", dtype="float32")(cells, regions),
        "cells": layers.Concatenate(name="cells", dtype="float32")([cells, regions]),
    }


def _concatenate_maps(maps: list[KerasTensor], grid_size: int, name: str, dtype: str) -> KerasTensor:
    parts = []
    for number, x in enumerate(maps):
        x = x if x.shape[1] == grid_size else resize(x, grid_size, f"{name}{number}_resized", dtype)
        norm = layers.LayerNormalization(epsilon=1e-6, center=False, scale=False, name=f"{name}{number}", dtype=dtype)
        parts.append(norm(x))
    return layers.Concatenate(name=name, dtype=dtype)(parts)


class Regions(layers.Layer):
    """From the outline's logits to two sets of weights on a coarser grid: the lesion, and a band along its edge."""

    def __init__(self, grid_size: int, **kwargs: str) -> None:
        super().__init__(**kwargs)
        self.grid_size = grid_size

    def call(self, outline: KerasTensor) -> KerasTensor:
        cell_size = outline.shape[1] // self.grid_size
        coverage = ops.average_pool(ops.sigmoid(outline), cell_size, cell_size)
        local_coverage = ops.average_pool(coverage, 3, 1, "same")
        regions = ops.concatenate([coverage, 4 * local_coverage * (1 - local_coverage)], axis=-1)
        return regions / (ops.sum(regions, (1, 2), keepdims=True) + MIN_AREA)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], self.grid_size, self.grid_size, 2


class Pool(layers.Layer):
    """A map's mean in each region, concatenated."""

    def call(self, cells: KerasTensor, regions: KerasTensor) -> KerasTensor:
        return ops.concatenate([ops.sum(cells * region, (1, 2)) for region in ops.split(regions, 2, axis=-1)], axis=-1)

    def compute_output_shape(self, cells_shape: tuple) -> tuple:
        return cells_shape[0], 2 * cells_shape[-1]
