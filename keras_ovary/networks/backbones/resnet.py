"""ResNet18, ResNet34, SE-ResNet-34 and ResNet50 (He et al. 2016; Hu et al. 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from keras_ovary.networks.backbones.applications import ApplicationBackbone
from keras_ovary.networks.backbones.base import CAFFE, NetworkConfig
from keras_ovary.networks.backbones.built_in import BuiltInBackbone
from keras_ovary.networks.backbones.files import HubFile, KerasFile

if TYPE_CHECKING:
    from keras import KerasTensor, Layer

SE_REDUCTION = 16
# A small initial scale of each branch keeps a random network's activations from doubling with every block.
INITIAL_BRANCH_GAIN = 0.25


@dataclass(frozen=True, kw_only=True)
class ResNet(BuiltInBackbone):
    blocks_per_stage: tuple[int, ...] = (3, 4, 6, 3)
    has_gates: bool = False
    read_blocks: tuple[int, ...] = (7, 13, 16)
    stage_count: int = 5

    def build_blocks(self, x: KerasTensor, config: NetworkConfig, dtype: str) -> list[KerasTensor]:
        from keras import layers

        x = layers.ReLU(name="stem.relu1", dtype=dtype)(_apply_unit(x, 64, 7, 2, "stem", 1, dtype))
        outputs = [x]
        x = layers.ZeroPadding2D(1, name="layer1_0.pool_pad", dtype=dtype)(x)
        x = layers.MaxPooling2D(3, 2, name="layer1_0.pool", dtype=dtype)(x)
        for stage, count in enumerate(self.blocks_per_stage):
            for index in range(count):
                stride = 2 if stage and not index else 1
                x = self._apply_block(x, 64 * 2**stage, stride, f"layer{stage + 1}_{index}", dtype)
                outputs.append(x)
        return outputs

    def list_units(self, width: int, stride: int) -> list[tuple[int, int, int]]:
        """The filters, kernel size and stride of each convolution in a branch."""
        return [(width, 3, stride), (width, 3, 1)]

    def read_weights(self, layers: Sequence[Layer], variant: str, path: Path) -> None:
        super().read_weights([layer for layer in layers if ".se_" not in layer.name], variant, path)
        # The gates start at one half, so a doubled branch makes each block start as ResNet34's own.
        for layer in layers:
            if self.has_gates and layer.name.endswith(".bn2"):
                for variable in layer.gamma, layer.beta:
                    variable.assign(2 * variable.numpy())

    def get_timm_module(self, block: str, kind: str, number: int) -> str:
        if block == "stem":
            return f"{kind}1"
        shortcut = "downsample.0" if kind == "conv" else "downsample.1"
        return f"{block.replace('_', '.')}.{f'{kind}{number}' if number else shortcut}"

    def _apply_block(self, x: KerasTensor, width: int, stride: int, block: str, dtype: str) -> KerasTensor:
        from keras import layers

        units, branch = self.list_units(width, stride), x
        for number, unit in enumerate(units[:-1], 1):
            branch = _apply_unit(branch, *unit, block, number, dtype)
            branch = layers.ReLU(name=f"{block}.relu{number}", dtype=dtype)(branch)
        branch = _apply_unit(branch, *units[-1], block, len(units), dtype, gain=INITIAL_BRANCH_GAIN)
        if self.has_gates:
            branch = _squeeze_and_excite(branch, block, dtype)
        if stride > 1 or x.shape[-1] != branch.shape[-1]:
            x = _apply_unit(x, branch.shape[-1], 1, stride, block, 0, dtype)
        x = layers.Add(name=f"{block}.add", dtype=dtype)([branch, x])
        return layers.ReLU(name=f"{block}.out", dtype=dtype)(x)


@dataclass(frozen=True, kw_only=True)
class ResNet50(ResNet, ApplicationBackbone):
    """The hub variant has its stride in the 3 x 3 convolution (v1.5), which keras.applications lacks."""

    def build_blocks(self, x: KerasTensor, config: NetworkConfig, dtype: str) -> list[KerasTensor]:
        return (ResNet if config["variant"] == "hub" else ApplicationBackbone).build_blocks(self, x, config, dtype)

    def list_units(self, width: int, stride: int) -> list[tuple[int, int, int]]:
        return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]


def _apply_unit(
    x: KerasTensor, filters: int, kernel: int, stride: int, block: str, number: int, dtype: str, gain: float = 1.0
) -> KerasTensor:
    """Convolution and BatchNorm. Number 0 is a block's shortcut."""
    from keras import initializers, layers

    from keras_ovary.networks.layers import BATCH_NORM, convolve

    x = convolve(x, filters, kernel, f"{block}.conv{number}", dtype, stride)
    gamma = initializers.Constant(gain)
    return layers.BatchNormalization(**BATCH_NORM, gamma_initializer=gamma, name=f"{block}.bn{number}", dtype=dtype)(x)


def _squeeze_and_excite(x: KerasTensor, block: str, dtype: str) -> KerasTensor:
    from keras import layers

    channels = x.shape[-1]
    gates = layers.GlobalAveragePooling2D(keepdims=True, name=f"{block}.se_mean", dtype=dtype)(x)
    gates = layers.Dense(channels // SE_REDUCTION, "relu", name=f"{block}.se_squeeze", dtype=dtype)(gates)
    gates = layers.Dense(channels, "sigmoid", kernel_initializer="zeros", name=f"{block}.se_excite", dtype=dtype)(gates)
    return layers.Multiply(name=f"{block}.se_scale", dtype=dtype)([x, gates])


_HUB_18 = HubFile("timm/resnet18.a1_in1k", "sha256:80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612")
_HUB_34 = HubFile("timm/resnet34.a1_in1k", "sha256:829a220f9529d2b1ffdc8719d3273463001e0daf411eaf1916865d9db62c0ed2")
_HUB_50 = HubFile("timm/resnet50.a1_in1k", "sha256:773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb")
_KERAS_50 = KerasFile(
    "resnet", "resnet50_weights_tf_dim_ordering_tf_kernels_notop.h5", "md5:4d473c1dd8becc155b73f8504c6f6626", CAFFE
)
_BLOCK_ENDS_50 = {"stem": "conv1_relu"} | {
    f"layer{stage}_{index}": f"conv{stage + 1}_block{index + 1}_out"
    for stage, count in enumerate(ResNet.blocks_per_stage, 1)
    for index in range(count)
}
_RESNET18 = ResNet(
    name="resnet18", title="ResNet18", files={"hub": _HUB_18}, blocks_per_stage=(2, 2, 2, 2), read_blocks=(4, 6, 8)
)

BACKBONES = [
    _RESNET18,
    replace(
        _RESNET18,
        name="resnet18_half",
        title="ResNet18's first half",
        blocks_per_stage=(2, 2),
        read_blocks=(0, 2, 4),
        stage_count=3,
        min_size=8,
    ),
    ResNet(name="resnet34", title="ResNet34", files={"hub": _HUB_34}),
    ResNet(name="se_resnet34", title="SE-ResNet-34", files={"hub": _HUB_34}, has_gates=True),
    ResNet50(
        name="resnet50",
        title="ResNet50",
        constructor="ResNet50",
        block_ends=_BLOCK_ENDS_50,
        files={"hub": _HUB_50, "keras": _KERAS_50},
    ),
]
