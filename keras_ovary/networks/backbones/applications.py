"""Built-in backbones from keras.applications, replayed under stable names and with the changes for hub weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_ovary.networks.backbones.base import NetworkConfig
from keras_ovary.networks.backbones.built_in import BuiltInBackbone

if TYPE_CHECKING:
    from keras import KerasTensor, Layer, Model

_PARTS = {"Conv2D": "conv", "DepthwiseConv2D": "conv", "BatchNormalization": "bn", "Activation": "relu", "ReLU": "relu"}
_PARTS |= {"MaxPooling2D": "pool", "AveragePooling2D": "pool", "ZeroPadding2D": "pad"}
_PARTS |= {"Add": "add", "Concatenate": "join"}


@dataclass(frozen=True, kw_only=True)
class ApplicationBackbone(BuiltInBackbone):
    constructor: str
    block_ends: Mapping[str, str | int]
    """The layer that ends each block, by its name in Keras, or by its index where Keras generates the name."""
    hub_epsilon: float = 1e-5

    def build_blocks(self, x: KerasTensor, config: NetworkConfig, dtype: str) -> list[KerasTensor]:
        from keras import layers, tree

        model, names = self._construct(config["size"])
        tensors, outputs = {id(model.layers[0].output): x}, {}
        for layer in model.layers[1:]:
            name = names[layer.name]
            settings = layer.get_config() | {"name": name, "dtype": dtype}
            x = tree.map_structure(lambda tensor: tensors[id(tensor)], layer.input)
            if config["variant"] == "hub":
                settings |= self._get_hub_settings(layer)
                # PyTorch counts the padding in an average, and pads a strided convolution on both sides.
                is_strided = isinstance(layer, layers.Conv2D) and layer.strides != (1, 1)
                if (is_strided or isinstance(layer, layers.AveragePooling2D)) and layer.padding == "same":
                    x = layers.ZeroPadding2D(1, name=f"{name}_pad", dtype=dtype)(x)
                    settings["padding"] = "valid"
            tensors[id(layer.output)] = outputs[name.partition(".")[0]] = type(layer).from_config(settings)(x)
        return list(outputs.values())

    def read_weights(self, layers: Sequence[Layer], variant: str, path: Path) -> None:
        if variant == "hub":
            super().read_weights(layers, variant, path)
            return
        # Keras's files list their layers in graph order, so they pass through the application as Keras builds it.
        model, names = self._construct(self.min_size)
        model.load_weights(path)
        sources = {names[layer.name]: layer for layer in model.layers[1:]}
        for layer in layers:
            layer.set_weights(sources[layer.name].get_weights())

    def sort_layers(self, layers: list[Layer]) -> list[Layer]:
        """A block's layers in the order in which they are numbered."""
        return layers

    def _construct(self, size: int) -> tuple[Model, dict[str, str]]:
        """Keras's model, and a stable name such as "mixed3.conv2" for each of its layers."""
        from keras import applications

        model = getattr(applications, self.constructor)(include_top=False, weights=None, input_shape=(size, size, 3))
        layers, names, start = model.layers, {}, 1
        for block, end in self.block_ends.items():
            stop = 1 + (end if isinstance(end, int) else layers.index(model.get_layer(end)))
            counts: Counter[str] = Counter()
            for layer in self.sort_layers(layers[start:stop]):
                part = _PARTS[type(layer).__name__]
                counts[part] += 1
                names[layer.name] = f"{block}.{part}{counts[part]}"
            start = stop
        return model, names

    def _get_hub_settings(self, layer: Layer) -> dict[str, Any]:
        from keras_ovary.networks.layers import BATCH_NORM, KERNEL_INITIALIZER

        settings: dict[str, dict[str, Any]] = {
            "BatchNormalization": BATCH_NORM | {"scale": True, "epsilon": self.hub_epsilon},
            "ZeroPadding2D": {"padding": 1},
            "Conv2D": {"kernel_initializer": KERNEL_INITIALIZER},
        }
        return settings.get(type(layer).__name__, {})
