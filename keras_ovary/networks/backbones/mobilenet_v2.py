"""MobileNet V2 (Sandler et al. 2018)."""

from keras_ovary.networks.backbones.applications import ApplicationBackbone
from keras_ovary.networks.backbones.base import SYMMETRIC
from keras_ovary.networks.backbones.files import HubFile, KerasFile

_MODULES = [f"blocks.{stage}.{index}" for stage, count in enumerate((1, 2, 3, 4, 3, 3, 1)) for index in range(count)]
_BLOCK_ENDS = {
    f"block{number}": f"block_{number}_{'project_BN' if number in (1, 3, 6, 10, 13, 16) else 'add'}"
    for number in range(1, 17)
}
_HUB_CHECKSUM = "sha256:55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e"
_KERAS_NAME = "mobilenet_v2_weights_tf_dim_ordering_tf_kernels_1.0_224_no_top.h5"
_KERAS_CHECKSUM = "sha256:f8aff69536bd77a692c594f559c798c19bf7f3f36668fc9fa00b21c6aab4797c"


class MobileNetV2(ApplicationBackbone):
    def get_timm_module(self, block: str, kind: str, number: int) -> str:
        if block == "stem":
            return "conv_stem" if kind == "conv" else "bn1"
        if block == "top":
            return "conv_head" if kind == "conv" else "bn2"
        module = _MODULES[int(block.removeprefix("block"))]
        convolutions = ("dw", "pw") if block == "block0" else ("pw", "dw", "pwl")
        return f"{module}.conv_{convolutions[number - 1]}" if kind == "conv" else f"{module}.bn{number}"


BACKBONES = [
    MobileNetV2(
        name="mobilenet_v2",
        title="MobileNet V2",
        constructor="MobileNetV2",
        block_ends={"stem": "Conv1_relu", "block0": "expanded_conv_project_BN", **_BLOCK_ENDS, "top": "out_relu"},
        files={
            "hub": HubFile("timm/mobilenetv2_100.ra_in1k", _HUB_CHECKSUM),
            "keras": KerasFile("mobilenet_v2", _KERAS_NAME, _KERAS_CHECKSUM, SYMMETRIC),
        },
        read_blocks=(6, 13, 17),
        bfloat16_is_faster=False,
    )
]
