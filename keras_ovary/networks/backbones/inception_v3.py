"""Inception V3 (Szegedy et al. 2016)."""

from typing import Any

from keras_ovary.networks.backbones.applications import ApplicationBackbone
from keras_ovary.networks.backbones.base import SYMMETRIC
from keras_ovary.networks.backbones.files import HubFile, KerasFile

# timm's modules for each block, and their branches in the order in which Keras creates them.
_STEM = ["1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3"]
_BRANCHES = {
    "5b 5c 5d": "1x1 5x5_1 5x5_2 3x3dbl_1 3x3dbl_2 3x3dbl_3 _pool",
    "6a": "3x3 3x3dbl_1 3x3dbl_2 3x3dbl_3",
    "6b 6c 6d 6e": "1x1 7x7_1 7x7_2 7x7_3 7x7dbl_1 7x7dbl_2 7x7dbl_3 7x7dbl_4 7x7dbl_5 _pool",
    "7a": "3x3_1 3x3_2 7x7x3_1 7x7x3_2 7x7x3_3 7x7x3_4",
    "7b 7c": "1x1 3x3_1 3x3_2a 3x3_2b 3x3dbl_1 3x3dbl_2 3x3dbl_3a 3x3dbl_3b _pool",
}
_MODULES = {"stem": [f"Conv2d_{unit}" for unit in _STEM]} | {
    f"mixed{number}": units
    for number, units in enumerate(
        [f"Mixed_{module}.branch{branch}" for branch in branches.split()]
        for modules, branches in _BRANCHES.items()
        for module in modules.split()
    )
}
_HUB_CHECKSUM = "sha256:9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb"
_KERAS_NAME = "inception_v3_weights_tf_dim_ordering_tf_kernels_notop.h5"


class InceptionV3(ApplicationBackbone):
    def sort_layers(self, layers: list[Any]) -> list[Any]:
        """Keras's generated names end in a counter, which gives the order of its source code."""
        return sorted(layers, key=lambda layer: (len(layer.name), layer.name))

    def get_timm_module(self, block: str, kind: str, number: int) -> str:
        return f"{_MODULES[block][number - 1]}.{kind}"


BACKBONES = [
    InceptionV3(
        name="inception_v3",
        title="Inception V3",
        constructor="InceptionV3",
        block_ends={block: 17 if block == "stem" else block for block in _MODULES},
        files={
            "hub": HubFile("timm/inception_v3.tv_in1k", _HUB_CHECKSUM, SYMMETRIC),
            "keras": KerasFile("inception_v3", _KERAS_NAME, "md5:bcbd6486424b2319ff4ef7d526e38f63", SYMMETRIC),
        },
        read_blocks=(3, 8, 11),
        min_size=75,
        hub_epsilon=1e-3,
    )
]
