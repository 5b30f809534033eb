"""VGG16 (Simonyan and Zisserman 2015)."""

from keras_ovary.networks.backbones.applications import ApplicationBackbone
from keras_ovary.networks.backbones.base import CAFFE
from keras_ovary.networks.backbones.files import HubFile, KerasFile

_FIRST_FEATURE_INDEX = {"block1": 0, "block2": 5, "block3": 10, "block4": 17, "block5": 24}
_HUB_CHECKSUM = "sha256:57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
_KERAS_NAME = "vgg16_weights_tf_dim_ordering_tf_kernels_notop.h5"


class VGG16(ApplicationBackbone):
    has_batch_norm = False

    def get_timm_module(self, block: str, kind: str, number: int) -> str:
        return f"features.{_FIRST_FEATURE_INDEX[block] + 2 * (number - 1)}"


BACKBONES = [
    VGG16(
        name="vgg16",
        title="VGG16",
        constructor="VGG16",
        block_ends={block: f"{block}_pool" for block in _FIRST_FEATURE_INDEX},
        files={
            "hub": HubFile("timm/vgg16.tv_in1k", _HUB_CHECKSUM),
            "keras": KerasFile("vgg16", _KERAS_NAME, "md5:6d6bbae143d832006294945121d1f1fc", CAFFE),
        },
        read_blocks=(2, 3, 4),
    )
]
