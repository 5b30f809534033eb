"""MobileNet v1 (Howard et al. 2017)."""

from keras_ovary.networks.backbones.applications import ApplicationBackbone
from keras_ovary.networks.backbones.base import SYMMETRIC
from keras_ovary.networks.backbones.files import KerasFile

_CHECKSUM = "sha256:9f9cfd8c925431c06ce96744e1d201575f6a681bf38ae2de38e2ae8f7d7829d3"

BACKBONES = [
    ApplicationBackbone(
        name="mobilenet",
        title="MobileNet",
        constructor="MobileNet",
        block_ends={"stem": "conv1_relu"} | {f"block{number}": f"conv_pw_{number}_relu" for number in range(1, 14)},
        files={"keras": KerasFile("mobilenet", "mobilenet_1_0_224_tf_no_top.h5", _CHECKSUM, SYMMETRIC)},
        read_blocks=(5, 11, 13),
        bfloat16_is_faster=False,
    )
]
